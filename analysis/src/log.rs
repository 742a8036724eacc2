//! [`DeviceLog`]: what one process did on the device, read from a trace.
//!
//! Opening a log goes through the device records once, and indexes the modules and the launches. Other files of this
//! crate add methods to it, such as those for device memory in `memory.rs`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rewarp_api::isa::Module;
use rewarp_schema::device::{
    Action, DeviceInfo, ExchangeStage, Exchanged, ModuleRecord, Operation, Pages, Region, Snapshot, Work,
};
use rewarp_schema::{DeviceAddr, DeviceRecord, EventIndex, LaunchIndex, ModuleId, Pid, Tid, Trace};

use crate::amend::Amended;
use crate::history::History;
use crate::launch::{Kinds, LaunchRecord, LazyLaunch};
use crate::modules::{CodeCache, NoCode};
use crate::own_ranks::OwnRanks;
use crate::recompute::Recomputer;
use crate::records::{Records, Store};
use crate::stretch::Stretches;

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
    /// Snapshots that were not stored cannot be recomputed, for this reason.
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "the memory of launch {0} holds what looks like a secret; leave it out, or pack with --keep-secrets"
    )]
    HoldsSecret(LaunchIndex),
    #[error("recomputation was interrupted")]
    Interrupted,
}

/// Something that may have written device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    pub event: EventIndex,
    pub writer: Writer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    /// The launch changed a page of the range, or the trace does not say.
    Launch(LaunchIndex),
    Copy {
        from: Region,
        to: Region,
    },
    Fill(Region),
    /// A variable got its first value, or the host had changed a page that both sides see.
    Host,
}

/// Work that ran in a later call than its own.
pub struct Delayed {
    /// From the call that submitted it to the one in which it ran.
    pub events: Range<EventIndex>,
    /// Its record's index.
    pub record: usize,
}

/// The program's host functions that have run in streams.
#[derive(Default)]
pub struct Callbacks {
    pub threads: HashSet<Tid>,
    /// The event at which the last one returned.
    pub last_return: Option<EventIndex>,
}

/// What one process did on the device.
pub struct DeviceLog {
    pub(crate) trace: Arc<Trace>,
    pid: Option<Pid>,
    pub(crate) records: Records,
    device: Option<DeviceInfo>,
    modules: Vec<ModuleRecord>,
    code: CodeCache,
    launches: Vec<LaunchRecord>,
    delayed: Vec<Delayed>,
    callbacks: Callbacks,
    /// The GPU of each allocation that is not on the first.
    devices: HashMap<DeviceAddr, u32>,
    pub(crate) ranks: OwnRanks,
    pub(crate) history: History,
    pub(crate) stretches: Stretches,
    /// The snapshots that were added after the recording, by the index of their launch's record.
    pub(crate) added: BTreeMap<usize, Snapshot>,
    recomputer: Mutex<Recomputer>,
    pub(crate) interrupt: Arc<AtomicBool>,
}

impl DeviceLog {
    /// Reads the last log of process `pid`, or by default of the first process that used a device. A trace with no
    /// such process gives an empty log.
    pub fn open(trace: Arc<Trace>, pid: Option<Pid>) -> Result<Self, LogError> {
        let mut logs = Self::open_all(&trace)?;
        let wanted = logs.iter().rposition(|log| log.pid == pid.or(logs[0].pid));
        Ok(wanted.map_or_else(|| Self::empty(trace, pid, Arc::default()), |index| logs.swap_remove(index)))
    }

    /// One log for each process that used a device, in the order in which they began to. `exec` begins another.
    pub fn open_all(trace: &Arc<Trace>) -> Result<Vec<Self>, LogError> {
        let mut logs = Vec::<Self>::new();
        let mut next_launch = LaunchIndex(0);
        let Amended { records, mut snapshots, suspects, .. } = Amended::read(trace)?;
        let suspects: HashSet<_> = suspects.into_iter().flatten().collect();
        let store = Arc::new(records);
        let mut ranks = HashMap::<Pid, OwnRanks>::new();
        let mut kinds = Kinds::default();
        for place in 0..store.len() {
            let record = store.get(place);
            if matches!(record.action, Action::Recomputed(_) | Action::Finished(_)) {
                continue;
            }
            if let Action::Exchanged(Exchanged { stage: ExchangeStage::Submitted(collective), .. }) =
                &record.action
            {
                ranks.entry(record.pid).or_default().note_seat(collective);
            }
            let starts = matches!(record.action, Action::Started(_));
            let log = match logs.iter_mut().rfind(|log| log.pid == Some(record.pid)) {
                Some(log) if !starts || log.device().is_none() => log,
                _ => logs.push_mut(Self::empty(trace.clone(), Some(record.pid), store.clone())),
            };
            log.stretches.add(log.records.len(), &record.action);
            if let Action::Ran(Operation { work: Work::Launch(run), submitted, .. }) = &record.action {
                let index = log.records.len();
                log.added.extend(snapshots.remove(&place).map(|snapshot| (index, snapshot)));
                let launch = LaunchRecord {
                    index: next_launch,
                    event: record.event,
                    submitted: *submitted,
                    tid: record.tid,
                    kind: kinds.of(run),
                    launch: LazyLaunch::new(store.clone(), place),
                    steps: run.steps,
                    snapshots: log.stretches.around(index + 1).is_none_or(|it| it.broken_at > index),
                    is_stored: run.snapshots || log.added.contains_key(&index),
                    is_suspect: suspects.contains(&place),
                    record: index,
                };
                log.launches.push(launch);
                next_launch.0 += 1;
            }
            log.add(place, &record);
        }
        for log in &mut logs {
            log.ranks = log.pid.and_then(|pid| ranks.get(&pid)).cloned().unwrap_or_default();
        }
        Ok(logs)
    }

