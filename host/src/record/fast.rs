//! The fast path: frequent syscalls are made and logged inside the program, without a stop.

use iced_x86::code_asm::*;
use libc::user_regs_struct;
use rewarp_schema::Ticks;
use rewarp_schema::host::Cause;

use super::Recorder;
use super::execute::escaped;
use super::syscall::RESTARTS;
use super::thread::Thread;
use crate::Result;
use crate::error::Attempt;
use crate::registers::{after_syscall, general_register};
use crate::sys::process;
use crate::sys::tracee::Status;
use crate::syscalls::{Handling, Out, Syscall, fast_calls};
use crate::translate::layout::*;
use crate::translate::routines::{Assembled, Routines};

/// A record holds these registers as they were, then the words below, then each output's address, length and bytes.
const SAVED: [AsmRegister64; 16] =
    [rax, rcx, r11, rsp, rdi, rsi, rdx, r10, r8, r9, rbx, rbp, r12, r13, r14, r15];
const ARGS: usize = 4 * 8;
const FLAGS: usize = 16 * 8;
const PC: usize = FLAGS + 8;
const BUDGET_LEFT: usize = PC + 8;
const RESULT: usize = BUDGET_LEFT + 8;
const END: usize = RESULT + 8;
const HEADER: usize = END + 8;
/// A call with a larger buffer takes the slow path.
const OUTPUT_LIMIT: u64 = 256 << 10;
const NUMBERS: usize = 512;

/// The descriptors of a process that stay off the fast path: all but those that it opened there.
#[derive(Clone)]
pub struct SlowFds([u8; SLOW_FDS_COUNT]);

impl Default for SlowFds {
    fn default() -> Self {
        Self([1; SLOW_FDS_COUNT])
    }
}

impl SlowFds {
    pub fn add(&mut self, fd: u64) {
        if let Some(slow) = self.0.get_mut(fd as u32 as usize) {
            *slow = 1;
        }
    }
}

struct Labels {
    decline: CodeLabel,
    call: CodeLabel,
    copy: CodeLabel,
    finish: CodeLabel,
}

pub fn add_routines(routines: &mut Routines) -> Result<()> {
    routines.add(UNTRACED, |a| a.syscall().and_then(|()| a.ret()))?;
    routines.add(FAST_PATH, dispatch)
}

fn dispatch(a: &mut CodeAssembler) -> Assembled {
    let mut to = Labels {
        decline: a.create_label(),
        call: a.create_label(),
        copy: a.create_label(),
        finish: a.create_label(),
    };
    let mut rows: Vec<_> = fast_calls().into_iter().map(|call| (call, a.create_label())).collect();
    for (slot, register) in [(SAVED_RAX, rax), (SAVED_RCX, rcx), (SAVED_R11, r11), (SAVED_RSP, rsp)] {
        a.mov(qword_ptr(slot), register)?;
    }
    a.mov(esp, OWN_STACK as u32)?;
    a.pushfq()?;
    a.cmp(qword_ptr(BUFFER_USED), (BUFFER_BYTES - OUTPUT_LIMIT - PAGE) as i32)?;
    a.ja(to.decline)?;
    a.cmp(rax, NUMBERS as i32)?;
    a.jae(to.decline)?;
    for ((command, row), label) in &rows {
        if let Some(command) = *command {
            a.mov(ecx, command)?;
            a.xor(ecx, esi)?;
            a.lea(r11d, dword_ptr(rax - row.number as i32))?;
            a.or(ecx, r11d)?;
        } else {
            a.cmp(eax, row.number)?;
        }
        a.je(*label)?;
    }
    a.set_label(&mut to.decline)?;
    restore(a)?;
    a.mov(rax, qword_ptr(SAVED_RAX))?;
    a.mov(r11, qword_ptr(SAVED_R11))?;
    a.jmp(LEAVE_BOTH_SAVED)?;
    for ((_, row), label) in &mut rows {
        a.set_label(label)?;
        one_syscall(a, row, &to)?;
    }
    subroutines(a, &mut to)
}

fn restore(a: &mut CodeAssembler) -> Assembled {
    a.mov(esp, OWN_STACK as u32 - 8)?;
    a.popfq()?;
    a.mov(rsp, qword_ptr(SAVED_RSP))
}

