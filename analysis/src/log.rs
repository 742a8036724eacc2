//! Reads one process's device records: its modules, its launches, and its device memory at any time.

use std::ops::Range;
use std::sync::Arc;

use rewarp_schema::device::{Action, DeviceInfo, LaunchEnd, ModuleRecord, Operation, Pages, Region, Work};
use rewarp_schema::{DeviceAddr, DeviceRecord, EventIndex, LaunchIndex, ModuleId, Pid, Step, Tid, Trace};

use crate::history::{self, History};
use crate::modules::{CodeCache, NoCode};
use rewarp_api::DeviceMemory;
use rewarp_api::isa::{Launch, Module};

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Trace(#[from] rewarp_schema::Error),
    #[error(transparent)]
    Host(#[from] rewarp_host::Error),
    #[error("{0}")]
    DamagedModule(String),
    #[error("the trace has no launch {0}; `rewarp info` lists the launches")]
    NoLaunch(LaunchIndex),
    #[error("the trace is damaged: it lacks module {0}; get another copy of it")]
    NoModule(ModuleId),
}

#[derive(Clone, Debug)]
pub struct LaunchRecord {
    /// Counts the launches of all processes.
    pub index: LaunchIndex,
    /// The call during which it ran.
    pub event: EventIndex,
    pub tid: Tid,
    pub module: ModuleId,
    /// The kernel's demangled name, without parameters.
    pub name: String,
    pub launch: Launch,
    pub end: LaunchEnd,
    /// Why it faulted. Older traces do not say.
    pub fault: Option<rewarp_schema::device::FaultCause>,
    pub steps: Option<Step>,
    /// Whether the trace holds device memory before and after it.
    pub snapshots: bool,
    /// Its place in [`DeviceLog::records`].
    pub record: usize,
}

/// Something that may have written device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    pub event: EventIndex,
    pub writer: Writer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    /// The launch changed a page of the range, or has no snapshots.
    Launch(LaunchIndex),
    Copy {
        from: Region,
        to: Region,
    },
    Fill(Region),
    /// A variable got its first value, or the host had changed a page that both sides see.
    Host,
}

/// What one process did on the device.
pub struct DeviceLog {
    pub(crate) trace: Arc<Trace>,
    pid: Option<Pid>,
    pub(crate) records: Vec<DeviceRecord>,
    modules: Vec<ModuleRecord>,
    code: CodeCache,
    launches: Vec<LaunchRecord>,
    history: History,
}

impl DeviceLog {
    /// Reads a process's last log, by default of the first that used a device.
    /// A trace with none gives an empty log.
    pub fn open(trace: Arc<Trace>, pid: Option<Pid>) -> Result<Self, LogError> {
        let mut logs = Self::open_all(&trace)?;
        let wanted = logs.iter().rposition(|log| log.pid == pid.or(logs[0].pid));
        Ok(wanted.map_or_else(|| Self::empty(trace, pid), |index| logs.swap_remove(index)))
    }

    /// One log for each process that used a device, in the order in which they began to. `exec` begins another.
    pub fn open_all(trace: &Arc<Trace>) -> Result<Vec<Self>, LogError> {
        let mut logs = Vec::<Self>::new();
        let mut next_launch = LaunchIndex(0);
        for index in 0..trace.device_record_count() {
            let record = trace.device_record(index)?;
            history::check(&record)?;
            let starts = matches!(record.action, Action::Started(_));
            match logs.iter_mut().rfind(|log| log.pid == Some(record.pid)) {
                Some(log) if !starts || log.device().is_none() => log.add(record, &mut next_launch),
                _ => {
                    logs.push_mut(Self::empty(trace.clone(), Some(record.pid))).add(record, &mut next_launch)
                }
            }
        }
        Ok(logs)
    }

    fn empty(trace: Arc<Trace>, pid: Option<Pid>) -> Self {
        let history = History::new(trace.clone());
        Self {
            trace,
            pid,
            records: Vec::new(),
            modules: Vec::new(),
            code: CodeCache::default(),
            launches: Vec::new(),
            history,
        }
    }

    fn add(&mut self, record: DeviceRecord, next_launch: &mut LaunchIndex) {
        match &record.action {
            Action::Loaded(module) => self.modules.push(module.clone()),
            Action::Ran(Operation { work: Work::Launch(run), .. }) => {
                self.launches.push(LaunchRecord {
                    index: *next_launch,
                    event: record.event,
                    tid: record.tid,
                    module: run.module,
                    name: run.name.clone(),
                    launch: Launch {
                        kernel: run.kernel.clone(),
                        grid: run.grid,
                        block: run.block,
                        cluster: run.cluster,
                        dynamic_shared_bytes: run.dynamic_shared_bytes,
                        arguments: run.arguments.clone(),
                        shuffle: run.shuffle,
                        schedule: run.schedule,
                    },
                    end: run.end.clone(),
                    fault: run.fault,
                    steps: run.steps,
                    snapshots: run.snapshots,
                    record: self.records.len(),
                });
                next_launch.0 += 1;
            }
            _ => {}
        }
        self.records.push(record);
    }

