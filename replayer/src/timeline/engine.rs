//! Implements the `Engine` and `Process` traits for a recording's timeline, which is how a session reads and moves
//! it.

use std::path::PathBuf;

use rewarp_analysis::LaunchRecord;
use rewarp_api::DeviceMemory;
use rewarp_api::isa::{Execution, LaneId};
use rewarp_host::Registers;
use rewarp_host::replay::{DetourGoal, Machine, Mapping, Thread};
use rewarp_schema::device::{Action, ModuleRecord, Region, Work};
use rewarp_schema::{HostAddr, ModuleId, Pid, Tid};

use super::detour::Detour;
use super::{Entered, Phase, Timeline};
use crate::engine::{
    Cause, Change, Devices, Engine, LaunchTrack, Modules, Motion, Output, Process, Triggers,
};
use crate::{Error, Result};

/// Whether the action loads the module, launches one of its kernels, or copies one of its variables.
fn uses(action: &Action, module: &ModuleRecord) -> bool {
    let is_variable = |region: &Region| {
        !region.on_host && module.variables.iter().any(|(_, address)| address.0 == region.start)
    };
    match action {
        Action::Loaded(loaded) => loaded.id == module.id,
        Action::Ran(operation) => match &operation.work {
            Work::Launch(run) => run.module == module.id,
            Work::Copy { from, to } => is_variable(from) || is_variable(to),
            _ => false,
        },
        _ => false,
    }
}

impl Engine for Timeline {
    fn process(&self) -> &dyn Process {
        self
    }

    fn modules(&self) -> &Modules {
        &self.modules
    }

    fn module_source(&self, record: &ModuleRecord) -> Result<Vec<u8>> {
        Ok(self.log.trace().read_blob(&record.code)?)
    }

    fn has_loaded(&self, module: ModuleId) -> bool {
        let mut past = self.log.records().landmarks(0..self.records_before(self.position()));
        past.any(|(_, record)| matches!(&record.action, Action::Loaded(loaded) if loaded.id == module))
    }

    fn devices(&self) -> Devices {
        Devices::at(self.log.records(), self.records_before(self.position()))
    }

    fn used_last(&self, modules: &[&ModuleRecord]) -> Option<ModuleId> {
        let end = match self.launch() {
            Some(launch) => launch.record + 1,
            None => self.records_before(self.position()),
        };
        let mut past = self.log.records().range(0..end).rev();
        past.find_map(|record| Some(modules.iter().find(|module| uses(&record.action, module))?.id))
    }

    fn launches(&self) -> &[LaunchRecord] {
        self.log.launches()
    }

    fn launch(&self) -> Option<&LaunchRecord> {
        self.entered.as_ref().map(|entered| &entered.record)
    }

    fn has_launch_ended(&self) -> bool {
        matches!(self.entered, Some(Entered { phase: Phase::After, .. }))
    }

    fn execution(&self) -> Option<&dyn Execution> {
        if !self.is_running() {
            return None;
        }
        self.track.as_ref().map(LaunchTrack::execution)
    }

    fn device_memory(&self) -> Result<DeviceMemory> {
        // A stop among the copies of one call shows the memory as of that copy.
        if let Some(count) = self.time_at(self.position()).records {
            return Ok(self.log.confirmed_memory(count));
        }
        Ok(match (&self.entered, self.execution()) {
            (_, Some(execution)) => execution.memory(),
            (Some(Entered { record, phase: Phase::After }), _) => self.log.memory_after(record.index)?,
            (Some(Entered { record, .. }), _) => self.log.memory_before(record.index)?,
            (None, _) => self.log.memory_at(self.host.now().event),
        })
    }

    fn device_layout(&self) -> DeviceMemory {
        match (&self.entered, self.execution()) {
            (_, Some(execution)) => execution.memory(),
            (Some(Entered { record, .. }), _) => self.log.stored_pages(record.record),
            (None, _) => self.log.layout_at(self.host.now().event),
        }
    }

    fn first_stop(&self) -> Option<(Cause, LaneId)> {
        self.launch().map(|_| (Cause::Arrived, LaneId::default()))
    }

    fn advance(&mut self, motion: Motion, triggers: &Triggers, output: Output) -> Result<Cause> {
        self.moving(|timeline| match motion {
            Motion::Run => timeline.forward(triggers, output),
            Motion::StepThread(thread) => timeline.step_thread(thread, triggers, output),
            Motion::StepLane(lane) => timeline.launch_track()?.step_lane(lane, triggers, false),
            Motion::StepRange(lane) => timeline.launch_track()?.step_range(lane, triggers),
            Motion::RunLane(lane) => timeline.launch_track()?.step_lane(lane, triggers, true),
        })
    }

    fn call(
        &mut self,
        single_step: bool,
        triggers: &Triggers,
        output: Output,
    ) -> Option<(Tid, Result<Cause>)> {
        let thread = self.detour.calling(self.machine().ok()?)?;
        let goal = DetourGoal {
            thread,
            single_step,
            breakpoints: &triggers.host_breakpoints,
            interrupt: Some(&self.interrupt),
        };
        Some((thread, Detour::run(self.host.machine_mut().ok()?, &goal, output)))
    }

    fn allocate(&mut self, len: u64, prot: i32) -> Option<Result<HostAddr>> {
        Some(self.detour.allocate(self.host.machine_mut().ok()?, len, prot))
    }

    fn change(&mut self, change: Change) -> Result<()> {
        match change {
            Change::HostMemory(at, bytes) => self.detour.write(self.host.machine_mut()?, at, bytes),
            Change::HostRegisters(thread, registers) => {
                self.detour.set_registers(self.host.machine_mut()?, thread, &registers)
            }
            _ => Err(Error::refused("a recording cannot be changed")),
        }
    }
}

impl Process for Timeline {
    fn pid(&self) -> Pid {
        self.machine().map_or(Pid(1), Machine::pid)
    }

    fn current_thread(&self) -> Tid {
        self.machine().map_or(Tid(1), Machine::current_thread)
    }

    fn threads(&self) -> Vec<Thread> {
        self.machine().map(Machine::threads).unwrap_or_default()
    }

    fn registers(&self, thread: Tid) -> Option<Registers> {
        self.machine().ok()?.registers(thread).ok()
    }

    fn read(&self, at: HostAddr, into: &mut [u8]) -> usize {
        self.machine().map_or(0, |machine| self.detour.read(machine, at, into))
    }

    fn auxv(&self) -> Vec<u8> {
        self.machine().map(Machine::auxv).unwrap_or_default()
    }

    fn executable(&self) -> PathBuf {
        self.machine().map(Machine::executable).unwrap_or_default()
    }

    fn mappings(&self) -> Vec<Mapping> {
        self.machine().map(Machine::mappings).unwrap_or_default()
    }

    fn recorded_runs(&self, range: std::ops::Range<HostAddr>) -> Vec<std::ops::Range<HostAddr>> {
        self.machine().map(|machine| machine.recorded_runs(range)).unwrap_or_default()
    }
}
