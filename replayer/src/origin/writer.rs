//! Goes back to the write that gave some memory its value, through copies and across both targets.
//!
//! This is the `last` command, and one step of `origin`. It runs backward with a watchpoint on the bytes. If the
//! write turns out to be a copy, the search goes on at the copy's source.

use std::collections::HashSet;
use std::sync::Arc;

use rewarp_api::flow::Relation;
use rewarp_api::isa::{self, LaneId};
use rewarp_host::replay as host;
use rewarp_schema::device::{Action, MemoryKind, Operation, Region, Work};
use rewarp_schema::{DeviceAddr, EventIndex, HostAddr, LaunchIndex};

use super::{Bytes, Search};
use crate::engine::{Cause, DeviceWatch, Engine, Process, Triggers};
use crate::position::{AFTER_LAUNCH, Destination, Position};
use crate::target::Side;
use crate::timeline::Time;
use crate::{Error, Result};

/// The last write of some bytes. Each variant says where the search has left the timeline.
pub enum Found {
    /// The timeline is just before an instruction of this lane, or else of the host, that writes the bytes.
    Instruction(Option<LaneId>),
    /// The timeline is at something else that writes them, or may.
    Other(String),
    /// The timeline is at the start of a launch that cannot be looked into, and that changes them or may.
    Boundary(String),
    /// The timeline is at a copy, which took the value from the bytes `from` at time `at`.
    Copy { from: Bytes, at: Time, text: String },
}

/// What one hit of the watchpoint turns out to be.
enum Sighting {
    Write(Found),
    /// What seemed to write the bytes did not. The search goes on before this time.
    Before(Time),
}

fn other(text: &str) -> Sighting {
    Sighting::Write(Found::Other(text.into()))
}

/// The source of `bytes` in a copy from `from` to `to`. It is cut short where their row ends.
fn source_of(from: &Region, to: &Region, bytes: Bytes) -> Option<Bytes> {
    let offset = bytes.start.checked_sub(to.start)?;
    let slice = if to.slices > 1 { offset.checked_div(to.slice_pitch)? } else { 0 };
    let offset = offset - slice * to.slice_pitch;
    let row = if to.rows > 1 { offset.checked_div(to.row_pitch)? } else { 0 };
    let column = offset - row * to.row_pitch;
    if column >= to.width {
        return None;
    }
    let row_start = slice.checked_mul(from.slice_pitch)?.checked_add(row.checked_mul(from.row_pitch)?)?;
    Some(Bytes {
        side: if from.on_host { Side::Cpu } else { Side::Gpu },
        start: from.start.checked_add(row_start)?.checked_add(column)?,
        len: bytes.len.min(to.width - column),
        owner: None,
    })
}

/// Watches for writes to `bytes`. Pinned and managed memory, which `is_mirrored`, is watched on both sides.
fn write_watches(bytes: Bytes, is_mirrored: bool) -> Triggers {
    let end = bytes.start.saturating_add(bytes.len);
    let mut triggers = Triggers::default();
    if bytes.side == Side::Cpu || is_mirrored {
        let range = HostAddr(bytes.start)..HostAddr(end);
        triggers.host_watches.push(host::Watch { range, reads: false, writes: true });
    }
    if bytes.side == Side::Gpu || is_mirrored {
        let (launch, block) = bytes.owner.unzip();
        let range = DeviceAddr(bytes.start)..DeviceAddr(end);
        let watch = isa::Watch { range, block: block.unwrap_or(0), reads: false, writes: true };
        triggers.device_watches.push(DeviceWatch { watch, launch, kernels_only: false });
    }
    triggers
}

