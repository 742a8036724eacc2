//! Text for people, made from a trace that may be hostile.

pub use rewarp_replayer::printable;

/// A kernel's name, without long lists of template arguments. JSON has it whole.
pub fn short_name(name: &str) -> String {
    printable(&rewarp_symbols::shorten(name))
}

pub fn bytes(count: u64) -> String {
    match count {
        0..1_000 => format!("{count} B"),
        1_000..1_000_000 => format!("{:.1} kB", count as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", count as f64 / 1e6),
        _ => format!("{:.1} GB", count as f64 / 1e9),
    }
}
