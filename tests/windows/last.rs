use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rewarp_analysis::DeviceLog;
use rewarp_schema::Trace;
use rewarp_testing::{Recording, build, double_as, rewarp, rewarp_path, run};
use tempfile::TempDir;

use crate::{debug, device_job, expect_window, host_job, on, plain};

const WINDOW: [&str; 4] = ["--last", "150ms", "--segment-length", "20ms"];

/// A folder with the large file that the job reads, no two pages of which are alike.
fn folder_with_data() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let data = std::fs::File::create(folder.path().join("data")).unwrap();
    let mut value = 1_u64;
    for offset in (0..64 << 20).step_by(128 << 10) {
        let next = |_| {
            value = value.wrapping_mul(6364136223846793005).wrapping_add(1);
            value.to_le_bytes()
        };
        data.write_all_at(&(0..8 << 10).flat_map(next).collect::<Vec<_>>(), offset).unwrap();
    }
    folder
}

fn record_in(folder: &Path, options: &[&str], args: [&str; 2]) -> (Command, PathBuf) {
    let mut record = rewarp();
    plain(&mut record).current_dir(folder).args(["record", "-o", "job.rwt"]).args(WINDOW).args(options);
    record.arg(host_job()).args(args);
    (record, folder.join("job.rwt"))
}

/// Returns the job's output, once it only waits.
fn start_waiting(record: &mut Command) -> (Child, String) {
    let mut recorder = record.stdout(Stdio::piped()).spawn().unwrap();
    let mut reader = BufReader::new(recorder.stdout.take().unwrap());
    let mut output = String::new();
    while !output.ends_with("waiting\n") {
        assert!(reader.read_line(&mut output).unwrap() > 0, "{output}");
    }
    (recorder, output)
}

