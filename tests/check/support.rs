//! Runs `check`, and compares its findings with the marks in a program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rewarp_testing::{Recording, build, repository};
use serde_json::Value;

pub const DEBUG: &[&str] = &["-g", "-G"];
pub const OPTIMISED: &[&str] = &["-g", "-O2", "-lineinfo"];

pub const AMPERE: &[&str] = &["-arch=compute_80", "-code=compute_80"];
pub const HOPPER: &[&str] = &["-arch=compute_90a", "-code=compute_90a"];

pub fn record(source: &str, flags: &[&str]) -> Recording {
    Recording::of(build(source, flags), &[])
}

pub fn findings(recording: &Recording, options: &[&str]) -> Vec<Value> {
    let output = recording.run("check", &[&["--json"], options].concat());
    let report = output.json();
    assert!(
        report["unchecked"] == Value::Array(Vec::new()) && report["host_unchecked"].is_null(),
        "{report:#}"
    );
    let findings = report["findings"].as_array().unwrap().clone();
    output.expect_status(i32::from(!findings.is_empty()));
    findings
}

#[track_caller]
pub fn expect_no_finding(recording: &Recording) {
    recording.output.success();
    assert!(findings(recording, &[]).is_empty(), "{}", recording.run("check", &[]).stdout);
}

#[track_caller]
pub fn expect_clean(source: &str, flags: &[&str]) {
    expect_no_finding(&record(source, flags));
}

/// Writes one source for the programs `names` of `tests/bugs`, since a compiler takes seconds to start on each.
/// Its argument chooses one, and with none it runs the fixed form of each.
pub fn joined(label: &str, headers: &[&str], names: &[&str]) -> PathBuf {
    let mut text = String::new();
    for header in ["cassert", "cmath", "cstdio", "cstring", "vector"].iter().chain(headers) {
        text += &format!("#include <{header}>\n");
    }
    for space in ["faulty", "fixed"] {
        for name in names {
            let path = repository(format!("tests/bugs/{name}.cu"));
            let source = std::fs::read_to_string(&path).unwrap();
            text += &format!("namespace {space}::{name} {{\n#line 1 {path:?}\n{source}\n}}\n");
        }
        text += "#define FIXED\n";
    }
    text += "int main(int count, char **words) {\n";
    for name in names {
        text += &format!(
            "if (count == 1 ? fixed::{name}::main() : !strcmp(words[1], {name:?}) && faulty::{name}::main()) return 1;\n"
        );
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("bugs-{label}"));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("all.cu"), text + "}\n").unwrap();
    folder.join("all.cu")
}

/// The marks that count have `case` before their kind.
pub fn expect_marked(recording: &Recording, source: &str, case: &str) {
    let text = std::fs::read_to_string(repository(source)).unwrap();
    let marks: Vec<_> = text
        .lines()
        .zip(1..)
        .filter_map(|(line, number)| Some((line.split_once("// BUG ")?.1.strip_prefix(case)?, number)))
        .collect();
    let asked = marks.iter().find(|(kind, _)| ["leak", "nondeterministic"].contains(kind));
    let options = asked.map_or(Vec::new(), |(kind, _)| vec!["--also", kind]);
    let found = findings(recording, &options);
    let shown = || recording.run("check", &options).stdout;
    let [finding] = &found[..] else { panic!("{source} {case}should have one finding:\n{}", shown()) };
    let sites = finding["sites"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|site| site["file"].as_str().unwrap().ends_with(source));
    let lines: BTreeSet<_> = sites.map(|site| site["line"].as_u64().unwrap()).collect();
    assert!(
        marks.iter().all(|(kind, line)| finding["kind"] == *kind && lines.contains(line)),
        "{source} {case}\n{}",
        shown()
    );
}

pub const SHAPES: &str = "tests/bugs/shapes.cu";

pub fn expect_shapes(program: &Path, is_wanted: impl Fn(&str) -> bool) {
    expect_cases(SHAPES, program, is_wanted);
}

/// The program's argument names its faulty case, and with none it is correct.
pub fn expect_cases(source: &str, program: &Path, is_wanted: impl Fn(&str) -> bool) {
    let text = std::fs::read_to_string(repository(source)).unwrap();
    let names: BTreeSet<_> =
        text.split("// BUG ").skip(1).filter_map(|mark| mark.split(' ').next()).collect();
    for name in names.into_iter().filter(|name| is_wanted(name)) {
        expect_marked(&Recording::of(program, &[name]), source, &format!("{name} "));
    }
    expect_no_finding(&Recording::of(program, &[]));
}

pub const PORTABLE: &str = "tests/bugs/portable.cu";
