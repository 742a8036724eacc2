//! Recording leaves nothing behind, lets no other user in, and copes with limits on files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rewarp_testing::{Output, build, rewarp, rewarp_path, run};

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

#[test]
fn no_other_user_can_write_what_recording_makes() {
    let folder = tempfile::tempdir().unwrap();
    let output = script(BASH, folder.path(), "umask 0; $0 record -o t.rwt -- printenv LD_LIBRARY_PATH");
    assert!(Path::new(output.success().stdout.trim()).starts_with(folder.path()));
    let made = all_below(&folder.path().join("cache"));
    assert!(made.iter().any(|path| path.ends_with("libcuda.so.1")));
    for path in made {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_cache_that_others_can_write_is_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let output =
        script(BASH, folder.path(), "mkdir -m 777 cache; $0 record -o t.rwt -- printenv LD_LIBRARY_PATH");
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
    let mounts = "mkdir cache; for it in cache tmp; do mount -t tmpfs -o noexec,mode=700 none $it; done";
    let text = format!("set -e; {mounts}; $0 record --device soft -o t.rwt -- {program:?}");
    script(&["unshare", "--map-root-user", "--mount", "bash", "-c"], folder.path(), &text).success();
}

#[test]
fn a_limit_on_the_size_of_files_is_met_or_named() {
    let folder = tempfile::tempdir().unwrap();
    let roomy = "set -e; ulimit -f 8000; $0 record -o t.rwt -- sh -c 'ulimit -f; /bin/echo two'; $0 replay t.rwt --run";
    assert_eq!(script(BASH, folder.path(), roomy).success().stdout, "16000\ntwo\n".repeat(2));
    for tight in
        ["$0 record -o u.rwt -- true", "$0 replay t.rwt --run", "rm -r cache; $0 record -o v.rwt -- true"]
    {
        let output = script(BASH, folder.path(), &format!("ulimit -f 20; {tight}"));
        output.expect_status(125).expect_stderr("`ulimit -f` allows files of only 20480 bytes");
    }
}
