//! Works out which memory one instruction has touched.
//!
//! The checks that are compiled in for a watchpoint only say that an access may hit. Replay then single-steps the
//! instruction, and asks here for the exact bytes.

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register, UsedMemory};
use libc::user_regs_struct;

use super::instruction::is_repeated;
use super::state::Form;
use crate::cpu::DIRECTION_FLAG;
use crate::layout::span;
use crate::registers::{general_register, vector_register};
use crate::sys::abi::XState;

pub struct Access {
    pub range: Range<u64>,
    pub reads: bool,
    pub writes: bool,
}

pub(super) fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

pub(super) fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The size of one of the instruction's accesses. For a string instruction, a gather or a scatter, that is one element.
pub(super) fn bytes(instruction: &Instruction, memory: &UsedMemory) -> u64 {
    let element = if instruction.is_string_instruction() { instruction.memory_size().size() } else { 0 };
    match memory.memory_size().size().max(element) {
        0 if Form::of(instruction).is_some_and(Form::has_mask) => size_of::<XState>() as u64,
        size => size.max(1) as u64,
    }
}

/// The register that picks the elements which `instruction` touches, and the bytes of one element.
pub fn mask_of(instruction: &Instruction) -> Option<(Register, usize)> {
    use Mnemonic::*;
    let element = instruction.memory_size().element_size();
    Some(match instruction.mnemonic() {
        Maskmovdqu | Vmaskmovdqu => (instruction.op2_register(), 1),
        Vmaskmovps | Vpmaskmovd => (instruction.op1_register(), 4),
        Vmaskmovpd | Vpmaskmovq => (instruction.op1_register(), 8),
        _ if instruction.is_vsib() && !instruction.has_op_mask() => (instruction.op2_register(), element),
        _ if !instruction.has_op_mask() => return None,
        _ if instruction.is_vsib() => (instruction.op_mask(), element),
        Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64 | Vmovdqa32 | Vmovdqa64 | Vmovups | Vmovupd
        | Vmovaps | Vmovapd | Vmovss | Vmovsd => (instruction.op_mask(), element),
        _ => return None,
    })
}

/// The memory that `instruction` touched in going from `before` to `after`. `vectors` is the XSAVE area as it was
/// before, and is read only where there is a [`mask_of`] the instruction.
pub fn accesses(
    instruction: &Instruction,
    before: &user_regs_struct,
    after: &user_regs_struct,
    vectors: &[u8],
) -> Vec<Access> {
    let mut found = Vec::new();
    for memory in InstructionInfoFactory::new().info(instruction).used_memory() {
        let address = |element| {
            memory.try_virtual_address(element, |register, element, width| {
                address_part(before, vectors, register, element, width)
            })
        };
        let mut add = |start: Option<u64>, len: u64| {
            if let Some(start) = start
                && len > 0
            {
                found.push(Access {
                    range: span(start, len),
                    reads: reads(memory.access()),
                    writes: writes(memory.access()),
                });
            }
        };
        let size = bytes(instruction, memory);
        if let Some((register, width)) = mask_of(instruction) {
            let mask = vector_register(vectors, register);
            let is_picked = |element: &usize| {
                // A vector register picks an element by its top bit.
                let bit = if register.is_k() { *element } else { 8 * width * (element + 1) - 1 };
                mask[bit / 8] >> (bit % 8) & 1 != 0
            };
            // Only a gather or a scatter has indices.
            if let Some(indices) = memory.index().size().checked_div(memory.vsib_size() as usize) {
                let data = instruction.op0_register().size().max(instruction.op1_register().size());
                for element in (0..indices.min(data / width)).filter(is_picked) {
                    add(address(element), width as u64);
                }
            } else {
                for element in (0..size as usize / width).filter(is_picked) {
                    add(address(0).map(|start| start.wrapping_add((element * width) as u64)), width as u64);
                }
            }
        } else if is_repeated(instruction) {
            let len = size.saturating_mul(before.rcx.wrapping_sub(after.rcx));
            let below = if before.eflags & DIRECTION_FLAG != 0 { len.saturating_sub(size) } else { 0 };
            add(address(0).map(|start| start.wrapping_sub(below)), len);
        } else {
            add(address(0), size);
        }
    }
    found
}

/// What `register` adds to an address. Of a vector register, that is one `element` of `width` bytes.
fn address_part(
    general: &user_regs_struct,
    vectors: &[u8],
    register: Register,
    element: usize,
    width: usize,
) -> Option<u64> {
    match register {
        Register::FS => Some(general.fs_base),
        Register::GS => Some(general.gs_base),
        _ if register.is_segment_register() => Some(0),
        _ if register.is_vector_register() => {
            let mut word = [0; 8];
            word[..width].copy_from_slice(vector_register(vectors, register).chunks(width).nth(element)?);
            Some(u64::from_le_bytes(word))
        }
        _ => {
            let mut general = *general;
            let whole = *general_register(&mut general, register)?;
            Some(whole & u64::MAX >> (64 - 8 * register.size()))
        }
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::code_asm::*;

    use super::*;
    use crate::sys::tracee::zeroed_registers;

    /// With `rdi` at 1000, the dwords 0, 10, 20 and 30 in `xmm1`, and the top bits of bytes 7 and 11 of `xmm2` set.
    fn touched(write: impl FnOnce(&mut CodeAssembler) -> Result<(), IcedError>) -> Vec<(u64, u64)> {
        let mut assembler = CodeAssembler::new(64).unwrap();
        write(&mut assembler).unwrap();
        let instruction = iced_x86::Decoder::new(64, &assembler.assemble(0).unwrap(), 0).decode();
        let mut area = [0; size_of::<XState>()];
        (area[180], area[184], area[188], area[192 + 7], area[192 + 11]) = (10, 20, 30, 0x80, 0x80);
        let registers = user_regs_struct { rdi: 1000, ..zeroed_registers() };
        accesses(&instruction, &registers, &registers, &area)
            .iter()
            .map(|it| (it.range.start, it.range.end))
            .collect()
    }

    #[test]
    fn elements_that_a_mask_leaves_out_are_not_touched() {
        assert_eq!(touched(|a| a.vmaskmovps(ptr(rdi), ymm2, ymm0)), [(1004, 1008), (1008, 1012)]);
        assert_eq!(touched(|a| a.vpmaskmovq(xmm0, xmm2, ptr(rdi))), [(1000, 1008)]);
        assert_eq!(touched(|a| a.maskmovdqu(xmm0, xmm2)), [(1007, 1008), (1011, 1012)]);
        assert_eq!(
            touched(|a| a.vpgatherdd_3(xmm0, ptr(rdi + xmm1 * 4), xmm2)),
            [(1040, 1044), (1080, 1084)]
        );
        assert_eq!(touched(|a| a.vgatherdpd_3(xmm0, ptr(rdi + xmm1 * 8), xmm2)), [(1000, 1008)]);
        assert_eq!(touched(|a| a.vmovdqu8(ptr(rdi).k1(), ymm0)), []);
        assert_eq!(touched(|a| a.vmovdqu(ptr(rdi), ymm0)), [(1000, 1032)]);
    }
}
