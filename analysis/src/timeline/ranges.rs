//! Draws the ranges and marks with which a program has named parts of its run, as NVTX lets it.
//!
//! They get tracks of their own, one for each level of nesting.

use std::collections::{BTreeMap, HashMap};
use std::io;

use rewarp_schema::device::{Action, Stage};
use serde_json::json;

use super::reader::microseconds;
use super::{Details, Output, Slice, SliceKind};
use crate::DeviceLog;

/// Ranges that overlap more deeply than this share the last track.
const MOST_LEVELS: usize = 32;

/// Draws one process's ranges and marks. A range that never ended lasts until `end`.
pub(super) fn draw(log: &DeviceLog, origin: u64, end: f64, output: &mut Output<'_>) -> io::Result<()> {
    // By their ids, each with the name of its tracks.
    let mut ranges = BTreeMap::<u64, (String, Slice)>::new();
    for record in log.records().iter() {
        let Action::Annotated(annotation) = &record.action else { continue };
        let start = microseconds(annotation.time.began.saturating_sub(origin));
        let length = match annotation.stage {
            Stage::Begin => (end - start).max(0.0),
            Stage::Mark | Stage::End => microseconds(annotation.time.nanoseconds),
        };
        let (_, slice) = ranges.entry(annotation.id).or_insert_with(|| {
            let mut facts = json!({});
            if !annotation.domain.is_empty() {
                facts["domain"] = json!(annotation.domain);
            }
            let details = Details::new(format!("E{}", record.event), facts);
            let slice =
                Slice { name: annotation.name.clone(), kind: SliceKind::Range, start, length, details };
            let track =
                if annotation.is_nested { format!("ranges of {}", record.tid) } else { "ranges".into() };
            (track, slice)
        });
        slice.length = length;
    }
    let mut ranges: Vec<_> = ranges.into_values().collect();
    ranges.sort_by(|(_, one), (_, other)| one.start.total_cmp(&other.start));
    let mut track_ends = HashMap::new();
    for (owner, slice) in ranges {
        let name = |level: usize| format!("{owner}, level {level:2}");
        let is_free = |level: &usize| track_ends.get(&name(*level)).is_none_or(|&end| end <= slice.start);
        let track = name((1..MOST_LEVELS).find(is_free).unwrap_or(MOST_LEVELS));
        track_ends.insert(track.clone(), slice.end());
        output.add(&track, slice)?;
    }
    Ok(())
}
