//! What cannot be recorded is named, and the trace up to there is kept. Chaos finds a race.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rewarp_testing::{Recording, build, rewarp, run};

#[test]
fn refusals_name_their_cause() {
    let program = build("tests/host/refused.c", &[]);
    for (what, words) in
        [("int", "32-bit"), ("device", "/dev/full"), ("map", "0x70000000"), ("poke", "process_vm_writev")]
    {
        let recording = Recording::of(&program, &[what]);
        assert_eq!(recording.output.expect_status(125).expect_stderr(words).stdout, "before\n");
        assert_eq!(recording.run("replay", &["--run"]), recording.output);
    }
}

#[test]
fn a_signal_to_the_recorder_reaches_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.rwt");
    let program = build("tests/host/refused.c", &[]);
    let mut recorder = rewarp()
        .args(["record", "-o"])
        .args([&trace, &program])
        .arg("wait")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(recorder.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    run(Command::new("sh").args(["-c", &format!("kill -TERM {}", recorder.id())])).success();
    assert_eq!(recorder.wait().unwrap().code(), Some(128 + 15));
    assert_eq!(
        run(rewarp().arg("replay").arg(trace).arg("--run")).expect_status(128 + 15).stdout,
        "before\n"
    );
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
