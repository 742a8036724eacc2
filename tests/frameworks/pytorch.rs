//! conda-forge's PyTorch, with its default settings. Each script compares its results with those on the CPU.

use std::fs;
use std::path::Path;

use rewarp_testing::{Recording, conda_environment, cuda_home};

use crate::{expect_clean, expect_findings, program};

/// All caches lie in `home`.
fn record(home: &Path, script: &str, arguments: &[&str]) -> Recording {
    let environment = conda_environment("pytorch");
    Recording::with(|record| {
        record
            .env("TRITON_HOME", home)
            .env("TMPDIR", home)
            .env("XDG_CACHE_HOME", home)
            .env("CUDA_HOME", cuda_home());
        record
            .args(["--device", "soft"])
            .arg(environment.join("bin/python"))
            .arg(program(script))
            .args(arguments)
    })
}

#[test]
fn networks_train_with_the_losses_of_the_cpu() {
    let home = tempfile::tempdir().unwrap();
    expect_clean(record(home.path(), "train.py", &["convolutional", "transformer"]).expect_same_replay());
}

#[test]
fn operators_agree_with_those_of_the_cpu() {
    let home = tempfile::tempdir().unwrap();
    // What a run without rewarp would have left.
    let cache = home.path().join("torch/kernels");
    fs::create_dir_all(&cache).unwrap();
    fs::write(cache.join("kernel"), b"\x7fELF").unwrap();
    let groups = ["products", "convolutions", "recurrent", "transforms", "compiled_at_run_time", "graphs"];
    let recording = record(home.path(), "operators.py", &groups);
    assert_eq!(recording.output.success().stdout, "ok\n");
    assert!(!recording.output.stderr.contains("rewarp:"), "{}", recording.output.stderr);
    assert!(fs::read_dir(cache.join("rewarp")).unwrap().count() > 0);
}

#[test]
fn tensors_have_bounds() {
    let home = tempfile::tempdir().unwrap();
    let recording = record(home.path(), "overrun.py", &[]);
    recording.output.success();
    expect_findings(&recording, &program("overrun.py"), &["out-of-bounds", "use-after-free"]);
}
