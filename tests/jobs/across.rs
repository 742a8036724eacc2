//! What `check`, `timeline`, `diff` and `origin` find across ranks.

use std::fs;

use rewarp_testing::{Output, Recording};
use serde_json::Value;

use crate::{Job, build_with_nccl, expect_finding};

const PROGRAM: &str = "mistakes.cu";

fn record(mistake: &str) -> Job {
    let job = Job::new(3);
    job.record(&build_with_nccl(PROGRAM, &[]), &[mistake]);
    job
}

#[test]
fn check_says_how_the_ranks_differ() {
    for (mistake, words) in [
        (
            "count",
            "differ in the count: rank 1 calls `ncclAllReduce(count=4, datatype=f32, op=sum)` where ranks 0, 2 call",
        ),
        ("type", "differ in the type: rank 1"),
        ("root", "differ in the root: rank 1"),
        ("order", "differ in the order"),
        ("skip", "rank 1 skips `ncclAllReduce(count=8"),
        ("same", "rank 1 skips `ncclAllReduce(count=2"),
    ] {
        expect_finding(
            &record(mistake).run_on_all("check", &["--json"]),
            "collective",
            words,
            PROGRAM,
            mistake,
        );
        let whole = Recording::of(build_with_nccl(PROGRAM, &[]), &[mistake]);
        expect_finding(&whole.run("check", &["--json"]), "collective", words, PROGRAM, mistake);
    }
}

#[test]
fn check_says_who_waits_for_whom() {
    let job = record("deadlock");
    // Here one rank is killed first, which lets the others go on.
    let unravelled = record("unravel");
    let alone = unravelled.run(["check", "2.rwt", "--json"]);
    expect_finding(&alone, "collective", "rank 2 waits", PROGRAM, "deadlock");
    for job in [&job, &unravelled] {
        let report = job.run_on_all("check", &["--json"]);
        for rank in 0..3 {
            let next = (rank + 1) % 3;
            let words = format!(
                "rank {rank} waits in `ncclSend(count=8, datatype=f32, peer={next})` for rank {next}"
            );
            expect_finding(&report, "collective", &words, PROGRAM, "deadlock");
        }
    }
    job.run_on_all("check", &["--kind", "nan"]).success();

    let words = "ranks 0, 2 wait in `ncclCommInitRank()`";
    expect_finding(&record("join").run_on_all("check", &["--json"]), "collective", words, PROGRAM, "join");
}

#[test]
fn windows_that_begin_in_a_hang_show_where_each_rank_stands() {
    let job = Job::new(2);
    job.record_with(
        &["--last", "300ms", "--segment-length", "100ms"],
        &build_with_nccl("stall.cu", &[]),
        &[],
    );
    let report = job.run_on_all("check", &["--json"]);
    expect_finding(&report, "collective", "rank 0 waits in `ncclAllReduce", "stall.cu", "stall");
}

#[test]
fn a_collective_stays_within_its_buffers() {
    let report = record("overrun").run_on_all("check", &["--json"]);
    let report = report.expect_status(1).json();
    let overrun =
        report["findings"].as_array().unwrap().iter().find(|it| it["kind"] == "out-of-bounds").unwrap();
    assert_eq!(overrun["trace"], "1.rwt");
    assert!(overrun["message"].as_str().unwrap().contains("writes 32 bytes of `recvbuff`"), "{overrun}");
}

#[test]
fn origin_follows_a_nan_to_the_rank_that_made_it() {
    let script = ["--batch", "-e", "b mistakes.cu:48", "-e", "continue", "-e", "origin result"];
    let expect_trail = |output: &Output| {
        let trail = &output.success().stdout;
        let (_, there) = trail.split_once("takes it from rank 1, which gives NaN").expect(trail);
        assert!(there.contains("mistakes.cu:5") && there.contains("div"), "{trail}");
    };
    let job = record("nan");
    let in_rank_2 = || job.run(["replay", "2.rwt"].iter().chain(&script));
    expect_trail(&in_rank_2());
    expect_trail(&Recording::of(build_with_nccl(PROGRAM, &[]), &["nan"]).run("replay", &script));

    fs::remove_file(job.folder.path().join("1.rwt")).unwrap();
    let alone = in_rank_2();
    assert!(alone.stdout.contains("rank 1, whose memory at this call is in no trace"), "{}", alone.stdout);
}

#[test]
fn diff_compares_two_ranks() {
    let whole = Recording::of(build_with_nccl(PROGRAM, &[]), &["nan"]);
    let info = whole.run("info", &["--json"]).json();
    let pid = |rank: u64| {
        let devices = info["devices"].as_array().unwrap();
        devices.iter().find(|device| device["ranks"][0] == rank).unwrap()["pid"].to_string()
    };
    let compare = |one, other| {
        let trace = whole.trace.to_str().unwrap();
        whole.run("diff", &[trace, "--processes", &pid(one), &pid(other), "--kernel", "AllReduce"])
    };
    compare(2, 2).success();
    let different = compare(0, 1);
    assert!(different.expect_status(1).stdout.contains("NaN"), "{}", different.stdout);
}

#[test]
fn the_timeline_names_the_straggler() {
    let job = record("slow");
    job.run_on_all("timeline", &["-o", "job.json"]).success();
    let timeline: Value =
        serde_json::from_slice(&fs::read(job.folder.path().join("job.json")).unwrap()).unwrap();
    assert_eq!(timeline["stragglers"][0]["ranks"], "rank 1");
    let events = timeline["traceEvents"].as_array().unwrap();
    let is_long_wait =
        |it: &&Value| it["name"] == "ncclAllReduce waits for rank 1" && it["dur"].as_f64() > Some(1e6);
    assert_eq!(events.iter().filter(is_long_wait).count(), 2);
}

#[test]
fn a_healthy_job_that_is_stopped_has_no_finding() {
    record("stopped").run_on_all("check", &["--kind", "collective"]).success();
}
