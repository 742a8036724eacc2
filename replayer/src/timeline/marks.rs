//! Finds the launches and runtime calls that a run may have to stop in. It passes the others unexamined.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use rewarp_analysis::{DeviceLog, LaunchRecord, Write, Writer};
use rewarp_api::isa;
use rewarp_schema::device::LaunchEnd;
use rewarp_schema::{DeviceAddr, EventIndex, LaunchIndex};

use super::Timeline;
use crate::engine::{DeviceWatch, EventKind, Triggers};

pub struct Mark {
    pub event: EventIndex,
    pub kind: MarkKind,
}

/// Within one event, marks come in this order.
pub enum MarkKind {
    /// A call to stop at, with its description.
    Call(String),
    Launch(LaunchIndex),
    /// A call that writes watched device memory.
    Write(isa::Watch),
}

/// The marks of `events`, in time order.
pub fn marks(timeline: &Timeline, triggers: &Triggers, events: RangeInclusive<EventIndex>) -> Vec<Mark> {
    let mut marks = calls(timeline, triggers, &events);

    let (mut writes, mut writing) = (Vec::new(), BTreeSet::new());
    for watch in triggers.device_watches.iter().filter(|it| it.launch.is_none() && it.watch.writes) {
        for write in timeline.log.writes(watch.watch.range.clone()) {
            match write.writer {
                Writer::Launch(index) => _ = writing.insert(index),
                _ if watch.for_host => {}
                _ => writes.push(Mark { event: write.event, kind: MarkKind::Write(watch.watch.clone()) }),
            }
        }
    }

    let mut has_breakpoint = HashMap::new();
    let launches = timeline.log.launches();
    let first = launches.partition_point(|launch| launch.event < *events.start());
    for record in launches[first..].iter().take_while(|launch| launch.event <= *events.end()) {
        let reaches = || triggers.device_breakpoints.iter().any(|&pc| timeline.modules.may_reach(record, pc));
        if record.end != LaunchEnd::Finished
            || writing.contains(&record.index)
            || is_watched(triggers, record)
            || triggers.wants(EventKind::Launch, &record.name)
            || *has_breakpoint.entry((record.module, &record.launch.kernel)).or_insert_with(reaches)
        {
            marks.push(Mark { event: record.event, kind: MarkKind::Launch(record.index) });
        }
    }

    marks.extend(writes.into_iter().filter(|mark| events.contains(&mark.event)));
    marks.sort_by_key(|mark| mark.event);
    marks
}

/// Whether a host watchpoint fired at `event` only because the runtime handed over what a kernel had written.
pub fn is_handover(log: &DeviceLog, triggers: &Triggers, watch: usize, event: EventIndex) -> bool {
    let range = &triggers.host_watches[watch].range;
    let range = DeviceAddr(range.start.0)..DeviceAddr(range.end.0);
    let is_twin = |it: &DeviceWatch| it.for_host && it.watch.range == range;
    let is_kernel = |it: &Write| matches!(it.writer, Writer::Launch(_));
    triggers.device_watches.iter().any(is_twin)
        && log.writes(range.clone()).iter().rfind(|it| it.event == event).is_some_and(is_kernel)
}

/// Snapshots tell which launches write global memory, but not which read it or use their own memory.
fn is_watched(triggers: &Triggers, record: &LaunchRecord) -> bool {
    triggers.device_watches.iter().any(|it| it.launch.map_or(it.watch.reads, |only| only == record.index))
}

fn calls(timeline: &Timeline, triggers: &Triggers, events: &RangeInclusive<EventIndex>) -> Vec<Mark> {
    if triggers.events.is_empty() {
        return Vec::new();
    }
    let records = timeline.log.records().iter().filter(|record| events.contains(&record.event));
    records
        .filter_map(|it| Some(Mark { event: it.event, kind: MarkKind::Call(triggers.stops_at(&it.action)?) }))
        .collect()
}
