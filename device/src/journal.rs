//! Writes the device records of a trace, and decides how much memory goes with them.
//!
//! While that is cheap, each record stores the pages that its work changed. Past the budget (`budget.rs`), it keeps
//! only a *recipe*, from which the work can be done again, and now and then a keyframe of all memory. See
//! `docs/snapshots.md`.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use rangemap::RangeSet;
use rewarp_api::plugin::{Fatal, Host, KernelJob, Snapshots};
use rewarp_schema::device::{Action, Pages};
use rewarp_schema::{DeviceAddr, DeviceRecord};

use crate::backend::{ALL_ADDRESSES, copy_pages, read_pages};
use crate::budget::{Budget, search_bytes};
use crate::{Device, DeviceError};

/// The bytes after which a keyframe goes on in a new record. With this limit and the next two, a record stays far below
/// the largest size of a message.
const KEYFRAME_PART_BYTES: u64 = 1 << 30;
const LONGEST_INPUT_BYTES: u64 = 16 << 30;
const MOST_INPUT_RUNS: usize = 1 << 16;

/// What the trace gets of the work that is done now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keeping {
    /// The pages that each operation changes.
    Changes,
    /// What is needed to do each operation again.
    Recipes,
    Nothing,
}

pub(super) struct Journal {
    pub keeping: Keeping,
    pub budget: Budget,
    /// The budget's reserve pays for the launch that is under way.
    is_on_reserve: bool,
    /// The pages that are known to have changed, and that the trace lacks.
    pub dirty: RangeSet<u64>,
    /// While recipes are kept: what the host has written since the last record.
    pub inputs: Vec<Pages>,
    /// How often the device did not finish its work in time for a keyframe. Each miss doubles the next wait.
    pub missed_rests: u32,
}

impl Journal {
    pub fn new(snapshots: &Snapshots) -> Self {
        let keeping = if matches!(snapshots, Snapshots::None) { Keeping::Nothing } else { Keeping::Changes };
        Self {
            keeping,
            budget: Budget::default(),
            is_on_reserve: false,
            dirty: RangeSet::new(),
            inputs: Vec::new(),
            missed_rests: 0,
        }
    }

    fn dirty_bytes(&self) -> u64 {
        self.dirty.iter().map(|pages| pages.end - pages.start).sum()
    }
}

pub(super) fn log(host: &mut dyn Host, action: Action) -> Result<(), Fatal> {
    let record = DeviceRecord { event: host.event(), pid: host.pid(), tid: host.tid(), action };
    if let Some(observer) = host.observer() {
        observer.logged(&record);
    }
    Ok(host.trace().device_record(&record)?)
}

static HAS_MATCHED: AtomicBool = AtomicBool::new(false);

/// Whether the pattern of `--snapshots` has matched a kernel of any process.
pub fn has_matched_kernel() -> bool {
    HAS_MATCHED.load(Ordering::Relaxed)
}

impl Device {
    fn is_budgeted(&self) -> bool {
        matches!(self.options.snapshots, Snapshots::Auto)
    }

    /// Decides what the trace will keep of a launch, and takes a keyframe before it if one is needed.
    pub(super) fn choose_keeping(&mut self, host: &mut dyn Host, job: &KernelJob) -> Result<(), DeviceError> {
        let kernel = &job.name;
        let is_software = self.is_software();
        let budget = &mut self.journal.budget;
        let mut wanted = match &self.options.snapshots {
            Snapshots::All => Keeping::Changes,
            Snapshots::Matching(pattern) if pattern.is_match(kernel) => {
                HAS_MATCHED.store(true, Ordering::Relaxed);
                Keeping::Changes
            }
            Snapshots::Matching(_) | Snapshots::None => Keeping::Nothing,
            Snapshots::Auto if budget.is_exhausted() => Keeping::Recipes,
            Snapshots::Auto if is_software => Keeping::Changes,
            Snapshots::Auto if budget.search(self.in_use, self.layout.allocations().len()) => {
                Keeping::Changes
            }
            Snapshots::Auto => Keeping::Recipes,
        };
        self.journal.is_on_reserve = wanted == Keeping::Recipes && self.draw_on_reserve(host, job)?;
        if self.journal.is_on_reserve {
            wanted = Keeping::Changes;
        }
        let needs_keyframe = match wanted {
            Keeping::Changes => self.journal.keeping != Keeping::Changes,
            Keeping::Recipes => self.journal.budget.is_keyframe_due(self.in_use),
            Keeping::Nothing => false,
        };
        if needs_keyframe && !self.settle_all(host)? {
            tracing::info!("no keyframe is taken before {kernel}, since earlier work still runs");
            self.stop_keeping_changes();
            return Ok(());
        }
        if needs_keyframe && self.fault.is_none() {
            self.keyframe(host)?;
        }
        self.journal.keeping = wanted;
        Ok(())
    }

