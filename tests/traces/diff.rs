//! `diff`, and what it and `verify` say of runs that they cannot examine in full.

use std::fs;

use rewarp_testing::{Output, Recording, build, repository};
use serde_json::{Value, json};

use crate::stages;

fn diff(left: &Recording, right: &Recording, options: &[&str]) -> Output {
    left.run("diff", &[&[right.trace.to_str().unwrap(), "--json"], options].concat())
}

/// The launch, what differs, and the first element's index and values.
fn found(output: Output) -> Value {
    let first = &output.expect_status(1).json()["first"];
    json!([first["launch"], first["kind"], first["elements"][0]["index"], first["elements"][0]["values"]])
}

#[test]
fn diff_finds_the_first_launch_that_differs() {
    let base = stages(&["0.5", "3"]);
    assert_eq!(diff(&base, &stages(&["0.5", "3"]), &[]).success().json()["first"], json!(null));
    assert_eq!(
        found(diff(&base, &stages(&["0.5001", "3"]), &[])),
        json!([1, "outputs", 5, ["5.5", "5.5001"]])
    );
    let tolerant = diff(&base, &stages(&["0.5001", "4"]), &["--tolerance", "1e-3"]);
    assert_eq!(found(tolerant), json!([2, "inputs", 0, ["3", "4"]]));

    let other = Recording::of(build("examples/dot.cu", &["-g", "-G"]), &[]);
    let report = base.run("diff", &[other.trace.to_str().unwrap()]);
    assert!(report.expect_status(1).stdout.contains("the other run has dot<<<"), "{report:?}");
}

#[test]
fn diff_blames_only_memory_that_a_launch_reads_wherever_it_lies() {
    let source = repository("tests/traces/programs/tables.cu");
    let program = build(&source, &["-DSTEP=1"]);
    let base = Recording::of(&program, &["1", "2", "3"]);
    let moved = |args: [&str; 3]| Recording::of(&program, &[&args[..], &["moved"]].concat());
    assert_eq!(diff(&base, &moved(["1", "2", "3"]), &[]).success().json()["compared"], 2);
    assert_eq!(found(diff(&base, &moved(["7", "2", "3"]), &[])), json!([1, "inputs", 0, ["1.0", "7.0"]]));
    assert_eq!(found(diff(&base, &moved(["1", "7", "3"]), &[])), json!([1, "inputs", 0, ["2.0", "7.0"]]));
    assert_eq!(found(diff(&base, &moved(["1", "2", "7"]), &[])), json!([1, "inputs", 1, ["3.0", "7.0"]]));
    let printing = diff(&base, &Recording::of(&program, &["1", "2", "3", "7"]), &[]).expect_status(1).json();
    assert_eq!(printing["first"]["printed"], json!(["first 0", "first 7"]));

    // The assertion's `__FILE__` is a variable of the module.
    let renamed = base.folder().join("another name.cu");
    fs::copy(&source, &renamed).unwrap();
    let changed = Recording::of(build(&renamed, &["-DSTEP=2"]), &["1", "2", "3"]);
    assert_eq!(found(diff(&base, &changed, &[])), json!([1, "outputs", 0, ["8.0", "9.0"]]));
}

#[test]
fn launches_without_snapshots_are_no_pass() {
    let program = build("tests/traces/programs/stages.cu", &["-g", "-G"]);
    let bare =
        Recording::with(|record| record.args(["--snapshots", "none", "--"]).arg(program).args(["9", "3"]));
    let report = diff(&stages(&["0.5", "3"]), &bare, &[]).expect_status(3).json();
    assert_eq!(json!([report["verdict"], report["unchecked"]]), json!(["unchecked", 3]));
    assert_eq!(bare.run("verify", &["--json"]).expect_status(3).json()["verdict"], "unchecked");
    bare.run("verify", &["--allow-unchecked"]).success();
    diff(&bare, &bare, &["--allow-unchecked"]).success();
}

#[test]
fn a_trace_that_is_cut_short_is_no_pass_and_no_difference() {
    let whole = stages(&["0.5", "3"]);
    let cut = stages(&["0.5", "3"]);
    let bytes = fs::read(&cut.trace).unwrap();
    for length in [bytes.len() - 20, bytes.len() / 2] {
        fs::write(&cut.trace, &bytes[..length]).unwrap();
        assert_eq!(cut.run("verify", &["--json"]).expect_status(3).json()["complete"], false);
        let report = diff(&whole, &cut, &[]).expect_status(3).json();
        assert_eq!(report["unfinished"], json!([null, "the trace was cut short"]));
    }
}

#[test]
fn diff_passes_extra_launches_and_can_be_steered() {
    let program = build("tests/traces/programs/rounds.cu", &["-g", "-G"]);
    let base = Recording::of(&program, &["3"]);
    let traced = diff(&base, &Recording::of(&program, &["3", "traced"]), &[]).expect_status(1).json();
    assert_eq!(json!([traced["compared"], traced["first"]["launches"]]), json!([6, [null, 0]]));
    assert_eq!(traced["unpaired"][1].as_array().unwrap().len(), 3);

    let other = Recording::of(&program, &["1", "traced"]);
    let first = &diff(&base, &other, &[]).expect_status(1).json()["first"];
    let element = &first["elements"][0];
    assert_eq!(
        json!([
            first["launches"],
            first["frames"],
            element["name"],
            element["allocated_by"],
            element["values"]
        ]),
        json!([
            [2, 4],
            ["main at rounds.cu:16"],
            "argument `weights`",
            "main at rounds.cu:12",
            ["1.0", "0.75"]
        ])
    );
    assert!(first["arguments"][1].as_str().unwrap().ends_with("rate=0.25"), "{first:#}");
    let position = first["positions"][1].as_str().unwrap();
    assert!(position.starts_with("L4:") && position.ends_with(":0:1"), "{position}");

    let launch =
        |options: &[&str]| diff(&base, &other, options).expect_status(1).json()["first"]["launch"].clone();
    assert_eq!([launch(&["--kernel", "meas"]), launch(&["--from", "4"])], [3, 4]);
    assert_eq!(diff(&base, &other, &["--all"]).json()["later"].as_array().unwrap().len(), 3);
    for filter in ["--kernel=absent", "--from=6"] {
        diff(&base, &other, &[filter]).expect_status(2).expect_stderr("no launch");
    }
}
