//! Finds what a launch reads that nothing before it has written, for a trace that holds that launch alone.

use std::ops::Range;

use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::check::{Checked, Knowledge, Ranges};
use rewarp_api::isa::Stop;
use rewarp_schema::device::{Action, MemoryKind, Operation, Work};
use rewarp_schema::{DeviceAddr, LaunchIndex};

use crate::ahead::Ready;
use crate::device::bytes_of;

/// So many launches are re-executed at most, and so many runs of bytes are kept. The rest counts as written.
const MAX_LAUNCHES: usize = 256;
const MAX_RUNS: usize = 4096;
/// The checks look this far around a read, to tell padding from memory that nothing has touched.
const AROUND: u64 = 512;

fn check(log: &DeviceLog, launch: &LaunchRecord) -> Result<Option<Checked>, LogError> {
    let Some(module) = log.code(launch.module).ok().filter(|_| launch.snapshots) else { return Ok(None) };
    let mut known = Knowledge::default();
    known.written.insert(0..u64::MAX);
    Ok(Ready { launch, module, memory: log.memory_before(launch.index)? }.check(&mut known).ok())
}

/// The bytes of `open` that no copy or fill has written before `launch`, and the first record that bears on them.
fn never_copied(log: &DeviceLog, launch: &LaunchRecord, mut open: Ranges) -> (Ranges, usize) {
    let (mut found, mut since) = (Ranges::default(), launch.record);
    for (at, record) in log.records()[..launch.record].iter().enumerate().rev() {
        let mut settle = |bytes: Range<u64>, is_fresh: bool| {
            for part in open.within(bytes.clone()).filter(|_| is_fresh) {
                found.insert(part);
                since = at;
            }
            open.remove(bytes);
        };
        match &record.action {
            Action::Unwritten(ranges) => {
                ranges.iter().filter(|it| it.start < it.end).for_each(|it| settle(it.start.0..it.end.0, true))
            }
            &Action::Allocated { start, size, kind } => settle(
                start.0..start.0.saturating_add(size),
                kind == MemoryKind::Global && log.trace().event_count() > 0,
            ),
            Action::Ran(Operation { work: Work::Copy { to, .. } | Work::Fill(to), .. }) if !to.on_host => {
                bytes_of(to).iter().for_each(|bytes| settle(bytes, false))
            }
            _ => {}
        }
    }
    (found, since)
}

/// Re-executes earlier launches, the latest first, until each byte that this one uses has a writer.
pub fn unwritten(log: &DeviceLog, index: LaunchIndex) -> Result<Vec<Range<DeviceAddr>>, LogError> {
    let launch = log.launch(index)?;
    let mut around = Ranges::default();
    let Some(Checked { inherited, .. }) = check(log, launch)? else { return Ok(Vec::new()) };
    inherited
        .iter()
        .for_each(|it| around.insert(it.start / AROUND * AROUND..it.end.next_multiple_of(AROUND)));
    let (mut found, since) = never_copied(log, launch, around);
    let earlier = log.launches().iter().rev().filter(|it| (since..launch.record).contains(&it.record));
    for (count, earlier) in earlier.enumerate() {
        if count == MAX_LAUNCHES || found.first_common(&inherited).is_none() {
            return Ok(Vec::new());
        }
        let Some(Checked { touches, stop: Stop::Finished, partial: false, .. }) = check(log, earlier)? else {
            return Ok(Vec::new());
        };
        touches.iter().filter(|it| it.writes).flat_map(|it| it.bytes.iter()).for_each(|it| found.remove(it));
    }
    Ok(found.iter().take(MAX_RUNS).map(|it| DeviceAddr(it.start)..DeviceAddr(it.end)).collect())
}
