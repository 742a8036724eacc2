//! Follows a value through `memcpy` and its relatives in one step.
//!
//! The user wants the source of the copy, and not the vector moves inside the C library. That library may have no
//! symbols, so a copy is recognised by its effect: the call's arguments fit `memcpy(to, from, len)`, and the source
//! held the bytes that were written.

use rewarp_host::replay as host;
use rewarp_schema::HostAddr;

use super::writer::Found;
use super::{Bytes, Search};
use crate::Result;
use crate::engine::Process;
use crate::stepping::{ThreadWalk, Walk};
use crate::target::Side;

/// Longer values are not compared with their source.
const MOST_BYTES: u64 = 1 << 16;
/// What the fifth byte before a return address can be: the opcode of `call rel32`, or the second byte of `call [rip +
/// disp32]`.
const CALL_MARKS: [u8; 2] = [0xe8, 0x15];

impl Search<'_> {
    fn host_bytes(&self, start: u64, len: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        if self.timeline.read(HostAddr(start), &mut bytes) < bytes.len() {
            return None;
        }
        Some(bytes)
    }

    /// The return address, if the thread is in a function of the C library that has no stack frame, as `memcpy` has
    /// none.
    fn leaf_return_address(&self, registers: &libc::user_regs_struct) -> Option<u64> {
        let mappings = self.timeline.mappings();
        let mapping = mappings.iter().find(|it| registers.rip.wrapping_sub(it.start.0) < it.len)?;
        if !mapping.path.as_ref()?.file_name()?.to_string_lossy().starts_with("libc.") {
            return None;
        }
        let address = u64::from_le_bytes(self.host_bytes(registers.rsp, 8)?.try_into().ok()?);
        let mark = self.host_bytes(address.wrapping_sub(5), 1)?[0];
        if CALL_MARKS.contains(&mark) { Some(address) } else { None }
    }

    /// Given the timeline at a host instruction that writes `bytes`, goes to the call of the copy that it is part of.
    /// If it is part of none, the timeline stays where it is.
    pub(super) fn in_memcpy(&mut self, bytes: Bytes) -> Result<Option<Found>> {
        let write = self.timeline.position();
        let thread = self.timeline.current_thread();
        let Some(registers) = self.timeline.registers(thread).map(|it| it.general) else { return Ok(None) };
        let Some(return_address) = self.leaf_return_address(&registers) else { return Ok(None) };
        if bytes.len > MOST_BYTES {
            return Ok(None);
        }

        self.timeline.host_track()?.rerun(&host::Goal { single_step: true, ..host::Goal::default() })?;
        let written = self.host_bytes(bytes.start, bytes.len);
        let trace = self.timeline.log().trace().clone();
        let mut walk =
            ThreadWalk::new(self.timeline.host_track()?, &trace, self.scratch, self.symbols, thread)?;
        if let Some(call) = walk.call(walk.here(), return_address, registers.rsp.wrapping_add(8))? {
            self.timeline.go(call.position.into())?;
            if let Some(start) = self.copied_from(bytes)
                && written.is_some()
                && self.host_bytes(start, bytes.len) == written
            {
                let text = format!(
                    "copied from host memory at {start:#x} by the C library, called at {}",
                    call.position
                );
                let from = Bytes { side: Side::Cpu, start, ..bytes };
                return Ok(Some(Found::Copy { from, at: call.position.into(), text }));
            }
        }
        self.timeline.go(write.into())?;
        Ok(None)
    }

    /// Where the bytes would come from, were the thread at a call of `memcpy(to, from, len)`.
    fn copied_from(&self, bytes: Bytes) -> Option<u64> {
        let registers = self.timeline.registers(self.timeline.current_thread())?.general;
        let libc::user_regs_struct { rdi: to, rsi: from, rdx: len, .. } = registers;
        let offset = bytes.start.checked_sub(to)?;
        if offset + bytes.len <= len { Some(from.wrapping_add(offset)) } else { None }
    }
}
