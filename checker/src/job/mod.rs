//! Checks a job: each trace alone, and then the collectives of all its ranks against each other.
//!
//! `rewarp_analysis::job` matches the ranks' calls and finds the faults. This module drops those that are uncertain,
//! and turns the rest into findings with source lines.

mod lines;
mod merge;
mod standstill;
mod wording;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lines::Lines;
use rewarp_analysis::job::{Absence, Cause, Fault, Job};
use rewarp_api::check::{Circumstances, Kind};
use rewarp_schema::{Outcome, Trace};
use wording::Story;

use crate::finding::{Finding, Identity};
use crate::suppressions::{Candidate, Tally};
use crate::{Error, Options, Report, python};

/// `SIGHUP`, `SIGINT`, `SIGKILL` and `SIGTERM`, with which users and schedulers end a job.
const ENDING_SIGNALS: [i32; 4] = [1, 2, 9, 15];

/// Gathers a job's traces one at a time. None is kept open, so there may be very many.
#[derive(Default)]
pub struct JobCheck {
    job: Job,
    paths: Vec<PathBuf>,
    /// By trace: whether its program ended by itself, and well.
    has_succeeded: Vec<bool>,
    /// Some trace was saved or cut in mid-run, or its program was ended from outside.
    was_stopped: bool,
    reports: Vec<Report>,
}

impl JobCheck {
    /// `report` is what [`crate::check`] has found in the trace alone.
    pub fn add(&mut self, path: &Path, trace: &Arc<Trace>, report: Report) -> Result<(), Error> {
        self.job.add(trace).map_err(rewarp_analysis::LogError::from)?;
        self.paths.push(path.into());
        self.has_succeeded.push(trace.outcome() == Some(&Outcome::Exited(0)));
        self.was_stopped |= match trace.outcome() {
            Some(Outcome::Signaled(signal)) => ENDING_SIGNALS.contains(signal),
            Some(Outcome::Exited(_)) => false,
            Some(Outcome::Failed(_)) | None => true,
        };
        self.reports.push(report);
        Ok(())
    }

    /// Whether a fault is surely the program's mistake. Two harmless cases look like one: a program may end without
    /// waiting for its last collective, and when a healthy job is stopped, some ranks are always a call ahead of
    /// others.
    fn is_certain(&self, fault: &Fault) -> bool {
        let call = &self.job.calls[fault.calls[0]];
        let has_succeeded = self.has_succeeded[self.job.processes[call.process].trace];
        let is_overdue = fault.calls.iter().any(|&call| self.job.calls[call].is_overdue);
        let members = &self.job.communicators[&call.collective.communicator].members;
        let has_left = |absent: &Absence| members[&absent.rank].left.is_some();
        match &fault.cause {
            Cause::Absent(absent) if self.was_stopped => is_overdue || absent.iter().any(has_left),
            Cause::Unanswered if self.was_stopped => is_overdue,
            Cause::Unanswered => call.failure.is_some() || !has_succeeded,
            _ => true,
        }
    }

    /// The findings about collectives.
    pub fn across(&self, options: &Options) -> Report {
        let mut report = Report::default();
        let mut tally = Tally::new(&options.suppressions);
        let mut lines = Lines::new(&self.job, &self.paths);
        for faults in self.job.faults().into_iter().filter(|faults| self.is_certain(&faults[0])) {
            if !options.wants_kind(Kind::Collective) || options.filters_launches() {
                report.filtered += 1;
                continue;
            }
            let finding = self.finding(&faults, &mut lines);
            let candidate = Candidate {
                earlier_kernels: &[],
                kind: finding.kind,
                circumstances: &Circumstances::default(),
                notes: &finding.notes,
                sites: &finding.sites,
                kernel: None,
            };
            if tally.hide(&candidate, &Identity::Message(finding.kind, finding.message.clone())).is_none() {
                report.findings.push(finding);
            }
        }
        report.suppressed = tally.total();
        report.suppressions = tally.finish();
        report
    }

    fn finding(&self, faults: &[Fault], lines: &mut Lines<'_>) -> Finding {
        let Story { message, remarks, standstills } = wording::tell(&self.job, faults, lines);
        let mut notes = lines.notes(&remarks);
        notes.extend(standstills.iter().filter_map(|it| lines.standstill(it)));
        let mut sites = Vec::new();
        for site in notes.iter().filter_map(|note| note.users_site()) {
            if !sites.contains(site) {
                sites.push(site.clone());
            }
        }
        python::add_callers(&mut notes, &mut sites);
        Finding {
            kind: Kind::Collective,
            message,
            position: notes[0].position.clone(),
            trace: Some(self.paths[self.job.processes[remarks[0].process].trace].display().to_string()),
            sites,
            launch: None,
            kernel: None,
            threads: None,
            occurrences: 1,
            notes,
        }
    }

    /// The ranks and their collectives, for a caller that has a further use for them.
    pub fn into_job(self) -> Job {
        self.job
    }

    pub fn finish(mut self, options: &Options) -> Report {
        let mut whole = self.across(options);
        let is_several = self.paths.len() > 1;
        for (path, report) in self.paths.iter().zip(std::mem::take(&mut self.reports)) {
            whole.absorb(report, if is_several { Some(path.display().to_string()) } else { None });
        }
        whole
    }
}
