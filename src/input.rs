//! Opens the traces that commands read.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rewarp_schema::Trace;

/// Opens a trace, and warns if it is incomplete, since an answer then covers only a part of the run.
pub fn open(path: &Path) -> Result<Arc<Trace>> {
    let trace = Trace::open(path)?;
    if trace.outcome().is_none() {
        warn_of_cut(path);
    }
    Ok(Arc::new(trace))
}

pub fn warn_of_cut(path: &Path) {
    eprintln!("rewarp: {path:?} is incomplete, and is read up to where it was cut short");
}
