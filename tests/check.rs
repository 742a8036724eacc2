//! `rewarp check` on programs with one marked fault, on their fixed builds, and on correct idioms.

use std::collections::BTreeSet;

use rewarp_testing::{Hip, Recording, build, build_as_hip, repository, rewarp, run};
use serde_json::Value;

const DEBUG: &[&str] = &["-g", "-G"];
const OPTIMISED: &[&str] = &["-g", "-O2", "-lineinfo"];

fn record(source: &str, flags: &[&str]) -> Recording {
    Recording::of(build(source, flags), &[])
}

fn findings(recording: &Recording, options: &[&str]) -> Vec<Value> {
    let output = recording.run("check", &[&["--json"], options].concat());
    let report = output.json();
    assert!(
        report["unchecked"] == Value::Array(Vec::new()) && report["host_unchecked"].is_null(),
        "{report:#}"
    );
    let findings = report["findings"].as_array().unwrap().clone();
    output.expect_status(i32::from(!findings.is_empty()));
    findings
}

fn expect_clean(source: &str, flags: &[&str]) {
    let recording = record(source, flags);
    recording.output.success();
    assert!(
        findings(&recording, &[]).is_empty(),
        "{source} {flags:?}:\n{}",
        recording.run("check", &[]).stdout
    );
}

fn expect_marked_finding(source: &str, flags: &[&str]) {
    expect_marked(&record(source, flags), source, flags);
}

fn expect_marked(recording: &Recording, source: &str, flags: &[&str]) {
    let text = std::fs::read_to_string(repository(source)).unwrap();
    let marks: Vec<_> = text
        .lines()
        .zip(1..)
        .filter_map(|(line, number)| Some((line.split_once("// BUG ")?.1, number)))
        .collect();
    let (found, shown) = (findings(recording, &[]), recording.run("check", &[]).stdout);
    let [finding] = &found[..] else { panic!("{source} {flags:?} should have one finding:\n{shown}") };
    let sites = finding["sites"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|site| site["file"].as_str().unwrap().ends_with(source));
    let lines: BTreeSet<_> = sites.map(|site| site["line"].as_u64().unwrap()).collect();
    assert!(
        marks.iter().all(|(kind, line)| finding["kind"] == *kind && lines.contains(line)),
        "{flags:?}:\n{shown}"
    );
}

macro_rules! bugs {
    ($($name:ident: $($flags:ident)+,)*) => {$(
        #[test]
        fn $name() {
            let source = concat!("tests/bugs/", stringify!($name), ".cu");
            $(expect_marked_finding(source, $flags);)+
            expect_clean(source, &["-g", "-G", "-DFIXED"]);
        }
    )*};
}

bugs! {
    early_read: DEBUG,
    failed_assert: DEBUG,
    freed_workspace: DEBUG,
    global_neighbour: DEBUG OPTIMISED,
    host_pointer: DEBUG,
    local_neighbour: DEBUG,
    lost_update: DEBUG,
    managed_result: DEBUG OPTIMISED,
    misaligned_body: DEBUG,
    missing_barrier: DEBUG OPTIMISED,
    narrow_offset: DEBUG,
    negative_variance: DEBUG,
    oversized_block: DEBUG,
    partial_tile: DEBUG OPTIMISED,
    refilled_upload: DEBUG,
    shared_neighbour: DEBUG OPTIMISED,
    softmax_overflow: DEBUG OPTIMISED,
    split_barrier: DEBUG,
    tail_overrun: DEBUG,
    uncleared_sum: DEBUG,
    unopened_barrier: DEBUG,
    unordered_streams: DEBUG,
}

#[test]
fn correct_idioms_give_no_finding() {
    expect_clean("tests/idioms/handmade.cu", DEBUG);
    expect_clean("tests/idioms/handmade.cu", OPTIMISED);
}

#[test]
fn thrust_gives_no_finding() {
    expect_clean("tests/idioms/algorithms.cu", &["-lineinfo", "-arch=compute_80", "-code=compute_80"]);
}

#[test]
fn a_finding_names_its_threads_its_buffer_and_its_launch() {
    let shown = record("tests/bugs/tail_overrun.cu", DEBUG).run("check", &[]).stdout;
    let wanted = [
        "tail_overrun.cu:7: out-of-bounds: a 4-byte write at offset 360 of a buffer, which has 360 bytes",
        "6 threads: block(1,0,0) thread(26,0,0)-(31,0,0)",
        "(goto L0:",
        "tail_overrun.cu:13\n",
        "tail_overrun.cu:14\n",
    ];
    assert!(wanted.iter().all(|text| shown.contains(text)), "{shown}");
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
fn a_launch_without_snapshots_is_counted_and_not_passed() {
    let program = build("tests/bugs/missing_barrier.cu", DEBUG);
    let recording = Recording::with(|record| record.args(["--snapshots", "none", "--"]).arg(program));
    let shown = recording.run("check", &[]).success().stdout.clone();
    assert!(
        shown.contains("launch 0 (mirror) not checked in full") && shown.contains("launches checked: 0"),
        "{shown}"
    );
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
    assert!(lines.clone().count() > 8 && lines.into_iter().all(|line| manual.contains(line)), "{shown}");
}

#[test]
fn hip_builds_give_the_same_findings() {
    let record = |source: &str, release, flags: &[&str]| {
        Recording::of(build_as_hip(source, release, &[&["-g"], flags].concat()), &[])
    };
    for (name, release, level) in [
        ("missing_barrier", Hip::Five, "-O2"),
        ("partial_tile", Hip::Five, "-O0"),
        ("softmax_overflow", Hip::Five, "-O2"),
        ("split_barrier", Hip::Five, "-O0"),
        ("tail_overrun", Hip::Five, "-O2"),
    ] {
        let source = format!("tests/bugs/{name}.cu");
        expect_marked(&record(&source, release, &[level]), &source, &[level]);
    }
}
