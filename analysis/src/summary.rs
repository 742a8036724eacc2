//! Gathers the facts about a trace that `rewarp info` prints.
//!
//! [`Summary`] is serialized as it is for `--json`, so `docs/json.md` describes its fields.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use rewarp_device::peers::Delivery;
use rewarp_host::replay;
use rewarp_schema::device::{Action, LaunchEnd, ModuleRecord};
use rewarp_schema::{Dim3, LaunchIndex, Outcome, Trace};
use serde::{Serialize, Serializer};

use crate::{DeviceLog, LaunchRecord, LogError};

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
    /// The events of the run that lie before the trace's first.
    pub events_dropped: u64,
    /// The places at which replay can start, the trace's own start included.
    pub segments: usize,
    pub files: Vec<String>,
    pub sizes: Sizes,
    pub processes: Vec<Process>,
    /// The extensions of x86-64 that replay needs.
    pub cpu_features: Vec<String>,
    pub devices: Vec<Device>,
    pub errors: Vec<FailedCall>,
    pub launches: Launches,
}

/// A trace's launches. Each is described only when it is asked for, since there may be millions.
pub struct Launches {
    logs: Vec<DeviceLog>,
    /// In the order of their numbers.
    listed: Vec<Listed>,
    /// The operator behind each launch. Only a replay of the host can tell, so the caller fills this in.
    pub operators: HashMap<LaunchIndex, Arc<str>>,
}

pub struct Listed {
    log: u32,
    pub index: LaunchIndex,
    pub is_stored: bool,
    pub needs: Option<Need>,
    /// It did not end well, or stands for a fault that any of the launches from here on may have had.
    pub is_remarkable: bool,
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
    /// Those that the process has in its largest communicator.
    pub ranks: Vec<u32>,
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
    /// The framework's operator that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// Whether its snapshots are stored in the trace.
    pub snapshots: bool,
    /// What recomputes them, if they are not stored and anything can.
    pub needs: Option<Need>,
    /// The warp instructions that it took, if it ran on the software device.
    pub steps: Option<u64>,
    pub end: End,
    pub fault: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Finished,
    Faulted,
    Interrupted,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    /// The software device, or a vendor's.
    Any,
    /// A launch since the keyframe has machine code only.
    Vendor,
}

impl Summary {
    /// Every command line, and the reason for a stop, goes through `censor`.
    pub fn of(trace: &Arc<Trace>, censor: &dyn Fn(&[OsString]) -> Vec<OsString>) -> Result<Self, LogError> {
        let logs = DeviceLog::open_all(trace)?;
        let has_collectives =
            logs.iter().flat_map(DeviceLog::modules).any(|module| module.isa == Delivery::ISA);
        let header = trace.header();
        let sizes = trace.sizes();
        let command = censor(&header.command);
        let mut processes = replay::processes(trace)?;
        for process in &mut processes {
            process.command = censor(&process.command);
        }
        let mut cpu_features: Vec<_> =
            processes.iter().flat_map(|process| process.new_features.clone()).collect();
        cpu_features.sort();
        let outcome = match trace.outcome() {
            Some(Outcome::Failed(reason)) => {
                let reason = censor(&[reason.into()]).join(OsStr::new("")).to_string_lossy().into_owned();
                describe(&Outcome::Failed(reason))
            }
            Some(outcome) => describe(outcome),
            None => "incomplete: the trace was cut short, and replays up to there".into(),
        };
        Ok(Self {
            complete: trace.outcome().is_some(),
            command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            command_line: command_line(&command),
            directory: header.directory.display().to_string(),
            outcome,
            recorder: header.recorder.clone(),
            started: header.started,
            events: trace.event_count(),
            events_dropped: trace.events_dropped(),
            segments: trace.segments().len() + usize::from(trace.opening().is_none()),
            files: trace.files()?.iter().map(|file| file.path.display().to_string()).collect(),
            sizes: Sizes {
                total: sizes.total,
                host_events: sizes.host_events,
                device_records: sizes.device_records,
                data: sizes.chunks,
            },
            processes: processes.into_iter().map(Process::of).collect(),
            cpu_features,
            devices: logs.iter().filter_map(|log| Device::of(log, has_collectives)).collect(),
            errors: failed_calls(&logs),
            launches: Launches::of(logs),
        })
    }
}

