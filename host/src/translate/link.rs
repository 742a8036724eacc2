//! How calls, returns and indirect branches reach their targets' translations.
//!
//! A call is a real `call` and a return a real `ret`, so that the CPU predicts them. The address in the cache is on
//! the program's stack only for a few instructions: the call notes it in the return table, under the low bits of `rsp`,
//! and the callee's entry puts the program's own address in its place. A return that does not match that table, and
//! every other indirect branch, goes through the branch table to a chain of landing pads.

use iced_x86::Register::{RAX, RCX};
use iced_x86::{Code as Op, FlowControl, Instruction, OpKind};

use super::Reason;
use super::block::Block;
use super::cache::{Cache, Exit};
use super::emit::{Code, JRCXZ, SHORT_JUMP};
use super::layout::*;

/// How far before the code to which a call returns the program's own return address lies, as an immediate.
pub const RETURN_ADDRESS_BEFORE: u8 = 13;
const CALL_STUB_BYTES: u64 = 16;

/// How code is arrived at. All but a jump leave `rcx` saved, and need a piece of code in front of the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub enum Link {
    Jump,
    /// `rax` is saved too, and holds the target.
    Indirect,
    /// `rcx` holds the address to return to.
    Call {
        ticks: bool,
    },
}

impl Link {
    /// Whether a tick is left to the code in front of the target.
    pub fn ticks(self) -> bool {
        matches!(self, Link::Indirect | Link::Call { ticks: true })
    }
}

impl Code {
    /// `mov [rsp], rcx`
    pub fn replace_return_address(&mut self) {
        self.raw(&[0x48, 0x89, 0x0c, 0x24]);
    }

    /// `movzx ecx, ax; jmp [BRANCH_TABLE + rcx * 8]`
    pub fn look_up_rax(&mut self) {
        self.raw(&[0x0f, 0xb7, 0xc8, 0xff, 0x24, 0xcd]);
        self.dword(BRANCH_TABLE.start);
    }

    /// Goes to `target`, which is just before here, unless `rcx` is 1.
    pub fn back_unless_rcx_is_one(&mut self, target: u64) {
        if crate::cpu::has_fast_loop() {
            self.back(0xe2, target);
        } else {
            self.raw(&[0x48, 0x8d, 0x49, 0xff, JRCXZ, 2]);
            self.back(SHORT_JUMP, target);
        }
    }

    pub fn back(&mut self, opcode: u8, target: u64) {
        self.raw(&[opcode, target.wrapping_sub(self.here() + 2) as u8]);
    }
}

impl Cache {
    /// Emits what `link` needs in front of the translation of `pc`, which comes next.
    pub(super) fn emit_entry(&mut self, pc: u64, link: Link) {
        let out = self.hot.here();
        if link.ticks() {
            let via = if link == Link::Indirect { LEAVE_BOTH_SAVED } else { LEAVE_RCX_SAVED };
            let spent = self.exit(Exit::new(Reason::Budget, pc), via);
            self.hot.jump(spent);
        }
        if link == Link::Indirect {
            let slot = BRANCH_TABLE.start + (pc & 0xffff) * 8;
            let (mut other, mismatch) = ([0; 8], self.hot.here());
            self.memory.read((slot - CACHE) as usize, &mut other);
            self.hot.jump(u64::from_le_bytes(other));
            self.write(slot, &self.hot.here().to_le_bytes());
            self.entries.insert((pc, link), self.hot.here() as u32);
            self.hot.compare_rax_into_rcx(pc.wrapping_sub(1));
            self.hot.back_unless_rcx_is_one(mismatch);
        } else {
            self.entries.insert((pc, link), self.hot.here() as u32);
            self.hot.replace_return_address();
        }
        if link.ticks() {
            self.hot.decrement_through_rcx(BUDGET);
            self.hot.back(JRCXZ, out);
        }
        if link == Link::Indirect {
            self.hot.load(RAX, SAVED_RAX);
        }
        self.hot.load(RCX, SAVED_RCX);
    }