/// After `call`, `r11` points to the record and `rdi` to its end, and `rax` is the result.
fn one_syscall(a: &mut CodeAssembler, row: &Syscall, to: &Labels) -> Assembled {
    let argument = |arg: usize| qword_ptr(r11 + ARGS + 8 * arg);
    if let Handling::FastOnFd(fd) = row.handling {
        a.mov(ecx, [edi, esi, edx][fd])?;
        a.cmp(ecx, SLOW_FDS_COUNT as u32)?;
        a.jae(to.decline)?;
        a.cmp(byte_ptr(rcx + SLOW_FDS as i32), 0)?;
        a.jne(to.decline)?;
    }
    if i64::from(row.number) == libc::SYS_close {
        a.mov(byte_ptr(rcx + SLOW_FDS as i32), 1)?;
    }
    for out in row.outputs {
        if let Out::Returned(_, room, _) = *out {
            a.cmp(SAVED[ARGS / 8 + room], OUTPUT_LIMIT as i32)?;
            a.ja(to.decline)?;
        }
    }
    a.call(to.call)?;
    a.test(rax, rax)?;
    a.js(to.finish)?;
    for out in row.outputs {
        a.mov(rsi, argument(out.pointer()))?;
        match *out {
            Out::Fixed(_, bytes) => a.mov(ecx, bytes as u32)?,
            Out::Returned(_, room, _) => {
                a.mov(rcx, argument(room)).and_then(|()| a.cmp(rax, rcx)).and_then(|()| a.cmovb(rcx, rax))?
            }
            _ => {}
        }
        a.call(to.copy)?;
    }
    if let Handling::FastOpen(path) = row.handling {
        let mut ordinary = a.create_label();
        a.lea(rcx, qword_ptr(rax - 3))?;
        a.cmp(rcx, SLOW_FDS_COUNT as i32 - 3)?;
        a.jae(to.finish)?;
        // What is below /dev and /proc may be the recording's own output.
        a.mov(rsi, argument(path))?;
        a.cmp(byte_ptr(rsi), i32::from(b'/'))?;
        a.jne(ordinary)?;
        a.cmp(word_ptr(rsi), i32::from(u16::from_le_bytes(*b"/d")))?;
        a.je(to.finish)?;
        a.cmp(word_ptr(rsi), i32::from(u16::from_le_bytes(*b"/p")))?;
        a.je(to.finish)?;
        a.set_label(&mut ordinary)?;
        a.mov(cl, byte_ptr(NEW_FDS_SLOW))?;
        a.mov(byte_ptr(rax + SLOW_FDS as i32), cl)?;
    }
    a.jmp(to.finish)
}

fn subroutines(a: &mut CodeAssembler, to: &mut Labels) -> Assembled {
    let record =
        |a: &mut CodeAssembler| a.mov(r11, qword_ptr(BUFFER_USED)).and_then(|()| a.add(r11, BUFFER as i32));
    a.set_label(&mut to.call)?;
    a.call(UNTRACED)?;
    a.lea(rcx, qword_ptr(rax - *RESTARTS.start() as i32))?;
    a.cmp(rcx, (RESTARTS.end() - RESTARTS.start()) as i32)?;
    a.jbe(to.decline)?;
    // Part of a buffer may have been written. Such a call is made again, on the slow path.
    a.cmp(rax, -libc::EFAULT)?;
    a.je(to.decline)?;
    record(a)?;
    let slots = [SAVED_RAX, SAVED_RCX, SAVED_R11, SAVED_RSP];
    for (offset, slot) in
        (0..).step_by(8).zip(slots).chain([(FLAGS, OWN_STACK - 8), (PC, FAST_PC), (BUDGET_LEFT, BUDGET)])
    {
        a.mov(rcx, qword_ptr(slot))?;
        a.mov(qword_ptr(r11 + offset), rcx)?;
    }
    for (index, register) in SAVED.into_iter().enumerate().skip(slots.len()) {
        a.mov(qword_ptr(r11 + 8 * index), register)?;
    }
    a.mov(qword_ptr(r11 + RESULT), rax)?;
    a.lea(rdi, qword_ptr(r11 + HEADER))?;
    a.ret()?;

    let mut null = a.create_label();
    a.set_label(&mut to.copy)?;
    a.test(rsi, rsi)?;
    a.jz(null)?;
    a.mov(qword_ptr(rdi), rsi)?;
    a.mov(qword_ptr(rdi + 8), rcx)?;
    a.add(rdi, 16)?;
    a.cld()?;
    a.rep().movsb()?;
    a.set_label(&mut null)?;
    a.ret()?;

    a.set_label(&mut to.finish)?;
    a.sub(rdi, BUFFER as i32)?;
    a.mov(qword_ptr(r11 + END), rdi)?;
    a.mov(qword_ptr(BUFFER_USED), rdi)?;
    a.mov(rdi, qword_ptr(r11 + ARGS))?;
    a.mov(rsi, qword_ptr(r11 + ARGS + 8))?;
    a.mov(rcx, qword_ptr(FAST_PC))?;
    a.add(rcx, 2)?;
    a.mov(r11, qword_ptr(r11 + FLAGS))?;
    restore(a)?;
    a.jmp(qword_ptr(CONTINUE))
}

