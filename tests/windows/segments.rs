//! `check` on a trace of many segments.

use rewarp_testing::{Recording, build, repository, rewarp, run};
use serde_json::{Value, json};

use crate::plain;

const PROGRAM: &str = "tests/windows/spans.cu";

fn check(recording: &Recording, cores: &str) -> Value {
    let mut check = rewarp();
    check.env("RAYON_NUM_THREADS", cores).arg("check").arg(&recording.trace);
    run(check.args(["--json", "--also", "leak"])).expect_status(1).json()
}

/// The findings without their positions, in which two recordings differ.
fn gist(report: &Value) -> Vec<Value> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.map(|it| json!([it["kind"], it["sites"], it["launch"], it["occurrences"]])).collect()
}

#[test]
fn segments_side_by_side_give_the_findings_of_one_pass() {
    let program = build(PROGRAM, &["-g", "-G"]);
    let record = |length| Recording::with(|it| plain(it).args(["--segment-length", length]).arg(&program));
    let segments =
        |recording: &Recording| recording.run("info", &["--json"]).json()["segments"].as_u64().unwrap();
    let whole = record("1h");
    let divided = record("20ms");
    assert!(segments(&whole) == 1 && segments(&divided) > 10);

    let report = check(&divided, "3");
    assert_eq!(report, check(&divided, "1"));
    assert_eq!(gist(&report), gist(&check(&whole, "1")));

    let findings = report["findings"].as_array().unwrap();
    let source = std::fs::read_to_string(repository(PROGRAM)).unwrap();
    let marks =
        (1..).zip(source.lines()).filter_map(|(line, text)| Some((line, text.split_once("// BUG ")?.1)));
    let marks: Vec<(u64, _)> = marks.collect();
    for &(line, kind) in &marks {
        let has_line = |it: &Value| it["sites"].as_array().unwrap().iter().any(|site| site["line"] == line);
        assert!(findings.iter().any(|it| it["kind"] == kind && has_line(it)), "{line}: {report:#}");
    }
    assert_eq!(findings.len(), marks.len(), "{report:#}");
}
