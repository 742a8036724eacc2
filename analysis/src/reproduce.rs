//! Turns a fault on a vendor's device into a reproducer: finds the launch, and stores what stepping it needs.
//!
//! A GPU reports a fault late, and its memory is then gone. So at the end of `rewarp record`, the launches that were
//! under way run again one at a time. The one that faults is stored with its inputs, and the trace then opens on any
//! machine.

use std::collections::BTreeSet;
use std::fs::File;

use rewarp_device::cpu::cause_of;
use rewarp_schema::device::{Ending, LaunchEnd};
use rewarp_schema::{DeviceAddr, LaunchIndex, TraceWriter};

use crate::secrets::Searcher;
use crate::store::add_snapshots;
use crate::{DeviceLog, LaunchRecord, LogError};

/// How far before a fault the writers of its inputs are looked for, and how many of them are stored.
const SEARCHED_LAUNCHES: usize = 256;
const MOST_WRITERS: usize = 8;

pub enum Fault<'a> {
    Known {
        launch: &'a LaunchRecord,
        ending: Ending,
    },
    /// Of these launches, none faulted when they ran again.
    Unrepeated {
        first: LaunchIndex,
        last: LaunchIndex,
    },
}

impl DeviceLog {
    /// The fault that stopped a vendor's device, if one did. If the driver did not say which launch that was, the
    /// suspects run again, one at a time.
    pub fn find_fault(&self) -> Result<Option<Fault<'_>>, LogError> {
        let suspects: Vec<_> = self.launches().iter().filter(|launch| launch.is_suspect).collect();
        let (Some(first), Some(last)) = (suspects.first(), suspects.last()) else {
            let is_it =
                |it: &&LaunchRecord| matches!(it.end, LaunchEnd::Faulted { .. }) && it.steps.is_none();
            let known = |launch| Fault::Known { launch, ending: LaunchRecord::ending(launch) };
            return Ok(self.launches().iter().find(is_it).map(known));
        };
        let unrepeated = Fault::Unrepeated { first: first.index, last: last.index };
        let stretch = if last.snapshots { self.stretches.around(first.record + 1) } else { None };
        let Some(stretch) = stretch else {
            return Err(LogError::Unavailable("`--snapshots` left out what they need to run again".into()));
        };
        let Some((record, failure)) =
            self.recomputer().first_fault(self, stretch, first.record..last.record + 1)?
        else {
            return Ok(Some(unrepeated));
        };
        let Some(launch) = suspects.into_iter().find(|launch| launch.record == record) else {
            return Ok(Some(unrepeated));
        };
        let ending = Ending {
            fault: failure.fault().map(cause_of),
            end: LaunchEnd::Faulted { message: failure.message },
        };
        Ok(Some(Fault::Known { launch, ending }))
    }

    /// For each allocation that `launch` can reach, the last launch before it that changed it, unless that is stored.
    fn writers(&self, launch: &LaunchRecord) -> Result<Vec<&LaunchRecord>, LogError> {
        let reach = self.reachable(launch.index, &self.memory_before(launch.index)?)?;
        let earlier = self.launches_among(0..launch.record);
        let mut last_writers = vec![None; reach.len()];
        for (place, candidate) in
            earlier.iter().enumerate().skip(earlier.len().saturating_sub(SEARCHED_LAUNCHES))
        {
            for (allocation, writer) in reach.iter().zip(&mut last_writers) {
                if self.may_change(candidate, &(allocation.start..DeviceAddr(allocation.range().end))) {
                    *writer = Some(place);
                }
            }
        }
        let places: BTreeSet<_> = last_writers.into_iter().flatten().collect();
        let latest = places.iter().skip(places.len().saturating_sub(MOST_WRITERS));
        Ok(latest.map(|&place| &earlier[place]).filter(|writer| !writer.is_stored).collect())
    }
}

/// Writes a copy of the logs' trace that also stores these launches, and those that wrote their inputs.
pub fn write_reproducer(faults: &[(&DeviceLog, &LaunchRecord, Ending)], file: File) -> Result<(), LogError> {
    let Some((log, ..)) = faults.first() else { return Ok(()) };
    let trace = log.trace();
    let mut writer = TraceWriter::new(file, trace.header())?;
    writer.copy_from(trace, |_| {})?;
    let no_secrets = Searcher::new(&[]);
    for (log, launch, ending) in faults {
        for earlier in log.writers(launch)? {
            add_snapshots(log, earlier, earlier.ending(), &no_secrets, &mut writer)?;
        }
        add_snapshots(log, launch, ending.clone(), &no_secrets, &mut writer)?;
    }
    match trace.outcome() {
        Some(outcome) => Ok(writer.finish(outcome)?),
        None => Ok(writer.flush()?),
    }
}
