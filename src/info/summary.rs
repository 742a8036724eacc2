//! The facts that `rewarp info` prints.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rewarp_analysis::{DeviceLog, LaunchRecord};
use rewarp_host::replay;
use rewarp_schema::device::{Action, LaunchEnd};
use rewarp_schema::{Dim3, Outcome, Trace};
use serde::Serialize;

use crate::text::command_line;

#[derive(Serialize)]
pub struct Summary {
    pub complete: bool,
    pub command: Vec<String>,
    #[serde(skip)]
    pub command_line: String,
    pub directory: String,
    pub outcome: String,
    pub recorder: String,
    /// Seconds since 1970.
    pub started: u64,
    pub events: u64,
    pub files: Vec<String>,
    pub sizes: Sizes,
    pub processes: Vec<Process>,
    /// The extensions of x86-64 that replay needs.
    pub cpu_features: Vec<String>,
    pub devices: Vec<Device>,
    pub errors: Vec<FailedCall>,
    pub launches: Vec<Launch>,
}

#[derive(Serialize)]
pub struct Sizes {
    pub total: u64,
    pub host_events: u64,
    pub device_records: u64,
    pub data: u64,
}

#[derive(Serialize)]
pub struct Process {
    pub pid: i32,
    pub parent: Option<i32>,
    pub command: String,
    pub outcome: Option<String>,
    pub used_runtime: bool,
}

#[derive(Serialize)]
pub struct Device {
    pub pid: i32,
    pub runtime: String,
    pub backend: String,
    pub name: String,
}

#[derive(Serialize)]
pub struct FailedCall {
    pub function: String,
    pub error: String,
    pub count: u64,
}

#[derive(Serialize)]
pub struct Launch {
    pub index: u64,
    pub kernel: String,
    pub symbol: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub snapshots: bool,
    /// The warp instructions that it took, if it ran on the software device.
    pub steps: Option<u64>,
    pub end: &'static str,
    pub fault: Option<String>,
}

impl Summary {
    pub fn of(path: &Path) -> Result<Self> {
        let trace = Arc::new(Trace::open(path)?);
        let logs = DeviceLog::open_all(&trace)?;
        let (header, sizes) = (trace.header(), trace.sizes());
        let mut launches: Vec<_> = logs.iter().flat_map(DeviceLog::launches).map(Launch::of).collect();
        launches.sort_by_key(|launch| launch.index);
        let processes = replay::processes(&trace)?;
        let mut cpu_features: Vec<_> = processes.iter().flat_map(|it| it.new_features.clone()).collect();
        cpu_features.sort();
        Ok(Self {
            cpu_features,
            complete: trace.outcome().is_some(),
            command: header.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            command_line: command_line(&header.command),
            directory: header.directory.display().to_string(),
            outcome: trace
                .outcome()
                .map_or("incomplete: the trace was cut short, and replays up to there".into(), describe),
            processes: processes.into_iter().map(Process::of).collect(),
            recorder: header.recorder.clone(),
            started: header.started,
            events: trace.event_count(),
            files: trace.files()?.iter().map(|file| file.path.display().to_string()).collect(),
            sizes: Sizes {
                total: sizes.total,
                host_events: sizes.host_events,
                device_records: sizes.device_records,
                data: sizes.chunks,
            },
            devices: logs.iter().filter_map(Device::of).collect(),
            errors: failed_calls(&logs),
            launches,
        })
    }
}

fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Exited(code) => format!("exited with status {code}"),
        Outcome::Signaled(signal) => format!("killed by signal {signal}"),
        Outcome::Failed(reason) => format!("stopped by rewarp: {reason}"),
    }
}

impl Process {
    fn of(it: replay::Process) -> Self {
        Self {
            pid: it.pid.0,
            parent: it.parent.map(|pid| pid.0),
            command: command_line(&it.command),
            outcome: it.outcome.as_ref().map(describe),
            used_runtime: it.used_runtime,
        }
    }
}

impl Device {
    fn of(log: &DeviceLog) -> Option<Self> {
        let device = log.device()?.clone();
        Some(Self { pid: log.pid()?.0, runtime: device.runtime, backend: device.backend, name: device.name })
    }
}

fn failed_calls(logs: &[DeviceLog]) -> Vec<FailedCall> {
    let mut counts = BTreeMap::new();
    for record in logs.iter().flat_map(DeviceLog::records) {
        if let Action::Failed { function, error } = &record.action {
            *counts.entry((function.clone(), error.clone())).or_default() += 1;
        }
    }
    counts.into_iter().map(|((function, error), count)| FailedCall { function, error, count }).collect()
}

impl Launch {
    fn of(record: &LaunchRecord) -> Self {
        let size = |Dim3 { x, y, z }| [x, y, z];
        let (end, fault) = match &record.end {
            LaunchEnd::Finished => ("finished", None),
            LaunchEnd::Faulted { message } => ("faulted", Some(message.clone())),
            LaunchEnd::Interrupted => ("interrupted", None),
        };
        Self {
            index: record.index.0,
            kernel: record.name.clone(),
            symbol: record.launch.kernel.clone(),
            grid: size(record.launch.grid),
            block: size(record.launch.block),
            shared_bytes: record.launch.dynamic_shared_bytes,
            snapshots: record.snapshots,
            steps: record.steps.map(|it| it.0),
            end,
            fault,
        }
    }
}
