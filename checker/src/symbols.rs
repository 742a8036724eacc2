//! Words the frames of a finding.

use rewarp_symbols::{Scope, Symbols};

use crate::finding::{Frame, Site};

/// Leaves out template arguments, which in libraries fill pages.
pub fn shorten(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0_usize);
    for character in name.chars() {
        depth -= usize::from(character == '>' && depth > 0);
        short.extend((depth == 0).then_some(character));
        depth +=
            usize::from(character == '<' && !short.ends_with("operator<") && !short.ends_with("operator<<"));
    }
    short
}

/// Innermost first, and at least one.
pub fn frames(symbols: &Symbols, pc: u64) -> Vec<Frame> {
    let frame = |Scope { function, line, .. }| Frame {
        function: shorten(&function),
        site: line.map(|it| Site { file: it.file, line: it.line }),
    };
    symbols.frames(pc).into_iter().map(frame).collect()
}
