//! Findings that the user has chosen not to hear of.

use std::path::Path;

use anyhow::{Context, Result, bail};
use rewarp_checker::{Finding, Kind, Site};

pub struct Suppression {
    kind: Option<Kind>,
    /// A function, or the end of a path with or without a line.
    place: String,
}

pub fn read(path: &Path) -> Result<Vec<Suppression>> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read the suppressions in {path:?}"))?;
    let lines =
        text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(line, number): (&str, u32)| match line.split_once(char::is_whitespace) {
        Some((kind, place)) if kind == "*" || super::kind(kind).is_some() => {
            Ok(Suppression { kind: super::kind(kind), place: place.trim().into() })
        }
        _ => {
            bail!("line {number} of {path:?} needs a kind of finding or `*`, then FILE[:LINE] or a function")
        }
    };
    lines.map(parse).collect()
}

impl Suppression {
    pub fn covers(&self, finding: &Finding) -> bool {
        let is_here = |site: &Site| {
            [site.file.clone(), format!("{}:{}", site.file, site.line)]
                .iter()
                .any(|it| Path::new(it).ends_with(&self.place))
        };
        let mut functions =
            finding.notes.iter().take(1).flat_map(|note| &note.frames).map(|frame| &frame.function);
        self.kind.is_none_or(|kind| kind == finding.kind)
            && (finding.sites.iter().any(is_here) || functions.any(|it| *it == self.place))
    }
}
