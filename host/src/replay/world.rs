//! The state of all replayed processes at one moment.

use std::collections::BTreeMap;
use std::rc::Rc;

use libc::user_regs_struct;
use rewarp_schema::host::Image;
use rewarp_schema::{EventIndex, HostAddr, HostEvent, Pid, Ticks, Tid};

use super::Moment;
use super::stub::Stub;
use crate::error::Attempt;
use crate::{Error, Result};

/// Names an address space.
pub type SpaceId = u64;

#[derive(Clone)]
pub struct ThreadState {
    pub pid: Pid,
    pub space: SpaceId,
    pub registers: user_regs_struct,
    /// The XSAVE area. It is out of date while the thread is loaded.
    pub vectors: Rc<[u8]>,
    pub name: Rc<[u8]>,
    pub image: Rc<Image>,
    /// It has only just come to its instruction, so a breakpoint there is hit.
    pub arrived: bool,
}

/// All that can be copied without a `fork`.
#[derive(Clone, Default)]
pub struct Progress {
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
    pub threads: BTreeMap<Tid, ThreadState>,
    pub last_space: SpaceId,
}

#[derive(Default)]
pub struct World {
    pub progress: Progress,
    pub stubs: BTreeMap<SpaceId, Stub>,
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

    pub fn parts(&mut self, tid: Tid) -> Result<(&mut ThreadState, &mut Stub)> {
        let (event, thread) = (self.progress.event, self.progress.threads.get_mut(&tid));
        let parts = thread.and_then(|thread| self.stubs.get_mut(&thread.space).map(|stub| (thread, stub)));
        parts.ok_or_else(|| Error::Diverged { event, detail: format!("there is no thread {tid}") })
    }

    pub fn add_space(&mut self, stub: Stub) -> SpaceId {
        self.progress.last_space += 1;
        self.stubs.insert(self.progress.last_space, stub);
        self.progress.last_space
    }

    /// Ends the threads that `ends` picks, and the spaces that are then empty.
    pub fn end_threads(&mut self, ends: impl Fn(Tid, &ThreadState) -> bool) {
        let threads = &mut self.progress.threads;
        threads.retain(|&tid, thread| !ends(tid, thread));
        self.stubs.retain(|&id, stub| {
            stub.loaded.take_if(|tid| !threads.contains_key(tid));
            threads.values().any(|thread| thread.space == id)
        });
    }

    pub fn vectors(&self, tid: Tid) -> Result<Rc<[u8]>> {
        let thread = self.thread(tid)?;
        match self.stubs.get(&thread.space).filter(|stub| stub.loaded == Some(tid)) {
            Some(stub) => Ok(stub.tracee.vectors().to("read vector registers")?.into()),
            None => Ok(thread.vectors.clone()),
        }
    }

    /// Puts the vector registers of `tid` into the CPU.
    pub fn load(&mut self, tid: Tid) -> Result<()> {
        match self.parts(tid)?.1.loaded {
            Some(loaded) if loaded == tid => return Ok(()),
            Some(other) => self.parts(other)?.0.vectors = self.vectors(other)?,
            None => {}
        }
        let (thread, stub) = self.parts(tid)?;
        stub.loaded = Some(tid);
        stub.tracee.set_vectors(&thread.vectors).to("set vector registers")
    }

    pub fn fork(&mut self) -> Result<Self> {
        let stubs = self.stubs.iter_mut().map(|(&id, stub)| Ok((id, stub.fork()?))).collect::<Result<_>>()?;
        Ok(Self { progress: self.progress.clone(), stubs })
    }
}
