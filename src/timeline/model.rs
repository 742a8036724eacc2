//! What a timeline shows, whatever its format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use rewarp_analysis::DeviceLog;
use rewarp_checker::Finding;
use rewarp_schema::DeviceRecord;
use rewarp_schema::device::{Action, LaunchEnd, Operation, Region, Span, Work};
use serde::Serialize;
use serde_json::{Value, json};

/// How much of a launch's arguments is shown.
const ARGUMENT_CHARACTERS: usize = 600;

#[derive(Default, Serialize)]
pub struct Timeline {
    pub processes: Vec<Process>,
    pub kernels: BTreeMap<String, Totals>,
    pub findings: Vec<Finding>,
}

#[derive(Default, Serialize)]
pub struct Process {
    pub name: String,
    /// Host threads and streams, by name.
    pub tracks: BTreeMap<String, Vec<Slice>>,
    /// The bytes of device memory in use, from each time on.
    pub memory: Vec<(f64, u64)>,
}

/// Times are microseconds since the first trace began.
#[derive(Serialize)]
pub struct Slice {
    pub name: String,
    pub kind: &'static str,
    pub start: f64,
    pub length: f64,
    pub details: Value,
}

#[derive(Default, Serialize)]
pub struct Totals {
    launches: u64,
    warp_instructions: u64,
    changed_bytes: u64,
    /// These come from `check`.
    divergent_instructions: Option<u64>,
    loaded_bytes: Option<u64>,
    stored_bytes: Option<u64>,
    microseconds: f64,
}

struct Reader<'a> {
    process: Process,
    kernels: &'a mut BTreeMap<String, Totals>,
    origin: u64,
    now: f64,
    buffers: BTreeMap<u64, u64>,
    error: Option<String>,
}

impl Timeline {
    pub fn of(paths: &[PathBuf], check: bool) -> Result<Self> {
        let traces = paths.iter().map(|path| crate::input::open(path)).collect::<Result<Vec<_>>>()?;
        let origin =
            traces.iter().map(|it| it.header().started.saturating_mul(1_000_000_000)).min().unwrap_or(0);
        let mut timeline = Self::default();
        for (path, trace) in paths.iter().zip(&traces) {
            let first = timeline.processes.len();
            for log in DeviceLog::open_all(trace)? {
                let name = format!(
                    "{}, process {}",
                    path.file_name().unwrap_or_default().display(),
                    log.pid().unwrap_or_default()
                );
                let (process, kernels) = (Process { name, ..Process::default() }, &mut timeline.kernels);
                let mut reader =
                    Reader { process, kernels, origin, now: 0.0, buffers: BTreeMap::new(), error: None };
                let mut launches = (0..).zip(rewarp_replayer::launch_arguments(&log));
                log.records().iter().for_each(|record| reader.add(record, &mut launches));
                timeline.processes.push(reader.process);
            }
            if check {
                let report = rewarp_checker::check(trace, &|_| true, &mut || ())?;
                for (kernel, counts) in report.counts {
                    let totals = timeline.kernels.entry(kernel).or_default();
                    *totals.divergent_instructions.get_or_insert(0) += counts.divergent;
                    *totals.loaded_bytes.get_or_insert(0) += counts.loaded;
                    *totals.stored_bytes.get_or_insert(0) += counts.stored;
                }
                timeline.add_findings(first, report.findings);
            }
        }
        Ok(timeline)
    }

    /// Notes each finding on its launch or call, among the processes from `first` on.
    fn add_findings(&mut self, first: usize, findings: Vec<Finding>) {
        for finding in &findings {
            let goto = finding.launch.map_or(finding.position.clone(), |launch| format!("L{launch}:0"));
            let mut slices =
                self.processes[first..].iter_mut().flat_map(|it| it.tracks.values_mut().flatten());
            if let Some(slice) = slices.find(|slice| slice.details["goto"] == goto) {
                let earlier =
                    slice.details["findings"].as_str().map(|it| format!("{it}; ")).unwrap_or_default();
                slice.details["findings"] =
                    json!(format!("{earlier}{}: {}", finding.kind.name(), finding.message));
            }
        }
        self.findings.extend(findings);
    }
}

fn bytes_of(region: &Region) -> u64 {
    region.width.saturating_mul(region.rows).saturating_mul(region.slices)
}

