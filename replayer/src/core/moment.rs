//! Replays a trace to the position that `rewarp core` is to save.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rewarp_analysis::secrets::Secret;
use rewarp_api::isa::LaneId;
use rewarp_schema::{Outcome, Pid, Trace};

use super::Extras;
use super::secrets::trace_without;
use crate::engine::{Budget, Cause, Engine, lanes_of};
use crate::origin::Search;
use crate::position::{Destination, Place, check_lane};
use crate::python::tensors_for_core;
use crate::scratch::Scratch;
use crate::symbols::SymbolCache;
use crate::timeline::Timeline;
use crate::{Error, Result};

/// A replay, stopped at one position.
pub struct Moment {
    timeline: Timeline,
    /// The GPU thread to select: the one that the position names, or that faults there, or else the next to run.
    lane: Option<LaneId>,
    /// The signal that the core reports for the host's thread.
    signal: i32,
    unwanted: Vec<Secret>,
}

fn open_without(
    trace: &Arc<Trace>,
    process: Option<Pid>,
    unwanted: &[Secret],
    interrupt: Arc<AtomicBool>,
) -> Result<Timeline> {
    let trace = trace_without(trace, unwanted)?;
    let few_checkpoints = Budget { count: 2, ..Default::default() };
    let mut timeline = Timeline::open(trace, process, few_checkpoints, interrupt)?;
    // A keyframe may still hold parts of the secrets, so replay must then run from the start.
    timeline.host_in_place().uses_keyframes = unwanted.is_empty();
    Ok(timeline)
}

impl Moment {
    /// With no `position`, goes to the first kernel that faults or is interrupted, or else to the end. The
    /// `unwanted` secrets are overwritten first.
    pub fn find(
        trace: &Arc<Trace>,
        process: Option<Pid>,
        position: Option<&str>,
        unwanted: &[Secret],
    ) -> Result<Self> {
        let place: Option<Place> = position.map(str::parse).transpose().map_err(Error::Refused)?;
        let mut timeline = open_without(trace, process, unwanted, Arc::default())?;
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
        let signal = match (&cause, trace.outcome()) {
            (Cause::End, Some(&Outcome::Signaled(signal))) => signal,
            _ => libc::SIGSTOP,
        };
        let lane = match cause {
            _ if lane.is_some() => lane,
            Cause::Fault(fault) => Some(fault.lane),
            _ => timeline.execution().and_then(|it| lanes_of(it.next_issue()?).next()),
        };
        Ok(Self { timeline, lane, signal, unwanted: unwanted.to_vec() })
    }

    /// Goes to the very time that `shown` is at, in a replay without the `unwanted` secrets.
    pub(crate) fn same_as(shown: &Timeline, focus: LaneId, signal: i32, unwanted: &[Secret]) -> Result<Self> {
        let log = shown.log();
        let mut timeline = open_without(log.trace(), log.pid(), unwanted, shown.interrupt())?;
        let time = shown.time_at(shown.position());
        if timeline.moving(|timeline| timeline.go_to_time(time))? == Cause::Interrupted {
            return Err(Error::Interrupted);
        }
        Ok(Self { timeline, lane: Some(focus), signal, unwanted: unwanted.to_vec() })
    }

    /// Writes the core, with what only a replay can tell: the calls that led to the launch, and Python's tensors.
    pub fn write_core(mut self, file: File) -> Result<()> {
        let trace = self.timeline.log().trace().clone();
        let scratch = Scratch::of_trace(trace)?;
        let mut symbols = SymbolCache::default();
        let launch = self.timeline.launch().map(|it| it.index);
        let callers =
            |it| Search::run(&mut self.timeline, &scratch, &mut symbols, |search| search.launch_callers(it));
        let callers = launch.map(callers).transpose()?.unwrap_or_default();
        let extras =
            Extras { callers, tensors: tensors_for_core(&mut self.timeline, &scratch, &mut symbols) };
        super::write(
            &self.timeline,
            &scratch,
            self.lane.unwrap_or_default(),
            extras,
            self.signal,
            &self.unwanted,
            file,
        )
    }
}