impl Search<'_> {
    /// Goes to the last write that is not a copy, and returns it with notes for the user: one for each copy on the way,
    /// the latest first, and then one for each doubt.
    pub fn last_write(&mut self, mut bytes: Bytes) -> Result<(Found, Vec<String>)> {
        let origin = self.timeline.position();
        let mut time = self.timeline.time_at(origin);
        let mut copies = Vec::new();
        loop {
            match self.find(bytes, time)? {
                Some(Found::Copy { from, at, text }) => {
                    copies.push(text);
                    bytes = from;
                    time = at;
                }
                Some(found) => {
                    copies.extend(self.doubts.sentences());
                    return Ok((found, copies));
                }
                None => {
                    self.timeline.go(origin.into())?;
                    copies.push(self.unwritten(bytes));
                    copies.extend(self.doubts.sentences());
                    return Err(Error::refused(copies.join("\n")));
                }
            }
        }
    }

    /// The last write of any of `bytes` before `time`.
    pub(super) fn find(&mut self, bytes: Bytes, mut time: Time) -> Result<Option<Found>> {
        let allocation = self.allocation(bytes, time);
        let end = self.timeline.records_at(time);
        let is_mirrored = allocation.is_some_and(|it| it.is_mirrored);
        let triggers = write_watches(bytes, is_mirrored);
        // Stop at the buffer's allocation, since an earlier buffer may have had the same address.
        let floor = match allocation {
            Some(Allocated { event: EventIndex(event @ 1..), is_mirrored: false }) => Position::Device {
                event: EventIndex(event - 1),
                launch: LaunchIndex(u64::MAX),
                step: AFTER_LAUNCH,
            },
            _ => self.timeline.start(),
        };
        loop {
            let Some(cause) = self.timeline.last_trigger(floor, time, &triggers, None)? else {
                if allocation.is_some() {
                    self.note_passed_launches(bytes, self.timeline.records_at(floor.into())..end);
                }
                return Ok(None);
            };
            let here = self.timeline.position();
            // The index of the first device record after the write.
            let past_write = match (&cause, self.timeline.launch()) {
                (&Cause::CopyWatch { record: Some(record), .. }, _) => record + 1,
                (_, Some(launch)) => launch.record + 1,
                _ => self.timeline.records_at(here.into()),
            };
            let sighting = match (cause, here) {
                (Cause::DeviceWatch(_, lane), _) => {
                    Sighting::Write(Found::Instruction(Some(self.prevailing_lane(bytes, lane))))
                }
                (Cause::CopyWatch { record: Some(record), .. }, _) => {
                    self.in_record(bytes, record, is_mirrored)?
                }
                (Cause::HostWatch(_), Position::Host(now)) if self.timeline.is_runtime_call(now.pc) => {
                    self.in_call(bytes, now.event, is_mirrored)?
                }
                (Cause::HostWatch(_), _) => {
                    Sighting::Write(self.in_memcpy(bytes)?.unwrap_or(Found::Instruction(None)))
                }
                (Cause::Notice(text), _) => Sighting::Write(Found::Boundary(text)),
                // The end of a launch that did not finish.
                _ => Sighting::Before(here.into()),
            };
            match sighting {
                Sighting::Write(found) => {
                    if allocation.is_some() {
                        self.note_passed_launches(bytes, past_write..end);
                    }
                    return Ok(Some(found));
                }
                Sighting::Before(earlier) => time = earlier,
            }
        }
    }

    /// The buffer of the runtime's that holds the bytes at `time`.
    fn allocation(&self, bytes: Bytes, time: Time) -> Option<Allocated> {
        let mut freed = HashSet::new();
        for (_, record) in self.timeline.log().records().landmarks(0..self.timeline.records_at(time)).rev() {
            match record.action {
                Action::Freed(start) => _ = freed.insert(start),
                Action::Allocated { start, size, kind, .. } if bytes.start.wrapping_sub(start.0) < size => {
                    if freed.contains(&start) {
                        return None;
                    }
                    let is_mirrored = matches!(kind, MemoryKind::Pinned | MemoryKind::Managed);
                    return Some(Allocated { event: record.event, is_mirrored });
                }
                _ => {}
            }
        }
        None
    }

    /// Several lanes may store to the bytes in the next instruction. This returns the first whose value is the one
    /// that stays.
    fn prevailing_lane(&self, bytes: Bytes, first: LaneId) -> LaneId {
        let Some(mut execution) = self.timeline.execution().map(|execution| execution.fork()) else {
            return first;
        };
        let assignments = execution.flow().map(|flow| flow.explain(u64::MAX)).unwrap_or_default();
        let prevailing = assignments.iter().find(|it| {
            let stays = it.from.first().is_some_and(|stored| stored.value.starts_with(&it.value));
            it.relation == Relation::Copy && it.to.contains(&bytes.start) && stays
        });
        prevailing.map_or(first, |assignment| assignment.lane)
    }

    /// Finds out why a call of the runtime, at which the timeline is, has written the bytes on the host.
    fn in_call(&mut self, bytes: Bytes, event: EventIndex, is_mirrored: bool) -> Result<Sighting> {
        let range = bytes.start..bytes.start.saturating_add(bytes.len);
        let records = self.timeline.log().records();
        let first = records.partition_point(|it| it < event);
        let end = records.partition_point(|it| it <= event);
        let writer = (first..end).rfind(|&index| match &records.at(index).action {
            Action::Ran(Operation { work: Work::Copy { to, .. } | Work::Fill(to), .. }) => {
                to.on_host && to.overlaps(&range)
            }
            _ => false,
        });
        match writer {
            Some(record) => self.in_record(bytes, record, is_mirrored),
            // The runtime has only brought the host's view up to date. The device's records tell who wrote.
            None if is_mirrored => Ok(Sighting::Before(self.timeline.go_before_record(event, end)?)),
            None => Ok(other("this runtime call writes it")),
        }
    }

    /// Looks at a device record that writes the bytes, or at least their page.
    fn in_record(&mut self, bytes: Bytes, index: usize, is_mirrored: bool) -> Result<Sighting> {
        let records = self.timeline.log().records();
        let record = Arc::unwrap_or_clone(records.at(index));
        let follows_load =
            records.range(0..index).next_back().is_some_and(|it| matches!(it.action, Action::Loaded(_)));
        let mut at = self.timeline.go_before_record(record.event, index)?;
        let operation = match record.action {
            Action::Ran(operation) => operation,
            // A write that directly follows a module's load is an initial value. Any other is the host's own change to
            // pinned or managed memory, which the watch on the host finds.
            _ if follows_load && !is_mirrored => {
                return Ok(other("this call loads the variable with its initial value"));
            }
            _ => return Ok(Sighting::Before(at)),
        };
        // The call that asked for the work says more than the one in which it ran.
        self.timeline.go(Destination::BeforeEvent(operation.submitted))?;
        let Work::Copy { from, to } = operation.work else { return Ok(other("this call fills the memory")) };
        let Some(source) = source_of(&from, &to, bytes) else {
            return Ok(other("a copy of part of the value"));
        };
        // The runtime takes ordinary host memory when the copy is submitted.
        if from.on_host {
            at = self.timeline.position().into();
        }
        let name = if from.on_host { "host" } else { "device" };
        let text = format!(
            "copied from {name} memory at {:#x} by the call at E{}",
            source.start, operation.submitted
        );
        Ok(Sighting::Write(Found::Copy { from: source, at, text }))
    }
}

/// A buffer of the runtime's, with the call that allocated it.
#[derive(Clone, Copy)]
struct Allocated {
    event: EventIndex,
    /// Both sides can write it.
    is_mirrored: bool,
}
