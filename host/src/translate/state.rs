//! Translates the instructions that save and restore x87 and vector state.
//!
//! The cache's addresses stay out of saved state, and so does what depends on the CPU or on past context switches.

use std::mem::offset_of;

use crate::sys::abi::{FpState, XState};
use iced_x86::Register::{self, RAX};
use iced_x86::{Code as Op, Instruction, OpKind};

use super::block::Block;
use super::steal::{SPARE, Stolen};
use crate::layout::{PORTABLE_COMPONENTS, TEMPORARY};

/// The kinds of instruction that save or restore that state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// `fnstenv` and `fnsave`.
    X87,
    Fxsave,
    Xsave,
    /// `xsavec`, which leaves out components that are not in use.
    Compacted,
    Restore,
}

/// Part of the saved state, and the value that each 32 bits of it get.
struct Field {
    offset: usize,
    bytes: usize,
    value: u32,
}

impl Form {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        Some(match instruction.code() {
            Op::Fnstenv_m28byte | Op::Fnsave_m108byte => Form::X87,
            Op::Fxsave_m512byte | Op::Fxsave64_m512byte => Form::Fxsave,
            Op::Xsave_mem | Op::Xsave64_mem | Op::Xsaveopt_mem | Op::Xsaveopt64_mem => Form::Xsave,
            Op::Xsavec_mem | Op::Xsavec64_mem => Form::Compacted,
            Op::Xrstor_mem | Op::Xrstor64_mem => Form::Restore,
            _ => return None,
        })
    }

    /// What is overwritten after the state is saved.
    fn fixed_fields(self) -> &'static [Field] {
        /// In the environment that `fnstenv` stores: the instruction's offset, selector and opcode.
        const X87_POINTER: Field = Field { offset: 12, bytes: 8, value: 0 };
        /// The x87 instruction pointer, and the data pointer, which AMD's CPUs seldom store.
        const POINTERS: Field = Field { offset: offset_of!(FpState, rip), bytes: 16, value: 0 };
        /// The mask of valid `mxcsr` bits gets Intel's value, since AMD's CPUs store another.
        const MXCSR_MASK: Field = Field { offset: offset_of!(FpState, mxcsr_mask), bytes: 4, value: 0xffff };
        match self {
            Form::X87 => &[X87_POINTER],
            Form::Restore => &[],
            Form::Fxsave | Form::Xsave | Form::Compacted => &[POINTERS, MXCSR_MASK],
        }
    }

    /// Whether `eax` chooses components.
    pub fn has_mask(self) -> bool {
        matches!(self, Form::Xsave | Form::Compacted | Form::Restore)
    }
}

impl Block<'_> {
    pub(super) fn move_state(&mut self, instruction: &Instruction, form: Form) {
        // The operand may name `rax`, which is about to change.
        self.steal(Stolen::of(SPARE));
        self.may_fault(instruction.ip());
        self.operand_into_spare(instruction);
        let at = |code, offset: u64| {
            let mut access = *instruction;
            access.set_code(code);
            access.set_memory_base(SPARE);
            access.set_memory_index(Register::None);
            access.set_memory_index_scale(1);
            access.set_memory_displacement64(offset);
            access.set_memory_displ_size(8);
            access
        };
        // The program has made room only for what `cpuid` offers, and a CPU may probe all that the mask names.
        let masked = self.cache.mode.portable && form.has_mask();
        if masked {
            self.spill(RAX);
            // movzx eax, al; movzx eax, byte [PORTABLE_COMPONENTS + rax]
            self.cache.hot.raw(&[0x0f, 0xb6, 0xc0, 0x0f, 0xb6, 0x80]);
            self.cache.hot.dword(PORTABLE_COMPONENTS);
        }
        let code = match instruction.code() {
            Op::Xsaveopt_mem => Op::Xsave_mem,
            Op::Xsaveopt64_mem => Op::Xsave64_mem,
            code => code,
        };
        self.encode(&at(code, 0));
        for Field { offset, bytes, value } in form.fixed_fields() {
            for offset in (*offset..offset + bytes).step_by(size_of::<u32>()) {
                let mut store = at(Op::Mov_rm32_imm32, offset as u64);
                store.set_op1_kind(OpKind::Immediate32);
                store.set_immediate32(*value);
                self.encode(&store);
            }
        }
        if masked && form == Form::Xsave {
            // Every component that was asked for is marked as in use.
            let mut in_use = at(Op::Mov_rm8_r8, offset_of!(XState, xstate_hdr.xfeatures) as u64);
            in_use.set_op1_kind(OpKind::Register);
            in_use.set_op1_register(Register::AL);
            self.encode(&in_use);
        }
        if masked {
            self.cache.hot.load(RAX, TEMPORARY);
        }
    }

    /// Emits code that puts the address of the memory operand in `SPARE`, without its segment's base.
    fn operand_into_spare(&mut self, instruction: &Instruction) {
        let mut lea = *instruction;
        lea.set_code(Op::Lea_r64_m);
        lea.set_op0_kind(OpKind::Register);
        lea.set_op0_register(SPARE);
        lea.set_op1_kind(OpKind::Memory);
        self.through(lea, SPARE);
    }
}
