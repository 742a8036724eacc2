//! Python clients of the driver API. Each checks its result against numpy.

use std::env::join_paths;

use rewarp_testing::{Recording, python_packages, repository};

pub fn expect_script_ok(script: &str) -> Recording {
    let packages = ["clients", "triton"].map(python_packages);
    let caches = tempfile::tempdir().unwrap();
    let toolkit = packages[0].join("nvidia/cu13");
    let recording = Recording::with(|record| {
        record.env("PYTHONPATH", join_paths(&packages).unwrap()).env("CUDA_HOME", &toolkit);
        record.env("LD_LIBRARY_PATH", toolkit.join("lib")).env("DEV", "CUDA:PTX").env("PARALLEL", "0");
        record.env("TRITON_HOME", caches.path()).env("XDG_CACHE_HOME", caches.path());
        record.args(["--device", "soft", "python3"]).arg(repository("tests/cuda/programs").join(script))
    });
    recording.expect_ok();
    recording
}

#[test]
fn numba() {
    expect_script_ok("numba_reduce.py");
}

#[test]
#[ignore = "in `scripts/test long`"]
fn tinygrad() {
    expect_script_ok("tinygrad_train.py");
}

#[test]
#[ignore = "in `scripts/test long`"]
fn triton() {
    expect_script_ok("triton_softmax.py");
}
