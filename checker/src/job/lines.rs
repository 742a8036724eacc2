//! Finds the lines of a job's calls, by replaying the ranks that a finding names.
//!
//! Each rank has a trace of its own, which is opened and replayed only when a finding needs it. The lines also show
//! which call a rank has skipped, where several calls have the same arguments.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use rewarp_analysis::DeviceLog;
use rewarp_analysis::job::{CallIndex, Job, ProcessIndex};
use rewarp_schema::{EventIndex, Trace};

use super::standstill::{self, When};
use crate::Error;
use crate::callers::{Forward, callers};
use crate::finding::{Frame, Note, Site};

/// How many calls back a skipped call is looked for, from the one at which the ranks first disagree.
const LOOKBACK: i64 = 128;

/// A few words on a call of one process.
pub struct Remark {
    pub process: ProcessIndex,
    pub event: EventIndex,
    pub text: String,
}

/// A rank whose main thread is to be shown, where it has no call that could be.
#[derive(PartialEq, Eq)]
pub struct Standstill {
    pub process: ProcessIndex,
    pub rank: u32,
    pub when: When,
}

pub struct Lines<'a> {
    job: &'a Job,
    paths: &'a [PathBuf],
    frames: HashMap<(ProcessIndex, EventIndex), Vec<Frame>>,
}

impl<'a> Lines<'a> {
    pub fn new(job: &'a Job, paths: &'a [PathBuf]) -> Self {
        Self { job, paths, frames: HashMap::new() }
    }

    fn trace_of(&self, process: ProcessIndex) -> Result<Arc<Trace>, Error> {
        Ok(Arc::new(Trace::open(&self.paths[self.job.processes[process].trace])?))
    }

    /// Replays one process, and keeps its backtrace at each of `events`.
    fn replay(&mut self, index: ProcessIndex, events: Vec<EventIndex>) -> Result<(), Error> {
        let log = DeviceLog::open(self.trace_of(index)?, Some(self.job.processes[index].pid))?;
        for (event, caller) in callers(&log, events, Forward::Unwanted)? {
            self.frames.insert((index, event), caller.frames);
        }
        Ok(())
    }

    /// Replays whichever ranks it takes to know the frames of `calls`.
    fn find(&mut self, calls: impl Iterator<Item = (ProcessIndex, EventIndex)>) {
        let mut wanted: BTreeMap<ProcessIndex, Vec<EventIndex>> = BTreeMap::new();
        for (process, event) in calls.filter(|call| !self.frames.contains_key(call)) {
            wanted.entry(process).or_default().push(event);
        }
        for (process, events) in wanted {
            if let Err(error) = self.replay(process, events) {
                tracing::warn!(%error, "a finding lacks the lines of a rank");
            }
        }
    }

    /// The arguments that make `rewarp replay` open this process.
    fn whereabouts(&self, index: ProcessIndex) -> String {
        let process = &self.job.processes[index];
        let path = self.paths[process.trace].display();
        if self.job.processes.iter().filter(|it| it.trace == process.trace).count() > 1 {
            format!("{path} --process {}", process.pid)
        } else {
            path.to_string()
        }
    }

    pub fn notes(&mut self, remarks: &[Remark]) -> Vec<Note> {
        self.find(remarks.iter().map(|it| (it.process, it.event)));
        let note = |Remark { process, event, text }: &Remark| Note {
            text: format!("in {}, {text}", self.whereabouts(*process)),
            position: format!("E{event}"),
            frames: self.frames.get(&(*process, *event)).cloned().unwrap_or_default(),
            is_call: true,
        };
        remarks.iter().map(note).collect()
    }

    pub fn standstill(&self, &Standstill { process, rank, when }: &Standstill) -> Option<Note> {
        let moment = match when {
            When::TraceBegins => "its trace begins, after that call",
            When::JobEnds => "the job ends",
        };
        let text = format!("in {}, rank {rank} is here when {moment}", self.whereabouts(process));
        match self
            .trace_of(process)
            .and_then(|trace| standstill::note(&trace, &self.job.processes[process], when, text))
        {
            Ok(note) => note,
            Err(error) => {
                tracing::warn!(%error, "a finding lacks the place at which a rank stands");
                None
            }
        }
    }

    fn place_of(&self, call: CallIndex) -> (ProcessIndex, EventIndex) {
        (self.job.calls[call].process, self.job.calls[call].collective.called)
    }

    fn users_lines(&self, call: CallIndex) -> Vec<&Site> {
        let frames = self.frames.get(&self.place_of(call)).into_iter().flatten();
        frames.filter(|frame| frame.is_users()).filter_map(|frame| frame.site.as_ref()).collect()
    }

    /// Finds the call that rank `skipper` really left out. A rank that skips one of several equal calls falls out of
    /// step only later, at `shown`. So this walks back for as long as the skipper's source lines are one call ahead
    /// of the other rank's, and returns the earliest call at which their lines differ.
    pub fn first_skipped(&mut self, shown: CallIndex, skipper: u32) -> CallIndex {
        let job = self.job;
        let call = &job.calls[shown];
        let earlier = |rank| {
            Vec::from_iter((1..=LOOKBACK).map_while(|back| job.neighbour(&call.collective, rank, -back)))
        };
        let own = earlier(call.rank());
        let theirs = earlier(skipper);
        let places = Vec::from_iter(own.iter().chain(&theirs).chain([&shown]).map(|&it| self.place_of(it)));
        self.find(places.into_iter());

        let mut skipped = shown;
        let mut later = shown;
        for (own, theirs) in own.into_iter().zip(theirs) {
            if self.users_lines(theirs) != self.users_lines(later) {
                break;
            }
            if self.users_lines(theirs) != self.users_lines(own) {
                skipped = own;
            }
            later = own;
        }
        skipped
    }
}
