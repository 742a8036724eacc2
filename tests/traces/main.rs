//! The commands that compare, shrink and draw traces, and what becomes of a trace that is cut or damaged.

mod damage;
mod sharing;
mod timeline;

use std::path::Path;

use rewarp_testing::{Output, Recording, build, rewarp, run};
use serde_json::json;

fn stages(args: &[&str]) -> Recording {
    let recording = Recording::of(build("tests/traces/programs/stages.cu", &["-g", "-G"]), args);
    recording.output.success();
    recording
}

fn on(verb: &str, trace: &Path, args: &[&str]) -> Output {
    run(rewarp().arg(verb).arg(trace).args(args))
}

#[test]
fn diff_finds_the_first_launch_that_differs() {
    let base = stages(&["0.5", "3"]);
    let diff = |args: &[&str], options: &[&str]| {
        base.run("diff", &[&[stages(args).trace.to_str().unwrap(), "--json"], options].concat())
    };
    let found = |output: Output| {
        let first = &output.expect_status(1).json()["first"];
        json!([first["launch"], first["kind"], first["elements"][0]["index"], first["elements"][0]["values"]])
    };
    assert_eq!(diff(&["0.5", "3"], &[]).success().json()["first"], json!(null));
    assert_eq!(found(diff(&["0.5001", "3"], &[])), json!([1, "outputs", 5, ["5.5", "5.5001"]]));
    assert_eq!(found(diff(&["0.5001", "4"], &["--tolerance", "1e-3"])), json!([2, "inputs", 0, ["3", "4"]]));

    let other = Recording::of(build("examples/dot.cu", &["-g", "-G"]), &[]);
    let report = base.run("diff", &[other.trace.to_str().unwrap()]);
    assert!(report.expect_status(1).stdout.contains("the other run has dot<<<"), "{report:?}");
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
