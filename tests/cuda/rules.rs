//! The documented rules of order, capture and ownership.

use rewarp_testing::Recording;

use crate::{program, record};

const TWO_DEVICES: &[&str] = &["--devices", "2"];

fn kinds_found(recording: &Recording) -> Vec<String> {
    let report = recording.run("check", &["--json"]).json();
    assert_ne!(report["verdict"], "unchecked", "{report:#}");
    report["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn check_sees_the_order_that_the_headers_promise_and_no_more() {
    let cases: [(&str, &[&str]); 17] = [
        ("pageable upload", &["stream-race"]),
        ("pageable upload waits for its stream", &[]),
        ("pageable upload to another device", &[]),
        ("pinned upload", &[]),
        ("within the host", &[]),
        ("free of pooled memory", &["use-after-free"]),
        ("free of pooled memory after a wait", &[]),
        ("many frees of pooled memory", &[]),
        ("a graph's memory", &[]),
        ("a graph's memory before its launch", &["use-after-free"]),
        ("a graph's memory after its free", &["use-after-free"]),
        ("a graph's memory copied after its free", &["api-error", "api-error"]),
        ("a graph's memory twice", &["api-error"]),
        ("prefetch", &[]),
        ("one graph in two streams", &[]),
        ("copy between devices", &[]),
        ("use before allocation", &["stream-race"]),
    ];
    for (case, expected) in cases {
        let recording = record(&program("ordering.cu", &[]), TWO_DEVICES, &[case]);
        recording.output.success();
        assert_eq!(kinds_found(&recording), expected, "{case}");
    }
}

#[test]
fn a_capture_forbids_what_its_graph_would_miss() {
    record(&program("capture.cu", &[]), &[], &[]).expect_ok();
}

#[test]
fn streams_and_events_belong_to_a_device_and_copies_cross_freely() {
    let recording = record(&program("peers.cu", &[]), TWO_DEVICES, &[]);
    recording.expect_ok();
    assert_eq!(kinds_found(&recording).iter().filter(|kind| *kind == "wrong-device").count(), 3);
}

#[test]
fn a_kernel_faults_on_another_devices_memory() {
    for case in ["plain", "revoked", "pooled", "variable"] {
        let recording = record(&program("peers.cu", &[]), TWO_DEVICES, &[case]);
        recording.output.expect_stderr("the memory is another device's");
        recording.expect_ok();
        assert_eq!(kinds_found(&recording), ["wrong-device"], "{case}");
    }
}

#[test]
fn a_race_is_found_though_one_side_runs_after_the_wait_for_the_other() {
    let recording =
        record(&program("ordering.cu", &[]), &["--devices", "2", "--chaos=1"], &["overtaken upload"]);
    assert_eq!(kinds_found(&recording), ["stream-race"]);
}

#[test]
fn a_kernel_may_wait_for_the_host_or_another_stream() {
    for options in [&[][..], &["--chaos=1"]] {
        record(&program("waiting.cu", &[]), options, &[]).expect_ok();
    }
}

#[test]
fn a_kernel_that_signals_and_waits_for_the_answer_is_refused() {
    let recording = record(&program("waiting.cu", &[]), &[], &["both ways"]);
    recording.output.expect_status(125).expect_stderr("the kernel ask").expect_stderr("both directions");
}
