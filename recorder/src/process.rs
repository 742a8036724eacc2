//! The recorder's state for one recorded process, and the `Host` through which plugins reach that process.
//!
//! [`Space`] remembers where the traps and the recorder's own pages lie. A [`Caller`] is a thread that is stopped in
//! a call, and lets a plugin read and write the program's memory.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use rewarp_api::plugin::{BadPointer, DEVICE_WINDOW, Fatal, Host, Observer, Pattern};
use rewarp_host::record::{Program, TRAP_BYTES, TrapId, trap_at, trap_code};
use rewarp_schema::{EventIndex, HostAddr, Pid, Tid, TraceWriter};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::catalog::Catalog;
use crate::interrupt::{self, Interruption};
use crate::originals::Originals;
use crate::shortcuts::Shortcuts;

/// The recorder's own pages lie just below the device window: one trap for each id, trampolines, then data.
const TRAPS: u64 = 0x1fff_0000_0000;
const TRAP_SPACING: u64 = 8;
pub const TRAMPOLINES: Range<u64> = TRAPS + (1 << 19)..DATA;
const DATA: u64 = TRAPS + (1 << 20);
const DATA_GROWTH: u64 = 64 << 10;
const DATA_ALIGNMENT: u64 = 16;

/// What the recorder has found or put in one address space. A child gets a copy at `fork`.
#[derive(Clone, Default)]
pub struct Space {
    prepared: bool,
    pub libc: FxHashMap<&'static str, HostAddr>,
    /// Where each trap was last seen.
    pub traps: FxHashMap<TrapId, HostAddr>,
    pub shortcuts: Shortcuts,
    pub originals: Originals,
    /// Where the functions lie that are observed on request.
    pub observable: Vec<(TrapId, HostAddr)>,
    /// The mappings that have traps, the latest last.
    pub libraries: Vec<Trapped>,
    /// [`crate::dormant::Dormant::sizes`] for each library that is yet to start, by the address of its `DT_INIT` function.
    pub dormant: FxHashMap<HostAddr, Vec<u64>>,
    constants: FxHashMap<Vec<u8>, HostAddr>,
    data_used: u64,
    data_mapped: u64,
}

/// A mapping of code, and the traps in it.
#[derive(Clone)]
pub struct Trapped {
    pub code: Range<HostAddr>,
    pub traps: Arc<FxHashSet<TrapId>>,
}

/// A stopped thread of a process.
pub struct Caller<'a> {
    pub program: &'a mut dyn Program,
    pub space: &'a mut Space,
    pub catalog: &'a Catalog,
    pub warned: &'a mut FxHashSet<String>,
    /// All recorded processes.
    pub processes: &'a [Pid],
    pub observer: Option<&'a mut dyn Observer>,
    /// What the program is to print before it goes on.
    pub stdout: Vec<u8>,
    /// Why the last kernel of this call was interrupted.
    pub interruption: Option<Interruption>,
    /// See [`Host::results`].
    pub results: Vec<u64>,
    /// See [`Host::permit`].
    pub pattern: Option<Pattern>,
}

pub fn fatal(error: rewarp_host::Error) -> Fatal {
    Fatal(error.to_string())
}

pub fn holds_trap(program: &dyn Program, at: HostAddr, id: TrapId) -> bool {
    let mut code = [0; TRAP_BYTES];
    program.read(at, &mut code).is_ok() && trap_at(&code) == Some(id)
}

impl Caller<'_> {
    pub fn has_paused_kernel(&self) -> bool {
        self.interruption == Some(Interruption::Pause)
    }

    fn run_kernel(&mut self, can_pause: bool, work: &mut dyn FnMut(&AtomicBool)) {
        let kernel = interrupt::Kernel { caller: self.tid(), processes: self.processes.to_vec(), can_pause };
        self.interruption = rewarp_host::on_all_cores(|| interrupt::during(kernel, work));
    }

    /// Reserves the device window, at a process's first call.
    pub fn prepare(&mut self) -> Result<(), Fatal> {
        if !std::mem::replace(&mut self.space.prepared, true) {
            self.map(HostAddr(DEVICE_WINDOW.start), DEVICE_WINDOW.end - DEVICE_WINDOW.start, false).map_err(
                |why| Fatal(format!("cannot reserve addresses for the device ({why}); lift any `ulimit -v`")),
            )?;
            self.program.map(HostAddr(TRAPS), DATA - TRAPS, PROT_READ | PROT_EXEC).map_err(fatal)?;
        }
        Ok(())
    }

    /// An address that holds this trap.
    pub fn trap_address(&mut self, id: TrapId) -> Result<HostAddr, Fatal> {
        if let Some(&at) = self.space.traps.get(&id)
            && holds_trap(self.program, at, id)
        {
            return Ok(at);
        }
        let at = HostAddr(TRAPS + TRAP_SPACING * u64::from(id.0));
        self.program.write(at, &trap_code(id)).map_err(fatal)?;
        self.space.traps.insert(id, at);
        Ok(at)
    }
}

