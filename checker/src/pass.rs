//! The pass over one process's device records.

use std::ops::Range;
use std::rc::Rc;

use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::check::{Kind, Knowledge, Ranges};
use rewarp_api::plugin::MemoryRules;
use rewarp_schema::device::{Action, Agreement, MemoryKind, Operation, Region, Work};
use rewarp_schema::{DeviceAddr, DeviceRecord, EventIndex};

use crate::buffers::{Buffer, Buffers};
use crate::draft::{Drafts, Place};
use crate::failures::Failures;
use crate::options::Options;
use crate::order::{Clock, MAX_CHAINS, Order};
use crate::reexecution::Reexecutor;
use crate::report::Report;
use crate::stream_races::StreamRaces;
use crate::uses::{OperationUse, Use, User};
use crate::windows::Windows;
use crate::{contents, launch};

pub struct Pass<'a> {
    log: &'a DeviceLog,
    options: &'a Options,
    report: &'a mut Report,
    rules: MemoryRules,
    drafts: Drafts,
    failures: Failures,
    buffers: Buffers,
    known: Knowledge,
    reexecutor: Reexecutor<'a>,
    order: Order,
    races: StreamRaces,
    windows: Windows,
}

impl<'a> Pass<'a> {
    pub fn new(log: &'a DeviceLog, options: &'a Options, report: &'a mut Report) -> Self {
        let plugin = log.device().and_then(|device| rewarp_plugins::for_runtime(&device.runtime));
        Pass {
            log,
            options,
            report,
            rules: plugin.map(|it| it.memory_rules()).unwrap_or_default(),
            drafts: Drafts::default(),
            failures: Failures::new(plugin),
            buffers: Buffers::default(),
            known: Knowledge::default(),
            reexecutor: Reexecutor::new(log, options),
            order: Order::default(),
            races: StreamRaces::default(),
            windows: Windows::default(),
        }
    }

    /// Returns what it has found, and the times at which the host is to be watched.
    pub fn run(mut self, done: &mut dyn FnMut()) -> Result<(Drafts, Windows), LogError> {
        let mut launches = self.log.launches().iter();
        for record in self.log.records() {
            let Action::Ran(operation) = &record.action else {
                self.follow(record);
                continue;
            };
            let uses = match &operation.work {
                Work::Launch(_) if let Some(launch) = launches.next() => {
                    let uses = self.launch(launch, operation.submitted)?;
                    done();
                    uses
                }
                Work::Copy { from, to } => self.copy(from, to, operation.submitted),
                Work::Fill(to) => self.fill(to, operation.submitted),
                Work::Allocate(start) => self.buffer_use(User::Allocation, *start, operation.submitted),
                Work::Free(_) if self.rules.buffers_outlive_commands => Vec::new(),
                Work::Free(start) => self.buffer_use(User::Free, *start, operation.submitted),
                Work::Launch(_) | Work::Marker | Work::Callback => Vec::new(),
            };
            self.place_in_order(record, operation, uses);
        }
        for draft in self.failures.finish() {
            self.drafts.add(draft);
        }
        if self.order.has_merged_chains && self.options.wants_kind(Kind::StreamRace) {
            self.report.add_limit(format!(
                "a graph or a queue has over {MAX_CHAINS} parallel branches, and races among the rest are not looked for"
            ));
        }
        Ok((self.drafts, self.windows))
    }

    /// Follows a record of something other than an operation.
    fn follow(&mut self, record: &DeviceRecord) {
        let event = record.event;
        for change in contents::direct_changes(self.log, &record.action) {
            change.apply(&mut self.known);
        }
        match &record.action {
            Action::Called { function, .. } => self.failures.called(function),
            Action::Failed { function, error } => self.failures.failed(function, error, event),
            &Action::Allocated { start, size, kind, .. } => {
                let bytes = start.0..start.0.saturating_add(size);
                self.buffers.add(Buffer { bytes, kind, allocated: event, freed: None });
                self.failures.allocated();
            }
            Action::Freed(start) => {
                if let Some(bytes) = self.buffers.free(start.0, event) {
                    self.windows.close_within(&bytes, event);
                }
            }
            Action::Awaited(operations) => {
                let over = self.order.awaited(operations, event);
                self.races.forget(over);
                self.windows.close_over(over, event);
            }
            Action::Started(_)
            | Action::Loaded(_)
            | Action::Written(_)
            | Action::Input(_)
            | Action::Keyframe { .. }
            | Action::Configured(_)
            | Action::Finished(_)
            | Action::Abandoned { .. }
            | Action::Recomputed(_)
            | Action::Unwritten(_)
            | Action::Ran(_) => {}
        }
    }

