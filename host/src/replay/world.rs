//! [`World`]: the state of all replayed processes at one moment.
//!
//! Their memory is in sealed processes. Their threads, and how far the replay has come, are plain data. So a
//! checkpoint is a `fork` of each process and a clone of the rest.

use std::collections::BTreeMap;
use std::rc::Rc;

use iced_x86::Instruction;
use libc::user_regs_struct;
use rewarp_schema::host::{Effect, Image};
use rewarp_schema::{EventIndex, HostAddr, HostEvent, Pid, Ticks, Tid};

use super::Moment;
use super::sealed::SealedProcess;
use crate::error::Attempt;
use crate::{Error, Result};

/// Names an address space.
pub type SpaceId = u64;

#[derive(Clone)]
pub struct ThreadState {
    pub pid: Pid,
    pub space: SpaceId,
    pub registers: user_regs_struct,
    /// The XSAVE area. It is out of date while the thread's vector registers are loaded in the CPU.
    pub vectors: Rc<[u8]>,
    pub name: Rc<[u8]>,
    pub image: Rc<Image>,
    /// It has only just come to its instruction, so a breakpoint there is hit.
    pub arrived: bool,
}

/// The part of the state that can be copied without a `fork`.
#[derive(Clone, Default)]
pub struct Progress {
    /// The number of the next event to apply.
    pub event: EventIndex,
    /// That event, unless the trace has ended.
    pub next: Option<Rc<HostEvent>>,
    pub ticks: Ticks,
    pub repeats: u64,
    /// The thread that runs.
    pub current: Tid,
    /// The thread of the debugged process that ran last.
    pub focus: Tid,
    /// The next event's signal has been reported.
    pub announced: bool,
    /// AVX-512 has been used, whether or not it was offered.
    pub wide: bool,
    /// The effects that name what the code so far has needed of the CPU.
    pub needs: Rc<Vec<Effect>>,
    pub threads: BTreeMap<Tid, ThreadState>,
    pub last_space: SpaceId,
}

#[derive(Default)]
pub struct World {
    pub progress: Progress,
    pub processes: BTreeMap<SpaceId, SealedProcess>,
}

impl World {
    pub fn now(&self) -> Moment {
        let Progress { event, ticks, repeats, current, .. } = self.progress;
        let pc = HostAddr(self.progress.threads.get(&current).map_or(0, |thread| thread.registers.rip));
        Moment { event, ticks, pc, repeats }
    }

    pub fn diverged(&self, detail: impl Into<String>) -> Error {
        Error::Diverged { event: self.progress.event, detail: detail.into() }
    }

    pub fn thread(&self, tid: Tid) -> Result<&ThreadState> {
        self.progress.threads.get(&tid).ok_or_else(|| self.diverged(format!("there is no thread {tid}")))
    }

    pub fn thread_mut(&mut self, tid: Tid) -> Result<&mut ThreadState> {
        self.parts(tid).map(|(thread, _)| thread)
    }

    /// The process that holds the memory of `tid`.
    pub fn process(&self, tid: Tid) -> Result<&SealedProcess> {
        self.processes
            .get(&self.thread(tid)?.space)
            .ok_or_else(|| self.diverged(format!("thread {tid} has no memory")))
    }

    pub fn process_mut(&mut self, tid: Tid) -> Result<&mut SealedProcess> {
        self.parts(tid).map(|(_, process)| process)
    }

    /// The instruction at which `tid` stands.
    pub fn instruction(&self, tid: Tid) -> Result<Instruction> {
        Ok(self.process(tid)?.space.source().instruction(self.thread(tid)?.registers.rip))
    }

    pub fn parts(&mut self, tid: Tid) -> Result<(&mut ThreadState, &mut SealedProcess)> {
        let event = self.progress.event;
        let thread = self.progress.threads.get_mut(&tid);
        let parts =
            thread.and_then(|thread| self.processes.get_mut(&thread.space).map(|process| (thread, process)));
        parts.ok_or_else(|| Error::Diverged { event, detail: format!("there is no thread {tid}") })
    }

    pub fn add_space(&mut self, process: SealedProcess) -> SpaceId {
        self.progress.last_space += 1;
        self.processes.insert(self.progress.last_space, process);
        self.progress.last_space
    }

    /// Ends the threads that `ends` picks, and the spaces that are then empty.
    pub fn end_threads(&mut self, ends: impl Fn(Tid, &ThreadState) -> bool) {
        let threads = &mut self.progress.threads;
        threads.retain(|&tid, thread| !ends(tid, thread));
        self.processes.retain(|&id, process| {
            process.loaded.take_if(|tid| !threads.contains_key(tid));
            threads.values().any(|thread| thread.space == id)
        });
    }

    pub fn vectors(&self, tid: Tid) -> Result<Rc<[u8]>> {
        let thread = self.thread(tid)?;
        match self.processes.get(&thread.space).filter(|process| process.loaded == Some(tid)) {
            Some(process) => Ok(process.tracee.vectors().to("read vector registers")?.into()),
            None => Ok(thread.vectors.clone()),
        }
    }

    pub fn set_vectors(&mut self, tid: Tid, area: Vec<u8>) -> Result<()> {
        let (thread, process) = self.parts(tid)?;
        thread.vectors = area.into();
        if process.loaded == Some(tid) {
            process.loaded = None;
        }
        Ok(())
    }

    /// Puts the vector registers of `tid` into the CPU.
    pub fn load(&mut self, tid: Tid) -> Result<()> {
        match self.process_mut(tid)?.loaded {
            Some(loaded) if loaded == tid => return Ok(()),
            Some(other) => self.thread_mut(other)?.vectors = self.vectors(other)?,
            None => {}
        }
        let (thread, process) = self.parts(tid)?;
        process.loaded = Some(tid);
        process.tracee.set_vectors(&thread.vectors).to("set vector registers")
    }

    pub fn fork(&mut self) -> Result<Self> {
        let processes = self
            .processes
            .iter_mut()
            .map(|(&id, process)| Ok((id, process.fork()?)))
            .collect::<Result<_>>()?;
        Ok(Self { progress: self.progress.clone(), processes })
    }
}
