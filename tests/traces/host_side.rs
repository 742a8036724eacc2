//! What `check` makes of the host's own uses of memory, and what it tells while it runs.

use std::sync::Arc;

use rewarp_checker::{Options, Progress};
use rewarp_schema::Trace;
use rewarp_testing::{Recording, build};

#[track_caller]
fn expect_only_the_fault(case: &str) {
    let program = build("tests/traces/programs/host_side.cu", &["-g", "-lineinfo"]);
    let correct = Recording::of(&program, &[case]);
    correct.output.success();
    correct.run("check", &[]).success();
    let report = Recording::of(&program, &[case, "faulty"]).run("check", &["--json"]).expect_status(1).json();
    assert_eq!(report["findings"][0]["kind"], "uninitialized");
}

#[test]
fn a_host_function_may_clear_managed_memory() {
    expect_only_the_fault("cleared");
}

#[test]
fn a_download_is_forgotten_with_its_mapping() {
    expect_only_the_fault("remapped");
}

#[test]
fn a_large_structure_may_be_copied_with_its_padding() {
    expect_only_the_fault("padded");
}

#[test]
fn a_finding_is_told_before_its_launch_is_passed() {
    let recording = Recording::of(build("tests/bugs/softmax_overflow.cu", &["-g", "-G"]), &[]);
    let trace = Arc::new(Trace::open(&recording.trace).unwrap());
    let told = |options: &Options| {
        let mut told = Vec::new();
        let mut tell = |progress: Progress<'_>| {
            told.push(match progress {
                Progress::Launch => "launch",
                Progress::Found(finding) => finding.kind.name(),
                Progress::Host => "host",
            });
        };
        rewarp_checker::check(&trace, options, &mut tell).unwrap();
        told
    };
    assert_eq!(told(&Options::default()), ["launch", "nan", "launch", "host"]);
    let kinds = vec![rewarp_checker::Kind::Hang];
    assert_eq!(told(&Options { kinds, ..Options::default() }), ["launch", "launch", "host"]);
}
