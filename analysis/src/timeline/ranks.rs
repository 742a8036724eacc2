//! Shows how long each rank waited in its collectives, and for whom.
//!
//! Each process gets one more track, with a slice for each collective. The ranks that most often come last are listed
//! as *stragglers*.

use std::collections::{BTreeMap, HashMap};
use std::io;

use serde::Serialize;
use serde_json::json;

use super::reader::microseconds;
use super::{Details, Notes, Output, Slice, SliceKind};
use crate::job::{Clocks, Job, ProcessIndex, Wait, name_ranks};

const TRACK: &str = "collectives";

/// A rank that others have waited for.
#[derive(Serialize)]
pub(super) struct Straggler {
    ranks: String,
    /// The collectives to which it came last.
    times_last: u64,
    /// By how much it came after the last but one, in all.
    microseconds_late: f64,
}

pub(super) struct Ranks {
    pub job: Job,
    pub clocks: Clocks,
    waits: HashMap<ProcessIndex, Vec<Wait>>,
}

impl Ranks {
    pub fn new(job: Job) -> Self {
        let clocks = job.clocks();
        let mut waits = HashMap::<_, Vec<_>>::new();
        for wait in job.waits(&clocks) {
            waits.entry(job.calls[wait.call].process).or_default().push(wait);
        }
        waits.values_mut().for_each(|own| own.sort_by_key(|wait| wait.began));
        Self { job, clocks, waits }
    }

    pub fn name(&self, process: ProcessIndex) -> String {
        name_ranks(self.job.processes[process].ranks.as_slice())
    }

    /// The ranks that others have waited for, the worst first.
    pub fn stragglers(&self) -> Vec<Straggler> {
        // By the straggler's call: the shortest wait of another rank for it.
        let mut lateness = HashMap::new();
        for wait in self.waits.values().flatten().filter(|wait| wait.call != wait.straggler) {
            if self.job.calls[wait.call].collective.signature.pattern.has_buffers() {
                let least = lateness.entry(wait.straggler).or_insert(u64::MAX);
                *least = (wait.complete - wait.began).min(*least);
            }
        }
        let mut by_process = BTreeMap::new();
        for (call, nanoseconds) in lateness {
            let process = self.job.calls[call].process;
            let new = || Straggler { ranks: self.name(process), times_last: 0, microseconds_late: 0.0 };
            let straggler = by_process.entry(process).or_insert_with(new);
            straggler.times_last += 1;
            straggler.microseconds_late += microseconds(nanoseconds);
        }
        let mut all = Vec::from_iter(by_process.into_values());
        all.sort_by(|one, other| other.microseconds_late.total_cmp(&one.microseconds_late));
        all
    }

    /// Draws one process's collectives. `origin` is by the common clock. A collective that never ended lasts until
    /// `end`.
    pub fn draw(
        &self,
        process: ProcessIndex,
        origin: u64,
        end: f64,
        notes: &mut Notes,
        output: &mut Output<'_>,
    ) -> io::Result<()> {
        let time = |nanoseconds: u64| microseconds(nanoseconds.saturating_sub(origin));
        for wait in self.waits.get(&process).into_iter().flatten() {
            let collective = &self.job.calls[wait.call].collective;
            let is_last = wait.straggler == wait.call;
            let straggler = self.name(self.job.calls[wait.straggler].process);
            let (name, kind) = match wait.arrived {
                None => (format!("{} never ended", collective.function), SliceKind::Error),
                Some(_) if is_last => (format!("{} came last", collective.function), SliceKind::Late),
                Some(_) => (format!("{} waits for {straggler}", collective.function), SliceKind::Wait),
            };
            let facts = json!({
                "arguments": collective.signature.to_string(),
                "sequence number": collective.sequence,
                "came last": straggler,
                "microseconds waited": microseconds(wait.complete - wait.began),
            });
            let mut details = Details::new(format!("E{}", collective.called), facts);
            details.findings = notes.remove(&details.goto);
            let start = time(wait.began);
            let length = (wait.arrived.map_or(end, time) - start).max(0.0);
            output.add(TRACK, Slice { name, kind, start, length, details })?;
        }
        Ok(())
    }
}
