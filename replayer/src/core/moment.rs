//! Finds the moment of a trace to save as a core.

use std::fs::File;
use std::sync::Arc;

use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{Outcome, Pid, Trace};

use crate::engine::{Budget, Cause, Engine, lanes_of};
use crate::origin::Search;
use crate::position::Destination;
use crate::scratch::Scratch;
use crate::symbols::SymbolCache;
use crate::timeline::Timeline;
use crate::{Error, Result};

/// A replay, stopped at one position.
pub struct Moment {
    timeline: Timeline,
    cause: Cause,
}

impl Moment {
    /// With no `position`, goes to the first kernel that faults or is interrupted, or else to the end.
    pub fn find(trace: Arc<Trace>, process: Option<Pid>, position: Option<&str>) -> Result<Self> {
        let mut timeline =
            Timeline::open(trace, process, Budget { count: 2, ..Default::default() }, Arc::default())?;
        let destination = position.map(str::parse).transpose().map_err(Error::Refused)?;
        let unfinished =
            timeline.launches().iter().find(|it| it.end != LaunchEnd::Finished).map(|it| it.index);
        let cause = timeline.moving(|timeline| match (destination, unfinished) {
            (None, Some(launch)) => timeline.go_to_last_step(launch),
            _ => timeline.go(destination.unwrap_or(Destination::End)),
        })?;
        Ok(Self { timeline, cause })
    }

    pub fn write_core(mut self, file: File) -> Result<()> {
        let trace = self.timeline.log().trace().clone();
        let signal = match (&self.cause, trace.outcome()) {
            (Cause::End, Some(&Outcome::Signaled(signal))) => signal,
            _ => libc::SIGSTOP,
        };
        let focus = match &self.cause {
            Cause::Fault(fault) => Some(fault.lane),
            _ => self.timeline.execution().and_then(|it| lanes_of(it.next_issue()?).next()),
        };
        let (scratch, mut symbols) = (Scratch::of_trace(trace)?, SymbolCache::default());
        let launch = self.timeline.launch().map(|it| it.index);
        let callers =
            |it| Search::run(&mut self.timeline, &scratch, &mut symbols, |search| search.launch_callers(it));
        let callers = launch.map(callers).transpose()?.unwrap_or_default();
        super::write(&self.timeline, &scratch, focus.unwrap_or_default(), callers, signal, file)
    }
}
