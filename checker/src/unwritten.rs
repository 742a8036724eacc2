//! Finds what a launch reads that nothing before it has written, for a trace that holds that launch alone.

use std::ops::Range;

use rewarp_api::check::{Checked, Knowledge, Ranges};
use rewarp_api::isa::Stop;
use rewarp_api::{DeviceLog, LaunchRecord, LogError};
use rewarp_schema::device::{Action, MemoryKind, Work};
use rewarp_schema::{DeviceAddr, LaunchIndex};

use crate::ahead::Ready;
use crate::device::{Modules, bytes_of};

/// So many launches are re-executed at most, and so many runs of bytes are kept. The rest counts as written.
const MAX_LAUNCHES: usize = 256;
const MAX_RUNS: usize = 4096;
/// The checks look this far around a read, to tell padding from memory that nothing has touched.
const AROUND: u64 = 512;

fn check(
    log: &DeviceLog,
    modules: &mut Modules<'_>,
    launch: &LaunchRecord,
) -> Result<Option<Checked>, LogError> {
    let Some(module) = modules.get(launch.module).ok().filter(|_| launch.snapshots) else { return Ok(None) };
    let mut known = Knowledge::default();
    known.written.insert(0..u64::MAX);
    Ok(Ready { launch, module, memory: log.memory_before(launch.index)? }.check(&mut known).ok())
}

/// Goes back from the launch until each byte that it uses has a writer. Only launches that can reach one are re-executed.
pub fn unwritten(log: &DeviceLog, index: LaunchIndex) -> Result<Vec<Range<DeviceAddr>>, LogError> {
    let (launch, mut modules) = (log.launch(index)?, Modules::new(log));
    let Some(Checked { inherited: mut used, .. }) = check(log, &mut modules, launch)? else {
        return Ok(Vec::new());
    };
    let (mut open, mut found, mut budget) = (Ranges::default(), Ranges::default(), MAX_LAUNCHES);
    used.iter().for_each(|it| open.insert(it.start / AROUND * AROUND..it.end.next_multiple_of(AROUND)));
    let mut earlier = log.launches().iter().rev().filter(|it| it.index < index);
    for record in log.records()[..launch.record].iter().rev() {
        let mut written = Vec::new();
        match &record.action {
            Action::Unwritten(ranges) => {
                let parts = ranges.iter().flat_map(|it| open.within(it.start.0..it.end.0));
                parts.for_each(|part| found.insert(part));
                break;
            }
            &Action::Allocated { start, size, kind } => {
                let bytes = start.0..start.0.saturating_add(size);
                open.within(bytes.clone())
                    .filter(|_| kind == MemoryKind::Global)
                    .for_each(|it| found.insert(it));
                written.push(bytes);
            }
            Action::Ran(operation) => match &operation.work {
                Work::Copy { to, .. } | Work::Fill(to) if !to.on_host => written.extend(bytes_of(to).iter()),
                Work::Launch(_) if let Some(launch) = earlier.next() => {
                    let reachable = log.reachable(launch.index, &log.memory_before(launch.index)?)?;
                    if launch.snapshots && reachable.iter().all(|it| open.within(it.range()).next().is_none())
                    {
                        continue;
                    }
                    let Some(left) = budget.checked_sub(1) else { break };
                    budget = left;
                    let checked = check(log, &mut modules, launch)?;
                    let Some(Checked { touches, stop: Stop::Finished, partial: false, .. }) = checked else {
                        break;
                    };
                    written.extend(touches.iter().filter(|it| it.writes).flat_map(|it| it.bytes.iter()));
                }
                _ => {}
            },
            _ => {}
        }
        for range in written {
            open.remove(range.clone());
            used.remove(range);
        }
        if used.iter().len() == 0 {
            break;
        }
    }
    Ok(found.iter().take(MAX_RUNS).map(|it| DeviceAddr(it.start)..DeviceAddr(it.end)).collect())
}
