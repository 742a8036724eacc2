//! Passes a thread's registers through the context when it stops and when it goes on.
//!
//! Reading and writing them with `ptrace` would add half as much again to the cost of a stop. So the thread saves
//! them itself on its way out, and loads them on its way back. They lie in the *context*, memory that the process
//! shares with the supervisor. `layout.rs` lists its slots.
//!
//! 1. Translated code jumps to [`LEAVE`], which saves the general registers and the flags, and jumps to [`BELL`].
//! 2. [`BELL`] makes a syscall, at which the seccomp filter stops the thread.
//! 3. The supervisor reads the saved registers with [`received`], writes new ones with [`send`], and resumes it.
//! 4. The kernel makes the syscall, which is a harmless `getpid`. The rest of [`BELL`] loads the registers, and jumps
//!    to the new pc.

use iced_x86::Register;
use libc::user_regs_struct;

use super::context::Context;
use super::emit::Code;
use crate::layout::*;
use crate::registers::general_register;

/// The pc of a thread that has come through [`LEAVE`], and has stopped at the `syscall` with which [`BELL`] begins.
const RUNG: u64 = BELL + SYSCALL_BYTES;

/// Each general register, with the address in the context at which it is saved.
fn slots() -> impl Iterator<Item = (Register, u64)> {
    (0..16u32).map(|number| (Register::RAX + number, REGISTERS + 8 * u64::from(number)))
}

/// The routine at [`LEAVE`].
pub(super) fn leave() -> Code {
    let mut code = Code { base: LEAVE, bytes: Vec::new() };
    for (register, slot) in slots() {
        code.store(slot, register);
    }
    code.constant(Register::RSP, OWN_STACK);
    // pushf, which puts the flags in `SAVED_FLAGS`, the first word of that stack.
    code.raw(&[0x9c]);
    code.load(Register::RSP, SAVED_RSP);
    // The supervisor clears this each time that it starts the thread in translated code.
    code.store_dword(HAS_LEFT, 1);
    code.constant(Register::RAX, libc::SYS_getpid as u64);
    code.jump(BELL);
    code
}

/// The routine at [`BELL`].
pub(super) fn bell() -> Code {
    let mut code = Code { base: BELL, bytes: SYSCALL.to_vec() };
    code.constant(Register::RSP, SAVED_FLAGS);
    // popf
    code.raw(&[0x9d]);
    for (register, slot) in slots() {
        code.load(register, slot);
    }
    // jmp [CONTINUE]
    code.raw(&[0xff, 0x25]);
    code.displacement(CONTINUE);
    code
}

/// The registers with which a thread came to [`LEAVE`], if it did. `rest` has those that are not saved there.
pub fn received(context: &Context, rest: &user_regs_struct) -> Option<user_regs_struct> {
    if context.get(HAS_LEFT) == 0 {
        return None;
    }
    let eflags = context.get(SAVED_FLAGS);
    let mut registers = user_regs_struct { rip: RUNG, orig_rax: libc::SYS_getpid as u64, eflags, ..*rest };
    for (register, slot) in slots() {
        *general_register(&mut registers, register)? = context.get(slot);
    }
    Some(registers)
}

/// Has a thread whose real registers are `now` load `wanted` by itself. Returns false if it cannot, because it is not
/// stopped at the `getpid` in [`BELL`], or needs other segment registers. The caller must then use `ptrace`.
pub fn send(context: &Context, now: &user_regs_struct, wanted: &user_regs_struct) -> bool {
    let segments = |it: &user_regs_struct| [it.cs, it.ss, it.ds, it.es, it.fs, it.gs, it.fs_base, it.gs_base];
    if now.rip != RUNG || now.orig_rax != libc::SYS_getpid as u64 || segments(now) != segments(wanted) {
        return false;
    }
    let mut wanted = *wanted;
    for (register, slot) in slots() {
        if let Some(value) = general_register(&mut wanted, register) {
            context.set(slot, *value);
        }
    }
    context.set(SAVED_FLAGS, wanted.eflags);
    context.set(CONTINUE, wanted.rip);
    true
}

/// Whether a thread that was sent its registers has yet to load them.
pub fn is_waiting(real: &user_regs_struct) -> bool {
    real.rip == RUNG
}
