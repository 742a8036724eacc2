//! Turns one process's device records into the slices of a timeline.
//!
//! Calls go on the track of their host thread, and operations on that of their stream. On the way, it adds up each
//! kernel's totals and the memory in use.

use std::collections::BTreeMap;
use std::io;

use rewarp_schema::device::{Action, KernelRun, LaunchEnd, Operation, Region, Span, Work};
use rewarp_schema::{DeviceAddr, DeviceRecord, EventIndex};
use rewarp_symbols::{is_python_file, shorten};
use serde_json::json;

use super::pictures::Painter;
use super::{Describer, Details, MemorySample, Notes, Output, Slice, SliceKind, Totals};
use crate::{Callers, DeviceLog, LaunchRecord};

/// How much of a launch's arguments is shown.
const ARGUMENT_CHARACTERS: usize = 600;

/// A log, and what is known of its launches besides.
pub(super) struct Sources<'a> {
    pub log: &'a DeviceLog,
    /// The timeline's start, by the log's clock.
    pub origin: u64,
    pub describer: Describer<'a>,
    pub callers: &'a Callers,
    pub painter: Painter<'a>,
    pub notes: &'a mut Notes,
}

#[derive(Default)]
pub(super) struct Read {
    pub memory: Vec<MemorySample>,
    /// When the last slice ends.
    pub end: f64,
}

struct Reader<'a, 'b> {
    read: Read,
    kernels: &'a mut BTreeMap<String, Totals>,
    sources: Sources<'b>,
    /// What the present record has made, each with its track.
    slices: Vec<(String, Slice)>,
    /// The index of the next launch among the log's launches.
    next_launch: usize,
    /// The end of the latest slice.
    now: Option<f64>,
    /// The size of each live buffer.
    buffers: BTreeMap<DeviceAddr, u64>,
    /// The error of the call whose record comes next.
    error: Option<String>,
}

pub(super) fn read(
    sources: Sources<'_>,
    kernels: &mut BTreeMap<String, Totals>,
    output: &mut Output<'_>,
) -> io::Result<Read> {
    let log = sources.log;
    let mut reader = Reader {
        read: Read::default(),
        kernels,
        sources,
        slices: Vec::new(),
        next_launch: 0,
        now: None,
        buffers: BTreeMap::new(),
        error: None,
    };
    for record in log.records().iter() {
        reader.add(&record);
        for (track, slice) in reader.slices.drain(..) {
            output.add(&track, slice)?;
        }
    }
    Ok(reader.read)
}

pub(super) fn start_of_launch(launch: u64) -> String {
    format!("L{launch}:0")
}

pub(super) fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

fn bytes_of(region: &Region) -> u64 {
    region.width.saturating_mul(region.rows).saturating_mul(region.slices)
}

fn place_of(region: &Region) -> String {
    let side = if region.on_host { "host" } else { "device" };
    format!("{side} {:#x}", region.start)
}

impl Reader<'_, '_> {
    fn add(&mut self, record: &DeviceRecord) {
        let goto = format!("E{}", record.event);
        let used = self.read.memory.last().map_or(0, |sample| sample.bytes);
        let time = self.now.unwrap_or(0.0);
        match &record.action {
            Action::Allocated { start, size, .. } => {
                self.buffers.insert(*start, *size);
                self.read.memory.push(MemorySample { time, bytes: used.saturating_add(*size) });
            }
            Action::Freed(start) => {
                let size = self.buffers.remove(start).unwrap_or(0);
                self.read.memory.push(MemorySample { time, bytes: used.saturating_sub(size) });
            }
            Action::Failed { error, .. } => self.error = Some(error.clone()),
            Action::Called { function, time } => {
                let track = format!("host thread {}", record.tid);
                let (kind, facts) = match self.error.take() {
                    Some(error) => (SliceKind::Error, json!({ "error": error })),
                    None => (SliceKind::Call, json!({})),
                };
                self.add_slice(track, function, kind, *time, Details::new(goto, facts));
                self.add_caller(record.event, *time);
            }
            Action::Ran(operation) => self.add_operation(operation, goto),
            _ => {}
        }
    }

    fn add_slice(&mut self, track: String, name: &str, kind: SliceKind, time: Span, mut details: Details) {
        let start = microseconds(time.began.saturating_sub(self.sources.origin));
        let length = microseconds(time.nanoseconds);
        // Allocations have no times of their own, so the first ones take that of the first slice.
        if self.now.is_none() {
            for sample in &mut self.read.memory {
                sample.time = start;
            }
        }
        self.now = Some(start + length);
        self.read.end = self.read.end.max(start + length);
        details.findings = self.sources.notes.remove(&details.goto);
        self.slices.push((track, Slice { name: name.into(), kind, start, length, details }));
    }

