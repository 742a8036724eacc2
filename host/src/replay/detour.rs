//! A *detour* lets a debugger change the program and call its functions, in a throw-away copy.
//!
//! The first change saves the state. [`Machine::end_detour`] brings it back, and so does anything that
//! moves along the timeline.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::user_regs_struct;
use rewarp_schema::host::{Backing, Effect, Mapping};
use rewarp_schema::{HostAddr, Tid};

use super::execute::Halt;
use super::guard::Guarded;
use super::{Machine, Output};
use crate::cpu::{Cpu, Processor};
use crate::layout::{USER_END, span, whole_pages};
use crate::registers::after_syscall;
use crate::space::Pace;
use crate::sys::failure;
use crate::translate::source::LONGEST_INSTRUCTION;
use crate::translate::{Exit, Reason};
use crate::{Error, Registers, Result, syscalls};

/// New memory lies from here on, between a program's heap and its libraries.
const ALLOCATIONS: u64 = 0x6800_0000_0000;
/// The most ticks between two looks at the interrupt flag.
const SLICE: u64 = 2_000_000;
/// The most that one `write` prints.
const WRITE_BYTES: u64 = 1 << 20;

/// Why a thread on a detour stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DetourStop {
    /// At a breakpoint, or after a step.
    Reached,
    Fault(i32),
    /// The thread is about to do something that needs the outside world. The text names it.
    Refused(String),
    /// It needs a page of this large file that the run did not touch, and no local file has.
    Unavailable(PathBuf),
    Interrupted,
}

#[derive(Clone, Copy)]
pub struct DetourGoal<'a> {
    pub thread: Tid,
    pub single_step: bool,
    pub breakpoints: &'a BTreeSet<HostAddr>,
    pub interrupt: Option<&'a AtomicBool>,
}

impl Machine {
    pub fn is_on_detour(&self) -> bool {
        self.detour.is_some()
    }

    fn begin_detour(&mut self) -> Result<()> {
        if self.detour.is_none() {
            self.detour = Some(self.checkpoint()?);
            self.opened_pages = None;
            self.partial_files.is_on_detour.set(true);
        }
        Ok(())
    }

    /// Undoes every change.
    pub fn end_detour(&mut self) -> Result<()> {
        let Some(saved) = self.detour.take() else { return Ok(()) };
        self.partial_files.is_on_detour.set(false);
        self.world = saved.world.into_inner();
        self.backings.restore_shared(&saved.shared)
    }

    fn change(&mut self, effect: Effect) -> Result<()> {
        self.begin_detour()?;
        self.apply_effect(&mut self.current_thread(), &effect, &mut |_, _| {})
    }

    pub fn detour_write(&mut self, at: HostAddr, bytes: &[u8]) -> Result<()> {
        let regions = &self.world.process(self.current_thread())?.space.regions;
        let len = regions.readable(span(at.0, bytes.len() as u64));
        if len < bytes.len() as u64 {
            return Err(Error::BadAddress(HostAddr(at.0 + len)));
        }
        self.change(Effect::Write { at, bytes: bytes.to_vec() })
    }

    pub fn detour_set_registers(&mut self, thread: Tid, registers: &Registers) -> Result<()> {
        self.begin_detour()?;
        let mut area = self.world.vectors(thread)?.to_vec();
        registers.store_vectors(&mut area);
        self.world.thread_mut(thread)?.registers = registers.general;
        self.apply_effect(&mut { thread }, &Effect::Vectors(area), &mut |_, _| {})
    }

    /// Maps zeroed memory with `PROT_*` bits `prot`.
    pub fn detour_allocate(&mut self, len: u64, prot: i32) -> Result<HostAddr> {
        let len = whole_pages(len);
        let mut at = ALLOCATIONS;
        for region in self.world.process_mut(self.current_thread())?.space.regions.within(at..USER_END) {
            if region.start - at >= len {
                break;
            }
            at = region.end;
        }
        let at = HostAddr(at);
        self.change(Effect::Map(Box::new(Mapping {
            at,
            len,
            prot,
            offset: 0,
            path: "".into(),
            backing: Backing::Zeros,
        })))?;
        Ok(at)
    }