fn send(recorder: &Child, signal: Signal) {
    kill(Pid::from_raw(recorder.id() as i32), signal).unwrap();
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_crash_leaves_the_end_of_the_run_and_no_more() {
    let folder = folder_with_data();
    let (mut record, trace) = record_in(folder.path(), &[], ["500", "crash"]);
    let output = run(&mut record);
    output.expect_status(128 + 11);
    let replayed = expect_window(&trace, &output.stdout);
    assert!(output.stdout.ends_with(&replayed));
    // The whole run touches 32 MB of the file, and its keyframes would take as much again.
    let size = trace.metadata().unwrap().len();
    assert!(size < 24 << 20, "{size}");
    assert_eq!(names_in(folder.path()), ["data", "job.rwt", "ledger"]);

    let transcript =
        debug(&trace, &["goto end", "p argv[2][0]", "origin argv[2][0]", "b help", "reverse-continue"]);
    assert!(
        transcript.contains("(char) 'c'") && transcript.contains("before the trace begins"),
        "{transcript}"
    );
    on(&trace, "pack", &["-o", "packed.rwt"]).success();
    assert_eq!(expect_window(&folder.path().join("packed.rwt"), &output.stdout), replayed);
}

#[test]
fn a_signal_saves_the_window_and_a_killed_recorder_leaves_one() {
    let folder = folder_with_data();
    let (mut record, trace) = record_in(folder.path(), &["--save-on", "usr1"], ["1000000", "exit"]);
    let mut recorder = record.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(recorder.stdout.take().unwrap()).lines().map(|line| line.unwrap() + "\n");
    let mut output: String = lines.by_ref().take(400).collect();
    send(&recorder, Signal::SIGUSR1);
    let saved = folder.path().join("job-saved-1.rwt");
    while !saved.exists() {
        output += &lines.next().unwrap();
    }
    output.extend(lines.by_ref().take(50));
    send(&recorder, Signal::SIGKILL);
    output.extend(lines);
    recorder.wait().unwrap();
    assert!(expect_window(&saved, &output).contains("round 399 "));
    expect_window(&trace, &output);
}

#[test]
fn sigterm_reaches_the_job_and_the_window_is_complete() {
    let folder = folder_with_data();
    let (mut record, trace) = record_in(folder.path(), &[], ["100", "wait"]);
    let (mut recorder, _) = start_waiting(&mut record);
    std::thread::sleep(Duration::from_secs(1));
    send(&recorder, Signal::SIGTERM);
    assert_eq!(recorder.wait().unwrap().code(), Some(128 + 15));
    on(&trace, "verify", &[]).success();
    assert_eq!(on(&trace, "info", &["--json"]).json()["outcome"], "killed by signal 15");
}

#[test]
fn the_job_outlives_a_trace_that_cannot_grow() {
    for (options, status) in [("--last 1h", 0), ("", 125)] {
        let folder = tempfile::tempdir().unwrap();
        let mut shell = Command::new("bash");
        let job = "sh -c 'head -c 9000000 /dev/urandom | wc -c'";
        let script = format!(r#"ulimit -f 4000; exec "$0" record -o job.rwt {options} {job}"#);
        let output = run(plain(&mut shell).current_dir(&folder).args(["-c", &script]).arg(rewarp_path()));
        output.expect_status(status).expect_stderr("the program goes on unrecorded");
        assert_eq!(output.stdout, "9000000\n");
        let report = on(&folder.path().join("job.rwt"), "verify", &["--json"]).json();
        assert!(report["host"] == "exact" && report["complete"] == false, "{report}");
    }
}

#[test]
fn a_window_has_the_devices_memory() {
    let double = double_as(&["libcuda.so.1"]);
    for device in ["soft", "vendor"] {
        let recording = Recording::with(|record| {
            plain(record).env("LD_LIBRARY_PATH", double.path()).args(["--device", device]).args(WINDOW);
            record.arg(device_job()).arg("300")
        });
        expect_window(&recording.trace, &recording.output.success().stdout);
        assert!(!recording.fidelities().is_empty());
        recording.run("check", &[]).success();
        let transcript = debug(&recording.trace, &["goto end", "p launches"]);
        assert!(transcript.contains("(unsigned int) 300"), "{transcript}");
    }
}

#[test]
fn a_window_has_the_opencl_programs_in_use_with_their_sources() {
    let program = build("tests/windows/programs.c", &["-g", "-lOpenCL"]);
    for device in ["soft", "vendor"] {
        let recording =
            Recording::with(|record| record.args(["--device", device]).args(WINDOW).arg(&program));
        expect_window(&recording.trace, &recording.output.success().stdout);
        let trace = Arc::new(Trace::open(&recording.trace).unwrap());
        let [source] = &trace.attachments().unwrap()[..] else { panic!("not one source") };
        assert!(trace.read_blob(&source.contents).unwrap().ends_with(b"*total += 1; }"));
        assert_eq!(DeviceLog::open(trace, None).unwrap().modules().len(), 1);
    }
}

#[test]
fn a_fault_is_found_in_a_window() {
    let recording =
        Recording::with(|record| plain(record).args(WINDOW).arg(device_job()).args(["300", "fault"]));
    let findings = &recording.run("check", &["--json"]).expect_status(1).json()["findings"];
    assert!(findings.as_array().unwrap().len() == 1 && findings[0]["kind"] == "out-of-bounds", "{findings}");
}

#[test]
fn secrets_are_named_at_the_start_and_are_not_packed() {
    let recording = Recording::with(|record| {
        plain(record).env("HF_TOKEN", "hf_kQzXwPbRtLmNvCyHdJsGfAeUiOoWqZxY").args(WINDOW);
        // It is gone from where variables lie, as it is in a program that sets its title.
        record.args(["env", "-u", "HF_TOKEN"]).arg(device_job()).arg("300")
    });
    recording.output.success().expect_stderr("HF_TOKEN");
    recording.run("pack", &["-o", "packed.rwt"]).expect_status(2).expect_stderr("--unset HF_TOKEN");
    assert!(!recording.folder().join("packed.rwt").exists());
}

#[test]
fn bad_options_say_what_to_give() {
    let refusal = |options: &[&str]| run(rewarp().arg("record").args(options).arg("true")).stderr;
    assert!(refusal(&["--last", "30"]).contains("with its unit"));
    assert!(refusal(&["--last", "0s"]).contains("with its unit"));
    assert!(refusal(&["--save-on", "KILL"]).contains("one of USR1"));
    assert!(refusal(&["--last", "1s", "-o", "/dev/null"]).contains("give -o a file"));
}
