//! Lets a plugin see the calls to a function of the program, which then runs as if nothing had happened.
//!
//! A trap takes the place of the function's first instructions. Those run from a trampoline, which jumps to the rest.

use std::collections::HashMap;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use rewarp_api::plugin::Fatal;
use rewarp_host::record::{Program, TRAP_BYTES, TrapId, trap_code};
use rewarp_schema::HostAddr;

use crate::process::{Caller, TRAMPOLINES, fatal};

const LONGEST_INSTRUCTION: usize = 15;
/// `jmp [rip]`, which the target's address follows.
const JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
const TRAMPOLINE_SPACING: u64 = 64;

#[derive(Clone)]
struct Function {
    displaced: Vec<u8>,
    /// It is made at the first call.
    trampoline: Option<HostAddr>,
}

/// The observed functions of an address space.
#[derive(Clone, Default)]
pub struct Observed {
    functions: HashMap<HostAddr, Function>,
    trampolines: u64,
}

/// The whole instructions that a trap would overwrite. `None` unless they do the same at any address.
fn displaced(code: &[u8]) -> Option<&[u8]> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    while decoder.position() < TRAP_BYTES {
        let instruction = decoder.decode();
        if instruction.flow_control() != FlowControl::Next || instruction.is_ip_rel_memory_operand() {
            return None;
        }
    }
    Some(&code[..decoder.position()])
}

impl Observed {
    /// Puts a trap on the function at `at`, which has just been mapped.
    pub fn add(&mut self, program: &mut dyn Program, at: HostAddr, id: TrapId) -> rewarp_host::Result<()> {
        let mut code = [0; TRAP_BYTES + LONGEST_INSTRUCTION];
        let start = if program.read(at, &mut code).is_ok() { displaced(&code) } else { None };
        let Some(start) = start else {
            tracing::info!(%at, "a function is not observed, since its first instructions cannot be moved");
            return Ok(());
        };
        self.functions.insert(at, Function { displaced: start.to_vec(), trampoline: None });
        program.write(at, &trap_code(id))
    }

    fn trampoline(&mut self, program: &mut dyn Program, at: HostAddr) -> Result<HostAddr, Fatal> {
        let unknown = || Fatal(format!("the program has moved a function that is observed to {at}"));
        let function = self.functions.get_mut(&at).ok_or_else(unknown)?;
        if let Some(trampoline) = function.trampoline {
            return Ok(trampoline);
        }
        let trampoline = HostAddr(TRAMPOLINES.start + TRAMPOLINE_SPACING * self.trampolines);
        if !TRAMPOLINES.contains(&trampoline.0) {
            return Err(Fatal("the program has loaded a GPU compiler too many times; keep it loaded".into()));
        }
        let rest = at.0 + function.displaced.len() as u64;
        let code = [&function.displaced[..], &JUMP, &rest.to_le_bytes()].concat();
        program.write(trampoline, &code).map_err(fatal)?;
        function.trampoline = Some(trampoline);
        self.trampolines += 1;
        Ok(trampoline)
    }
}

impl Caller<'_> {
    /// Runs the observed function whose trap the thread is at.
    pub fn proceed(&mut self, arguments: [u64; 6]) -> Result<(), Fatal> {
        let mut registers = self.program.general_registers();
        registers.rip = self.space.observed.trampoline(self.program, HostAddr(registers.rip))?.0;
        [registers.rdi, registers.rsi, registers.rdx, registers.rcx, registers.r8, registers.r9] = arguments;
        self.program.set_general_registers(&registers);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::displaced;

    #[test]
    fn only_instructions_that_work_anywhere_are_moved() {
        // push rbp; mov rbp, rsp; sub rsp, 8; push 0
        let prologue = [0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x08, 0x6a, 0x00];
        assert_eq!(displaced(&prologue), Some(&prologue[..8]));
        // mov rax, [rip]
        assert_eq!(displaced(&[0x48, 0x8b, 0x05, 0, 0, 0, 0, 0x90]), None);
        // push rbp; jmp
        assert_eq!(displaced(&[0x55, 0xe9, 0, 0, 0, 0, 0x90, 0x90]), None);
    }
}
