//! Tells the code of the system, compilers and toolkits from the program's own.
//!
//! It goes by the path of the source file or the library. Findings, backtraces and steps all use this one definition
//! to pick the user's own line.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;

/// A path that matches any of these is not the program's own. They are tried once `.` and `..` are resolved.
const TOOLKIT_PATHS: [&str; 14] = [
    // The system.
    r"^/(bin|etc|lib|lib64)/",
    r"^/usr/(bin|include|lib|lib64|libexec|share)/",
    // The C library's debug info names its sources from the top of its own tree.
    r"^(sysdeps|nptl|stdlib|string|csu|libio)/",
    // GCC's own libraries, which conda ships with their debug info.
    r"(^|/)(libstdc\+\+-v3|libgomp|libgcc)/",
    // Compilers' headers, wherever they are installed.
    r"/include/c\+\+/|/lib/clang/|/lib/gcc/",
    // What nvcc generates.
    r"/tmpxft_|\.stub\.c$",
    // CUDA, as its installer, conda and pip lay it out.
    r"^/(usr/local|opt)/cuda(-[\d.]+)?/",
    r"/cuda([-_/][\d.]+)?/include/|/targets/[^/]+-linux/",
    r"/nvidia/cu[^/]*/|/include/(cccl|crt|cub|thrust)/",
    // ROCm.
    r"^/opt/rocm|/rocm([-_/][\d.]+)?/include/",
    r"/include/(hip|hipcub|rocprim)/",
    // Installed Python packages.
    r"/(site|dist)-packages/",
    // Python's own library, and code that was frozen or made from a string.
    r"/lib(64)?/python3\.\d+t?/|^<.*>$",
    // What `torch.compile` generates.
    r"/torchinductor_[^/]+/",
];

/// The functions that a compiler calls around a launch, and those of the runtimes, begin with one of these.
const HELPER_PREFIXES: [&str; 4] = ["__", "dim3::", "cuda", "hip"];

/// Whether a source or a library belongs to the system, a compiler or a toolkit, and not to the program.
pub fn is_toolkit_file(path: impl AsRef<Path>) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&TOOLKIT_PATHS.join("|")).expect("the patterns are valid"));
    PATTERN.is_match(&without_dots(path.as_ref()).to_string_lossy())
}

pub fn is_python_file(path: &str) -> bool {
    path.ends_with(".py")
}

/// Whether a function from a toolkit's file only serves a launch or a runtime call, so that steps pass over it.
pub fn is_helper_name(function: &str) -> bool {
    let name = function.trim_start_matches("::");
    HELPER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Resolves `.` and `..` in the text alone, since the path may be of another machine.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = plain.pop(),
            name => plain.push(name),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn toolkits_are_known_wherever_they_are_installed() {
        for path in [
            "/usr/bin/../lib/gcc/x86_64-linux-gnu/12/../../../../include/c++/12/bits/stl_vector.h",
            "/lib/x86_64-linux-gnu/libc.so.6",
            "./string/../sysdeps/x86_64/multiarch/memmove-vec-unaligned-erms.S",
            "../sysdeps/unix/sysv/linux/write.c",
            "/tmp/tmpxft_0000a_00000000-6_dot.cudafe1.stub.c",
            "/usr/local/cuda-12.4/bin/../targets/x86_64-linux/include/cuda_fp16.hpp",
            "/apps/cuda/12.4/bin/../include/cuda_runtime.h",
            "/home/ada/conda/envs/ml/targets/x86_64-linux/include/vector_types.h",
            "/home/ada/wheels/nvidia/cu13/bin/..//include/sm_60_atomic_functions.hpp",
            "/opt/rocm-6.1.0/include/hip/amd_detail/amd_hip_runtime.h",
            "/home/ada/venv/lib/python3.12/site-packages/torch/lib/libtorch.so",
            "/home/ada/conda/envs/ml/lib/python3.13/json/decoder.py",
            "<frozen importlib._bootstrap>",
            "/opt/conda/work/build/src/c++11/../../../libstdc++-v3/src/c++11/thread.cc",
        ] {
            assert!(is_toolkit_file(path), "{path}");
        }
    }

    #[test]
    fn a_project_named_after_a_toolkit_is_the_users() {
        for path in [
            "dot.cu",
            "/home/ada/cuda-kernels/include/reduce.cuh",
            "/home/ada/cuda/project/include/reduce.cuh",
            "/home/ada/rocm-tests/src/include/check.h",
            "/usr/local/src/solver/main.cu",
            "/usr/include/../src/solver/main.cu",
            "/library/main.cu",
        ] {
            assert!(!is_toolkit_file(path), "{path}");
        }
    }
}
