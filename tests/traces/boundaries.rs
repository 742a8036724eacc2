//! `check`, `diff`, `last` and `origin` on launches that have machine code only, as the driver's double runs them.

use rewarp_testing::{Recording, build, lldb, repository, rewarp, run};
use serde_json::{Value, json};

const SOURCE: &str = "tests/traces/programs/boundaries.cu";

fn record(arguments: &[&str]) -> Recording {
    let ptx = build(SOURCE, &["-ptx"]);
    let program = build(SOURCE, &["-g", "-gencode=arch=compute_90,code=sm_90"]);
    let recording = Recording::on_double(
        "libcuda.so.1",
        &program,
        arguments,
        &[("FAKE_CUDA_PTX", ptx.to_str().unwrap())],
    );
    recording.output.success();
    recording
}

fn line(mark: &str) -> usize {
    let text = std::fs::read_to_string(repository(SOURCE)).unwrap();
    1 + text.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap()
}

/// The kind and the lines of each finding.
fn findings(recording: &Recording) -> Value {
    let report = recording.run("check", &["--json"]).json();
    assert!(report["unchecked"][0]["reason"].as_str().unwrap().contains("only its boundaries"), "{report:#}");
    let each = report["findings"].as_array().unwrap().iter().map(|finding| {
        let sites = finding["sites"].as_array().unwrap().iter();
        let own = sites.filter(|site| site["file"].as_str().unwrap().ends_with("boundaries.cu"));
        json!([finding["kind"], own.map(|site| &site["line"]).collect::<Vec<_>>()])
    });
    each.collect()
}

#[test]
fn the_first_nan_is_found_with_its_overflow() {
    let nan = json!(["nan", [line("ratio"), line("overflow")]]);
    assert_eq!(findings(&record(&["nan"])), json!([nan]));
    assert_eq!(findings(&record(&["infinity"])), json!([nan, ["nan", [line("infinity")]]]));
    assert_eq!(findings(&record(&["half"])), json!([["nan", [line("half")]]]));
}

#[test]
fn streams_race_by_what_they_change_and_are_given() {
    let races =
        [["rival", "producer"], ["reader", "writer"]].map(|marks| json!(["stream-race", marks.map(line)]));
    assert_eq!(findings(&record(&["race"])), json!(races));
}

#[test]
fn masks_stale_memory_and_a_scalers_overflows_are_no_findings() {
    let stale = record(&["correct", "stale"]);
    assert_eq!(findings(&stale), json!([]));
    stale.run("check", &[]).expect_status(3);
    stale.run("diff", &[record(&["correct"]).trace.to_str().unwrap()]).success();
    assert_eq!(findings(&record(&["scaled"])), json!([]));
    // With PTX, the scaler is known too.
    let program = build(SOURCE, &["-g"]);
    Recording::of(&program, &["scaled"]).run("check", &[]).success();
    Recording::of(&program, &["nan"]).run("check", &[]).expect_status(1);
}

#[test]
fn diff_says_that_it_sees_only_boundaries() {
    let other = record(&["infinity"]);
    let options = [other.trace.to_str().unwrap(), "--json", "--kernel", "put", "--from", "2"];
    let first = &record(&["nan"]).run("diff", &options).expect_status(1).json()["first"];
    assert_eq!(
        json!([first["boundary_only"], first["elements"][0]["name"], first["positions"][0]]),
        json!([true, "argument 1", "L5:end"])
    );
}

#[test]
fn last_and_origin_go_a_launch_at_a_time() {
    let recording = record(&["nan"]);
    let stop = format!("b boundaries.cu:{}", line("downloaded"));
    let commands = [&stop, "continue", "origin host[5]", "last host[5]"];
    let mut replay = rewarp();
    replay.env("REWARP_LLDB", lldb()).arg("replay").arg(&recording.trace).arg("--batch");
    let shown = run(replay.args(commands.iter().flat_map(|command| ["-e", command])));
    let mut rest = shown.success().stdout.as_str();
    for text in [
        "twice",
        "has such a value in element 5 of argument 2",
        "ratio",
        "makes the NaN, and has inf in element 5 of argument 2",
        "exponentiate",
        "makes the infinity",
        // Launch 5 changes the same page, and not these bytes.
        "(lldb) last",
        "may have stored the same value since: L5",
        "launch 4 of twice changes it, and is boundary-only",
    ] {
        rest = rest.split_once(text).unwrap_or_else(|| panic!("{text} is missing from {}", shown.stdout)).1;
    }
}
