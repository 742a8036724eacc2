//! Live mode's `Engine`: shows a running program to a session.
//!
//! The program runs natively, and reports to the debugger before each launch. A launch that has a breakpoint or a
//! watch is then run here, on the software device, so that it can be stopped and stepped.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rewarp_analysis::LaunchRecord;
use rewarp_api::DeviceMemory;
use rewarp_api::isa::{Execution, Goal};
use rewarp_api::plugin::KernelJob;
use rewarp_host::replay::{Mapping, Thread};
use rewarp_host::{Registers, live};
use rewarp_recorder::{LiveProgram, NewModule, Report};
use rewarp_schema::device::{Action, LaunchEnd, ModuleRecord, Operation, Work};
use rewarp_schema::{HostAddr, LaunchIndex, ModuleId, OperationId, Pid, Tid};

use crate::engine::{
    Cause, Change, Devices, Engine, EventKind, LaunchTrack, MACHINE_CODE_ONLY, Modules, Motion, Output,
    Process, Triggers, no_kernel,
};
use crate::symbols::{SymbolCache, return_addresses};
use crate::{Error, Result};

/// `gpu launches` lists at least this many of the latest.
const LAUNCHES_KEPT: usize = 10_000;

/// A program that is running under the debugger.
pub struct Running {
    /// The recorder's last report, whose runtime call is waiting. This field comes first so that it is dropped before
    /// the program.
    report: Option<Report>,
    program: LiveProgram,
    modules: Modules,
    sources: HashMap<ModuleId, Vec<u8>>,
    launches: Vec<LaunchRecord>,
    /// The host's return addresses at the call that asked for a launch, while the launch has yet to begin.
    submitted: HashMap<OperationId, Vec<u64>>,
    /// The same for each of `launches`.
    callers: BTreeMap<LaunchIndex, Vec<u64>>,
    symbols: SymbolCache,
    attachments: Vec<(PathBuf, Vec<u8>)>,
    /// The last of `launches`, once it has begun on the software device.
    track: Option<LaunchTrack>,
    /// Whether the user has been stopped at the start of the report's launch.
    announced: bool,
    memory: DeviceMemory,
    devices: Devices,
    has_vendor: bool,
    interrupt: Arc<AtomicBool>,
}

impl Running {
    pub fn new(program: LiveProgram, interrupt: Arc<AtomicBool>) -> Self {
        Self {
            report: None,
            program,
            modules: Modules::default(),
            sources: HashMap::new(),
            launches: Vec::new(),
            submitted: HashMap::new(),
            callers: BTreeMap::new(),
            symbols: SymbolCache::default(),
            attachments: Vec::new(),
            track: None,
            announced: false,
            memory: DeviceMemory::default(),
            devices: Devices::default(),
            has_vendor: false,
            interrupt,
        }
    }

    fn run(&mut self, step: Option<Tid>, triggers: &Triggers) -> Result<Cause> {
        let breakpoints = Some(&triggers.host_breakpoints);
        let interrupt = self.interrupt.clone();
        let goal =
            live::Goal { step, breakpoints, watches: &triggers.host_watches, interrupt: Some(&interrupt) };
        loop {
            if let Some(cause) = self.finish_launch(triggers)? {
                return Ok(cause);
            }
            self.report = None;
            return Ok(match self.program.host.run(&goal)? {
                live::Stop::Stepped => Cause::Arrived,
                live::Stop::Breakpoint => Cause::HostBreakpoint,
                live::Stop::Watch(watch) => Cause::HostWatch(watch),
                live::Stop::Signal(signal) => Cause::Signal(signal),
                live::Stop::Interrupted => Cause::Interrupted,
                live::Stop::Ended(outcome) => Cause::Exited(outcome),
                live::Stop::Exec => {
                    self.modules = Modules::default();
                    self.memory = DeviceMemory::default();
                    Cause::Exec
                }
                live::Stop::Runtime => match self.take_report(triggers) {
                    Some(cause) => cause,
                    None => continue,
                },
            });
        }
    }

