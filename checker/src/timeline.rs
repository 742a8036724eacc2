//! Draws a timeline, with the checker's findings and the launches' callers. `rewarp_analysis::timeline` does the
//! drawing, but cannot depend on this crate to get those two.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarp_analysis::DeviceLog;
use rewarp_analysis::timeline::{self, Describer, Format, Pictures, Run, Survey, Timeline};
use rewarp_schema::Trace;

use crate::callers::{Forward, launch_callers};
use crate::{Error, Finding, JobCheck, Options, Report, check_logs};

/// What a timeline is to show.
pub struct Drawing {
    pub format: Format,
    pub has_findings: bool,
    pub has_stacks: bool,
    pub describer: fn(&DeviceLog) -> Describer<'_>,
    /// Is called with the path of each trace that is incomplete.
    pub warn_of_cut: fn(&Path),
    /// Is called with the error if the launches' stacks cannot be found.
    pub lacks_stacks: fn(&dyn std::error::Error),
}

/// Writes the timeline of `traces` to `out`.
///
/// A job has very many traces, so only one is open at a time. Each is opened twice: first to learn the common clock and
/// the faults across ranks, and then to draw it.
pub fn draw(traces: &[PathBuf], drawing: &Drawing, out: &mut dyn Write) -> Result<(), Error> {
    let mut survey = Survey::default();
    let mut job = JobCheck::default();
    for path in traces {
        let trace = Arc::new(Trace::open(path)?);
        if trace.outcome().is_none() {
            (drawing.warn_of_cut)(path);
        }
        survey.add(&trace);
        job.add(path, &trace, Report::default())?;
    }
    let mut across = Vec::new();
    if drawing.has_findings {
        across = job.across(&Options::default()).findings;
    }
    let mut timeline = Timeline::begin(survey, job.into_job(), drawing.format, out).map_err(Error::Output)?;
    for path in traces {
        let mut run = examine(path, drawing)?;
        let name = Some(path.display().to_string());
        run.findings.extend(across.extract_if(.., |finding| finding.trace == name).map(shown));
        timeline.add(run).map_err(Error::Output)?;
    }
    timeline.end().map_err(Error::Output)
}

fn shown(finding: Finding) -> timeline::Finding {
    timeline::Finding {
        kind: finding.kind.name(),
        site: finding.chief_site().map(|site| format!("{}:{}", site.file, site.line)),
        message: finding.message,
        position: finding.position.to_string(),
        launch: finding.launch,
    }
}

fn examine(path: &Path, drawing: &Drawing) -> Result<Run, Error> {
    let trace = Arc::new(Trace::open(path)?);
    let pictures = match drawing.format {
        Format::Perfetto => Pictures::None,
        Format::Page if drawing.has_findings => Pictures::All,
        Format::Page => Pictures::Stored,
    };
    let logs = DeviceLog::open_all(&trace)?;
    let mut report = Report::default();
    if drawing.has_findings {
        report = check_logs(&trace, &logs, &Options::default(), &mut |_| ())?;
    }
    let mut run = Run {
        name: path.file_name().unwrap_or_default().display().to_string(),
        logs,
        describer: drawing.describer,
        callers: Vec::new(),
        pictures,
        is_partly_checked: report.has_gaps(),
        findings: report.findings.into_iter().map(shown).collect(),
        counts: report.counts,
    };
    if drawing.has_stacks {
        for log in &run.logs {
            let callers =
                launch_callers(log, Forward::Wanted).inspect_err(|error| (drawing.lacks_stacks)(error));
            run.callers.push(callers.unwrap_or_default());
        }
    }
    Ok(run)
}
