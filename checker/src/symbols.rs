//! Words the frames of a finding.

use rewarp_symbols::Scope;

use crate::finding::{Frame, Site};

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