    /// Takes in the recorder's next report of modules, records and a launch. Returns why to stop, if there is a reason.
    fn take_report(&mut self, triggers: &Triggers) -> Option<Cause> {
        let mut report = self.program.reports.try_recv().ok()?;
        let mut cause = if report.news.modules.is_empty() { None } else { Some(Cause::Loaded) };
        for NewModule { record, source, code } in report.news.modules.drain(..) {
            self.sources.insert(record.id, source);
            self.modules.add(record, code.ok_or_else(|| MACHINE_CODE_ONLY.into()));
        }
        self.attachments.append(&mut report.news.attachments);
        if !report.news.submitted.is_empty() {
            let mut symbols = std::mem::take(&mut self.symbols);
            let callers = return_addresses(self, &mut symbols, &|path| {
                if path.is_file() { Some(path.into()) } else { None }
            });
            self.submitted.extend(report.news.submitted.iter().map(|&launch| (launch, callers.clone())));
            self.symbols = symbols;
        }
        for record in &report.news.records {
            self.devices.follow(record);
            cause = triggers.stops_at(&record.action).map(Cause::Notice).or(cause);
            match &record.action {
                Action::Started(device) => self.has_vendor = device.backend != "software",
                Action::Ran(Operation { work: Work::Launch(run), .. }) => {
                    if let Some(last) = self.launches.last_mut() {
                        Arc::make_mut(&mut last.kind).end = run.end.clone();
                    }
                }
                Action::Ran(Operation { work: Work::Copy { to, .. } | Work::Fill(to), .. })
                    if !to.on_host =>
                {
                    let hit =
                        triggers.copy_watches().find(|it| to.overlaps(&(it.range.start.0..it.range.end.0)));
                    cause =
                        hit.map(|watch| Cause::CopyWatch { watch: watch.clone(), record: None }).or(cause);
                }
                _ => {}
            }
        }
        if let Some((operation, job)) = &report.launch {
            self.add_launch(*operation, job);
        }
        self.memory = report.memory.clone();
        self.announced = false;
        self.report = Some(report);
        cause
    }

    fn add_launch(&mut self, operation: OperationId, job: &KernelJob) {
        let index = LaunchIndex(self.launches.last().map_or(0, |last| last.index.0 + 1));
        if self.launches.len() == 2 * LAUNCHES_KEPT {
            self.launches.drain(..LAUNCHES_KEPT);
            self.callers = self.callers.split_off(&self.launches[0].index);
        }
        self.callers.extend(self.submitted.remove(&operation).map(|callers| (index, callers)));
        let kind = rewarp_analysis::LaunchKind {
            module: job.module,
            name: job.name.as_str().into(),
            symbol: job.launch.kernel.as_str().into(),
            end: LaunchEnd::Finished,
            fault: None,
        };
        self.launches.push(LaunchRecord {
            index,
            event: Default::default(),
            submitted: Default::default(),
            tid: self.program.host.current_thread(),
            kind: kind.into(),
            launch: job.launch.clone().into(),
            steps: None,
            snapshots: false,
            is_stored: false,
            is_suspect: false,
            record: 0,
        });
    }

    /// Puts the waiting launch on the software device, unless a vendor's device can run it and no trigger concerns it.
    /// Returns a cause if the run must stop at its start.
    fn begin_launch(&mut self, triggers: &Triggers) -> Option<Cause> {
        let record = self.launch()?.clone();
        let is_named = triggers.wants(EventKind::Launch, &record.name);
        let reaches = triggers.device_breakpoints.iter().any(|&pc| self.modules.may_reach(&record, pc));
        let is_watched = !triggers.watches_in(record.index).is_empty();
        self.track = None;
        if !self.has_vendor || is_named || reaches || is_watched {
            let begun = self.modules.get(record.module).and_then(|module| {
                module.clone().begin(&record.launch, self.memory.clone()).map_err(|error| error.to_string())
            });
            match begun {
                Ok(execution) => {
                    self.track = Some(LaunchTrack::new(&record, execution, 0, self.interrupt.clone()))
                }
                Err(reason) => tracing::info!("nothing can stop inside {}: {reason}", record.name),
            }
        }
        if self.execution().is_some_and(|execution| triggers.hits(execution, None)) {
            Some(Cause::DeviceBreakpoint)
        } else if is_named {
            Some(Cause::LaunchStart(format!("launch {} of {}", record.index, record.name)))
        } else {
            None
        }
    }

