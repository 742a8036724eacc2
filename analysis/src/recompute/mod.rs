//! Computes the device memory that a trace did not store, by doing its work again from the keyframe before.
//!
//! A trace that cannot afford a launch's changes keeps a *recipe* for it. A [`Runner`] redoes such records in order,
//! on the software device or a vendor's. [`Recomputer`] decides where to start it, and caches the states that it
//! reaches. See `docs/snapshots.md`.

mod agreement;
mod cache;
mod runner;
mod settings;
mod vendor;
mod verdicts;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use cache::Cache;
use rewarp_api::DeviceMemory;
use rewarp_device::backend::{Cause, Failure};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Agreement;
use runner::Runner;
pub use settings::{Progress, Settings, configure};
use verdicts::Verdicts;

use crate::stretch::Stretch;
use crate::{DeviceLog, LogError};

/// With more memory in use than this, no states are kept on the way to the one that is wanted.
const MOST_WAYSIDE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(crate) struct Recomputer {
    /// The runner stays where it last got to, since the next question is often about what comes next.
    runner: Option<Runner>,
    /// The first record of the runner's stretch. In another stretch it must start from that one's keyframe.
    runner_stretch: usize,
    /// Whether launches run on the vendor's device. This is decided at the first launch.
    is_on_vendor: Option<bool>,
    cache: Cache,
    verdicts: Verdicts,
    /// The pages that each launch has changed, by the index of its record.
    changes: HashMap<usize, Vec<Range<DeviceAddr>>>,
    /// The records that cannot be done again, and why.
    obstacles: BTreeMap<usize, String>,
    /// By the first record of a stretch: the count of records up to which no launch depends on the order of atomics.
    repeatable_until: HashMap<usize, usize>,
    /// For each kernel that has been looked at, whether its result depends on the order of its atomics.
    depend_on_order: HashMap<(rewarp_schema::ModuleId, std::sync::Arc<str>), bool>,
}

fn unavailable(failure: Failure) -> LogError {
    if failure.cause == Cause::Interrupted {
        LogError::Interrupted
    } else {
        LogError::Unavailable(failure.message)
    }
}

impl Recomputer {
    /// Device memory after `count` records.
    pub fn state(
        &mut self,
        log: &DeviceLog,
        stretch: Stretch,
        count: usize,
    ) -> Result<DeviceMemory, LogError> {
        // No launch runs on a snapshot with holes, so nothing that comes of one is kept.
        if let Some((&record, _)) = log.added.range(stretch.first..=count).next_back()
            && log.launches_among(record + 1..count).is_empty()
        {
            return self.without_launches(
                log,
                count.min(record + 1),
                log.added_snapshot(record, record < count),
                count,
            );
        }
        let (from, base) = self.nearest(log, stretch, count);
        let launches = log.launches_among(from..count);
        if launches.is_empty() {
            let memory = self.without_launches(log, from, base, count)?;
            self.cache.insert(count, memory.clone());
            return Ok(memory);
        }
        // More states are kept near the one that is wanted, so that going back from it is quick.
        let is_small = base.allocations().iter().map(|it| it.size).sum::<u64>() <= MOST_WAYSIDE_BYTES;
        let distances =
            (0..usize::BITS).rev().map(|power| 1 << power).filter(|&it| is_small && it < launches.len());
        let progress = settings::progress(launches.len());
        for distance in distances {
            self.keep(log, stretch, launches[launches.len() - distance].record, &progress)?;
        }
        self.keep(log, stretch, count, &progress)
    }

    /// Takes `base` from `from` records to `count`, where no launch lies between. Copies and fills need no driver.
    fn without_launches(
        &mut self,
        log: &DeviceLog,
        from: usize,
        base: DeviceMemory,
        count: usize,
    ) -> Result<DeviceMemory, LogError> {
        let mut runner = Runner::on_cpu(log, from, base);
        runner.advance(log, count, &mut self.verdicts).and_then(|()| runner.memory()).map_err(unavailable)
    }

    /// Recomputes the memory after `count` records, and caches it.
    fn keep(
        &mut self,
        log: &DeviceLog,
        stretch: Stretch,
        count: usize,
        progress: &dyn Fn(u64),
    ) -> Result<DeviceMemory, LogError> {
        self.go_to(log, stretch, count, progress)?;
        let memory = self.with_runner(log, |runner, _| runner.memory())?;
        self.cache.insert(count, memory.clone());
        Ok(memory)
    }

    /// Takes the state after a launch that has been re-executed for another reason, and whose result is the recorded one.
    pub fn offer(&mut self, record: usize, after: DeviceMemory) {
        self.verdicts.note(record, None);
        self.cache.insert(record + 1, after);
    }

    /// The latest state that is at hand, up to `count`.
    fn nearest(&mut self, log: &DeviceLog, stretch: Stretch, count: usize) -> (usize, DeviceMemory) {
        let cached = self.cache.nearest(stretch.first..=count);
        let from = cached.as_ref().map_or(stretch.first, |(from, _)| *from);
        let usable =
            log.added.range(from..=count).next_back().filter(|(_, snapshot)| snapshot.left_out.is_empty());
        match usable {
            Some((&record, snapshot)) => {
                if let Agreement::Differs(detail) = &snapshot.agreement {
                    self.verdicts.note(record, Some(detail.clone()));
                }
                (count.min(record + 1), log.added_snapshot(record, record < count))
            }
            None => cached.unwrap_or_else(|| (from, log.stored_pages(from))),
        }
    }

