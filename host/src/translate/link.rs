//! How branches, calls and returns reach their targets' translations, and where they tick.
//!
//! A call is a real `call` and a return a real `ret`, so that the CPU predicts them. The address in the cache is on
//! the program's stack only for a few instructions: the callee's entry notes it in the return table, under the low bits
//! of `rsp`, and puts the program's own address in its place. A return goes where that table says, and is checked there.
//! If it was meant for elsewhere it goes, as every other indirect branch does, through the branch table to a chain of
//! landing pads.
//!
//! A *landing pad* compares the target with one address of the program, and goes to the next pad if they differ. The
//! *budget* is the number of ticks left until the thread stops. The flags are the program's, so tests go through `rcx`
//! with `jrcxz` or `loop`, which reach only 128 bytes. `steal.rs` explains the stolen registers.

use iced_x86::Register::RCX;
use iced_x86::{Code as Op, FlowControl, Instruction, OpKind};

use super::Reason;
use super::block::Block;
use super::cache::{Cache, Exit};
use super::emit::{CALL, Code, IF_ZERO, JRCXZ, JUMP_BYTES, LOOP, SHORT_JUMP};
use super::steal::{COUNTER, SPARE, Stolen};
use crate::cpu::{has_fast_loop, has_fast_pext};
use crate::layout::*;

pub const CALL_STUB_BYTES: u64 = 64;
/// The bits of a target that `pext` takes as its hash.
pub const HASHED_BITS: u32 = 0xffff << 4;

/// How code is arrived at. Ticks are counted at the target, so that a branch which is not taken costs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub enum Link {
    Jump(Stolen),
    /// A direct jump that ticks. It leads to a block of its own, which starts with the tick.
    Back(Stolen),
    /// [`SPARE`] holds the target. This and a call lead to a piece of code in front of a block.
    Indirect,
    /// [`SPARE`] holds the address to return to.
    Call {
        ticks: bool,
    },
}

impl Link {
    pub fn ticks(self) -> bool {
        matches!(self, Link::Back(_) | Link::Indirect | Link::Call { ticks: true })
    }

    pub fn stolen(self) -> Stolen {
        if let Link::Jump(stolen) | Link::Back(stolen) = self { stolen } else { Stolen::ALL }
    }

    /// The link of the block itself. For a call or an indirect branch, that is a plain jump from the code in front of
    /// it.
    pub fn of_block(self) -> Link {
        if let Link::Back(_) = self { self } else { Link::Jump(self.stolen()) }
    }
}

impl Code {
    /// Emits the callee's half of a call. It moves the cache's return address from the stack to the return table, and
    /// pushes the program's own in its place.
    pub fn note_call(&mut self) {
        // pop rcx; push r10; movzx r10d, sp; mov [RETURN_TABLE + (r10 + 8) * 4], ecx
        self.raw(&[0x59, 0x41, 0x52, 0x44, 0x0f, 0xb7, 0xd4, 0x42, 0x89, 0x0c, 0x95]);
        self.dword(RETURN_TABLE.start + 8 * 4);
    }

    /// `mov [rsp - 8], r10`, for the slot that a return has popped.
    pub fn restore_return_address(&mut self) {
        self.raw(&[0x4c, 0x89, 0x54, 0x24, 0xf8]);
    }

    /// Jumps to the chain for the target in `r10`. [`chain_of`] computes the same hash.
    pub fn look_up_target(&mut self) {
        if has_fast_pext() {
            // pext ecx, r10d, [HASH_MASK]
            self.raw(&[0xc4, 0xe2, 0x2a, 0xf5, 0x0d]);
            self.displacement(HASH_MASK);
        } else {
            self.constant(RCX, 0);
            // crc32 ecx, r10d; movzx ecx, cx
            self.raw(&[0xf2, 0x41, 0x0f, 0x38, 0xf1, 0xca, 0x0f, 0xb7, 0xc9]);
        }
        // jmp [BRANCH_TABLE + rcx * 8]
        self.raw(&[0xff, 0x24, 0xcd]);
        self.dword(BRANCH_TABLE.start);
    }

    /// Ticks, and returns to where the return table says. For the last tick of a budget it goes on to what is emitted
    /// next, which must lead to [`RETURN_MISS`].
    pub fn finish_return(&mut self) {
        self.count_tick();
        let spent = self.short(JRCXZ);
        // movzx ecx, sp; mov ecx, [RETURN_TABLE + rcx * 4]; push rcx; ret
        self.raw(&[0x0f, 0xb7, 0xcc, 0x8b, 0x0c, 0x8d]);
        self.dword(RETURN_TABLE.start);
        self.raw(&[0x51, 0xc3]);
        self.land(spent);
    }

    /// `lea r11, [r11 - 1]; mov ecx, r11d`
    fn count_tick(&mut self) {
        self.raw(&[0x4d, 0x8d, 0x5b, 0xff, 0x44, 0x89, 0xd9]);
    }

    /// `lea r11, [r11 + 1]`
    pub fn take_back_tick(&mut self) {
        self.raw(&[0x4d, 0x8d, 0x5b, 1]);
    }

