//! Finds the *marks* of a run: the launches and runtime calls that it may have to stop in.
//!
//! A launch is marked if it faults, can reach a breakpoint, or may touch watched memory. A run passes all others
//! without re-executing them.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use rewarp_analysis::{DeviceLog, LaunchRecord, Write, Writer};
use rewarp_api::{PAGE_SIZE, isa};
use rewarp_schema::device::{Action, Operation, Pages, Work};
use rewarp_schema::{DeviceAddr, EventIndex, LaunchIndex};

use super::Timeline;
use crate::engine::{DeviceWatch, EventKind, Triggers};

/// Roughly how much memory is searched for pointers in the time of one step of a launch.
const SEARCHED_BYTES_PER_STEP: u64 = 256;

pub struct Mark {
    pub event: EventIndex,
    /// Its place among the device records.
    pub record: usize,
    pub kind: MarkKind,
}

pub enum MarkKind {
    /// A call to stop at, with its description. It comes before all else of its event.
    Call(String),
    Launch(LaunchIndex),
    /// A launch that left watched memory as it was, or that has no code. [`Timeline::reaches_watch`] decides whether it
    /// must be run.
    QuietLaunch(LaunchIndex),
    /// A copy, a fill or an initial value, in watched device memory.
    Write(isa::Watch),
}

fn addresses(watch: &isa::Watch) -> Range<u64> {
    watch.range.start.0..watch.range.end.0
}

fn touches(changes: &[Pages], watch: &isa::Watch) -> bool {
    let overlaps = |pages: &Pages| {
        pages.start < watch.range.end && watch.range.start.0 < pages.start.0 + pages.contents.len()
    };
    changes.iter().any(overlaps)
}

/// Whether something other than a kernel writes the watched memory.
fn writes(action: &Action, watch: &isa::Watch) -> bool {
    match action {
        Action::Written(changes) | Action::Input(changes) => touches(changes, watch),
        Action::Ran(Operation { work: Work::Copy { to, .. } | Work::Fill(to), .. }) => {
            !to.on_host && to.overlaps(&addresses(watch))
        }
        _ => false,
    }
}

/// The watches for writes to memory that outlives a launch.
fn global_watches(triggers: &Triggers) -> impl Iterator<Item = &isa::Watch> {
    let watches = triggers.device_watches.iter().filter(|it| it.launch.is_none() && it.watch.writes);
    watches.map(|it| &it.watch)
}

/// The marks of `events`, in time order.
pub fn marks(timeline: &Timeline, triggers: &Triggers, events: RangeInclusive<EventIndex>) -> Vec<Mark> {
    let mut marks = launch_marks(timeline, triggers, &events);
    if triggers.events.is_empty() && triggers.copy_watches().next().is_none() {
        return marks;
    }
    let records = timeline.log.records();
    let first = records.partition_point(|it| it < *events.start());
    let end = records.partition_point(|it| it <= *events.end());
    for (index, record) in (first..).zip(records.range(first..end)) {
        let mut mark = |kind| marks.push(Mark { event: record.event, record: index, kind });
        if let Some(text) = triggers.stops_at(&record.action) {
            mark(MarkKind::Call(text));
        }
        if let Some(watch) = triggers.copy_watches().find(|watch| writes(&record.action, watch)) {
            mark(MarkKind::Write(watch.clone()));
        }
    }
    marks.sort_by_key(|mark| (mark.event, !matches!(mark.kind, MarkKind::Call(_)), mark.record));
    marks
}

fn launch_marks(timeline: &Timeline, triggers: &Triggers, events: &RangeInclusive<EventIndex>) -> Vec<Mark> {
    let mut marks = Vec::new();
    let mut has_breakpoint = HashMap::new();
    let launches = timeline.log.launches();
    let first = launches.partition_point(|launch| launch.event < *events.start());
    for launch in launches[first..].iter().take_while(|launch| launch.event <= *events.end()) {
        let reaches = || triggers.device_breakpoints.iter().any(|&pc| timeline.modules.may_reach(launch, pc));
        // Without code, only the watched bytes themselves can tell.
        let has_only_boundaries = launch.snapshots && timeline.modules.get(launch.module).is_err();
        let may_change =
            |watch: &isa::Watch| !has_only_boundaries && timeline.log.may_change(launch, &watch.range);
        let kind = if launch.end.is_abnormal()
            || global_watches(triggers).any(may_change)
            || is_watched(triggers, launch)
            || triggers.wants(EventKind::Launch, &launch.name)
            || *has_breakpoint.entry((launch.module, &launch.symbol)).or_insert_with(reaches)
        {
            MarkKind::Launch(launch.index)
        } else if global_watches(triggers).next().is_some() {
            MarkKind::QuietLaunch(launch.index)
        } else {
            continue;
        };
        marks.push(Mark { event: launch.event, record: launch.record, kind });
    }
    marks
}

