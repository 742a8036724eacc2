//! Prints the report of `rewarp diff` for people: the launches that differ, and some of their differing elements.

use std::io::{self, Write};
use std::path::PathBuf;

use rewarp_analysis::diff::{Call, Divergence, Example, Kind, Report, Unpaired};

use crate::text::{printable, short_name};

/// The most launches that are named, of those that only one run has.
const MOST_UNPAIRED: usize = 5;

pub fn print(out: &mut impl Write, report: &Report, paths: [&PathBuf; 2]) -> io::Result<()> {
    if report.unchecked > 0 {
        writeln!(out, "{} launches have no snapshots, so their memory was not compared", report.unchecked)?;
    }
    for (path, unpaired) in paths.iter().zip(&report.unpaired).filter(|(_, it)| !it.is_empty()) {
        writeln!(out, "only {path:?} has {}", list(unpaired))?;
    }
    for divergence in report.first.iter().chain(&report.later) {
        for line in describe(divergence) {
            writeln!(out, "{}", printable(&line))?;
        }
    }
    if !report.later.is_empty() {
        writeln!(out, "launches that differ: {}; that agree: {}", 1 + report.later.len(), report.compared)?;
    }
    if report.first.as_ref().is_some_and(|first| !first.launches.contains(&None)) {
        return Ok(());
    }
    for (path, unfinished) in paths.iter().zip(&report.unfinished) {
        if let Some(reason) = unfinished {
            writeln!(out, "the end of {path:?} was not compared: {}", printable(&reason.to_string()))?;
        }
    }
    let which = if report.first.is_some() { "launch of both runs" } else { "launch" };
    writeln!(out, "no {which} differs; launches compared: {}", report.compared)
}

fn list(unpaired: &[Unpaired]) -> String {
    let named = unpaired.iter().take(MOST_UNPAIRED);
    let mut parts: Vec<_> =
        named.map(|it| format!("launch {} ({})", it.launch, short_name(&it.kernel))).collect();
    if unpaired.len() > MOST_UNPAIRED {
        parts.push(format!("and {} more", unpaired.len() - MOST_UNPAIRED));
    }
    parts.join(", ")
}

fn call(call: &Option<Call>) -> String {
    call.as_ref().map_or("none".into(), |call| short_name(&call.name) + &call.shape)
}

fn heading(divergence: &Divergence) -> String {
    let [a, b] = &divergence.kernels;
    let elements = match divergence.differences.count {
        1 => "1 element".into(),
        count => format!("{count} elements"),
    };
    let what = match divergence.kind {
        Kind::Launch if a.is_none() => "only the second run has it".into(),
        Kind::Launch if a == b => "the other run gives it another amount of dynamic shared memory".into(),
        Kind::Launch if call(a) == call(b) => {
            "the other run has other template arguments; --json has them".into()
        }
        Kind::Launch => format!("the other run has {}", call(b)),
        Kind::End => "it ends in another way in each run; `rewarp info` says how".into(),
        Kind::Printed => "it prints something else in each run".into(),
        Kind::Inputs => format!("its inputs differ in {elements}"),
        Kind::Outputs if divergence.arguments_differ => {
            format!("its arguments differ, and its outputs in {elements}")
        }
        Kind::Outputs if divergence.boundary_only => format!("its outputs differ in {elements}"),
        Kind::Outputs => format!("its inputs agree, and its outputs differ in {elements}"),
    };
    let number = match divergence.launches {
        [Some(one), Some(other)] if one != other => format!("{one} ({other} in the other run)"),
        _ => divergence.launch.to_string(),
    };
    format!("launch {number}, {}: {what}", call(if a.is_some() { a } else { b }))
}

fn describe(divergence: &Divergence) -> Vec<String> {
    let mut lines = vec![heading(divergence)];
    let caller = &divergence.caller;
    lines.extend(caller.operator.iter().map(|operator| format!("    in {operator}")));
    lines.extend(caller.frames.iter().map(|frame| format!("    from {frame}")));
    lines.extend(caller.forward.iter().map(|frame| format!("    for the forward pass of {frame}")));
    if divergence.boundary_only {
        lines.push(
            "  it is boundary-only, so the buffers that it leaves unchanged count as its inputs".into(),
        );
    }
    if let Some([a, b]) = divergence.arguments.as_ref().filter(|[a, b]| a != b) {
        lines.push(format!("  arguments: ({a}) and ({b})"));
    }
    for (run, line) in ["first", "second"].into_iter().zip(divergence.printed.iter().flatten()) {
        lines.extend(line.iter().map(|line| format!("  only in the {run} run: {line}")));
    }
    let elements = &divergence.differences.elements;
    for in_buffer in elements.chunk_by(|one, next| one.buffer == next.buffer) {
        lines.push(format!("  in {}:", buffer(&in_buffer[0])));
        for example in in_buffer {
            let [a, b] = &example.values;
            let place = example.tensor.clone().unwrap_or(format!("{}[{}]", example.buffer, example.index));
            lines.push(format!("    {place}: {a} and {b}"));
        }
    }
    if let [Some(a), Some(b)] = &divergence.positions
        && !elements.is_empty()
    {
        let verb = if divergence.kind == Kind::Inputs { "read" } else { "written" };
        lines.push(format!("  the first is {verb} at `goto {a}`, and in the other run at `goto {b}`"));
    }
    lines
}

fn buffer(example: &Example) -> String {
    let mut text = example.name.as_ref().map(|name| format!("{name}, ")).unwrap_or_default();
    text += &format!("{} bytes", example.buffer_bytes);
    if let Some(event) = example.allocated {
        let part = if example.is_part { ", in a pool that was" } else { "" };
        let line = example.allocated_by.as_ref().map(|frame| format!(" by {frame}")).unwrap_or_default();
        text += &format!("{part} allocated{line} (goto E{event})");
    }
    text
}
