//! Recording leaves nothing behind, lets no other user in, and copes with limits on files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rewarp_testing::{Output, Recording, build, rewarp, rewarp_path, run};

/// Runs a bash script in `folder`, with rewarp as `$0`, and with the cache and scratch files in that folder too.
fn script(command: &[&str], folder: &Path, text: &str) -> Output {
    fs::create_dir_all(folder.join("tmp")).unwrap();
    let mut shell = Command::new(command[0]);
    shell.args(&command[1..]).arg(text).arg(rewarp_path()).current_dir(folder);
    run(shell.env("XDG_CACHE_HOME", folder.join("cache")).env("TMPDIR", folder.join("tmp")))
}

const BASH: &[&str] = &["bash", "-c"];

fn all_below(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(all_below(&path));
        }
        found.push(path);
    }
    found
}

const AS_USER: &[&str] = &["unshare", "--map-user=1000", "bash", "-c"];
const AS_ROOT: &[&str] = &["unshare", "--map-root-user", "--mount", "bash", "-c"];

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn no_other_user_can_write_what_recording_makes() {
    let folder = tempfile::tempdir().unwrap();
    let output = script(AS_USER, folder.path(), "umask 0; $0 record -o t.rwt -- printenv LD_LIBRARY_PATH");
    assert!(Path::new(output.success().stdout.trim()).starts_with(folder.path()));
    assert_eq!(mode(&folder.path().join("cache/rewarp")), 0o700);
    let made = all_below(&folder.path().join("cache"));
    assert!(made.iter().any(|path| path.ends_with("libcuda.so.1")));
    for path in made {
        assert_eq!(mode(&path) & 0o022, 0, "{path:?}");
    }
}

/// A container's entry point often starts as root, and then becomes another user.
#[test]
fn any_user_can_read_the_stand_ins_of_root() {
    for umask in ["0", "077"] {
        let folder = tempfile::tempdir().unwrap();
        let text = format!(
            "set -e; mount -t tmpfs none /var/tmp; umask {umask}
            libraries=$($0 record -o t.rwt -- printenv LD_LIBRARY_PATH); libraries=${{libraries%%:*}}
            dirname $libraries; stat -L -c %a $libraries $libraries/libcuda.so.1"
        );
        assert_eq!(script(AS_ROOT, folder.path(), &text).success().stdout, "/var/tmp\n755\n644\n");
    }
}

#[test]
fn a_cache_that_others_can_write_is_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let output =
        script(AS_USER, folder.path(), "mkdir -m 777 cache; $0 record -o t.rwt -- printenv LD_LIBRARY_PATH");
    assert!(!Path::new(output.success().stdout.trim()).starts_with(folder.path().join("cache")));
}

#[test]
fn a_killed_recorder_leaves_no_scratch_files() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut record = rewarp();
    record.current_dir(&folder).env("TMPDIR", scratch.path()).args(["record", "-o", "t.rwt"]);
    let mut recorder =
        record.arg(build("tests/host/refused.c", &[])).arg("wait").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(recorder.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    recorder.kill().and_then(|()| recorder.wait()).unwrap();
    assert_eq!(all_below(scratch.path()), [""; 0].map(PathBuf::from));
    assert_eq!(all_below(folder.path()), [folder.path().join("t.rwt")]);
}

#[test]
fn folders_that_are_mounted_noexec_are_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let program = build("examples/dot.cu", &["-cudart", "shared"]);
    let mounts =
        "mkdir cache; for it in cache tmp /var/tmp; do mount -t tmpfs -o noexec,mode=700 none $it; done";
    let text = format!("set -e; {mounts}; $0 record --device soft -o t.rwt -- {program:?}");
    script(AS_ROOT, folder.path(), &text).success();
}

#[test]
fn a_limit_on_the_size_of_files_is_met_or_named() {
    let folder = tempfile::tempdir().unwrap();
    let roomy = "set -e; ulimit -f 8000; $0 record -o t.rwt -- sh -c 'ulimit -f; /bin/echo two'; $0 replay t.rwt --run";
    assert_eq!(script(BASH, folder.path(), roomy).success().stdout, "16000\ntwo\n".repeat(2));
    for tight in
        ["$0 record -o u.rwt -- true", "$0 replay t.rwt --run", "rm -r cache; $0 record -o v.rwt -- true"]
    {
        let output = script(AS_USER, folder.path(), &format!("ulimit -f 20; {tight}"));
        output.expect_status(125).expect_stderr("`ulimit -f` allows files of only 20480 bytes");
    }
}

#[test]
fn commands_that_write_a_file_name_the_limit_on_its_size() {
    let recording = Recording::of(build("examples/dot.cu", &["-cudart", "shared"]), &[]);
    for verb in [
        "extract --launch 0",
        "pack --keep-secrets",
        "core --keep-secrets",
        "timeline --no-check --no-stacks",
    ] {
        // The limit would hold for the file that takes standard error too.
        let text =
            format!("set -o pipefail; (ulimit -f 1; $0 {verb} {:?} -o out.html) 2>&1 | cat", recording.trace);
        let output = script(BASH, recording.folder(), &text);
        assert!(output.expect_status(2).stdout.contains("`ulimit -f` allows"), "{output:?}");
    }
}

/// Runs rewarp where the kernel refuses `what`.
fn refusing(what: &str) -> Command {
    let mut command = Command::new(build("tests/host/refusing.c", &[]));
    command.arg(what).arg(rewarp_path());
    command
}

#[test]
fn recording_does_without_what_containers_refuse() {
    let program = build("examples/dot.cu", &["-cudart", "shared"]);
    for what in ["spec-allow", "personality"] {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("t.rwt");
        let recorded =
            run(refusing(what).args(["record", "--device", "soft", "-o"]).args([&trace, &program]));
        for mut replayer in [refusing(what), rewarp()] {
            let replayed = run(replayer.args(["replay", "--run"]).arg(&trace));
            assert_eq!(replayed.success().stdout, recorded.success().stdout);
        }
    }
}

#[test]
fn doctor_names_the_call_that_is_refused() {
    for what in ["ptrace", "seccomp", "memfd_create"] {
        let report = run(refusing(what).arg("doctor"));
        let line = report.expect_status(1).stdout.lines().next().unwrap();
        assert!(line.starts_with("MISSING recording"), "{line}");
        for blamed in ["ptrace", "seccomp"] {
            assert_eq!(line.contains(blamed), blamed == what, "{line}");
        }
    }
}
