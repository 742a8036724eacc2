//! `rewarp timeline`: lays one or more traces out in time.
//!
//! Each thread or stream is a *track*, and each call, copy or launch a *slice* on it. A [`Survey`] of all traces
//! comes first, to give them one clock. [`Timeline`] then takes them one at a time, and writes a web page or a file
//! for Perfetto.

mod output;
mod page;
mod perfetto;
mod pictures;
mod ranges;
mod ranks;
mod reader;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use rewarp_api::check::Counts;
use rewarp_schema::Trace;
use serde::Serialize;

pub use self::output::Format;
use self::output::Output;
use self::pictures::{Painter, Picture};
use self::ranks::{Ranks, Straggler};
use crate::job::Job;
use crate::{Callers, DeviceLog, LaunchRecord};

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// A browser opens a page with about so many slices in a few seconds.
const MOST_SLICES_ON_PAGE: u64 = 500_000;

/// What must be known of all the traces before any is drawn.
#[derive(Default)]
pub struct Survey {
    /// When each began, in nanoseconds since 1970 by its own clock.
    starts: Vec<u64>,
    records: u64,
}

pub struct Timeline<'a> {
    output: Output<'a>,
    overview: Overview,
    ranks: Ranks,
    /// When the first trace began, by the common clock.
    origin: u64,
    traces_added: usize,
}

/// Everything but the slices, which are written as they are made. This is written last.
#[derive(Default, Serialize)]
struct Overview {
    processes: Vec<Process>,
    kernels: BTreeMap<String, Totals>,
    stragglers: Vec<Straggler>,
    findings: Vec<Finding>,
    /// What has been left out.
    caveats: Vec<String>,
}

#[derive(Serialize)]
struct Process {
    name: String,
    /// The numbers of its host threads, streams and so on, by name.
    tracks: BTreeMap<String, usize>,
    memory: Vec<MemorySample>,
}

/// The text of the findings that are not yet attached to a slice, by the position of their launch or call.
type Notes = HashMap<String, String>;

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

impl Slice {
    fn end(&self) -> f64 {
        self.start + self.length
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum SliceKind {
    Call,
    Copy,
    Kernel,
    Error,
    Operator,
    Line,
    Range,
    /// A collective, on a rank that waits for another.
    Wait,
    /// A collective, on the rank that comes last.
    Late,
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

/// Puts a launch's arguments in words.
pub type Describer<'a> = Box<dyn FnMut(&LaunchRecord) -> String + 'a>;

/// One trace, and what other crates know of it.
pub struct Run {
    pub name: String,
    pub logs: Vec<DeviceLog>,
    pub describer: fn(&DeviceLog) -> Describer<'_>,
    /// For each log, if they are known, the callers of the calls that asked for its launches.
    pub callers: Vec<Callers>,
    pub pictures: Pictures,
    pub findings: Vec<Finding>,
    /// By kernel.
    pub counts: BTreeMap<String, Counts>,
    /// Whether the checks ran, and left a part out.
    pub is_partly_checked: bool,
}

impl Survey {
    pub fn add(&mut self, trace: &Trace) {
        self.starts.push(trace.header().started.saturating_mul(NANOSECONDS_PER_SECOND));
        self.records += trace.device_record_count();
    }
}

impl<'a> Timeline<'a> {
    /// `job` has been given the same traces as `survey`, in the same order.
    pub fn begin(survey: Survey, job: Job, format: Format, out: &'a mut dyn Write) -> io::Result<Self> {
        let ranks = Ranks::new(job);
        let starts = survey.starts.iter().zip(&ranks.clocks.offsets);
        let origin = starts.map(|(start, &offset)| start.saturating_add_signed(offset)).min().unwrap_or(0);
        let mut overview = Overview { stragglers: ranks.stragglers(), ..Overview::default() };
        let mut grouping = 1;
        if format == Format::Page && survey.records > MOST_SLICES_ON_PAGE {
            grouping = survey.records.div_ceil(MOST_SLICES_ON_PAGE) as usize;
            overview.caveats.push(format!(
                "The run is long, so one bar stands for up to {grouping} with no finding. A .json timeline has each"
            ));
        }
        Ok(Self { output: Output::begin(out, format, grouping)?, overview, ranks, origin, traces_added: 0 })
    }

    /// Runs are added in the order of the survey.
    pub fn add(&mut self, mut run: Run) -> io::Result<()> {
        let mut notes = notes_of(&run.findings);
        let mut callers = std::mem::take(&mut run.callers).into_iter();
        for log in &run.logs {
            self.add_process(&run, log, &callers.next().unwrap_or_default(), &mut notes)?;
        }
        for (kernel, counts) in run.counts {
            let Some(totals) = self.overview.kernels.get_mut(&kernel) else { continue };
            *totals.divergent_instructions.get_or_insert(0) += counts.divergent;
            *totals.loaded_bytes.get_or_insert(0) += counts.loaded;
            *totals.stored_bytes.get_or_insert(0) += counts.stored;
        }
        if run.is_partly_checked {
            let caveat = format!("{} was not checked in full; `rewarp check` says why", run.name);
            self.overview.caveats.push(caveat);
        }
        self.overview.findings.extend(run.findings);
        self.traces_added += 1;
        Ok(())
    }

    fn add_process(
        &mut self,
        run: &Run,
        log: &DeviceLog,
        callers: &Callers,
        notes: &mut Notes,
    ) -> io::Result<()> {
        let pid = log.pid().unwrap_or_default();
        let own_origin = self.origin.saturating_sub_signed(self.ranks.clocks.offsets[self.traces_added]);
        let faulty = run.findings.iter().filter_map(|finding| finding.launch).collect();
        let sources = reader::Sources {
            log,
            origin: own_origin,
            describer: (run.describer)(log),
            callers,
            painter: Painter::new(log, run.pictures, faulty),
            notes,
        };
        let reader::Read { memory, end } =
            reader::read(sources, &mut self.overview.kernels, &mut self.output)?;
        ranges::draw(log, own_origin, end, &mut self.output)?;
        let mut name = format!("{}, process {pid}", run.name);
        if let Some(process) = self.ranks.job.process(self.traces_added, pid) {
            self.ranks.draw(process, self.origin, end, notes, &mut self.output)?;
            name = format!("{}: {name}", self.ranks.name(process));
        }
        self.overview.processes.push(Process { name, tracks: self.output.end_process()?, memory });
        Ok(())
    }

    pub fn end(self) -> io::Result<()> {
        self.output.end(&self.overview)
    }
}

fn notes_of(findings: &[Finding]) -> Notes {
    let mut notes = Notes::new();
    for finding in findings {
        let goto = match finding.launch {
            Some(launch) => reader::start_of_launch(launch),
            None => finding.position.clone(),
        };
        let place = finding.site.as_ref().map(|site| format!(" ({site})")).unwrap_or_default();
        let note = notes.entry(goto).or_default();
        if !note.is_empty() {
            note.push_str("; ");
        }
        note.push_str(&format!("{}: {}{place}", finding.kind, finding.message));
    }
    notes
}