/// A command line as it could be typed in a shell.
fn command_line(words: &[OsString]) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "%+,-./:=@_".contains(character);
    let quote = |word: &OsString| {
        let word = word.to_string_lossy();
        if !word.is_empty() && word.chars().all(is_plain) {
            word.into_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Exited(code) => format!("exited with status {code}"),
        Outcome::Signaled(signal) => format!("killed by signal {signal}"),
        Outcome::Failed(reason) => format!("stopped by rewarp: {reason}"),
    }
}

impl Process {
    fn of(process: replay::Process) -> Self {
        Self {
            pid: process.pid.0,
            parent: process.parent.map(|pid| pid.0),
            command: command_line(&process.command),
            outcome: process.outcome.as_ref().map(describe),
            used_runtime: process.used_runtime,
        }
    }
}

impl Device {
    fn of(log: &DeviceLog, has_collectives: bool) -> Option<Self> {
        let device = log.device()?.clone();
        let ranks = if has_collectives { log.ranks.as_slice().to_vec() } else { Vec::new() };
        Some(Self {
            pid: log.pid()?.0,
            runtime: device.runtime,
            backend: device.backend,
            name: device.name,
            ranks,
        })
    }
}

fn failed_calls(logs: &[DeviceLog]) -> Vec<FailedCall> {
    let mut counts = BTreeMap::new();
    for (_, record) in logs.iter().flat_map(|log| log.records().all_landmarks()) {
        if let Action::Failed { function, error } = &record.action {
            *counts.entry((function.clone(), error.clone())).or_default() += 1;
        }
    }
    counts.into_iter().map(|((function, error), count)| FailedCall { function, error, count }).collect()
}

impl Launches {
    fn of(logs: Vec<DeviceLog>) -> Self {
        let mut listed = Vec::new();
        for (place, log) in (0..).zip(&logs) {
            let is_portable = |module: &&ModuleRecord| rewarp_plugins::isa(&module.isa).is_some();
            let portable: HashSet<_> = log.modules().iter().filter(is_portable).map(|it| it.id).collect();
            let mut last_machine_code = None;
            for record in log.launches() {
                if !portable.contains(&record.module) {
                    last_machine_code = Some(record.record);
                }
                let needs = match log.stretches.around(record.record + 1) {
                    _ if record.is_stored || !record.snapshots => None,
                    Some(stretch) if last_machine_code >= Some(stretch.first) => Some(Need::Vendor),
                    _ => Some(Need::Any),
                };
                let is_remarkable = record.end.is_abnormal() || record.is_suspect && record.fault.is_some();
                let LaunchRecord { index, is_stored, .. } = *record;
                listed.push(Listed { log: place, index, is_stored, needs, is_remarkable });
            }
        }
        listed.sort_by_key(|launch| launch.index);
        Self { logs, listed, operators: HashMap::new() }
    }

    pub fn logs(&self) -> &[DeviceLog] {
        &self.logs
    }

    pub fn listed(&self) -> &[Listed] {
        &self.listed
    }

    pub fn describe(&self, listed: &Listed) -> Option<Launch> {
        let record = self.logs[listed.log as usize].launch(listed.index).ok()?;
        let operator = self.operators.get(&listed.index).map(Arc::to_string);
        Some(Launch { operator, ..Launch::of(record, listed.needs) })
    }
}

impl Serialize for Launches {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.listed.iter().filter_map(|listed| self.describe(listed)))
    }
}

impl Launch {
    fn of(record: &LaunchRecord, needs: Option<Need>) -> Self {
        let size = |Dim3 { x, y, z }| [x, y, z];
        let (end, fault) = match &record.end {
            LaunchEnd::Finished => (End::Finished, None),
            LaunchEnd::Faulted { message } => (End::Faulted, Some(message.clone())),
            LaunchEnd::Interrupted => (End::Interrupted, None),
            LaunchEnd::Unknown { reason } => (End::Unknown, Some(reason.clone())),
        };
        let launch = record.launch.decoded();
        Self {
            index: record.index.0,
            operator: None,
            kernel: record.name.to_string(),
            symbol: launch.kernel,
            grid: size(launch.grid),
            block: size(launch.block),
            shared_bytes: launch.dynamic_shared_bytes,
            snapshots: record.is_stored,
            needs,
            steps: record.steps.map(|steps| steps.0),
            end,
            fault,
        }
    }
}
