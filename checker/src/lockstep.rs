//! Decides whether lanes of one wave race. A barrier for them leaves no instruction, so only the source can tell.

use std::collections::HashMap;
use std::path::Path;

use rewarp_schema::Trace;

use crate::finding::Frame;
use crate::symbols::read;

const MAX_SOURCE_BYTES: u64 = 16 << 20;
/// Parts of the names of whatever may order a wave's accesses unseen.
const ORDERING: [&str; 7] = ["sync", "barrier", "fence", "ballot", "volatile", "atomic_load", "atomic_store"];

/// The names in each source file that may order a wave's accesses, or `None` if the file cannot be read.
pub struct Sources<'a> {
    trace: &'a Trace,
    names: HashMap<String, Option<Vec<String>>>,
}

fn ordering_names(text: &str) -> Vec<String> {
    let (mut rest, mut names) = (text, Vec::new());
    while let Some(next) = rest.chars().next() {
        let word = rest.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(rest.len());
        let (name, lower) = (&rest[..word], rest[..word].to_lowercase());
        let is_harmless = ["__syncthreads", "hip", "cuda"].iter().any(|it| name.starts_with(it))
            || ["__threadfence", "__threadfence_system"].contains(&name);
        if !is_harmless && ORDERING.iter().any(|it| lower.contains(it)) {
            names.push(name.to_owned());
        }
        let comment = [("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| rest.starts_with(start));
        rest = match comment {
            Some((_, end)) => rest.split_once(end).map_or("", |(_, rest)| rest),
            None => &rest[word.max(next.len_utf8())..],
        };
    }
    names
}

impl<'a> Sources<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Sources { trace, names: HashMap::new() }
    }

    /// Whether all these frames are in the user's files, and none of those has anything that may order a wave.
    pub fn leave_unordered(&mut self, frames: &[&Frame]) -> bool {
        let is_frame =
            |name: &String| frames.iter().any(|it| it.function.split(['<', ':']).any(|it| it == name));
        !frames.is_empty()
            && frames.iter().all(|frame| {
                let Some(site) = frame.site.as_ref().filter(|site| !site.is_in_library()) else {
                    return false;
                };
                let names = self.names.entry(site.file.clone()).or_insert_with(|| {
                    Some(ordering_names(&String::from_utf8_lossy(&read(
                        self.trace,
                        Path::new(&site.file),
                        MAX_SOURCE_BYTES,
                    )?)))
                });
                names.as_ref().is_some_and(|names| names.iter().all(is_frame))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_may_order_a_wave_counts() {
        let text = "// no barrier\n__syncthreads(); /* é sync */ hipDeviceSynchronize(); \
                    WARP_SYNC; tile.sync() /* fence";
        assert_eq!(ordering_names(text), ["WARP_SYNC", "sync"]);
    }
}