impl Recorder<'_> {
    pub(super) fn prepare_fast_path(&mut self, thread: &Thread) {
        // Writes to a file that is mapped have to be seen at once.
        let all_slow = self.files.any_show_changes();
        if all_slow {
            thread.slow_fds.take();
        }
        self.context.set(NEW_FDS_SLOW, all_slow.into());
        self.context.set(BUFFER_USED, 0);
        self.context.write(SLOW_FDS, &thread.slow_fds.borrow().0);
    }

    /// Waits for a thread that runs translated code, and interrupts it if a fast syscall makes it sleep.
    pub(super) fn wait_translated(&mut self, thread: &mut Thread) -> Result<Status> {
        loop {
            if let Some(status) =
                self.alarm.during(|| thread.tracee.wait_once()).to("wait for the program")?
            {
                return Ok(status);
            }
            if process::state(thread.tid()) == Some(b'S') {
                thread.tracee.interrupt().to("interrupt the program")?;
            }
        }
    }

    pub(super) fn resume_translated(&mut self, thread: &mut Thread) -> Result<()> {
        self.leave_fast_syscall(thread)?;
        thread.tracee.resume(0).to("resume the program")
    }

    /// Keeps the kernel from restarting an interrupted fast syscall, which then takes the slow path.
    pub(super) fn leave_fast_syscall(&mut self, thread: &mut Thread) -> Result<()> {
        let real = thread.tracee.registers().to("read registers")?;
        if real.rip == UNTRACED + 2 && RESTARTS.contains(&(real.rax as i64)) {
            if real.rdi < SLOW_FDS_COUNT as u64 {
                self.context.write(SLOW_FDS + real.rdi, &[1]);
            }
            thread
                .tracee
                .set_registers(user_regs_struct { orig_rax: NO_SYSCALL, ..real })
                .to("set registers")?;
        }
        Ok(())
    }

    /// Turns the fast path's records into ordinary events. The thread began at `started`, with `budget`.
    pub(super) fn log_fast_syscalls(&mut self, thread: &Thread, started: Ticks, budget: u64) -> Result<()> {
        self.context.read(SLOW_FDS, &mut thread.slow_fds.borrow_mut().0);
        let mut buffer = vec![0; self.context.get(BUFFER_USED).min(BUFFER_BYTES) as usize];
        self.context.read(BUFFER, &mut buffer);
        let word = |at: usize| {
            buffer
                .get(at..)
                .and_then(<[u8]>::first_chunk)
                .map(|it| u64::from_le_bytes(*it))
                .ok_or_else(escaped)
        };
        let mut at = 0;
        while at < buffer.len() {
            let mut before =
                user_regs_struct { rip: word(at + PC)?, eflags: word(at + FLAGS)?, ..thread.registers };
            for (index, register) in SAVED.into_iter().enumerate() {
                if let Some(register) = general_register(&mut before, register.into()) {
                    *register = word(at + 8 * index)?;
                }
            }
            let (result, end) = (word(at + RESULT)?, word(at + END)? as usize);
            self.log.ticks = Ticks(started.0 + budget.saturating_sub(word(at + BUDGET_LEFT)?));
            at += HEADER;
            while at < end {
                let bytes = buffer
                    .get(at + 16..)
                    .and_then(|rest| rest.get(..word(at + 8).ok()? as usize))
                    .ok_or_else(escaped)?;
                self.log.bytes(thread, word(at)?, bytes)?;
                at += 16 + bytes.len();
            }
            self.log.registers(
                &after_syscall(&before),
                &user_regs_struct { rax: result, ..after_syscall(&before) },
            );
            self.log.write(thread.tid(), &before, Cause::Syscall(before.rax as u32))?;
        }
        Ok(())
    }
}
