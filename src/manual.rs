//! `rewarp manual`: writes the man pages, which are made from the definition of the command line.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for rewarp.1 and a page for each command, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<ExitCode> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(crate::Verb::command(), &folder))
        .with_context(|| format!("cannot write to {folder:?}"))?;
    Ok(ExitCode::SUCCESS)
}
