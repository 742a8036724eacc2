//! What `rewarp check` says of its findings, of its suppressions, and of what it could not examine.

use rewarp_testing::{Recording, build};
use serde_json::{Value, json};

const SOURCE: &str = "tests/bugs/reports.cu";

fn record_with(options: &[&str], words: &[&str]) -> Recording {
    let program = build(SOURCE, &["-g", "-G"]);
    Recording::with(|record| record.args(options).arg("--").arg(program).args(words))
}

fn record(case: &str) -> Recording {
    record_with(&[], &[case])
}

/// Asserts that the text, the JSON and the SARIF all give this status and verdict. Returns the JSON.
#[track_caller]
fn expect_verdict(recording: &Recording, options: &[&str], status: i32, verdict: &str) -> Value {
    let run = |format: &[&str]| {
        let output = recording.run("check", &[format, options].concat());
        output.expect_status(status);
        output
    };
    run(&[]);
    assert_eq!(run(&["--sarif"]).json()["runs"][0]["invocations"][0]["properties"]["verdict"], verdict);
    let report = run(&["--json"]).json();
    assert_eq!(report["verdict"], verdict, "{report:#}");
    report
}

/// Asserts that there is no finding, and that every format says why that is no pass.
#[track_caller]
fn expect_unchecked(recording: &Recording, reason: &str) -> Value {
    let report = expect_verdict(recording, &[], 3, "unchecked");
    assert!(report.to_string().contains(reason), "{report:#}");
    let lenient = recording.run("check", &["--allow-unchecked"]);
    assert!(lenient.success().stdout.contains(reason), "{lenient:?}");
    let invocation = &recording.run("check", &["--sarif"]).json()["runs"][0]["invocations"][0];
    assert_eq!(invocation["executionSuccessful"], false);
    assert!(invocation["toolExecutionNotifications"].to_string().contains(reason), "{invocation:#}");
    report
}

#[track_caller]
fn only_finding(recording: &Recording) -> Value {
    let report = expect_verdict(recording, &[], 1, "found");
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    finding.clone()
}

#[test]
fn a_run_that_is_examined_in_full_is_clean() {
    let recording = record("fine");
    assert_eq!(expect_verdict(&recording, &[], 0, "clean")["checked"], 1);
    let sarif = recording.run("check", &["--sarif"]).json();
    assert_eq!(sarif["runs"][0]["invocations"][0]["executionSuccessful"], true);
}

#[test]
fn a_launch_without_snapshots_is_counted_and_not_passed() {
    let recording = record_with(&["--snapshots", "none"], &["shift"]);
    let report = expect_unchecked(&recording, "no snapshot");
    assert_eq!(report["checked"], 0);
    assert_eq!(report["unchecked"][0]["kernel"], "shift");
    expect_verdict(&recording, &["--kind=api-error"], 0, "clean");
}

#[test]
fn a_launch_that_touches_much_is_checked_in_full() {
    let output = record("huge").run("check", &[]);
    assert!(output.success().stdout.contains("launches checked: 1"), "{output:?}");
}

#[test]
fn a_trace_that_is_cut_short_is_not_passed() {
    let recording = record("fine");
    let file = std::fs::File::options().write(true).open(&recording.trace).unwrap();
    file.set_len(file.metadata().unwrap().len() - 1).unwrap();
    expect_unchecked(&recording, "cut short");
}

#[test]
fn a_run_that_rewarp_stopped_is_neither_passed_nor_blamed() {
    for snapshots in ["all", "none"] {
        let recording = record_with(&["--snapshots", snapshots], &["unsupported"]);
        recording.output.expect_status(125);
        expect_unchecked(&recording, "rewarp stopped the program");
    }
}

#[test]
fn a_recorded_fault_is_a_finding_without_its_snapshot() {
    let finding = only_finding(&record_with(&["--snapshots", "none"], &["stray"]));
    assert!(finding["launch"] == 0 && finding["kind"] == "out-of-bounds", "{finding:#}");
    assert!(finding["message"].as_str().unwrap().contains("reports.cu:7"), "{finding:#}");
}

