//! Assembles the fixed routines that translated code jumps to, such as those for a return and for checking a
//! watchpoint.
//!
//! They are mapped into every process, at the addresses in `layout.rs`.

use iced_x86::code_asm::*;

use super::emit::Code;
use super::handover;
use super::link::HASHED_BITS;
use crate::cpu::{COMPONENTS_PORTABLE, DIRECTION_FLAG};
use crate::layout::*;
use crate::{Error, Result};

pub type Assembled = Result<(), IcedError>;

/// The contents of [`STUBS`], filled in a routine at a time.
pub struct Routines(pub Vec<u8>);

impl Routines {
    pub fn new() -> Result<Self> {
        let mut routines = Self(vec![0; (FAST_PATH - STUBS) as usize]);
        routines.add(DOORBELL, |a| {
            a.syscall()?;
            a.ud2()
        })?;
        routines.add(LEAVE, |a| a.db(&handover::leave().bytes))?;
        routines.add(BELL, |a| a.db(&handover::bell().bytes))?;
        // These only stop the thread. Recording and replay each put their own routines here.
        for entry in [FAST_RDTSC, FAST_RDTSCP, FAST_TRAP, FAST_PATH] {
            routines.add(entry, |a| a.jmp(LEAVE))?;
        }
        routines.add(MISS, |a| {
            a.mov(dword_ptr(EXIT), MISS_EXIT as u32)?;
            a.jmp(LEAVE)
        })?;
        routines.add(RETURN_MISS, |a| a.db(&return_miss().bytes))?;
        routines.add(LEAVE_BY_CALL, leave_by_call)?;
        routines.add(STEP_BY_CALL, |a| {
            a.mov(qword_ptr(rsp), r10)?;
            a.jmp(LEAVE)
        })?;
        routines.add(MISS_BY_CALL, miss_by_call)?;
        routines.add(WATCH_CHECK, watch_check)?;
        let masked: Vec<u8> = (0..=u8::MAX).map(|byte| byte & COMPONENTS_PORTABLE as u8).collect();
        routines.add(PORTABLE_COMPONENTS, |a| a.db(&masked))?;
        routines.add(HASH_MASK, |a| a.dd(&[HASHED_BITS]))?;
        Ok(routines)
    }

    pub fn add(&mut self, at: u64, write: impl FnOnce(&mut CodeAssembler) -> Assembled) -> Result<()> {
        let code = CodeAssembler::new(64).and_then(|mut a| write(&mut a).and_then(|()| a.assemble(at)));
        let code = code.map_err(|error| Error::Unsupported(format!("cannot assemble a routine: {error}")))?;
        let start = (at - STUBS) as usize;
        self.0.resize(self.0.len().max(start + code.len()), 0);
        self.0[start..][..code.len()].copy_from_slice(&code);
        Ok(())
    }
}

fn return_miss() -> Code {
    let mut code = Code { base: RETURN_MISS, bytes: Vec::new() };
    // The tick that was counted is left to a landing pad.
    code.take_back_tick();
    code.restore_return_address();
    code.look_up_target();
    code
}

fn miss_by_call(a: &mut CodeAssembler) -> Assembled {
    a.mov(qword_ptr(rsp), r10)?;
    a.mov(r10, qword_ptr(TEMPORARY))?;
    a.jmp(MISS)
}

fn leave_by_call(a: &mut CodeAssembler) -> Assembled {
    let mut code = Code::default();
    code.note_call();
    a.db(&code.bytes)?;
    a.jmp(LEAVE)
}

/// Compares [`ACCESS`] and [`ACCESS_BYTES`] with every range. `rcx` is stolen.
fn watch_check(a: &mut CodeAssembler) -> Assembled {
    /// A start and an end.
    const RANGE_BYTES: u32 = 16;
    let mut next = a.create_label();
    let mut hit = a.create_label();
    let mut done = a.create_label();
    a.mov(qword_ptr(SAVED_RAX), rax)?;
    a.mov(qword_ptr(SAVED_RSP), rsp)?;
    a.mov(esp, OWN_STACK as u32)?;
    a.pushfq()?;
    // A string instruction that runs downwards always stops.
    a.test(byte_ptr(rsp + 1), (DIRECTION_FLAG >> 8) as i32)?;
    a.jnz(hit)?;
    a.mov(ecx, WATCH_RANGES as u32 - RANGE_BYTES)?;
    a.set_label(&mut next)?;
    a.add(ecx, RANGE_BYTES as i32)?;
    a.cmp(qword_ptr(rcx + 8), 0)?;
    a.je(done)?;
    a.mov(rax, qword_ptr(ACCESS))?;
    a.cmp(rax, qword_ptr(rcx + 8))?;
    a.jae(next)?;
    a.add(rax, qword_ptr(ACCESS_BYTES))?;
    a.jc(hit)?;
    a.cmp(rax, qword_ptr(rcx))?;
    a.jbe(next)?;
    a.set_label(&mut hit)?;
    a.mov(qword_ptr(CONTINUE), LEAVE_BOTH_SAVED as i32)?;
    a.set_label(&mut done)?;
    a.popfq()?;
    a.mov(rsp, qword_ptr(SAVED_RSP))?;
    a.mov(rax, qword_ptr(SAVED_RAX))?;
    a.jmp(qword_ptr(CONTINUE))
}
