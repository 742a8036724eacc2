//! Re-executes a trace in a sealed process, under a debugger's control.
//!
//! [`Machine`] is the interface. It runs one thread at a time up to the next event, and then applies that event's
//! effects in place of the kernel. It can stop at any moment on the way, and a checkpoint of it is a `fork`.

mod backing;
mod calls;
mod cut;
mod detour;
mod effects;
mod execute;
mod footprint;
mod goal;
mod guard;
mod memory;
mod opened;
mod processes;
mod queue;
mod run;
mod sealed;
mod segments;
mod side_by_side;
mod verify;
mod world;

use std::cell::RefCell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

pub use calls::Calls;
pub use cut::begin_cut;
pub use detour::{DetourGoal, DetourStop};
pub use goal::*;
pub use processes::{Process, processes};
use rangemap::RangeSet;
use rewarp_schema::host::Effect;
use rewarp_schema::{Blob, EventIndex, HostAddr, Pid, Ticks, Tid, Trace};
pub use segments::start_of;
pub use side_by_side::{Gathered, side_by_side};
pub use verify::verify;

use self::backing::{Backings, SharedContents};
use self::sealed::SealedProcess;
use self::world::World;
use crate::cpu::estimates::Estimates;
use crate::error::Attempt;
use crate::keyframe::private_pages;
use crate::layout::span;
use crate::partial::PartialFiles;
use crate::sys::affinity::Pin;
use crate::sys::limits;
use crate::translate::caches::Caches;
use crate::translate::context::{Context, Trust};
use crate::translate::routines::Routines;
use crate::translate::saved::SavedCaches;
use crate::{Error, Registers, Result};

/// Takes a descriptor, 1 or 2, and what the program wrote to it.
pub type Output<'a> = &'a mut dyn FnMut(i32, &[u8]);

/// A replay in progress. It replays every process, and shows one.
pub struct Machine {
    trace: Arc<Trace>,
    /// The debugged process.
    pid: Pid,
    world: World,
    context: Context,
    caches: Caches,
    backings: Backings,
    partial_files: Rc<PartialFiles>,
    /// Every `exec` starts from a copy of this.
    empty: SealedProcess,
    /// The ranges that the compiled watch checks look for.
    watched: Vec<Range<u64>>,
    last_watched: Ticks,
    /// The results of the recording CPU's approximate instructions, if this CPU's differ.
    estimates: Option<Estimates>,
    /// The state on the timeline, while `world` is a throw-away copy.
    detour: Option<Checkpoint>,
    /// Once a detour has guarded the partial files: the addresses that it has opened again.
    opened_pages: Option<RangeSet<u64>>,
}

/// A saved state of a [`Machine`].
pub struct Checkpoint {
    world: RefCell<World>,
    shared: SharedContents,
}

impl Checkpoint {
    pub fn moment(&self) -> Moment {
        self.world.borrow().now()
    }
}

impl Machine {
    /// Goes to the first moment of the process that the trace has.
    pub fn start(trace: Arc<Trace>, options: Options) -> Result<Machine> {
        let _pin = Pin::here();
        let mut machine = Machine::new(trace.clone())?;
        let first = match trace.opening().and_then(|opening| opening.processes.first()) {
            Some(&pid) => pid,
            None => Pid(trace.event(EventIndex(0))?.tid.0),
        };
        let pid = options.process.unwrap_or(first);
        let began = if pid == first && !options.from_last_exec {
            EventIndex(0)
        } else {
            let process = processes(&trace)?.into_iter().find(|process| process.pid == pid);
            process.ok_or(Error::NoProcess(pid))?.began
        };
        machine.pid = pid;
        match trace.segments().iter().rfind(|segment| segment.event <= began) {
            Some(segment) => machine.jump(segment)?,
            None => machine.begin()?,
        }
        let until = Some(Moment { event: EventIndex(began.0 + 1), ..Moment::default() });
        while let Stop::Signal(_) = machine.run(&Goal { until, ..Goal::default() }, &mut |_, _| {})? {}
        Ok(machine)
    }

    /// A machine that has no process yet, and debugs none.
    fn new(trace: Arc<Trace>) -> Result<Machine> {
        if trace.event_count() == 0 {
            return Err(Error::Unsupported(
                "the trace ends before its program starts; record it again".into(),
            ));
        }
        limits::allow_many_files();
        limits::survive_file_size_limit();
        let _pin = Pin::here();
        let mut routines = Routines::new()?;
        queue::add_routines(&mut routines)?;
        let caches = Caches::new(routines, SavedCaches::for_replay_of(trace.file_metadata()));
        let context = Context::new(Trust::Sealed)?;
        let mut empty = SealedProcess::empty(&context, &caches)?;
        let partial_files = Rc::new(PartialFiles::of(&trace)?);
        empty.space.regions.partial_files = Some(partial_files.clone());
        Ok(Machine {
            trace,
            pid: Pid(0),
            world: World::default(),
            context,
            caches,
            backings: Backings::default(),
            partial_files,
            empty,
            watched: Vec::new(),
            last_watched: Ticks(0),
            estimates: None,
            detour: None,
            opened_pages: None,
        })
    }

