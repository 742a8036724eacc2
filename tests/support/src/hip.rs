//! Compiles HIP programs, and CUDA programs as HIP.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::build::{compile, headers_beside};
use crate::{hip_7_headers, repository, rewarp_path, run, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hip {
    /// Debian's `hipcc` and library: gfx90a, code object version 4.
    Five,
    /// Clang 22 with HIP 7's headers: gfx942, code object version 6, in a compressed bundle.
    Seven,
}

/// The names that are not CUDA's with another prefix.
const RENAMED: [(&str, &str); 6] = [
    ("cudaDeviceProp", "hipDeviceProp_t"),
    ("cudaDevAttrMultiProcessorCount", "hipDeviceAttributeMultiprocessorCount"),
    ("cudaFreeHost", "hipHostFree"),
    ("cudaHostAllocMapped", "hipHostMallocMapped"),
    ("cudaMallocHost", "hipHostMalloc"),
    ("cudaPointerAttributes", "hipPointerAttribute_t"),
];

/// Compiles `source`, a path in the repository. A macro turns each of CUDA's names in it into HIP's.
#[track_caller]
pub fn build_as_hip(source: impl AsRef<Path>, release: Hip, flags: &[&str]) -> PathBuf {
    let source = repository(source);
    let texts = headers_beside(&source).into_iter().chain([source.clone()]);
    let text: String = texts.map(|path| fs::read_to_string(path).unwrap()).collect();
    let words: BTreeSet<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let names = words.into_iter().filter(|word| word.starts_with("cuda") || word.starts_with("make_cuda"));
    let mut command = if release == Hip::Five { hipcc() } else { clang() };
    command.args(["-w", "-include", "hip/hip_runtime.h"]).args(names.map(|name| {
        let renamed = RENAMED.iter().find(|it| it.0 == name);
        format!("-D{name}={}", renamed.map_or(name.replacen("cuda", "hip", 1), |it| it.1.into()))
    }));
    command.args(flags).args(["-x", "hip"]);
    compile(command, &[source], &[])
}

fn hipcc() -> Command {
    let mut hipcc = Command::new(tool("hipcc"));
    hipcc.env("HIP_PLATFORM", "amd").arg("--offload-arch=gfx90a");
    hipcc
}

/// No package has HIP 7's library, so programs are linked with one that has only its functions' names.
fn clang() -> Command {
    let folder = rewarp_path().with_file_name("test-programs").join("hip-7");
    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join(".lock")).unwrap();
    lock.lock().unwrap();
    let library = folder.join("libamdhip64.so");
    if !library.exists() {
        let settings = repository("tests/support/src/gfx942.ll");
        run(Command::new(tool("llvm-as-22")).arg(settings).arg("-o").arg(folder.join("gfx942.bc"))).success();
        let table = fs::read_to_string(repository("plugins/cuda/src/hip/functions.txt")).unwrap();
        let names = table.lines().skip(1).filter_map(|line| line.split(' ').next());
        let source = folder.join("names.c");
        fs::write(&source, names.map(|name| format!("void {name}(void) {{}}\n")).collect::<String>())
            .unwrap();
        let flags = ["-shared", "-Wl,-soname,libamdhip64.so.7", "-o"];
        run(Command::new(tool("gcc")).args(flags).arg(&library).arg(source)).success();
    }
    let mut clang = Command::new(tool("clang++-22"));
    clang
        .args(["--offload-arch=gfx942", "--offload-compress", "-nogpuinc", "-no-hip-rt", "-I"])
        .arg(hip_7_headers());
    clang.args(["-include", "__clang_hip_runtime_wrapper.h", "-Wl,--no-as-needed"]).arg(library);
    for path in [folder, hip_7_headers().with_file_name("lib")] {
        clang.arg(format!("--hip-device-lib-path={}", path.display()));
    }
    clang.args(["ocml", "ockl", "gfx942"].map(|name| format!("--hip-device-lib={name}.bc")));
    clang
}