/// Whether a launch has a watch that its snapshots cannot settle. They show changes to global memory, but not reads,
/// nor shared and local memory.
fn is_watched(triggers: &Triggers, record: &LaunchRecord) -> bool {
    triggers.device_watches.iter().any(|it| it.launch.map_or(it.watch.reads, |only| only == record.index))
}

/// Whether a host watchpoint fired at `event` only because the runtime handed over what a kernel had written.
pub fn is_handover(log: &DeviceLog, triggers: &Triggers, watch: usize, event: EventIndex) -> bool {
    let range = &triggers.host_watches[watch].range;
    let range = DeviceAddr(range.start.0)..DeviceAddr(range.end.0);
    let is_twin = |it: &DeviceWatch| it.kernels_only && it.watch.range == range;
    let is_kernel = |it: &Write| matches!(it.writer, Writer::Launch(_));
    let of_call = || log.records_before(event)..log.records_before(EventIndex(event.0 + 1));
    triggers.device_watches.iter().any(is_twin)
        && log.writes(range.clone(), of_call()).last().is_some_and(is_kernel)
}

impl Timeline {
    /// How a launch that cannot be looked into changes watched bytes, in words. `None` if it leaves them as they were.
    pub(super) fn watched_change(&self, launch: &LaunchRecord, triggers: &Triggers) -> Option<&'static str> {
        let watches: Vec<_> =
            global_watches(triggers).filter(|it| self.log.may_change(launch, &it.range)).collect();
        if watches.is_empty() {
            return None;
        }
        let memories = [self.log.memory_before(launch.index), self.log.memory_after(launch.index)];
        let ([Ok(before), Ok(after)], true) = (memories, launch.snapshots) else {
            return Some("may write it");
        };
        let differs = |watch: &&isa::Watch| {
            let mut pages = (watch.range.start.0..watch.range.end.0).step_by(PAGE_SIZE);
            pages.any(|start| {
                let len = (watch.range.end.0 - start).min(PAGE_SIZE as u64) as usize;
                let mut old = [0; PAGE_SIZE];
                let mut new = [0; PAGE_SIZE];
                before.read_allocated(DeviceAddr(start), &mut old[..len]);
                after.read_allocated(DeviceAddr(start), &mut new[..len]);
                old != new
            })
        };
        if watches.iter().any(differs) { Some("changes it") } else { None }
    }

    /// Whether a launch that changed no watched page has to be run, since it may have stored what was there.
    pub(super) fn reaches_watch(&self, index: LaunchIndex, triggers: &Triggers) -> crate::Result<bool> {
        self.check_interrupt()?;
        let launch = self.log.launch(index)?;
        if let Err(reason) = self.modules.get(launch.module) {
            tracing::debug!("launch {index} is taken not to write what it left unchanged: {reason}");
            return Ok(self.watched_change(launch, triggers).is_some());
        }
        let memory = self.log.memory_before(index)?;
        let watched: Vec<_> =
            global_watches(triggers).filter_map(|watch| memory.allocation_at(watch.range.start)).collect();
        if watched.is_empty() {
            return Ok(false);
        }
        let (words, _) = launch.launch.arguments.as_chunks();
        let pointers = words.iter().map(|word| DeviceAddr(u64::from_le_bytes(*word)));
        if pointers.clone().any(|pointer| watched.iter().any(|allocation| allocation.holds(pointer, 0))) {
            return Ok(true);
        }
        // It is quicker to run a short launch than to search its large buffer for pointers.
        let largest = pointers.filter_map(|pointer| Some(memory.allocation_at(pointer)?.size)).max();
        if launch.steps.is_some_and(|steps| steps.0 < largest.unwrap_or(0) / SEARCHED_BYTES_PER_STEP) {
            return Ok(true);
        }
        // This reads all the memory that the launch can reach.
        Ok(self.log.reachable(index, &memory)?.iter().any(|allocation| watched.contains(allocation)))
    }
}
