//! A timeline in the Trace Event Format, which Perfetto opens.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::model::Timeline;

pub fn write(timeline: &Timeline, out: &mut impl Write) -> Result<()> {
    write!(out, "{{\"kernels\":{},\"traceEvents\":[", serde_json::to_string(&timeline.kernels)?)?;
    let mut separator = "";
    let mut emit = |event: Value| write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","));
    // Processes and threads share one range of ids there.
    let mut id = 0;
    for process in &timeline.processes {
        id += 1;
        let pid = id;
        emit(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": process.name}}))?;
        for (time, bytes) in &process.memory {
            emit(
                json!({"ph": "C", "name": "device memory", "pid": pid, "ts": time, "args": {"bytes": bytes}}),
            )?;
        }
        for (track, slices) in &process.tracks {
            id += 1;
            emit(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": id, "args": {"name": track}}))?;
            for it in slices {
                if let Some(findings) = it.details.get("findings") {
                    emit(
                        json!({"ph": "i", "name": findings, "cat": "finding", "pid": pid, "tid": id, "ts": it.start}),
                    )?;
                }
                emit(
                    json!({"ph": "X", "name": it.name, "cat": it.kind, "pid": pid, "tid": id, "ts": it.start, "dur": it.length, "args": it.details}),
                )?;
            }
        }
    }
    Ok(writeln!(out, "\n]}}")?)
}
