//! Finds the bytes that a launch reads and that nothing has written before it.
//!
//! `rewarp extract` copies one launch into a trace of its own, which loses the history of its memory. It stores this
//! answer with the launch, so that `check` still finds reads of unwritten memory there.

use std::ops::Range;

use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::check::{Checked, Knowledge, Ranges};
use rewarp_api::isa::Stop;
use rewarp_schema::device::{Action, Operation, Work};
use rewarp_schema::{DeviceAddr, LaunchIndex};

use crate::contents::{self, Change};
use crate::options::Options;
use crate::reexecution::check_alone;

/// The most launches that are re-executed, and the most runs of bytes that are kept. The rest counts as written.
const MAX_LAUNCHES: usize = 256;
const MAX_RUNS: usize = 4096;
/// The checks look this far around a read, to tell padding from memory that nothing has touched.
const AROUND: u64 = 512;

/// Bytes that no copy or fill has written since their allocation. Only a launch can have written them.
struct NeverCopied {
    bytes: Ranges,
    /// Each run of them, with the index of the record that left it unwritten.
    since: Vec<(usize, Range<u64>)>,
}

/// Looks back from `launch`, until it knows of each byte of `open` whether it is new or has been written.
fn never_copied(log: &DeviceLog, launch: &LaunchRecord, mut open: Ranges) -> NeverCopied {
    let mut found = NeverCopied { bytes: Ranges::default(), since: Vec::new() };
    for (index, record) in log.records().range(0..launch.record).enumerate().rev() {
        let changes = match &record.action {
            Action::Ran(Operation { work: Work::Copy { to, .. } | Work::Fill(to), .. }) if !to.on_host => {
                contents::bytes_of(to).iter().map(|bytes| Change { bytes, is_written: true }).collect()
            }
            _ => contents::direct_changes(&record),
        };
        for change in changes {
            if !change.is_written {
                for part in open.within(change.bytes.clone()) {
                    found.bytes.insert(part.clone());
                    found.since.push((index, part));
                }
            }
            open.remove(change.bytes);
        }
    }
    found
}

/// Returns the bytes around the reads of launch `index` that nothing had written. It re-executes earlier launches, the
/// latest first, until each byte that this launch reads has a writer.
pub fn unwritten(log: &DeviceLog, index: LaunchIndex) -> Result<Vec<Range<DeviceAddr>>, LogError> {
    let options = Options::default();
    let check = |launch| check_alone(log, launch, &options, &mut Knowledge::all_written());
    let launch = log.launch(index)?;
    let Ok(Checked { inherited, .. }) = check(launch)? else { return Ok(Vec::new()) };
    let around = inherited.iter().map(|it| it.start / AROUND * AROUND..it.end.next_multiple_of(AROUND));
    let NeverCopied { mut bytes, since } = never_copied(log, launch, around.collect());
    let earlier = log.launches().iter().rev().filter(|it| it.record < launch.record);
    for (count, earlier) in earlier.enumerate() {
        if bytes.first_common(&inherited).is_none() {
            return Ok(Vec::new());
        }
        // What a launch wrote before the bytes became new does not count.
        let older = since.iter().filter(|(record, _)| *record < earlier.record);
        let writable: Ranges = older.flat_map(|(_, run)| bytes.within(run.clone())).collect();
        if writable.is_empty() {
            break;
        }
        if count < MAX_LAUNCHES
            && let Ok(Checked { touches, stop: Stop::Finished, partial: false, .. }) = check(earlier)?
        {
            for written in touches.iter().filter(|it| it.writes).flat_map(|it| it.bytes.iter()) {
                writable.within(written).for_each(|part| bytes.remove(part));
            }
        } else {
            tracing::info!(
                launch = earlier.index.0,
                "this launch is not followed, so all memory counts as written"
            );
            return Ok(Vec::new());
        }
    }
    Ok(bytes.iter().take(MAX_RUNS).map(|it| DeviceAddr(it.start)..DeviceAddr(it.end)).collect())
}
