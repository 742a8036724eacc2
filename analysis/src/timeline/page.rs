//! A timeline as one web page that needs no network.

use std::io::{self, Write};

use serde::Serialize;

use super::output::Track;
use super::{Overview, Slice};

const HEAD: &str = include_str!("page.html");
const CHART: &str = include_str!("chart.js");
const PANELS: &str = include_str!("panels.js");

/// With no `<` in it, nothing that a trace says can end the script element.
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