    /// Takes a new machine to just after the trace's first event.
    fn begin(&mut self) -> Result<()> {
        let _pin = Pin::here();
        let trace = self.trace.clone();
        match trace.opening() {
            Some(opening) => self.jump(opening),
            None => self.apply(&trace.event(EventIndex(0))?, &mut |_, _| {}).map(drop),
        }
    }

    /// Replays all that is left, past the end of the debugged process.
    pub fn finish(mut self, output: Output) -> Result<()> {
        self.pid = Pid(0);
        self.run(&Goal::default(), output).map(drop)
    }

    pub fn now(&self) -> Moment {
        self.detour.as_ref().map_or_else(|| self.world.now(), Checkpoint::moment)
    }

    /// The debugged process's thread that runs now. While another process runs, it is the one that ran last.
    pub fn current_thread(&self) -> Tid {
        self.world.progress.focus
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn threads(&self) -> Vec<Thread> {
        let own = self.world.progress.threads.iter().filter(|(_, thread)| thread.pid == self.pid);
        own.map(|(&tid, thread)| Thread { tid, name: String::from_utf8_lossy(&thread.name).into_owned() })
            .collect()
    }

    pub fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.end_detour()?;
        let _pin = Pin::here();
        Ok(Checkpoint { world: self.world.fork()?.into(), shared: self.backings.save_shared()? })
    }

    pub fn restore(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let _pin = Pin::here();
        self.detour = None;
        self.partial_files.is_on_detour.set(false);
        self.world = checkpoint.world.borrow_mut().fork()?;
        self.backings.restore_shared(&checkpoint.shared)
    }

    pub fn registers(&self, thread: Tid) -> Result<Registers> {
        Ok(Registers::new(self.world.thread(thread)?.registers, &self.world.vectors(thread)?))
    }

    /// Unlike [`Machine::registers`], this costs no syscall.
    pub fn general_registers(&self, thread: Tid) -> Result<libc::user_regs_struct> {
        Ok(self.world.thread(thread)?.registers)
    }

    /// Reads as much as the program itself could, up to the first page that is unavailable.
    pub fn read(&self, at: HostAddr, buffer: &mut [u8]) -> usize {
        let Ok(process) = self.world.process(self.current_thread()) else { return 0 };
        let len = process.space.regions.readable(span(at.0, buffer.len() as u64));
        process.space.memory.read_some(at.0, &mut buffer[..len as usize])
    }

    /// Changes the program's memory, for an experiment. The replay diverges if the program depends on those bytes.
    pub fn tamper(&mut self, at: HostAddr, bytes: &[u8]) -> Result<()> {
        let effect = Effect::Write { at, bytes: bytes.to_vec() };
        self.apply_effect(&mut self.current_thread(), &effect, &mut |_, _| {})
    }

    /// The parts of `range` that can be read without a local copy of a partial file.
    pub fn recorded_runs(&self, range: Range<HostAddr>) -> Vec<Range<HostAddr>> {
        let Ok(process) = self.world.process(self.current_thread()) else { return Vec::new() };
        let mut runs = RangeSet::new();
        for region in process.space.regions.within(range.start.0..range.end.0) {
            runs.insert(region.range());
            let Some(file) = region.partial().and_then(|number| self.partial_files.get(number)) else {
                continue;
            };
            for hole in file.unrecorded(&span(region.offset, region.len())) {
                let addresses = region.addresses_of(&hole);
                if !addresses.is_empty() {
                    runs.remove(addresses);
                }
            }
        }
        runs.into_iter().map(|run| HostAddr(run.start)..HostAddr(run.end)).collect()
    }

    /// The memory of the debugged process that is neither a file's, nor shared, nor untouched.
    pub fn private_pages(&self) -> Result<Vec<Range<u64>>> {
        let process = self.world.process(self.current_thread())?;
        private_pages(process.tracee.tid, &process.space).to("read a process's page table")
    }

    pub fn auxv(&self) -> Vec<u8> {
        self.world.thread(self.current_thread()).map(|thread| thread.image.auxv.clone()).unwrap_or_default()
    }

    pub fn executable(&self) -> PathBuf {
        self.world.thread(self.current_thread()).map(|thread| thread.image.path.clone()).unwrap_or_default()
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        let Ok(process) = self.world.process(self.current_thread()) else { return Vec::new() };
        let mappings = process.space.regions.iter().map(|region| {
            let path = Some(region.source.path.clone()).filter(|path| path.is_absolute());
            let offset = if path.is_some() { region.offset } else { 0 };
            let is_stack = region.source.path.as_os_str() == crate::record::STACK_NAME;
            Mapping {
                start: HostAddr(region.start),
                len: region.len(),
                prot: region.prot,
                offset,
                path,
                is_stack,
            }
        });
        mappings.collect()
    }
}

/// Every file that was mapped, or its outline, under its recorded path.
pub fn files(trace: &Trace) -> Result<Vec<(PathBuf, Blob)>> {
    Ok(trace.files()?.into_iter().map(|file| (file.path, file.contents)).collect())
}
