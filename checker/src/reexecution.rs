//! Re-executes launches under the checks, several at once.
//!
//! A launch's check depends on what earlier ones have left in memory. So those that run ahead guess that every byte
//! has been written, and that none holds an infinity that a kernel made. A result stands if that turns out to be
//! true of all that the launch used, so findings do not depend on the cores. A launch that repeats the one before it
//! takes over that one's guess.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use rewarp_analysis::{DeviceLog, LaunchRecord, LogError, NoCode};
use rewarp_api::DeviceMemory;
use rewarp_api::check::{Checked, Kind, Knowledge, Ranges, Request};
use rewarp_api::isa::{IsaError, Module};
use rewarp_schema::device::{Action, LaunchEnd, Operation, Work};
use rewarp_schema::{DeviceAddr, LaunchIndex};

use crate::options::Options;

const LAUNCHES_PER_CORE: usize = 8;

/// Why a launch cannot be re-executed.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("the trace has no snapshot of its memory")]
    NoSnapshot,
    #[error("{0}, and the trace has no snapshot of its memory")]
    NoEnd(String),
    #[error("{0}")]
    NotRecomputed(String),
    #[error(transparent)]
    NoCode(#[from] NoCode),
    #[error(transparent)]
    Refused(#[from] IsaError),
}

pub type Outcome = Result<Checked, Obstacle>;

/// A launch with all that its check needs.
struct Ready<'a> {
    launch: &'a LaunchRecord,
    module: Arc<dyn Module>,
    memory: DeviceMemory,
    follows_sums: bool,
    /// See the function `confines`.
    confines: Vec<Range<DeviceAddr>>,
}

impl<'a> Ready<'a> {
    fn new(
        log: &DeviceLog,
        launch: &'a LaunchRecord,
        options: &Options,
    ) -> Result<Result<Self, Obstacle>, LogError> {
        if !launch.snapshots {
            return Ok(Err(match &launch.end {
                LaunchEnd::Unknown { reason } => Obstacle::NoEnd(reason.clone()),
                _ => Obstacle::NoSnapshot,
            }));
        }
        Ok(match log.code(launch.module) {
            Ok(module) => match log.memory_before(launch.index) {
                Err(LogError::Unavailable(reason)) => Err(Obstacle::NotRecomputed(reason)),
                memory => Ok(Ready {
                    launch,
                    module,
                    memory: memory?,
                    follows_sums: options.wants_kind(Kind::Nondeterministic),
                    confines: confines(log, launch),
                }),
            },
            Err(reason) => Err(reason.into()),
        })
    }

    fn check(self, known: &mut Knowledge) -> Outcome {
        let request = Request {
            launch: self.launch.index,
            until: Some(self.launch.step_limit()),
            known,
            follows_sums: self.follows_sums,
            passes_faults: true,
            confines: &self.confines,
        };
        let mut checked = self.module.check(&self.launch.launch.decoded(), self.memory, request)?;
        crate::freed_parts::explain(&mut checked.mistakes, &self.confines);
        Ok(checked)
    }

    /// Checks the launch ahead of its turn, on the guess that all memory is written and holds no infinity.
    fn guess(self) -> Option<Guessed> {
        let mut known = Knowledge::all_written();
        let checked = self.check(&mut known).ok()?;
        Some(Guessed { checked, known })
    }
}

/// The parts of buffers, such as tensors, that the launch was given and must stay within.
fn confines(log: &DeviceLog, launch: &LaunchRecord) -> Vec<Range<DeviceAddr>> {
    if let Some(Operation { work: Work::Launch(run), .. }) = log.operation(launch.record)
        && !run.tensors.is_empty()
    {
        return run.tensors;
    }
    let later = log.records().range(log.records_before(launch.submitted)..usize::MAX);
    for record in later.take_while(|record| record.event == launch.submitted) {
        if let Action::Confined(parts) = &record.action {
            return parts.clone();
        }
    }
    Vec::new()
}

/// Checks one launch, and brings `known` up to its end.
pub fn check_alone(
    log: &DeviceLog,
    launch: &LaunchRecord,
    options: &Options,
    known: &mut Knowledge,
) -> Result<Outcome, LogError> {
    Ok(Ready::new(log, launch, options)?.and_then(|ready| ready.check(known)))
}

/// The result of a launch that was checked ahead of its turn, and what was known of memory at its end.
#[derive(Clone)]
struct Guessed {
    checked: Checked,
    known: Knowledge,
}

