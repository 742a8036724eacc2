//! A timeline as one web page that needs no network.

use std::io::{self, Write};

use super::Timeline;

const PAGE: &str = include_str!("page.html");
const CHART: &str = include_str!("chart.js");
const PANELS: &str = include_str!("panels.js");

impl Timeline {
    pub fn write_page(&self, out: &mut impl Write) -> io::Result<()> {
        // With no `<` in it, nothing that a trace says can end the script element.
        let data = serde_json::to_string(self)?.replace('<', "\\u003c");
        let page = PAGE.replacen("TIMELINE_SCRIPT", &[CHART, PANELS].concat(), 1);
        out.write_all(page.replacen("TIMELINE_DATA", &data, 1).as_bytes())
    }
}
