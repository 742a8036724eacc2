//! Keeps the manual's lists of what is supported equal to the code's own tables.

use std::collections::BTreeSet;
use std::fs;

use crate::repository;

const WIDTH: usize = 120;

/// Asserts that `docs/support/PAGE.md` lists these names. With `REWARP_UPDATE` set, writes it first.
#[track_caller]
pub fn expect_support_page<N: AsRef<str>>(
    page: &str,
    title: &str,
    names: impl IntoIterator<Item = (N, bool)>,
) {
    let names: BTreeSet<_> =
        names.into_iter().map(|(name, supported)| (name.as_ref().to_owned(), supported)).collect();
    let mut text = format!(
        "# {title}\n\nMade from the code's tables by `REWARP_UPDATE=1 cargo test --workspace support_page`.\n"
    );
    for (heading, wanted) in [("Supported", true), ("Not supported", false)] {
        let mut lines: Vec<String> = Vec::new();
        for (name, _) in names.iter().filter(|it| it.1 == wanted) {
            match lines.last_mut().filter(|line| line.len() + name.len() + 3 <= WIDTH) {
                Some(line) => *line += &format!(" `{name}`"),
                None => lines.push(format!("`{name}`")),
            }
        }
        if !lines.is_empty() {
            text += &format!("\n## {heading}\n\n{}\n", lines.join("\n"));
        }
    }
    let path = repository(format!("docs/support/{page}.md"));
    if std::env::var_os("REWARP_UPDATE").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(
        fs::read_to_string(&path).is_ok_and(|it| it == text),
        "{} is out of date; it says how to make it",
        path.display()
    );
}