    /// Whether a launch is to be stored past the budget, since recomputing it may give other memory. If so, the
    /// keyframe before it has been paid for.
    fn draw_on_reserve(&mut self, host: &mut dyn Host, job: &KernelJob) -> Result<bool, DeviceError> {
        if !self.journal.budget.has_reserve() || self.runs_on_cpu(job) || !self.depends_on_order(job) {
            return Ok(false);
        }
        // Memory is searched once before the launch, and once after it.
        let searches = 2 * search_bytes(self.in_use, self.layout.allocations().len());
        if !self.journal.budget.draw(searches) || !self.settle_all(host)? || self.fault.is_some() {
            return Ok(false);
        }
        self.look_for_changes(host, &[ALL_ADDRESSES])?;
        Ok(self.journal.budget.draw(self.journal.dirty_bytes()))
    }

    fn depends_on_order(&mut self, job: &KernelJob) -> bool {
        let module = &mut self.modules[job.module.0 as usize];
        let kernel = &job.launch.kernel;
        if let Some(&known) = module.depend_on_order.get(kernel) {
            return known;
        }
        let depends = module.portable.as_ref().is_some_and(|code| code.arithmetic(kernel).depends_on_order);
        module.depend_on_order.insert(kernel.clone(), depends);
        depends
    }

    pub(super) fn stop_keeping_changes(&mut self) {
        self.journal.keeping = match self.options.snapshots {
            Snapshots::Auto | Snapshots::All => Keeping::Recipes,
            Snapshots::None | Snapshots::Matching(_) => Keeping::Nothing,
        };
    }

    /// Turns to recipes if too much memory is in use. No operation may be under way.
    pub(super) fn review_budget(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        let is_searching =
            self.is_budgeted() && !self.is_software() && self.journal.keeping == Keeping::Changes;
        if is_searching && !self.journal.budget.allows_search(self.in_use) {
            self.log_written(host)?;
            self.stop_keeping_changes();
        }
        Ok(())
    }

    /// Logs a keyframe with all the pages that the trace lacks. The device must be idle.
    pub(super) fn keyframe(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        self.log_written(host)?;
        self.look_for_changes(host, &[ALL_ADDRESSES])?;
        tracing::info!("a keyframe stores {} bytes", self.journal.dirty_bytes());
        let mut changes = Vec::new();
        let mut part_bytes = 0;
        for pages in std::mem::take(&mut self.journal.dirty) {
            read_pages(&mut *self.backend, pages, |at, bytes| -> Result<(), DeviceError> {
                host.trace().store_pages(&mut changes, at, bytes).map_err(Fatal::from)?;
                part_bytes += bytes.len() as u64;
                if part_bytes >= KEYFRAME_PART_BYTES {
                    part_bytes = 0;
                    log(host, Action::Keyframe { changes: std::mem::take(&mut changes), is_last: false })?;
                }
                Ok(())
            })?;
        }
        self.journal.budget.note_keyframe();
        Ok(log(host, Action::Keyframe { changes, is_last: true })?)
    }

