//! What `check` prints, its options, and extracted launches.

use rewarp_testing::{Recording, build, repository, rewarp, run};

use crate::support::*;

#[test]
fn a_finding_names_its_threads_its_buffer_and_its_launch() {
    let shown = record("tests/bugs/tail_overrun.cu", DEBUG).run("check", &[]).stdout;
    let wanted = [
        "tail_overrun.cu:7: out-of-bounds: a 4-byte write at offset 360 of a buffer, which has 360 bytes",
        "38 threads: block(1,0,0) thread(26,0,0)-(63,0,0)",
        "(goto L0:",
        "tail_overrun.cu:13\n",
        "tail_overrun.cu:14\n",
    ];
    assert!(wanted.iter().all(|text| shown.contains(text)), "{shown}");
}

#[test]
fn a_race_with_a_pageable_upload_gives_its_reason() {
    let shown = record("tests/bugs/pageable_upload_unfinished.cu", DEBUG).run("check", &[]).stdout;
    assert!(shown.contains("a copy from pageable memory may return before"), "{shown}");
}

#[test]
fn findings_can_be_filtered_suppressed_and_exported() {
    let recording = record("tests/bugs/softmax_overflow.cu", DEBUG);
    let count = |options: &[&str]| findings(&recording, options).len();
    assert_eq!([count(&["--kind=nan,hang"]), count(&["--kind=hang"])], [1, 0]);
    assert_eq!([count(&["--kernel=normal"]), count(&["--launch=0"])], [1, 0]);
    for (line, left) in
        [("nan softmax_overflow.cu:11", 0), ("* normalize", 0), ("nan overflow.cu", 1), ("hang normalize", 1)]
    {
        std::fs::write(recording.folder().join("known"), line).unwrap();
        assert_eq!(count(&["--suppressions=known"]), left, "{line}");
    }
    std::fs::write(recording.folder().join("known"), "\nnonsense here").unwrap();
    recording.run("check", &["--suppressions=known"]).expect_status(2).expect_stderr("line 2");
    recording.run("check", &["--launch=2"]).expect_status(2).expect_stderr("no launch 2");
    let result = &recording.run("check", &["--sarif"]).json()["runs"][0]["results"][0];
    assert!(
        result["ruleId"] == "nan" && result["locations"][0]["physicalLocation"]["region"]["startLine"] == 11,
        "{result}"
    );
}

#[test]
fn findings_do_not_depend_on_the_number_of_cores() {
    for name in ["softmax_overflow", "uncleared_sum", "unordered_streams", "negative_variance"] {
        let recording = record(&format!("tests/bugs/{name}.cu"), DEBUG);
        let [one, four] = ["1", "4"].map(|cores| {
            let output = run(rewarp().env("RAYON_NUM_THREADS", cores).arg("check").arg(&recording.trace));
            output.expect_status(1).stdout.clone()
        });
        assert_eq!(one, four);
    }
}

#[test]
fn built_in_suppressions_hide_only_what_a_library_does_on_purpose() {
    let program = build("tests/idioms/keyed.cu", DEBUG);
    let correct = Recording::of(&program, &[]);
    expect_no_finding(&correct);
    let hidden = &correct.run("check", &["--json"]).json()["suppressions"][0];
    assert!(hidden["builtin"] == true && hidden["hidden"] == 1, "{hidden}");
    assert_eq!(findings(&correct, &["--no-builtin-suppressions"]).len(), 1);
    let faulty = findings(&Recording::of(&program, &["unwritten"]), &[]);
    assert!(!faulty.is_empty() && faulty.iter().all(|it| it["kind"] == "uninitialized"), "{faulty:#?}");
}

#[test]
fn the_tutorial_shows_what_check_prints() {
    let shown = record("tests/bugs/softmax_overflow.cu", DEBUG).run("check", &[]).stdout;
    let shown = shown.replace(repository("").to_str().unwrap(), "");
    let manual = std::fs::read_to_string(repository("docs/check.md")).unwrap();
    // Event numbers and the place of CUDA's headers depend on the machine.
    let lines = shown
        .lines()
        .filter(|line| !line.contains("/include/"))
        .map(|line| line.split("(goto E").next().unwrap());
    assert!(lines.clone().count() > 10 && lines.into_iter().all(|line| manual.contains(line)), "{shown}");
}

#[test]
fn an_extracted_launch_knows_what_had_been_written() {
    let program = build(SHAPES, DEBUG);
    // The inputs come from a copy, a fill with zeros, and nowhere.
    for (words, launch, wanted) in [(&[][..], "2", 0), (&["unset_index"], "0", 1)] {
        expect_unwritten_reads(&Recording::of(&program, words), launch, wanted);
    }
}

#[test]
fn an_extracted_launch_runs_to_its_fault() {
    let recording = record("tests/bugs/failed_assert.cu", DEBUG);
    recording.run("extract", &["--launch", "0", "-o", "one.rwt"]).success();
    let replay = run(rewarp().args(["replay", "--run"]).arg(recording.folder().join("one.rwt")));
    replay.expect_status(1).expect_stderr("failed_assert.cu:4").expect_stderr("the launch faulted");
}

fn expect_unwritten_reads(recording: &Recording, launch: &str, wanted: usize) {
    recording.run("extract", &["--launch", launch, "-o", "one.rwt"]).success();
    let report = run(rewarp().args(["check", "--json"]).arg(recording.folder().join("one.rwt"))).json();
    let kinds: Vec<_> = report["findings"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert!(kinds == vec!["uninitialized"; wanted] && report["checked"] == 1, "{report:#}");
}
