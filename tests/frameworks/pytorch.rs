//! conda-forge's PyTorch, with its default settings. Each script compares its results with those on the CPU.

use std::fs;
use std::path::Path;

use rewarp_testing::{Recording, conda_environment, python_packages, rewarp, run};

use crate::forwarding::doubles;
use crate::{expect_clean, expect_findings, program};

/// The caches of compiled kernels lie in `home`.
fn record(home: &Path, script: &str, arguments: &[&str]) -> Recording {
    let programs = conda_environment("pytorch").join("bin");
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    Recording::with(|record| {
        record.env("TRITON_HOME", home).env("PYTORCH_KERNEL_CACHE_PATH", home).args(["--device", "soft"]);
        record
            .env("TORCHINDUCTOR_CACHE_DIR", home)
            // Each further compiler would import PyTorch anew.
            .env("TORCHINDUCTOR_COMPILE_THREADS", "1")
            .env("PATH", path)
            .arg(programs.join("python"))
            .arg(program(script))
            .args(arguments)
    })
}

#[test]
fn networks_train_with_the_losses_of_the_cpu() {
    let home = tempfile::tempdir().unwrap();
    expect_clean(&record(home.path(), "train.py", &["convolutional", "transformer"]));
}

#[test]
fn a_compiled_network_trains_with_the_losses_of_the_cpu() {
    let home = tempfile::tempdir().unwrap();
    assert_eq!(record(home.path(), "train.py", &["compiled"]).output.success().stdout, "ok\n");
}

#[test]
fn operators_agree_with_those_of_the_cpu() {
    let home = tempfile::tempdir().unwrap();
    // What a run without rewarp would have left.
    let cache = home.path();
    fs::write(cache.join("kernel"), b"\x7fELF").unwrap();
    let operators = ["products", "convolutions", "recurrent", "transforms", "compiled_at_run_time", "graphs"];
    let features = ["attention", "linear_algebra", "sparse", "optimizers", "dropout", "mixed_precision"];
    let groups = [operators, features].concat();
    let recording = record(home.path(), "operators.py", &groups);
    assert_eq!(recording.output.success().stdout, "ok\n");
    assert!(!recording.output.stderr.contains("rewarp:"), "{}", recording.output.stderr);
    assert!(fs::read_dir(cache.join("rewarp")).unwrap().count() > 0);
}

#[test]
fn a_pretrained_model_generates_the_tokens_of_the_cpu() {
    let python = conda_environment("pytorch").join("bin/python");
    let recording = Recording::with(|record| {
        record.env("PYTHONPATH", python_packages("transformers")).args(["--device", "soft"]);
        record.arg(python).arg(program("generate.py")).arg(python_packages("distilgpt2"))
    });
    assert!(recording.output.success().stdout.ends_with("\nok\n"), "{:?}", recording.output);
    assert!(!recording.output.stderr.contains("rewarp:"), "{}", recording.output.stderr);
}

/// This build has no PTX for the double's architecture, so the trace gets what it would of PyPI's.
#[test]
fn machine_code_on_a_gpu_gives_tensors_at_each_boundary() {
    let folder = doubles();
    let python = conda_environment("pytorch").join("bin/python");
    let recording = Recording::with(|record| {
        record.env("LD_LIBRARY_PATH", folder.path()).env("FAKE_CUDA", "any-ptx");
        record.args(["--device", "vendor"]).arg(python).arg(program("boundaries.py"))
    });
    assert_eq!(recording.output.success().expect_stderr("the double has run cublasSgemm").stdout, "ok\n");
    let info = recording.run("info", &["--json"]).json();
    let launches = info["launches"].as_array().unwrap();
    assert!(launches.len() == 3 && launches.iter().all(|launch| launch["snapshots"] == true), "{info}");
    recording.run("extract", &["--launch", "0", "-o", "one.rwt"]).success();
    let verdict = run(rewarp().arg("verify").arg(recording.folder().join("one.rwt")));
    assert!(verdict.stdout.contains("boundary-only"), "{verdict:?}");
}

#[test]
fn tensors_have_bounds() {
    let home = tempfile::tempdir().unwrap();
    let recording = record(home.path(), "overrun.py", &[]);
    recording.output.success();
    expect_findings(
        &recording,
        &program("overrun.py"),
        &["out-of-bounds", "use-after-free", "uninitialized", "nan"],
    );
}
