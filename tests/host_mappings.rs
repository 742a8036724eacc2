//! Whatever is done to mappings, and to the files behind them, replays.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rewarp_host::replay::{Goal, Machine, Options, Stop};
use rewarp_schema::{EventIndex, Trace};
use rewarp_testing::{Recording, build, rewarp, run};

fn mapping_calls() -> PathBuf {
    build("tests/host/mapping_calls.c", &["-O1", "-static"])
}

#[test]
fn random_mapping_calls_do_the_same_natively_recorded_and_replayed() {
    for seed in (0..36).map(|seed: u32| seed.to_string()) {
        let native =
            run(Command::new(mapping_calls()).arg(&seed).current_dir(tempfile::tempdir().unwrap().path()));
        assert!(native.success().stdout.lines().count() > 100);
        let recording = Recording::of(mapping_calls(), &[&seed]);
        for (what, output) in
            [("recording", &recording.output), ("replay", &recording.run("replay", &["--run"]))]
        {
            let difference =
                native.stdout.lines().zip(output.stdout.lines()).find(|(native, own)| native != own);
            assert!(*output == native, "{what} of seed {seed}: {difference:#?}\n{}", output.stderr);
        }
    }
}

#[test]
fn checkpoints_keep_what_mappings_show() {
    for seed in ["100", "101"] {
        let trace = Arc::new(Trace::open(&Recording::of(mapping_calls(), &[seed]).trace).unwrap());
        let mut machine = Machine::start(trace.clone(), Options::default()).unwrap();
        // Replay compares all output with the recording's.
        let run_to = |machine: &mut Machine, event: u64| {
            let goal = Goal { before_event: Some(EventIndex(event)), ..Goal::default() };
            while let Stop::Signal(_) = machine.run(&goal, &mut |_, _| {}).unwrap() {}
        };
        let stride = trace.event_count() / 10;
        for event in (1..9).map(|part| part * stride) {
            run_to(&mut machine, event);
            let checkpoint = machine.checkpoint().unwrap();
            run_to(&mut machine, event + 2 * stride);
            machine.restore(&checkpoint).unwrap();
        }
        machine.finish(&mut |_, _| {}).unwrap();
    }
}

fn reads_its_input(syscall: &str) -> bool {
    syscall.starts_with("0 0x0 ")
}

/// A recording of `viewer.c`, in progress.
struct Viewer {
    recorder: Child,
    output: BufReader<ChildStdout>,
}

impl Viewer {
    fn start(folder: &Path, args: &[&str]) -> Self {
        fs::write(folder.join("data"), "old").unwrap();
        let mut record = rewarp();
        record.current_dir(folder).args(["record", "-o", "trace.rwt"]).arg(build("tests/host/viewer.c", &[]));
        record.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut recorder = record.spawn().unwrap();
        let mut viewer = Self { output: BufReader::new(recorder.stdout.take().unwrap()), recorder };
        assert_eq!(viewer.line(), "old\n");
        viewer
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    /// Waits until the program's syscall and state, as `/proc` gives them, pass `test`.
    fn await_program(&self, test: impl Fn(&str) -> bool) {
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.recorder.id())).unwrap();
        while !test(&fs::read_to_string(format!("/proc/{}/syscall", children.trim())).unwrap()) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn look(&mut self) -> String {
        self.recorder.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.line()
    }

    /// Returns what the recorder said.
    fn finish(mut self) -> String {
        drop(self.recorder.stdin.take());
        let mut said = String::new();
        self.recorder.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        assert!(self.recorder.wait().unwrap().success(), "{said}");
        said
    }
}

#[test]
fn a_file_that_another_process_changes_while_the_program_waits_replays() {
    for how in ["private", "shared", "writable"] {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data");
        let mut viewer = Viewer::start(folder.path(), &[how, "data"]);
        viewer.await_program(reads_its_input);
        File::options().write(true).open(&data).unwrap().write_all_at(b"new", 0).unwrap();
        assert_eq!(viewer.look(), "new\n");
        viewer.await_program(reads_its_input);
        fs::write(&data, "x").unwrap();
        assert_eq!(viewer.look(), "x\n");
        assert_eq!(viewer.finish(), "");
        let replay = run(rewarp().current_dir(&folder).args(["replay", "trace.rwt", "--run"]));
        assert_eq!(replay.success().stdout, "old\nnew\nx\n");
    }
}

#[test]
fn a_short_visit_through_a_mapping_is_named_and_replays() {
    const VISIT: &str = "import mmap; file = open('data', 'r+b'); mmap.mmap(file.fileno(), 0)[:3] = b'new'";
    let folder = tempfile::tempdir().unwrap();
    let mut viewer = Viewer::start(folder.path(), &["writable", "data"]);
    viewer.await_program(reads_its_input);
    run(Command::new("python3").args(["-c", VISIT]).current_dir(&folder)).success();
    assert_eq!(viewer.look(), "new\n");
    assert!(viewer.finish().contains("data\" was opened for writing by another process"));
    let replay = run(rewarp().current_dir(&folder).args(["replay", "trace.rwt", "--run"]));
    assert_eq!(replay.success().stdout, "old\nnew\n");
}

#[test]
fn a_change_that_the_running_program_may_have_seen_is_named() {
    for how in ["private", "writable"] {
        let folder = tempfile::tempdir().unwrap();
        let viewer = Viewer::start(folder.path(), &[how, "data", "spin"]);
        // Between two of its turns the program is at rest, and a change then replays.
        viewer.await_program(|syscall| syscall.starts_with("running"));
        File::options()
            .write(true)
            .open(folder.path().join("data"))
            .unwrap()
            .write_all_at(b"new", 0)
            .unwrap();
        let said = viewer.finish();
        let replay = run(rewarp().current_dir(&folder).args(["replay", "trace.rwt", "--run"]));
        assert!(
            said.contains("data\" was opened for writing by another process") || replay.status == 0,
            "{said:?} {replay:?}"
        );
    }
}

#[test]
fn a_short_visit_to_system_v_memory_is_named() {
    let program = build("tests/host/segment.c", &[]);
    for has_visitor in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let mut record = rewarp();
        record.current_dir(&folder).args(["record", "-o", "trace.rwt"]).arg(&program);
        let mut recorder =
            record.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut viewer = Viewer { output: BufReader::new(recorder.stdout.take().unwrap()), recorder };
        let id = viewer.line();
        viewer.await_program(reads_its_input);
        if has_visitor {
            run(Command::new(&program).arg(id)).success();
        }
        assert_eq!(viewer.finish().contains("has used the program's System V segment"), has_visitor);
    }
}
