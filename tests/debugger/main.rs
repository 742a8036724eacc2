//! Drives real debuggers over recorded programs. Each file in `scripts/` is one test.
//!
//! A script holds debugger commands, and lines that begin with `#`:
//!
//! - `# program: PATH FLAGS...` names what to build and record, and `# options: ...` adds to `rewarp replay`.
//! - `# through: COMMAND` starts the program, and `# then: VERB OPTIONS` makes the file to open from the trace.
//! - `# hip: 5` or `7` builds the program as HIP of that release, and `rdna` for gfx1100.
//! - `# also as hip: FLAGS...` makes a second test.
//! - `# arguments: ...` are the recorded program's, and `# live mode` runs the program under `rewarp live` instead.
//! - `# device: ...` are options of `rewarp record` or `rewarp live`.
//! - `#> PATTERN` must match the last command's output, after where the pattern before it did.
//! - `#! PATTERN` must not match it.
//!
//! No command may print an error or a warning unless one of its patterns names that word. In a command,
//! `@name` is the number of the program's line that ends in `// name`; so it is in a pattern.

macro_rules! tests {
    ($($name:ident),*) => { pub const TESTS: &[(&str, fn())] = &[$((stringify!($name), $name)),*]; };
}

mod conformance;
mod endpoints;
mod manual;
mod sessions;
mod writes;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Trial};
use regex_lite::Regex;
use rewarp_testing::{Hip, Recording, build, build_as_hip, lldb, repository, rewarp_path, run};

type Test = Box<dyn FnOnce() + Send>;

struct Program {
    source: PathBuf,
    executable: PathBuf,
}

struct Step {
    command: String,
    /// Each with whether it must match.
    patterns: Vec<(bool, String)>,
}

fn with_line_numbers(script: &str, source: &str) -> String {
    let marks =
        source.lines().zip(1..).filter_map(|(line, number)| Some((line.rsplit_once("// ")?.1, number)));
    let marks: Vec<(&str, u32)> = marks.collect();
    let replace = |found: &regex_lite::Captures| {
        marks.iter().find(|it| it.0 == &found[1]).map_or(found[0].to_owned(), |it| it.1.to_string())
    };
    Regex::new(r"@(\w+)").unwrap().replace_all(script, replace).into_owned()
}

/// With no `program`, the script names its own.
fn check(path: &Path, program: Option<Program>) {
    let script = fs::read_to_string(path).unwrap();
    let header =
        |key| script.lines().find_map(|line| line.strip_prefix(key)).unwrap_or("").split_whitespace();
    let Program { source, executable } = program.unwrap_or_else(|| {
        let words: Vec<_> = header("# program:").collect();
        let release = header("# hip:").next().map(|it| match it {
            "5" => Hip::Five,
            "rdna" => Hip::Rdna,
            _ => Hip::Seven,
        });
        let as_hip = release.map(|release| build_as_hip(words[0], release, &words[1..]));
        Program {
            source: words[0].into(),
            executable: as_hip.unwrap_or_else(|| build(words[0], &words[1..])),
        }
    });
    let folder = tempfile::tempdir().unwrap();

    let mut steps = vec![Step { command: String::new(), patterns: Vec::new() }];
    let named = script.replace("@file", source.file_name().unwrap().to_str().unwrap());
    for line in with_line_numbers(&named, &fs::read_to_string(repository(&source)).unwrap()).lines() {
        match line.split_at_checked(3) {
            Some((mark @ ("#> " | "#! "), pattern)) => {
                steps.last_mut().unwrap().patterns.push((mark == "#> ", pattern.into()));
            }
            _ if line.is_empty() || line.starts_with('#') => {}
            _ => steps.push(Step { command: line.into(), patterns: Vec::new() }),
        }
    }

    let mut debug = Command::new("sh");
    debug.args(["-c", r#"exec "$@" 2>&1"#, "sh"]).arg(rewarp_path()).env("REWARP_LLDB", lldb());
    debug.current_dir(&folder).env("PYTHONPATH", repository("tests/debugger"));
    let commands = steps[1..].iter().flat_map(|step| ["-e", &step.command]);
    let options: Vec<_> = header("# options:").chain(["--batch"]).chain(commands).collect();
    let recording;
    if header("# live").eq(["mode"]) {
        debug
            .arg("live")
            .args(header("# device:"))
            .args(options)
            .arg("--")
            .args(header("# through:"))
            .arg(&executable);
    } else {
        recording = Recording::with(|record| {
            record
                .args(header("# device:"))
                .arg("--")
                .args(header("# through:"))
                .arg(&executable)
                .args(header("# arguments:"))
        });
        let mut file = recording.trace.clone();
        if let [verb, arguments @ ..] = &header("# then:").collect::<Vec<_>>()[..] {
            file = folder.path().join("made");
            recording.run(verb, &[arguments, &["-o", file.to_str().unwrap()]].concat()).success();
        }
        debug.arg("replay").arg(file).args(options);
    }
    let transcript = run(&mut debug).stdout;

    let prompt = Regex::new(r"(?m)^\(l?[lg]db\) .*\n").unwrap();
    let outputs: Vec<_> = prompt.split(&transcript).collect();
    assert_eq!(outputs.len(), steps.len(), "not every command ran:\n{transcript}");
    for (Step { command, patterns }, output) in steps.iter().zip(outputs) {
        let fail = |problem: String| panic!("{transcript}\n--- `{command}` {problem}:\n{output}");
        let mut rest = output;
        for (wanted, pattern) in patterns {
            match Regex::new(&format!("(?m){pattern}")).unwrap().find(if *wanted { rest } else { output }) {
                Some(found) if *wanted => rest = &rest[found.end()..],
                None if !wanted => {}
                _ => fail(format!("{} /{pattern}/", if *wanted { "does not print" } else { "prints" })),
            }
        }
        for word in ["error:", "warning:", "Traceback"] {
            if output.contains(word) && !patterns.iter().any(|(_, pattern)| pattern.contains(word)) {
                fail(format!("prints `{word}`"));
            }
        }
    }
}

fn main() {
    let trial = |name: String, test: Test| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let paths: Vec<_> = fs::read_dir(repository("tests/debugger/scripts"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    let scripts = paths.iter().cloned().map(|path| {
        trial(path.file_name().unwrap().display().to_string(), Box::new(move || check(&path, None)))
    });
    let twins = paths.iter().filter_map(|path| {
        let script = fs::read_to_string(path).unwrap();
        let path = path.clone();
        let flags = script.lines().find_map(|line| line.strip_prefix("# also as hip:"))?.to_owned();
        let name = format!("hip_{}", path.file_name().unwrap().display());
        let test = move || {
            let source = script.split_whitespace().skip_while(|&word| word != "program:").nth(1).unwrap();
            let executable = build_as_hip(source, Hip::Five, &flags.split_whitespace().collect::<Vec<_>>());
            check(&path, Some(Program { source: source.into(), executable }));
        };
        Some(trial(name, Box::new(test)))
    });
    let others = [endpoints::TESTS, manual::TESTS, sessions::TESTS, writes::TESTS].concat();
    let others = others.into_iter().map(|(name, test)| trial(name.into(), Box::new(test)));
    let conformance = conformance::tests().into_iter().map(|(name, test)| trial(name, test));
    libtest_mimic::run(
        &Arguments::from_args(),
        scripts.chain(twins).chain(others).chain(conformance).collect(),
    )
    .exit();
}
