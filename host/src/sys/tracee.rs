//! [`Tracee`]: one thread under ptrace, with safe methods to resume it, wait for it and reach its registers.
//!
//! The general registers are cached while it is stopped, since each request costs a syscall.

use std::io;

use libc::user_regs_struct;
use zerocopy::FromZeros;

use super::abi::SigInfo;
use super::{affinity, check};
use crate::layout::DOORBELL;

pub const FAULTS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];
const NT_X86_XSTATE: usize = 0x202;
/// Room for every XSAVE component, AMX tiles included.
const XSAVE_LIMIT: usize = 16 << 10;

/// Why a thread stopped, or that it has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// At a syscall that seccomp reports.
    Doorbell,
    SyscallDone,
    Signal(i32),
    /// By job control.
    GroupStop,
    /// By [`Tracee::interrupt`], at the end of a group stop, or as a new thread.
    Interrupted,
    /// An `execve` has replaced the program, and has yet to return.
    Exec,
    /// A `clone` or `fork` has made its child, and has yet to return. In `vfork`, the parent waits.
    Spawned {
        parent_waits: bool,
    },
    /// With the status that `waitpid` gave.
    Gone(i32),
}

impl Status {
    fn of(status: i32) -> Self {
        /// `PTRACE_O_TRACESYSGOOD` marks a syscall stop so.
        const SYSCALL_TRAP: i32 = libc::SIGTRAP | 0x80;
        if !libc::WIFSTOPPED(status) {
            return Status::Gone(status);
        }
        let signal = libc::WSTOPSIG(status);
        match status >> 16 {
            0 if signal == SYSCALL_TRAP => Status::SyscallDone,
            0 => Status::Signal(signal),
            libc::PTRACE_EVENT_SECCOMP => Status::Doorbell,
            libc::PTRACE_EVENT_STOP if signal == libc::SIGTRAP => Status::Interrupted,
            libc::PTRACE_EVENT_STOP => Status::GroupStop,
            libc::PTRACE_EVENT_EXEC => Status::Exec,
            libc::PTRACE_EVENT_VFORK => Status::Spawned { parent_waits: true },
            _ => Status::Spawned { parent_waits: false },
        }
    }
}

#[derive(Debug)]
pub struct Tracee {
    pub tid: i32,
    /// The address of the `syscall` instruction at which the supervisor has the thread stop. It is `DOORBELL` once the
    /// fixed routines are mapped.
    pub doorbell: u64,
    at_doorbell: bool,
    /// The core to which the thread was last confined.
    core: Option<usize>,
    /// It is not kept on the supervisor's core.
    is_roaming: bool,
    /// The stopped thread's registers, once they are known.
    registers: Option<user_regs_struct>,
    /// [`Status::Gone`], once the kernel has reported that. It does so only once.
    final_status: Option<Status>,
}

impl Tracee {
    pub fn new(tid: i32) -> Self {
        Self {
            tid,
            doorbell: DOORBELL,
            at_doorbell: false,
            core: None,
            is_roaming: false,
            registers: None,
            final_status: None,
        }
    }

    pub fn seize(tid: i32) -> io::Result<Self> {
        let options = libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACESECCOMP
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_EXITKILL;
        let tracee = Self::new(tid);
        tracee.command(libc::PTRACE_SEIZE, options).map(|()| tracee)
    }

    fn command(&self, request: u32, number: i32) -> io::Result<()> {
        // SAFETY: these requests take a number, and touch none of this process's memory.
        check(unsafe { libc::ptrace(request, self.tid, 0usize, number as usize) }).map(drop)
    }

    /// `data` must have the type that `request` reads or fills.
    unsafe fn exchange<T>(&self, request: u32, address: usize, data: &mut T) -> io::Result<()> {
        // SAFETY: the caller vouches for the type.
        check(unsafe { libc::ptrace(request, self.tid, address, std::ptr::from_mut(data)) }).map(drop)
    }

    pub fn registers(&mut self) -> io::Result<user_regs_struct> {
        if let Some(registers) = self.registers {
            return Ok(registers);
        }
        let mut registers = zeroed_registers();
        // SAFETY: the request fills a `user_regs_struct`.
        unsafe { self.exchange(libc::PTRACE_GETREGS, 0, &mut registers)? };
        Ok(*self.registers.insert(registers))
    }

    /// Takes `registers` to be the thread's, which saves asking the kernel.
    pub fn assume_registers(&mut self, registers: user_regs_struct) {
        self.registers = Some(registers);
    }

    pub fn is_at_doorbell(&self) -> bool {
        self.at_doorbell
    }

    /// The thread's registers, if it stands at a doorbell and they are known without asking the kernel.
    pub fn registers_at_doorbell(&self) -> Option<user_regs_struct> {
        if self.at_doorbell { self.registers } else { None }
    }

    pub fn set_registers(&mut self, mut registers: user_regs_struct) -> io::Result<()> {
        // SAFETY: the request reads a `user_regs_struct`.
        unsafe { self.exchange(libc::PTRACE_SETREGS, 0, &mut registers)? };
        self.registers = Some(registers);
        Ok(())
    }

    /// The XSAVE area, in the standard layout.
    pub fn vectors(&self) -> io::Result<Vec<u8>> {
        let mut area = vec![0u8; XSAVE_LIMIT];
        let mut vector = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
        // SAFETY: the request fills the buffer that the `iovec` names.
        unsafe { self.exchange(libc::PTRACE_GETREGSET, NT_X86_XSTATE, &mut vector)? };
        Ok(area[..vector.iov_len].to_vec())
    }

