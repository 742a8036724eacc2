//! Signals reach the program whatever it is doing, and those that it sends do not end the recording.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rewarp_testing::{Recording, build, rewarp, run};

const SIGTERM_STATUS: i32 = 128 + 15;
const SHORT: &str = "20000";
const ENDLESS: &str = "1000000000000000";

#[derive(Clone, Copy)]
enum Receiver {
    Recorder,
    Program,
    Both,
}

/// Records `signalled.cu`, and sends `SIGTERM` some time after its first line. Returns the status, the rest of the
/// output and how the last launch ended. The replay must agree.
fn terminate(args: [&str; 2], receiver: Receiver, after: Duration) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.rwt");
    let mut record = rewarp();
    record.args(["record", "--device", "soft", "-o"]).arg(&trace).arg(build("tests/host/signalled.cu", &[]));
    let mut recorder = record.args(args).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(recorder.stdout.take().unwrap());
    let mut program = String::new();
    output.read_line(&mut program).unwrap();
    std::thread::sleep(after);
    let pid = match receiver {
        Receiver::Recorder => recorder.id().to_string(),
        Receiver::Program => program.trim().to_owned(),
        Receiver::Both => format!("{} {}", program.trim(), recorder.id()),
    };
    run(Command::new("sh").args(["-c", &format!("kill -TERM {pid}")])).success();
    let mut rest = String::new();
    output.read_to_string(&mut rest).unwrap();
    let status = recorder.wait().unwrap().code().unwrap();
    assert_eq!(
        run(rewarp().arg("replay").arg(&trace).arg("--run")).expect_status(status).stdout,
        program + &rest
    );
    let info = run(rewarp().args(["info", "--json"]).arg(&trace)).json();
    let end = info["launches"].as_array().unwrap().last().unwrap()["end"].as_str().unwrap().to_owned();
    (status, rest, end)
}

#[test]
fn sigterm_during_short_kernels_always_reaches_the_program() {
    for delay in (0..8).map(|round| Duration::from_millis(3 * round)) {
        for receiver in [Receiver::Recorder, Receiver::Both] {
            let handled = terminate([SHORT, "note"], receiver, delay);
            assert_eq!(handled, (0, "saved 2\n".into(), "finished".into()));
        }
        assert_eq!(terminate([SHORT, "default"], Receiver::Recorder, delay).0, SIGTERM_STATUS);
    }
}

#[test]
fn sigterm_during_an_endless_kernel_runs_the_handler_or_ends_the_program() {
    for receiver in [Receiver::Recorder, Receiver::Program] {
        for way in ["leave", "sigwait"] {
            let (status, output, _) = terminate([ENDLESS, way], receiver, Duration::from_millis(300));
            assert_eq!((status, output.as_str()), (3, "handled\n"), "{way}");
        }
    }
    let killed = terminate([ENDLESS, "default"], Receiver::Recorder, Duration::from_secs(2));
    assert_eq!(killed, (SIGTERM_STATUS, String::new(), "interrupted".into()));
}

#[test]
fn sigterm_ends_an_endless_kernel_that_runs_live() {
    let mut live = rewarp();
    live.args(["live", "--run", "--device", "soft"]).arg(build("tests/host/signalled.cu", &[]));
    let mut live = live.args([ENDLESS, "default"]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(live.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    std::thread::sleep(Duration::from_millis(300));
    run(Command::new("sh").args(["-c", &format!("kill -TERM {}", live.id())])).success();
    assert_eq!(live.wait().unwrap().code(), Some(SIGTERM_STATUS));
}

#[test]
fn a_kernel_goes_on_after_a_handler() {
    let program = build("tests/host/alarms.cu", &[]);
    Recording::with(|record| record.args(["--device", "soft"]).arg(&program)).expect_ok();
}

#[test]
fn a_program_can_signal_its_own_process_group() {
    let program = build("tests/host/group.c", &[]);
    // Abort, kill, segmentation fault, terminate, and a real-time signal.
    for signal in ["6", "9", "11", "15", "34"] {
        for target in ["zero", "group"] {
            let folder = tempfile::tempdir().unwrap();
            let native =
                run(Command::new(&program).args([signal, target]).current_dir(&folder).process_group(0));
            let recording =
                Recording::with(|record| record.arg(&program).args([signal, target]).process_group(0));
            assert_eq!(recording.expect_same_replay().output, native, "{signal} to {target}");
            assert!(native.stdout.starts_with("before\n"));
        }
    }
}
