//! The machine code that makes and logs a syscall, or a reading of the clock.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::record::*;
use super::{FAST, SLOW};
use crate::Result;
use crate::layout::*;
use crate::record::syscall::RESTARTS;
use crate::syscalls::output::Extent;
use crate::syscalls::{Arg, FastCall, Handling, Syscall, fast_calls};
use crate::translate::routines::{Assembled, Routines};

/// A call with a larger buffer takes the slow path.
const OUTPUT_LIMIT: u64 = 256 << 10;
/// Any record fits after this much of the buffer.
pub const MOST_ROOM: u64 = BUFFER_BYTES - OUTPUT_LIMIT - PAGE;
/// Every syscall's number is below this.
const NUMBER_LIMIT: i32 = 512;
/// The `st_blksize` of the files in `/proc`.
const PROC_BLOCK_BYTES: i32 = 1024;
const FIRST_AFTER_STDERR: i32 = libc::STDERR_FILENO + 1;

struct Labels {
    /// Leaves the call to the slow path.
    decline: CodeLabel,
    /// A subroutine that makes the call and starts its record. Afterwards `r11` points to the record, `rdi` to its
    /// end, and `rax` is the result.
    call: CodeLabel,
    /// A subroutine that appends the `rcx` bytes at `rsi`, unless that is null.
    copy: CodeLabel,
    /// Closes the record, and goes back to the program.
    finish: CodeLabel,
}

pub fn add_routines(routines: &mut Routines) -> Result<()> {
    routines.add(UNTRACED, |a| {
        a.syscall()?;
        a.ret()
    })?;
    routines.add(FAST_RDTSC, |a| read_clock(a, &RDTSC))?;
    routines.add(FAST_RDTSCP, |a| read_clock(a, &RDTSCP))?;
    super::trap_routine::add_trap_routines(routines)?;
    routines.add(FAST_PATH, dispatch)
}

/// Emits the routine that executes `rdtsc` or `rdtscp`, and records what it gave.
fn read_clock(a: &mut CodeAssembler, instruction: &[u8]) -> Assembled {
    let mut decline = a.create_label();
    enter(a, decline)?;
    start_record(a)?;
    a.mov(rcx, qword_ptr(SAVED_RCX))?;
    a.db(instruction)?;
    a.mov(dword_ptr(r11 + offset_of!(Record, result)), eax)?;
    a.mov(dword_ptr(r11 + offset_of!(Record, result) + size_of::<u32>()), edx)?;
    a.mov(qword_ptr(r11 + offset_of!(Record, clock_bytes)), instruction.len() as i32)?;
    a.mov(qword_ptr(r11 + offset_of!(Record, clock_rcx)), rcx)?;
    end_record(a)?;
    a.mov(rdi, qword_ptr(argument(0)))?;
    a.mov(r11, qword_ptr(SAVED_R11))?;
    restore_flags_and_stack(a)?;
    a.jmp(qword_ptr(CONTINUE))?;
    a.set_label(&mut decline)?;
    leave_to_supervisor(a)
}

/// Emits the routine for syscalls. It compares `rax` with each fast call's number, and jumps to that call's code.
fn dispatch(a: &mut CodeAssembler) -> Assembled {
    let mut to = Labels {
        decline: a.create_label(),
        call: a.create_label(),
        copy: a.create_label(),
        finish: a.create_label(),
    };
    let mut rows: Vec<_> = fast_calls().into_iter().map(|call| (call, a.create_label())).collect();
    enter(a, to.decline)?;
    a.cmp(rax, NUMBER_LIMIT)?;
    a.jae(to.decline)?;
    for (FastCall { syscall, command }, label) in &rows {
        if let Some(command) = *command {
            // Zero only if both the command and the number match.
            a.mov(ecx, command)?;
            a.xor(ecx, esi)?;
            a.lea(r11d, dword_ptr(rax - syscall.number as i32))?;
            a.or(ecx, r11d)?;
        } else {
            a.cmp(eax, syscall.number)?;
        }
        a.je(*label)?;
    }
    a.set_label(&mut to.decline)?;
    leave_to_supervisor(a)?;
    for (call, label) in &mut rows {
        a.set_label(label)?;
        one_syscall(a, &call.syscall, &to)?;
    }
    a.set_label(&mut to.call)?;
    call_and_start_record(a, &to)?;
    a.set_label(&mut to.copy)?;
    copy_output(a)?;
    a.set_label(&mut to.finish)?;
    finish(a)
}

