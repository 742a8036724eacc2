//! Programs that use cuBLAS and its relatives: directly, and through PyTorch and CuPy.

mod allocator;
mod annotations;
mod clients;
mod forwarding;
mod libraries;
mod pytorch;

use std::fs;
use std::path::{Path, PathBuf};

use rewarp_testing::{Recording, repository};

fn program(name: &str) -> PathBuf {
    repository("tests/frameworks/programs").join(name)
}

/// The program passes, rewarp has nothing to say, and the trace verifies and checks clean.
#[track_caller]
fn expect_clean(recording: &Recording) {
    assert!(recording.output.success().stdout.ends_with("ok\n"), "{:?}", recording.output);
    assert!(!recording.output.stderr.contains("rewarp:"), "{}", recording.output.stderr);
    recording.expect_exact_launches().run("check", &[]).success();
}

/// Asserts that `check` finds just these kinds, each on the line of `source` that is marked for it.
#[track_caller]
fn expect_findings(recording: &Recording, source: &Path, kinds: &[&str]) {
    let report = recording.run("check", &[]);
    let text = &report.expect_status(1).stdout;
    assert!(text.contains(&format!("findings: {};", kinds.len())), "{text}");
    let lines = fs::read_to_string(source).unwrap();
    for kind in kinds {
        let line = lines.lines().position(|line| line.ends_with(&format!("BUG {kind}"))).unwrap() + 1;
        let place = format!("{}:{line}", source.file_name().unwrap().display());
        assert!(text.contains(&format!("{kind}: ")) && text.contains(&place), "{kind} at {place}: {text}");
    }
}
