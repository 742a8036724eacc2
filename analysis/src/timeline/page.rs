//! Writes a timeline as one web page that needs no network.
//!
//! The page is `page.html` with the slices embedded as JSON, and `chart.js` and `panels.js` to draw them.

use std::io::{self, Write};

use serde::Serialize;

use super::output::Track;
use super::{Overview, Slice};

const HEAD: &str = include_str!("page.html");
const CHART: &str = include_str!("chart.js");
const PANELS: &str = include_str!("panels.js");

/// Writes JSON with every `<` escaped, so that no text from a trace can end the script element.
fn write_data(out: &mut dyn Write, data: &impl Serialize) -> io::Result<()> {
    out.write_all(serde_json::to_string(data)?.replace('<', "\\u003c").as_bytes())
}

pub(super) fn begin(out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{HEAD}<script id=\"slices\" type=\"application/json\">[")
}

pub(super) fn slice(out: &mut dyn Write, track: Track, slice: &Slice) -> io::Result<()> {
    write_data(out, &(track.number, slice))
}

pub(super) fn end(out: &mut dyn Write, overview: &Overview) -> io::Result<()> {
    write!(out, "]</script>\n<script id=\"data\" type=\"application/json\">")?;
    write_data(out, overview)?;
    writeln!(out, "</script>\n<script>\n{CHART}{PANELS}</script>\n</html>")
}
