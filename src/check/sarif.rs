//! Findings as a SARIF 2.1.0 log.

use rewarp_checker::{Kind, Report, Site};
use serde_json::{Value, json};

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

pub fn log(report: &Report) -> Value {
    let results = report.findings.iter().map(|finding| {
        let mut sites: Vec<_> = finding.sites.iter().collect();
        sites.sort_by_key(|site| site.is_in_library());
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
    });
    let unchecked = report
        .unchecked
        .iter()
        .map(|it| format!("launch {} was not checked in full: {}", it.launch, it.reason));
    let gaps = unchecked
        .chain(report.host_unchecked.iter().map(|reason| format!("the host was not checked: {reason}")));
    let notices: Vec<_> = gaps.map(|text| json!({"level": "warning", "message": {"text": text}})).collect();
    let rules: Vec<_> = Kind::ALL.iter().map(|kind| json!({"id": kind.name()})).collect();
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "rewarp", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [{"executionSuccessful": true, "toolExecutionNotifications": notices}],
            "results": results.collect::<Vec<_>>(),
        }],
    })
}
