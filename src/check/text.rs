//! Prints the report of `rewarp check` for people: each finding with its lines, and then what could not be examined.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use rewarp_checker::{Finding, Frame, Kind, Note, Report, Suppressed};

use crate::text::{printable, short_name};

pub fn print(out: &mut impl Write, report: &Report) -> io::Result<()> {
    for finding in &report.findings {
        print_finding(out, finding)?;
    }
    for line in report.suppressions.iter().filter_map(suppression).chain(gaps(report)) {
        writeln!(out, "{}", printable(&line))?;
    }
    write!(out, "findings: {}; launches checked: {}", report.findings.len(), report.checked)?;
    let left_out = report.filtered + report.suppressed;
    if left_out > 0 {
        write!(out, "; filtered or suppressed: {left_out}")?;
    }
    if !report.unchecked.is_empty() {
        write!(out, "; launches not checked in full: {}", report.unchecked.len())?;
    }
    writeln!(out)
}

/// A line for each thing that could not be examined.
pub fn gaps(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    let mut by_reason = BTreeMap::<&str, Vec<_>>::new();
    for launch in &report.unchecked {
        by_reason.entry(&launch.reason).or_default().push(launch);
    }
    for (reason, launches) in by_reason {
        let first = launches[0];
        let more =
            if launches.len() > 1 { format!(" and {} more", launches.len() - 1) } else { String::new() };
        let kernels = match launches.iter().map(|it| &it.kernel).collect::<HashSet<_>>().len() {
            1 => short_name(&first.kernel),
            count => format!("{count} kernels, first {}", short_name(&first.kernel)),
        };
        lines.push(format!("launch {}{more} ({kernels}) not checked in full: {reason}", first.launch));
    }
    if let Some(reason) = &report.host_unchecked {
        lines.push(format!("the host was not checked in full: {reason}"));
    }
    if let Some(reason) = &report.unfinished {
        lines.push(format!("the rest of the run was not checked: {reason}"));
    }
    lines.extend(report.limits_reached.iter().map(|limit| format!("not checked in full: {limit}")));
    lines
}

/// A line for a suppression whose effect may surprise: a built-in one, or one of the user's that matches nothing.
pub fn suppression(Suppressed { text, line, builtin, hidden }: &Suppressed) -> Option<String> {
    if *builtin {
        Some(format!("findings hidden by the built-in suppression `{text}`: {hidden}"))
    } else if *hidden == 0 {
        Some(format!("the suppression `{text}`, on line {line}, matches nothing"))
    } else {
        None
    }
}

pub fn headline(finding: &Finding) -> String {
    let site = finding.chief_site();
    let place = site.map(|site| format!("{}:{}: ", site.file, site.line)).unwrap_or_default();
    printable(&format!("{place}{}: {}", finding.kind.name(), finding.message))
}

fn print_finding(out: &mut impl Write, finding: &Finding) -> io::Result<()> {
    writeln!(out, "{}", headline(finding))?;
    if let Some(trace) = &finding.trace
        && finding.kind != Kind::Collective
    {
        writeln!(out, "  in {}", printable(trace))?;
    }
    if let Some(threads) = &finding.threads {
        writeln!(out, "  {threads}")?;
    }
    for note in &finding.notes {
        writeln!(out, "  {} (goto {})", printable(&note.text), note.position)?;
        for frame in frames_to_show(note) {
            let site = frame.site.as_ref().map(|site| format!(" at {}:{}", site.file, site.line));
            writeln!(out, "      {}", printable(&format!("{}{}", frame.function, site.unwrap_or_default())))?;
        }
    }
    if finding.occurrences > 1 {
        writeln!(out, "  found {} times; this is one of them", finding.occurrences)?;
    }
    writeln!(out)
}

/// The user's own frames, and the innermost frame where that helps. The toolkit's frames between them are only noise.
fn frames_to_show(note: &Note) -> Vec<&Frame> {
    let mut frames: Vec<_> = note.frames.iter().filter(|frame| frame.is_users()).collect();
    let innermost = note.frames.iter().find(|frame| frame.site.is_some()).or(note.frames.first());
    if let Some(innermost) = innermost
        && !innermost.is_users()
        && (frames.is_empty() || !note.is_call)
    {
        frames.insert(0, innermost);
    }
    frames
}
