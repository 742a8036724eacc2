//! Watchpoints, compiled into the code cache.
//!
//! Each access first looks the low bits of its address up in a filter, and only on a match compares it with the
//! watched ranges. The checks may stop too often, but never miss an access.

use std::cmp::Reverse;
use std::ops::Range;

use iced_x86::Register::{RAX, RCX};
use iced_x86::{Code as Op, Instruction, MemoryOperand, Register, UsedMemory};
use rangemap::RangeSet;
use zerocopy::IntoBytes;

use super::access::{bytes, reads, writes};
use super::block::Block;
use super::context::Context;
use super::emit::JRCXZ;
use super::instruction::is_repeated;
use super::steal::Stolen;
use super::{Reason, Watching};
use crate::layout::*;

/// Wider reads hit no probe.
pub const PROBED_BYTES: u64 = 2;
/// Wider accesses skip the filter.
const FILTERED_BYTES: u64 = 64;
/// One for each value of an address's low 16 bits.
const FILTER_BYTES: usize = 1 << 16;

impl Block<'_> {
    /// Emits a check for each access of `instruction`, whose address is made of the registers `needed`.
    pub(super) fn check_accesses(&mut self, instruction: &Instruction, needed: Stolen) {
        let watching = self.cache.mode.watching;
        let is_probed = self.cache.probed.contains(&instruction.ip());
        for memory in self.cache.info.info(instruction).used_memory().to_vec() {
            let size = bytes(instruction, &memory);
            let checks_reads = watching == Watching::Everything || is_probed && size <= PROBED_BYTES;
            let checks_writes = watching != Watching::Nothing;
            if !(checks_writes && writes(memory.access()) || checks_reads && reads(memory.access())) {
                continue;
            }
            // Gathers, scatters and `xlat` have addresses that `lea` cannot work out.
            if memory.vsib_size() != 0 || memory.index() == Register::AL {
                return self.leave(Reason::Step, instruction.ip());
            }
            self.restore(needed);
            self.steal(Stolen::of(RCX));
            self.address_into_rcx(&memory);
            self.cache.hot.store(ACCESS, RCX);
            let hot = &mut self.cache.hot;
            if size <= FILTERED_BYTES && !is_repeated(instruction) {
                // movzx ecx, cx; movzx ecx, byte [WATCH_FILTER + rcx]
                hot.raw(&[0x0f, 0xb7, 0xc9, 0x0f, 0xb6, 0x89]);
                hot.dword(WATCH_FILTER);
                let unwatched = hot.short(JRCXZ);
                hot.jump(self.cache.cold.here());
                hot.land(unwatched);
            } else {
                hot.jump(self.cache.cold.here());
            }
            let cold = &mut self.cache.cold;
            cold.store_dword(CONTINUE, hot.here());
            if is_repeated(instruction) {
                // lea rcx, [rcx * size]
                cold.load(RCX, SPILL_SLOTS);
                cold.raw(&[0x48, 0x8d, 0x0c, (size.ilog2() as u8) << 6 | 0x0d, 0, 0, 0, 0]);
            } else {
                cold.constant(RCX, size);
            }
            cold.store(ACCESS_BYTES, RCX);
            self.exit(Reason::Step, instruction.ip(), WATCH_CHECK);
        }
    }

    fn address_into_rcx(&mut self, memory: &UsedMemory) {
        let base = memory.base();
        let index = memory.index();
        let displacement = memory.displacement();
        let narrow = base.is_gpr32() || index.is_gpr32();
        let displacement = if narrow { i64::from(displacement as i32) } else { displacement as i64 };
        let operand =
            MemoryOperand::with_base_index_scale_displ_size(base, index, memory.scale(), displacement, 1);
        match Instruction::with2(Op::Lea_r64_m, RCX, operand) {
            Ok(lea) if base != Register::None || index != Register::None => self.encode(&lea),
            _ => self.cache.hot.constant(RCX, displacement as u64),
        }
        if let Register::FS | Register::GS = memory.segment() {
            // rdfsbase or rdgsbase rax; lea rcx, [rcx + rax]
            let which = if memory.segment() == Register::FS { 0xc0 } else { 0xc8 };
            self.cache.hot.store(SAVED_RAX, RAX);
            self.cache.hot.raw(&[0xf3, 0x48, 0x0f, 0xae, which, 0x48, 0x8d, 0x0c, 0x01]);
            self.cache.hot.load(RAX, SAVED_RAX);
        }
    }
}

/// Tells the checks what to look for.
pub fn publish(context: &Context, ranges: &[Range<u64>]) {
    let mut filter = vec![0; FILTER_BYTES];
    for range in ranges {
        let starts = range.start.saturating_sub(FILTERED_BYTES - 1)..range.end;
        for start in starts.take(FILTER_BYTES) {
            filter[start as usize % FILTER_BYTES] = 1;
        }
    }
    context.write(WATCH_FILTER, &filter);
    let mut bounds = Vec::new();
    for range in joined(ranges) {
        bounds.extend([range.start, range.end]);
    }
    bounds.extend([0, 0]);
    context.write(WATCH_RANGES, bounds.as_bytes());
}

/// No more than [`WATCH_RANGES_LIMIT`] ranges that cover all of `ranges`, and as little else as they can.
fn joined(ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut covered: RangeSet<u64> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
    let mut gaps: Vec<_> =
        covered.iter().zip(covered.iter().skip(1)).map(|(one, next)| one.end..next.start).collect();
    gaps.sort_by_key(|gap| Reverse(gap.end - gap.start));
    covered.extend(gaps.into_iter().skip(WATCH_RANGES_LIMIT - 1));
    covered.into_iter().collect()
}
