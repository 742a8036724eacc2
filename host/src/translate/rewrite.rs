//! Translates the instructions that do not branch. Most are copied, and those that address by the pc are rewritten.

use iced_x86::{Code as Op, Instruction, Register};

use super::block::Block;
use super::cache::FaultSite;
use super::state::Form;
use super::steal::SPARE;
use super::{Reason, Untranslatable, instruction};
use crate::layout::TEMPORARY;

impl Block<'_> {
    /// Frees `register` for one instruction. Should that fault, the value is found in [`TEMPORARY`].
    pub fn spill(&mut self, register: Register) {
        self.cache.hot.store(TEMPORARY, register);
        if let Some(site) = self.cache.fault_sites.last_mut() {
            site.temporary = Some(register.number() as u8);
        }
    }

    /// Emits `instruction`, with a pc-relative address held in `register`.
    pub fn through(&mut self, mut instruction: Instruction, register: Register) {
        if instruction.is_ip_rel_memory_operand() {
            self.cache.hot.constant(register, instruction.ip_rel_memory_address());
            instruction.set_memory_base(register);
            instruction.set_memory_displacement64(0);
            instruction.set_memory_displ_size(0);
        }
        self.encode(&instruction);
    }

    pub fn encode(&mut self, instruction: &Instruction) {
        let cache = &mut *self.cache;
        let encoded = cache.encoder.encode(instruction, cache.hot.here()).is_ok();
        let mut bytes = cache.encoder.take_buffer();
        if encoded {
            cache.hot.raw(&bytes);
        }
        bytes.clear();
        cache.encoder.set_buffer(bytes);
        if !encoded {
            self.leave(Reason::Unsupported(Untranslatable::Encoding), instruction.ip());
        }
    }

    /// Emits an instruction unchanged. One fault site serves a whole run of such instructions.
    fn copy(&mut self, bytes: &[u8]) {
        self.cache.hot.raw(bytes);
        let shift = |site: &FaultSite| site.pc.wrapping_sub(site.at.into());
        let continues = |run: &FaultSite, own: &FaultSite| {
            run.copied && shift(run) == shift(own) && run.stolen == own.stolen
        };
        match &mut self.cache.fault_sites[..] {
            [.., run, own] if !self.single_step && continues(run, own) => drop(self.cache.fault_sites.pop()),
            [.., own] => own.copied = true,
            [] => {}
        }
    }

    /// Translates an instruction that does not branch. `displacement` gives the place of that field in `bytes`.
    pub fn ordinary(
        &mut self,
        instruction: &Instruction,
        bytes: &[u8],
        displacement: impl FnOnce() -> usize,
    ) {
        if let Some(form) = Form::of(instruction) {
            return self.move_state(instruction, form);
        }
        if !instruction.is_ip_rel_memory_operand() {
            return self.copy(bytes);
        }
        let address = instruction.ip_rel_memory_address();
        let next = self.cache.hot.here() + bytes.len() as u64;
        if instruction.code() == Op::Lea_r64_m {
            self.cache.hot.constant(instruction.op0_register(), address);
        } else if let Ok(near) = i32::try_from(address.wrapping_sub(next) as i64) {
            let at = self.cache.hot.bytes.len() + displacement();
            self.copy(bytes);
            self.cache.hot.bytes[at..at + 4].copy_from_slice(&near.to_le_bytes());
        } else if self.stolen.has(SPARE) && instruction::allows_base(instruction, SPARE) {
            self.through(*instruction, SPARE);
        } else if let Some(register) = instruction::loaded_register(instruction) {
            self.spill(register);
            self.through(*instruction, register);
        } else {
            let register = instruction::spare_register(instruction);
            self.spill(register);
            self.through(*instruction, register);
            self.cache.hot.load(register, TEMPORARY);
        }
    }
}
