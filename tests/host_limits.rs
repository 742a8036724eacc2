//! What cannot be recorded is named, and the trace up to there is kept. Chaos finds a race.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use rewarp_testing::{Recording, build, rewarp, run};

#[test]
fn refusals_name_their_cause() {
    let program = build("tests/host/refused.c", &[]);
    for (what, words) in [
        ("int", "32-bit"),
        ("trap", "trap flag"),
        ("device", "/dev/full"),
        ("map", "0x70000000"),
        ("kernel", "delete_module"),
    ] {
        let recording = Recording::of(&program, &[what]);
        assert_eq!(recording.output.expect_status(125).expect_stderr(words).stdout, "before\n");
        assert_eq!(recording.run("replay", &["--run"]), recording.output);
    }
}

/// Sends `SIGTERM` to the recorder. Returns its status, which the replay must have too.
fn terminated(what: &str, after: Duration) -> i32 {
    let folder = tempfile::tempdir().unwrap();
    let program = build("tests/host/refused.c", &[]);
    let trace = folder.path().join("trace.rwt");
    let mut recorder = rewarp()
        .args(["record", "-o"])
        .args([&trace, &program])
        .arg(what)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(recorder.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    std::thread::sleep(after);
    run(Command::new("sh").args(["-c", &format!("kill -TERM {}", recorder.id())])).success();
    let status = recorder.wait().unwrap().code().unwrap();
    assert_eq!(run(rewarp().arg("replay").arg(trace).arg("--run")).expect_status(status).stdout, "before\n");
    status
}

#[test]
fn a_signal_to_the_recorder_reaches_the_program_or_ends_what_it_left_behind() {
    assert_eq!(terminated("wait", Duration::ZERO), 128 + 15);
    assert_eq!(terminated("linger", Duration::from_secs(2)), 0);
}

#[test]
fn memory_that_an_outside_process_can_write_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let program = build("tests/host/refused.c", &[]);
    let path = folder.path().join("common");
    let mut outsider =
        Command::new(&program).arg("share").arg(&path).arg("stay").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(outsider.stdout.take().unwrap()).lines().nth(1).unwrap().unwrap(), "mapped");
    let recording = Recording::of(&program, &["share", path.to_str().unwrap()]);
    outsider.kill().and_then(|()| outsider.wait()).unwrap();
    recording.output.expect_status(125).expect_stderr(&format!("common with process {}", outsider.id()));
    Recording::of(&program, &["share", path.to_str().unwrap()]).expect_same_replay().output.success();
}

#[test]
fn chaos_exposes_a_race_that_plain_runs_do_not() {
    let program = build("tests/host/race.c", &["-O1", "-static", "-pthread"]);
    assert!((0..100).all(|_| Recording::of(&program, &[]).output.status == 0));
    let mut runs =
        (0..100).map(|seed| Recording::with(|record| record.arg(format!("--chaos={seed}")).arg(&program)));
    runs.find(|recording| recording.output.status == 1)
        .expect("no seed exposed the race")
        .expect_same_replay();
}

#[test]
fn replay_lets_go_of_shared_memory_that_the_program_is_done_with() {
    let recording = Recording::of(build("tests/host/programs/batches.c", &[]), &[]);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 100 && exec \"$@\"", "sh"]).arg(rewarp_testing::rewarp_path());
    assert_eq!(run(limited.arg("replay").arg(&recording.trace).arg("--run")), recording.output);
}
