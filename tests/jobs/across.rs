//! What `check`, `timeline`, `diff` and `origin` find across ranks.

use rewarp_testing::Recording;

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
    let report = job.run_on_all("check", &["--json"]);
    for rank in 0..3 {
        let next = (rank + 1) % 3;
        let words =
            format!("rank {rank} waits in `ncclSend(count=8, datatype=f32, peer={next})` for rank {next}");
        expect_finding(&report, "collective", &words, PROGRAM, "deadlock");
    }
    expect_finding(&job.run(["check", "2.rwt", "--json"]), "collective", "rank 2 waits", PROGRAM, "deadlock");
    job.run_on_all("check", &["--kind", "nan"]).success();

    let words = "ranks 0, 2 wait in `ncclCommInitRank()`";
    expect_finding(&record("join").run_on_all("check", &["--json"]), "collective", words, PROGRAM, "join");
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
