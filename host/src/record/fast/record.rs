//! A record in the fast path's buffer, and the machine code with which every routine begins and ends one.

use std::mem::offset_of;

use iced_x86::code_asm::*;
use zerocopy::FromBytes;

use crate::layout::*;
use crate::syscalls::Arg;
use crate::translate::routines::Assembled;

/// One syscall, reading of the clock or deferred call in the buffer. Each output follows, as an [`OutputHeader`] and its
/// bytes. For a deferred call those are the copies of its arguments.
#[derive(FromBytes)]
#[repr(C)]
pub struct Record {
    /// The registers of [`SAVED`], as they were before the call.
    pub registers: [u64; 16],
    pub flags: u64,
    pub pc: u64,
    pub budget_left: u64,
    /// For a deferred call, where the program has gone on.
    pub result: u64,
    /// The trap of a deferred call, or else [`NO_TRAP`].
    pub trap: u64,
    /// When a deferred call returned. It is 0 for one that went on in the program's own code.
    pub return_time: u64,
    /// For a reading of the clock: the instruction's length, and the `rcx` that it leaves. The length is 0 for a syscall.
    pub clock_bytes: u64,
    pub clock_rcx: u64,
    /// Where in the buffer its last output ends.
    pub end: u64,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct OutputHeader {
    pub at: u64,
    pub len: u64,
}

/// The order of the registers in a record: first those that the routine uses, then the six arguments, then the rest.
pub const SAVED: [AsmRegister64; 16] =
    [rax, rcx, r11, rsp, rdi, rsi, rdx, r10, r8, r9, rbx, rbp, r12, r13, r14, r15];
/// The context's slots in which the routine keeps the first four of those registers.
pub const SLOTS: [u64; 4] = [SAVED_RAX, SAVED_RCX, SAVED_R11, SAVED_RSP];
pub const NO_TRAP: u64 = u64::MAX;
pub const WORD: usize = size_of::<u64>();

/// Saves the registers of [`SLOTS`] and the flags. Goes to `decline` if the buffer is full.
pub fn enter(a: &mut CodeAssembler, decline: CodeLabel) -> Assembled {
    for (slot, register) in SLOTS.into_iter().zip(SAVED) {
        a.mov(qword_ptr(slot), register)?;
    }
    a.mov(esp, OWN_STACK as u32)?;
    a.pushfq()?;
    a.mov(rcx, qword_ptr(BUFFER_ROOM))?;
    a.cmp(qword_ptr(BUFFER_USED), rcx)?;
    a.ja(decline)
}

pub fn leave_to_supervisor(a: &mut CodeAssembler) -> Assembled {
    restore_flags_and_stack(a)?;
    a.mov(rax, qword_ptr(SAVED_RAX))?;
    a.mov(r11, qword_ptr(SAVED_R11))?;
    a.jmp(LEAVE_BOTH_SAVED)
}

fn offset_in_record(register: AsmRegister64) -> usize {
    WORD * SAVED.iter().take_while(|&&other| other != register).count()
}

/// The program's value of a register, in the record.
pub fn saved(register: AsmRegister64) -> AsmMemoryOperand {
    r11 + offset_in_record(register)
}

/// Where a record has a place among the registers that a [permit](crate::permit) sees.
pub fn place_in_record(place: usize) -> usize {
    offset_in_record([rdi, rsi, rdx, rcx, r8, r9, rsp][place / WORD]) + place % WORD
}

/// A syscall's argument, in the record.
pub fn argument(arg: Arg) -> AsmMemoryOperand {
    r11 + WORD * (SLOTS.len() + arg)
}

pub fn restore_flags_and_stack(a: &mut CodeAssembler) -> Assembled {
    a.mov(esp, SAVED_FLAGS as u32)?;
    a.popfq()?;
    a.mov(rsp, qword_ptr(SAVED_RSP))
}

/// Begins a record, with the registers, the pc and the budget. Afterwards `r11` points to the record, and `rdi` to its
/// end.
pub fn start_record(a: &mut CodeAssembler) -> Assembled {
    a.mov(r11, qword_ptr(BUFFER_USED))?;
    a.add(r11, BUFFER as i32)?;
    let others = [
        (offset_of!(Record, flags), SAVED_FLAGS),
        (offset_of!(Record, pc), FAST_PC),
        (offset_of!(Record, budget_left), BUDGET),
    ];
    for (offset, slot) in (0..).step_by(WORD).zip(SLOTS).chain(others) {
        a.mov(rcx, qword_ptr(slot))?;
        a.mov(qword_ptr(r11 + offset), rcx)?;
    }
    for (place, register) in SAVED.into_iter().enumerate().skip(SLOTS.len()) {
        a.mov(qword_ptr(r11 + WORD * place), register)?;
    }
    a.mov(qword_ptr(r11 + offset_of!(Record, trap)), NO_TRAP as i32)?;
    a.lea(rdi, qword_ptr(r11 + size_of::<Record>()))
}

pub fn end_record(a: &mut CodeAssembler) -> Assembled {
    a.sub(rdi, BUFFER as i32)?;
    a.mov(qword_ptr(r11 + offset_of!(Record, end)), rdi)?;
    a.mov(qword_ptr(BUFFER_USED), rdi)
}
