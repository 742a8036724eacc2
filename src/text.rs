//! Text for people, made from a trace that may be hostile.

use std::ffi::OsString;

pub use rewarp_replayer::printable;

/// A command line as it could be typed in a shell.
pub fn command_line(words: &[OsString]) -> String {
    let plain = |character: char| character.is_alphanumeric() || "%+,-./:=@_".contains(character);
    let quoted = words.iter().map(|word| match printable(&word.to_string_lossy()) {
        word if !word.is_empty() && word.chars().all(plain) => word,
        word => format!("'{}'", word.replace('\'', r"'\''")),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

pub fn bytes(count: u64) -> String {
    match count {
        0..1_000 => format!("{count} B"),
        1_000..1_000_000 => format!("{:.1} kB", count as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", count as f64 / 1e6),
        _ => format!("{:.1} GB", count as f64 / 1e9),
    }
}
