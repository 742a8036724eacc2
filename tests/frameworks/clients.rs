//! CuPy, JAX and NVIDIA Warp, with their default settings. Each script compares its results with those on the CPU.

use std::fs;
use std::path::Path;

use rewarp_testing::{Recording, build, conda_environment, python_packages, tool};

use crate::{expect_clean, program};

/// CuPy's cache and rewarp's lie in `home`.
fn record_cupy(home: &Path, script: &str) -> Recording {
    Recording::with(|record| {
        let toolkit = python_packages("cupy").join("nvidia/cu13");
        record.env("CUDA_PATH", &toolkit).env("LD_LIBRARY_PATH", toolkit.join("lib"));
        record
            .env("PYTHONPATH", python_packages("cupy"))
            .env("CUPY_CACHE_DIR", home)
            .env("XDG_CACHE_HOME", home);
        record.args(["--device", "soft", "python3"]).arg(program(script))
    })
}

#[test]
fn cupy_fits_a_model() {
    expect_clean(&record_cupy(tempfile::tempdir().unwrap().path(), "arrays.py"));
}

#[test]
fn an_overrun_in_cupys_pool_has_its_source_when_the_compiler_is_skipped() {
    let home = tempfile::tempdir().unwrap();
    record_cupy(home.path(), "pooled.py").output.success();
    let report = record_cupy(home.path(), "pooled.py").run("check", &["--json"]).expect_status(1).json();
    let finding = &report["findings"][0];
    assert_eq!(finding["kind"], "out-of-bounds", "{report:#}");
    let site = &finding["sites"][0];
    let source = fs::read_to_string(site["file"].as_str().unwrap()).unwrap();
    let line = source.lines().nth(site["line"].as_u64().unwrap() as usize - 1);
    assert_eq!(line, Some("    target[threadIdx.x] = 1;"));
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
    expect_clean(&recording);
}

#[test]
fn the_assembler_that_xla_runs_is_told_to_keep_ptx() {
    let folder = tempfile::tempdir().unwrap();
    let assembler = folder.path().join("ptxas");
    fs::copy(tool("echo"), &assembler).unwrap();
    let recording = Recording::of(build(program("spawner.c"), &[]), &[assembler.to_str().unwrap()]);
    assert_eq!(recording.expect_same_replay().output.success().stdout, "kernel.ptx -lineinfo\n".repeat(3));
}

#[test]
#[ignore = "in `scripts/test long`"]
fn warp_runs_a_kernel() {
    let cache = tempfile::tempdir().unwrap();
    let packages = std::env::join_paths(["warp", "numpy"].map(python_packages)).unwrap();
    let recording = Recording::with(|record| {
        record.env("PYTHONPATH", packages).env("WARP_CACHE_PATH", cache.path());
        record.args(["--device", "soft", "python3"]).arg(program("particles.py"))
    });
    expect_clean(&recording);
}
