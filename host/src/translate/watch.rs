//! Watchpoints, compiled into the cache. The checks may stop too often, never too seldom.

use std::ops::Range;

use iced_x86::Register::{RAX, RCX};
use iced_x86::{Code as Op, Instruction, MemoryOperand, Register, UsedMemory};

use super::access::{bytes, reads, writes};
use super::block::Block;
use super::emit::JRCXZ;
use super::instruction::is_repeated;
use super::layout::*;
use super::lent::Lent;
use super::{Reason, Watching};
use crate::context::Context;

/// Wider accesses skip the filter.
const FILTERED_BYTES: u64 = 64;

impl Block<'_> {
    /// Whether `instruction` stores anywhere but on the stack.
    pub(super) fn may_write_code(&mut self, instruction: &Instruction) -> bool {
        let accesses = self.cache.info.info(instruction).used_memory();
        accesses.iter().any(|memory| writes(memory.access()) && memory.base() != Register::RSP)
    }

    pub(super) fn check_accesses(&mut self, instruction: &Instruction, needed: Lent) {
        let everything = self.cache.mode.watching == Watching::Everything;
        for memory in self.cache.info.info(instruction).used_memory().to_vec() {
            if !(writes(memory.access()) || everything && reads(memory.access())) {
                continue;
            }
            if memory.vsib_size() != 0 || memory.index() == Register::AL {
                return self.leave(Reason::Step, instruction.ip());
            }
            self.reclaim(needed);
            self.lend(Lent::of(RCX));
            self.address_into_rcx(&memory);
            self.cache.hot.store(ACCESS, RCX);
            let (size, hot) = (bytes(instruction, &memory), &mut self.cache.hot);
            let filtered = (size <= FILTERED_BYTES && !is_repeated(instruction)).then(|| {
                // movzx ecx, cx; movzx ecx, byte [WATCH_FILTER + rcx]
                hot.raw(&[0x0f, 0xb7, 0xc9, 0x0f, 0xb6, 0x89]);
                hot.dword(WATCH_FILTER);
                hot.short(JRCXZ)
            });
            hot.jump(self.cache.cold.here());
            filtered.inspect(|&branch| hot.land(branch));
            let cold = &mut self.cache.cold;
            cold.store_dword(CONTINUE, hot.here());
            if is_repeated(instruction) {
                // lea rcx, [rcx * size]
                cold.load(RCX, HOMES);
                cold.raw(&[0x48, 0x8d, 0x0c, (size.ilog2() as u8) << 6 | 0x0d, 0, 0, 0, 0]);
            } else {
                cold.constant(RCX, size);
            }
            cold.store(ACCESS_BYTES, RCX);
            self.exit(Reason::Step, instruction.ip(), WATCH_CHECK);
        }
    }

    fn address_into_rcx(&mut self, memory: &UsedMemory) {
        let (base, index, displacement) = (memory.base(), memory.index(), memory.displacement());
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
    let mut filter = vec![0; 1 << 16];
    for range in ranges {
        let starts = range.start.saturating_sub(FILTERED_BYTES - 1)..range.end;
        starts.take(1 << 16).for_each(|start| filter[start as u16 as usize] = 1);
    }
    context.write(WATCH_FILTER, &filter);
    // Past the limit, neighbours are checked as one range.
    let mut sorted: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).collect();
    sorted.sort_by_key(|range| range.start);
    let groups = sorted.chunks(sorted.len().div_ceil(WATCH_RANGES_LIMIT).max(1));
    let bounds =
        groups.flat_map(|group| [group[0].start, group.iter().fold(0, |end, range| range.end.max(end))]);
    context.write(WATCH_RANGES, &bounds.chain([0, 0]).flat_map(u64::to_le_bytes).collect::<Vec<_>>());
}
