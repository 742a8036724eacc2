//! Translates one block: a straight run of code, with its side exits.

use iced_x86::Register::{RAX, RCX};
use iced_x86::{Code as Op, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

use super::blocks::BlockId;
use super::cache::{Cache, Exit, Mark};
use super::emit::{JRCXZ, JUMP_BYTES, SHORT_JUMP};
use super::instruction;
use super::layout::*;
use super::lent::{Lent, SPARE};
use super::link::Link;
use super::source::{LONGEST_INSTRUCTION, Source};
use super::state::Form;
use super::{Oddity, Reason, Watching};
use crate::cpu::Needs;
use crate::cpu::estimates::is_estimate;

pub(super) const BLOCK_BYTES: usize = 512;

pub(super) struct Block<'a> {
    pub cache: &'a mut Cache,
    pub source: Source<'a>,
    pub start: u64,
    pub id: Option<BlockId>,
    /// Only one instruction, which then stops wherever it leads.
    pub once: bool,
    /// At the point up to which the block is translated.
    pub lent: Lent,
}

impl Block<'_> {
    /// `link` is how the block is arrived at. A loop stays in one piece up to `loop_end`, though that repeats its first pass.
    pub fn translate(&mut self, link: Link, loop_end: u64) {
        let mut buffer = [0; BLOCK_BYTES];
        let (len, volatile) = self.cache.pages.fetch(self.source, self.start, self.id, &mut buffer);
        let bytes = &buffer[..len];
        let head = self.cache.hot.here();
        let mut decoder = Decoder::with_ip(64, bytes, self.start, DecoderOptions::NONE);
        let mut end = len;
        if volatile && !self.once {
            // The check covers only code that is about to run, and that nothing can change before it does.
            let mut all = Decoder::with_ip(64, bytes, self.start, DecoderOptions::NONE).into_iter();
            let last = all.find(|it| it.flow_control() != FlowControl::Next || self.may_write_code(it));
            end = last.map_or(len, |last| last.next_ip().wrapping_sub(self.start) as usize);
            self.check_unchanged(&bytes[..end]);
        }
        let (mut instruction, mut needs, mut after_call) = (Instruction::default(), Needs::default(), false);
        loop {
            let (pc, offset) = (decoder.ip(), decoder.position());
            if !self.once && self.cache.breakpoints.contains(&pc) {
                self.leave(Reason::Breakpoint, pc);
                break;
            }
            decoder.decode_out(&mut instruction);
            let cut = instruction.is_invalid() && len - offset < LONGEST_INSTRUCTION;
            let joins = || pc >= loop_end && self.cache.starts_block(pc, Link::Jump(self.lent));
            // Padding after a call that never returns leads to another function, which is better off behind its entry.
            if std::mem::replace(&mut after_call, instruction.is_call_near())
                && instruction.mnemonic() == Mnemonic::Nop
                && instruction.len() > 1
                && !self.once
            {
                break self.leave_once(Reason::Branch, pc);
            }
            if offset > 0 && (self.once || cut || offset >= end) || (offset > 0 || link.ticks()) && joins() {
                self.link(&[0xe9], pc, Link::Jump(self.lent));
                break;
            }
            let own = &bytes[offset..decoder.position()];
            if let Some(reason) = instruction::needs_supervisor(&instruction, own) {
                if reason == Reason::Syscall {
                    self.fast_syscall(&instruction);
                    continue;
                }
                if let Reason::Trap(_) = reason {
                    self.note_stack_top(pc);
                }
                self.leave(reason, pc);
                break;
            }
            if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) {
                continue;
            }
            let more = Needs::of(&instruction);
            if more.meets(self.cache.unused) {
                break self.leave_once(Reason::FirstUse, pc);
            }
            needs = needs.with(more);
            if !self.once && self.cache.mode.foreign_estimates && is_estimate(&instruction) {
                break self.leave(Reason::Step, pc);
            }
            let uses = self.uses(&instruction);
            if !self.once && self.cache.mode.watching != Watching::Nothing {
                self.check_accesses(&instruction, uses.needed);
            }
            self.reclaim(uses.needed);
            match instruction.flow_control() {
                FlowControl::ConditionalBranch => self.conditional(&instruction, own),
                FlowControl::UnconditionalBranch => break self.branch(&[0xe9], &instruction),
                FlowControl::Call if instruction.is_call_near() => self.call(&instruction),
                FlowControl::IndirectCall => self.indirect(&instruction),
                FlowControl::Return | FlowControl::IndirectBranch => break self.indirect(&instruction),
                _ => {
                    let displacement = || decoder.get_constant_offsets(&instruction).displacement_offset();
                    if instruction::changes_segment(&instruction) {
                        self.cache.hot.store_dword(SEGMENTS_CHANGED, 1);
                    }
                    self.mark(pc);
                    self.ordinary(&instruction, own, displacement);
                    self.lent = self.lent.without(uses.overwritten);
                }
            }
        }
        self.cache.needs.extend(self.id.filter(|_| needs != Needs::default()).map(|id| (id, needs)));
        debug_assert!(self.cache.hot.here() - head >= JUMP_BYTES, "a block's head can be overwritten");
    }

    /// What is emitted next may fault, and has to look as if the instruction at `pc` had.
    pub fn mark(&mut self, pc: u64) {
        let at = self.cache.hot.here() as u32;
        self.cache.marks.push(Mark { at, pc, copied: false, borrowed: None, lent: self.lent });
    }

    /// A way out to the supervisor, in the cold area. `via` is one of the entries of [`LEAVE`].
    pub fn exit(&mut self, reason: Reason, pc: u64, via: u64) -> u64 {
        self.cache.exit(Exit::new(reason, pc, self.lent), via)
    }

    pub fn leave(&mut self, reason: Reason, pc: u64) {
        let exit = self.exit(reason, pc, LEAVE);
        self.cache.hot.jump(exit);
    }

    /// An exit that is then linked to the translation of `pc`.
    fn leave_once(&mut self, reason: Reason, pc: u64) {
        let site = self.cache.hot.jump(self.cache.cold.here()) as u32;
        self.cache.exit(Exit { site, ..Exit::new(reason, pc, self.lent) }, LEAVE);
    }

    /// Emits `opcode` to go where a direct jump does.
    fn branch(&mut self, opcode: &[u8], instruction: &Instruction) {
        let target = instruction.near_branch_target();
        self.link(opcode, target, if target > instruction.ip() { Link::Jump } else { Link::Back }(self.lent));
    }

    /// Emits a branch with a 32-bit displacement.
    pub fn link(&mut self, opcode: &[u8], target: u64, link: Link) {
        let known = self.cache.find(target, link).filter(|_| !self.once);
        self.cache.hot.raw(opcode);
        let site = self.cache.hot.displacement(known.unwrap_or(self.cache.cold.here())) as u32;
        let exit = Exit { reason: Reason::Branch, pc: target, link, site };
        if self.once {
            let via = if let Link::Call { .. } = link { STEP_BY_CALL } else { LEAVE };
            self.cache.exit(Exit { site: 0, ..exit }, via);
        } else if known.is_none() {
            self.cache.region.add(exit);
        }
    }

    fn conditional(&mut self, instruction: &Instruction, bytes: &[u8]) {
        if instruction.is_jcc_short_or_near() {
            return self.branch(&[0x0f, 0x80 | (instruction.condition_code() as u8 - 1)], instruction);
        }
        // `loop` and `jrcxz` have only a short form.
        self.cache.hot.raw(&bytes[..bytes.len() - 1]);
        self.cache.hot.raw(&[2, SHORT_JUMP, JUMP_BYTES as u8]);
        self.branch(&[0xe9], instruction);
    }

    /// Should the instruction fault, the register's value is found in [`BORROWED`].
    pub fn borrow(&mut self, register: Register) {
        self.cache.hot.store(BORROWED, register);
        if let Some(mark) = self.cache.marks.last_mut() {
            mark.borrowed = Some(register.number() as u8);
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
            self.leave(Reason::Unsupported(Oddity::Encoding), instruction.ip());
        }
    }

    /// One mark serves a whole run of copied instructions.
    fn copy(&mut self, bytes: &[u8]) {
        self.cache.hot.raw(bytes);
        let shift = |mark: &Mark| mark.pc.wrapping_sub(mark.at.into());
        match &mut self.cache.marks[..] {
            [.., run, own]
                if !self.once && run.copied && (shift(run), run.lent) == (shift(own), own.lent) =>
            {
                self.cache.marks.pop();
            }
            [.., own] => own.copied = true,
            [] => {}
        }
    }

    fn ordinary(&mut self, instruction: &Instruction, bytes: &[u8], displacement: impl FnOnce() -> usize) {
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
        } else if self.lent.has(SPARE) && instruction::allows_base(instruction, SPARE) {
            self.through(*instruction, SPARE);
        } else if let Some(register) = instruction::loaded_register(instruction) {
            self.borrow(register);
            self.through(*instruction, register);
        } else {
            let register = instruction::spare_register(instruction);
            self.borrow(register);
            self.through(*instruction, register);
            self.cache.hot.load(register, BORROWED);
        }
    }

    /// A trap nearly always returns to its caller, and this saves the supervisor a syscall.
    fn note_stack_top(&mut self, pc: u64) {
        self.lend(Lent::of(SPARE));
        self.mark(pc);
        // mov r10, [rsp]
        self.cache.hot.raw(&[0x4c, 0x8b, 0x14, 0x24]);
        self.cache.hot.store(STACK_TOP, SPARE);
    }

    fn fast_syscall(&mut self, instruction: &Instruction) {
        self.reclaim(Lent::ALL);
        let next = self.cache.hot.here() + JUMP_BYTES;
        self.cache.hot.jump(self.cache.cold.here());
        self.cache.cold.store_dword(CONTINUE, next);
        self.cache.cold.store_dword(FAST_PC, instruction.ip());
        self.cache.cold.store_dword(FAST_PC + 4, instruction.ip() >> 32);
        // The fast path takes `syscall` to be two bytes long.
        self.exit(Reason::Syscall, instruction.ip(), if instruction.len() == 2 { FAST_PATH } else { LEAVE });
    }

    fn check_unchanged(&mut self, bytes: &[u8]) {
        self.lend(Lent::of(RCX));
        let stale = self.exit(Reason::Stale, self.start, LEAVE_RAX_SAVED);
        let hot = &mut self.cache.hot;
        hot.store(SAVED_RAX, RAX);
        let mut offset = 0;
        while offset < bytes.len() {
            // The program may have turned alignment checks on.
            let fits = |&width: &usize| {
                (self.start as usize + offset).is_multiple_of(width) && offset + width <= bytes.len()
            };
            let width = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
            if width < 4 {
                hot.constant(RAX, 0);
            }
            let mut expected = [0; 8];
            expected[..width].copy_from_slice(&bytes[offset..offset + width]);
            // A load into `rax`, `eax`, `ax` or `al` from a 64-bit address.
            hot.raw([&[0xa0][..], &[0x66, 0xa1], &[0xa1], &[0x48, 0xa1]][width.ilog2() as usize]);
            hot.raw(&(self.start + offset as u64).to_le_bytes());
            hot.compare_into_rcx(RAX, u64::from_le_bytes(expected));
            let same = hot.short(JRCXZ);
            hot.jump(stale);
            hot.land(same);
            offset += width;
        }
        hot.load(RAX, SAVED_RAX);
    }
}
