//! Has a stopped thread make a syscall of the supervisor's choosing.
//!
//! Translated code stops by making a syscall that seccomp reports: it rings the doorbell. That syscall is then
//! skipped, or turned into the one that the supervisor wants.

use std::io;

use libc::user_regs_struct;

use super::errno_of;
use super::tracee::{Status, Tracee};
use crate::layout::{NO_SYSCALL, SYSCALL_BYTES};

fn gone() -> io::Error {
    io::Error::from_raw_os_error(libc::ESRCH)
}

impl Tracee {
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
        let rip = self.doorbell + SYSCALL_BYTES;
        self.set_registers(user_regs_struct { orig_rax: number, rip, rdi, rsi, rdx, r10, r8, r9, ..*base })?;
        self.resume_syscall()
    }

    /// Makes a syscall, and waits for its result. It overwrites the general registers.
    pub fn inject(&mut self, number: i64, args: &[u64]) -> io::Result<u64> {
        if !self.is_at_doorbell() {
            self.go_to_doorbell()?;
        }
        let mut all = [0; 6];
        all[..args.len()].copy_from_slice(args);
        let base = self.registers()?;
        self.begin_syscall(&base, number as u64, all)?;
        loop {
            match self.wait()? {
                Status::SyscallDone => break,
                Status::Gone(_) => return Err(gone()),
                _ => self.resume_syscall()?,
            }
        }
        let result = self.registers()?.rax;
        match errno_of(result as i64) {
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
            None => Ok(result),
        }
    }

    /// Signals that come on the way stay pending.
    fn go_to_doorbell(&mut self) -> io::Result<()> {
        let mut own_mask = None;
        self.ring(0)?;
        loop {
            match self.wait()? {
                Status::Doorbell => break,
                Status::Gone(_) => return Err(gone()),
                Status::Signal(signal) if signal != libc::SIGSTOP => {
                    if self.is_fault(signal)? {
                        return Err(io::Error::from_raw_os_error(libc::EFAULT));
                    }
                    own_mask.get_or_insert(self.signal_mask()?);
                    // The kernel queues a blocked signal again.
                    self.set_signal_mask(u64::MAX)?;
                    self.resume(signal)?;
                }
                _ => self.resume(0)?,
            }
        }
        match own_mask {
            Some(mask) => self.set_signal_mask(mask),
            None => Ok(()),
        }
    }
}
