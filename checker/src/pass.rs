//! The checker's main loop: one pass over a process's device records, in order.
//!
//! It keeps track of the buffers, of what has been written, and of the order between streams. Each launch is
//! re-executed, and each operation's uses of memory are compared with those of the operations that may run beside it.
//! What depends on the host's own accesses is only gathered here, as [`Questions`] for a later replay.

use std::ops::Range;
use std::sync::Arc;

use rewarp_analysis::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::check::{Kind, Knowledge, Ranges};
use rewarp_api::isa::HEAP_VARIABLE;
use rewarp_api::plugin::{MIRRORED_WINDOW, MemoryRules, Role};
use rewarp_schema::device::{Action, Agreement, MemoryKind, Operation, Region, Work};
use rewarp_schema::{DeviceAddr, DeviceRecord, EventIndex, OperationId};

use crate::boundary::Boundaries;
use crate::buffers::{Buffer, Buffers};
use crate::downloads::Downloads;
use crate::draft::{Draft, Drafts, Place};
use crate::failures::Failures;
use crate::fresh::Fresh;
use crate::hearsay::{Hearsay, Tidings};
use crate::host_races::HostRaces;
use crate::late::Late;
use crate::loans::Loans;
use crate::masking::Masking;
use crate::options::Options;
use crate::order::{Chain, Clock, Order};
use crate::reexecution::Reexecutor;
use crate::report::Report;
use crate::roles::Roles;
use crate::scaler::Scaler;
use crate::stream_races::{Race, StreamRaces};
use crate::stream_sums::StreamSums;
use crate::uses::{OperationUse, Use, User};
use crate::windows::{NEVER, Windows};
use crate::{contents, launch, leaks};

