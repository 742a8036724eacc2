//! A timeline in the Trace Event Format, which Perfetto opens.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::output::Track;
use super::{Details, Overview, Slice, SliceKind};

/// The format's letters for the kinds of event.
const METADATA: &str = "M";
const COUNTER: &str = "C";
const INSTANT: &str = "i";
const COMPLETE: &str = "X";

#[derive(Serialize)]
struct Complete<'a> {
    ph: &'static str,
    name: &'a str,
    cat: SliceKind,
    pid: usize,
    tid: usize,
    ts: f64,
    dur: f64,
    args: &'a Details,
}

/// Processes and threads share one range of ids there, so processes get the odd ones.
fn pid(process: usize) -> usize {
    2 * process + 1
}

fn tid(track: usize) -> usize {
    2 * track + 2
}

pub(super) fn begin(out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{{\"traceEvents\":[")
}

pub(super) fn slice(out: &mut dyn Write, track: Track, slice: &Slice) -> io::Result<()> {
    let pid = pid(track.process);
    let tid = tid(track.number);
    if let Some(findings) = &slice.details.findings {
        let event = json!({ "ph": INSTANT, "name": findings, "cat": "finding", "pid": pid, "tid": tid, "ts": slice.start });
        writeln!(out, "{event},")?;
    }
    let event = Complete {
        ph: COMPLETE,
        name: &slice.name,
        cat: slice.kind,
        pid,
        tid,
        ts: slice.start,
        dur: slice.length,
        args: &slice.details,
    };
    out.write_all(&serde_json::to_vec(&event)?)
}

/// `is_first` if no event has been written.
pub(super) fn end(out: &mut dyn Write, overview: &Overview, mut is_first: bool) -> io::Result<()> {
    let mut add = |event: Value| {
        let separator = if std::mem::take(&mut is_first) { "" } else { ",\n" };
        write!(out, "{separator}{event}")
    };
    for (place, process) in overview.processes.iter().enumerate() {
        let pid = pid(place);
        add(json!({"ph": METADATA, "name": "process_name", "pid": pid, "args": {"name": process.name}}))?;
        for sample in &process.memory {
            let args = json!({ "bytes": sample.bytes });
            add(
                json!({"ph": COUNTER, "name": "device memory", "pid": pid, "ts": sample.time, "args": args}),
            )?;
        }
        for (name, &number) in &process.tracks {
            let args = json!({ "name": name });
            add(
                json!({"ph": METADATA, "name": "thread_name", "pid": pid, "tid": tid(number), "args": args}),
            )?;
        }
    }
    writeln!(
        out,
        "\n],\"kernels\":{},\"stragglers\":{}}}",
        json!(overview.kernels),
        json!(overview.stragglers)
    )
}