/// Emits the code for one row of the table: check the arguments, make the call, and copy its outputs to the record.
fn one_syscall(a: &mut CodeAssembler, row: &Syscall, to: &Labels) -> Assembled {
    if let Handling::FastOnFd(fd) = row.handling {
        a.mov(ecx, [edi, esi, edx][fd])?;
        a.cmp(ecx, SLOW_FDS_COUNT as u32)?;
        a.jae(to.decline)?;
        a.cmp(byte_ptr(rcx + SLOW_FDS as i32), i32::from(FAST))?;
        a.jne(to.decline)?;
    }
    if i64::from(row.number) == libc::SYS_close {
        a.mov(byte_ptr(rcx + SLOW_FDS as i32), i32::from(SLOW))?;
    }
    for output in row.outputs {
        let Extent::Returned { room, overrun, .. } = output.extent else { continue };
        a.cmp(SAVED[SLOTS.len() + room], OUTPUT_LIMIT as i32)?;
        a.ja(to.decline)?;
        if overrun > 0 {
            // The kernel counts the padding after a folder's entry, but does not write it. In an unaligned buffer that
            // padding could lie in an unmapped page, and copying it would fault.
            a.test(SAVED[SLOTS.len() + output.pointer], WORD as i32 - 1)?;
            a.jnz(to.decline)?;
        }
    }
    if let Handling::FastOpen { path, flags } = row.handling {
        check_truncation(a, path, flags, to)?;
    }
    a.call(to.call)?;
    a.test(rax, rax)?;
    a.js(to.finish)?;
    for output in row.outputs {
        a.mov(rsi, qword_ptr(argument(output.pointer)))?;
        match output.extent {
            Extent::Fixed { bytes } => a.mov(ecx, bytes as u32)?,
            Extent::Returned { room, overrun, .. } => {
                a.mov(rcx, rax)?;
                if overrun > 0 {
                    add_rest_of_page(a, overrun)?;
                }
                a.cmp(rcx, qword_ptr(argument(room)))?;
                a.cmova(rcx, qword_ptr(argument(room)))?;
            }
            _ => {}
        }
        a.call(to.copy)?;
    }
    if let Handling::FastOpen { path, flags } = row.handling {
        check_writable_file(a, flags, to)?;
        admit_descriptor(a, path, to)?;
    }
    a.jmp(to.finish)
}

/// Sets `rcx` to the number of bytes to copy, for a call that counts `rax` bytes at `rsi`. If their last page ends
/// within `overrun` bytes, the rest of that page is added: an unfinished entry may lie there, and the next page may be
/// unmapped.
fn add_rest_of_page(a: &mut CodeAssembler, overrun: u64) -> Assembled {
    let mut add = a.create_label();
    let mut nothing = a.create_label();
    a.test(rax, rax)?;
    a.jz(nothing)?;
    a.lea(rcx, qword_ptr(rsi + rax))?;
    a.neg(rcx)?;
    a.and(ecx, PAGE as u32 - 1)?;
    a.cmp(ecx, overrun as u32)?;
    a.jbe(add)?;
    a.set_label(&mut nothing)?;
    a.xor(ecx, ecx)?;
    a.set_label(&mut add)?;
    a.add(rcx, rax)
}

/// Goes to `decline` if the call would cut a mapped file short, since its touched pages have to be stored first.
fn check_truncation(a: &mut CodeAssembler, path: Arg, flags: Arg, to: &Labels) -> Assembled {
    let arguments = [rdi, rsi, rdx, r10];
    let mut passed = a.create_label();
    a.test(arguments[flags], libc::O_TRUNC)?;
    a.jz(passed)?;
    for register in arguments {
        a.push(register)?;
    }
    if path == 0 {
        a.mov(rsi, rdi)?;
        a.mov(edi, libc::AT_FDCWD)?;
    }
    a.mov(edx, OWN_OUTPUT as u32)?;
    a.xor(r10d, r10d)?;
    a.mov(eax, libc::SYS_newfstatat as u32)?;
    a.call(UNTRACED)?;
    a.test(rax, rax)?;
    for register in arguments.into_iter().rev() {
        a.pop(register)?;
    }
    a.mov(rax, qword_ptr(SAVED_RAX))?;
    a.jnz(passed)?;
    compare_with_inode_filter(a)?;
    a.jne(to.decline)?;
    a.set_label(&mut passed)
}

/// Sets the zero flag if the file in [`OWN_OUTPUT`] may stay on the fast path.
fn compare_with_inode_filter(a: &mut CodeAssembler) -> Assembled {
    a.mov(ecx, dword_ptr(OWN_OUTPUT + offset_of!(libc::stat, st_ino) as u64))?;
    a.and(ecx, INODE_FILTER_BYTES as u32 - 1)?;
    a.cmp(byte_ptr(rcx + INODE_FILTER as i32), i32::from(FAST))
}

