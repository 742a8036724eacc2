//! Live mode's answers to a debugger: reads and changes the threads, registers and memory of the halted process.

use std::path::PathBuf;
use std::{fs, io};

use rewarp_schema::{HostAddr, Pid, Tid};

use super::Live;
use crate::error::Attempt;
use crate::layout::NO_SYSCALL;
use crate::replay::{Mapping, Thread};
use crate::sys::procfs;
use crate::sys::tracee::Tracee;
use crate::{Error, Registers, Result};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

pub(super) fn set_vectors(tracee: &Tracee, registers: &Registers) -> io::Result<()> {
    let mut area = tracee.vectors()?;
    registers.store_vectors(&mut area);
    tracee.set_vectors(&area)
}

impl<R> Live<R> {
    pub fn pid(&self) -> Pid {
        Pid(self.pid)
    }

    /// The thread that caused the last stop.
    pub fn current_thread(&self) -> Tid {
        Tid(self.current)
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.current)
    }

    pub fn threads(&self) -> Vec<Thread> {
        let own = self.tasks.iter().filter(|(_, task)| task.pid == self.pid);
        own.map(|(&tid, _)| Thread {
            tid: Tid(tid),
            name: String::from_utf8_lossy(&procfs::thread_name(tid)).into(),
        })
        .collect()
    }

    pub fn registers(&self, thread: Tid) -> Option<Registers> {
        let mut tracee = Tracee::new(self.tasks.get(&thread.0)?.tracee.tid);
        Some(Registers::new(tracee.registers().ok()?, &tracee.vectors().ok()?))
    }

    pub fn set_registers(&mut self, thread: Tid, registers: &Registers) -> Result<()> {
        let task = self.tasks.get_mut(&thread.0).filter(|task| !matches!(task.state, super::State::Held));
        let task = task.ok_or_else(|| Error::Unsupported("the thread is in a runtime call".into()))?;
        let mut general = registers.general;
        // Otherwise the kernel would step back to restart an interrupted syscall.
        if task.tracee.registers().is_ok_and(|old| old.rip != general.rip) {
            general.orig_rax = NO_SYSCALL;
        }
        task.tracee
            .set_registers(general)
            .and_then(|()| set_vectors(&task.tracee, registers))
            .to("set registers")
    }

    /// Returns how many bytes the program itself could read.
    pub fn read(&self, at: HostAddr, into: &mut [u8]) -> usize {
        let remote = [RemoteIoVec { base: at.0 as usize, len: into.len() }];
        let thread = nix::unistd::Pid::from_raw(self.current);
        process_vm_readv(thread, &mut [io::IoSliceMut::new(into)], &remote).unwrap_or(0)
    }

    pub fn write(&mut self, at: HostAddr, bytes: &[u8]) -> Result<()> {
        self.memories.get(&self.pid).ok_or(Error::BadAddress(at))?.write(at.0, bytes)
    }

    pub fn auxv(&self) -> Vec<u8> {
        fs::read(self.proc("auxv")).unwrap_or_default()
    }

    pub fn executable(&self) -> PathBuf {
        fs::read_link(self.proc("exe")).unwrap_or_default()
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        let mappings = procfs::areas(self.current).unwrap_or_default().into_iter().map(|area| Mapping {
            start: HostAddr(area.range.start),
            len: area.range.end - area.range.start,
            prot: area.prot,
            offset: area.offset,
            is_stack: area.path.as_os_str() == crate::record::STACK_NAME,
            path: Some(area.path).filter(|path| !path.as_os_str().is_empty()),
        });
        mappings.collect()
    }
}
