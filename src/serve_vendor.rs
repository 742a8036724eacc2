//! The hidden verb under which the recorder runs a vendor's driver.

use std::process::ExitCode;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Args {
    plugin: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let plugin = rewarp_plugins::all().iter().find(|plugin| plugin.name() == args.plugin);
    plugin.with_context(|| format!("there is no plugin {:?}", args.plugin))?.serve_vendor()?;
    Ok(ExitCode::SUCCESS)
}