/// What only a replay of the host can settle.
#[derive(Default)]
pub struct Questions {
    pub windows: Windows,
    pub host_races: HostRaces,
    pub loans: Loans,
    pub downloads: Downloads,
    pub fresh: Fresh,
}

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
    boundaries: Boundaries<'a>,
    scaler: Scaler<'a>,
    masking: Masking<'a>,
    order: Order,
    hearsay: Hearsay<'a>,
    races: StreamRaces,
    sums: StreamSums,
    /// Races that a callback may explain, whose record comes only when it returns.
    held_races: Vec<Race>,
    late: Late,
    roles: Roles,
    questions: Questions,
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
            boundaries: Boundaries::new(log),
            scaler: Scaler::new(log),
            masking: Masking::new(log),
            order: Order::default(),
            hearsay: Hearsay::new(
                log,
                options.wants_kind(Kind::HostRace) || options.wants_kind(Kind::StreamRace),
            ),
            races: StreamRaces::default(),
            sums: StreamSums::default(),
            held_races: Vec::new(),
            late: Late::of(log),
            roles: Roles::new(log, plugin),
            questions: Questions::default(),
        }
    }

    /// Returns the drafts, and the questions that are left for a replay of the host. `done` gets the new drafts after
    /// each launch.
    pub fn run(mut self, done: &mut dyn FnMut(&[Draft])) -> Result<(Drafts, Questions), LogError> {
        let mut launches = self.log.launches().iter();
        let mut told = 0;
        for (index, record) in self.log.records().iter().enumerate() {
            self.questions.host_races.reach(self.log, &mut self.questions.windows, index, record.event);
            let Action::Ran(operation) = &record.action else {
                self.follow(index, &record);
                continue;
            };
            let uses = match &operation.work {
                Work::Launch(_) if let Some(launch) = launches.next() => {
                    let uses = self.launch(launch, operation.submitted)?;
                    self.questions.fresh.follow(&uses);
                    done(&self.drafts.all()[told..]);
                    told = self.drafts.all().len();
                    uses
                }
                Work::Copy { from, to } => self.copy(from, to, operation.submitted..record.event),
                Work::Fill(to) => self.fill(to, operation.submitted),
                Work::Allocate(start) => self.buffer_use(User::Allocation, *start, operation.submitted),
                Work::Free(_) if self.rules.buffers_outlive_commands => Vec::new(),
                Work::Free(start) => self.buffer_use(User::Free, *start, operation.submitted),
                Work::Launch(_) | Work::Marker | Work::Callback => Vec::new(),
            };
            if matches!(operation.work, Work::Copy { .. } | Work::Fill(_)) {
                self.masking.follow(None, &uses);
            }
            let clock = self.place_in_order(&record, operation, uses);
            if operation.work == Work::Callback {
                self.callback_returned(index, &record, operation, &clock);
            }
        }
        self.add_unmasked(true);
        for buffer in self.buffers.live().filter(|it| it.kind == MemoryKind::Managed) {
            self.questions.downloads.add_managed(buffer, &self.questions.fresh, NEVER);
        }
        for draft in self.failures.finish() {
            self.drafts.add(draft);
        }
        // A run that was cut short might have freed them.
        if self.options.wants_kind(Kind::Leak) && self.report.unfinished.is_none() {
            leaks::find(&self.buffers, &self.roles).into_iter().for_each(|draft| self.drafts.add(draft));
        }
        Ok((self.drafts, self.questions))
    }

    /// Follows a record of something other than an operation.
    fn follow(&mut self, index: usize, record: &DeviceRecord) {
        let event = record.event;
        for change in contents::direct_changes(record) {
            if !change.is_written {
                self.masking.forget(change.bytes.clone());
            }
            change.apply(&mut self.known);
        }
        match &record.action {
            Action::Called { function, .. } => {
                self.failures.called(function);
                self.hearsay.called(record.tid);
            }
            Action::Failed { function, error } => self.failures.failed(function, error, event),
            &Action::Allocated { start, size, kind, device } => {
                let bytes = start.0..start.0.saturating_add(size);
                // Pinned memory elsewhere is the program's own, with its contents.
                let is_new = kind == MemoryKind::Managed
                    || kind == MemoryKind::Pinned && MIRRORED_WINDOW.contains(&start.0);
                if is_new && self.roles.is(event, Role::Allocation) {
                    self.questions.fresh.add(bytes.clone(), event);
                }
                self.buffers.has_several_devices |= device != 0;
                self.buffers.add(Buffer { bytes, kind, allocated: event, freed: None, is_heap: false });
                self.failures.allocated();
            }
            &Action::Selected(device) => self.buffers.has_several_devices |= device != 0,
            Action::Freed(start) => {
                if let Some(buffer) =
                    self.buffers.holding(start.0).filter(|it| it.kind == MemoryKind::Managed)
                {
                    self.questions.downloads.add_managed(buffer, &self.questions.fresh, event);
                }
                if let Some(bytes) = self.buffers.free(start.0, event) {
                    self.questions.windows.close_within(&bytes, event);
                    self.questions.fresh.forget(bytes);
                }
            }
            Action::Awaited(operations) => {
                let tidings = self.hearsay.of_wait(index, record);
                self.awaited(operations, event, tidings);
            }
            Action::Borrowed(ranges) => self.questions.loans.borrow(ranges, event),
            Action::Started(_)
            | Action::Loaded(_)
            | Action::Unloaded(_)
            | Action::Written(_)
            | Action::Input(_)
            | Action::Keyframe { .. }
            | Action::Handed { .. }
            | Action::Overdue(_)
            | Action::Exchanged(_)
            | Action::Configured(_)
            | Action::Finished(_)
            | Action::Abandoned { .. }
            | Action::Recomputed(_)
            | Action::Unwritten(_)
            | Action::Confined(_)
            | Action::Annotated(_)
            | Action::Ran(_) => {}
        }
    }

    /// Adds an operation to the order of streams, and looks for races with the operations that are not ordered before
    /// it. It also opens a window on each use of memory that the host can reach.
    fn place_in_order(&mut self, record: &DeviceRecord, operation: &Operation, uses: Vec<Use>) -> Clock {
        let uses: Vec<_> = uses.into_iter().map(|it| it.by(operation)).collect();
        // A free need not be remembered: later uses of its buffer fault, unless the addresses have become another
        // buffer's.
        if matches!(operation.work, Work::Free(_)) {
            let after = self.order.ran_without_chain(operation);
            self.find_races(&after, &uses, record.event);
            return after;
        }
        let (chain, after) = self.order.ran(operation);
        self.find_races(&after, &uses, record.event);
        if let Some(race) = self.sums.follow(&self.order, operation, chain, &after, &self.buffers) {
            self.add_race(race, record.event);
        }
        if self.options.wants_kind(Kind::HostRace) {
            self.open_windows(chain, &uses, record.event);
        }
        self.races.remember(chain, uses);
        after
    }

    fn open_windows(&mut self, chain: Chain, uses: &[Arc<OperationUse>], ran: EventIndex) {
        let is_the_hosts_too = |bytes: &Range<u64>| {
            let buffer = self.buffers.holding(bytes.start);
            buffer.is_none_or(|it| matches!(it.kind, MemoryKind::Pinned | MemoryKind::Managed))
        };
        for used in uses
            .iter()
            .filter(|it| !it.used.atomic && !matches!(it.used.user, User::Allocation | User::Recipient))
        {
            for bytes in used.used.bytes.iter().filter(is_the_hosts_too) {
                self.questions.windows.open(chain, used.clone(), bytes, ran);
            }
        }
    }

    /// The callback may have told the program, at any time since it began, that all before it is over.
    fn callback_returned(
        &mut self,
        index: usize,
        record: &DeviceRecord,
        operation: &Operation,
        clock: &Clock,
    ) {
        let tidings = self.hearsay.of_callback(index, record, operation.submitted);
        let is_over = |chain, earlier| self.order.includes(clock, chain, earlier);
        for Race { draft, earlier: (chain, earlier), submitted } in self.held_races.drain(..) {
            if submitted < tidings.since || !is_over(chain, earlier) {
                self.drafts.add(draft);
            }
        }
        self.questions.windows.close_earlier(tidings.since, is_over);
        self.awaited(&[operation.id], record.event, tidings);
    }

    /// Notes that by `event` the host knows `operations` to be over, from a wait or from a callback that came after
    /// them. `tidings` says when each thread may know.
    fn awaited(&mut self, operations: &[OperationId], event: EventIndex, tidings: Tidings) {
        // If one thread is deaf, the wait orders new work only from when that ends. This delays no other thread, since
        // none calls the runtime in between.
        let known_to_callers = tidings.deaf.map_or(event, |deaf| deaf.until.event);
        let has_late_work = self.late.has_work_at(event);
        for (chain, latest) in self.order.awaited(operations, known_to_callers) {
            if tidings.deaf.is_none() && !has_late_work {
                self.races.forget(chain, latest);
            }
            self.questions.windows.close_in(chain, latest, tidings);
        }
    }

    fn find_races(&mut self, after: &Clock, uses: &[Arc<OperationUse>], now: EventIndex) {
        for race in self.races.find(&self.order, after, uses, &self.buffers) {
            self.add_race(race, now);
        }
    }

    /// Adds a race's draft, or holds it back if a callback is yet to return.
    fn add_race(&mut self, race: Race, now: EventIndex) {
        if self.log.callbacks().last_return > Some(now) {
            self.held_races.push(race);
        } else {
            self.drafts.add(race.draft);
        }
    }

    /// Checks one launch, and returns the memory that it used.
    fn launch(&mut self, launch: &'a LaunchRecord, submitted: EventIndex) -> Result<Vec<Use>, LogError> {
        if launch.end.is_abnormal() || launch.fault.is_some() {
            self.failures.launch_faulted();
        }
        if !self.options.wants_launch(launch) {
            self.assume_all_written();
            return Ok(Vec::new());
        }
        if let Some(start) = self.heap_of(launch)? {
            self.buffers.mark_heap(start.0);
        }
        let result = self.reexecutor.check(launch, &mut self.known)?;
        let has_run = result.is_ok();
        let mut review = launch::review(launch, submitted, result, &self.buffers);
        if !has_run {
            self.review_boundary(launch, &mut review);
        }
        if review.gap.is_none()
            && let Agreement::Differs(detail) = self.log.agreement(launch)
        {
            review.gap =
                Some(format!("it was checked on recomputed memory, which is not the run's: {detail}"));
        }
        if self.options.wants_kind(Kind::Uninitialized) {
            self.questions.fresh.launched(self.log, launch, &review.inherited)?;
        }
        if !review.has_all_writes {
            self.assume_all_written();
        }
        match review.gap {
            Some(reason) => self.report.add_unchecked(launch, reason),
            None => self.report.checked += 1,
        }
        *self.report.counts.entry(launch.name.to_string()).or_default() += review.counts;
        self.masking.follow(Some(launch), &review.uses);
        for draft in review.drafts {
            self.add_unless_expected(draft, &review.uses);
        }
        if !review.has_all_writes {
            self.masking.give_up();
        }
        self.add_unmasked(false);
        self.drop_heap_uses(launch, &mut review.uses)?;
        // A sum that has no bytes left is in a block from `malloc`.
        let is_in_use =
            |address| review.uses.iter().any(|it| it.atomic && it.bytes.covers(address..address + 1));
        review.sums.retain(|sum| is_in_use(sum.address.0));
        self.sums.pending = review.sums;
        Ok(review.uses)
    }

    /// Where the heap begins, if the launch's module uses `malloc`.
    fn heap_of(&self, launch: &LaunchRecord) -> Result<Option<DeviceAddr>, LogError> {
        let variables = &self.log.module(launch.module)?.variables;
        Ok(variables.iter().find(|(name, _)| name == HEAP_VARIABLE).map(|&(_, start)| start))
    }

    /// Launches that run in turn get the same blocks from `malloc`, which on a GPU they would not share.
    fn drop_heap_uses(&self, launch: &LaunchRecord, uses: &mut Vec<Use>) -> Result<(), LogError> {
        if let Some(heap) = self.heap_of(launch)?.and_then(|start| self.buffers.holding(start.0)) {
            uses.iter_mut().for_each(|it| it.bytes.remove(heap.bytes.clone()));
            uses.retain(|it| !it.bytes.is_empty());
        }
        Ok(())
    }

    fn review_boundary(&mut self, launch: &LaunchRecord, review: &mut launch::Review) {
        match self.boundaries.review(launch, &mut self.known) {
            Ok(Some(boundary)) => {
                review.drafts.extend(boundary.draft);
                review.uses = boundary.uses;
                review.gap = review.gap.take().map(|reason| {
                    format!(
                        "{reason}, so only its boundaries were checked, for NaNs and races between streams"
                    )
                });
            }
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(launch = launch.index.0, %error, "a launch's boundaries are not checked")
            }
        }
    }

    /// Adds a draft, unless it is a NaN from an overflow that a gradient scaler expects. If an overflow led to a NaN,
    /// it is the last of the draft's faults.
    fn add_unless_expected(&mut self, draft: Draft, uses: &[Use]) {
        let overflow = draft.faults.iter().skip(1).next_back().and_then(|fault| fault.place.launch());
        if draft.kind == Kind::Nan && overflow.is_some_and(|launch| self.scaler.expects(launch)) {
            return tracing::debug!("a NaN comes of an overflow that a gradient scaler expects");
        }
        if draft.kind == Kind::Nan && self.masking.is_possible() {
            return self.masking.hold(draft, uses);
        }
        self.drafts.add(draft);
    }

    /// Adds the NaNs that were held back, and that nothing has masked.
    fn add_unmasked(&mut self, is_at_end: bool) {
        for draft in self.masking.take_findings(is_at_end) {
            self.drafts.add(draft);
        }
    }

    /// A launch whose writes are not all known may have written anything.
    fn assume_all_written(&mut self) {
        self.masking.give_up();
        self.questions.fresh.forget_all();
        self.known.written.extend(self.buffers.live().map(|buffer| buffer.bytes.clone()));
    }

    /// Follows one copy. `events` runs from the call that submitted it to the call in which it ran.
    fn copy(&mut self, from: &Region, to: &Region, events: Range<EventIndex>) -> Vec<Use> {
        let submitted = events.start;
        if self.roles.is(submitted, Role::GraphLaunch) {
            for draft in [from, to]
                .map(|it| self.questions.loans.launch(it, submitted, &self.buffers))
                .into_iter()
                .flatten()
            {
                self.drafts.add(draft);
            }
        }
        let target = self.buffers.holding(to.start).map(|it| it.kind);
        // Only global memory that the host cannot reach keeps its unwritten bytes through a copy.
        let is_followed = target == Some(MemoryKind::Global);
        self.questions.fresh.copy(from, to, events.end, is_followed && !to.on_host);
        if matches!(target, Some(MemoryKind::Pinned | MemoryKind::Managed)) && !from.on_host {
            for gap in contents::gaps(&self.known, from, to) {
                self.questions.fresh.add(gap.target, events.end);
            }
        }
        let is_download = to.on_host || target == Some(MemoryKind::Pinned);
        if is_download && !from.on_host {
            self.questions.downloads.add(from, to, events, &self.known, &self.buffers);
            if let Some(draft) = self.boundaries.downloaded(from, submitted, &self.known)
                && !draft.launch.is_some_and(|launch| self.scaler.expects(launch))
            {
                self.drafts.add(draft);
            }
        }
        if is_followed && !from.on_host && !to.on_host {
            contents::copy(&mut self.known, from, to);
        } else {
            contents::overwrite(&mut self.known, to);
        }
        let read = self.region_use(User::Copy, from, false, submitted);
        let is_staged = from.on_host && !self.rules.copies_outlive_calls;
        let writer = if is_staged { User::Upload } else { User::Copy };
        let write = self.region_use(writer, to, true, submitted);
        read.into_iter().chain(write).collect()
    }

    fn fill(&mut self, to: &Region, submitted: EventIndex) -> Vec<Use> {
        contents::overwrite(&mut self.known, to);
        self.questions.fresh.overwrite(to);
        Vec::from_iter(self.region_use(User::Fill, to, true, submitted))
    }

    /// One side of a copy or a fill, as a use of memory. Returns `None` if it cannot race with anything.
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
