//! Merges the reports of a job's traces into one.
//!
//! A mistake that several ranks make at the same lines is reported once, with their occurrences added up.

use crate::{Finding, Report};

/// Whether two findings of different traces are one mistake. Ranks run the same program, so that is common.
fn is_same(one: &Finding, other: &Finding) -> bool {
    let is_alike = one.kind == other.kind && one.sites == other.sites;
    is_alike && one.trace != other.trace && (!one.sites.is_empty() || one.message == other.message)
}

impl Report {
    /// Adds `other` to this report. If there are several traces, `trace` names the one that `other` is about.
    pub(super) fn absorb(&mut self, mut other: Report, trace: Option<String>) {
        if let Some(trace) = &trace {
            let name = |text: &mut String| *text = format!("{trace}: {text}");
            other.limits_reached.extend(other.unfinished.iter().map(ToString::to_string));
            other.limits_reached.iter_mut().chain(&mut other.host_unchecked).for_each(name);
            other.unchecked.iter_mut().for_each(|it| name(&mut it.reason));
        }
        for mut finding in other.findings {
            finding.trace = trace.clone();
            match self.findings.iter_mut().find(|it| is_same(it, &finding)) {
                Some(same) => same.occurrences += finding.occurrences,
                None => self.findings.push(finding),
            }
        }
        for rule in other.suppressions {
            match self.suppressions.iter_mut().find(|it| it.line == rule.line && it.builtin == rule.builtin) {
                Some(same) => same.hidden += rule.hidden,
                None => self.suppressions.push(rule),
            }
        }
        self.checked += other.checked;
        self.filtered += other.filtered;
        self.suppressed += other.suppressed;
        self.unchecked.extend(other.unchecked);
        self.limits_reached.extend(other.limits_reached);
        self.host_unchecked = self.host_unchecked.take().or(other.host_unchecked);
        self.unfinished = self.unfinished.take().or(other.unfinished);
    }
}
