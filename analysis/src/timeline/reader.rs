//! Turns one process's device records into tracks.

use std::collections::BTreeMap;

use rewarp_schema::device::{
    Action, KernelRun, LaunchEnd, LaunchRecipe, Operation, Recipe, Region, Span, Work,
};
use rewarp_schema::{DeviceAddr, DeviceRecord, LaunchIndex};
use serde_json::{Value, json};

use super::{Details, MemorySample, Process, Slice, SliceKind, Totals};
use crate::DeviceLog;

/// How much of a launch's arguments is shown.
const ARGUMENT_CHARACTERS: usize = 600;

struct Reader<'a> {
    process: Process,
    kernels: &'a mut BTreeMap<String, Totals>,
    /// The launches still to come, each with its arguments as text.
    launches: &'a mut dyn Iterator<Item = (LaunchIndex, String)>,
    origin: u64,
    now: f64,
    /// The size of each live buffer.
    buffers: BTreeMap<DeviceAddr, u64>,
    /// The error of the call whose record comes next.
    error: Option<String>,
}

pub(super) fn read(
    log: &DeviceLog,
    arguments: Vec<String>,
    origin: u64,
    kernels: &mut BTreeMap<String, Totals>,
) -> Process {
    let mut reader = Reader {
        process: Process::default(),
        kernels,
        launches: &mut log.launches().iter().map(|launch| launch.index).zip(arguments),
        origin,
        now: 0.0,
        buffers: BTreeMap::new(),
        error: None,
    };
    for record in log.records() {
        reader.add(record);
    }
    reader.process
}

pub(super) fn start_of_launch(launch: u64) -> String {
    format!("L{launch}:0")
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

fn bytes_of(region: &Region) -> u64 {
    region.width.saturating_mul(region.rows).saturating_mul(region.slices)
}

fn place_of(region: &Region) -> String {
    let side = if region.on_host { "host" } else { "device" };
    format!("{side} {:#x}", region.start)
}

fn details(goto: String, facts: Value) -> Details {
    Details { goto, facts, findings: None }
}

impl Reader<'_> {
    fn add(&mut self, record: &DeviceRecord) {
        let goto = format!("E{}", record.event);
        let used = self.process.memory.last().map_or(0, |sample| sample.bytes);
        match &record.action {
            Action::Allocated { start, size, .. } => {
                self.buffers.insert(*start, *size);
                self.process.memory.push(MemorySample { time: self.now, bytes: used.saturating_add(*size) });
            }
            Action::Freed(start) => {
                let size = self.buffers.remove(start).unwrap_or(0);
                self.process.memory.push(MemorySample { time: self.now, bytes: used.saturating_sub(size) });
            }
            Action::Failed { error, .. } => self.error = Some(error.clone()),
            Action::Called { function, time } => {
                let track = format!("host thread {}", record.tid);
                let (kind, facts) = match self.error.take() {
                    Some(error) => (SliceKind::Error, json!({ "error": error })),
                    None => (SliceKind::Call, json!({})),
                };
                self.add_slice(track, function, kind, *time, details(goto, facts));
            }
            Action::Ran(operation) => self.add_operation(operation, goto),
            _ => {}
        }
    }

    fn add_slice(&mut self, track: String, name: &str, kind: SliceKind, time: Span, details: Details) {
        let start = microseconds(time.began.saturating_sub(self.origin));
        let length = microseconds(time.nanoseconds);
        self.now = start + length;
        // Allocations have no times of their own, so the first ones take that of the first slice.
        if self.process.tracks.is_empty() {
            for sample in &mut self.process.memory {
                sample.time = start;
            }
        }
        let slice = Slice { name: name.into(), kind, start, length, details };
        self.process.tracks.entry(track).or_default().push(slice);
    }

    fn add_operation(&mut self, operation: &Operation, goto: String) {
        let track = format!("stream {}", operation.stream);
        let time = operation.time;
        match &operation.work {
            Work::Marker | Work::Allocate(_) | Work::Free(_) => {}
            Work::Callback => {
                self.add_slice(track, "host function", SliceKind::Call, time, details(goto, json!({})))
            }
            Work::Copy { from, to } => {
                let facts = json!({ "from": place_of(from), "to": place_of(to), "bytes": bytes_of(to) });
                self.add_slice(track, "copy", SliceKind::Copy, time, details(goto, facts));
            }
            Work::Fill(to) => {
                let facts = json!({ "to": place_of(to), "bytes": bytes_of(to) });
                self.add_slice(track, "fill", SliceKind::Copy, time, details(goto, facts));
            }
            Work::Launch(run) => {
                let kind = if run.end.is_abnormal() { SliceKind::Error } else { SliceKind::Kernel };
                let details = self.count_launch(operation, run);
                self.add_slice(track, &run.name, kind, time, details);
            }
        }
    }

    fn count_launch(&mut self, operation: &Operation, run: &KernelRun) -> Details {
        let (index, arguments) = self.launches.next().unwrap_or_default();
        let changed = self.changed_buffers(operation);
        let steps = run.steps.map(|steps| steps.0);

        let totals = self.kernels.entry(run.name.clone()).or_default();
        totals.launches += 1;
        totals.warp_instructions = totals.warp_instructions.saturating_add(steps.unwrap_or(0));
        totals.changed_bytes = totals.changed_bytes.saturating_add(changed.values().sum());
        totals.microseconds += microseconds(operation.time.nanoseconds);

        let changed: Vec<String> =
            changed.iter().map(|(start, bytes)| format!("{start} ({bytes} bytes of pages)")).collect();
        let mut facts = json!({
            "launch": index.0,
            "grid": run.grid.to_string(),
            "block": run.block.to_string(),
            "arguments": arguments.chars().take(ARGUMENT_CHARACTERS).collect::<String>(),
            "changed buffers": changed.join(", "),
            "warp instructions": steps,
        });
        if !run.snapshots && changed.is_empty() {
            facts["changed buffers"] = json!("not recorded");
        }
        if let LaunchEnd::Faulted { message } = &run.end {
            facts["fault"] = json!(message);
        }
        details(start_of_launch(index.0), facts)
    }

    /// By each buffer's start, how many of its bytes lie in changed pages.
    fn changed_buffers(&self, operation: &Operation) -> BTreeMap<DeviceAddr, u64> {
        let mut changed = BTreeMap::new();
        let mut runs: Vec<_> =
            operation.changes.iter().map(|it| (it.start.0, it.start.0 + it.contents.len())).collect();
        if let Some(Recipe::Launch(LaunchRecipe { result: Some(result), .. })) = &operation.recipe {
            runs.extend(
                result.changed.iter().filter(|it| it.start < it.end).map(|it| (it.start.0, it.end.0)),
            );
        }
        for (from, to) in runs {
            for (&start, &size) in self.buffers.range(..DeviceAddr(to)).rev() {
                let end = start.0.saturating_add(size);
                if end <= from {
                    break;
                }
                *changed.entry(start).or_default() += end.min(to) - start.0.max(from);
            }
        }
        changed
    }
}
