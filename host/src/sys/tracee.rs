//! One thread under ptrace.
//!
//! Translated code stops by making a syscall that seccomp reports: it rings the doorbell. That
//! syscall is then skipped, or turned into the one that the supervisor wants.

use std::io;

use libc::user_regs_struct;

use super::{affinity, check};
use crate::translate::layout::{DOORBELL, NO_SYSCALL};

pub const FAULTS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];
const NT_X86_XSTATE: usize = 0x202;
/// Room for every XSAVE component, AMX tiles included.
const XSAVE_LIMIT: usize = 16 << 10;

/// Why a thread stopped, or that it has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Doorbell,
    SyscallDone,
    Signal(i32),
    /// A `PTRACE_EVENT_*` and the signal that came with it.
    Event(i32, i32),
    /// With the status that `waitpid` gave.
    Gone(i32),
}

impl Status {
    fn of(status: i32) -> Self {
        match (status >> 16, libc::WSTOPSIG(status)) {
            _ if !libc::WIFSTOPPED(status) => Status::Gone(status),
            (libc::PTRACE_EVENT_SECCOMP, _) => Status::Doorbell,
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Status::SyscallDone,
            (0, signal) => Status::Signal(signal),
            (event, signal) => Status::Event(event, signal),
        }
    }
}

#[derive(Debug)]
pub struct Tracee {
    pub tid: i32,
    /// A `syscall` instruction. It is elsewhere only until the fixed routines are mapped.
    pub doorbell: u64,
    at_doorbell: bool,
    core: Option<usize>,
    /// The stopped thread's registers, once they are known.
    registers: Option<user_regs_struct>,
}

impl Tracee {
    pub fn new(tid: i32) -> Self {
        Self { tid, doorbell: DOORBELL, at_doorbell: false, core: None, registers: None }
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

    /// Saves asking the kernel.
    pub fn assume_registers(&mut self, registers: user_regs_struct) {
        self.registers = Some(registers);
    }

    /// If the thread stands at one, and they are known without asking.
    pub fn registers_at_doorbell(&self) -> Option<user_regs_struct> {
        self.registers.filter(|_| self.at_doorbell)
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

    /// The `siginfo_t` of the signal that is about to be delivered, as 32-bit words.
    pub fn signal_info(&self) -> io::Result<[i32; 32]> {
        let mut info = [0; 32];
        // SAFETY: the request fills 128 bytes.
        unsafe { self.exchange(libc::PTRACE_GETSIGINFO, 0, &mut info) }.map(|()| info)
    }

    /// Whether the signal at which the thread stands came from one of its instructions.
    pub fn is_fault(&self, signal: i32) -> io::Result<bool> {
        Ok(FAULTS.contains(&signal) && self.signal_info()?[2] > 0)
    }

    pub fn set_signal_info(&self, mut info: [i32; 32]) -> io::Result<()> {
        // SAFETY: the request reads 128 bytes.
        unsafe { self.exchange(libc::PTRACE_SETSIGINFO, 0, &mut info) }
    }

    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the request fills as many bytes as its address says.
        unsafe { self.exchange(libc::PTRACE_GETSIGMASK, 8, &mut mask) }.map(|()| mask)
    }

    pub fn set_signal_mask(&self, mut mask: u64) -> io::Result<()> {
        // SAFETY: the request reads as many bytes as its address says.
        unsafe { self.exchange(libc::PTRACE_SETSIGMASK, 8, &mut mask) }
    }

    /// The thread id that comes with a clone or exec event.
    pub fn event_thread(&self) -> io::Result<i32> {
        let mut message = 0u64;
        // SAFETY: the request fills an unsigned long.
        unsafe { self.exchange(libc::PTRACE_GETEVENTMSG, 0, &mut message) }.map(|()| message as i32)
    }

    fn restart(&mut self, request: u32, signal: i32) -> io::Result<()> {
        (self.at_doorbell, self.registers) = (false, None);
        affinity::bring(self.tid, &mut self.core);
        self.command(request, signal)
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
                (self.at_doorbell, self.registers) = (status == Status::Doorbell, None);
                Ok(Some(status))
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether a thread that should be stopped has been killed.
    pub fn is_dying(&self) -> bool {
        self.signal_mask().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
    }

    /// Sends the thread to the doorbell. It gets there, unless a signal comes first.
    pub fn ring(&mut self, signal: i32) -> io::Result<()> {
        let registers = self.registers()?;
        self.set_registers(user_regs_struct {
            rip: self.doorbell,
            rax: libc::SYS_getpid as u64,
            orig_rax: NO_SYSCALL,
            ..registers
        })?;
        self.resume(signal)
    }

    /// Turns the doorbell at which the thread stands into a syscall, and lets it begin.
    pub fn begin_syscall(&mut self, base: &user_regs_struct, number: u64, args: [u64; 6]) -> io::Result<()> {
        let [rdi, rsi, rdx, r10, r8, r9] = args;
        let rip = self.doorbell + 2;
        self.set_registers(user_regs_struct { orig_rax: number, rip, rdi, rsi, rdx, r10, r8, r9, ..*base })?;
        self.resume_syscall()
    }

    /// Makes a syscall of the supervisor's own. It overwrites the general registers.
    pub fn inject(&mut self, number: i64, args: &[u64]) -> io::Result<u64> {
        let mut mask = None;
        if !self.at_doorbell {
            self.ring(0)?;
            loop {
                match self.wait()? {
                    Status::Doorbell => break,
                    Status::Gone(_) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                    // The kernel queues a blocked signal again.
                    Status::Signal(signal) if signal != libc::SIGSTOP => {
                        mask = mask.or(Some(self.signal_mask()?));
                        self.set_signal_mask(!0)?;
                        if self.is_fault(signal)? {
                            return Err(io::Error::from_raw_os_error(libc::EFAULT));
                        }
                        self.resume(signal)?;
                    }
                    _ => self.resume(0)?,
                }
            }
        }
        if let Some(mask) = mask {
            self.set_signal_mask(mask)?;
        }
        let mut all = [0; 6];
        all[..args.len()].copy_from_slice(args);
        let base = self.registers()?;
        self.begin_syscall(&base, number as u64, all)?;
        loop {
            match self.wait()? {
                Status::SyscallDone => break,
                Status::Gone(_) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                _ => self.resume_syscall()?,
            }
        }
        match self.registers()?.rax {
            result if (-4095..0).contains(&(result as i64)) => {
                Err(io::Error::from_raw_os_error(-(result as i32)))
            }
            result => Ok(result),
        }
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
