//! Replays a trace to the position that `rewarp core` is to save.

use std::fs::File;
use std::sync::Arc;

use rewarp_api::isa::LaneId;
use rewarp_schema::{Outcome, Pid, Trace};

use super::Extras;
use crate::engine::{Budget, Cause, Engine, lanes_of};
use crate::origin::Search;
use crate::position::{Destination, Place, check_lane};
use crate::python::named_tensors;
use crate::scratch::Scratch;
use crate::symbols::SymbolCache;
use crate::timeline::Timeline;
use crate::{Error, Result};

/// A replay, stopped at one position.
pub struct Moment {
    timeline: Timeline,
    cause: Cause,
    /// The thread that the position names.
    lane: Option<LaneId>,
}

impl Moment {
    /// With no `position`, goes to the first kernel that faults or is interrupted, or else to the end.
    pub fn find(trace: Arc<Trace>, process: Option<Pid>, position: Option<&str>) -> Result<Self> {
        let mut timeline =
            Timeline::open(trace, process, Budget { count: 2, ..Default::default() }, Arc::default())?;
        let place: Option<Place> = position.map(str::parse).transpose().map_err(Error::Refused)?;
        let destination = place.map(|place| place.destination);
        let lane = place.and_then(|place| place.lane);
        if let (Some(Destination::Launch(index, _)), Some(lane)) = (destination, lane) {
            check_lane(&timeline.log().launch(index)?.launch, lane).map_err(Error::Refused)?;
        }
        let unfinished = timeline.launches().iter().find(|it| it.end.is_abnormal()).map(|it| it.index);
        let cause = timeline.moving(|timeline| match (destination, unfinished) {
            (None, Some(launch)) => timeline.go_to_last_step(launch),
            _ => timeline.go(destination.unwrap_or(Destination::End)),
        })?;
        Ok(Self { timeline, cause, lane })
    }

    pub fn write_core(mut self, file: File) -> Result<()> {
        let trace = self.timeline.log().trace().clone();
        let signal = match (&self.cause, trace.outcome()) {
            (Cause::End, Some(&Outcome::Signaled(signal))) => signal,
            _ => libc::SIGSTOP,
        };
        let focus = match &self.cause {
            _ if self.lane.is_some() => self.lane,
            Cause::Fault(fault) => Some(fault.lane),
            _ => self.timeline.execution().and_then(|it| lanes_of(it.next_issue()?).next()),
        };
        let scratch = Scratch::of_trace(trace)?;
        let mut symbols = SymbolCache::default();
        let launch = self.timeline.launch().map(|it| it.index);
        let callers =
            |it| Search::run(&mut self.timeline, &scratch, &mut symbols, |search| search.launch_callers(it));
        let callers = launch.map(callers).transpose()?.unwrap_or_default();
        let extras = Extras { callers, tensors: named_tensors(&mut self.timeline, &scratch, &mut symbols) };
        super::write(&self.timeline, &scratch, focus.unwrap_or_default(), extras, signal, file)
    }
}
