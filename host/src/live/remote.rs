//! Lets the runtime act on a stopped thread, from a thread that does not trace it.
//!
//! Only the tracing thread may use ptrace. So whatever needs that is sent there as a closure, and the runtime waits
//! for the result.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use libc::user_regs_struct;
use rewarp_schema::{EventIndex, HostAddr, Pid, Tid, TraceWriter};

use super::runtime::{Message, gone};
use crate::error::Attempt;
use crate::layout::{NO_FD, NO_SYSCALL, SYSCALL};
use crate::runtime::Program;
use crate::sys::memory::Memory;
use crate::sys::tracee::{Status, Tracee};
use crate::sys::{descriptors, errno_of, procfs};
use crate::{Registers, Result};

/// A stopped thread, seen from the runtime's thread.
pub(super) struct Remote<'a> {
    pub pid: i32,
    pub tid: i32,
    pub memory: Arc<Memory>,
    pub registers: Box<user_regs_struct>,
    pub written: Vec<Range<u64>>,
    pub tracer: &'a Sender<Message>,
    pub trace: &'a mut TraceWriter,
}

impl Remote<'_> {
    fn on_tracer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tracee) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = mpsc::channel();
        let _ = self.tracer.send(Message::Use(Box::new(move |tracee| drop(sender.send(work(tracee))))));
        result.recv().map_err(|_| gone())?
    }

    /// The address of a `syscall` instruction in the vDSO.
    fn syscall_instruction(&self) -> io::Result<u64> {
        let missing = || io::Error::other("it has no vDSO");
        let areas = procfs::areas(self.tid)?;
        let vdso =
            areas.into_iter().find(|area| area.path.as_os_str() == "[vdso]").ok_or_else(missing)?.range;
        let mut code = vec![0; (vdso.end - vdso.start) as usize];
        self.memory.read_some(vdso.start, &mut code);
        let offset = code.windows(SYSCALL.len()).rposition(|bytes| bytes == SYSCALL).ok_or_else(missing)?;
        Ok(vdso.start + offset as u64)
    }

    /// Makes the thread run `mmap` or `munmap`, with no file.
    fn syscall(&self, number: i64, [rdi, rsi, rdx, r10]: [u64; 4]) -> io::Result<()> {
        let rip = self.syscall_instruction()?;
        let rax = number as u64;
        let call = user_regs_struct {
            rip,
            rax,
            rdi,
            rsi,
            rdx,
            r10,
            r8: NO_FD,
            r9: 0,
            orig_rax: NO_SYSCALL,
            ..*self.registers
        };
        self.on_tracer(move |tracee| {
            let saved = tracee.registers()?;
            let mask = tracee.signal_mask()?;
            tracee.set_signal_mask(u64::MAX)?;
            tracee.set_registers(call)?;
            // It stops on entering the syscall, and on leaving it.
            let mut stops = 0;
            while stops < 2 {
                tracee.resume_syscall()?;
                match tracee.wait()? {
                    Status::SyscallDone => stops += 1,
                    Status::Gone(_) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                    _ => {}
                }
            }
            let result = tracee.registers()?.rax as i64;
            tracee.set_signal_mask(mask)?;
            tracee.set_registers(saved)?;
            match errno_of(result) {
                Some(errno) => Err(io::Error::from_raw_os_error(errno)),
                None => Ok(()),
            }
        })
    }
}

impl Program for Remote<'_> {
    fn pid(&self) -> Pid {
        Pid(self.pid)
    }

    fn tid(&self) -> Tid {
        Tid(self.tid)
    }

    fn event(&self) -> EventIndex {
        EventIndex::default()
    }

    fn general_registers(&self) -> user_regs_struct {
        *self.registers
    }

    fn set_general_registers(&mut self, registers: &user_regs_struct) {
        *self.registers = *registers;
    }

    fn registers(&mut self) -> Result<Registers> {
        Ok(Registers::new(
            *self.registers,
            &self.on_tracer(|tracee| tracee.vectors()).to("read vector registers")?,
        ))
    }

    fn set_registers(&mut self, &registers: &Registers) -> Result<()> {
        *self.registers = registers.general;
        self.on_tracer(move |tracee| super::inspect::set_vectors(tracee, &registers))
            .to("set vector registers")
    }

    fn read(&self, at: HostAddr, buffer: &mut [u8]) -> Result<()> {
        self.memory.read(at.0, buffer)
    }

    fn write(&mut self, at: HostAddr, bytes: &[u8]) -> Result<()> {
        self.memory.write(at.0, bytes)?;
        self.written.push(at.0..at.0 + bytes.len() as u64);
        Ok(())
    }

    fn map(&mut self, at: HostAddr, len: u64, prot: i32) -> Result<()> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE;
        self.syscall(libc::SYS_mmap, [at.0, len, prot as u64, flags as u64]).to("map memory in the program")
    }

    fn unmap(&mut self, at: HostAddr, len: u64) -> Result<()> {
        self.syscall(libc::SYS_munmap, [at.0, len, 0, 0]).to("unmap memory in the program")
    }

    fn output(&mut self, fd: i32, bytes: &[u8]) -> Result<()> {
        // Like the program's own `printf`, this goes on if nobody reads it.
        let _ = descriptors::writer(self.pid, fd, None).and_then(|mut file| file.write_all(bytes));
        Ok(())
    }

    fn trace(&mut self) -> &mut TraceWriter {
        self.trace
    }
}
