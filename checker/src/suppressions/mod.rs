//! Suppressions: rules that hide findings, from the user's files and from `builtin.supp`.
//!
//! This file reads those files, and counts what each rule hides, so that the report can say so. `rule.rs` parses and
//! matches one rule.

mod pattern;
mod rule;

use std::collections::HashSet;
use std::path::Path;

pub use rule::{Candidate, Rule};
use serde::Serialize;

use crate::error::Error;
use crate::finding::Identity;

const BUILTIN: &str = include_str!("../../builtin.supp");
const BYTE_ORDER_MARK: char = '\u{feff}';

/// A rule, with its place in its file.
struct Line {
    rule: Rule,
    number: usize,
    /// Without its comment.
    text: String,
    is_builtin: bool,
}

#[derive(Default)]
pub struct Suppressions {
    lines: Vec<Line>,
}

impl Suppressions {
    pub fn builtin() -> Self {
        let mut all = Suppressions::default();
        all.add(BUILTIN, Path::new("builtin.supp"), true).expect("the built-in suppressions are valid");
        all
    }

    /// Adds the lines of a user's file.
    pub fn read(&mut self, path: &Path) -> Result<(), Error> {
        let text = std::fs::read_to_string(path)
            .map_err(|source| Error::SuppressionsFile { path: path.into(), source })?;
        self.add(&text, path, false)
    }

    fn add(&mut self, file: &str, path: &Path, is_builtin: bool) -> Result<(), Error> {
        for (line, number) in file.trim_start_matches(BYTE_ORDER_MARK).lines().zip(1..) {
            let text = without_comment(line).trim();
            if text.is_empty() {
                continue;
            }
            let rule = Rule::parse(text).map_err(|problem| Error::Suppression {
                path: path.into(),
                line: number,
                problem,
            })?;
            self.lines.push(Line { rule, number, text: text.into(), is_builtin });
        }
        Ok(())
    }
}

/// A comment begins at a `#` that begins a word, outside quotes. Lambdas and paths have the sign inside words.
fn without_comment(line: &str) -> &str {
    let mut is_quoted = false;
    let mut begins_word = true;
    for (at, character) in line.char_indices() {
        match character {
            '"' => is_quoted = !is_quoted,
            '#' if begins_word && !is_quoted => return &line[..at],
            _ => {}
        }
        begins_word = character.is_whitespace();
    }
    line
}

/// One suppression, and how much it has hidden.
#[derive(Serialize)]
pub struct Suppressed {
    pub text: String,
    /// The number of its line in its file.
    pub line: usize,
    pub builtin: bool,
    /// How many findings it matched.
    pub hidden: usize,
}

/// The findings that each suppression has hidden.
pub struct Tally<'a> {
    lines: Vec<(&'a Line, HashSet<Identity>)>,
}

impl<'a> Tally<'a> {
    pub fn new(suppressions: &'a Suppressions) -> Self {
        Tally { lines: suppressions.lines.iter().map(|line| (line, HashSet::new())).collect() }
    }

    /// Counts the candidate for each rule that matches it, and returns the last of those.
    pub(crate) fn hide(&mut self, candidate: &Candidate<'_>, identity: &Identity) -> Option<&'a Rule> {
        let mut last = None;
        for (line, hidden) in &mut self.lines {
            // The built-in rules come first. Those may overlap, and only the first that matches counts.
            let is_repeat = line.is_builtin && last.is_some();
            if !is_repeat && line.rule.matches(candidate) {
                hidden.insert(identity.clone());
                last = Some(&line.rule);
            }
        }
        last
    }

    /// How many different findings have been hidden.
    pub fn total(&self) -> usize {
        self.lines.iter().flat_map(|(_, hidden)| hidden).collect::<HashSet<_>>().len()
    }

    pub fn finish(self) -> Vec<Suppressed> {
        let of_interest =
            self.lines.into_iter().filter(|(line, hidden)| !line.is_builtin || !hidden.is_empty());
        let summary = |(line, hidden): (&Line, HashSet<_>)| Suppressed {
            text: line.text.clone(),
            line: line.number,
            builtin: line.is_builtin,
            hidden: hidden.len(),
        };
        of_interest.map(summary).collect()
    }
}
