//! Matches the function or the file that a suppression names against a finding's frames.
//!
//! People write names loosely, so both sides are first reduced: a function to its qualified name, and a path to its
//! last components.

use std::path::{Component, Path, PathBuf};

use regex_lite::Regex;

use crate::finding::Site;
use crate::frames::without_template_arguments;

/// A function's name, with or without its scopes, template arguments, parameters and result. `*` matches anything.
pub struct FunctionPattern(Option<Regex>);

impl FunctionPattern {
    pub fn new(text: &str) -> Self {
        let parts: Vec<_> =
            bare_name(&rewarp_symbols::demangle(text)).split('*').map(regex_lite::escape).collect();
        // A name too long to compile is that of no function.
        FunctionPattern(Regex::new(&format!("(^|::){}$", parts.join(".*"))).ok())
    }

    pub fn matches(&self, function: &str) -> bool {
        self.0.as_ref().is_some_and(|it| it.is_match(&bare_name(function)))
    }
}

/// Reduces a signature to its qualified name: `int *ns::f<float>(char, int *) const` becomes `ns::f`.
fn bare_name(signature: &str) -> String {
    let signature = without_template_arguments(signature).replace("<>", "");
    let signature = signature.replace("(anonymous namespace)::", "");
    let name = without_parameters(signature.trim_end_matches(" const")).trim_end();
    // The result's type ends at the last space outside brackets, and has any stars that follow it.
    let mut depth = 0;
    let mut start = 0;
    for (at, character) in name.char_indices() {
        match character {
            '(' | '{' => depth += 1,
            ')' | '}' => depth -= 1,
            ' ' if depth == 0 && !name[..at].ends_with("operator") => start = at + 1,
            '*' | '&' if start == at && start > 0 => start = at + 1,
            _ => {}
        }
    }
    name[start..].trim_start_matches("::").into()
}

fn without_parameters(signature: &str) -> &str {
    if !signature.ends_with(')') || signature.ends_with("operator()") {
        return signature;
    }
    let mut depth = 0;
    for (at, character) in signature.char_indices().rev() {
        match character {
            ')' => depth += 1,
            '(' if depth == 1 => return &signature[..at],
            '(' => depth -= 1,
            _ => {}
        }
    }
    signature
}

/// The end of a path, with or without a line.
pub struct PathPattern {
    path: PathBuf,
    line: Option<u32>,
}

impl PathPattern {
    pub fn new(text: &str) -> Self {
        if let Some((path, line)) = text.rsplit_once(':')
            && let Ok(line) = line.parse()
        {
            return PathPattern { path: without_dots(path), line: Some(line) };
        }
        PathPattern { path: without_dots(text), line: None }
    }

    pub fn matches(&self, site: &Site) -> bool {
        let file = without_dots(&site.file);
        // A compiler may have been given a shorter path than the user writes.
        let is_same = file.ends_with(&self.path) || self.path.ends_with(&file);
        self.path.file_name().is_some() && is_same && self.line.is_none_or(|line| line == site.line)
    }
}

/// Resolves `.` and `..` in the text alone. Those at the start say nothing of the path's end, and are dropped.
fn without_dots(path: &str) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in Path::new(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = plain.pop(),
            name => plain.push(name),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_matches_however_it_is_spelled() {
        let matches = |pattern| FunctionPattern::new(pattern).matches("grid::(anonymous namespace)::fill<>");
        for pattern in
            ["fill", "fill(int*)", "grid::fill<float, 4>", "void *fill(int (*)(), char) const", "grid::*"]
        {
            assert!(matches(pattern), "{pattern}");
        }
        for pattern in ["ill", "fil", "grid", "other::fill", "(int*)", "fill.cu"] {
            assert!(!matches(pattern), "{pattern}");
        }
        assert!(FunctionPattern::new("_Z4fillPi").matches("fill"));
        assert!(FunctionPattern::new("Add::operator()(int) const").matches("Add<>::operator()<>"));
    }

    #[test]
    fn a_path_matches_by_its_end() {
        let site = Site { file: "/home/ada/build/../my src/bfs.cu".into(), line: 41 };
        for pattern in ["bfs.cu", "./my src/bfs.cu:41", "../my src/./bfs.cu", "/home/ada/my src/bfs.cu:41"] {
            assert!(PathPattern::new(pattern).matches(&site), "{pattern}");
        }
        for pattern in ["fs.cu", "bfs.cu:4", "src/bfs.cu", "/my src/bfs.cu", ".", ":41"] {
            assert!(!PathPattern::new(pattern).matches(&site), "{pattern}");
        }
    }
}