#[test]
fn a_filter_that_matches_no_launch_is_an_error() {
    let recording = record("fine");
    recording.run("check", &["--kernel=fil"]).success();
    recording
        .run("check", &["--kernel=full"])
        .expect_status(2)
        .expect_stderr("no launch's kernel matches `full`");
    recording.run("check", &["--kernel=full", "--launch=0"]).expect_status(2).expect_stderr("`full`");
    recording.run("check", &["--launch=0,1"]).expect_status(2).expect_stderr("no launch 1");
}

#[test]
fn a_position_selects_the_thread_at_fault() {
    let recording = record("stray");
    let finding = only_finding(&recording);
    let position = finding["position"].as_str().unwrap();
    // Block (0,1) of 3 by 2, and thread (7,1) of 8 by 2.
    assert!(position.starts_with("L0:") && position.ends_with(":3:15"), "{position}");
    let goto = format!("goto {position}");
    let shown = recording.run("replay", &["--batch", "-e", &goto, "-e", "p threadIdx.x + 10 * threadIdx.y"]);
    assert!(shown.success().stdout.contains(") 17\n"), "{shown:?}");
}

#[test]
fn a_race_shows_a_pair_of_different_warps_if_there_is_one() {
    let finding = only_finding(&record("shift"));
    let thread =
        |note: usize| finding["notes"][note]["position"].as_str().unwrap().rsplit(':').next().unwrap();
    let mut pair = [thread(0), thread(1)];
    pair.sort();
    assert_eq!(pair, ["31", "32"], "{finding:#}");
}

#[test]
fn no_number_of_operations_or_rows_hides_a_race() {
    assert_eq!(only_finding(&record("old_race"))["kind"], "stream-race");
    assert_eq!(only_finding(&record("last_row"))["kind"], "host-race");
    assert_eq!(only_finding(&record_with(&[], &["wide_graph", "racing"]))["kind"], "stream-race");
    record("wide_graph").run("check", &[]).success();
}

#[test]
fn a_use_must_be_ordered_after_its_buffers_allocation() {
    let finding = only_finding(&record("early_use"));
    assert_eq!(finding["kind"], "stream-race");
    assert_eq!(finding["notes"][1]["text"], "the allocation");
}

#[test]
fn a_copy_of_rows_takes_unwritten_bytes_along() {
    assert_eq!(only_finding(&record("copied_rows"))["kind"], "uninitialized");
}

#[test]
fn suppressions_match_as_people_write_them() {
    let recording = record("stray");
    let write = |text: &str| std::fs::write(recording.folder().join("known"), text).unwrap();
    for text in [
        "\u{feff}out-of-bounds reports.cu:7",
        "# Reviewed.\r\n\r\n*\treports.cu:7\r\n",
        "out-of-bounds reports.cu   # see #7",
        "* ./tests/bugs/reports.cu:7",
        "* \"../bugs/reports.cu\":7",
        "* stray(int*)",
        "* void grid::stray<int>(int *)",
        "* grid::*",
    ] {
        write(text);
        let report = recording.run("check", &["--json", "--suppressions=known"]).success().json();
        assert_eq!(report["suppressions"][0]["hidden"], 1, "{text}");
    }

    write("* stray\nnan stray # no such finding\n");
    let report = expect_verdict(&recording, &["--suppressions=known"], 0, "clean");
    assert_eq!(
        report["suppressions"][1],
        json!({"text": "nan stray", "line": 2, "builtin": false, "hidden": 0})
    );
    for format in [&[][..], &["--sarif"]] {
        let shown = recording.run("check", &[format, &["--suppressions=known"]].concat()).stdout;
        assert!(
            shown.contains("`nan stray`, on line 2, matches nothing") && !shown.contains("`* stray`"),
            "{shown}"
        );
    }

    for (text, complaint) in
        [("\nrace stray", "line 2"), ("nan # stray", "needs FILE"), ("* memory:far f", "`far`")]
    {
        write(text);
        recording.run("check", &["--suppressions=known"]).expect_status(2).expect_stderr(complaint);
    }
}
