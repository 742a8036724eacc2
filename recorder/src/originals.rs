//! Keeps the instructions that traps have overwritten, so that the program's own functions can still run.
//!
//! Those instructions run from a trampoline, which jumps to the rest of the function.

use std::collections::HashMap;

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, FlowControl, Instruction,
    InstructionBlock, Register,
};
use rewarp_api::plugin::{Fatal, Host};
use rewarp_host::record::{Program, TRAP_BYTES, TrapId, trap_code};
use rewarp_schema::HostAddr;

use crate::process::{Caller, TRAMPOLINES, fatal, holds_trap};

const LONGEST_INSTRUCTION: usize = 15;
const TRAMPOLINE_SPACING: u64 = 128;

/// The start of a function, with every instruction that a trap touches.
type Start = [u8; TRAP_BYTES + LONGEST_INSTRUCTION];

#[derive(Clone)]
struct Function {
    start: Start,
    /// The trampoline's address, once it has been needed.
    trampoline: Option<HostAddr>,
}

/// The functions of an address space that have traps on them.
#[derive(Clone, Default)]
pub struct Originals {
    functions: HashMap<HostAddr, Function>,
    trampolines: u64,
}

/// The register that trampolines may overwrite. The ABI passes no argument in it.
const SCRATCH: Register = Register::R11;

fn uses_scratch(instruction: &Instruction) -> bool {
    let operands = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    let mut registers = operands.chain([instruction.memory_base(), instruction.memory_index()]);
    registers.any(|register| register.full_register() == SCRATCH)
}

/// The code of a trampoline at `to`, for the function at `from`. `None` if its first instructions cannot be moved.
fn relocated(start: &[u8], from: u64, to: u64) -> Option<Vec<u8>> {
    let mut decoder = Decoder::with_ip(64, start, from, DecoderOptions::NONE);
    let mut instructions = Vec::new();
    while decoder.position() < TRAP_BYTES {
        let mut instruction = decoder.decode();
        if instruction.is_invalid() || uses_scratch(&instruction) {
            return None;
        }
        if instruction.flow_control() == FlowControl::Call {
            // A call becomes a push and a jump, so that it returns into the function, where unwinders expect it to.
            if instruction.code() != Code::Call_rel32_64 || decoder.position() < TRAP_BYTES {
                return None;
            }
            instructions.push(Instruction::with2(Code::Mov_r64_imm64, SCRATCH, decoder.ip()).ok()?);
            instructions.push(Instruction::with1(Code::Push_r64, SCRATCH).ok()?);
            instruction = Instruction::with_branch(Code::Jmp_rel32_64, instruction.near_branch64()).ok()?;
        }
        // A 32-bit displacement cannot reach the operand from the trampoline, so its address goes into a register.
        if instruction.is_ip_rel_memory_operand() {
            let address = instruction.ip_rel_memory_address();
            instructions.push(Instruction::with2(Code::Mov_r64_imm64, SCRATCH, address).ok()?);
            instruction.set_memory_base(SCRATCH);
            instruction.set_memory_displacement64(0);
            instruction.set_memory_displ_size(0);
        }
        instructions.push(instruction);
    }
    instructions.push(Instruction::with_branch(Code::Jmp_rel32_64, decoder.ip()).ok()?);
    let block = InstructionBlock::new(&instructions, to);
    let code = BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer;
    if code.len() as u64 <= TRAMPOLINE_SPACING { Some(code) } else { None }
}

impl Originals {
    /// Puts a trap on the function at `at`.
    pub fn replace(
        &mut self,
        program: &mut dyn Program,
        at: HostAddr,
        id: TrapId,
    ) -> rewarp_host::Result<()> {
        let mut start = Start::default();
        if program.read(at, &mut start).is_ok() {
            self.functions.insert(at, Function { start, trampoline: None });
        }
        program.write(at, &trap_code(id))
    }

    /// Puts a trap on the function at `at`, but only if a trampoline can still run it afterwards.
    pub fn observe(
        &mut self,
        program: &mut dyn Program,
        at: HostAddr,
        id: TrapId,
    ) -> rewarp_host::Result<()> {
        if holds_trap(program, at, id) {
            return Ok(());
        }
        let mut start = Start::default();
        if program.read(at, &mut start).is_err() || relocated(&start, at.0, TRAMPOLINES.start).is_none() {
            tracing::info!(%at, "a function is not observed, since its first instructions cannot be moved");
            return Ok(());
        }
        self.replace(program, at, id)
    }