    /// Brings the runner to `count`. `progress` is told of launches that are done.
    fn go_to(
        &mut self,
        log: &DeviceLog,
        stretch: Stretch,
        count: usize,
        progress: &dyn Fn(u64),
    ) -> Result<(), LogError> {
        let (from, base) = self.nearest(log, stretch, count);
        if let Some((_, reason)) = self.obstacles.range(from..count).next() {
            return Err(LogError::Unavailable(reason.clone()));
        }
        let is_on_the_way = |runner: &Runner| {
            (stretch.first..=count).contains(&runner.at) && log.launches_among(runner.at..from).is_empty()
        };
        if self.runner_stretch != stretch.first || !self.runner.as_ref().is_some_and(is_on_the_way) {
            self.runner_stretch = stretch.first;
            self.runner = Some(self.runner_at(log, from, base)?);
        }
        self.with_runner(log, |runner, verdicts| {
            for batch in log.launches_among(runner.at..count).chunks(runner.batch_launches()) {
                runner.advance(log, batch[batch.len() - 1].record + 1, verdicts)?;
                progress(batch.len() as u64);
            }
            runner.advance(log, count, verdicts)
        })
    }

    fn runner_at(&mut self, log: &DeviceLog, count: usize, memory: DeviceMemory) -> Result<Runner, LogError> {
        let mut runner = self.runner.take().filter(Runner::is_on_vendor);
        if runner.is_none() && self.is_on_vendor != Some(false) {
            runner = vendor::start(log, self.is_on_vendor.is_some())?;
        }
        self.is_on_vendor = Some(runner.is_some());
        let Some(mut runner) = runner else { return Ok(Runner::on_cpu(log, count, memory)) };
        runner.seek(log, count, memory).map_err(unavailable)?;
        Ok(runner)
    }

    /// Calls `work` with the runner. A runner that fails is dropped, and what it failed at is not tried again.
    fn with_runner<T>(
        &mut self,
        log: &DeviceLog,
        work: impl FnOnce(&mut Runner, &mut Verdicts) -> Result<T, Failure>,
    ) -> Result<T, LogError> {
        let mut runner =
            self.runner.take().ok_or_else(|| LogError::Unavailable("recomputation has not begun".into()))?;
        match rewarp_host::on_all_cores(|| work(&mut runner, &mut self.verdicts)) {
            Ok(value) => {
                self.runner = Some(runner);
                Ok(value)
            }
            Err(failure) if failure.cause == Cause::Interrupted => Err(LogError::Interrupted),
            Err(failure) => {
                let which = match log.launches_among(runner.unconfirmed()) {
                    [] => String::new(),
                    [launch] => format!("launch {} ({}): ", launch.index, launch.name),
                    [first, .., last] => format!("one of launches {}-{}: ", first.index, last.index),
                };
                let reason = format!("recomputation stops at {which}{failure}");
                self.obstacles.insert(runner.unconfirmed().end - 1, reason.clone());
                Err(LogError::Unavailable(reason))
            }
        }
    }

    /// The pages that the launch at `record` changes.
    pub fn changes(
        &mut self,
        log: &DeviceLog,
        stretch: Stretch,
        record: usize,
    ) -> Result<Vec<Range<DeviceAddr>>, LogError> {
        if let Some(known) = self.changes.get(&record) {
            return Ok(known.clone());
        }
        self.go_to(log, stretch, record, &|_| {})?;
        let changes = self.with_runner(log, |runner, verdicts| {
            runner.look()?;
            runner.advance(log, record + 1, verdicts)?;
            runner.look()
        })?;
        let changes =
            changes.into_iter().map(|pages| DeviceAddr(pages.start)..DeviceAddr(pages.end)).collect();
        Ok(self.changes.entry(record).or_insert(changes).clone())
    }

    /// Does `records` one at a time, and returns the first that faults.
    pub fn first_fault(
        &mut self,
        log: &DeviceLog,
        stretch: Stretch,
        records: Range<usize>,
    ) -> Result<Option<(usize, Failure)>, LogError> {
        let progress = settings::progress(log.launches_among(stretch.first..records.end).len());
        self.go_to(log, stretch, records.start, &progress)?;
        let Some(mut runner) = self.runner.take() else { return Ok(None) };
        for launch in log.launches_among(records) {
            match rewarp_host::on_all_cores(|| runner.advance(log, launch.record + 1, &mut self.verdicts)) {
                Ok(()) => progress(1),
                Err(failure) if failure.fault().is_some() => {
                    // That the fault has come again is the last thing to compare with.
                    self.verdicts.note(launch.record, None);
                    return Ok(Some((launch.record, failure)));
                }
                Err(failure) => return Err(unavailable(failure)),
            }
        }
        Ok(None)
    }
}
