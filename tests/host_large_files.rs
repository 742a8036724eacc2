//! Of a large mapped file, a trace holds only what was touched, and that is all that replay needs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rewarp_schema::Trace;
use rewarp_testing::{Output, build, lldb, rewarp, run};
use tempfile::TempDir;

const MB: u64 = 1 << 20;
const FILE_BYTES: u64 = 64 * MB;
/// The kernel may enter 2 MB of pages at one touch.
const FEW_TOUCHES: u64 = 6 * MB;

fn program() -> PathBuf {
    build("tests/host/large_file.c", &["-g", "-w", "-pthread"])
}

/// Each page of `data` starts with its own offset, and `text`.
fn folder_with_data() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut bytes = vec![0; FILE_BYTES as usize];
    for offset in (0..bytes.len()).step_by(4096) {
        bytes[offset..][..8].copy_from_slice(&offset.to_le_bytes());
        bytes[offset + 8..][..5].copy_from_slice(b"text\n");
    }
    fs::write(folder.path().join("data"), bytes).unwrap();
    folder
}

fn record(folder: &TempDir, how: &str) -> Command {
    let mut record = rewarp();
    record.current_dir(folder).args(["record", "-o", "trace.rwt"]).arg(program()).arg(how);
    record
}

fn in_folder(folder: &TempDir, args: &[&str]) -> Output {
    run(rewarp().current_dir(folder).env("REWARP_LLDB", lldb()).args(args))
}

fn replay_without_data(folder: &TempDir) -> Output {
    fs::remove_file(folder.path().join("data")).unwrap();
    in_folder(folder, &["replay", "trace.rwt", "--run"])
}

fn stored_page_bytes(folder: &Path) -> u64 {
    let files = Trace::open(&folder.join("trace.rwt")).unwrap().partial_files().unwrap();
    files.iter().flat_map(|(_, pages)| pages).map(|run| run.contents.len()).sum()
}

#[test]
fn touched_pages_are_kept_whatever_becomes_of_their_mapping() {
    let ways =
        "exit unmap discard replace move print copy thread fork kill exec crash write truncate protect";
    for how in ways.split(' ') {
        let own_data = folder_with_data();
        let native = run(Command::new(program()).arg(how).current_dir(own_data.path()));
        let folder = folder_with_data();
        let recorded = run(&mut record(&folder, how));
        assert!(native.stdout.starts_with("20: 1400000\n"));
        assert_eq!(recorded.stdout, native.stdout, "{how}");
        assert!(!recorded.stderr.contains("diverge"), "{how}: {}", recorded.stderr);
        let stored = stored_page_bytes(folder.path());
        assert!((1..=FEW_TOUCHES).contains(&stored), "{how}: {stored}");
        let replay = replay_without_data(&folder);
        assert_eq!(replay.expect_status(recorded.status).stdout, native.stdout, "{how}");
    }
}

#[test]
fn holes_cost_nothing() {
    let folder = tempfile::tempdir().unwrap();
    File::create(folder.path().join("data")).unwrap().write_all_at(b"e", 64 << 30).unwrap();
    assert_eq!(run(&mut record(&folder, "exit")).success().stdout, "20: 0\n");
    assert!(stored_page_bytes(folder.path()) <= FEW_TOUCHES);
    assert_eq!(replay_without_data(&folder).success().stdout, "20: 0\n");
}

/// A recording in progress, which has printed its first line.
struct Running {
    recorder: Child,
    output: BufReader<ChildStdout>,
    printed: String,
}

impl Running {
    fn start(folder: &TempDir, how: &str) -> Self {
        let mut record = record(folder, how);
        let mut recorder =
            record.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(recorder.stdout.take().unwrap());
        let mut running = Self { recorder, output, printed: String::new() };
        running.read_line();
        running
    }

    fn read_line(&mut self) {
        self.output.read_line(&mut self.printed).unwrap();
    }

    fn program(&self) -> Pid {
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.recorder.id())).unwrap();
        Pid::from_raw(children.trim().parse().unwrap())
    }

    /// Returns what the recorder said.
    fn finish(&mut self) -> String {
        drop(self.recorder.stdin.take());
        let mut said = String::new();
        self.recorder.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        self.output.read_to_string(&mut self.printed).unwrap();
        self.recorder.wait().unwrap();
        said
    }
}

#[test]
fn a_change_by_another_process_does_not_reach_back() {
    let folder = folder_with_data();
    let mut running = Running::start(&folder, "wait");
    while !fs::read_to_string(format!("/proc/{}/syscall", running.program())).unwrap().starts_with("0 0x0 ") {
        std::thread::sleep(Duration::from_millis(1));
    }
    let data = File::options().write(true).open(folder.path().join("data")).unwrap();
    data.write_all_at(&[7], 20 * MB).unwrap();
    drop(data);
    running.recorder.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    assert_eq!(running.finish(), "");
    assert_eq!(replay_without_data(&folder).success().stdout, "20: 1400000\n20: 1400007\n");
}

#[test]
fn a_program_that_is_killed_from_outside_loses_no_page() {
    let folder = folder_with_data();
    let mut running = Running::start(&folder, "spin");
    running.read_line();
    kill(running.program(), Signal::SIGKILL).unwrap();
    running.finish();
    let replay = replay_without_data(&folder);
    assert!(replay.stdout.starts_with("20: 1400000\n") && running.printed.starts_with(&replay.stdout));
    assert!(!replay.stderr.contains("diverged"), "{}", replay.stderr);
}

