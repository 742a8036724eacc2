//! A debugging session: one timeline, shown to debuggers as two targets that must be kept in step.
//!
//! A debugger sees a `cpu` process and a `gpu` process, but a motion of either moves both. [`Session`] holds what
//! they share: the program, the breakpoints and the user's selection. The other files add its methods, by topic.
//! `resume.rs` begins a motion, `report.rs` notes where it stopped, and `settle.rs` ends it. See `docs/targets.md`.

mod breakpoints;
mod focus;
mod hits;
mod introduction;
mod libraries;
mod motion;
mod program;
mod python;
pub mod python_listing;
mod python_values;
mod questions;
mod reason;
mod report;
mod resume;
mod save;
mod settle;
mod step_range;
mod watchpoints;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use program::Program;
pub use python::Stack;
pub use reason::{Reason, StopKind};
pub use report::Report;
pub use resume::Resume;
use rewarp_analysis::Fidelity;
use rewarp_api::isa::LaneId;
use rewarp_schema::{DeviceAddr, HostAddr, LaunchIndex, Tid};
pub use watchpoints::Access;

use crate::engine::{Change, Triggers};
use crate::position::Position;
use crate::scratch::Scratch;
use crate::symbols::SymbolCache;
use crate::target::{Cpu, Gpu, GpuFiles, Location, ShadowCache, Side, Target, ThreadId};
use crate::{Error, Result};

/// A position, and the lane that was focused there.
#[derive(Clone, Copy)]
pub struct Bookmark {
    pub position: Position,
    pub lane: LaneId,
}

/// The lane whose warp the GPU target shows.
#[derive(Clone, Copy, Default)]
struct Focus {
    launch: LaunchIndex,
    lane: LaneId,
}

pub struct Session {
    pub engine: Program,
    /// Set to cut long work short.
    pub interrupt: Arc<AtomicBool>,
    pub triggers: Triggers,
    pub scratch: Scratch,
    pub symbols: SymbolCache,
    pub bookmarks: BTreeMap<String, Bookmark>,
    /// One of rewarp's scripts is connected.
    pub has_script: bool,
    /// A script has been connected at some time in this session.
    pub had_script: bool,
    focus: Focus,
    watchpoints: watchpoints::Watchpoints,
    shadows: ShadowCache,
    /// The lane that was focused before `gpu focus` was first used at this position.
    anchor: Option<Bookmark>,
    /// The selected host thread.
    thread: Tid,
    /// The selected Python frame, from the innermost. By default it is the innermost of the user's.
    pub python_frame: Option<usize>,
    /// The target that the user is looking at.
    pub side: Side,
    files: GpuFiles,
    /// The only libraries that the CPU target lists, or `None` for all. See `libraries.rs`.
    listed_files: Option<HashSet<PathBuf>>,
    /// Counts the times that the program has stopped.
    stops: u64,
    /// The value of `stops` when the user was last shown the Python line.
    python_shown: u64,
    /// What each target's debugger has been told, indexed by `Side`.
    views: [report::View; 2],
    run: resume::Run,
    fidelity: HashMap<LaunchIndex, Fidelity>,
    /// The user has been told which device's copy a variable's name means.
    has_explained_copies: bool,
    /// The Python breakpoints that the user has been told are not on the lines that they name.
    explained_breakpoints: HashSet<u32>,
    /// What the user has yet to be shown: the program's output, and rewarp's notes.
    unshown: Vec<u8>,
}

fn unavailable_variable() -> Error {
    Error::refused(
        "this device variable is unavailable: its module is not loaded yet, or has machine code only",
    )
}

impl Session {
    pub fn new(engine: Program, scratch: Scratch, interrupt: Arc<AtomicBool>) -> Result<Self> {
        let mut session = Self {
            thread: engine.process().current_thread(),
            unshown: Vec::new(),
            files: GpuFiles::new(&scratch)?,
            listed_files: None,
            stops: 0,
            python_shown: 0,
            anchor: None,
            python_frame: None,
            engine,
            interrupt,
            triggers: Triggers::default(),
            scratch,
            symbols: SymbolCache::default(),
            bookmarks: BTreeMap::new(),
            has_script: false,
            had_script: false,
            focus: Focus::default(),
            watchpoints: Default::default(),
            shadows: ShadowCache::default(),
            side: Side::Cpu,
            views: Default::default(),
            run: resume::Run::default(),
            fidelity: HashMap::new(),
            has_explained_copies: false,
            explained_breakpoints: HashSet::new(),
        };
        session.update_files();
        if let Some((cause, lane)) = session.engine.first_stop() {
            let launch = session.engine.launch().map(|record| record.index).unwrap_or_default();
            session.focus = Focus { launch, lane };
            session.stopped(Ok(cause), Some(session.whereabouts(Side::Gpu)));
        }
        for side in Side::BOTH {
            session.attach(side);
        }
        Ok(session)
    }