    fn add_operation(&mut self, operation: &Operation, goto: String) {
        let track = format!("stream {}", operation.stream);
        let time = operation.time;
        match &operation.work {
            Work::Marker | Work::Allocate(_) | Work::Free(_) => {}
            Work::Callback => {
                self.add_slice(track, "host function", SliceKind::Call, time, Details::new(goto, json!({})))
            }
            Work::Copy { from, to } => {
                let facts = json!({ "from": place_of(from), "to": place_of(to), "bytes": bytes_of(to) });
                self.add_slice(track, "copy", SliceKind::Copy, time, Details::new(goto, facts));
            }
            Work::Fill(to) => {
                let facts = json!({ "to": place_of(to), "bytes": bytes_of(to) });
                self.add_slice(track, "fill", SliceKind::Copy, time, Details::new(goto, facts));
            }
            Work::Launch(run) => {
                let kind = if run.end.is_abnormal() { SliceKind::Error } else { SliceKind::Kernel };
                let Some(launch) = self.sources.log.launches().get(self.next_launch) else { return };
                // The clone takes the decoded arguments with it, so the log does not keep those of every launch.
                let details = self.count_launch(&launch.clone(), operation, run);
                self.next_launch += 1;
                self.add_slice(track, &shorten(&run.name), kind, time, details);
            }
        }
    }

    /// Gives a call that has asked for a launch its operator, and in a Python program its line.
    fn add_caller(&mut self, call: EventIndex, time: Span) {
        let Some(caller) = self.sources.callers.of(call) else { return };
        let details = || Details {
            stack: caller.frames.clone(),
            ..Details::new(format!("E{call}"), json!({ "forward pass": caller.forward }))
        };
        let start = microseconds(time.began.saturating_sub(self.sources.origin));
        let length = microseconds(time.nanoseconds);
        if let Some(operator) = &caller.operator {
            let slice = Slice {
                name: operator.clone(),
                kind: SliceKind::Operator,
                start,
                length,
                details: details(),
            };
            self.slices.push(("operators".into(), slice));
        }

        let is_python =
            |frame: &&String| frame.rsplit_once(':').is_some_and(|(file, _)| is_python_file(file));
        let Some(line) = caller.frames.iter().find(is_python) else { return };
        let details = Details { facts: json!({}), ..details() };
        let slice = Slice { name: line.clone(), kind: SliceKind::Line, start, length, details };
        self.slices.push(("python lines".into(), slice));
    }

    fn count_launch(&mut self, launch: &LaunchRecord, operation: &Operation, run: &KernelRun) -> Details {
        let changed = self.changed_buffers(launch);
        let steps = run.steps.map(|steps| steps.0);

        let number = self.kernels.len();
        let new = || Totals { number, short_name: shorten(&run.name), ..Totals::default() };
        let totals = self.kernels.entry(run.name.clone()).or_insert_with(new);
        totals.launches += 1;
        totals.warp_instructions = totals.warp_instructions.saturating_add(steps.unwrap_or(0));
        totals.changed_bytes =
            totals.changed_bytes.saturating_add(changed.iter().flat_map(BTreeMap::values).sum());
        totals.microseconds += microseconds(operation.time.nanoseconds);

        let changed = changed.map_or("not recorded".into(), |changed| {
            let each: Vec<_> =
                changed.iter().map(|(start, bytes)| format!("{start} ({bytes} bytes of pages)")).collect();
            each.join(", ")
        });
        let arguments = (self.sources.describer)(launch);
        let mut facts = json!({
            "launch": launch.index.0,
            "kernel": totals.number,
            "grid": run.grid.to_string(),
            "block": run.block.to_string(),
            "arguments": arguments.chars().take(ARGUMENT_CHARACTERS).collect::<String>(),
            "changed buffers": changed,
            "warp instructions": steps,
        });
        if let LaunchEnd::Faulted { message } = &run.end {
            facts["fault"] = json!(message);
        }
        let mut stack = Vec::new();
        if let Some(caller) = self.sources.callers.of(operation.submitted) {
            facts["operator"] = json!(caller.operator);
            facts["forward pass"] = json!(caller.forward);
            stack.clone_from(&caller.frames);
        }
        let tensors = self.sources.painter.paint(launch);
        Details { stack, tensors, ..Details::new(start_of_launch(launch.index.0), facts) }
    }

    /// By each buffer's start, how many of its bytes lie in changed pages.
    fn changed_buffers(&self, launch: &LaunchRecord) -> Option<BTreeMap<DeviceAddr, u64>> {
        let mut changed = BTreeMap::new();
        for pages in self.sources.log.recorded_changes(launch)?.into_iter().filter(|pages| !pages.is_empty())
        {
            for (&start, &size) in self.buffers.range(..pages.end).rev() {
                let end = start.0.saturating_add(size);
                if end <= pages.start.0 {
                    break;
                }
                *changed.entry(start).or_default() += end.min(pages.end.0) - start.0.max(pages.start.0);
            }
        }
        Some(changed)
    }
}