impl Reader<'_> {
    fn add(&mut self, record: &DeviceRecord, launches: &mut dyn Iterator<Item = (u64, String)>) {
        let goto = format!("E{}", record.event);
        let used = self.process.memory.last().map_or(0, |&(_, bytes)| bytes);
        match &record.action {
            Action::Allocated { start, size, .. } => {
                self.buffers.insert(start.0, *size);
                self.process.memory.push((self.now, used.saturating_add(*size)));
            }
            Action::Freed(start) => {
                self.process
                    .memory
                    .push((self.now, used.saturating_sub(self.buffers.remove(&start.0).unwrap_or(0))));
            }
            Action::Failed { error, .. } => self.error = Some(error.clone()),
            Action::Called { function, time } => {
                let (kind, details) = match self.error.take() {
                    Some(error) => ("error", json!({"goto": goto, "error": error})),
                    None => ("call", json!({"goto": goto})),
                };
                self.slice(format!("host thread {}", record.tid), function, kind, *time, details);
            }
            Action::Ran(operation) => self.operation(operation, goto, launches),
            _ => {}
        }
    }

    fn slice(&mut self, track: String, name: &str, kind: &'static str, time: Span, details: Value) {
        let (start, length) =
            (time.began.saturating_sub(self.origin) as f64 / 1e3, time.nanoseconds as f64 / 1e3);
        self.now = start + length;
        if self.process.tracks.is_empty() {
            self.process.memory.iter_mut().for_each(|sample| sample.0 = start);
        }
        self.process.tracks.entry(track).or_default().push(Slice {
            name: name.into(),
            kind,
            start,
            length,
            details,
        });
    }

    fn operation(
        &mut self,
        operation: &Operation,
        goto: String,
        launches: &mut dyn Iterator<Item = (u64, String)>,
    ) {
        let place = |it: &Region| format!("{} {:#x}", if it.on_host { "host" } else { "device" }, it.start);
        let (name, kind, details) = match &operation.work {
            Work::Marker | Work::Free(_) => return,
            Work::Callback => ("host function", "call", json!({"goto": goto})),
            Work::Copy { from, to } => (
                "copy",
                "copy",
                json!({"goto": goto, "from": place(from), "to": place(to), "bytes": bytes_of(to)}),
            ),
            Work::Fill(to) => ("fill", "copy", json!({"goto": goto, "to": place(to), "bytes": bytes_of(to)})),
            Work::Launch(run) => {
                let ((index, arguments), changed) =
                    (launches.next().unwrap_or_default(), self.changed_buffers(operation));
                let totals = self.kernels.entry(run.name.clone()).or_default();
                totals.launches += 1;
                totals.warp_instructions =
                    totals.warp_instructions.saturating_add(run.steps.unwrap_or_default().0);
                totals.changed_bytes =
                    changed.values().fold(totals.changed_bytes, |sum, &it| sum.saturating_add(it));
                totals.microseconds += operation.time.nanoseconds as f64 / 1e3;
                let changed: Vec<_> = changed
                    .iter()
                    .map(|(start, bytes)| format!("{start:#x} ({bytes} bytes of pages)"))
                    .collect();
                let mut details = json!({
                    "goto": format!("L{index}:0"), "launch": index, "grid": run.grid.to_string(), "block": run.block.to_string(),
                    "arguments": arguments.chars().take(ARGUMENT_CHARACTERS).collect::<String>(), "changed buffers": changed.join(", "), "warp instructions": run.steps.map(|it| it.0),
                });
                if let LaunchEnd::Faulted { message } = &run.end {
                    details["fault"] = json!(message);
                }
                (&*run.name, if run.end == LaunchEnd::Finished { "kernel" } else { "error" }, details)
            }
        };
        self.slice(format!("stream {}", operation.stream), name, kind, operation.time, details);
    }

    /// By each buffer's start, how many of its bytes lie in changed pages.
    fn changed_buffers(&self, operation: &Operation) -> BTreeMap<u64, u64> {
        let mut changed = BTreeMap::new();
        for (from, to) in operation.changes.iter().map(|it| (it.start.0, it.start.0 + it.contents.len())) {
            let buffers =
                self.buffers.range(..to).rev().map(|(&start, &size)| (start, start.saturating_add(size)));
            for (start, end) in buffers.take_while(|&(_, end)| end > from) {
                *changed.entry(start).or_default() += end.min(to).saturating_sub(start.max(from));
            }
        }
        changed
    }
}