    pub fn socket(&self, side: Side) -> PathBuf {
        self.scratch.folder.path(if side == Side::Cpu { "cpu" } else { "gpu" })
    }

    /// Forgets a Ctrl-C that was pressed at the prompt, so that it does not cut the next motion short.
    fn forget_interrupt(&self) {
        self.interrupt.store(false, Ordering::Relaxed);
    }

    fn update_files(&mut self) {
        for (path, text) in self.engine.take_attachments() {
            self.scratch.attach(path, text);
        }
        for problem in self.files.update(self.engine.modules(), &self.scratch) {
            self.note(problem);
        }
    }

    /// Whether a host address is in code that a compiler made up to stand for device code.
    pub fn is_host_stub(&mut self, pc: u64) -> bool {
        let process = self.engine.process();
        let loaded = self.symbols.host(&self.scratch, &process.mappings(), pc);
        loaded.is_stub(pc, |at, into| process.read(HostAddr(at), into))
    }

    pub fn cpu(&self) -> Cpu<'_> {
        Cpu {
            engine: &*self.engine,
            thread: self.thread,
            scratch: &self.scratch,
            shadow_cache: &self.shadows,
            listed_files: self.listed_files.as_ref(),
        }
    }

    pub fn gpu(&self) -> Gpu<'_> {
        Gpu { engine: &*self.engine, files: &self.files, focus: self.focus.lane }
    }

    pub fn with_target<T>(&self, side: Side, use_it: impl FnOnce(&dyn Target) -> T) -> T {
        match side {
            Side::Cpu => use_it(&self.cpu()),
            Side::Gpu => use_it(&self.gpu()),
        }
    }

    pub fn write_memory(&mut self, side: Side, address: u64, bytes: &[u8]) -> Result<()> {
        let location = if side == Side::Cpu { self.cpu().locate(address) } else { Location::Device(address) };
        let block = self.focus.lane.block;
        let change = match location {
            Location::Mirrored(at) if self.engine.execution().is_some() => {
                Change::DeviceMemory(block, DeviceAddr(at), bytes)
            }
            Location::Host(at) | Location::Mirrored(at) => Change::HostMemory(HostAddr(at), bytes),
            Location::Device(at) => Change::DeviceMemory(block, DeviceAddr(at), bytes),
            Location::Unavailable => return Err(unavailable_variable()),
        };
        self.engine.change(change)
    }

    pub fn write_register(
        &mut self,
        side: Side,
        thread: ThreadId,
        number: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let name =
            self.gpu().registers().get(number).map(|register| register.name.clone()).unwrap_or_default();
        let change = match side {
            Side::Cpu => self.cpu().changed(thread, number, bytes),
            Side::Gpu => self.gpu().lane(thread).map(|lane| Change::LaneRegister(lane, &name, bytes)),
        };
        self.engine.change(change.ok_or_else(|| Error::refused("there is no such register"))?)
    }

    pub fn focus(&self) -> LaneId {
        self.focus.lane
    }

    fn selected_thread(&self, side: Side) -> ThreadId {
        match side {
            Side::Cpu => ThreadId(self.thread.0 as u32),
            Side::Gpu => self.gpu().focused_thread(),
        }
    }

    fn select_thread(&mut self, side: Side, thread: ThreadId) {
        match side {
            Side::Cpu => self.thread = Tid(thread.0 as i32),
            Side::Gpu => self.focus.lane = self.gpu().lane(thread).unwrap_or(self.focus.lane),
        }
    }

    /// Queues a line, to be shown to the user with the next stop.
    fn note(&mut self, line: impl std::fmt::Display) {
        self.unshown.extend(crate::printable(&line.to_string()).bytes().chain([b'\n']));
    }
}
