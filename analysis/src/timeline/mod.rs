//! What a timeline shows, whatever its format.

mod page;
mod perfetto;
mod pictures;
mod ranges;
mod reader;

use std::collections::{BTreeMap, HashMap};

use rewarp_api::check::Counts;
use rewarp_schema::{EventIndex, Trace};
use serde::Serialize;

use self::pictures::{Painter, Picture};
use crate::{Caller, DeviceLog};

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

#[derive(Default, Serialize)]
pub struct Timeline {
    processes: Vec<Process>,
    kernels: BTreeMap<String, Totals>,
    findings: Vec<Finding>,
    /// Why the findings may not be all that there are.
    unchecked: Vec<String>,
    /// When the first trace began, in nanoseconds since 1970.
    #[serde(skip)]
    origin: u64,
}

#[derive(Default, Serialize)]
struct Process {
    name: String,
    /// Host threads and streams, by name.
    tracks: BTreeMap<String, Vec<Slice>>,
    memory: Vec<MemorySample>,
}

/// The device memory in use from `time` on.
#[derive(Serialize)]
struct MemorySample {
    time: f64,
    bytes: u64,
}

/// Times are microseconds since the first trace began.
#[derive(Serialize)]
struct Slice {
    name: String,
    kind: SliceKind,
    start: f64,
    length: f64,
    details: Details,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum SliceKind {
    Call,
    Copy,
    Kernel,
    Error,
    Operator,
    Line,
    Range,
}

/// What a click on a slice shows.
#[derive(Serialize)]
struct Details {
    goto: String,
    #[serde(flatten)]
    facts: serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    findings: Option<String>,
    /// The user's frames at a launch's call, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tensors: Vec<Picture>,
}

impl Details {
    fn new(goto: String, facts: serde_json::Value) -> Self {
        Self { goto, facts, findings: None, stack: Vec::new(), tensors: Vec::new() }
    }
}

#[derive(Default, Serialize)]
struct Totals {
    /// A slice has only this and the short name, since whole names fill pages.
    number: usize,
    short_name: String,
    launches: u64,
    warp_instructions: u64,
    changed_bytes: u64,
    /// These three come from the checks.
    divergent_instructions: Option<u64>,
    loaded_bytes: Option<u64>,
    stored_bytes: Option<u64>,
    microseconds: f64,
}

/// A finding of the checks, as far as a timeline shows it.
#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub message: String,
    /// As `FILE:LINE`.
    pub site: Option<String>,
    pub position: String,
    pub launch: Option<u64>,
}

/// Which launches get pictures of their buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pictures {
    None,
    Stored,
    /// Those too whose memory has to be recomputed.
    All,
}

/// One trace, and what other crates know of it.
pub struct Run<'a> {
    pub name: String,
    pub logs: Vec<DeviceLog>,
    /// Describes the arguments of each launch of a log.
    pub arguments: &'a dyn Fn(&DeviceLog) -> Vec<String>,
    /// For each log, if they are known, the callers of the calls that asked for its launches.
    pub callers: Vec<HashMap<EventIndex, Caller>>,
    pub pictures: Pictures,
    pub findings: Vec<Finding>,
    /// By kernel.
    pub counts: BTreeMap<String, Counts>,
    /// Whether the checks ran, and left a part out.
    pub is_partly_checked: bool,
}

impl Timeline {
    /// An empty timeline that begins with the earliest of `traces`.
    pub fn spanning<'a>(traces: impl IntoIterator<Item = &'a Trace>) -> Self {
        let started = traces.into_iter().map(|trace| trace.header().started).min().unwrap_or(0);
        Self { origin: started.saturating_mul(NANOSECONDS_PER_SECOND), ..Self::default() }
    }

    pub fn add(&mut self, run: Run<'_>) {
        let mut processes = Vec::new();
        let mut callers = run.callers.into_iter();
        for log in &run.logs {
            let faulty = run.findings.iter().filter_map(|finding| finding.launch).collect();
            let sources = reader::Sources {
                log,
                arguments: (run.arguments)(log),
                callers: callers.next().unwrap_or_default(),
                painter: Painter::new(log, run.pictures, faulty),
            };
            let mut process = reader::read(sources, self.origin, &mut self.kernels);
            ranges::add(log, self.origin, &mut process);
            process.name = format!("{}, process {}", run.name, log.pid().unwrap_or_default());
            processes.push(process);
        }
        for finding in &run.findings {
            note_on_slice(&mut processes, finding);
        }
        for (kernel, counts) in run.counts {
            let Some(totals) = self.kernels.get_mut(&kernel) else { continue };
            *totals.divergent_instructions.get_or_insert(0) += counts.divergent;
            *totals.loaded_bytes.get_or_insert(0) += counts.loaded;
            *totals.stored_bytes.get_or_insert(0) += counts.stored;
        }
        if run.is_partly_checked {
            self.unchecked.push(format!("{} was not checked in full; `rewarp check` says why", run.name));
        }
        self.processes.extend(processes);
        self.findings.extend(run.findings);
    }
}

/// Notes a finding on its launch or its call.
fn note_on_slice(processes: &mut [Process], finding: &Finding) {
    let goto = match finding.launch {
        Some(launch) => reader::start_of_launch(launch),
        None => finding.position.clone(),
    };
    let mut slices = processes.iter_mut().flat_map(|process| process.tracks.values_mut().flatten());
    let is_label =
        |slice: &Slice| matches!(slice.kind, SliceKind::Operator | SliceKind::Line | SliceKind::Range);
    let Some(slice) = slices.find(|slice| slice.details.goto == goto && !is_label(slice)) else { return };
    let place = finding.site.as_ref().map(|site| format!(" ({site})")).unwrap_or_default();
    let note = format!("{}: {}{place}", finding.kind, finding.message);
    slice.details.findings = Some(match &slice.details.findings {
        Some(earlier) => format!("{earlier}; {note}"),
        None => note,
    });
}
