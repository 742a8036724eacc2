//! The machine code that defers a call of the runtime, if one of the permits in `permits.rs` fits it.
//!
//! Throughout, `r11` points to the call's record, `rdi` to that record's end, `r9` to a permit and `rdx` to its next
//! step. The program's own values of all registers are in the record.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::permits::*;
use super::record::{
    OutputHeader, Record, end_record, enter, leave_to_supervisor, restore_flags_and_stack, saved,
    start_record,
};
use crate::Result;
use crate::layout::*;
use crate::translate::routines::{Assembled, Routines};

const WORD: i32 = size_of::<u64>() as i32;

pub fn add_trap_routines(routines: &mut Routines) -> Result<()> {
    routines.add(DECLINE_TRAP, |a| {
        restore_scratch_registers(a)?;
        leave_to_supervisor(a)
    })?;
    routines.add(FAST_TRAP, defer)
}

fn restore_scratch_registers(a: &mut CodeAssembler) -> Assembled {
    [rdi, rsi, rdx, r8, r9].into_iter().try_for_each(|register| a.mov(register, qword_ptr(saved(register))))
}

/// A field of the step that is being done, which lies just before `rdx`.
fn step(offset: usize) -> AsmMemoryOperand {
    dword_ptr(rdx - (size_of::<Step>() - offset))
}

fn defer(a: &mut CodeAssembler) -> Assembled {
    let mut leave = a.create_label();
    let mut next_permit = a.create_label();
    let mut next_step = a.create_label();
    let mut not_test = a.create_label();
    let mut not_copy = a.create_label();
    let mut not_scan = a.create_label();
    let mut jumps = a.create_label();
    let mut finish = a.create_label();
    enter(a, leave)?;
    a.cmp(qword_ptr(PERMIT_STAMP), 0)?;
    a.je(leave)?;
    a.cld()?;
    start_record(a)?;
    find_permit(a, &mut next_permit)?;

    a.set_label(&mut next_step)?;
    a.add(rdx, size_of::<Step>() as i32)?;
    a.mov(ecx, step(offset_of!(Step, place)))?;
    a.mov(eax, step(offset_of!(Step, kind)))?;
    a.cmp(eax, TEST)?;
    a.jne(not_test)?;
    a.mov(eax, dword_ptr(r11 + rcx))?;
    a.sub(eax, step(offset_of!(Step, least)))?;
    a.cmp(eax, step(offset_of!(Step, span)))?;
    a.jbe(next_step)?;
    a.jmp(next_permit)?;

    a.set_label(&mut not_test)?;
    a.cmp(eax, COPY)?;
    a.jne(not_copy)?;
    copy(a, next_permit)?;
    a.jmp(next_step)?;

    // All tests have passed, so the supervisor need not add this permit again, whatever happens now.
    a.set_label(&mut not_copy)?;
    a.mov(qword_ptr(WAS_PERMITTED), 1)?;
    a.cmp(eax, SCAN)?;
    a.jne(not_scan)?;
    scan(a)?;
    a.jmp(next_step)?;

    a.set_label(&mut not_scan)?;
    a.cmp(eax, JUMP)?;
    a.je(jumps)?;
    check_terms(a)?;
    return_zero(a)?;
    a.jmp(finish)?;
    a.set_label(&mut jumps)?;
    a.mov(qword_ptr(r11 + offset_of!(Record, return_time)), 0)?;
    a.mov(rax, qword_ptr(r9 + offset_of!(Header, target)))?;
    a.mov(qword_ptr(r11 + offset_of!(Record, result)), rax)?;
    a.set_label(&mut finish)?;
    go_on(a)?;
    a.set_label(&mut leave)?;
    leave_to_supervisor(a)
}

/// Goes through the permits for this thread and trap: first those whose hash has the first argument in it, and then
/// the others. For each it falls through, and `next_permit` goes on with the search.
fn find_permit(a: &mut CodeAssembler, next_permit: &mut CodeLabel) -> Assembled {
    let mut chain = a.create_label();
    let mut look = a.create_label();
    let mut end_of_chain = a.create_label();
    // `r8` is the key.
    a.mov(r8, qword_ptr(FAST_PC))?;
    a.add(r8, qword_ptr(saved(rdi)))?;
    a.jmp(chain)?;
    a.set_label(&mut end_of_chain)?;
    a.cmp(r8, qword_ptr(FAST_PC))?;
    a.je(DECLINE_TRAP)?;
    a.mov(r8, qword_ptr(FAST_PC))?;
    a.set_label(&mut chain)?;
    a.mov(rax, HASH_MULTIPLIER)?;
    a.imul_2(rax, r8)?;
    a.shr(rax, u64::BITS - BUCKET_BITS)?;
    a.mov(r9d, dword_ptr(rax * size_of::<u32>() + PERMIT_BUCKETS.start as i32))?;
    a.jmp(look)?;
    a.set_label(next_permit)?;
    a.mov(r9d, dword_ptr(r9 + offset_of!(Header, next)))?;
    a.set_label(&mut look)?;
    a.test(r9d, r9d)?;
    a.jz(end_of_chain)?;
    for (slot, field) in [
        (PERMIT_STAMP, offset_of!(Header, stamp)),
        (FAST_PC, offset_of!(Header, pc)),
        (PERMIT_TID, offset_of!(Header, tid)),
    ] {
        a.mov(rax, qword_ptr(slot))?;
        a.cmp(rax, qword_ptr(r9 + field))?;
        a.jne(*next_permit)?;
    }
    a.lea(rdi, qword_ptr(r11 + size_of::<Record>()))?;
    a.lea(rdx, qword_ptr(r9 + size_of::<Header>()))
}