#[test]
fn a_killed_recorder_loses_no_page() {
    let folder = folder_with_data();
    let mut running = Running::start(&folder, "spin");
    let has_output = || in_folder(&folder, &["replay", "trace.rwt", "--run"]).stdout.lines().count() > 2;
    while !has_output() {
        running.read_line();
    }
    running.recorder.kill().unwrap();
    running.finish();
    let replay = replay_without_data(&folder);
    assert!(replay.stdout.lines().count() > 2 && running.printed.starts_with(&replay.stdout), "{replay:?}");
    assert!(!replay.stderr.contains("diverged"), "{}", replay.stderr);
}

/// What LLDB says of a touched page and two untouched ones, the last through a call.
fn look(folder: &TempDir, file: &str, first: &[&str]) -> String {
    let looks = ["p/x *(long *)(view + (20 << 20))", "p/x *(long *)(view + (40 << 20))", "p/x word_at(50)"];
    let mut said = String::new();
    for look in looks {
        let mut args = vec!["replay", file, "--batch"];
        for command in first.iter().chain([&look]) {
            args.extend(["-e", command]);
        }
        let output = in_folder(folder, &args);
        said += &(output.stdout + &output.stderr);
    }
    said
}

#[test]
fn a_debugger_gets_other_pages_only_from_the_same_file() {
    const TO_END: [&str; 2] = ["breakpoint set -p '// end' -f large_file.c", "continue"];
    let folder = folder_with_data();
    run(&mut record(&folder, "exit")).success();
    in_folder(&folder, &["pack", "trace.rwt", "-o", "packed.rwt"]).success();
    let said = look(&folder, "packed.rwt", &TO_END);
    for word in ["0x0000000001400000", "0x0000000002800000", "0x0000000003200000"] {
        assert!(said.contains(word), "{said}");
    }

    File::options().write(true).open(folder.path().join("data")).unwrap().write_all_at(b"x", 9).unwrap();
    let said = look(&folder, "packed.rwt", &TO_END);
    assert_eq!(said.matches("(long) ").count(), 1, "{said}");
    assert!(
        said.contains("0x0000000001400000") && said.contains("neither the trace nor this machine"),
        "{said}"
    );
}

#[test]
fn a_core_leaves_out_the_other_pages() {
    let folder = folder_with_data();
    run(&mut record(&folder, "crash"));
    in_folder(&folder, &["core", "trace.rwt", "-o", "crash.core"]).success();
    assert!(fs::metadata(folder.path().join("crash.core")).unwrap().len() < FILE_BYTES / 2);
    let said = look(&folder, "crash.core", &[]);
    assert_eq!(said.matches("(long) ").count(), 1, "{said}");
    assert!(said.contains("0x0000000001400000"), "{said}");
}

#[test]
fn pack_finds_a_secret_across_pages_that_were_stored_apart() {
    const TOKEN: &str = "q7Zr2mXv9LpA4kTe8WnB5yHc";
    let folder = folder_with_data();
    let data = File::options().write(true).open(folder.path().join("data")).unwrap();
    // The program prints its last eight bytes.
    data.write_all_at(TOKEN.as_bytes(), 20 * MB - 16).unwrap();
    drop(data);
    run(record(&folder, "straddle").env("API_TOKEN", TOKEN)).success();
    in_folder(&folder, &["pack", "trace.rwt", "-o", "packed.rwt"])
        .expect_status(2)
        .expect_stderr("API_TOKEN");
}

#[test]
fn only_an_installed_library_loses_huge_debug_info() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("huge.c");
    let filler = r#"__asm__(".pushsection .debug_macro,\"\",@progbits; .fill 70 << 20, 1, 7; .popsection");"#;
    fs::write(&source, format!("{filler}\nint answer(void) {{ return 42; }}\n")).unwrap();
    let own = folder.path().join("libown.so");
    run(Command::new("gcc").args(["-g", "-shared", "-o"]).arg(&own).arg(&source)).success();
    let installed = folder.path().join("site-packages/libinstalled.so");
    fs::create_dir(installed.parent().unwrap()).unwrap();
    fs::copy(&own, &installed).unwrap();

    let preload = format!("LD_PRELOAD={}:{}", own.display(), installed.display());
    in_folder(&folder, &["record", "-o", "trace.rwt", "env", &preload, "true"]).success();
    in_folder(&folder, &["verify", "trace.rwt"]).success();
    let trace = Trace::open(&folder.path().join("trace.rwt")).unwrap();
    for (library, has_debug_info) in [(own, true), (installed, false)] {
        let stored = trace.files().unwrap().into_iter().find(|file| file.path == library).unwrap();
        let outline = folder.path().join("outline");
        trace.copy_blob(&stored.contents, &File::create(&outline).unwrap()).unwrap();
        let listing = run(Command::new("readelf").args(["-W", "--sections", "--symbols"]).arg(&outline));
        assert!(listing.success().stdout.contains(" answer"), "{listing:?}");
        assert_eq!(listing.stdout.contains(".debug_info"), has_debug_info, "{listing:?}");
    }
}
