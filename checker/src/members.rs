//! Decides whether an access past an array inside a structure is an overrun, by reading the line of source.
//!
//! Code that indexes one member and code that walks the whole structure may compile to the same instructions. So
//! `resolve.rs` keeps such a draft only if its line indexes that member by name.

use std::path::Path;

use regex_lite::Regex;
use rewarp_schema::Trace;

use crate::finding::Note;
use crate::frames::read_file;
use crate::lockstep::MAX_SOURCE_BYTES;

/// Whether the access is on a line of the user's own that has `.member[` or `->member[`.
pub fn is_indexed(trace: &Trace, access: &Note, member: &str) -> bool {
    let Some(site) = access.frames.first().filter(|it| it.is_users()).and_then(|it| it.site.as_ref()) else {
        return false;
    };
    let Some(text) = read_file(trace, Path::new(&site.file), MAX_SOURCE_BYTES) else {
        tracing::info!(file = site.file, "without this source, overruns of members cannot be told");
        return false;
    };
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().nth((site.line as usize).wrapping_sub(1)).unwrap_or_default();
    Regex::new(&format!(r"(\.|->)\s*{}\s*\[", regex_lite::escape(member))).is_ok_and(|it| it.is_match(line))
}