impl Host for Caller<'_> {
    fn pid(&self) -> Pid {
        self.program.pid()
    }

    fn tid(&self) -> Tid {
        self.program.tid()
    }

    fn event(&self) -> EventIndex {
        self.program.event()
    }

    fn read(&self, at: HostAddr, into: &mut [u8]) -> Result<(), BadPointer> {
        if DEVICE_WINDOW.contains(&at.0) {
            return Err(BadPointer(at));
        }
        self.program.read(at, into).map_err(|_| BadPointer(at))
    }

    fn write(&mut self, at: HostAddr, bytes: &[u8]) -> Result<(), BadPointer> {
        if DEVICE_WINDOW.contains(&at.0) {
            return Err(BadPointer(at));
        }
        self.program.write(at, bytes).map_err(|_| BadPointer(at))
    }

    fn vector_register(&mut self, number: usize) -> Result<u64, Fatal> {
        let fxsave = self.program.registers().map_err(fatal)?.fxsave;
        let at = offset_of!(libc::user_fpregs_struct, xmm_space) + number * size_of::<u128>();
        let low_half = fxsave.get(at..).and_then(|rest| rest.first_chunk().copied());
        low_half.map(u64::from_le_bytes).ok_or_else(|| Fatal(format!("there is no register xmm{number}")))
    }

    fn map(&mut self, at: HostAddr, len: u64, accessible: bool) -> Result<(), Fatal> {
        self.program.map(at, len, if accessible { PROT_READ | PROT_WRITE } else { PROT_NONE }).map_err(fatal)
    }

    fn unmap(&mut self, at: HostAddr, len: u64) -> Result<(), Fatal> {
        self.program.unmap(at, len).map_err(fatal)
    }

    fn written_pages(&mut self, at: HostAddr, len: u64) -> Option<Vec<Range<u64>>> {
        self.program.written_pages(at, len)
    }

    fn function(&mut self, name: &str) -> Result<Option<HostAddr>, Fatal> {
        self.catalog.id(name.as_bytes()).map(|id| self.trap_address(id)).transpose()
    }

    fn is_linked(&self, name: &str) -> bool {
        self.catalog.id(name.as_bytes()).is_some_and(|id| self.space.traps.contains_key(&id))
    }

    fn is_beside(&self, name: &str) -> bool {
        let at = HostAddr(self.program.general_registers().rip);
        match self.space.libraries.iter().rfind(|library| library.code.contains(&at)) {
            Some(library) => self.catalog.id(name.as_bytes()).is_some_and(|id| library.traps.contains(&id)),
            None => self.is_linked(name),
        }
    }

    fn own_code(&mut self) -> Result<Option<HostAddr>, Fatal> {
        let at = HostAddr(self.program.general_registers().rip);
        self.space.originals.trampoline(self.program, at)
    }

    fn results(&self) -> &[u64] {
        &self.results
    }

    fn observe(&mut self, name: &str, is_wanted: bool) -> Result<(), Fatal> {
        let wanted = self.catalog.id(name.as_bytes());
        for &(id, at) in self.space.observable.iter().filter(|(id, _)| Some(*id) == wanted) {
            if is_wanted {
                self.space.originals.observe(self.program, at, id).map_err(fatal)?;
            } else {
                self.space.originals.restore(self.program, at, id).map_err(fatal)?;
            }
        }
        Ok(())
    }

    fn reserve(&mut self, len: u64) -> Result<HostAddr, Fatal> {
        let at = self.space.data_used;
        let mapped = self.space.data_mapped;
        self.space.data_used = (at + len).next_multiple_of(DATA_ALIGNMENT);
        if self.space.data_used > mapped {
            self.space.data_mapped = self.space.data_used.next_multiple_of(DATA_GROWTH);
            self.map(HostAddr(DATA + mapped), self.space.data_mapped - mapped, true)?;
        }
        Ok(HostAddr(DATA + at))
    }

    fn constant(&mut self, bytes: &[u8]) -> Result<HostAddr, Fatal> {
        if let Some(&at) = self.space.constants.get(bytes) {
            return Ok(at);
        }
        let at = self.reserve(bytes.len() as u64)?;
        self.program.write(at, bytes).map_err(fatal)?;
        self.space.constants.insert(bytes.to_vec(), at);
        Ok(at)
    }

    fn print(&mut self, stdout: &[u8], stderr: &[u8]) -> Result<(), Fatal> {
        self.stdout.extend(stdout);
        if stderr.is_empty() {
            Ok(())
        } else {
            self.program.output(libc::STDERR_FILENO, stderr).map_err(fatal)
        }
    }

    fn warn(&mut self, message: &str) {
        if self.warned.insert(message.into()) {
            // One write keeps the line whole among those of a job's other ranks.
            let line = format!("rewarp: {message}\n");
            eprint!("{line}");
        }
    }

    fn interruptible(&mut self, work: &mut dyn FnMut(&AtomicBool)) {
        self.run_kernel(false, work);
    }

    fn pausable(&mut self, work: &mut dyn FnMut(&AtomicBool)) -> bool {
        if !self.has_paused_kernel() {
            // A deferred call has returned already, so its thread cannot stay in it for a pause.
            self.run_kernel(!self.is_deferred(), work);
        }
        self.has_paused_kernel()
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        self.observer.as_mut().map(|observer| &mut **observer as _)
    }

    fn permit(&mut self, pattern: Pattern) {
        self.pattern = Some(pattern);
    }

    fn withdraw_permits(&mut self) {
        self.program.withdraw_permits();
    }

    fn is_deferred(&self) -> bool {
        self.program.deferred_since().is_some()
    }

    fn trace(&mut self) -> &mut TraceWriter {
        self.program.trace()
    }
}