/// Appends what the pointer at place `rcx` points to. A null pointer may be valid, but does not fit this permit. If
/// another one faults, the supervisor goes on at [`DECLINE_TRAP`].
fn copy(a: &mut CodeAssembler, next_permit: CodeLabel) -> Assembled {
    a.mov(rsi, qword_ptr(r11 + rcx))?;
    a.test(rsi, rsi)?;
    a.jz(next_permit)?;
    a.mov(ecx, step(offset_of!(Step, span)))?;
    a.mov(qword_ptr(rdi + offset_of!(OutputHeader, at)), rsi)?;
    a.mov(qword_ptr(rdi + offset_of!(OutputHeader, len)), rcx)?;
    a.add(rdi, size_of::<OutputHeader>() as i32)?;
    a.rep().movsb()
}

/// Declines the call if a word of the copy at place `rcx` is an avoided address.
fn scan(a: &mut CodeAssembler) -> Assembled {
    let mut next = a.create_label();
    a.lea(rsi, qword_ptr(r11 + rcx))?;
    a.mov(ecx, step(offset_of!(Step, span)))?;
    a.set_label(&mut next)?;
    a.lodsq()?;
    a.sub(rax, qword_ptr(AVOIDED_START))?;
    a.cmp(rax, qword_ptr(AVOIDED_BYTES))?;
    a.jb(DECLINE_TRAP)?;
    a.sub(ecx, WORD)?;
    a.cmp(ecx, WORD)?;
    a.jae(next)
}

/// Makes a syscall whose second argument is an output, which it puts in [`OWN_OUTPUT`].
fn own_syscall(a: &mut CodeAssembler, number: i64, first: i32) -> Assembled {
    a.push(rdi)?;
    a.push(r11)?;
    a.mov(eax, number as u32)?;
    a.mov(edi, first)?;
    a.mov(esi, OWN_OUTPUT as u32)?;
    a.call(UNTRACED)?;
    a.pop(r11)?;
    a.pop(rdi)?;
    a.test(rax, rax)?;
    a.jnz(DECLINE_TRAP)
}

/// Declines the call unless the terms allow it. The page faults are counted even if it has no chance, since the stop
/// that follows may protect memory as of that count.
fn check_terms(a: &mut CodeAssembler) -> Assembled {
    let mut passed = a.create_label();
    let output = |offset: usize| qword_ptr(OWN_OUTPUT + offset as u64);
    a.cmp(qword_ptr(DEFERRAL), OPEN as i32)?;
    a.je(passed)?;
    own_syscall(a, libc::SYS_getrusage, libc::RUSAGE_SELF)?;
    a.mov(rax, output(offset_of!(libc::rusage, ru_minflt)))?;
    a.add(rax, output(offset_of!(libc::rusage, ru_majflt)))?;
    a.mov(qword_ptr(FAULTS_SEEN), rax)?;
    a.cmp(qword_ptr(DEFERRAL), OPEN_UNTIL_FAULT as i32)?;
    a.jne(DECLINE_TRAP)?;
    a.cmp(rax, qword_ptr(FAULTS_ALLOWED))?;
    a.jne(DECLINE_TRAP)?;
    // The label lies on the next instruction that is emitted.
    a.set_label(&mut passed)
}

/// Notes the time of the call, and changes the saved registers as its return does.
fn return_zero(a: &mut CodeAssembler) -> Assembled {
    const NANOSECONDS_PER_SECOND: i32 = 1_000_000_000;
    let output = |offset: usize| qword_ptr(OWN_OUTPUT + offset as u64);
    own_syscall(a, libc::SYS_clock_gettime, libc::CLOCK_REALTIME)?;
    a.imul_3(rax, output(offset_of!(libc::timespec, tv_sec)), NANOSECONDS_PER_SECOND)?;
    a.add(rax, output(offset_of!(libc::timespec, tv_nsec)))?;
    a.mov(qword_ptr(r11 + offset_of!(Record, return_time)), rax)?;
    // The first copy begins with the return address.
    a.mov(rax, qword_ptr(r11 + size_of::<Record>() + size_of::<OutputHeader>()))?;
    a.mov(qword_ptr(r11 + offset_of!(Record, result)), rax)?;
    a.mov(qword_ptr(SAVED_RAX), 0)?;
    a.add(qword_ptr(SAVED_RSP), WORD)
}

/// Closes the record, and goes back to translated code. That goes on at the record's result, which it finds in
/// [`FAST_PC`].
fn go_on(a: &mut CodeAssembler) -> Assembled {
    a.mov(eax, dword_ptr(r9 + offset_of!(Header, trap)))?;
    a.mov(qword_ptr(r11 + offset_of!(Record, trap)), rax)?;
    a.mov(rax, qword_ptr(r11 + offset_of!(Record, result)))?;
    a.mov(qword_ptr(FAST_PC), rax)?;
    a.mov(qword_ptr(WAS_PERMITTED), 0)?;
    end_record(a)?;
    restore_scratch_registers(a)?;
    for (register, slot) in [(rax, SAVED_RAX), (rcx, SAVED_RCX), (r11, SAVED_R11)] {
        a.mov(register, qword_ptr(slot))?;
    }
    restore_flags_and_stack(a)?;
    a.jmp(qword_ptr(CONTINUE))
}
