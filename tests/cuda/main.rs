//! Records CUDA programs that the real nvcc built, then replays and verifies them.

mod api;
mod failures;
mod vendor;

use std::path::{Path, PathBuf};

use rewarp_testing::{Recording, build};

fn program(name: &str, flags: &[&str]) -> PathBuf {
    build(Path::new("tests/cuda/programs").join(name), flags)
}

fn record(program: &Path, options: &[&str], args: &[&str]) -> Recording {
    Recording::with(|record| {
        record.args(["--device", "soft"]).args(options).arg("--").arg(program).args(args)
    })
}

/// Each launch's fidelity.
fn fidelities(recording: &Recording) -> Vec<String> {
    let report = recording.run("verify", &["--json"]).json();
    let launches = report["launches"].as_array().unwrap();
    launches.iter().map(|launch| launch["fidelity"].as_str().unwrap().into()).collect()
}

/// For a program that checks itself: it passes, replays, and has launches that all re-execute exactly.
#[track_caller]
fn expect_ok(recording: &Recording) {
    assert!(recording.output.success().stdout.ends_with("ok\n"), "{:?}", recording.output);
    let fidelities = fidelities(recording.expect_same_replay());
    assert!(!fidelities.is_empty() && fidelities.iter().all(|it| it == "exact"), "{fidelities:?}");
}