    /// Runs one thread by itself. It can get memory and print, and stops at any other syscall.
    pub fn detour_run(&mut self, goal: &DetourGoal, output: Output) -> Result<DetourStop> {
        self.begin_detour()?;
        self.guard_partial_files(goal.thread)?;
        for pc in goal.breakpoints {
            self.world.process(goal.thread)?.space.cache.borrow_mut().set_breakpoint(pc.0, true);
        }
        let mut processor = Processor::new(Cpu::Portable);
        let mut pace = Pace::Step;
        while !goal.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            let exit = match self.execute(goal.thread, pace)? {
                (Halt::Exit(exit), _) => exit,
                (Halt::Fault(libc::SIGSEGV), _) => match self.open_guard(goal.thread)? {
                    Guarded::No => return Ok(DetourStop::Fault(libc::SIGSEGV)),
                    Guarded::Unavailable(path) => return Ok(DetourStop::Unavailable(path)),
                    Guarded::Opened => {
                        pace = Pace::Step;
                        continue;
                    }
                },
                (Halt::Fault(signal), _) => return Ok(DetourStop::Fault(signal)),
            };
            if let Some(stop) = self.detour_exit(goal.thread, exit, &mut processor, output)? {
                return Ok(stop);
            }
            let pc = HostAddr(self.world.thread(goal.thread)?.registers.rip);
            if goal.single_step || goal.breakpoints.contains(&pc) {
                return Ok(DetourStop::Reached);
            }
            pace = match exit.reason {
                Reason::Breakpoint | Reason::Step => Pace::Step,
                Reason::Branch => Pace::Run { budget: SLICE, from: Some(exit) },
                _ => Pace::Run { budget: SLICE, from: None },
            };
        }
        Ok(DetourStop::Interrupted)
    }

    /// Does what the thread has stopped for, or says why it cannot go on.
    fn detour_exit(
        &mut self,
        tid: Tid,
        exit: Exit,
        processor: &mut Processor,
        output: Output,
    ) -> Result<Option<DetourStop>> {
        let instruction = self.world.instruction(tid)?;
        match exit.reason {
            Reason::Logged => processor.execute(&instruction, &mut self.world.thread_mut(tid)?.registers)?,
            Reason::Syscall => {
                let call = self.world.thread(tid)?.registers;
                let Some(result) = self.detour_syscall(&call, output) else {
                    return Ok(Some(DetourStop::Refused(format!(
                        "the syscall {}",
                        syscalls::name(call.rax as u32)
                    ))));
                };
                self.world.thread_mut(tid)?.registers =
                    user_regs_struct { rax: result as u64, ..after_syscall(&call) };
            }
            Reason::Faulting => {
                let regions = &self.world.process(tid)?.space.regions;
                let code = span(exit.pc, LONGEST_INSTRUCTION as u64);
                let missing = code.start + regions.available(code.clone());
                if missing < code.end
                    && let Some(region) = regions.at(missing)
                {
                    return Ok(Some(DetourStop::Unavailable(region.source.path.clone())));
                }
                let region = regions.at(exit.pc);
                let signal = if instruction.mnemonic() == iced_x86::Mnemonic::Int3 {
                    libc::SIGTRAP
                } else if region.is_some_and(|region| region.prot & libc::PROT_EXEC != 0) {
                    libc::SIGILL
                } else {
                    libc::SIGSEGV
                };
                return Ok(Some(DetourStop::Fault(signal)));
            }
            Reason::Trap(_) => return Ok(Some(DetourStop::Refused("a call of the GPU runtime".into()))),
            Reason::Unsupported(what) => return Ok(Some(DetourStop::Refused(what.to_string()))),
            Reason::Branch
            | Reason::Stale
            | Reason::Spinning
            | Reason::FirstUse
            | Reason::Budget
            | Reason::Breakpoint
            | Reason::Step => {}
        }
        Ok(None)
    }

    /// Emulates a syscall, and returns its result. `None` if it needs the outside world or another thread.
    fn detour_syscall(&mut self, call: &user_regs_struct, output: Output) -> Option<i64> {
        let at = HostAddr(call.rdi);
        let len = whole_pages(call.rsi);
        let prot = call.rdx as i32;
        let is_output = matches!(call.rdi as i32, libc::STDOUT_FILENO | libc::STDERR_FILENO);
        let or_fail = |result: Result<i64>| result.unwrap_or(failure(libc::ENOMEM));
        Some(match call.rax as i64 {
            libc::SYS_mmap
                if call.r10 as i32 & (libc::MAP_ANONYMOUS | libc::MAP_FIXED) == libc::MAP_ANONYMOUS =>
            {
                or_fail(self.detour_allocate(len, prot).map(|at| at.0 as i64))
            }
            libc::SYS_munmap => or_fail(self.change(Effect::Unmap { at, len }).map(|()| 0)),
            // This could open a partial file's holes, which `guard.rs` has closed.
            libc::SYS_mprotect if self.has_partial(span(at.0, len)) => return None,
            libc::SYS_mprotect => or_fail(self.change(Effect::Protect { at, len, prot }).map(|()| 0)),
            // A heap that cannot grow makes `malloc` use `mmap`.
            libc::SYS_brk => 0,
            libc::SYS_getpid => self.pid.0.into(),
            libc::SYS_write if is_output => {
                let mut bytes = vec![0; call.rdx.min(WRITE_BYTES) as usize];
                let len = self.read(HostAddr(call.rsi), &mut bytes);
                output(call.rdi as i32, &bytes[..len]);
                if len == 0 && call.rdx != 0 { failure(libc::EFAULT) } else { len as i64 }
            }
            libc::SYS_futex if call.rsi as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAKE => 0,
            // The first `malloc` wants a random word, for which any will do.
            libc::SYS_getrandom if call.rsi <= 8 => call.rsi as i64,
            // `malloc` and `printf` try these, and do without.
            libc::SYS_mremap | libc::SYS_madvise => failure(libc::ENOSYS),
            libc::SYS_fstat | libc::SYS_newfstatat | libc::SYS_ioctl if is_output => failure(libc::ENOSYS),
            _ => return None,
        })
    }
}
