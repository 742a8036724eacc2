//! `rewarp timeline`: draws one or more traces over time, as a web page or for Perfetto.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use rewarp_analysis::timeline::Format;
use rewarp_checker::timeline::{Drawing, draw};

use crate::device::Recomputing;
use crate::input;
use crate::output::Target;
use crate::text::printable;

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
    /// Leave out the launches' stacks and operators, which take a replay of the host
    #[arg(long)]
    no_stacks: bool,
    #[command(flatten)]
    recomputing: Recomputing,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.recomputing.apply();
    let format = match args.target.path()?.extension().and_then(|extension| extension.to_str()) {
        Some("html" | "htm") => Format::Page,
        Some("json") => Format::Perfetto,
        _ => bail!("-o must end in .json, for Perfetto, or in .html"),
    };
    let drawing = Drawing {
        format,
        has_findings: !args.no_check,
        has_stacks: !args.no_stacks,
        describer: rewarp_replayer::launch_arguments,
        warn_of_cut: input::warn_of_cut,
        lacks_stacks: |why| {
            eprintln!("rewarp: the launches' stacks are unavailable: {}", printable(&why.to_string()))
        },
    };
    args.target.write(|file| {
        let mut out = BufWriter::new(file);
        draw(&args.traces, &drawing, &mut out)?;
        Ok(out.flush()?)
    })?;
    Ok(ExitCode::SUCCESS)
}