    /// Takes the trap away. Its trampoline stays, since a thread may be in it.
    pub fn restore(
        &mut self,
        program: &mut dyn Program,
        at: HostAddr,
        id: TrapId,
    ) -> rewarp_host::Result<()> {
        match self.functions.get(&at) {
            Some(function) if holds_trap(program, at, id) => program.write(at, &function.start[..TRAP_BYTES]),
            _ => Ok(()),
        }
    }

    /// Forgets any function at `at`, where a stand-in has now been mapped.
    pub fn forget(&mut self, at: HostAddr) {
        self.functions.remove(&at);
    }

    pub fn trampoline(&mut self, program: &mut dyn Program, at: HostAddr) -> Result<Option<HostAddr>, Fatal> {
        let Some(function) = self.functions.get_mut(&at) else { return Ok(None) };
        if function.trampoline.is_some() {
            return Ok(function.trampoline);
        }
        let trampoline = HostAddr(TRAMPOLINES.start + TRAMPOLINE_SPACING * self.trampolines);
        if !TRAMPOLINES.contains(&trampoline.0) {
            return Err(Fatal("the program has loaded a GPU library too many times; keep it loaded".into()));
        }
        let Some(code) = relocated(&function.start, at.0, trampoline.0) else {
            tracing::info!(%at, "a function cannot run, since its first instructions cannot be moved");
            return Ok(None);
        };
        program.write(trampoline, &code).map_err(fatal)?;
        function.trampoline = Some(trampoline);
        self.trampolines += 1;
        Ok(function.trampoline)
    }
}

impl Caller<'_> {
    /// Runs the function whose trap the thread is at.
    pub fn proceed(&mut self, arguments: [u64; 6]) -> Result<(), Fatal> {
        let mut registers = self.program.general_registers();
        let at = HostAddr(registers.rip);
        let unknown = || Fatal(format!("the program has moved a function that is observed to {at}"));
        registers.rip = self.own_code()?.ok_or_else(unknown)?.0;
        [registers.rdi, registers.rsi, registers.rdx, registers.rcx, registers.r8, registers.r9] = arguments;
        self.program.set_general_registers(&registers);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::relocated;

    const FROM: u64 = 0x7f00_0000_0000;
    const TO: u64 = 0x1000;

    fn holds(code: &[u8], address: u64) -> bool {
        code.windows(size_of::<u64>()).any(|word| word == address.to_le_bytes())
    }

    #[test]
    fn first_instructions_keep_their_meaning_or_are_not_moved() {
        // push rbp; mov rbp, rsp; sub rsp, 8; push 0
        let prologue = [0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x08, 0x6a, 0x00];
        let code = relocated(&prologue, FROM, TO).unwrap();
        assert!(code.starts_with(&prologue[..8]) && holds(&code, FROM + 8));
        // je +0x40; lea rax, [rip + 0x100]
        let code = relocated(&[0x74, 0x40, 0x48, 0x8d, 0x05, 0, 1, 0, 0], FROM, TO).unwrap();
        assert!([0x42, 0x109, 9].iter().all(|offset| holds(&code, FROM + offset)));
        // mov rax, [rip + 2] becomes a load through r11.
        let code = relocated(&[0x48, 0x8b, 0x05, 2, 0, 0, 0, 0x90], FROM, TO).unwrap();
        assert!(holds(&code, FROM + 9) && code[10..].starts_with(&[0x49, 0x8b, 0x03]));
        // push 1; call +0x20
        let code = relocated(&[0x6a, 0x01, 0xe8, 0x20, 0, 0, 0, 0x90], FROM, TO).unwrap();
        assert!(holds(&code, FROM + 7) && holds(&code, FROM + 0x27));
        // This call would return into the trap.
        assert_eq!(relocated(&[0xe8, 0x20, 0, 0, 0, 0x90, 0x90, 0x90], FROM, TO), None);
    }
}