/// Keeps the new descriptor in `rax` slow, by going to `finish`, if it can write something that the recorder must see:
/// anything but a regular file, a file in `/proc`, or a file in the inode filter.
fn check_writable_file(a: &mut CodeAssembler, flags: Arg, to: &Labels) -> Assembled {
    let field = |offset: usize| OWN_OUTPUT + offset as u64;
    let mut is_unfiltered = a.create_label();
    let mut passed = a.create_label();
    a.test(dword_ptr(argument(flags)), libc::O_ACCMODE | libc::O_TRUNC)?;
    a.jz(passed)?;
    for register in [rax, rdi, r11] {
        a.push(register)?;
    }
    a.mov(edi, eax)?;
    a.mov(esi, OWN_OUTPUT as u32)?;
    a.mov(eax, libc::SYS_fstat as u32)?;
    a.call(UNTRACED)?;
    a.test(rax, rax)?;
    for register in [r11, rdi, rax] {
        a.pop(register)?;
    }
    a.jnz(to.finish)?;
    compare_with_inode_filter(a)?;
    a.je(is_unfiltered)?;
    // The call may have cut a mapped file short, if its path changed after `check_truncation`.
    a.mov(qword_ptr(STOP_AFTER_SYSCALL), STOP_WANTED as i32)?;
    a.jmp(to.finish)?;
    a.set_label(&mut is_unfiltered)?;
    a.mov(ecx, dword_ptr(field(offset_of!(libc::stat, st_mode))))?;
    a.and(ecx, libc::S_IFMT)?;
    a.cmp(ecx, libc::S_IFREG)?;
    a.jne(to.finish)?;
    a.cmp(qword_ptr(field(offset_of!(libc::stat, st_blksize))), PROC_BLOCK_BYTES)?;
    a.je(to.finish)?;
    // The label lies on the next instruction that is emitted.
    a.set_label(&mut passed)
}

/// Marks the new descriptor in `rax` as fast, unless its path may start with `/dev` or `/proc`, where reads may wait.
fn admit_descriptor(a: &mut CodeAssembler, path: Arg, to: &Labels) -> Assembled {
    let mut ordinary = a.create_label();
    a.lea(rcx, qword_ptr(rax - FIRST_AFTER_STDERR))?;
    a.cmp(rcx, SLOW_FDS_COUNT as i32 - FIRST_AFTER_STDERR)?;
    a.jae(to.finish)?;
    a.mov(rsi, qword_ptr(argument(path)))?;
    a.cmp(byte_ptr(rsi), i32::from(b'/'))?;
    a.jne(ordinary)?;
    for start in [b"/d", b"/p"] {
        a.cmp(word_ptr(rsi), i32::from(u16::from_le_bytes(*start)))?;
        a.je(to.finish)?;
    }
    a.set_label(&mut ordinary)?;
    a.mov(byte_ptr(rax + SLOW_FDS as i32), i32::from(FAST))
}

fn call_and_start_record(a: &mut CodeAssembler, to: &Labels) -> Assembled {
    a.call(UNTRACED)?;
    a.lea(rcx, qword_ptr(rax - *RESTARTS.start() as i32))?;
    a.cmp(rcx, (RESTARTS.end() - RESTARTS.start()) as i32)?;
    a.jbe(to.decline)?;
    // Part of a buffer may have been written. Such a call is made again, on the slow path.
    a.cmp(rax, -libc::EFAULT)?;
    a.je(to.decline)?;
    start_record(a)?;
    a.mov(qword_ptr(r11 + offset_of!(Record, result)), rax)?;
    a.mov(qword_ptr(r11 + offset_of!(Record, clock_bytes)), 0)?;
    a.ret()
}

fn copy_output(a: &mut CodeAssembler) -> Assembled {
    let mut null = a.create_label();
    a.test(rsi, rsi)?;
    a.jz(null)?;
    a.mov(qword_ptr(rdi + offset_of!(OutputHeader, at)), rsi)?;
    a.mov(qword_ptr(rdi + offset_of!(OutputHeader, len)), rcx)?;
    a.add(rdi, size_of::<OutputHeader>() as i32)?;
    a.cld()?;
    a.rep().movsb()?;
    a.set_label(&mut null)?;
    a.ret()
}

fn finish(a: &mut CodeAssembler) -> Assembled {
    let mut go_on = a.create_label();
    end_record(a)?;
    a.cmp(qword_ptr(STOP_AFTER_SYSCALL), STOP_NOT_WANTED as i32)?;
    a.je(go_on)?;
    a.mov(qword_ptr(STOP_AFTER_SYSCALL), STOP_TAKEN as i32)?;
    a.mov(qword_ptr(CONTINUE), LEAVE as i32)?;
    a.set_label(&mut go_on)?;
    a.mov(rdi, qword_ptr(argument(0)))?;
    a.mov(rsi, qword_ptr(argument(1)))?;
    // As the `syscall` instruction leaves them.
    a.mov(rcx, qword_ptr(FAST_PC))?;
    a.add(rcx, SYSCALL_BYTES as i32)?;
    a.mov(r11, qword_ptr(r11 + offset_of!(Record, flags)))?;
    restore_flags_and_stack(a)?;
    a.jmp(qword_ptr(CONTINUE))
}
