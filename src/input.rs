//! Opens the traces that commands read.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rewarp_schema::Trace;

/// Opens a trace, and warns if it is incomplete, since an answer then covers only a part of the run.
pub fn open(path: &Path) -> Result<Arc<Trace>> {
    let trace = Trace::open(path)?;
    if trace.outcome().is_none() {
        eprintln!("rewarp: {path:?} is incomplete, and is read up to where it was cut short");
    }
    Ok(Arc::new(trace))
}