    /// Counts a tick through `rcx`, and after the last of the budget goes to `spent`, which is just before here.
    pub fn tick(&mut self, spent: u64) {
        self.count_tick();
        self.back(JRCXZ, spent);
    }

    /// Goes to `target`, which is just before here, unless `rcx` is 1.
    pub fn back_unless_rcx_is_one(&mut self, target: u64) {
        if has_fast_loop() {
            self.back(LOOP, target);
        } else {
            // lea rcx, [rcx - 1], and skip the jump if that is zero
            self.raw(&[0x48, 0x8d, 0x49, 0xff, JRCXZ, 2]);
            self.back(SHORT_JUMP, target);
        }
    }

    /// A short branch to `target`.
    pub fn back(&mut self, opcode: u8, target: u64) {
        self.raw(&[opcode, target.wrapping_sub(self.here() + 2) as u8]);
    }
}

/// The slot of the branch table for a target. The address's own low bits would not do: functions are aligned, so a
/// large program's would share a sixteenth of the slots. Only `pext` and `crc32` can do better and leave the flags
/// alone. The first takes fewer instructions, which is worth a few percent to Python.
fn chain_of(target: u64) -> u64 {
    let hash =
        if has_fast_pext() { target as u32 >> HASHED_BITS.trailing_zeros() } else { crc32(target as u32) };
    BRANCH_TABLE.start + u64::from(hash as u16) * size_of::<u64>() as u64
}

/// What the `crc32` instruction makes of a number, starting from 0.
fn crc32(number: u32) -> u32 {
    const CASTAGNOLI: u32 = 0x82f6_3b78;
    (0..u32::BITS).fold(number, |crc, _| if crc & 1 == 0 { crc >> 1 } else { crc >> 1 ^ CASTAGNOLI })
}

/// Frees `rcx` for a tick, unless it is stolen already.
fn save_rcx(code: &mut Code, stolen: Stolen) {
    if stolen.has(RCX) {
        return;
    }
    if stolen.has(SPARE) {
        // mov r10, rcx
        code.raw(&[0x49, 0x89, 0xca]);
    } else {
        code.store(TEMPORARY, RCX);
    }
}

/// Undoes [`save_rcx`].
fn restore_rcx(code: &mut Code, stolen: Stolen) {
    if stolen.has(RCX) {
        return;
    }
    if stolen.has(SPARE) {
        // mov rcx, r10
        code.raw(&[0x4c, 0x89, 0xd1]);
    } else {
        code.load(RCX, TEMPORARY);
    }
}

impl Cache {
    /// Emits what a call or an indirect branch needs in front of the translation of `pc`, which comes next.
    pub(super) fn emit_entry(&mut self, pc: u64, link: Link) {
        self.emit_return_miss();
        let via = if link == Link::Indirect { LEAVE } else { LEAVE_BY_CALL };
        let spent = self.hot.here();
        let exit = self.exit(Exit::new(Reason::Budget, pc, Stolen::ALL), via);
        self.hot.jump(exit);
        if link == Link::Indirect {
            let slot = chain_of(pc);
            // The new landing pad goes to the front of its chain.
            let mismatch = self.hot.here();
            let mut other = [0; 8];
            self.read(slot, &mut other);
            self.hot.jump(u64::from_le_bytes(other));
            self.write(slot, &self.hot.here().to_le_bytes());
            self.entries.insert((pc, link), self.hot.here() as u32);
            self.hot.compare_into_rcx(SPARE, pc.wrapping_sub(1));
            self.hot.back_unless_rcx_is_one(mismatch);
            self.hot.tick(spent);
        } else {
            self.entries.insert((pc, Link::Call { ticks: true }), self.hot.here() as u32);
            self.hot.tick(spent);
            self.entries.insert((pc, Link::Call { ticks: false }), self.hot.here() as u32);
            self.hot.note_call();
        }
    }

    /// A way to [`RETURN_MISS`] for the next calls, since a branch that keeps the flags reaches only 128 bytes.
    fn emit_return_miss(&mut self) {
        self.return_miss = self.hot.here();
        self.hot.jump(RETURN_MISS);
    }

    /// Emits the tick for a backward jump to `pc`, and returns the address to jump to.
    ///
    /// If the program still needs its flags, the tick uses `jrcxz`. That cannot reach the exit, so a long jump to the
    /// exit comes first, and the returned address lies after it.
    pub(super) fn emit_tick(&mut self, pc: u64, stolen: Stolen, flags_dead: bool) -> u64 {
        let start = self.hot.here();
        if flags_dead {
            let exit = self.exit(Exit::new(Reason::Budget, pc, stolen), LEAVE);
            if stolen.has(COUNTER) {
                // sub r11, 1
                self.hot.raw(&[0x49, 0x83, 0xeb, 1]);
            } else {
                self.hot.decrement(BUDGET);
            }
            self.hot.jump_if(IF_ZERO, exit);
            // `cmp eax, eax` leaves the flags as the last tick of a budget does.
            self.hot.raw(&[0x39, 0xc0]);
            return start;
        }
        self.hot.jump(self.cold.here());
        restore_rcx(&mut self.cold, stolen);
        self.exit(Exit::new(Reason::Budget, pc, stolen), LEAVE);
        let head = self.hot.here();
        save_rcx(&mut self.hot, stolen);
        if stolen.has(COUNTER) {
            self.hot.tick(start);
        } else {
            self.hot.decrement_through_rcx(BUDGET);
            self.hot.back(JRCXZ, start);
        }
        restore_rcx(&mut self.hot, stolen);
        head
    }

