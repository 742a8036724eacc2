//! Puts traps on runtimes as they are mapped, and hands each trap to the runtimes of its process.
//!
//! [`Router`] is what the host's recorder calls whenever code is mapped, a trap is hit, or a process forks or ends.
//! It keeps one set of runtimes for each process.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rewarp_api::plugin::{DeviceControl, Fatal, Host, Observer, Options};
use rewarp_host::record::{
    CodeMapping, Program, Runtime, RuntimeError, Terms, TrapId, TrapOutcome, trap_code,
};
use rewarp_schema::{HostAddr, Pid, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::catalog::{Catalog, Handling};
use crate::dormant::STARTING;
use crate::interrupt::Interruption;
use crate::process::{Caller, Space, Trapped, holds_trap};
use crate::runtimes::Runtimes;
use crate::shortcuts::Entry;
use crate::symbols::{self, Findings};

/// A process that is still alive this long after a fatal signal is taken to have survived it.
const DEATH_TIME: Duration = Duration::from_secs(5);

/// `--chaos` holds work back for this long after a process's last call, and never for longer than `LONGEST_HOLD`.
const QUIET_HOLD: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_secs(20);

pub struct Router {
    catalog: Catalog,
    options: Options,
    processes: FxHashMap<Pid, Process>,
    /// The keys of `processes`.
    pids: Vec<Pid>,
    files: FxHashMap<FileVersion, Findings>,
    warned: FxHashSet<String>,
}

#[derive(Default)]
struct Process {
    space: Space,
    runtimes: Runtimes,
    /// When its kernel was stopped for a fatal signal. Its calls get no answer from then on.
    killed: Option<Instant>,
    /// Under `--chaos`, since when work may have been held back.
    holding: Option<Holding>,
}

struct Holding {
    first_call: Instant,
    last_call: Instant,
}

#[derive(PartialEq, Eq, Hash)]
struct FileVersion {
    device: u64,
    inode: u64,
    ctime: i64,
    ctime_nsec: i64,
}

impl FileVersion {
    fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino(), ctime: file.ctime(), ctime_nsec: file.ctime_nsec() }
    }
}

impl Router {
    pub fn new(catalog: Catalog, options: Options) -> Self {
        Self {
            catalog,
            options,
            processes: FxHashMap::default(),
            pids: Vec::new(),
            files: FxHashMap::default(),
            warned: FxHashSet::default(),
        }
    }

    pub fn observed_trap(
        &mut self,
        program: &mut dyn Program,
        id: TrapId,
        observer: Option<&mut dyn Observer>,
    ) -> Result<TrapOutcome, RuntimeError> {
        let process = self.processes.entry(program.pid()).or_default();
        match process.killed {
            Some(since) if since.elapsed() < DEATH_TIME => return Ok(TrapOutcome::Blocked),
            Some(_) => {
                return Err(RuntimeError(
                    "a kernel was stopped for a signal that the program survived".into(),
                ));
            }
            None => {}
        }
        let mut caller = Caller {
            program,
            space: &mut process.space,
            catalog: &self.catalog,
            warned: &mut self.warned,
            processes: &self.pids,
            observer: observer.map(|observer| observer as _),
            stdout: Vec::new(),
            interruption: None,
            results: Vec::new(),
            pattern: None,
        };
        match process.runtimes.trap(&mut caller, id, &self.options) {
            Ok(outcome) => Ok(outcome),
            // The thread stays at its trap, and takes the signal there.
            Err(Fatal(reason)) if caller.interruption == Some(Interruption::Killed) => {
                caller.warn(&reason);
                process.killed = Some(Instant::now());
                Ok(TrapOutcome::Blocked)
            }
            Err(Fatal(reason)) => Err(RuntimeError(reason)),
        }
    }

    /// Puts `request` to each device of a process that is not in a runtime call, until one says no. Returns whether all
    /// said yes. A process that is about to die of a signal counts as a no.
    fn ask_devices(
        &mut self,
        program: &mut dyn Program,
        request: fn(&mut dyn DeviceControl, &mut dyn Host) -> Result<bool, Fatal>,
    ) -> Result<bool, RuntimeError> {
        let Some(process) = self.processes.get_mut(&program.pid()) else { return Ok(true) };
        let mut caller = Caller {
            program,
            space: &mut process.space,
            catalog: &self.catalog,
            warned: &mut self.warned,
            processes: &self.pids,
            observer: None,
            stdout: Vec::new(),
            interruption: None,
            results: Vec::new(),
            pattern: None,
        };
        let mut answer = process.killed.is_none();
        for (_, device) in process.runtimes.devices() {
            answer = answer && request(device, &mut caller).map_err(|Fatal(reason)| RuntimeError(reason))?;
        }
        Ok(answer)
    }

    /// The first device that a process has used.
    pub fn device(&mut self, pid: Pid) -> Option<&mut dyn DeviceControl> {
        self.processes.get_mut(&pid)?.runtimes.devices().next().map(|(_, device)| device)
    }
}

