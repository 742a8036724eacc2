//! Python programs are debugged by their own lines and values, in each release of CPython.

mod lines;
mod pytorch;
mod tensors;
mod windows;

use std::path::{Path, PathBuf};

use regex_lite::Regex;
use rewarp_testing::{Recording, lldb, repository, rewarp, run};

fn script(name: &str) -> PathBuf {
    repository("tests/python").join(name)
}

/// The number of the script's line that ends in `# mark`.
fn line_of(name: &str, mark: &str) -> usize {
    let text = std::fs::read_to_string(script(name)).unwrap();
    1 + text.lines().position(|line| line.ends_with(&format!("# {mark}"))).unwrap()
}

/// What a debugger prints for each of `commands`, in the recording's folder.
fn debug(recording: &Recording, file: &Path, options: &[&str], commands: &[String]) -> Vec<String> {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"exec "$@" 2>&1"#, "sh"]).arg(rewarp().get_program()).env("REWARP_LLDB", lldb());
    shell.current_dir(recording.folder()).arg("replay").arg(file).args(options).arg("--batch");
    let transcript = run(shell.args(commands.iter().flat_map(|command| ["-e", command]))).stdout;
    let prompt = Regex::new(r"(?m)^\(l?[lg]db\) .*\n").unwrap();
    let outputs: Vec<_> = prompt.split(&transcript).skip(1).map(String::from).collect();
    assert_eq!(outputs.len(), commands.len(), "not every command ran:\n{transcript}");
    outputs
}

/// Each step is a command, and a pattern for its output. In both, `@mark` is the number of that line of `name`.
fn expect_session(recording: &Recording, file: &Path, name: &str, options: &[&str], steps: &[[&str; 2]]) {
    let marks = Regex::new(r"@(\w+)").unwrap();
    let numbered =
        |text| marks.replace_all(text, |it: &regex_lite::Captures| line_of(name, &it[1]).to_string());
    let commands: Vec<_> = steps.iter().map(|[command, _]| numbered(command).into_owned()).collect();
    let outputs = debug(recording, file, options, &commands);
    for ([command, pattern], output) in steps.iter().zip(&outputs) {
        let matches = Regex::new(&format!("(?s){}", numbered(pattern))).unwrap().is_match(output);
        let is_clean = pattern.contains("error") || !output.contains("error:");
        assert!(matches && is_clean, "{}\n`{command}` should print /{pattern}/:\n{output}", outputs.concat());
    }
}