    /// Compares an operation's uses of memory with those of the operations that nothing orders it after.
    fn place_in_order(&mut self, record: &DeviceRecord, operation: &Operation, uses: Vec<Use>) {
        let uses: Vec<_> = uses.into_iter().map(|it| it.by(operation)).collect();
        // Later uses of a freed buffer fault, unless its addresses have become another's.
        if matches!(operation.work, Work::Free(_)) {
            let after = self.order.ran_without_chain(operation);
            return self.find_races(&after, &uses);
        }
        let placed = self.order.ran(operation);
        if operation.work == Work::Callback {
            // A callback may tell the rest of the program, in ways that are not followed.
            self.windows.callback_threads.insert(record.tid);
            self.windows.close_over(&placed.after, operation.submitted);
        }
        self.find_races(&placed.after, &uses);
        let is_the_hosts_too = |bytes: &Range<u64>| {
            let buffer = self.buffers.holding(bytes.start);
            buffer.is_none_or(|it| matches!(it.kind, MemoryKind::Pinned | MemoryKind::Managed))
        };
        for used in uses.iter().filter(|it| !it.used.atomic && it.used.user != User::Allocation) {
            for bytes in used.used.bytes.iter().filter(is_the_hosts_too) {
                self.windows.open(placed.chain, used.clone(), bytes);
            }
        }
        self.races.remember(placed.chain, uses);
    }

    fn find_races(&mut self, after: &Clock, uses: &[Rc<OperationUse>]) {
        for race in self.races.find(after, uses, &self.buffers) {
            self.drafts.add(race);
        }
    }

    fn launch(&mut self, launch: &'a LaunchRecord, submitted: EventIndex) -> Result<Vec<Use>, LogError> {
        if launch.end.is_abnormal() || launch.fault.is_some() {
            self.failures.launch_faulted();
        }
        if !self.options.wants_launch(launch) {
            self.assume_all_written();
            return Ok(Vec::new());
        }
        let result = self.reexecutor.check(launch, &mut self.known)?;
        let mut review = launch::review(launch, submitted, result, &self.buffers);
        if review.gap.is_none()
            && let Agreement::Differs(detail) = self.log.agreement(launch)
        {
            review.gap =
                Some(format!("it was checked on recomputed memory, which is not the run's: {detail}"));
        }
        if !review.has_all_writes {
            self.assume_all_written();
        }
        match review.gap {
            Some(reason) => self.report.add_unchecked(launch, reason),
            None => self.report.checked += 1,
        }
        *self.report.counts.entry(launch.name.clone()).or_default() += review.counts;
        for draft in review.drafts {
            self.drafts.add(draft);
        }
        Ok(review.uses)
    }

    /// A launch whose writes are not all known may have written anything.
    fn assume_all_written(&mut self) {
        self.known.written.extend(self.buffers.live().map(|buffer| buffer.bytes.clone()));
    }

    fn copy(&mut self, from: &Region, to: &Region, submitted: EventIndex) -> Vec<Use> {
        let is_followed = self.buffers.holding(to.start).is_some_and(|it| it.kind == MemoryKind::Global);
        if is_followed && !from.on_host && !to.on_host {
            contents::copy(&mut self.known, from, to);
        } else {
            contents::overwrite(&mut self.known, to);
        }
        let read = self.region_use(User::Copy, from, false, submitted);
        let write = self.region_use(User::Copy, to, true, submitted);
        read.into_iter().chain(write).collect()
    }

    fn fill(&mut self, to: &Region, submitted: EventIndex) -> Vec<Use> {
        contents::overwrite(&mut self.known, to);
        Vec::from_iter(self.region_use(User::Fill, to, true, submitted))
    }

    /// `None` if it can race with nothing.
    fn region_use(&self, user: User, region: &Region, writes: bool, submitted: EventIndex) -> Option<Use> {
        if region.on_host && !self.rules.copies_outlive_calls {
            return None;
        }
        let bytes = contents::bytes_of(region);
        if bytes.is_empty() {
            return None;
        }
        Some(Use { place: Place::Call(submitted), user, writes, atomic: false, bytes })
    }

    /// An allocation or a free in a stream must be ordered with every use of the buffer, as a write of all of it must.
    fn buffer_use(&self, user: User, start: DeviceAddr, submitted: EventIndex) -> Vec<Use> {
        let Some(buffer) = self.buffers.holding(start.0) else { return Vec::new() };
        let bytes = Ranges::from_iter([buffer.bytes.clone()]);
        vec![Use { place: Place::Call(submitted), user, writes: true, atomic: false, bytes }]
    }
}
