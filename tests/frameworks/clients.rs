//! CuPy, JAX and NVIDIA Warp, with their default settings. Each script compares its results with those on the CPU.

use rewarp_testing::{Recording, conda_environment, python_packages};

use crate::{expect_clean, program};

#[test]
fn cupy_fits_a_model() {
    let cache = tempfile::tempdir().unwrap();
    let recording = Recording::with(|record| {
        let toolkit = python_packages("cupy").join("nvidia/cu13");
        record.env("CUDA_PATH", &toolkit).env("LD_LIBRARY_PATH", toolkit.join("lib"));
        record.env("PYTHONPATH", python_packages("cupy")).env("CUPY_CACHE_DIR", cache.path());
        record.args(["--device", "soft", "python3"]).arg(program("arrays.py"))
    });
    expect_clean(&recording);
}

#[test]
fn jax_fits_a_model_with_the_losses_of_the_cpu() {
    let python = conda_environment("python3.13").join("bin/python");
    let recording = Recording::with(|record| {
        record
            .env("PYTHONPATH", python_packages("jax"))
            .args(["--device", "soft"])
            .arg(python)
            .arg(program("fit.py"))
    });
    expect_clean(recording.expect_same_replay());
}

#[test]
fn warp_runs_a_kernel() {
    let cache = tempfile::tempdir().unwrap();
    let packages = std::env::join_paths(["warp", "numpy"].map(python_packages)).unwrap();
    let recording = Recording::with(|record| {
        record.env("PYTHONPATH", packages).env("WARP_CACHE_PATH", cache.path());
        record.args(["--device", "soft", "python3"]).arg(program("particles.py"))
    });
    expect_clean(&recording);
}
