//! Starts a replay at a keyframe, so that a long trace need not be replayed from its beginning.

use std::sync::Arc;

use rewarp_schema::{EventIndex, HostAddr, Pid, Segment, Trace};

use super::backing::SharedContents;
use super::world::World;
use super::{Machine, Moment, Options};
use crate::Result;
use crate::sys::affinity::Pin;

/// A moment that stands for the start of `segment` in comparisons. It is no earlier than the moment to which
/// [`Machine::jump`] leads, and before all later ticks and events.
pub fn start_of(segment: &Segment) -> Moment {
    Moment {
        event: EventIndex(segment.event.0 + 1),
        ticks: segment.ticks,
        pc: HostAddr(u64::MAX),
        repeats: 0,
    }
}

impl Machine {
    /// Starts at the last keyframe before `event` that has the process, or else at the process's first moment.
    pub fn start_towards(trace: Arc<Trace>, process: Option<Pid>, event: EventIndex) -> Result<Machine> {
        let mut early = trace.segments().iter().filter(|segment| segment.event < event);
        if let Some(pid) = process
            && let Some(segment) = early.rfind(|segment| segment.processes.contains(&pid))
        {
            let mut machine = Machine::new(trace.clone())?;
            machine.pid = pid;
            machine.jump(segment)?;
            return Ok(machine);
        }
        Machine::start(trace, Options { process, ..Options::default() })
    }

    pub fn begins_in_mid_run(&self) -> bool {
        self.trace.opening().is_some()
    }

    /// The latest segment that has the debugged process, of those whose starts are `early_enough`.
    pub fn latest_segment(&self, early_enough: impl Fn(Moment) -> bool) -> Option<Segment> {
        let segments = self.trace.segments();
        let early = &segments[..segments.partition_point(|segment| early_enough(start_of(segment)))];
        early.iter().rfind(|segment| segment.processes.contains(&self.pid)).cloned()
    }

    /// Leaves out the segments that lie wholly between the present and `event`, with their output and their signals.
    pub fn skip_towards(&mut self, event: EventIndex) -> Result<()> {
        match self.latest_segment(|start| start.event <= event) {
            Some(segment) if segment.event > self.now().event => self.jump(&segment),
            _ => Ok(()),
        }
    }

    /// Goes to just after the first event of `segment`.
    pub fn jump(&mut self, segment: &Segment) -> Result<()> {
        let _pin = Pin::here();
        self.detour = None;
        self.partial_files.is_on_detour.set(false);
        self.world = World::default();
        self.backings.restore_shared(&SharedContents::default())?;
        self.world.progress.event = segment.event;
        self.world.progress.ticks = segment.ticks;
        for part in self.trace.clone().keyframe(segment) {
            let part = part?;
            self.meet_needs(&part)?;
            let mut tid = part.tid;
            for effect in &part.effects {
                self.apply_effect(&mut tid, effect, &mut |_, _| {})?;
            }
        }
        for &tid in &segment.resting {
            self.world.thread_mut(tid)?.arrived = false;
        }
        self.advance_to(segment.event)?;
        self.apply(&self.trace.event(segment.event)?, &mut |_, _| {}).map(drop)
    }
}
