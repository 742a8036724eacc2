//! Checks a trace against itself: its checksums, a replay of the host, and a re-execution of every launch.

use std::sync::Arc;

use rewarp_schema::{LaunchIndex, Trace};

use crate::{DeviceLog, Fidelity, LaunchRecord, LogError, NoCode, Unfinished};

pub struct Report {
    pub unfinished: Option<Unfinished>,
    pub host: Host,
    pub launches: Vec<Launch>,
}

pub enum Host {
    Exact,
    /// Replay diverges, as described.
    Differs(String),
    /// It cannot be replayed on this machine, for this reason.
    Unchecked(String),
    /// The trace is an extracted launch.
    Absent,
}

pub struct Launch {
    pub index: LaunchIndex,
    pub kernel: Arc<str>,
    pub fidelity: Fidelity,
}

impl Host {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Differs(_) => "differs",
            Self::Unchecked(_) => "unchecked",
            Self::Absent => "absent",
        }
    }

    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Exact | Self::Absent => None,
            Self::Differs(detail) | Self::Unchecked(detail) => Some(detail),
        }
    }
}

impl Report {
    pub fn differs(&self) -> bool {
        let launch_differs = |launch: &Launch| matches!(launch.fidelity, Fidelity::Differs(_));
        matches!(self.host, Host::Differs(_)) || self.launches.iter().any(launch_differs)
    }

    /// Whether a part of the run could not be examined.
    pub fn has_gaps(&self) -> bool {
        let is_unchecked =
            |launch: &Launch| matches!(launch.fidelity, Fidelity::BoundaryOnly(_) | Fidelity::Unconfirmed(_));
        self.unfinished.is_some()
            || matches!(self.host, Host::Unchecked(_))
            || self.launches.iter().any(is_unchecked)
    }
}

/// `progress` is told how many launches are done, and how many there are.
pub fn verify(trace: &Arc<Trace>, progress: &mut dyn FnMut(u64, u64)) -> Result<Report, LogError> {
    trace.check_integrity()?;
    let host = replay_host(trace)?;
    let logs = DeviceLog::open_all(trace)?;
    let total = logs.iter().map(|log| log.launches().len() as u64).sum();
    let mut launches = Vec::<Launch>::new();
    for log in &logs {
        let mut previous: Option<&LaunchRecord> = None;
        for launch in log.launches() {
            progress(launches.len() as u64, total);
            let is_repeat = previous.is_some_and(|earlier| log.repeats(earlier, launch));
            let fidelity = match launches.last() {
                Some(same) if is_repeat => same.fidelity.clone(),
                _ => re_execute(log, launch)?,
            };
            launches.push(Launch { index: launch.index, kernel: launch.name.clone(), fidelity });
            previous = Some(launch);
        }
    }
    launches.sort_by_key(|launch| launch.index);
    Ok(Report { unfinished: Unfinished::of(trace), host, launches })
}

fn replay_host(trace: &Arc<Trace>) -> Result<Host, LogError> {
    if trace.event_count() == 0 {
        return Ok(Host::Absent);
    }
    match rewarp_host::replay::verify(trace) {
        Ok(()) => Ok(Host::Exact),
        Err(error @ rewarp_host::Error::Diverged { .. }) => Ok(Host::Differs(error.to_string())),
        Err(error @ rewarp_host::Error::Unsupported(_)) => Ok(Host::Unchecked(error.to_string())),
        Err(error) => Err(error.into()),
    }
}

fn re_execute(log: &DeviceLog, launch: &LaunchRecord) -> Result<Fidelity, LogError> {
    match log.code(launch.module) {
        Ok(module) => log.verify(launch.index, module),
        Err(NoCode::Damaged(reason)) => Err(LogError::DamagedModule(reason)),
        Err(reason) => log.without_code(launch.index, reason.to_string()),
    }
}