    /// Asks the back end which pages have changed, at least among `within`, and marks them dirty. It passes the changes
    /// on to the program's mirrored memory, to the processes that share memory, and to a live debugger.
    pub(super) fn look_for_changes(
        &mut self,
        host: &mut dyn Host,
        within: &[Range<u64>],
    ) -> Result<(), DeviceError> {
        let changes = self.backend.changes(within)?;
        self.push_mirrors(host, &changes)?;
        self.publish(&changes)?;
        let unsearched = Vec::from_iter(std::mem::take(&mut self.mirror.unsearched));
        self.push_mirrors(host, &unsearched)?;
        for pages in changes {
            if host.observer().is_some() && !self.is_software() {
                copy_pages(&mut *self.backend, pages.clone(), &mut self.layout)?;
            }
            self.journal.dirty.insert(pages);
        }
        Ok(())
    }

    /// Whether each change to device memory has to be seen when it happens.
    pub(super) fn follows_changes(&self, host: &mut dyn Host) -> bool {
        self.journal.keeping == Keeping::Changes || host.observer().is_some()
    }

    /// Charges the budget for the pages that the device's own work has changed, or turns to recipes if it cannot pay.
    pub(super) fn pay_for_changes(&mut self) {
        let is_paying = self.is_budgeted() && self.journal.keeping == Keeping::Changes;
        if !is_paying {
            return;
        }
        let bytes = self.journal.dirty_bytes();
        let is_paid = if std::mem::take(&mut self.journal.is_on_reserve) {
            self.journal.budget.draw(bytes)
        } else {
            self.journal.budget.spend(bytes, self.in_use)
        };
        if !is_paid {
            tracing::info!("snapshots are no longer stored, and will be recomputed on demand");
            self.stop_keeping_changes();
        }
    }

    /// Stores the pages that the trace does not have yet, if it keeps changes.
    pub(super) fn store_changes(&mut self, host: &mut dyn Host) -> Result<Vec<Pages>, DeviceError> {
        let mut changes = Vec::new();
        if self.journal.keeping != Keeping::Changes {
            return Ok(changes);
        }
        for pages in std::mem::take(&mut self.journal.dirty) {
            read_pages(&mut *self.backend, pages, |at, bytes| -> Result<(), DeviceError> {
                Ok(host.trace().store_pages(&mut changes, at, bytes).map_err(Fatal::from)?)
            })?;
        }
        Ok(changes)
    }

    /// Notes bytes that go from the host to the device. While recipes are kept, it stores them too.
    pub(super) fn note_input(
        &mut self,
        host: &mut dyn Host,
        at: DeviceAddr,
        bytes: &[u8],
    ) -> Result<(), Fatal> {
        let written = at.0..at.0 + bytes.len() as u64;
        if self.follows_changes(host) {
            self.written.insert(written);
        } else if self.mirror.overlaps(written.clone()) {
            self.mirror.unsearched.insert(written);
        }
        if self.journal.keeping != Keeping::Recipes {
            return Ok(());
        }
        let is_long = self.journal.inputs.last().is_some_and(|run| run.contents.len() >= LONGEST_INPUT_BYTES);
        if is_long || self.journal.inputs.len() >= MOST_INPUT_RUNS {
            log(host, Action::Input(std::mem::take(&mut self.journal.inputs)))?;
        }
        Ok(host.trace().store_pages(&mut self.journal.inputs, at, bytes)?)
    }

    /// Looks for the changes that the host's writes have made.
    pub(super) fn look_at_written(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        let written = Vec::from_iter(std::mem::take(&mut self.written));
        if written.is_empty() { Ok(()) } else { self.look_for_changes(host, &written) }
    }

    /// Logs what the host has written outside any stream.
    pub(super) fn log_written(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        self.look_at_written(host)?;
        let changes = self.store_changes(host)?;
        if !changes.is_empty() {
            log(host, Action::Written(changes))?;
        }
        if !self.journal.inputs.is_empty() {
            log(host, Action::Input(std::mem::take(&mut self.journal.inputs)))?;
        }
        Ok(())
    }
}
