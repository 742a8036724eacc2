use rewarp_schema::Trace;
use rewarp_testing::Recording;

use crate::{debug, device_job, expect_window, host_job, on, plain};

const SECRET: &str = "hf_kQzXwPbRtLmNvCyHdJsGfAeUiOoWqZxY";

#[test]
fn the_debugger_gives_the_same_answers_from_a_keyframe() {
    let commands = [
        "goto end",
        "p/x state[77]",
        "b job.c:53",
        "reverse-continue",
        "reverse-continue",
        "p round",
        "p/x value",
    ];
    let answers = |options: &[&str]| {
        let recording = Recording::with(|record| record.args(options).arg(host_job()).args(["60", "exit"]));
        let segments = recording.run("info", &["--json"]).json()["segments"].as_u64().unwrap();
        let transcript = debug(&recording.trace, &commands);
        (
            segments,
            transcript
                .lines()
                .filter(|line| line.starts_with("(uint64_t)") || line.starts_with("(long)"))
                .map(String::from)
                .collect::<Vec<_>>(),
        )
    };
    let (_, plain) = answers(&["--segment-length", "1h"]);
    let (segments, from_keyframes) = answers(&["--segment-length", "10ms"]);
    assert!(segments > 5 && plain.len() == 3, "{segments} {plain:?}");
    assert_eq!(plain, from_keyframes);
}

#[test]
fn a_range_of_launches_stands_alone() {
    let recording = Recording::with(|record| plain(record).arg(device_job()).arg("40"));
    recording.run("pack", &["--from", "20", "--to", "29", "-o", "cut.rwt"]).success();
    let cut = recording.folder().join("cut.rwt");
    let replayed = expect_window(&cut, &recording.output.stdout);
    assert!(replayed.starts_with("round 23 ") && replayed.lines().count() == 2, "{replayed}");
    assert_eq!(on(&cut, "info", &["--json"]).json()["launches"].as_array().unwrap().len(), 10);
    assert!(debug(&cut, &["goto L0:end", "p launches"]).contains("(unsigned int) 21"));
    on(&cut, "check", &["--allow-unchecked"]).success();

    on(&cut, "pack", &["--from", "5", "-o", "again.rwt"]).success();
    assert!(
        expect_window(&recording.folder().join("again.rwt"), &recording.output.stdout)
            .starts_with("round 27 ")
    );
    recording.run("pack", &["--from", "9", "--to", "3", "-o", "none.rwt"]).expect_stderr("swap them");
}

#[test]
fn no_part_of_a_secret_stays_in_a_keyframe() {
    let recording = Recording::with(|record| {
        plain(record).env("HF_TOKEN", SECRET).args(["--segment-length", "10ms"]);
        record.arg(host_job()).args(["40", "exit"])
    });
    let middle = format!("E{}", recording.run("info", &["--json"]).json()["events"].as_u64().unwrap() - 60);
    for range in [&[][..], &["--from", &middle]] {
        recording.run("pack", &[range, &["-o", "packed.rwt", "--force"]].concat()).success();
        let path = recording.folder().join("packed.rwt");
        on(&path, "verify", &[]).success();
        let packed = Trace::open(&path).unwrap();
        assert_eq!(packed.segments().len(), range.len() / 2);
        let stored = packed.read_blob(&packed.chunk_store()).unwrap();
        assert!(!stored.windows(8).any(|it| it == &SECRET.as_bytes()[12..20]));
    }
}
