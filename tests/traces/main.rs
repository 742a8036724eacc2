//! The commands that compare, shrink and draw traces, and what becomes of a trace that is cut or damaged.

mod boundaries;
mod damage;
mod diff;
mod files;
mod host_side;
mod samples;
mod secrets;
mod sharing;
mod timeline;

use std::path::Path;

use rewarp_testing::{Output, Recording, build, rewarp, run};

fn stages(args: &[&str]) -> Recording {
    let recording = Recording::of(build("tests/traces/programs/stages.cu", &["-g", "-G"]), args);
    recording.output.success();
    recording
}

fn on(verb: &str, trace: &Path, args: &[&str]) -> Output {
    run(rewarp().arg(verb).arg(trace).args(args))
}

#[test]
fn doctor_names_what_is_missing_and_its_fix() {
    assert!(run(rewarp().arg("doctor")).success().stdout.contains("ok      recording"));
    let report = run(rewarp().arg("doctor").env("REWARP_LLDB", "/nonexistent"));
    let line = report.expect_status(1).stdout.lines().find(|line| line.starts_with("MISSING LLDB"));
    assert!(line.is_some_and(|line| line.contains("REWARP_LLDB") || line.contains("lldb-22")), "{report:?}");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let folder = tempfile::tempdir().unwrap();
    assert!(run(rewarp().args(["completions", "bash"])).success().stdout.contains("--snapshots"));
    on("manual", folder.path(), &[]).success();
    assert!(std::fs::read_to_string(folder.path().join("rewarp-record.1")).unwrap().contains("snapshots"));
}
