//! Runs the manual's transcripts. Each line that a page shows must be printed by its command, in that order.

use std::os::unix::fs::symlink;
use std::path::Path;

use regex_lite::Regex;
use rewarp_testing::{build, lldb, python_packages, repository, rewarp, run};

tests!(
    the_readme_shows_a_real_session,
    the_tutorial_shows_a_real_session,
    the_python_tutorial_shows_a_real_session
);

fn the_readme_shows_a_real_session() {
    follow("README.md");
}

fn the_tutorial_shows_a_real_session() {
    follow("docs/tutorial.md");
}

fn the_python_tutorial_shows_a_real_session() {
    follow("docs/python.md");
}

/// Without the spacing, and what depends on the machine: addresses, event numbers, host positions, folders and sizes.
fn comparable(text: &str) -> Vec<String> {
    let varying = Regex::new(r"\s+|0x[0-9a-f]+|\bE\d+|[\d.]+ MB|^\d+:\d+:[0-9a-f]+|\B/\S+/").unwrap();
    text.lines().map(|line| varying.replace_all(line, "").into_owned()).collect()
}

fn follow(page: &str) {
    let text = std::fs::read_to_string(repository(page)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let blocks = text.split("```console").skip(1).map(|rest| rest.split_once("\n```").unwrap().0);
    let transcript: String = blocks.collect();
    assert!(transcript.contains("\n(lldb) "), "{page} has no session");
    for step in transcript.split("\n$ ").skip(1) {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        match &command.split(' ').collect::<Vec<_>>()[..] {
            ["nvcc", flags @ .., source, "-o", program] => {
                let source = Path::new("examples").join(Path::new(source).file_name().unwrap());
                symlink(build(source, flags), folder.path().join(program)).unwrap();
            }
            ["rewarp", words @ ..] => {
                let typed = shown.lines().filter_map(|line| line.strip_prefix("(lldb) "));
                let mut command = rewarp();
                command.current_dir(&folder).env("REWARP_LLDB", lldb());
                if let [options @ .., "python", script] = words {
                    std::fs::copy(repository("examples").join(script), folder.path().join(script)).unwrap();
                    command.args(options).arg(python_packages("pytorch").join("bin/python")).arg(script);
                } else {
                    command.args(words);
                }
                command
                    .args(typed.flat_map(|it| ["-e", it]))
                    .args((words[0] == "replay").then_some("--batch"));
                expect_lines(shown, &run(&mut command).success().stdout);
            }
            _ => panic!("{page}: cannot run `{command}`"),
        }
    }
}

fn expect_lines(shown: &str, output: &str) {
    let mut printed = comparable(output).into_iter();
    for (line, wanted) in shown.lines().zip(comparable(shown)) {
        let found = printed.find(|it| *it == wanted || it.starts_with("(lldb)"));
        assert!(found == Some(wanted), "this is not printed: {line}\n{output}");
    }
}