    pub fn trace(&self) -> &Arc<Trace> {
        &self.trace
    }

    /// `None` if no process was asked for and none used a device.
    pub fn pid(&self) -> Option<Pid> {
        self.pid
    }

    pub fn device(&self) -> Option<&DeviceInfo> {
        self.records.iter().find_map(|record| match &record.action {
            Action::Started(device) => Some(device),
            _ => None,
        })
    }

    /// Everything, in order: allocations, modules, operations, waits and failed calls.
    pub fn records(&self) -> &[DeviceRecord] {
        &self.records
    }

    /// The work that ran, in order, each with the call during which it ran.
    pub fn operations(&self) -> impl DoubleEndedIterator<Item = (EventIndex, &Operation)> {
        self.records.iter().filter_map(|record| match &record.action {
            Action::Ran(operation) => Some((record.event, operation)),
            _ => None,
        })
    }

    pub fn modules(&self) -> &[ModuleRecord] {
        &self.modules
    }

    pub fn module(&self, id: ModuleId) -> Result<&ModuleRecord, LogError> {
        self.modules.iter().find(|module| module.id == id).ok_or(LogError::NoModule(id))
    }

    /// A module's code, loaded at its recorded addresses. It is loaded once, at its first use.
    pub fn code(&self, id: ModuleId) -> Result<Arc<dyn Module>, NoCode> {
        let record = self.module(id).map_err(|error| NoCode::Damaged(error.to_string()))?;
        self.code.get(&self.trace, record)
    }

    pub fn launches(&self) -> &[LaunchRecord] {
        &self.launches
    }

    pub fn launch(&self, index: LaunchIndex) -> Result<&LaunchRecord, LogError> {
        let found = self.launches.binary_search_by_key(&index, |launch| launch.index);
        found.map(|at| &self.launches[at]).map_err(|_| LogError::NoLaunch(index))
    }

    /// A launch and its log, among those of [`DeviceLog::open_all`].
    pub fn find_launch(logs: &[Self], index: LaunchIndex) -> Option<(&Self, &LaunchRecord)> {
        logs.iter().find_map(|log| Some((log, log.launch(index).ok()?)))
    }

    /// Pages load on demand. Where the trace has no snapshot, the memory has no allocations.
    pub fn memory_before(&self, index: LaunchIndex) -> Result<DeviceMemory, LogError> {
        let launch = self.launch(index)?;
        if !launch.snapshots {
            return Ok(DeviceMemory::default());
        }
        let mut memory = self.history.after(&self.records, launch.record).memory;
        if let Action::Ran(Operation { work: Work::Launch(run), .. }) = &self.records[launch.record].action {
            memory.confine(&run.out_of_reach);
        }
        Ok(memory)
    }

    pub fn memory_after(&self, index: LaunchIndex) -> Result<DeviceMemory, LogError> {
        Ok(self.history.after(&self.records, self.launch(index)?.record + 1).known())
    }

    /// Device memory just before `event` is applied.
    pub fn memory_at(&self, event: EventIndex) -> DeviceMemory {
        self.history.after(&self.records, self.records.partition_point(|record| record.event < event)).known()
    }

    /// Whatever may have written `range`, in order.
    pub fn writes(&self, range: Range<DeviceAddr>) -> Vec<Write> {
        let range = range.start.0..range.end.0;
        let touches = |changes: &[Pages]| {
            changes
                .iter()
                .any(|pages| pages.start.0 < range.end && range.start < pages.start.0 + pages.contents.len())
        };
        let covers = |region: &Region| !region.on_host && region.overlaps(&range);
        let mut launches = self.launches.iter();
        let mut writer = |action: &Action| match action {
            Action::Written(changes) => touches(changes).then_some(Writer::Host),
            Action::Ran(operation) => match &operation.work {
                Work::Copy { from, to } => covers(to).then_some(Writer::Copy { from: *from, to: *to }),
                Work::Fill(to) => covers(to).then_some(Writer::Fill(*to)),
                Work::Launch(run) => {
                    let launch = launches.next()?;
                    (!run.snapshots || touches(&operation.changes)).then_some(Writer::Launch(launch.index))
                }
                Work::Marker | Work::Callback | Work::Allocate(_) | Work::Free(_) => None,
            },
            _ => None,
        };
        self.records
            .iter()
            .filter_map(|it| Some(Write { event: it.event, writer: writer(&it.action)? }))
            .collect()
    }
}
