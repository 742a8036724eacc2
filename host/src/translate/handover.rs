//! Passes a thread's registers through the context when it stops and goes on, since `ptrace` takes half a stop for that.

use iced_x86::Register;
use libc::user_regs_struct;

use super::emit::Code;
use super::layout::*;
use crate::context::Context;
use crate::registers::general_register;

/// Where a thread stands that has come through [`LEAVE`].
const RUNG: u64 = BELL + 2;
const FLAGS: u64 = OWN_STACK - 8;

fn slots() -> impl Iterator<Item = (Register, u64)> {
    (0..16u32).map(|number| (Register::RAX + number, REGISTERS + 8 * u64::from(number)))
}

/// The routine at [`LEAVE`].
pub(super) fn leave() -> Code {
    let mut code = Code { base: LEAVE, bytes: Vec::new() };
    slots().for_each(|(register, slot)| code.store(slot, register));
    code.constant(Register::RSP, OWN_STACK);
    // pushf
    code.raw(&[0x9c]);
    code.load(Register::RSP, SAVED_RSP);
    code.store_dword(HAS_LEFT, 1);
    code.constant(Register::RAX, libc::SYS_getpid as u64);
    code.jump(BELL);
    code
}

/// The routine at [`BELL`].
pub(super) fn bell() -> Code {
    // syscall
    let mut code = Code { base: BELL, bytes: vec![0x0f, 0x05] };
    code.constant(Register::RSP, FLAGS);
    // popf
    code.raw(&[0x9d]);
    slots().for_each(|(register, slot)| code.load(register, slot));
    // jmp [CONTINUE]
    code.raw(&[0xff, 0x25]);
    code.displacement(CONTINUE);
    code
}

/// The registers with which a thread came to [`LEAVE`], if it did. `rest` has those that are not saved there.
pub fn received(context: &Context, rest: &user_regs_struct) -> Option<user_regs_struct> {
    let (rip, orig_rax, eflags) = (RUNG, libc::SYS_getpid as u64, context.get(FLAGS));
    let mut registers = user_regs_struct { rip, orig_rax, eflags, ..*rest };
    for (register, slot) in slots() {
        *general_register(&mut registers, register)? = context.get(slot);
    }
    (context.get(HAS_LEFT) != 0).then_some(registers)
}

/// Has a thread whose real registers are `now` load `wanted` by itself, if it can.
pub fn send(context: &Context, now: &user_regs_struct, wanted: &user_regs_struct) -> bool {
    let segments = |it: &user_regs_struct| [it.cs, it.ss, it.ds, it.es, it.fs, it.gs, it.fs_base, it.gs_base];
    if (now.rip, now.orig_rax) != (RUNG, libc::SYS_getpid as u64) || segments(now) != segments(wanted) {
        return false;
    }
    let mut wanted = *wanted;
    for (register, slot) in slots() {
        general_register(&mut wanted, register).into_iter().for_each(|value| context.set(slot, *value));
    }
    context.set(FLAGS, wanted.eflags);
    context.set(CONTINUE, wanted.rip);
    true
}

/// Whether a thread that was sent its registers has yet to load them.
pub fn is_waiting(real: &user_regs_struct) -> bool {
    real.rip == RUNG
}