impl Runtime for Router {
    fn code_mapped(&mut self, program: &mut dyn Program, mapping: &CodeMapping) -> Result<(), RuntimeError> {
        let Ok(file) = mapping.file.metadata() else { return Ok(()) };
        let findings = self
            .files
            .entry(FileVersion::of(&file))
            .or_insert_with(|| symbols::inspect(mapping, &self.catalog));
        if let Some(reason) = findings.refusal {
            return Err(RuntimeError(format!("cannot record {}: {reason}", mapping.path.display())));
        }
        if !self.processes.contains_key(&program.pid()) {
            self.pids.push(program.pid());
        }
        let space = &mut self.processes.entry(program.pid()).or_default().space;
        if !findings.traps.is_empty() {
            // One of them may lie where another did.
            program.withdraw_permits();
        }
        let address = |offset: u64| {
            let within = offset.checked_sub(mapping.offset).filter(|&within| within < mapping.len)?;
            Some(HostAddr(mapping.start.0 + within))
        };
        for &(name, offset) in &findings.libc {
            if let Some(at) = address(offset) {
                space.libc.insert(name, at);
            }
        }
        if let Some(library) = &findings.dormant
            && let Some(at) = address(library.start)
        {
            program.write(at, &trap_code(STARTING))?;
            space.dormant.insert(at, library.sizes.clone());
        }
        // A stand-in has all of its traps already.
        let mut is_stand_in = None;
        let mut answered = FxHashSet::default();
        for &(id, offset) in &findings.traps {
            let Some(at) = address(offset) else { continue };
            match self.catalog.handling(id) {
                Handling::Observed => space.originals.observe(program, at, id)?,
                Handling::ObservedOnRequest => space.observable.push((id, at)),
                Handling::Answered => {
                    if *is_stand_in.get_or_insert_with(|| holds_trap(program, at, id)) {
                        space.originals.forget(at);
                    } else {
                        space.originals.replace(program, at, id)?;
                    }
                    space.traps.insert(id, at);
                    answered.insert(id);
                }
            }
        }
        if !answered.is_empty() {
            let code = mapping.start..HostAddr(mapping.start.0 + mapping.len);
            space.libraries.retain(|library| library.code != code);
            space.libraries.push(Trapped { code, traps: answered.into() });
        }
        Ok(())
    }

    fn trap(&mut self, program: &mut dyn Program, id: TrapId) -> Result<TrapOutcome, RuntimeError> {
        let arrived_with = program.general_registers();
        let Process { space, runtimes, holding, .. } = self.processes.entry(program.pid()).or_default();
        if self.options.chaos.is_some() {
            let now = Instant::now();
            holding.get_or_insert(Holding { first_call: now, last_call: now }).last_call = now;
        }
        let entry =
            space.shortcuts.enter(program, id, &|id, tid| runtimes.shortcut(&self.catalog, id, tid))?;
        if matches!(entry, Entry::Redirected) {
            return Ok(TrapOutcome::Done);
        }
        let outcome = self.observed_trap(program, id, None)?;
        if outcome == TrapOutcome::Blocked && matches!(entry, Entry::Declined(_)) {
            program.set_general_registers(&arrived_with);
        }
        if let Process { space, runtimes, killed: None, .. } =
            self.processes.entry(program.pid()).or_default()
        {
            space.shortcuts.update(program, &entry, &|id, tid| runtimes.shortcut(&self.catalog, id, tid))?;
        }
        Ok(outcome)
    }

    fn deferred_trap(&mut self, program: &mut dyn Program, id: TrapId) -> Result<TrapOutcome, RuntimeError> {
        self.observed_trap(program, id, None)
    }

    fn end_of_deferred(&mut self, pid: Pid) {
        if let Some(device) = self.device(pid) {
            device.end_of_deferred();
        }
    }

    fn terms(&mut self, pid: Pid) -> Option<Terms> {
        let deferral = self.device(pid)?.deferral()?;
        Some(Terms { avoided: deferral.avoided, needs_unwritten: deferral.needs_unwritten })
    }

    fn device_bytes(&mut self) -> u64 {
        let devices = self.processes.values_mut().flat_map(|process| process.runtimes.devices());
        devices.map(|(_, device)| device.bytes_in_use()).sum()
    }

    fn come_to_rest(&mut self, program: &mut dyn Program) -> Result<bool, RuntimeError> {
        self.ask_devices(program, |device, host| device.come_to_rest(host))
    }

    fn store_devices(&mut self, program: &mut dyn Program) -> Result<(), RuntimeError> {
        self.ask_devices(program, |device, host| device.store_all(host).map(|()| true)).map(drop)
    }

    fn has_held_work_long(&self, pid: Pid) -> bool {
        let holding = self.processes.get(&pid).and_then(|process| process.holding.as_ref());
        holding
            .is_some_and(|it| it.last_call.elapsed() > QUIET_HOLD || it.first_call.elapsed() > LONGEST_HOLD)
    }

    fn finish_work(&mut self, program: &mut dyn Program) -> Result<(), RuntimeError> {
        if let Some(process) = self.processes.get_mut(&program.pid()) {
            process.holding = None;
        }
        self.ask_devices(program, |device, host| device.finish(host).map(|()| true)).map(drop)
    }

    fn give_up_work(&mut self, program: &mut dyn Program) -> Result<(), RuntimeError> {
        if let Some(process) = self.processes.get_mut(&program.pid()) {
            process.killed = None;
        }
        self.ask_devices(program, |device, host| device.give_up(host).map(|()| true)).map(drop)
    }

    fn forked(&mut self, parent: Pid, child: Pid) {
        if let Some(parent) = self.processes.get(&parent) {
            let copy = Process {
                space: parent.space.clone(),
                runtimes: parent.runtimes.forked(),
                ..Process::default()
            };
            self.processes.insert(child, copy);
            self.pids.push(child);
        }
    }

    fn thread_ended(&mut self, pid: Pid, tid: Tid) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.runtimes.thread_ended(tid);
        }
    }

    fn address_space_ended(&mut self, pid: Pid) {
        self.processes.remove(&pid);
        self.pids.retain(|&other| other != pid);
    }
}
