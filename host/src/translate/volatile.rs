//! Guards code that the program can rewrite at any time, as a JIT does.
//!
//! No syscall announces such a change. So each block from writable memory begins by comparing the program's bytes
//! with those that it was translated from.

use iced_x86::Register::{RAX, RCX, RSP};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::Reason;
use super::access::writes;
use super::block::Block;
use super::emit::JRCXZ;
use super::steal::Stolen;
use crate::layout::{LEAVE_RAX_SAVED, SAVED_RAX};

impl Block<'_> {
    /// Emits the check, and returns how many of `bytes` it covers: only code that is about to run, and that nothing
    /// can change before it does.
    pub(super) fn guard_volatile(&mut self, bytes: &[u8]) -> usize {
        let mut all = Decoder::with_ip(64, bytes, self.start, DecoderOptions::NONE).into_iter();
        let len = match all.find(|it| it.flow_control() != FlowControl::Next || self.may_write_code(it)) {
            Some(last) => last.next_ip().wrapping_sub(self.start) as usize,
            None => bytes.len(),
        };
        self.check_unchanged(&bytes[..len]);
        len
    }

    /// Whether `instruction` stores anywhere but on the stack.
    fn may_write_code(&mut self, instruction: &Instruction) -> bool {
        let accesses = self.cache.info.info(instruction).used_memory();
        accesses.iter().any(|memory| writes(memory.access()) && memory.base() != RSP)
    }

    fn check_unchanged(&mut self, bytes: &[u8]) {
        self.steal(Stolen::of(RCX));
        let stale = self.exit(Reason::Stale, self.start, LEAVE_RAX_SAVED);
        let hot = &mut self.cache.hot;
        hot.store(SAVED_RAX, RAX);
        let mut offset = 0;
        while offset < bytes.len() {
            // The program may have turned alignment checks on.
            let fits = |&width: &usize| {
                (self.start as usize + offset).is_multiple_of(width) && offset + width <= bytes.len()
            };
            let width = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
            if width < 4 {
                hot.constant(RAX, 0);
            }
            let mut expected = [0; 8];
            expected[..width].copy_from_slice(&bytes[offset..offset + width]);
            // A load into `rax`, `eax`, `ax` or `al` from a 64-bit address.
            hot.raw(match width {
                8 => &[0x48, 0xa1],
                4 => &[0xa1],
                2 => &[0x66, 0xa1],
                _ => &[0xa0],
            });
            hot.raw(&(self.start + offset as u64).to_le_bytes());
            hot.compare_into_rcx(RAX, u64::from_le_bytes(expected));
            let same = hot.short(JRCXZ);
            hot.jump(stale);
            hot.land(same);
            offset += width;
        }
        hot.load(RAX, SAVED_RAX);
    }
}
