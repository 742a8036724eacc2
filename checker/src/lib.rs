//! Finds GPU and CPU-GPU faults in a trace.
//!
//! One [pass](pass) over each process's device records re-executes its launches under the software device's checks,
//! and compares what operations touched with the [order](order) that the program asked for. That gives
//! [drafts](draft), which name instructions and events. Replays of the [host](host), in [parts](parts), add its races
//! and its backtraces. Lastly the drafts are [resolved](resolve) to source lines, and merged into findings.

mod backtrace;
mod boundary;
mod buffers;
mod callers;
mod canaries;
mod contents;
mod downloads;
mod draft;
mod error;
mod failures;
mod finding;
mod frames;
mod freed_parts;
mod fresh;
mod hearsay;
mod host;
mod host_races;
mod job;
mod late;
mod launch;
mod leaks;
mod loans;
mod lockstep;
mod masking;
mod options;
mod order;
mod parts;
mod pass;
mod provisos;
mod python;
mod reexecution;
mod report;
mod resolve;
mod roles;
mod savers;
mod scaler;
mod site;
mod stream_races;
mod stream_sums;
mod strings;
mod suppressions;
pub mod timeline;
mod unwritten;
mod users;
mod uses;
mod vigil;
mod windows;
mod wording;

use std::collections::HashMap;
use std::sync::Arc;

pub use callers::launch_operators;
pub use error::Error;
pub use finding::{Finding, Frame, Note, Site};
pub use job::JobCheck;
pub use options::Options;
pub use report::{Report, Unchecked};
use rewarp_analysis::{DeviceLog, Unfinished};
pub use rewarp_api::check::Kind;
use rewarp_schema::Trace;
pub use site::launch_site;
pub use suppressions::{Suppressed, Suppressions};
pub use unwritten::unwritten;

/// Replays the host to settle the questions that the pass over the device records has left open.
fn ask_host(
    log: &DeviceLog,
    options: &Options,
    questions: pass::Questions,
    drafts: &mut draft::Drafts,
) -> Result<(), host::Gap> {
    if options.wants_kind(Kind::Uninitialized) {
        questions.fresh.find_unwritten(log, options, drafts)?;
        questions.downloads.find_reads(log, drafts)?;
    }
    if options.wants_kind(Kind::UseAfterFree) {
        questions.loans.find_dangling(log, drafts)?;
    }
    if options.wants_kind(Kind::HostRace) {
        questions.host_races.finish(log, questions.windows, drafts)?;
    }
    Ok(())
}

/// How far a check has come.
pub enum Progress<'a> {
    /// One more launch has been dealt with, whether or not it could be checked.
    Launch,
    /// A kernel has made a new mistake. The report adds the host's calls and later occurrences.
    Found(&'a Finding),
    /// A process's launches are over, and its host may be replayed.
    Host,
}

/// Runs the pass over one process's device records, and tells of each new finding as soon as its lines are known.
fn pass_launches(
    log: &DeviceLog,
    options: &Options,
    report: &mut Report,
    tell: &mut dyn FnMut(Progress<'_>),
) -> Result<(draft::Drafts, pass::Questions), Error> {
    let no_calls = HashMap::new();
    let mut tally = suppressions::Tally::new(&options.suppressions);
    let mut early = resolve::Resolver::new(log, options, &no_calls, &mut tally);
    Ok(pass::Pass::new(log, options, report).run(&mut |drafts| {
        for draft in drafts {
            if let Some(finding) = early.preview(draft) {
                tell(Progress::Found(finding));
            }
        }
        tell(Progress::Launch);
    })?)
}

/// Checks a trace, on all cores.
pub fn check(
    trace: &Arc<Trace>,
    options: &Options,
    tell: &mut dyn FnMut(Progress<'_>),
) -> Result<Report, Error> {
    check_logs(trace, &DeviceLog::open_all(trace)?, options, tell)
}

/// Like [`check`], for a caller that has opened all of the trace's logs. Those of a long run are large.
pub fn check_logs(
    trace: &Arc<Trace>,
    logs: &[DeviceLog],
    options: &Options,
    tell: &mut dyn FnMut(Progress<'_>),
) -> Result<Report, Error> {
    options.validate(logs)?;
    let mut report = Report { unfinished: Unfinished::of(trace), ..Report::default() };
    let mut tally = suppressions::Tally::new(&options.suppressions);
    for log in logs {
        let (mut drafts, questions) = pass_launches(log, options, &mut report, tell)?;
        tell(Progress::Host);
        if let Err(reason) = ask_host(log, options, questions, &mut drafts) {
            tracing::warn!(%reason, "the host is not checked in full");
            report.host_unchecked = Some(reason.to_string());
        }
        let mut drafts = drafts.finish(options, &mut report);
        for draft in &mut drafts {
            draft.mention_other_launches(log);
        }
        let remarks = drafts.iter().flat_map(|draft| draft.faults.iter().chain(&draft.context));
        let calls = remarks.filter_map(|remark| remark.place.call(log)).collect();
        let calls = callers::callers(log, calls, callers::Forward::Wanted).unwrap_or_else(|error| {
            tracing::warn!(%error, "findings lack the lines of the host's calls");
            Default::default()
        });
        resolve::Resolver::new(log, options, &calls, &mut tally).resolve(drafts, &mut report);
    }
    report.suppressed = tally.total();
    report.suppressions = tally.finish();
    // A gap may come from a damaged trace. That must be an error, and not just a reason to leave a launch out.
    if !report.unchecked.is_empty() || report.host_unchecked.is_some() {
        trace.check_integrity()?;
    }
    report.unchecked.sort_by_key(|it| it.launch);
    for launch in &report.unchecked {
        report.counts.remove(&launch.kernel);
    }
    Ok(report)
}
