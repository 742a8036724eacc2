//! `rewarp timeline`

mod model;
mod perfetto;

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use model::Timeline;

use crate::output::Target;

const PAGE: &str = include_str!("timeline/page.html");

#[derive(clap::Args)]
pub struct Args {
    /// One trace, or several to merge, such as the ranks of a job
    #[arg(required = true)]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    target: Target,
    /// Leave out the findings of `rewarp check`, which re-executes every launch
    #[arg(long)]
    no_check: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let as_page = match args.target.path()?.extension().and_then(|it| it.to_str()) {
        Some("html" | "htm") => true,
        Some("json") => false,
        _ => bail!("-o must end in .json, for Perfetto, or in .html"),
    };
    let timeline = Timeline::of(&args.traces, !args.no_check)?;
    args.target.write(|file| {
        let mut out = BufWriter::new(file);
        if as_page {
            // With no `<` in it, nothing that a trace says can end the script element.
            let data = serde_json::to_string(&timeline)?.replace('<', "\\u003c");
            out.write_all(PAGE.replacen("TIMELINE_DATA", &data, 1).as_bytes())?;
        } else {
            perfetto::write(&timeline, &mut out)?;
        }
        Ok(out.flush()?)
    })?;
    Ok(ExitCode::SUCCESS)
}
