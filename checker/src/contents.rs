//! Keeps track of which bytes of device memory have been written, and which hold infinities, between launches.
//!
//! Both facts live in a `Knowledge`. A checked launch reads and updates that itself. This file updates it for
//! everything else: allocations, copies, fills and the host's writes.

use std::ops::Range;

use rewarp_api::check::{Knowledge, Ranges};
use rewarp_schema::device::{Action, MemoryKind, Region};
use rewarp_schema::{DeviceAddr, DeviceRecord, EventIndex};

/// A region of more rows than this is taken as one range, with the space between its rows.
const MAX_ROWS: u64 = 1 << 22;

/// Bytes that begin or cease to count as written.
pub struct Change {
    pub bytes: Range<u64>,
    pub is_written: bool,
}

impl Change {
    pub fn apply(self, known: &mut Knowledge) {
        if self.is_written {
            known.written.insert(self.bytes);
        } else {
            known.written.remove(self.bytes);
        }
    }
}

/// The changes that a record makes outside any stream.
pub fn direct_changes(record: &DeviceRecord) -> Vec<Change> {
    match &record.action {
        &Action::Allocated { start, size, kind, .. } => {
            // An extracted launch, or a trace that begins in mid-run, has none of the writes before it.
            let is_from_before = record.event == EventIndex(0);
            // Variables start as zeros, and `fresh.rs` follows what the host shares.
            let is_written = is_from_before || kind != MemoryKind::Global;
            vec![Change { bytes: start.0..start.0.saturating_add(size), is_written }]
        }
        Action::Written(runs) | Action::Input(runs) => {
            let bytes = runs.iter().map(|run| run.start.0..run.start.0.saturating_add(run.contents.len()));
            bytes.map(|bytes| Change { bytes, is_written: true }).collect()
        }
        Action::Unwritten(ranges) => {
            ranges.iter().map(|it| Change { bytes: it.start.0..it.end.0, is_written: false }).collect()
        }
        _ => Vec::new(),
    }
}

/// A region's rows, in order. Returns `None` if it has none, or more than `MAX_ROWS`.
fn rows_of(region: &Region) -> Option<impl Iterator<Item = Range<u64>>> {
    let span = region.span()?;
    if span.is_empty() || region.rows.saturating_mul(region.slices) > MAX_ROWS {
        return None;
    }
    Some((0..region.rows * region.slices).map(|index| {
        let slice = index / region.rows;
        let row = index % region.rows;
        let start = region.start + slice * region.slice_pitch + row * region.row_pitch;
        start..start + region.width
    }))
}

/// The memory that a fill or one side of a copy covers.
pub fn bytes_of(region: &Region) -> Ranges {
    match rows_of(region) {
        Some(rows) => rows.collect(),
        None => region.span().into_iter().collect(),
    }
}

/// Marks a region as written, and forgets the infinities that it held.
pub fn overwrite(known: &mut Knowledge, region: &Region) {
    if region.on_host {
        return;
    }
    for bytes in bytes_of(region).iter() {
        let addresses = DeviceAddr(bytes.start)..DeviceAddr(bytes.end);
        known.infinities.extract_if(addresses, |_, _| true).for_each(drop);
        known.written.insert(bytes);
    }
}

/// Unwritten bytes that a copy takes along.
pub struct Gap {
    pub source: u64,
    pub target: Range<u64>,
}

/// Each row of a copy's source, with the row that it goes to. There are none if that is not known.
pub fn row_pairs(from: &Region, to: &Region) -> impl Iterator<Item = (Range<u64>, Range<u64>)> {
    let rows = if from.width == to.width { rows_of(from).zip(rows_of(to)) } else { None };
    rows.into_iter().flat_map(|(sources, targets)| sources.zip(targets))
}

/// Finds the unwritten bytes in the source of a copy, and where the copy puts them.
pub fn gaps(known: &Knowledge, from: &Region, to: &Region) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if from.span().is_some_and(|span| known.written.covers(span)) {
        return gaps;
    }
    for (source, target) in row_pairs(from, to) {
        let moved = |address: u64| address - source.start + target.start;
        let mut unwritten = Ranges::from_iter([source.clone()]);
        for part in known.written.within(source.clone()) {
            unwritten.remove(part);
        }
        for gap in unwritten.iter() {
            gaps.push(Gap { source: gap.start, target: moved(gap.start)..moved(gap.end) });
        }
    }
    gaps
}

/// A copy within the device takes along what is known of its bytes.
pub fn copy(known: &mut Knowledge, from: &Region, to: &Region) {
    let gaps = gaps(known, from, to);
    let mut infinities = Vec::new();
    for (source, target) in row_pairs(from, to) {
        for (address, spot) in known.infinities_in(source.clone()) {
            infinities.push((DeviceAddr(address.0 - source.start + target.start), spot.clone()));
        }
    }
    overwrite(known, to);
    for gap in gaps {
        known.written.remove(gap.target);
    }
    known.infinities.extend(infinities);
}