    /// Completes an indirect call. All stubs are alike, but the CPU predicts a jump better if one call has it alone.
    fn call_stub(&mut self) -> u64 {
        let base = CALL_STUBS.start + self.call_stubs * CALL_STUB_BYTES % (CALL_STUBS.end - CALL_STUBS.start);
        let mut stub = Code { base, bytes: Vec::new() };
        stub.note_call();
        stub.load(SPARE, TEMPORARY);
        stub.look_up_target();
        self.write(base, &stub.bytes);
        self.call_stubs += 1;
        base
    }
}

impl Block<'_> {
    pub(super) fn call(&mut self, instruction: &Instruction) {
        let target = instruction.near_branch_target();
        self.steal(Stolen::ALL);
        self.begin_call(instruction);
        self.link(&[CALL], target, Link::Call { ticks: target <= instruction.ip() });
        self.end_call(instruction);
    }

    /// Puts the program's return address in [`SPARE`]. First it makes sure that a jump to [`RETURN_MISS`] lies within
    /// reach of the short branch in [`Block::end_call`].
    fn begin_call(&mut self, instruction: &Instruction) {
        /// From here to the end of [`Block::end_call`].
        const LONGEST: u64 = 42;
        const SHORT_REACH: u64 = 128;
        /// The start of a `nop` whose last five bytes do not matter.
        const NOP_START: [u8; 3] = [0x0f, 0x1f, 0x84];
        self.may_fault(instruction.ip());
        let in_reach = self.cache.return_miss..self.cache.return_miss + SHORT_REACH - LONGEST;
        if !in_reach.contains(&self.cache.hot.here()) {
            // A new jump hides in the last five bytes of a `nop`, so that execution passes over it. Padding comes first
            // if need be, since invalidating a block overwrites its first five bytes.
            let head = self.id.map_or(0, |id| self.cache.translations[id as usize].head.into());
            self.cache
                .hot
                .nop((head + JUMP_BYTES).saturating_sub(self.cache.hot.here() + NOP_START.len() as u64));
            self.cache.hot.raw(&NOP_START);
            self.cache.emit_return_miss();
        }
        self.cache.hot.constant(SPARE, instruction.next_ip());
    }

    /// Where a return comes back to, though it may be meant for elsewhere.
    fn end_call(&mut self, instruction: &Instruction) {
        let hot = &mut self.cache.hot;
        hot.restore_return_address();
        // A match leaves 1 in `rcx`, which is the value on which `loop` falls through.
        hot.compare_into_rcx(SPARE, instruction.next_ip().wrapping_sub(1));
        hot.back_unless_rcx_is_one(self.cache.return_miss);
    }

    /// A return, or a jump or call through a register or memory.
    pub(super) fn indirect(&mut self, instruction: &Instruction) {
        // The operand may name any register that gets stolen, so the counter is stolen only after the target is loaded.
        self.steal(Stolen::ALL.without(Stolen::of(COUNTER)));
        self.may_fault(instruction.ip());
        let is_return = instruction.flow_control() == FlowControl::Return;
        let is_plain_return = is_return && instruction.op_count() == 0;
        if is_return {
            // pop r10
            self.cache.hot.raw(&[0x41, 0x5a]);
        } else {
            self.load_target(instruction);
        }
        self.steal(Stolen::ALL);
        if instruction.is_call_near_indirect() {
            return self.call_target(instruction);
        }
        if is_return && !is_plain_return {
            // lea rsp, [rsp + operand]
            self.cache.hot.raw(&[0x48, 0x8d, 0xa4, 0x24]);
            self.cache.hot.dword(instruction.immediate16().into());
        }
        if self.single_step {
            self.cache.hot.jump(MISS);
        } else if is_plain_return {
            self.cache.hot.finish_return();
            self.cache.emit_return_miss();
        } else {
            self.cache.hot.look_up_target();
        }
    }

    fn call_target(&mut self, instruction: &Instruction) {
        let stub = if self.single_step { MISS_BY_CALL } else { self.cache.call_stub() };
        self.cache.hot.store(TEMPORARY, SPARE);
        self.begin_call(instruction);
        self.cache.hot.raw(&[CALL]);
        self.cache.hot.displacement(stub);
        self.end_call(instruction);
    }

    fn load_target(&mut self, instruction: &Instruction) {
        let mut load = *instruction;
        load.set_code(Op::Mov_r64_rm64);
        load.set_has_repne_prefix(false);
        load.set_op1_kind(instruction.op0_kind());
        load.set_op1_register(instruction.op0_register());
        load.set_op0_kind(OpKind::Register);
        load.set_op0_register(SPARE);
        self.through(load, SPARE);
    }
}
