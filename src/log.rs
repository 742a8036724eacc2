//! The log, which says on standard error where debug info, a fast path or a check is given up.
//!
//! It is off unless `REWARP_LOG` names a level, such as `debug`.

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

const FILTER_VARIABLE: &str = "REWARP_LOG";

/// Starts the log if the variable is set.
pub fn start() -> Result<()> {
    let Some(filter) = std::env::var_os(FILTER_VARIABLE) else {
        return Ok(());
    };
    let filter = EnvFilter::try_new(filter.to_string_lossy()).with_context(|| {
        format!("{FILTER_VARIABLE} is not a filter such as `info` or `rewarp_host=debug`")
    })?;
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    Ok(())
}
