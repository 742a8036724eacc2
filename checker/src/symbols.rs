//! Finds sources and debug info, and words the frames of a finding.

use std::path::Path;

use rewarp_schema::Trace;
use rewarp_symbols::{Scope, read_regular};

use crate::finding::{Frame, Site};

/// Prefers the copy in a packed trace.
pub fn read(trace: &Trace, path: &Path, most_bytes: u64) -> Option<Vec<u8>> {
    match trace.attachments().ok()?.iter().find(|file| file.path == path) {
        Some(file) if file.contents.len() <= most_bytes => trace.read_blob(&file.contents).ok(),
        None if path.metadata().ok()?.len() <= most_bytes => read_regular(path),
        _ => None,
    }
}

/// Leaves out template arguments, which in libraries fill pages.
pub fn without_arguments(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    for character in name.chars() {
        depth -= usize::from(character == '>' && depth > 0);
        short.extend((depth == 0).then_some(character));
        depth +=
            usize::from(character == '<' && !short.ends_with("operator<") && !short.ends_with("operator<<"));
    }
    short
}

impl From<Scope> for Frame {
    fn from(Scope { function, line, .. }: Scope) -> Self {
        Frame {
            function: without_arguments(&function),
            site: line.map(|it| Site { file: it.file, line: it.line }),
        }
    }
}
