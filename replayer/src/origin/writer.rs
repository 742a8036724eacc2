//! Goes back to the write that gave some memory its value, through copies and across both targets.

use rewarp_api::isa;
use rewarp_host::record::trap_at;
use rewarp_host::replay as host;
use rewarp_schema::device::{Action, Operation, Region, Work};
use rewarp_schema::{DeviceAddr, EventIndex, HostAddr, LaunchIndex};

use super::{Bytes, Search};
use crate::engine::{Cause, DeviceWatch, Engine, Process, Triggers};
use crate::position::{AFTER_LAUNCH, Destination, Position};
use crate::stepping::{ThreadWalk, Walk};
use crate::target::Side;
use crate::timeline::Timeline;
use crate::{Error, Result};

pub enum Found {
    /// The timeline is just before the write.
    Write(Cause),
    /// The value was in these bytes at this position.
    Copy(Bytes, Position, String),
    /// The runtime only brought one side's view of shared pages up to date.
    Mirrored(Position),
}

/// The place in `from` of the byte that a copy puts at `address` in `to`.
fn source_of(from: &Region, to: &Region, address: u64) -> Option<u64> {
    let offset = address.checked_sub(to.start)?;
    let slice = offset.checked_div(to.slice_pitch).filter(|_| to.slices > 1).unwrap_or(0);
    let offset = offset - slice * to.slice_pitch;
    let row = offset.checked_div(to.row_pitch).filter(|_| to.rows > 1).unwrap_or(0);
    let within = slice.checked_mul(from.slice_pitch)?.checked_add(row.checked_mul(from.row_pitch)?)?;
    from.start.checked_add(within)?.checked_add(offset - row * to.row_pitch)
}

