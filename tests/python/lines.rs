//! Frames, steps and breakpoints.

use std::path::{Path, PathBuf};
use std::process::Command;

use regex_lite::Regex;
use rewarp_testing::{Recording, lldb, python_packages, rewarp_path, run, tool};

use crate::{debug, expect_session, line_of, script};

const STEPS: usize = 40;

fn python(release: &str) -> PathBuf {
    python_packages(&format!("python{release}")).join("bin/python")
}

fn record(python: &Path) -> Recording {
    let recording = Recording::with(|record| record.arg(python).arg("-S").arg(script("lines.py")));
    recording.output.success();
    recording
}

fn steps_are_the_lines_that_python_traces(python: &Path) {
    let traced = run(Command::new(python).arg(script("lines.py")).arg("trace"));
    let numbers = traced.success().stdout.lines().map(|line| line.split_once(' ').unwrap().1.to_owned());
    let mut expected = vec![line_of("lines.py", "top").to_string()];
    expected.extend(numbers.take(STEPS));
    let back: Vec<_> = expected.iter().rev().skip(1).cloned().collect();
    expected.extend(back);

    let mut commands = vec![format!("b lines.py:{}", expected[0]), "continue".into()];
    commands.extend(vec!["py step".into(); STEPS]);
    commands.extend(vec!["py reverse-step".into(); STEPS]);
    let recording = record(python);
    let outputs = debug(&recording, &recording.trace, &[], &commands).concat();
    let arrow = Regex::new(r"(?m)^-> (\d+)").unwrap();
    let visited: Vec<_> = arrow.captures_iter(&outputs).map(|it| it[1].to_owned()).collect();
    assert_eq!(visited, expected, "{outputs}");
    expect_session(&recording, &recording.trace, "lines.py", &[], LLDB_SESSION);
}

const LLDB_SESSION: &[[&str; 2]] = &[
    ["b lines.py:@add if self.total > 0", "Breakpoint 1: python"],
    ["continue", "breakpoint 1.*add at .*lines.py:@add"],
    ["py locals", "^self = <Counter object>\namount = 4\n$"],
    ["py print [self.name * 2, {'k': (amount,)}]", r"^\['größegröße', \{'k': \(4,\)\}\]"],
    ["py print [self][0].name[1:].upper() + self.name[0]", "^'RÖSSEg'"],
    ["py print amount +", "error: SyntaxError"],
    ["py print missing", "error: NameError"],
    ["py print open('/etc/passwd')", "error: .*cannot be made in a recording"],
    ["py up", "#1 work at .*:@call"],
    ["py print square", "^4\n"],
    ["py down", "#0 "],
    ["py reverse-finish", "#0 work at .*:@call"],
    ["breakpoint delete 1", ""],
    ["tbreak lines.py:@recursion", ""],
    ["continue", "factorial at .*:@recursion"],
    ["py next", "#0 factorial"],
    ["py print number, rest", r"^\(3, 2\)"],
    ["py finish", "#0 work"],
    ["b lines.py:@loop", ""],
    ["breakpoint modify --ignore-count 3 3", ""],
    ["continue", "breakpoint 3"],
    ["py print turn", "^2\n"],
    ["breakpoint delete 3", ""],
    ["b lines.py:@hot if turn % 100 == 7", ""],
    ["continue", ""],
    ["continue", ""],
    ["py print turn", "^107\n"],
    ["reverse-continue", "breakpoint 4"],
    ["py print turn", "^7\n"],
    ["breakpoint command add -o 'py print -turn' 4", ""],
    ["breakpoint modify --auto-continue true 4", ""],
    ["tbreak lines.py:@last", ""],
    ["continue", "-107\n.*-207\n.*work at .*:@last"],
    ["br list", r"\n4: [^\n]*hit count = 5"],
    ["breakpoint delete 4", ""],
    ["b json/encoder.py:200", ""],
    ["continue", "encode at .*encoder.py"],
    ["image list -b", "libm"],
    ["py bt", r"dumps.*work at .*:@last.*<module> at .*:@top"],
];

#[test]
fn python_3_10() {
    steps_are_the_lines_that_python_traces(&python("3.10"));
}

