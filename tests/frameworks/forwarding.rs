//! Beside a GPU, calls go to the real libraries. Here those and the driver are doubles.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rewarp_testing::{
    Recording, cuda_home, double_as, library_headers, python_packages, repository, rewarp, run,
};
use tempfile::TempDir;

use crate::libraries::{build_with, build_with_stand_ins, together};
use crate::program;

const SONAMES: [&str; 10] = [
    "libcublas.so.12",
    "libcublas.so.13",
    "libcublasLt.so.12",
    "libcublasLt.so.13",
    "libcudnn.so.9",
    "libcufft.so.11",
    "libcufft.so.12",
    "libcurand.so.10",
    "libcusolver.so.12",
    "libcusparse.so.12",
];

/// A folder for `LD_LIBRARY_PATH`, with doubles of the driver and of all libraries.
pub fn doubles() -> TempDir {
    let mut source = fs::read_to_string(program("entries.c")).unwrap();
    for list in fs::read_dir(repository("plugins/cuda-libraries/src/names")).unwrap() {
        for name in fs::read_to_string(list.unwrap().path()).unwrap().lines() {
            writeln!(source, "ENTRY({name})").unwrap();
        }
    }
    let folder = double_as(&["libcuda.so.1"]);
    fs::write(folder.path().join("entries.c"), source).unwrap();
    let mut compile = Command::new("gcc");
    compile.current_dir(&folder).args(["-shared", "-fPIC", "entries.c", "-o", "entries.so"]);
    run(compile.args(["-L.", "-l:libcuda.so.1"])).success();
    for soname in SONAMES {
        symlink("entries.so", folder.path().join(soname)).unwrap();
    }
    folder
}

/// Asserts that the doubles have run each launch, but for those of the functions whose names hold one of `kept`.
#[track_caller]
fn expect_forwarded(recording: &Recording, kept: &[&str]) {
    let said = &recording.output.success().stderr;
    let info = recording.run("info", &["--json"]).json();
    let names = info["launches"].as_array().unwrap().iter().map(|launch| launch["kernel"].as_str().unwrap());
    // A forwarded solve makes an analysis of its own.
    let counts = |name: &&str| !name.ends_with("_analysis") && !kept.iter().any(|part| name.contains(part));
    let expected: Vec<_> = names.filter(counts).collect();
    let run = said.lines().filter_map(|line| line.strip_prefix("the double has run "));
    let run: Vec<_> = run.filter(counts).map(|symbol| symbol.replace("_v2", "")).collect();
    assert!(!run.is_empty());
    for (index, name) in expected.iter().enumerate() {
        assert_eq!(run.get(index).map(String::as_str), Some(*name), "call {index}");
    }
}

#[test]
fn forwarded_calls_agree_with_numpy() {
    let folder = doubles();
    for script in ["blas.py", "layers.py", "numerics.py", "systems.py"] {
        let recording = Recording::with(|record| {
            record.env("PYTHONPATH", python_packages("numpy")).env("PYTHONDONTWRITEBYTECODE", "1");
            record
                .env("LD_LIBRARY_PATH", folder.path())
                .args(["--device", "vendor", "--snapshots", "none", "python3"])
                .arg(program(script))
        });
        assert_eq!(recording.output.success().stdout, "ok\n");
        expect_forwarded(&recording, &["csrgeam2", "SpGEMM", "DenseToSparse"]);
        if script == "numerics.py" {
            recording.output.expect_stderr("the double is told cusolverDnXgesvdjSetTolerance 1e-9\n");
            recording.output.expect_stderr("the double is told cusolverDnXgesvdjSetMaxSweeps 40\n");
        }
    }
}

#[test]
fn a_forwarded_generator_goes_on_where_it_was() {
    let folder = doubles();
    let program = build_with_stand_ins("random.cu", &["-l:libcurand.so.10"]);
    let record = |device: &str| {
        Recording::with(|record| {
            record
                .env("LD_LIBRARY_PATH", folder.path())
                .args(["--device", device])
                .arg(&program)
                .arg("device")
        })
    };
    let recording = record("vendor");
    expect_forwarded(&recording, &[]);
    assert_eq!(recording.output.stdout, record("soft").output.success().stdout);
}

