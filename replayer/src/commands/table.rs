//! Lays out rows of text in columns.

use crate::origin::Account;
use crate::printable;

pub fn format<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// The steps that led to a value, and then a line for each cause.
pub fn origin(Account { rows, causes }: Account) -> String {
    let mut text = format(["position", "where", "thread", "what happens to the value"], rows);
    for (index, cause) in causes.iter().enumerate() {
        let label = if index == 0 { "In short" } else { "Then" };
        text += &format!("{label}: {}\n", printable(cause));
    }
    text
}
