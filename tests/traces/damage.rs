//! Traces that were cut short or changed, and recorders that could not finish.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use rewarp_testing::{rewarp, rewarp_path, run, tool};

use crate::{on, stages};

#[test]
fn a_flipped_bit_is_reported_and_never_replayed() {
    let recording = stages(&["0.5", "3"]);
    let bytes = fs::read(&recording.trace).unwrap();
    for at in (0..8).map(|eighth| 20 + eighth * bytes.len() / 8).chain([bytes.len() - 300, bytes.len() - 1]) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 4;
        fs::write(&recording.trace, damaged).unwrap();
        recording.run("verify", &[]).expect_status(2).expect_stderr("damaged");
        let check = recording.run("check", &[]);
        assert!(
            check.status == 2 || check.stdout == "findings: 0; launches checked: 3\n",
            "byte {at}: {check:?}"
        );
        let replay = recording.run("replay", &["--run"]);
        assert!(
            replay.status == 125 || replay.success().stdout == recording.output.stdout,
            "byte {at}: {replay:?}"
        );
    }
}

#[test]
fn a_killed_recorder_leaves_a_trace_and_no_process() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, mut record) = (folder.path().join("trace.rwt"), rewarp());
    record
        .args(["record", "-o"])
        .arg(&trace)
        .args(["sh", "-c", "echo $$; read line"])
        .env("TMPDIR", folder.path());
    let mut child = record.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (_input, output) = (child.stdin.take(), child.stdout.take().unwrap());
    let mut lines = BufReader::new(output).lines();
    let pid = lines.next().unwrap().unwrap();
    while !on("replay", &trace, &["--run"]).stdout.contains(&pid) {
        std::thread::sleep(Duration::from_millis(200));
        assert!(folder.path().metadata().unwrap().modified().unwrap().elapsed().unwrap().as_secs() < 60);
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    // The pipe ends only when the shell, which would wait for input for ever, is gone.
    assert!(lines.next().is_none());
    assert_eq!(on("info", &trace, &["--json"]).json()["complete"], false);
    on("replay", &trace, &["--run"]).expect_stderr("incomplete");
}

#[test]
fn a_failed_write_ends_the_trace_and_keeps_what_fitted() {
    let folder = tempfile::tempdir().unwrap();
    let script = "exec \"$0\" record -o >(head -c 16000000 >trace.rwt) sh -c 'echo early; sleep 2; head -c 90000000 /dev/urandom | cksum'";
    run(Command::new(tool("bash")).args(["-c", script]).arg(rewarp_path()).current_dir(&folder))
        .expect_status(125)
        .expect_stderr("cannot write the trace");
    assert_eq!(on("replay", &folder.path().join("trace.rwt"), &["--run"]).stdout, "early\n");
}
