//! `rewarp replay`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use rewarp_host::replay::{Machine, Options};
use rewarp_schema::Trace;

use crate::status;

#[derive(clap::Args)]
pub struct Args {
    trace: PathBuf,
    /// Start no debugger: run to the end, and show the program's output
    #[arg(long, required = true)]
    pub run: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = Arc::new(Trace::open(&args.trace)?);
    let machine = Machine::start(trace.clone(), Options::default())?;
    // The replay goes on even if nobody reads its output.
    let mut show = |fd: i32, bytes: &[u8]| {
        let _ = match fd {
            2 => io::stderr().write_all(bytes),
            _ => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        };
    };
    machine.finish(&mut show)?;
    match trace.outcome() {
        Some(outcome) => Ok(status::of_program(outcome)),
        None => bail!("the trace is incomplete: it was replayed up to where it was cut short"),
    }
}
