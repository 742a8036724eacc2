//! Translates one block: a straight run of code, with its side exits.
//!
//! Ordinary instructions are copied (`rewrite.rs`). Branches are redirected into the cache, and those that go
//! backward count a tick. A syscall, a trap or a logged instruction becomes an exit to the supervisor.

use std::ops::ControlFlow::{self, Break, Continue};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register::RCX};

use super::blocks::BlockId;
use super::cache::{Cache, Exit, FaultSite};
use super::emit::{JRCXZ, JUMP, JUMP_BYTES, SHORT_JUMP, jump_if_opcode};
use super::link::Link;
use super::source::{LONGEST_INSTRUCTION, Source};
use super::steal::{SPARE, Stolen};
use super::{Reason, Watching, instruction};
use crate::cpu::Needs;
use crate::cpu::estimates::is_estimate;
use crate::layout::*;

pub(super) const BLOCK_BYTES: usize = 512;

pub(super) struct Block<'a> {
    pub cache: &'a mut Cache,
    pub source: Source<'a>,
    pub start: u64,
    pub id: Option<BlockId>,
    /// Only one instruction, which then stops wherever it leads.
    pub single_step: bool,
    /// Which registers are stolen at the point up to which the block is translated.
    pub stolen: Stolen,
}

impl Block<'_> {
    /// Emits the block. `link` is how it is arrived at. Up to `loop_end` it never jumps into another block, so that a
    /// loop stays in one piece, though the code of its first pass is then there twice.
    pub fn translate(&mut self, link: Link, loop_end: Option<u64>) {
        let mut buffer = [0; BLOCK_BYTES];
        let fetched = self.cache.pages.fetch(self.source, self.start, self.id, &mut buffer);
        let bytes = &buffer[..fetched.len];
        let head = self.cache.hot.here();
        let end =
            if fetched.is_volatile && !self.single_step { self.guard_volatile(bytes) } else { bytes.len() };
        let mut decoder = Decoder::with_ip(64, bytes, self.start, DecoderOptions::NONE);
        let mut instruction = Instruction::default();
        let mut needs = Needs::default();
        loop {
            let pc = decoder.ip();
            let offset = decoder.position();
            if !self.single_step && self.cache.breakpoints.contains(&pc) {
                self.leave(Reason::Breakpoint, pc);
                break;
            }
            let follows_call = instruction.is_call_near();
            decoder.decode_out(&mut instruction);
            // Padding after a call that never returns leads to another function, which is better off behind its entry.
            let is_padding = instruction.mnemonic() == Mnemonic::Nop && instruction.len() > 1;
            if follows_call && is_padding && !self.single_step {
                self.leave_until_linked(Reason::Branch, pc);
                break;
            }
            let is_first = offset == 0;
            let is_cut_off = instruction.is_invalid() && bytes.len() - offset < LONGEST_INSTRUCTION;
            let must_end = !is_first && (self.single_step || is_cut_off || offset >= end);
            // A block that starts with a tick can go straight on to its twin that does not.
            let may_join = (!is_first || link.ticks()) && loop_end.is_none_or(|end| pc >= end);
            if must_end || may_join && self.cache.starts_block(pc, Link::Jump(self.stolen)) {
                self.link(&[JUMP], pc, Link::Jump(self.stolen));
                break;
            }
            let own = &bytes[offset..decoder.position()];
            if self.translate_one(&instruction, own, &decoder, &mut needs).is_break() {
                break;
            }
        }
        if let Some(id) = self.id
            && needs != Needs::default()
        {
            self.cache.needs.push((id, needs));
        }
        assert!(self.cache.hot.here() - head >= JUMP_BYTES, "a block's head can be overwritten");
    }

    /// Translates one instruction, which `decoder` has just read from `bytes`. Returns `Break` if the block ends
    /// there. What the instruction needs of the CPU is added to `needs`.
    #[inline]
    fn translate_one(
        &mut self,
        instruction: &Instruction,
        bytes: &[u8],
        decoder: &Decoder,
        needs: &mut Needs,
    ) -> ControlFlow<()> {
        let pc = instruction.ip();
        if let Some(reason) = instruction::needs_supervisor(instruction, bytes) {
            // The fast paths do not expect a prefix.
            let via = match bytes {
                _ if bytes == SYSCALL => Some(FAST_PATH),
                _ if bytes == RDTSC => Some(FAST_RDTSC),
                _ if bytes == RDTSCP => Some(FAST_RDTSCP),
                _ => None,
            };
            if let Some(via) = via {
                self.try_fast_path(instruction, reason, via);
                return Continue(());
            }
            if let Reason::Trap(_) = reason {
                self.trap(instruction, reason);
            } else {
                self.leave(reason, pc);
            }
            return Break(());
        }
        if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) {
            return Continue(());
        }
        if instruction.mnemonic() == Mnemonic::Pause && !self.single_step {
            self.pause(instruction);
            return Continue(());
        }
        let own_needs = Needs::of(instruction);
        if own_needs.meets(self.cache.unused) {
            self.leave_until_linked(Reason::FirstUse, pc);
            return Break(());
        }
        *needs = needs.with(own_needs);
        if !self.single_step && self.cache.mode.foreign_estimates && is_estimate(instruction) {
            self.leave(Reason::Step, pc);
            return Break(());
        }
        let uses = self.uses(instruction);
        let is_probed = self.cache.probed.contains(&instruction.ip());
        if !self.single_step && (self.cache.mode.watching != Watching::Nothing || is_probed) {
            self.check_accesses(instruction, uses.needed);
        }
        self.restore(uses.needed);
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => self.conditional(instruction, bytes),
            FlowControl::Call if instruction.is_call_near() => self.call(instruction),
            FlowControl::IndirectCall => self.indirect(instruction),
            FlowControl::UnconditionalBranch => {
                self.branch(&[JUMP], instruction);
                return Break(());
            }
            FlowControl::Return | FlowControl::IndirectBranch => {
                self.indirect(instruction);
                return Break(());
            }
            _ => {
                if instruction::changes_segment(instruction) {
                    self.cache.hot.store_dword(SEGMENTS_CHANGED, 1);
                }
                self.may_fault(pc);
                self.ordinary(instruction, bytes, || {
                    decoder.get_constant_offsets(instruction).displacement_offset()
                });
                self.stolen = self.stolen.without(uses.overwritten);
            }
        }
        Continue(())
    }

    /// Notes that what is emitted next may fault, and then has to look as if the instruction at `pc` had.
    pub fn may_fault(&mut self, pc: u64) {
        let at = self.cache.hot.here() as u32;
        self.cache.fault_sites.push(FaultSite {
            at,
            pc,
            copied: false,
            temporary: None,
            stolen: self.stolen,
        });
    }

    /// A way out to the supervisor, in the cold area. `via` is one of the entries of [`LEAVE`].
    pub fn exit(&mut self, reason: Reason, pc: u64, via: u64) -> u64 {
        self.cache.exit(Exit::new(reason, pc, self.stolen), via)
    }

    pub fn leave(&mut self, reason: Reason, pc: u64) {
        let exit = self.exit(reason, pc, LEAVE);
        self.cache.hot.jump(exit);
    }

    /// An exit that is then linked to the translation of `pc`.
    fn leave_until_linked(&mut self, reason: Reason, pc: u64) {
        let site = self.cache.hot.jump(self.cache.cold.here()) as u32;
        self.cache.exit(Exit { site: Some(site), ..Exit::new(reason, pc, self.stolen) }, LEAVE);
    }

    /// Emits `opcode` to go where a direct jump does.
    fn branch(&mut self, opcode: &[u8], instruction: &Instruction) {
        let target = instruction.near_branch_target();
        let link = if target > instruction.ip() { Link::Jump(self.stolen) } else { Link::Back(self.stolen) };
        self.link(opcode, target, link);
    }

    /// Emits a branch with a 32-bit displacement.
    pub fn link(&mut self, opcode: &[u8], target: u64, link: Link) {
        let known = if self.single_step { None } else { self.cache.find(target, link) };
        self.cache.hot.raw(opcode);
        let site = self.cache.hot.displacement(known.unwrap_or(self.cache.cold.here())) as u32;
        let exit = Exit { reason: Reason::Branch, pc: target, link, site: Some(site) };
        if self.single_step {
            let via = if let Link::Call { .. } = link { STEP_BY_CALL } else { LEAVE };
            self.cache.exit(Exit { site: None, ..exit }, via);
        } else if known.is_none() {
            self.cache.region.add(exit);
        }
    }

    fn conditional(&mut self, instruction: &Instruction, bytes: &[u8]) {
        if instruction.is_jcc_short_or_near() {
            // The decoder counts conditions from 1.
            return self.branch(&jump_if_opcode(instruction.condition_code() as u8 - 1), instruction);
        }
        // `loop` and `jrcxz` have only a short form. It leads to a long jump, which the other way skips.
        self.cache.hot.raw(&bytes[..bytes.len() - 1]);
        self.cache.hot.raw(&[2, SHORT_JUMP, JUMP_BYTES as u8]);
        self.branch(&[JUMP], instruction);
    }

    /// Translates a trap. It first copies the return address into the context. The supervisor nearly always needs that,
    /// and is saved a syscall.
    fn trap(&mut self, instruction: &Instruction, reason: Reason) {
        self.steal(Stolen::of(SPARE));
        self.may_fault(instruction.ip());
        // mov r10, [rsp]
        self.cache.hot.raw(&[0x4c, 0x8b, 0x14, 0x24]);
        self.cache.hot.store(STACK_TOP, SPARE);
        self.try_fast_path(instruction, reason, FAST_TRAP);
        // A call that was deferred comes back here. It is no tick, just as one that stops is none.
        self.steal(Stolen::ALL);
        self.cache.hot.load(SPARE, FAST_PC);
        self.cache.hot.take_back_tick();
        self.cache.hot.look_up_target();
    }

    /// Translates `pause`. No other thread runs beside this one, so it does not wait, but ends the turn if the
    /// supervisor has asked for that.
    fn pause(&mut self, instruction: &Instruction) {
        self.steal(Stolen::of(RCX));
        self.cache.hot.load(RCX, STOPS_SPINNING);
        let goes_on = self.cache.hot.short(JRCXZ);
        self.leave(Reason::Spinning, instruction.next_ip());
        self.cache.hot.land(goes_on);
    }

    /// Emits a jump to the fixed routine `via`, which either does the instruction and comes back, or exits for
    /// `reason`.
    fn try_fast_path(&mut self, instruction: &Instruction, reason: Reason, via: u64) {
        self.restore(Stolen::ALL);
        let next = self.cache.hot.here() + JUMP_BYTES;
        self.cache.hot.jump(self.cache.cold.here());
        self.cache.cold.store_dword(CONTINUE, next);
        self.cache.cold.store_dword(FAST_PC, instruction.ip());
        self.cache.cold.store_dword(FAST_PC + 4, instruction.ip() >> 32);
        self.exit(reason, instruction.ip(), via);
    }
}