/// This double is written against the headers, and shares nothing with rewarp.
#[test]
fn beside_a_gpu_the_real_cublas_is_called() {
    let include = format!("-I{}", cuda_home().join("include").display());
    let double = build_with("cublas_double.cc", &[include, "-shared".into(), "-fPIC".into()]);
    let folder = double_as(&["libcuda.so.1"]);
    for soname in ["libcublas.so.13", "libcublasLt.so.13"] {
        symlink(&double, folder.path().join(soname)).unwrap();
    }
    let recording = Recording::with(|record| record.env("LD_LIBRARY_PATH", folder.path()).arg(together()));
    recording.expect_ok();
    recording.output.expect_stderr("the double reduces by the schemes 2\n");
    for (function, calls) in [("cublasSgemm_v2", 2), ("cublasSasum_v2", 1), ("cublasLtMatmul", 1)] {
        let said = recording.output.stderr.matches(&format!("the double has run {function}")).count();
        assert_eq!(said, calls, "{}", recording.output.stderr);
    }
}

/// As in PyPI's wheels: no search finds the libraries, the program loads only the stand-in for cuBLASLt, and the
/// real one needs a library that the program has loaded from another folder.
#[test]
fn libraries_outside_the_search_path_are_called_and_recompute() {
    let wheels = tempfile::tempdir().unwrap();
    let compile = |soname: &str, source: &[&str]| {
        let mut gcc = Command::new("g++");
        gcc.current_dir(&wheels).args(["-shared", "-fPIC", "-o", soname, &format!("-Wl,-soname,{soname}")]);
        run(gcc.args(source)).success();
    };
    let include = format!("-I{}", cuda_home().join("include").display());
    let mut object = Command::new("g++");
    object.current_dir(&wheels).args(["-c", "-fPIC", "-o", "double.o", &include]).args(library_headers());
    run(object.arg(program("cublas_double.cc"))).success();
    compile("libnvJitLink.so.13", &["-x", "c", "/dev/null"]);
    let names = fs::read_to_string(repository("plugins/cuda-libraries/src/names/cublas.txt")).unwrap();
    let others = names.lines().map(|name| format!("__attribute__((weak)) int {name}() {{ abort(); }}\n"));
    fs::write(
        wheels.path().join("others.c"),
        "#include <stdlib.h>\n".to_owned() + &String::from_iter(others),
    )
    .unwrap();
    compile("libcublas.so.13", &["double.o", "-x", "c", "others.c"]);
    compile("libcublasLt.so.13", &["double.o", "-Wl,--no-as-needed", "libnvJitLink.so.13"]);

    let driver = double_as(&["libcuda.so.1"]);
    let preloaded = format!("LD_PRELOAD={0}/libnvJitLink.so.13 {0}/libcublas.so.13", wheels.path().display());
    let recording = Recording::with(|record| {
        record.env("LD_LIBRARY_PATH", driver.path()).args(["env", "UNSTORED=1", &preloaded]).arg(together())
    });
    recording.output.success().expect_stderr("the double has run cublasLtMatmul");
    let verify = |trace: &Path| {
        run(rewarp().env("LD_LIBRARY_PATH", driver.path()).args(["verify", "--device", "vendor"]).arg(trace))
    };
    verify(&recording.trace).success();

    // A trace that may be a stranger's cannot have a file loaded.
    let copy = recording.folder().join("copy.rwt");
    fs::copy(&recording.trace, &copy).unwrap();
    assert!(verify(&copy).expect_status(3).stdout.contains("libcublas.so.13"));
}

#[test]
fn pytorch_is_kept_from_cudnns_attention() {
    let recording =
        Recording::of("printenv", &["TORCH_CUDNN_SDPA_DEPRIORITIZED", "TORCH_CUDNN_SDPA_PREFERRED"]);
    assert_eq!(recording.output.success().stdout, "1\n0\n");
}
