//! Jobs of several ranks: NCCL and RCCL, the launchers, and what is found across ranks.

mod across;
mod collectives;
mod launchers;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rewarp_testing::{Output, build, conda_environment, repository, rewarp, run};
use tempfile::TempDir;

fn source(name: &str) -> PathBuf {
    repository("tests/jobs/programs").join(name)
}

/// Programs are linked against these, as users do who have only the headers.
static STAND_INS: LazyLock<String> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let printed = run(rewarp().current_dir(&folder).args(["record", "--", "printenv", "LD_LIBRARY_PATH"]));
    printed.success().stdout.trim_end().split(':').next().unwrap().into()
});

/// Last in the search, since that folder has headers of another CUDA too.
fn header_flag() -> String {
    format!("-idirafter{}", conda_environment("pytorch").join("include").display())
}

fn build_with_nccl(name: &str, flags: &[&str]) -> PathBuf {
    let usual = ["-g", "-lineinfo", "-w", "-Xcompiler", &header_flag(), "-L", &STAND_INS, "-lnccl"];
    build(source(name), &[&usual, flags].concat())
}

/// A folder with one trace for each rank.
struct Job {
    folder: TempDir,
    traces: Vec<String>,
}

impl Job {
    fn new(ranks: usize) -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            traces: (0..ranks).map(|rank| format!("{rank}.rwt")).collect(),
        }
    }

    /// Starts a recorder for each rank, and gives what each has printed.
    fn record(&self, program: &Path, arguments: &[&str]) -> Vec<Output> {
        self.record_with(&[], program, arguments)
    }

    fn record_with(&self, options: &[&str], program: &Path, arguments: &[&str]) -> Vec<Output> {
        let record = |rank: usize| {
            let mut record = self.command(rewarp());
            record.env("RANK", rank.to_string()).args(["record", "--device", "soft", "-o", "%q{RANK}.rwt"]);
            run(record.args(options).arg(program).args(arguments))
        };
        std::thread::scope(|scope| {
            let recorders =
                Vec::from_iter((0..self.traces.len()).map(|rank| scope.spawn(move || record(rank))));
            recorders.into_iter().map(|it| it.join().unwrap()).collect()
        })
    }

    fn command(&self, mut command: Command) -> Command {
        command.current_dir(&self.folder);
        command
    }

    fn run(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
        run(self.command(rewarp()).args(arguments))
    }

    fn run_on_all(&self, verb: &str, arguments: &[&str]) -> Output {
        run(self.command(rewarp()).arg(verb).args(&self.traces).args(arguments))
    }

    /// Each trace replays, verifies and checks clean alone, and so does the job.
    #[track_caller]
    fn expect_clean(&self) {
        for trace in &self.traces {
            assert_eq!(self.run(["replay", "--run", trace]).success().stdout, "ok\n");
            assert!(self.run(["verify", trace]).success().stdout.contains("(ncclAllReduce): exact"));
            self.run(["check", trace]).success();
        }
        self.run_on_all("check", &[]).success();
    }
}

/// The lines whose last comment has this word.
fn marked_lines(name: &str, mark: &str) -> Vec<u64> {
    let text = std::fs::read_to_string(source(name)).unwrap();
    let comment = if name.ends_with(".py") { "  # " } else { "; // " };
    let is_marked =
        |line: &str| line.split_once(comment).is_some_and(|(_, it)| it.split(' ').any(|it| it == mark));
    (1..).zip(text.lines()).filter(|(_, line)| is_marked(line)).map(|(number, _)| number).collect()
}

/// There is one finding of this kind. It has these words, and each line of `name` that is marked.
#[track_caller]
fn expect_finding(report: &Output, kind: &str, words: &str, name: &str, mark: &str) {
    let report = report.expect_status(1).json();
    let findings =
        Vec::from_iter(report["findings"].as_array().unwrap().iter().filter(|it| it["kind"] == kind));
    assert!(
        findings.len() == 1 && findings[0]["message"].as_str().unwrap().contains(words),
        "{words}: {report:#}"
    );
    let lines = marked_lines(name, mark);
    let is_given = |line: &u64| findings[0]["sites"].as_array().unwrap().iter().any(|it| it["line"] == *line);
    assert!(!lines.is_empty() && lines.iter().all(is_given), "{lines:?}: {report:#}");
}
