//! Translates one block: a straight run of code, with its side exits.

use iced_x86::Register::{RAX, RCX};
use iced_x86::{Code as Op, Decoder, DecoderOptions, FlowControl, Instruction, OpKind, Register};

use super::blocks::BlockId;
use super::cache::{Cache, Exit, Mark};
use super::emit::{IF_ZERO, JRCXZ, JUMP_BYTES, SHORT_JUMP};
use super::instruction::{self, FlagUse};
use super::layout::*;
use super::link::Link;
use super::source::{LONGEST_INSTRUCTION, Source};
use super::{Oddity, Reason, Watching};
use crate::cpu::Needs;
use crate::cpu::estimates::is_estimate;

pub(super) const BLOCK_BYTES: usize = 512;
/// How far ahead a tick looks for an instruction that overwrites the flags. It belongs to the trace format.
const LOOKAHEAD_INSTRUCTIONS: usize = 12;
const LOOKAHEAD_BYTES: usize = 64;

pub(super) struct Block<'a> {
    pub cache: &'a mut Cache,
    pub source: Source<'a>,
    pub start: u64,
    pub id: Option<BlockId>,
    /// Only one instruction, which then stops wherever it leads.
    pub once: bool,
}

impl Block<'_> {
    pub fn translate(&mut self) {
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
        let (mut instruction, mut needs) = (Instruction::default(), Needs::default());
        loop {
            let (pc, offset) = (decoder.ip(), decoder.position());
            if !self.once && self.cache.breakpoints.contains(&pc) {
                self.leave(Reason::Breakpoint, pc);
                break;
            }
            decoder.decode_out(&mut instruction);
            let cut = instruction.is_invalid() && len - offset < LONGEST_INSTRUCTION;
            if offset > 0 && (self.once || cut || offset >= end || self.cache.block(pc).is_some()) {
                self.branch(pc);
                break;
            }
            let own = &bytes[offset..decoder.position()];
            if let Some(reason) = instruction::needs_supervisor(&instruction, own) {
                if reason == Reason::Syscall && self.cache.mode.fast_path {
                    self.fast_syscall(&instruction);
                    continue;
                }
                self.leave(reason, pc);
                break;
            }
            let more = Needs::of(&instruction);
            if more.meets(self.cache.unused) {
                break self.leave_once(Reason::FirstUse, pc);
            }
            needs = needs.with(more);
            if !self.once && self.cache.mode.foreign_estimates && is_estimate(&instruction) {
                break self.leave(Reason::Step, pc);
            }
            if !self.once && self.cache.mode.watching != Watching::Nothing {
                self.check_accesses(&instruction);
            }
            let at = self.cache.hot.here() as u32;
            self.cache.marks.push(Mark { at, pc, copied: false, borrowed: None, rcx_saved: false });
            match instruction.flow_control() {
                FlowControl::ConditionalBranch => self.conditional(&instruction, own),
                FlowControl::UnconditionalBranch => {
                    self.transfer(pc, instruction.near_branch_target());
                    break;
                }
                FlowControl::Call if instruction.is_call_near() => self.call(&instruction),
                FlowControl::IndirectCall => self.indirect(&instruction),
                FlowControl::Return | FlowControl::IndirectBranch => break self.indirect(&instruction),
                _ => {
                    let displacement = || decoder.get_constant_offsets(&instruction).displacement_offset();
                    self.ordinary(&instruction, own, displacement);
                }
            }
        }
        self.cache.needs.extend(self.id.filter(|_| needs != Needs::default()).map(|id| (id, needs)));
        debug_assert!(self.cache.hot.here() - head >= JUMP_BYTES, "a block's head can be overwritten");
    }

    /// A way out to the supervisor, in the cold area. `via` is one of the entries of [`LEAVE`].
    pub fn exit(&mut self, reason: Reason, pc: u64, via: u64) -> u64 {
        self.cache.exit(Exit::new(reason, pc), via)
    }

    pub fn leave(&mut self, reason: Reason, pc: u64) {
        let exit = self.exit(reason, pc, LEAVE);
        self.cache.hot.jump(exit);
    }

    /// An exit that is then linked to the translation of `pc`.
    fn leave_once(&mut self, reason: Reason, pc: u64) {
        let site = self.cache.hot.jump(self.cache.cold.here()) as u32;
        self.cache.exit(Exit { site, ..Exit::new(reason, pc) }, LEAVE);
    }

    /// Goes to the translation of `target`, without a tick.
    fn branch(&mut self, target: u64) {
        self.link(&[0xe9], target, Link::Jump);
    }

    /// Emits a branch with a 32-bit displacement.
    pub fn link(&mut self, opcode: &[u8], target: u64, link: Link) {
        let known = self.cache.find(target, link).filter(|_| !self.once);
        self.cache.hot.raw(opcode);
        let site = self.cache.hot.displacement(known.unwrap_or(self.cache.cold.here()));
        if known.is_none() {
            let exit = Exit {
                reason: Reason::Branch,
                pc: target,
                link,
                site: if self.once { 0 } else { site as u32 },
            };
            self.cache.exit(exit, if link == Link::Jump { LEAVE } else { LEAVE_BY_CALL });
            self.cache.unlinked.push(exit);
        }
    }

    /// A taken direct branch at `pc`.
    fn transfer(&mut self, pc: u64, target: u64) {
        if target > pc {
            self.branch(target);
        } else if self.flags_dead_at(target) {
            let exit = self.exit(Reason::Budget, target, LEAVE);
            self.cache.hot.decrement(BUDGET);
            self.cache.hot.jump_if(IF_ZERO, exit);
            // `cmp eax, eax` leaves the flags as the last tick of a budget does.
            self.cache.hot.raw(&[0x39, 0xc0]);
            self.branch(target);
        } else {
            let exit = self.exit(Reason::Budget, target, LEAVE_RCX_SAVED);
            self.cache.hot.store(SAVED_RCX, RCX);
            self.cache.hot.decrement_through_rcx(BUDGET);
            let spent = self.cache.hot.short(JRCXZ);
            self.cache.hot.load(RCX, SAVED_RCX);
            self.branch(target);
            self.cache.hot.land(spent);
            self.cache.hot.jump(exit);
        }
    }

    fn flags_dead_at(&mut self, pc: u64) -> bool {
        let mut bytes = [0; LOOKAHEAD_BYTES];
        let (len, volatile) = self.cache.pages.fetch(self.source, pc, self.id, &mut bytes);
        let decoder = Decoder::with_ip(64, &bytes[..len], pc, DecoderOptions::NONE);
        let mut uses = decoder.into_iter().take(LOOKAHEAD_INSTRUCTIONS).map(|it| instruction::flag_use(&it));
        !volatile && matches!(uses.find(|it| !matches!(it, FlagUse::Unaffected)), Some(FlagUse::Overwritten))
    }

    fn conditional(&mut self, instruction: &Instruction, bytes: &[u8]) {
        let (pc, target) = (instruction.ip(), instruction.near_branch_target());
        let not_taken = if instruction.is_jcc_short_or_near() {
            let condition = instruction.condition_code() as u8 - 1;
            if target > pc {
                return self.link(&[0x0f, 0x80 | condition], target, Link::Jump);
            }
            self.cache.hot.short(0x70 | condition ^ 1)
        } else {
            // `loop` and `jrcxz` have no opposite.
            self.cache.hot.raw(&bytes[..bytes.len() - 1]);
            self.cache.hot.raw(&[2]);
            self.cache.hot.short(SHORT_JUMP)
        };
        self.transfer(pc, target);
        self.cache.hot.land(not_taken);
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
            [.., run, own] if !self.once && run.copied && shift(run) == shift(own) => {
                self.cache.marks.pop();
            }
            [.., own] => own.copied = true,
            [] => {}
        }
    }

    fn ordinary(&mut self, instruction: &Instruction, bytes: &[u8], displacement: impl FnOnce() -> usize) {
        if let Some(offset) = instruction::x87_pointer_offset(instruction) {
            return self.save_state(instruction, offset);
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

    /// Keeps the cache's addresses, and what depends on the CPU or on past context switches, out of saved state.
    fn save_state(&mut self, instruction: &Instruction, pointer_offset: i64) {
        let field = |code, offset: i64| {
            let mut store = *instruction;
            store.set_code(code);
            store.set_memory_displacement64(store.memory_displacement64().wrapping_add_signed(offset));
            store.set_memory_displ_size(8);
            store
        };
        let mut clear = field(Op::Mov_rm64_imm32, pointer_offset);
        clear.set_op1_kind(OpKind::Immediate32to64);
        clear.set_immediate32to64(0);
        let uses_rax = [instruction.memory_base(), instruction.memory_index()]
            .iter()
            .any(|it| it.full_register() == RAX);
        let relative = instruction.is_ip_rel_memory_operand();
        let masked = self.cache.mode.portable && instruction::is_xsave(instruction) && !uses_rax && !relative;
        let register = if masked { RAX } else { Register::RSI };
        self.borrow(register);
        if masked {
            // movzx eax, al; movzx eax, byte [PORTABLE_COMPONENTS + rax]
            self.cache.hot.raw(&[0x0f, 0xb6, 0xc0, 0x0f, 0xb6, 0x80]);
            self.cache.hot.dword(PORTABLE_COMPONENTS);
        }
        self.through(*instruction, register);
        self.through(clear, register);
        if pointer_offset == 8 {
            // AMD's CPUs seldom store the x87 data pointer, and have another mask for MXCSR.
            clear.set_memory_displacement64(clear.memory_displacement64().wrapping_add(8));
            self.through(clear, register);
            let mut mask = field(Op::Mov_rm32_imm32, 28);
            mask.set_op1_kind(OpKind::Immediate32);
            mask.set_immediate32(0xffff);
            self.through(mask, register);
        }
        if masked {
            // Every component that was asked for is marked as in use.
            let mut in_use = field(Op::Mov_rm8_r8, 512);
            in_use.set_op1_kind(OpKind::Register);
            in_use.set_op1_register(Register::AL);
            self.encode(&in_use);
        }
        self.cache.hot.load(register, BORROWED);
    }

    fn fast_syscall(&mut self, instruction: &Instruction) {
        let next = self.cache.hot.here() + JUMP_BYTES;
        self.cache.hot.jump(self.cache.cold.here());
        self.cache.cold.store_dword(CONTINUE, next);
        self.cache.cold.store_dword(FAST_PC, instruction.ip());
        self.cache.cold.store_dword(FAST_PC + 4, instruction.ip() >> 32);
        // The fast path takes `syscall` to be two bytes long.
        self.exit(Reason::Syscall, instruction.ip(), if instruction.len() == 2 { FAST_PATH } else { LEAVE });
    }

    fn check_unchanged(&mut self, bytes: &[u8]) {
        let stale = self.exit(Reason::Stale, self.start, LEAVE_BOTH_SAVED);
        let hot = &mut self.cache.hot;
        hot.store(SAVED_RCX, RCX);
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
            hot.compare_rax_into_rcx(u64::from_le_bytes(expected));
            let same = hot.short(JRCXZ);
            hot.jump(stale);
            hot.land(same);
            offset += width;
        }
        hot.load(RAX, SAVED_RAX);
        hot.load(RCX, SAVED_RCX);
    }
}
