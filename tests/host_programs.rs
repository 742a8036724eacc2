//! Every program in `tests/host/programs` does the same natively, recorded and replayed.

use std::fs;
use std::path::Path;
use std::process::Command;

use rewarp_testing::{Recording, build, repository, run};

/// What is wrong with the recording of `source` under `options`.
fn faults(source: &Path, options: &[&str]) -> Option<String> {
    let text = fs::read_to_string(source).unwrap();
    let flags = text.lines().find_map(|line| line.strip_prefix("// flags: ")).unwrap_or_default();
    let program =
        build(source, &["-O1", "-pthread"].into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>());
    let native = run(Command::new(&program).current_dir(tempfile::tempdir().unwrap().path()));
    let recording = Recording::with(|record| record.args(options).arg("--").arg(&program));
    let recorded = &recording.output;
    let replayed = recording.run("replay", &["--run"]);
    if options.contains(&"--segment-length") {
        let verified = recording.run("verify", &[]);
        if verified.status != 0 {
            return Some(format!("{source:?}\n  {verified:?}"));
        }
    }
    let right = !native.stdout.is_empty() && !native.stderr.contains("Assertion");
    let same =
        (native.status, &native.stdout) == (recorded.status, &recorded.stdout) && *recorded == replayed;
    (!right || !same)
        .then(|| format!("{source:?}\n  native {native:?}\n  recorded {recorded:?}\n  replayed {replayed:?}"))
}

fn check_all(options: &[&str]) {
    let mut sources: Vec<_> =
        fs::read_dir(repository("tests/host/programs")).unwrap().map(|it| it.unwrap().path()).collect();
    sources.retain(|path| path.extension().is_some_and(|extension| extension != "h"));
    assert!(!sources.is_empty());
    let faults: Vec<_> = sources.iter().filter_map(|source| faults(source, options)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn with_the_fast_path() {
    check_all(&[]);
}

#[test]
fn without_the_fast_path() {
    check_all(&["--no-fast-path", "--cpu", "native"]);
}

#[test]
fn under_chaos() {
    check_all(&["--chaos=1"]);
}

#[test]
fn in_short_segments() {
    check_all(&["--segment-length", "10ms"]);
}