    /// Completes an indirect call. All stubs are alike, but the CPU predicts a jump better if one call has it alone.
    fn call_stub(&mut self) -> u64 {
        let base = CALL_STUBS.start + self.call_stubs * CALL_STUB_BYTES % (CALL_STUBS.end - CALL_STUBS.start);
        let mut stub = Code { base, bytes: Vec::new() };
        stub.replace_return_address();
        stub.look_up_rax();
        self.write(base, &stub.bytes);
        self.call_stubs += 1;
        base
    }
}

impl Block<'_> {
    pub(super) fn call(&mut self, instruction: &Instruction) {
        let target = instruction.near_branch_target();
        let link = Link::Call { ticks: target <= instruction.ip() };
        self.borrow_rcx();
        self.note_call(instruction);
        self.link(&[0xe8], target, link);
        self.returned();
    }

    fn borrow_rcx(&mut self) {
        self.cache.hot.store(SAVED_RCX, RCX);
        self.cache.marks.last_mut().into_iter().for_each(|mark| mark.rcx_saved = true);
    }

    /// What comes just before a `call`.
    fn note_call(&mut self, instruction: &Instruction) {
        let hot = &mut self.cache.hot;
        // movzx ecx, sp; mov dword [RETURN_TABLE + rcx * 4], where it returns to; mov rcx, the program's address
        hot.raw(&[0x0f, 0xb7, 0xcc, 0xc7, 0x04, 0x8d]);
        hot.dword(RETURN_TABLE.start);
        hot.dword(hot.here() + 6 + u64::from(RETURN_ADDRESS_BEFORE));
        hot.raw(&[0x48, 0xb9]);
        hot.raw(&instruction.next_ip().to_le_bytes());
    }

    /// Where a return comes back to. The slot that it popped gets the program's address again.
    fn returned(&mut self) {
        self.cache.hot.raw(&[0x48, 0x89, 0x44, 0x24, 0xf8]);
        self.cache.hot.load(RAX, SAVED_RAX);
    }

    /// A return, or a jump or call through a register or memory.
    pub(super) fn indirect(&mut self, instruction: &Instruction) {
        self.borrow(RAX);
        self.borrow_rcx();
        if instruction.flow_control() != FlowControl::Return {
            self.load_target(instruction);
        } else if instruction.op_count() == 0 && !self.once {
            // mov rax, [rsp]
            self.cache.hot.raw(&[0x48, 0x8b, 0x04, 0x24]);
            self.cache.hot.jump(RETURN);
            return;
        } else {
            // pop rax; lea rsp, [rsp + operand]
            self.cache.hot.raw(&[0x58, 0x48, 0x8d, 0xa4, 0x24]);
            self.cache.hot.dword(if instruction.op_count() == 0 {
                0
            } else {
                instruction.immediate16().into()
            });
        }
        if instruction.is_call_near_indirect() {
            let stub = if self.once { MISS_BY_CALL } else { self.cache.call_stub() };
            self.note_call(instruction);
            self.cache.hot.raw(&[0xe8]);
            self.cache.hot.displacement(stub);
            self.returned();
        } else if self.once {
            self.cache.hot.jump(MISS);
        } else {
            self.cache.hot.look_up_rax();
        }
    }

    fn load_target(&mut self, instruction: &Instruction) {
        let mut load = *instruction;
        load.set_code(Op::Mov_r64_rm64);
        load.set_has_repne_prefix(false);
        load.set_op1_kind(instruction.op0_kind());
        load.set_op1_register(instruction.op0_register());
        load.set_op0_kind(OpKind::Register);
        load.set_op0_register(RAX);
        if load.op1_register() != RAX || load.op1_kind() != OpKind::Register {
            self.through(load, RAX);
        }
    }
}
