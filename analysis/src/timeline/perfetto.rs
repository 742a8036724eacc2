//! A timeline in the Trace Event Format, which Perfetto opens.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Slice, Timeline};

/// The format's letters for the kinds of event.
const METADATA: &str = "M";
const COUNTER: &str = "C";
const INSTANT: &str = "i";
const COMPLETE: &str = "X";

struct Events<'a, W> {
    out: &'a mut W,
    is_first: bool,
}

impl<W: Write> Events<'_, W> {
    fn add(&mut self, event: Value) -> io::Result<()> {
        let separator = if self.is_first { "" } else { "," };
        self.is_first = false;
        write!(self.out, "{separator}\n{event}")
    }

    fn add_slice(&mut self, pid: u64, tid: u64, slice: &Slice) -> io::Result<()> {
        if let Some(findings) = &slice.details.findings {
            self.add(json!({
                "ph": INSTANT, "name": findings, "cat": "finding", "pid": pid, "tid": tid, "ts": slice.start,
            }))?;
        }
        self.add(json!({
            "ph": COMPLETE, "name": slice.name, "cat": slice.kind, "pid": pid, "tid": tid,
            "ts": slice.start, "dur": slice.length, "args": slice.details,
        }))
    }
}

impl Timeline {
    pub fn write_perfetto(&self, out: &mut impl Write) -> io::Result<()> {
        write!(out, "{{\"kernels\":{},\"traceEvents\":[", serde_json::to_string(&self.kernels)?)?;
        let mut events = Events { out, is_first: true };
        // Processes and threads share one range of ids there.
        let mut last_id = 0;
        for process in &self.processes {
            last_id += 1;
            let pid = last_id;
            events.add(
                json!({"ph": METADATA, "name": "process_name", "pid": pid, "args": {"name": process.name}}),
            )?;
            for sample in &process.memory {
                let args = json!({ "bytes": sample.bytes });
                events.add(json!({"ph": COUNTER, "name": "device memory", "pid": pid, "ts": sample.time, "args": args}))?;
            }
            for (track, slices) in &process.tracks {
                last_id += 1;
                let tid = last_id;
                let args = json!({ "name": track });
                events.add(
                    json!({"ph": METADATA, "name": "thread_name", "pid": pid, "tid": tid, "args": args}),
                )?;
                for slice in slices {
                    events.add_slice(pid, tid, slice)?;
                }
            }
        }
        writeln!(out, "\n]}}")
    }
}