    /// Runs the waiting launch on the software device, if it belongs there, and returns the cause of a stop in it. A
    /// launch that ends is handed back to its runtime call.
    fn finish_launch(&mut self, triggers: &Triggers) -> Result<Option<Cause>> {
        let is_fresh = !std::mem::replace(&mut self.announced, true);
        if is_fresh && let Some(cause) = self.begin_launch(triggers) {
            return Ok(Some(cause));
        }
        let Some(track) = &mut self.track else { return Ok(None) };
        if let Some(cause) = track.run_to_trigger(triggers, is_fresh)? {
            return Ok(Some(cause));
        }
        if let Some((track, report)) = self.track.take().zip(self.report.take()) {
            let mut execution = track.into_execution();
            // The launch has ended already, so this run only tells how.
            let stop = execution.run(&Goal::default());
            let _ = report.answer.send((execution, stop));
        }
        Ok(None)
    }
}

impl Engine for Running {
    fn process(&self) -> &dyn Process {
        self
    }

    fn modules(&self) -> &Modules {
        &self.modules
    }

    fn module_source(&self, record: &ModuleRecord) -> Result<Vec<u8>> {
        Ok(self.sources.get(&record.id).cloned().unwrap_or_default())
    }

    fn launches(&self) -> &[LaunchRecord] {
        &self.launches
    }

    fn devices(&self) -> Devices {
        self.devices.clone()
    }

    fn launch_callers(&self, launch: LaunchIndex) -> &[u64] {
        self.callers.get(&launch).map_or(&[], |callers| callers)
    }

    fn take_attachments(&mut self) -> Vec<(PathBuf, Vec<u8>)> {
        std::mem::take(&mut self.attachments)
    }

    fn launch(&self) -> Option<&LaunchRecord> {
        self.report.as_ref()?.launch.as_ref().and(self.launches.last())
    }

    fn execution(&self) -> Option<&dyn Execution> {
        self.track.as_ref().map(LaunchTrack::execution)
    }

    fn device_memory(&self) -> Result<DeviceMemory> {
        Ok(self.execution().map_or_else(|| self.memory.clone(), Execution::memory))
    }

    fn advance(&mut self, motion: Motion, triggers: &Triggers, _: Output) -> Result<Cause> {
        let cause = match (motion, &mut self.track) {
            (Motion::Run, _) => self.run(None, triggers),
            (Motion::StepThread(thread), _) => self.run(Some(thread), triggers),
            (Motion::StepLane(lane), Some(track)) => track.step_lane(lane, triggers, false),
            (Motion::StepRange(lane), Some(track)) => track.step_range(lane, triggers),
            (Motion::RunLane(lane), Some(track)) => track.step_lane(lane, triggers, true),
            (_, None) => Err(no_kernel()),
        };
        self.program.host.halt()?;
        match cause {
            Err(Error::Interrupted) => Ok(Cause::Interrupted),
            cause => cause,
        }
    }

    fn change(&mut self, change: Change) -> Result<()> {
        let is_done = match (change, self.track.as_mut().map(LaunchTrack::execution_mut)) {
            (Change::HostMemory(at, bytes), _) => return Ok(self.program.host.write(at, bytes)?),
            (Change::HostRegisters(thread, registers), _) => {
                return Ok(self.program.host.set_registers(thread, &registers)?);
            }
            (Change::DeviceMemory(block, at, bytes), Some(execution)) => {
                execution.write(block, at, bytes) == bytes.len()
            }
            (Change::DeviceMemory(_, at, bytes), None) => {
                self.program.write_device(at, bytes.into()) && self.memory.write(at, bytes).is_ok()
            }
            (Change::LaneRegister(lane, name, bytes), execution) => {
                execution.is_some_and(|it| it.set_register(lane, name, bytes))
            }
        };
        if is_done { Ok(()) } else { Err(Error::refused("that cannot be changed here")) }
    }
}

impl Process for Running {
    fn pid(&self) -> Pid {
        self.program.host.pid()
    }

    fn current_thread(&self) -> Tid {
        self.program.host.current_thread()
    }

    fn threads(&self) -> Vec<Thread> {
        self.program.host.threads()
    }

    fn registers(&self, thread: Tid) -> Option<Registers> {
        self.program.host.registers(thread)
    }

    fn read(&self, at: HostAddr, into: &mut [u8]) -> usize {
        self.program.host.read(at, into)
    }

    fn auxv(&self) -> Vec<u8> {
        self.program.host.auxv()
    }

    fn executable(&self) -> PathBuf {
        self.program.host.executable()
    }

    fn mappings(&self) -> Vec<Mapping> {
        self.program.host.mappings()
    }
}
