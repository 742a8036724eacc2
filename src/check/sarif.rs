//! Formats the report of `rewarp check` as SARIF 2.1.0, which code-scanning services read.

use rewarp_checker::{Finding, Kind, Report, Site};
use serde_json::{Value, json};

use super::text;
use crate::status::Verdict;

fn location(site: &Site) -> Value {
    let escape = |byte: u8| match byte {
        b'/' | b'.' | b'-' | b'_' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let scheme = if site.file.starts_with('/') { "file://" } else { "" };
    let uri = scheme.to_owned() + &site.file.bytes().map(escape).collect::<String>();
    json!({"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": site.line}}})
}

fn result(finding: &Finding) -> Value {
    let mut sites: Vec<_> = finding.sites.iter().collect();
    sites.sort_by_key(|site| site.is_in_toolkit());
    let locations: Vec<_> = sites.into_iter().map(location).collect();
    let (first, others) = locations.split_at(locations.len().min(1));
    json!({
        "ruleId": finding.kind.name(),
        "level": "error",
        "message": {"text": finding.message},
        "locations": first,
        "relatedLocations": others,
        "properties": {"position": finding.position},
    })
}

fn notification(level: &str, text: String) -> Value {
    json!({"level": level, "message": {"text": text}})
}

/// In SARIF, a run with a notification of level `error` has failed, and its results may be incomplete.
fn invocation(report: &Report, verdict: Verdict) -> Value {
    let gaps: Vec<_> = text::gaps(report).into_iter().map(|gap| notification("error", gap)).collect();
    let mut suppressions = Vec::new();
    for suppressed in &report.suppressions {
        let level = if suppressed.builtin { "note" } else { "warning" };
        suppressions.extend(text::suppression(suppressed).map(|line| notification(level, line)));
    }
    json!({
        "executionSuccessful": !report.has_gaps(),
        "toolExecutionNotifications": gaps,
        "toolConfigurationNotifications": suppressions,
        "properties": {"verdict": verdict},
    })
}

pub fn log(report: &Report, verdict: Verdict) -> Value {
    let rules: Vec<_> = Kind::ALL.iter().map(|kind| json!({"id": kind.name()})).collect();
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "rewarp", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [invocation(report, verdict)],
            "results": report.findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}
