//! The end of `rewarp record` after a fault on a vendor's device: names the launch, and stores it.

use std::path::Path;

use anyhow::Result;
use rewarp_analysis::reproduce::{Fault, write_reproducer};
use rewarp_analysis::{DeviceLog, LaunchRecord};
use rewarp_api::plugin::Backend;
use rewarp_schema::device::{Ending, LaunchEnd};

use crate::text::printable;
use crate::{device, input, output};

/// Finds the launch that faulted, names it, and adds its snapshots to the finished trace at `path`. The trace stays as
/// it is if this fails or is interrupted.
pub fn explain_faults(path: &Path) {
    device::recompute_on(Backend::Vendor);
    if let Err(error) = reproduce(path) {
        eprintln!("rewarp: the launch that faulted is not stored: {}", printable(&format!("{error:#}")));
    }
}

fn reproduce(path: &Path) -> Result<()> {
    let logs = DeviceLog::open_all(&input::open(path)?)?;
    let mut unstored = Vec::new();
    for log in &logs {
        if log.launches().iter().any(|launch| launch.is_suspect && launch.snapshots) {
            eprintln!("rewarp: running the last launches again, one at a time, to find the one that faulted");
        }
        match log.find_fault()? {
            None => {}
            Some(Fault::Unrepeated { first, last }) => eprintln!(
                "rewarp: one of launches {first}-{last} faulted, but the fault did not come again; `rewarp check` may find its cause"
            ),
            Some(Fault::Known { launch, ending }) => {
                eprintln!("rewarp: {}", printable(&describe(log, launch, &ending)));
                if launch.snapshots && !launch.is_stored {
                    unstored.push((log, launch, ending));
                }
            }
        }
    }
    if !unstored.is_empty() {
        output::write(path, true, |file| Ok(write_reproducer(&unstored, file)?))?;
        rewarp_host::remember_own_trace(path);
    }
    Ok(())
}

fn describe(log: &DeviceLog, launch: &LaunchRecord, ending: &Ending) -> String {
    let mut text = format!("launch {} of {}", launch.index, launch.name);
    match rewarp_checker::launch_site(log, launch) {
        Ok(Some(site)) => text += &format!(", from {}:{},", site.file, site.line),
        Ok(None) => tracing::info!("the launch's host code has no lines"),
        Err(error) => tracing::warn!(%error, "the launch's host line is unknown"),
    }
    match &ending.end {
        LaunchEnd::Faulted { message } => format!("{text} faulted: {message}"),
        _ => format!("{text} faulted"),
    }
}