    fn empty(trace: Arc<Trace>, pid: Option<Pid>, store: Arc<Store>) -> Self {
        let history = History::new(trace.clone());
        Self {
            trace,
            pid,
            records: Records::within(store),
            device: None,
            modules: Vec::new(),
            code: CodeCache::default(),
            launches: Vec::new(),
            delayed: Vec::new(),
            callbacks: Callbacks::default(),
            devices: HashMap::new(),
            ranks: OwnRanks::default(),
            history,
            stretches: Stretches::default(),
            added: BTreeMap::new(),
            recomputer: Mutex::default(),
            interrupt: Arc::default(),
        }
    }

    fn add(&mut self, place: usize, record: &DeviceRecord) {
        match &record.action {
            Action::Started(device) => self.device = Some(device.clone()),
            Action::Ran(operation) => {
                if operation.submitted < record.event {
                    self.delayed.push(Delayed {
                        events: operation.submitted..record.event,
                        record: self.records.len(),
                    });
                }
                if operation.work == Work::Callback {
                    self.callbacks.threads.insert(record.tid);
                    self.callbacks.last_return = Some(record.event);
                }
            }
            Action::Loaded(module) => self.modules.push(module.clone()),
            &Action::Allocated { start, device, .. } if device != 0 => _ = self.devices.insert(start, device),
            _ => {}
        }
        self.records.include(place, record);
    }

    /// Recomputation stops whenever `flag` is set.
    pub fn interrupt_by(&mut self, flag: Arc<AtomicBool>) {
        self.interrupt = flag;
    }

    pub(crate) fn recomputer(&self) -> MutexGuard<'_, Recomputer> {
        self.recomputer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn device_of(&self, start: DeviceAddr) -> u32 {
        self.devices.get(&start).copied().unwrap_or(0)
    }

    /// The launches whose records are among `records`.
    pub fn launches_among(&self, records: Range<usize>) -> &[LaunchRecord] {
        let first = self.launches.partition_point(|launch| launch.record < records.start);
        let end = self.launches.partition_point(|launch| launch.record < records.end);
        &self.launches[first..end.max(first)]
    }

    pub fn trace(&self) -> &Arc<Trace> {
        &self.trace
    }

    /// `None` if no process was asked for and none used a device.
    pub fn pid(&self) -> Option<Pid> {
        self.pid
    }

    pub fn device(&self) -> Option<&DeviceInfo> {
        self.device.as_ref()
    }

    /// Everything, in order: allocations, modules, operations, waits and failed calls.
    pub fn records(&self) -> &Records {
        &self.records
    }

    /// The last record of work that was submitted before the call `event`, and had not run by then.
    pub fn last_pending(&self, event: EventIndex) -> Option<usize> {
        let record = self.delayed.iter().rfind(|it| it.events.start < event)?.record;
        if record >= self.records_before(event) { Some(record) } else { None }
    }

    /// In the order of their records.
    pub fn delayed(&self) -> &[Delayed] {
        &self.delayed
    }

    pub fn callbacks(&self) -> &Callbacks {
        &self.callbacks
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

    /// Whatever may have written `range` in these records, in order.
    pub fn writes(&self, range: Range<DeviceAddr>, records: Range<usize>) -> Vec<Write> {
        let range = range.start.0..range.end.0;
        let touches = |changes: &[Pages]| {
            changes
                .iter()
                .any(|pages| pages.start.0 < range.end && range.start < pages.start.0 + pages.contents.len())
        };
        let covers = |region: &Region| !region.on_host && region.overlaps(&range);
        let mut launches = self.launches_among(records.clone()).iter();
        let mut writer = |action: &Action| match action {
            Action::Written(changes) | Action::Input(changes) if touches(changes) => Some(Writer::Host),
            Action::Ran(operation) => match &operation.work {
                Work::Copy { from, to } if covers(to) => Some(Writer::Copy { from: *from, to: *to }),
                Work::Fill(to) if covers(to) => Some(Writer::Fill(*to)),
                Work::Copy { .. } | Work::Fill(_) => None,
                Work::Launch(_) => {
                    let launch = launches.next()?;
                    let overlaps =
                        |pages: &Range<DeviceAddr>| pages.start.0 < range.end && range.start < pages.end.0;
                    let may_write =
                        self.recorded_changes(launch).is_none_or(|changes| changes.iter().any(overlaps));
                    if may_write { Some(Writer::Launch(launch.index)) } else { None }
                }
                Work::Marker | Work::Callback | Work::Allocate(_) | Work::Free(_) => None,
            },
            _ => None,
        };
        self.records
            .range(records)
            .filter_map(|it| Some(Write { event: it.event, writer: writer(&it.action)? }))
            .collect()
    }
}