impl Search<'_> {
    /// Returns why the timeline is at the write, and a line for each copy, the latest first.
    pub fn last_write(&mut self, mut bytes: Bytes) -> Result<(Cause, Vec<String>)> {
        let origin = self.timeline.position();
        let (mut from, mut copies) = (origin, Vec::new());
        loop {
            match self.find(bytes, from)? {
                Some(Found::Write(Cause::Notice(text))) => {
                    return Ok((Cause::Notice(format!("last write: {text}")), copies));
                }
                Some(Found::Write(cause)) => return Ok((cause, copies)),
                Some(Found::Mirrored(position)) => from = position,
                Some(Found::Copy(source, position, text)) => {
                    copies.push(text);
                    (bytes, from) = (source, position);
                }
                None => {
                    self.timeline.go(origin.into())?;
                    copies.push(bytes.unwritten());
                    return Err(Error::refused(copies.join("\n")));
                }
            }
        }
    }

    fn is_mirrored(&self, address: u64, at: Position) -> bool {
        self.timeline
            .log()
            .memory_at(at.event())
            .allocation_at(DeviceAddr(address))
            .is_some_and(|it| it.is_mirrored())
    }

    pub(super) fn find(&mut self, bytes: Bytes, from: Position) -> Result<Option<Found>> {
        let (end, is_mirrored) = (bytes.start.saturating_add(bytes.len), self.is_mirrored(bytes.start, from));
        let mut triggers = Triggers::default();
        if bytes.side == Side::Cpu || is_mirrored {
            triggers.host_watches.push(host::Watch {
                range: HostAddr(bytes.start)..HostAddr(end),
                reads: false,
                writes: true,
            });
        }
        if bytes.side == Side::Gpu || is_mirrored {
            let (launch, block) = bytes.owner.unzip();
            let range = DeviceAddr(bytes.start)..DeviceAddr(end);
            let watch = isa::Watch { range, block: block.unwrap_or(0), reads: false, writes: true };
            triggers.device_watches.push(DeviceWatch { watch, launch, for_host: false });
        }
        let mut cause = self.timeline.backward_to(self.timeline.start(), from, &triggers, None)?;
        // Faults stop a run, but write nothing.
        while matches!(cause, Cause::Fault(_)) {
            cause = self.timeline.backward_to(
                self.timeline.start(),
                self.timeline.position(),
                &triggers,
                None,
            )?;
        }
        let mut code = [0; 7];
        let Position::Host(now) = self.timeline.position() else {
            return Ok((cause != Cause::Arrived).then_some(Found::Write(cause)));
        };
        self.timeline.read(now.pc, &mut code);
        Ok(match cause {
            Cause::Arrived => None,
            _ if trap_at(&code).is_some() => Some(self.in_call(bytes, now.event, is_mirrored)?),
            _ => Some(self.in_memcpy(bytes)?.unwrap_or(Found::Write(cause))),
        })
    }

    /// The timeline is at a runtime call that has written the bytes.
    fn in_call(&mut self, bytes: Bytes, event: EventIndex, is_mirrored: bool) -> Result<Found> {
        let range = bytes.start..bytes.start.saturating_add(bytes.len);
        let after_launches = Position::Device { event, launch: LaunchIndex(u64::MAX), step: AFTER_LAUNCH };
        let records = self.timeline.records().iter().rev().filter(|record| record.event == event);
        let writer = records.into_iter().find_map(|record| match &record.action {
            Action::Ran(it @ Operation { work: Work::Copy { to, .. } | Work::Fill(to), .. })
                if to.overlaps(&range) =>
            {
                Some((it.work.clone(), it.submitted))
            }
            _ => None,
        });
        let notice = |text: &str| Ok(Found::Write(Cause::Notice(text.into())));
        match writer {
            Some((Work::Copy { from, to }, submitted)) => {
                let Some(start) = source_of(&from, &to, bytes.start) else {
                    return notice("a copy of part of the value");
                };
                let side = if from.on_host { Side::Cpu } else { Side::Gpu };
                // The runtime takes ordinary host memory when the copy is submitted.
                if from.on_host {
                    self.timeline.go(Destination::BeforeEvent(submitted))?;
                }
                let name = if from.on_host { "host" } else { "device" };
                let text = format!("copied from {name} memory at {start:#x} by the call at E{submitted}");
                let position = if from.on_host { self.timeline.position() } else { after_launches };
                Ok(Found::Copy(Bytes { side, start, owner: None, ..bytes }, position, text))
            }
            Some(_) => notice("this call fills the memory"),
            None if is_mirrored => Ok(Found::Mirrored(after_launches)),
            None => notice("this runtime call writes it"),
        }
    }

    /// The timeline is at a host instruction that writes the bytes. The C library's copies are leaf functions.
    fn in_memcpy(&mut self, bytes: Bytes) -> Result<Option<Found>> {
        let (write, thread) = (self.timeline.position(), self.timeline.current_thread());
        let Some(at) = self.timeline.registers(thread).map(|registers| registers.general) else {
            return Ok(None);
        };
        let mapping =
            self.timeline.mappings().into_iter().find(|it| at.rip.wrapping_sub(it.start.0) < it.len);
        let name = mapping
            .and_then(|it| Some(it.path?.file_name()?.to_string_lossy().into_owned()))
            .unwrap_or_default();
        let (mut word, mut before) = ([0; 8], [0; 5]);
        self.timeline.read(HostAddr(at.rsp), &mut word);
        let return_address = u64::from_le_bytes(word);
        self.timeline.read(HostAddr(return_address.wrapping_sub(5)), &mut before);
        // A direct call, or one through a pointer at a fixed address.
        if !name.starts_with("libc.") || ![0xe8, 0x15].contains(&before[0]) || bytes.len > 1 << 16 {
            return Ok(None);
        }

        let value = |timeline: &Timeline, start| {
            let mut value = vec![0; bytes.len as usize];
            (timeline.read(HostAddr(start), &mut value) == value.len()).then_some(value)
        };
        let trace = self.timeline.log().trace().clone();
        let track = self.timeline.host_track()?;
        track.rerun(&host::Goal { single_step: true, ..host::Goal::default() })?;
        let written = value(self.timeline, bytes.start);
        let mut walk =
            ThreadWalk::new(self.timeline.host_track()?, &trace, self.scratch, self.symbols, thread)?;
        if let Some(call) = walk.call(walk.here(), return_address, at.rsp.wrapping_add(8))? {
            self.timeline.go(call.position.into())?;
            if let Some(it) = self.timeline.registers(thread).map(|registers| registers.general)
                && let Some(offset) =
                    bytes.start.checked_sub(it.rdi).filter(|offset| offset + bytes.len <= it.rdx)
                && let start = it.rsi.wrapping_add(offset)
                && value(self.timeline, start).is_some_and(|source| Some(source) == written)
            {
                let text = format!(
                    "copied from host memory at {start:#x} by the C library, called at {}",
                    call.position
                );
                return Ok(Some(Found::Copy(Bytes { side: Side::Cpu, start, ..bytes }, call.position, text)));
            }
        }
        self.timeline.go(write.into()).map(|_| None)
    }
}
