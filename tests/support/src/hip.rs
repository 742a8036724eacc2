//! Compiles HIP programs, and CUDA programs as HIP.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::build::{compile, headers_beside};
use crate::{hip_7_headers, repository, rewarp_path, run, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hip {
    /// Debian's `hipcc` and library: gfx90a, code object version 4.
    Five,
    /// Clang 22 with HIP 7's headers, and only the functions of release 6: gfx90a, code object version 5.
    Six,
    /// Clang 22 with HIP 7's headers: gfx942, code object version 6, in a compressed bundle.
    Seven,
    /// The same for gfx1100, whose waves have 32 lanes.
    Rdna,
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
    let mut command = if release == Hip::Five { hipcc() } else { clang(release) };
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

/// Debian has no library of these releases, so programs are linked with one that has only its functions' symbols.
fn clang(release: Hip) -> Command {
    let (number, processor, isa, version) = match release {
        Hip::Six => (6, "gfx90a", "9010", 5),
        Hip::Rdna => (7, "gfx1100", "11000", 6),
        _ => (7, "gfx942", "9402", 6),
    };
    let folder =
        rewarp_path().with_file_name("test-programs").join(format!("libamdhip64-{number}-{processor}"));
    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join(".lock")).unwrap();
    lock.lock().unwrap();
    let library = folder.join("libamdhip64.so");
    if !library.exists() {
        let settings = fs::read_to_string(repository("tests/support/src/settings.ll")).unwrap();
        let settings = settings.replace("$ISA", isa).replace("$ABI", &format!("{version}00"));
        let (is_wide, lane_bits) = if release == Hip::Rdna { ("0", "5") } else { ("1", "6") };
        let settings = settings.replace("$WIDE", is_wide).replace("$LANE_BITS", lane_bits);
        fs::write(folder.join("settings.ll"), settings).unwrap();
        run(Command::new(tool("llvm-as-22")).arg("settings.ll").current_dir(&folder)).success();
        link_names(&folder, number);
    }
    let mut clang = Command::new(tool("clang++-22"));
    clang.args([format!("--offload-arch={processor}"), format!("-mcode-object-version={version}")]);
    if release == Hip::Seven {
        clang.arg("--offload-compress");
    }
    clang.args(["-nogpuinc", "-no-hip-rt", "-I"]).arg(hip_7_headers());
    clang.args(["-include", "__clang_hip_runtime_wrapper.h", "-Wl,--no-as-needed"]).arg(library);
    for path in [folder, hip_7_headers().with_file_name("lib")] {
        clang.arg(format!("--hip-device-lib-path={}", path.display()));
    }
    clang.args(["ocml", "ockl", "settings"].map(|name| format!("--hip-device-lib={name}.bc")));
    clang
}

fn link_names(folder: &Path, release: u32) {
    let table = fs::read_to_string(repository("plugins/cuda-hip/src/hip/functions.txt")).unwrap();
    let mut source = String::new();
    let mut versions = BTreeMap::<_, String>::new();
    for words in table.lines().skip(1).map(|line| line.split(' ').collect::<Vec<_>>()) {
        if release == 7 || words[1] < "hip_6.5" {
            source += &format!("void {}(void) {{}}\n", words[0]);
            *versions.entry(words[1]).or_default() += &format!("{};", words[0]);
        }
    }
    let script: String =
        versions.iter().map(|(version, names)| format!("{version} {{ {names} }};\n")).collect();
    fs::write(folder.join("names.c"), source).unwrap();
    fs::write(folder.join("versions"), script).unwrap();
    let options = format!("-Wl,--version-script,versions,-soname,libamdhip64.so.{release}");
    let arguments = ["-shared", &options, "-o", "libamdhip64.so", "names.c"];
    run(Command::new(tool("gcc")).args(arguments).current_dir(folder)).success();
}
