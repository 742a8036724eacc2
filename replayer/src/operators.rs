//! Names the framework's operator that made each launch.

use std::collections::HashMap;
use std::sync::Arc;

use rewarp_schema::{LaunchIndex, Trace};

use crate::Result;
use crate::engine::{Budget, Engine};
use crate::origin::Search;
use crate::scratch::Scratch;
use crate::symbols::{SymbolCache, may_have_operators, operator_of};
use crate::timeline::Timeline;

/// For the process that a debugger would show. It takes a replay of the host, if that has such a framework.
pub fn launch_operators(trace: &Arc<Trace>) -> Result<HashMap<LaunchIndex, Arc<str>>> {
    let mut operators = HashMap::new();
    if trace.event_count() == 0 || !trace.files()?.iter().any(|file| may_have_operators(&file.path)) {
        return Ok(operators);
    }
    let mut timeline = Timeline::open(trace.clone(), None, Budget::default(), Arc::default())?;
    let launches: Vec<_> = timeline.launches().iter().map(|launch| launch.index).collect();
    let scratch = Scratch::of_trace(trace.clone())?;
    let mut symbols = SymbolCache::default();
    let mut search = Search::new(&mut timeline, &scratch, &mut symbols);
    for launch in launches {
        if let Some(operator) = operator_of(&search.launch_backtrace(launch)?) {
            operators.insert(launch, operator.into());
        }
    }
    Ok(operators)
}
