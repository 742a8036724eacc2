//! One timeline for the host and the device, which can be put at any position.
//!
//! The host is a replay (`host.rs`), and a launch is a re-execution from its snapshot. A launch lies just before the
//! return of the call in which it ran. So going into one means putting the host at that call, and the launch at some
//! step. `forward.rs` and `backward.rs` run across both.

mod backward;
mod detour;
mod engine;
mod forward;
mod host;
mod marks;
mod records;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use host::{DISCOVERY_EVENTS, Floor, HostTrack, at_breakpoint};
pub use records::Time;
use rewarp_analysis::{DeviceLog, LaunchRecord};
use rewarp_api::isa::{self, Execution};
use rewarp_host::replay::{Machine, Moment, Options};
use rewarp_schema::{EventIndex, LaunchIndex, Pid, Step, Trace};

use crate::engine::{Budget, Cause, Engine, LaunchTrack, Modules, cause_of, no_kernel};
use crate::position::{AFTER_LAUNCH, Destination, Position};
use crate::python::CodeIndex;
use crate::{Error, Result};

/// A step so high that a seek to it runs the launch as far as it goes.
const LAST_STEP: Step = Step(AFTER_LAUNCH.0 - 1);

pub struct Timeline {
    /// The trace's path, if other ranks' traces are to be looked for beside it.
    pub path: Option<PathBuf>,
    host: HostTrack,
    detour: detour::Detour,
    log: Rc<DeviceLog>,
    modules: Modules,
    /// The launch last re-executed. It is kept when left, since users often come back.
    track: Option<LaunchTrack>,
    entered: Option<Entered>,
    /// The moment that `go_to_call` last found, which spares the next call for that event a search.
    call: Option<Moment>,
    /// The last stop, if it lies among the copies and fills of one call, and so between two positions.
    among_records: Option<Time>,
    /// How many checkpoints a launch may keep.
    checkpoints: usize,
    interrupt: Arc<AtomicBool>,
}

/// The launch that the position is in.
struct Entered {
    record: LaunchRecord,
    phase: Phase,
}

enum Phase {
    /// At the step of [`Timeline::track`].
    Running,
    /// At the start of a launch that cannot be re-executed, for this reason.
    BoundaryOnly(String),
    After,
}

impl Timeline {
    pub fn open(
        trace: Arc<Trace>,
        process: Option<Pid>,
        budget: Budget,
        interrupt: Arc<AtomicBool>,
    ) -> Result<Self> {
        let mut log = DeviceLog::open(trace.clone(), process)?;
        log.interrupt_by(interrupt.clone());
        let log = Rc::new(log);
        let options = Options { process: log.pid(), from_last_exec: true };
        let is_extract = trace.event_count() == 0 && !log.launches().is_empty();
        let python = CodeIndex::of(&trace)?;
        let machine = if is_extract { None } else { Some(Machine::start(trace, options)?) };
        let host = HostTrack::new(machine, python, log.clone(), budget, interrupt.clone())?;
        let modules = Modules::load(&log);
        let mut timeline = Self {
            path: None,
            host,
            detour: detour::Detour::default(),
            log,
            modules,
            track: None,
            entered: None,
            call: None,
            among_records: None,
            checkpoints: budget.count,
            interrupt,
        };
        timeline.go(Destination::Start)?;
        Ok(timeline)
    }

    fn machine(&self) -> Result<&Machine> {
        self.host.machine()
    }

    pub fn interrupt(&self) -> Arc<AtomicBool> {
        self.interrupt.clone()
    }