impl Guessed {
    /// A copy of this result for `launch`, which repeats this one.
    fn repeated_by(&self, launch: LaunchIndex) -> Guessed {
        let mut copy = self.clone();
        let remarks = copy.checked.mistakes.iter_mut().flat_map(|mistake| &mut mistake.spots);
        let spots = remarks.map(|remark| &mut remark.spot);
        let touches = copy.checked.touches.iter_mut().map(|touch| &mut touch.spot);
        let sums = copy.checked.sums.iter_mut().map(|sum| &mut sum.spot);
        for spot in spots.chain(touches).chain(sums).chain(copy.known.infinities.values_mut()) {
            spot.launch = launch;
        }
        copy
    }

    /// If the guess was right, brings `known` up to the end of the launch and returns its result.
    fn confirm(self, known: &mut Knowledge) -> Option<Checked> {
        let Checked { inherited, touches, partial, .. } = &self.checked;
        let has_infinity = |bytes| known.infinities_in(bytes).next().is_some();
        let meets_infinity = touches.iter().flat_map(|touch| touch.bytes.iter()).any(has_infinity);
        if *partial || meets_infinity || !inherited.iter().all(|bytes| known.written.covers(bytes)) {
            return None;
        }
        for touch in touches.iter().filter(|touch| touch.writes) {
            known.written.extend(touch.bytes.iter());
        }
        // The guess began with all bytes written, so any that are unwritten now are new blocks from `malloc`.
        let mut allocated = Ranges::from_iter(Knowledge::all_written().written.iter());
        self.known.written.iter().for_each(|bytes| allocated.remove(bytes));
        allocated.iter().for_each(|bytes| known.written.remove(bytes));
        known.infinities.extend(self.known.infinities);
        Some(self.checked)
    }
}

pub struct Reexecutor<'a> {
    log: &'a DeviceLog,
    options: &'a Options,
    /// The results of the launches that have run ahead, or `None` for one that could not.
    guesses: HashMap<LaunchIndex, Option<Guessed>>,
}

impl<'a> Reexecutor<'a> {
    pub fn new(log: &'a DeviceLog, options: &'a Options) -> Self {
        Reexecutor { log, options, guesses: HashMap::new() }
    }

    /// Checks the next launch that is wanted, and brings `known` up to its end.
    pub fn check(&mut self, launch: &LaunchRecord, known: &mut Knowledge) -> Result<Outcome, LogError> {
        let repeat = self.repeat_of(launch);
        let is_worth_guessing = rayon::current_num_threads() > 1 || repeat.is_some();
        if !self.guesses.contains_key(&launch.index) && is_worth_guessing {
            self.run_ahead(launch.index)?;
        }
        if let Some(Some(guessed)) = self.guesses.remove(&launch.index) {
            if let Some(repeat) = repeat {
                tracing::debug!(launch = repeat.0, "the launch repeats the one before, and is not run again");
                self.guesses.insert(repeat, Some(guessed.repeated_by(repeat)));
            }
            match guessed.confirm(known) {
                Some(checked) => return Ok(Ok(checked)),
                None => tracing::debug!(launch = launch.index.0, "the launch is checked again, in order"),
            }
        }
        check_alone(self.log, launch, self.options, known)
    }

    /// The next launch, if it is wanted and does the same on the same memory.
    fn repeat_of(&self, launch: &LaunchRecord) -> Option<LaunchIndex> {
        let launches = self.log.launches();
        let next = launches.get(launches.partition_point(|other| other.index <= launch.index))?;
        let is_repeat = self.options.wants_launch(next)
            && self.log.repeats(launch, next)
            && confines(self.log, launch) == confines(self.log, next);
        if is_repeat { Some(next.index) } else { None }
    }

    /// Checks the launches from `first` on, as many as keep all cores busy.
    fn run_ahead(&mut self, first: LaunchIndex) -> Result<(), LogError> {
        let launches = self.log.launches();
        let later = &launches[launches.partition_point(|launch| launch.index < first)..];
        let wanted = later.iter().filter(|launch| self.options.wants_launch(launch));
        let mut batch = Vec::new();
        let mut repeats = Vec::new();
        for launch in wanted.take(LAUNCHES_PER_CORE * rayon::current_num_threads()) {
            repeats.extend(self.repeat_of(launch));
            if !repeats.contains(&launch.index) && !self.guesses.contains_key(&launch.index) {
                self.guesses.insert(launch.index, None);
                batch.extend(Ready::new(self.log, launch, self.options)?);
            }
        }
        if batch.len() > 1 || !repeats.is_empty() {
            let guesses =
                batch.into_par_iter().with_max_len(1).map(|ready| (ready.launch.index, ready.guess()));
            self.guesses.par_extend(guesses);
        }
        Ok(())
    }
}
