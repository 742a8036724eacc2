//! Names the framework's operator that made each launch.

use std::sync::Arc;

use rewarp_schema::Trace;

use crate::Result;
use crate::engine::{Budget, Engine};
use crate::origin::Search;
use crate::scratch::Scratch;
use crate::symbols::{SymbolCache, may_have_operators, operator_of};
use crate::timeline::Timeline;

/// One for each launch, which takes a replay of the host. A program without such a framework has none at all.
pub fn launch_operators(trace: &Arc<Trace>) -> Result<Vec<Option<String>>> {
    if trace.event_count() == 0 || !trace.files()?.iter().any(|file| may_have_operators(&file.path)) {
        return Ok(Vec::new());
    }
    let mut timeline = Timeline::open(trace.clone(), None, Budget::default(), Arc::default())?;
    let launches: Vec<_> = timeline.launches().iter().map(|launch| launch.index).collect();
    let scratch = Scratch::of_trace(trace.clone())?;
    let mut symbols = SymbolCache::default();
    let mut search = Search::new(&mut timeline, &scratch, &mut symbols);
    launches.into_iter().map(|launch| Ok(operator_of(&search.launch_backtrace(launch)?))).collect()
}