    pub fn check_interrupt(&self) -> Result<()> {
        if self.interrupt.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn log(&self) -> &DeviceLog {
        &self.log
    }

    pub fn position(&self) -> Position {
        let Some(Entered { record, phase }) = &self.entered else { return Position::Host(self.host.now()) };
        let step = match phase {
            Phase::After => AFTER_LAUNCH,
            _ => self.execution().map_or(Step(0), Execution::step),
        };
        Position::Device { event: record.event, launch: record.index, step }
    }

    pub fn start(&self) -> Position {
        match self.log.launches().first() {
            Some(first) if self.machine().is_err() => {
                Position::Device { event: first.event, launch: first.index, step: Step(0) }
            }
            _ => Position::Host(self.host.start()),
        }
    }

    /// Why the launch that begins here cannot be stepped through.
    pub fn boundary_only(&self) -> Option<&str> {
        match &self.entered.as_ref()?.phase {
            Phase::BoundaryOnly(reason) => Some(reason),
            _ => None,
        }
    }

    fn is_running(&self) -> bool {
        matches!(self.entered, Some(Entered { phase: Phase::Running, .. }))
    }

    /// The launch's track, for moving within it. From the launch's end, this goes back to just after its last
    /// instruction.
    pub fn launch_track(&mut self) -> Result<&mut LaunchTrack> {
        let entered = self.entered.as_ref().ok_or_else(no_kernel)?;
        if matches!(entered.phase, Phase::After) {
            self.enter(entered.record.index, LAST_STEP)?;
        }
        if let Some(reason) = self.boundary_only() {
            return Err(Error::refused(format!("this launch is boundary-only: {reason}")));
        }
        self.track.as_mut().ok_or_else(no_kernel)
    }

    /// The host's track, for moving on the host. From inside a launch, this goes back to the call in which it ran.
    pub fn host_track(&mut self) -> Result<&mut HostTrack> {
        self.machine()?;
        self.bring_host()?;
        self.entered = None;
        Ok(&mut self.host)
    }

    /// The host's track, for calling functions in a copy of the process. The caller must not move it.
    pub fn host_in_place(&mut self) -> &mut HostTrack {
        &mut self.host
    }

    pub fn may_run_python(&self) -> bool {
        self.host.python.interpreter.is_some() || self.host.python.awaits_interpreter()
    }

    /// Begins to re-execute a launch, or says why only its boundaries can be seen.
    fn begin(&self, record: &LaunchRecord) -> Result<Box<dyn Execution>, String> {
        if !record.snapshots {
            return Err(LaunchRecord::NO_SNAPSHOTS.into());
        }
        let module = self.modules.get(record.module)?.clone();
        let memory = self.log.memory_before(record.index).map_err(|error| error.to_string())?;
        module.begin(&record.launch, memory).map_err(|error| error.to_string())
    }

    /// Goes to `step` of a launch, or as near as it gets, and leaves the host where it is.
    fn enter(&mut self, index: LaunchIndex, step: Step) -> Result<isa::Stop> {
        let record = self.log.launch(index)?.clone();
        if step == AFTER_LAUNCH {
            self.entered = Some(Entered { record, phase: Phase::After });
            return Ok(isa::Stop::Finished);
        }
        let track = match self.track.take().filter(|track| track.index() == index) {
            Some(track) => track,
            None => match self.begin(&record) {
                Ok(execution) => {
                    LaunchTrack::new(&record, execution, self.checkpoints, self.interrupt.clone())
                }
                Err(reason) => {
                    tracing::info!("launch {index} is boundary-only: {reason}");
                    self.entered = Some(Entered { record, phase: Phase::BoundaryOnly(reason) });
                    return Ok(isa::Stop::Reached);
                }
            },
        };
        self.entered = Some(Entered { record, phase: Phase::Running });
        self.track.insert(track).seek(step)
    }

    /// Puts the host at the last moment before `event`.
    fn go_to_call(&mut self, event: EventIndex) -> Result<Moment> {
        match self.call.filter(|call| call.event == event) {
            Some(call) if call == self.host.now() => {}
            Some(call) => self.host.seek(call)?,
            None => self.host.seek_event(event)?,
        }
        self.call = Some(self.host.now());
        Ok(self.host.now())
    }

    /// Puts the host at the call in which the present launch ran, if the position is in a launch.
    fn bring_host(&mut self) -> Result<()> {
        match self.launch() {
            Some(record) => self.go_to_call(record.event).map(drop),
            None => Ok(()),
        }
    }

    /// Runs a motion, and leaves the host and the device at the same position however it ends.
    pub fn moving(&mut self, motion: impl FnOnce(&mut Self) -> Result<Cause>) -> Result<Cause> {
        self.host.machine_mut().map_or(Ok(()), Machine::end_detour)?;
        let mut result = motion(self);
        if self.execution().is_some_and(|execution| execution.next_issue().is_none())
            && let Some(entered) = &mut self.entered
        {
            entered.phase = Phase::After;
        }
        if matches!(result, Err(Error::Interrupted)) {
            self.interrupt.store(false, Ordering::Relaxed);
            result = Ok(Cause::Interrupted);
        }
        if let Err(error) = self.bring_host() {
            self.entered = None;
            result = if matches!(error, Error::Interrupted) { Ok(Cause::Interrupted) } else { Err(error) };
        }
        result
    }

    /// Goes to where a launch finishes, faults or was interrupted.
    pub fn go_to_last_step(&mut self, launch: LaunchIndex) -> Result<Cause> {
        self.enter(launch, LAST_STEP).map(|stop| cause_of(stop, &[]))
    }

    /// Goes to `destination`, past all triggers. One that the recording does not hold is refused, and the position
    /// stays.
    pub fn go(&mut self, destination: Destination) -> Result<Cause> {
        let origin = self.position();
        match self.try_to_go(destination)? {
            Some(cause) => Ok(cause),
            None => {
                self.try_to_go(origin.into())?;
                Err(Error::refused("this recording has no such position; `when` prints those that it has"))
            }
        }
    }

    fn try_to_go(&mut self, destination: Destination) -> Result<Option<Cause>> {
        if let Destination::Launch(index, step) = destination {
            let stop = self.enter(index, step)?;
            let arrived = matches!(self.position(), Position::Device { step: found, .. } if found == step);
            return Ok(match stop {
                _ if !arrived => None,
                isa::Stop::Fault(fault) => Some(Cause::Fault(fault)),
                _ => Some(Cause::Arrived),
            });
        }
        self.entered = None;
        let arrived = match destination {
            Destination::Moment(moment) => self.host.seek(moment).map(|()| self.host.now() == moment)?,
            Destination::BeforeEvent(event) => self.go_to_call(event)?.event == event,
            Destination::End => {
                let end = self.go_to_call(EventIndex(u64::MAX))?;
                // A recording can end inside a launch, whose call then never returns.
                if let Some(last) = self.log.launches().last().filter(|last| last.event >= end.event) {
                    self.enter(last.index, AFTER_LAUNCH)?;
                }
                return Ok(Some(Cause::End));
            }
            _ => return self.try_to_go(self.start().into()).map(|_| Some(Cause::Start)),
        };
        Ok(if arrived { Some(Cause::Arrived) } else { None })
    }
}
