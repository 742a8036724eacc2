//! Finds the tools that `scripts/setup` installs.

use std::env;
use std::path::{Path, PathBuf};

/// A path in the repository. An absolute path stays as it is.
pub fn repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two deep").join(path)
}

fn find(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// A program on `PATH`.
pub fn tool(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| panic!("{name} is missing: run scripts/setup"))
}

pub fn lldb() -> PathBuf {
    env::var_os("REWARP_LLDB").map_or_else(|| tool("lldb-22"), PathBuf::from)
}

/// A folder of Python packages that `scripts/setup` has filled, to put on `PYTHONPATH`.
pub fn python_packages(name: &str) -> PathBuf {
    let home = || Path::new(&env::var_os("HOME").expect("HOME is set")).join(".cache");
    let folder = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("rewarp").join(name);
    assert!(folder.is_dir(), "{} is missing: run scripts/setup", folder.display());
    folder
}

/// The folder with nvcc's `bin`, `include` and `lib`.
pub fn cuda_home() -> PathBuf {
    python_packages("cu13").join("nvidia/cu13")
}

/// The folder that holds `hip/hip_runtime.h` of HIP 7.
pub fn hip_7_headers() -> PathBuf {
    python_packages("triton").join("triton/backends/amd/include")
}

/// A conda environment that `scripts/setup` has made.
pub fn conda_environment(name: &str) -> PathBuf {
    python_packages(name)
}

/// The compiler's flags that find the headers of cuBLAS and its relatives.
pub fn library_headers() -> [String; 2] {
    let home = conda_environment("libraries");
    ["include", "targets/x86_64-linux/include"].map(|folder| format!("-I{}", home.join(folder).display()))
}
