//! Runs the `rewarp` that Cargo built for these tests.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Output, run};

/// The variable with which `record` says how many calls the program has deferred.
pub const DEFERRAL_LOG: (&str, &str) = ("REWARP_LOG", "rewarp_host::record::fast=debug");

/// Cargo builds it for the tests of the root package.
pub fn rewarp_path() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    test.ancestors().nth(2).expect("tests run from target/PROFILE/deps").join("rewarp")
}

pub fn rewarp() -> Command {
    Command::new(rewarp_path())
}

/// A folder for `LD_LIBRARY_PATH`, in which the test double has these names.
pub fn double_as(sonames: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let double = std::env::current_exe().unwrap().with_file_name("librewarp_fake_cuda.so");
    for soname in sonames {
        std::os::unix::fs::symlink(&double, folder.path().join(soname)).unwrap();
    }
    folder
}

/// A trace in a folder of its own, in which the program ran. Both go when this is dropped.
pub struct Recording {
    pub trace: PathBuf,
    /// What `rewarp record` printed and returned.
    pub output: Output,
    folder: TempDir,
}

impl Recording {
    #[track_caller]
    pub fn of(program: impl AsRef<OsStr>, args: &[&str]) -> Self {
        Self::with(|record| record.arg("--").arg(program).args(args))
    }

    /// `finish` adds the options, `--` and the program to `rewarp record -o TRACE`.
    #[track_caller]
    pub fn with(finish: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("trace.rwt");
        let output = run(finish(rewarp().current_dir(&folder).args(["record", "-o"]).arg(&trace)));
        Self { trace, output, folder }
    }

    /// Records on the vendor back end, with the test double as the library `soname`.
    #[track_caller]
    pub fn on_double(soname: &str, program: &Path, args: &[&str], env: &[(&str, &str)]) -> Self {
        let folder = double_as(&[soname]);
        let recording = Self::with(|record| {
            record
                .env("LD_LIBRARY_PATH", folder.path())
                .envs(env.iter().copied())
                .arg("--")
                .arg(program)
                .args(args)
        });
        let device = &recording.run("info", &["--json"]).json()["devices"][0];
        assert_eq!(device["name"], "Fake GPU", "{:?}", recording.output);
        recording
    }

    /// How many calls took no stop, in a recording that was made with [`DEFERRAL_LOG`].
    pub fn deferred_calls(&self) -> u32 {
        let counts = self.output.stderr.lines().filter_map(|line| line.split_once("has deferred calls="));
        counts.map(|(_, count)| count.parse::<u32>().unwrap()).sum()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs `rewarp VERB TRACE ARGS`.
    #[track_caller]
    pub fn run(&self, verb: &str, args: &[&str]) -> Output {
        run(rewarp().current_dir(&self.folder).arg(verb).arg(&self.trace).args(args))
    }

    /// What `rewarp verify` says of each launch.
    #[track_caller]
    pub fn fidelities(&self) -> Vec<String> {
        let report = self.run("verify", &["--json"]).json();
        let launches = report["launches"].as_array().unwrap();
        launches.iter().map(|launch| launch["fidelity"].as_str().unwrap().into()).collect()
    }

    /// Asserts that there are launches, and that all re-execute exactly.
    #[track_caller]
    pub fn expect_exact_launches(&self) -> &Self {
        let report = self.run("verify", &[]);
        let launches: Vec<_> =
            report.success().stdout.lines().filter(|line| line.starts_with("launch")).collect();
        assert!(
            !launches.is_empty() && launches.iter().all(|line| line.ends_with(": exact")),
            "{}",
            report.stdout
        );
        self
    }

    /// For a program that checks itself: it passes, replays, and has launches that all re-execute exactly.
    #[track_caller]
    pub fn expect_ok(&self) {
        assert!(self.output.success().stdout.ends_with("ok\n"), "{:?}", self.output);
        self.expect_same_replay().expect_exact_launches();
    }

    /// Asserts that `replay --run` gives the recorded standard output and exit status.
    #[track_caller]
    pub fn expect_same_replay(&self) -> &Self {
        let replay = self.run("replay", &["--run"]);
        assert_eq!(replay.expect_status(self.output.status).stdout, self.output.stdout);
        self
    }
}
