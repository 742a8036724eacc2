//! Finds GPU and CPU-GPU faults in a trace.
//!
//! One pass over the device records re-executes each launch under the software device's checks, and compares
//! what operations touched with the order that the program asked for. If anything needs the host's lines, one
//! replay of the host follows.

mod ahead;
mod buffers;
mod device;
mod finding;
mod host;
mod lockstep;
mod order;
mod strings;
mod symbols;
mod unwritten;
mod wording;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use finding::{Finding, Frame, Note, Site};
use rewarp_analysis::{DeviceLog, LaunchRecord};
use rewarp_api::check::Counts;
pub use rewarp_api::check::Kind;
use rewarp_schema::Trace;
use serde::Serialize;
pub use unwritten::unwritten;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] rewarp_analysis::LogError),
    #[error(transparent)]
    Trace(#[from] rewarp_schema::Error),
    #[error(transparent)]
    Host(#[from] rewarp_host::Error),
}

#[derive(Default, Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// How many launches were checked in full.
    pub checked: u64,
    pub unchecked: Vec<Unchecked>,
    /// Why host races and host lines are missing, if they are.
    pub host_unchecked: Option<String>,
    /// By kernel, for those whose launches were all checked in full.
    #[serde(skip)]
    pub counts: BTreeMap<String, Counts>,
}

/// A launch that was checked only in part, or not at all.
#[derive(Serialize)]
pub struct Unchecked {
    pub launch: u64,
    pub kernel: String,
    pub reason: String,
}

/// Checks the launches that are `wanted`, on all cores. `done` is called as each launch is passed.
pub fn check(
    trace: &Arc<Trace>,
    wanted: &dyn Fn(&LaunchRecord) -> bool,
    done: &mut dyn FnMut(),
) -> Result<Report, Error> {
    let mut report = Report::default();
    for log in DeviceLog::open_all(trace)? {
        let mut pass = device::Pass::new(&log, &mut report, wanted);
        pass.run(done)?;
        let device::Pass { mut drafts, order, mut modules, .. } = pass;
        let calls = match host::replay(&log, &order.windows, &mut drafts) {
            Ok(calls) => calls,
            Err(error) => {
                report.host_unchecked = Some(error.to_string());
                Default::default()
            }
        };
        report.findings.extend(finding::resolve(drafts, &log, &mut modules, &calls));
    }
    // Damage is an error, and no mere reason to leave a launch out.
    if !report.unchecked.is_empty() || report.host_unchecked.is_some() {
        trace.check_integrity()?;
    }
    report.unchecked.iter().for_each(|launch| _ = report.counts.remove(&launch.kernel));
    Ok(report)
}