#[test]
fn python_3_11() {
    steps_are_the_lines_that_python_traces(&python("3.11"));
}

#[test]
fn python_3_12() {
    steps_are_the_lines_that_python_traces(&python("3.12"));
}

#[test]
fn python_3_13() {
    steps_are_the_lines_that_python_traces(&python("3.13"));
}

#[test]
fn python_3_14() {
    steps_are_the_lines_that_python_traces(&python("3.14"));
}

#[test]
fn the_systems_stripped_python() {
    steps_are_the_lines_that_python_traces(Path::new("/usr/bin/python3"));
}

#[test]
fn gdb_has_the_same_commands() {
    let recording = record(&python("3.13"));
    let steps = [
        ["py step", r"<module> at .*lines.py:1\n"],
        ["b lines.py:@add if amount == 4", "Breakpoint 1: python"],
        ["continue", r"^\s*\[python.*breakpoint 1.*add at .*lines.py:@add"],
        ["py print self.total", "^1\n"],
        ["py reverse-next", "work at .*:@call"],
        ["b lines.py:@first", ""],
        ["reverse-continue", "work at .*:@first"],
        [
            "python next(it for it in gdb.breakpoints() if it.number == 1).commands = 'py print -amount\\ncontinue'",
            "",
        ],
        ["b lines.py:@last", ""],
        ["continue", "-4\n.*work at .*:@last"],
        ["complete py reverse-n", "^py reverse-next\n"],
    ];
    expect_session(&recording, &recording.trace, "lines.py", &["--gdb"], &steps);
}

#[test]
fn an_editor_shows_python_frames() {
    let recording = record(&python("3.13"));
    let mut node = Command::new(tool("node"));
    node.env("NODE_PATH", python_packages("node").join("node_modules")).env("REWARP_LLDB", lldb());
    node.args([script("dap.js"), rewarp_path(), recording.trace.clone(), script("lines.py")]);
    assert_eq!(run(node.arg(line_of("lines.py", "add").to_string())).success().stdout, "done\n");
}

#[test]
fn a_packed_trace_and_its_core_have_the_sources_and_the_variables() {
    const MODULE: &str = "import os\ndef fail(count, name):\n    big = -2**70\n    os.abort()\n";
    let sources = tempfile::tempdir().unwrap();
    std::fs::write(sources.path().join("failing.py"), MODULE).unwrap();
    let python = python("3.12");
    // The recorded run then opens only the compiled module.
    run(Command::new(&python).args(["-m", "compileall", "."]).current_dir(&sources)).success();
    let recording = Recording::with(|record| {
        record
            .env("PYTHONPATH", sources.path())
            .arg(python)
            .args(["-c", "import failing; failing.fail(3, 'é')"])
    });
    recording.run("pack", &["-o", "packed.rwt"]).success();
    drop(sources);
    run(rewarp_testing::rewarp().current_dir(recording.folder()).args(["core", "packed.rwt", "-o", "core"]))
        .success();
    let steps = [
        ["py bt", r"\* #0 fail at .*failing.py:4"],
        ["py list", r"-> 4 +os.abort\(\)"],
        ["py locals", "^count = 3\nname = 'é'\nbig = -1180591620717411303424\n$"],
        ["py print os", "^<module object"],
        ["py print count + 1", "error: .*need a recording"],
    ];
    expect_session(&recording, Path::new("core"), "", &[], &steps);
    expect_session(&recording, Path::new("core"), "", &["--gdb"], &steps[..3]);
}

#[test]
fn a_running_program_has_frames_and_variables_but_no_lines_to_stop_at() {
    const PROGRAM: &str = "import os\ndef fail(count):\n    os.abort()\nfail(3)";
    let mut live = rewarp_testing::rewarp();
    live.env("REWARP_LLDB", lldb()).args(["live", "--batch"]);
    for command in ["b other.py:3", "continue", "py bt", "py locals"] {
        live.args(["-e", command]);
    }
    let shown = run(live.arg("--").arg(python("3.13")).args(["-S", "-c", PROGRAM]));
    for text in ["Python's own lines need a recording", "#0 fail at <string>:3", "count = 3"] {
        assert!(shown.success().stdout.contains(text), "{text} is not in {shown:?}");
    }
}
