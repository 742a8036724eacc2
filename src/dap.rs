//! `rewarp dap`: serves the Debug Adapter Protocol to an editor. The adapter itself runs inside LLDB.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::status;

pub fn run() -> Result<ExitCode> {
    let rewarp = std::env::current_exe().context("cannot find rewarp's own program")?;
    Ok(status::of_debugger(rewarp_replayer::serve_dap(&rewarp)?))
}
