//! Faults, and programs that need what rewarp lacks.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use rewarp_testing::{Recording, build, lldb, rewarp, run};

use crate::{program, record};

const GREETINGS: &str = "before\ndevice 7\nafter\n";

fn fail(how: &str) -> Recording {
    record(&program("fault.cu", &["-lineinfo"]), &[], &[how])
}

#[test]
fn a_fault_is_a_normal_recording() {
    let recording = fail("overrun");
    recording.output.expect_status(3).expect_stderr("thread(4,0,0)").expect_stderr("fault.cu:9");
    assert_eq!(recording.output.stdout, format!("{GREETINGS}an illegal memory access was encountered\n"));
    assert_eq!(recording.expect_same_replay().fidelities(), ["exact"; 2]);
}

#[test]
fn delayed_work_runs_when_its_process_ends_or_counts_as_unchecked() {
    let leave = |how| record(&program("fault.cu", &["-lineinfo"]), &["--chaos=1"], &["overrun", how]);
    for how in ["_exit", "exec", "6"] {
        let recording = leave(how);
        let report = recording.expect_same_replay().run("check", &[]);
        assert!(report.expect_status(1).stdout.contains("out-of-bounds"), "{how}: {report:?}");
    }
    let session = leave("_exit").run("replay", &["--batch", "-e", "continue"]);
    assert!(session.success().stdout.contains("thread(4,0,0)"), "{session:?}");
    let report = leave("9").run("check", &[]);
    assert!(report.expect_status(3).stdout.contains("its process ended first"), "{report:?}");
}

#[test]
fn a_failed_assertion_is_printed() {
    let recording = fail("assert");
    recording.output.expect_status(3).expect_stderr("Assertion `value == 1` failed");
    assert!(recording.expect_same_replay().output.stdout.ends_with("device-side assert triggered\n"));
}

#[test]
fn an_unsupported_call_is_named_once() {
    let recording = fail("unsupported");
    assert_eq!(
        recording.output.success().stderr.matches("cudaIpcOpenMemHandle for a handle that").count(),
        1
    );
    assert_eq!(recording.run("info", &["--json"]).json()["errors"][0]["count"], 3);
}

#[test]
fn machine_code_alone_is_refused_with_the_way_round() {
    let recording = record(&build("examples/dot.cu", &["-gencode=arch=compute_90,code=sm_90"]), &[], &[]);
    recording.output.expect_status(125).expect_stderr("no PTX").expect_stderr("-lineinfo");
    recording.expect_same_replay();
}

#[test]
fn a_kernel_that_never_ends_can_be_interrupted() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("spin.rwt");
    let mut record = rewarp();
    record
        .args(["record", "--device", "soft", "-o"])
        .arg(&trace)
        .arg(program("fault.cu", &["-lineinfo"]))
        .arg("spin");
    let mut child = record.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().any(|line| line.unwrap() == "after"));
    // The launch follows within a few calls, but nothing shows that it has begun.
    std::thread::sleep(Duration::from_secs(2));
    run(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())])).success();
    assert_eq!(child.wait().unwrap().code(), Some(125));
    assert_eq!(
        run(rewarp().args(["info", "--json"]).arg(&trace)).json()["launches"][1]["end"],
        "interrupted"
    );
}

#[test]
fn quitting_live_mode_in_a_kernel_is_no_write_to_unmapped_memory() {
    let mut live = rewarp();
    live.env("REWARP_LLDB", lldb()).args(["live", "--device", "soft", "--batch"]);
    live.args(["-e", "b square", "-e", "continue", "--"]);
    let output = run(live.arg(build("tests/debugger/programs/chain.cu", &["-g", "-G"])));
    assert!(output.success().stdout.contains("thread(0,0,0)"), "{output:?}");
    assert!(!format!("{output:?}").contains("unmapped"), "{output:?}");
}
