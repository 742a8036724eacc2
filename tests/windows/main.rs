//! Long runs: segments, `record --last`, and `pack --from`.

mod cuts;
mod last;
mod segments;

use std::path::{Path, PathBuf};
use std::process::Command;

use rewarp_testing::{Output, build, lldb, rewarp, run};

fn host_job() -> PathBuf {
    build("tests/windows/job.c", &["-O1", "-g", "-pthread"])
}

fn device_job() -> PathBuf {
    build("tests/windows/job.cu", &["-G", "-g"])
}

/// Leaves out the variables of whoever runs the tests, which may look like secrets.
fn plain(command: &mut Command) -> &mut Command {
    let kept = ["PATH", "HOME", "XDG_CACHE_HOME"].map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept.into_iter().flatten())
}

fn on(trace: &Path, verb: &str, args: &[&str]) -> Output {
    run(rewarp().current_dir(trace.parent().unwrap()).arg(verb).arg(trace).args(args))
}

fn debug(trace: &Path, commands: &[&str]) -> String {
    let commands = commands.iter().flat_map(|command| ["-e", command]);
    run(rewarp().env("REWARP_LLDB", lldb()).arg("replay").arg(trace).arg("--batch").args(commands)).stdout
}

/// Asserts that `trace` begins in mid-run, verifies, and replays a part of `output`. Returns that part.
#[track_caller]
fn expect_window(trace: &Path, output: &str) -> String {
    assert!(on(trace, "info", &["--json"]).json()["events_dropped"].as_u64().unwrap() > 0);
    let report = on(trace, "verify", &["--json"]).json();
    assert_eq!(report["host"], "exact", "{report}");
    for launch in report["launches"].as_array().unwrap() {
        assert_eq!(launch["fidelity"], "exact", "{launch}");
    }
    let replayed = on(trace, "replay", &["--run"]).stdout;
    assert!(
        !replayed.is_empty() && output.contains(&replayed) && !output.starts_with(&replayed),
        "{replayed}"
    );
    replayed
}