    /// `area` must be as long as the one that [`Tracee::vectors`] gives.
    pub fn set_vectors(&self, area: &[u8]) -> io::Result<()> {
        let mut vector = libc::iovec { iov_base: area.as_ptr().cast_mut().cast(), iov_len: area.len() };
        // SAFETY: the request only reads the buffer that the `iovec` names.
        unsafe { self.exchange(libc::PTRACE_SETREGSET, NT_X86_XSTATE, &mut vector) }
    }

    /// The details of the signal that is about to be delivered.
    pub fn signal_info(&self) -> io::Result<SigInfo> {
        let mut info = SigInfo::new_zeroed();
        // SAFETY: the request fills a `siginfo_t`.
        unsafe { self.exchange(libc::PTRACE_GETSIGINFO, 0, &mut info)? };
        Ok(info)
    }

    /// Whether the signal at which the thread stands came from one of its instructions.
    pub fn is_fault(&self, signal: i32) -> io::Result<bool> {
        Ok(FAULTS.contains(&signal) && self.signal_info()?.si_code > libc::SI_USER)
    }

    pub fn set_signal_info(&self, mut info: SigInfo) -> io::Result<()> {
        // SAFETY: the request reads a `siginfo_t`.
        unsafe { self.exchange(libc::PTRACE_SETSIGINFO, 0, &mut info) }
    }

    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the request fills as many bytes as its address says.
        unsafe { self.exchange(libc::PTRACE_GETSIGMASK, size_of::<u64>(), &mut mask) }.map(|()| mask)
    }

    pub fn set_signal_mask(&self, mut mask: u64) -> io::Result<()> {
        // SAFETY: the request reads as many bytes as its address says.
        unsafe { self.exchange(libc::PTRACE_SETSIGMASK, size_of::<u64>(), &mut mask) }
    }

    /// The thread id that comes with a clone or exec event.
    pub fn event_thread(&self) -> io::Result<i32> {
        let mut message = 0u64;
        // SAFETY: the request fills an unsigned long.
        unsafe { self.exchange(libc::PTRACE_GETEVENTMSG, 0, &mut message) }.map(|()| message as i32)
    }

    fn restart(&mut self, request: u32, signal: i32) -> io::Result<()> {
        self.at_doorbell = false;
        self.registers = None;
        if !self.is_roaming {
            affinity::bring(self.tid, &mut self.core);
        }
        self.command(request, signal)
    }

    pub fn set_roaming(&mut self, is_roaming: bool) {
        if is_roaming && !self.is_roaming {
            affinity::release(self.tid);
            self.core = None;
        }
        self.is_roaming = is_roaming;
    }

    pub fn resume(&mut self, signal: i32) -> io::Result<()> {
        self.restart(libc::PTRACE_CONT, signal)
    }

    /// Lets the syscall that the thread is in go on to its end.
    pub fn resume_syscall(&mut self) -> io::Result<()> {
        self.restart(libc::PTRACE_SYSCALL, 0)
    }

    pub fn step(&mut self, signal: i32) -> io::Result<()> {
        self.restart(libc::PTRACE_SINGLESTEP, signal)
    }

    /// Leaves the thread in its group stop, and asks to hear when that ends.
    pub fn listen(&mut self) -> io::Result<()> {
        self.restart(libc::PTRACE_LISTEN, 0)
    }

    /// Lets the thread go on untraced, and drops the signal at which it stands.
    pub fn detach(&mut self) -> io::Result<()> {
        self.restart(libc::PTRACE_DETACH, 0)
    }

    pub fn interrupt(&self) -> io::Result<()> {
        self.command(libc::PTRACE_INTERRUPT, 0)
    }

    pub fn wait(&mut self) -> io::Result<Status> {
        loop {
            if let Some(status) = self.wait_once()? {
                return Ok(status);
            }
        }
    }

    /// `None` if a signal to the supervisor came first.
    pub fn wait_once(&mut self) -> io::Result<Option<Status>> {
        affinity::roaming(|| self.wait_with(0))
    }

    pub fn poll(&mut self) -> io::Result<Option<Status>> {
        self.wait_with(libc::WNOHANG)
    }

    fn wait_with(&mut self, flags: i32) -> io::Result<Option<Status>> {
        let mut status = 0;
        // SAFETY: `status` is a valid place for the result.
        match check(unsafe { libc::waitpid(self.tid, &mut status, libc::__WALL | flags) }) {
            Ok(0) => Ok(None),
            Ok(_) => {
                let status = Status::of(status);
                self.at_doorbell = status == Status::Doorbell;
                self.registers = None;
                if let Status::Gone(_) = status {
                    self.final_status = Some(status);
                }
                Ok(Some(status))
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn final_status(&self) -> Option<Status> {
        self.final_status
    }

    /// Whether a thread that should be stopped has been killed.
    pub fn is_dying(&self) -> bool {
        self.signal_mask().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
    }
}

/// How many words a `user_regs_struct` has.
pub const REGISTER_WORDS: usize = 27;

pub fn zeroed_registers() -> user_regs_struct {
    from_words([0; REGISTER_WORDS])
}

pub fn to_words(registers: &user_regs_struct) -> [u64; REGISTER_WORDS] {
    // SAFETY: the structure is `repr(C)` and holds only `u64`s.
    unsafe { std::mem::transmute(*registers) }
}

pub fn from_words(words: [u64; REGISTER_WORDS]) -> user_regs_struct {
    // SAFETY: the structure is `repr(C)` and holds only `u64`s.
    unsafe { std::mem::transmute(words) }
}
