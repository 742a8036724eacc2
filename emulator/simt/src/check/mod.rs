//! Runs a launch a few instructions at a time, and looks for mistakes in what each does.

mod batch;
mod bounds;
mod cells;
mod domain;
mod global;
mod hang;
mod journal;
mod meaning;
mod pointers;
mod races;
mod report;
mod taint;
mod usual;

pub use domain::mark_refusals;
pub use meaning::{Float, Input, Meaning, Meanings, Pointers, Role, Root, SharedVariable, Sum};
use rewarp_api::check::{Checked, Counts, Request};
use rewarp_api::isa::{FaultKind, Stop};
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;

use crate::stretch::Filter;
use crate::vector::with_vector_units;
use crate::warp::Stacks;
use crate::{Access, AccessKind, window};
use crate::{Frame, Grid, Mask, Pc, Program, Row, first};
use batch::Batch;
use cells::Cell;
use global::Global;
use report::{Report, SiteId};

/// The instruction being checked.
struct Now<'a, P, const W: usize> {
    grid: &'a Grid<P, W>,
    meaning: &'a Meaning,
    at: At,
    /// The lanes for which its predicate holds.
    lanes: Mask,
    /// The frame's rows, after the instruction.
    registers: &'a [Row<W>],
    /// For a wave, the tags of the pointers that it accesses memory through.
    pointers: Option<&'a Row<W>>,
}

#[derive(Clone, Copy)]
struct At {
    step: u64,
    pc: Pc,
    frame: Frame,
    block: u64,
    warp: usize,
    /// The lanes that are at the instruction.
    present: Mask,
}

impl<P: Program<W>, const W: usize> Now<'_, P, W> {
    /// A lane's index in the grid.
    fn thread(&self, lane: usize) -> u64 {
        self.at
            .block
            .wrapping_mul(self.grid.launch.block.count())
            .wrapping_add((self.at.warp * W + lane) as u64)
    }
}

struct WarpShadow<const W: usize> {
    /// A tag in the place of each value.
    tags: Stacks<W>,
    /// Whether any register may have a tag.
    tagged: bool,
    pointers: pointers::Tags<W>,
    /// When each lane last met others of its warp, and when the warp last passed a barrier.
    met: [u64; W],
    passed: u64,
    /// Whatever any thread did before this step was published, and this warp has seen that it was.
    horizon: u64,
    /// The same for reads, which need no fence: their values are in hand when a flag is set after them.
    read_horizon: u64,
    /// For a wave, what its next fence makes of `horizon`. Machine code may show only the reader's fence.
    next_horizon: u64,
    /// A wave's lanes that were masked out at its last barrier, and that barrier.
    absent: Option<(Mask, Arrival)>,
}

/// A barrier, with the step and the thread.
type Arrival = (SiteId, u64, u64);

struct BlockShadow<const W: usize> {
    warps: Vec<WarpShadow<W>>,
    shared: Vec<Cell>,
    /// The step at which all its warps last passed a barrier together, and reads of what was written before that.
    settled: u64,
    postponed: Vec<usual::Postponed<W>>,
    /// Whether one of its threads has executed a fence.
    fenced: bool,
    /// The first aligned barrier reached since the last one opened.
    barrier: Option<Arrival>,
}

struct Checker<'a, const W: usize> {
    report: Report,
    counts: Counts,
    global: Global<'a>,
    /// Global memory before the launch.
    initial: rewarp_api::DeviceMemory,
    causes: taint::Causes,
    variables: bounds::Variables<'a>,
    objects: pointers::Objects,
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Runs a launch that has not begun.
    pub fn check(mut self, Request { launch, until, known }: Request<'_>) -> Checked {
        let program = self.program.clone();
        let mut checker = Checker {
            report: Report::new(launch, program.code().base, &self.launch),
            counts: Counts::default(),
            global: Global::new(known, self.launch.block.count() as u32),
            initial: self.global.clone(),
            causes: taint::Causes::default(),
            objects: pointers::Objects::default(),
            variables: bounds::Variables::new(program.meanings(), self.kernel, &self.launch),
        };
        let until = until.map_or(u64::MAX, |step| step.0);
        let stop = with_vector_units(
            #[inline(always)]
            || self.run_checked(&program, &mut checker, until),
        );
        match &stop {
            Stop::Reached => {
                self.report_hang(&mut checker.report, "the kernel was still running when it was interrupted")
            }
            Stop::Fault(fault) if fault.kind == FaultKind::Deadlock => {
                self.report_hang(&mut checker.report, &fault.message)
            }
            _ => {}
        }
        let partial = checker.global.overflowed;
        let (touches, inherited) = checker.global.finish(&checker.report);
        Checked {
            counts: checker.counts,
            stop,
            mistakes: checker.report.finish(),
            touches,
            inherited,
            partial,
        }
    }

    #[inline(always)]
    fn run_checked(&mut self, program: &P, checker: &mut Checker<'_, W>, until: u64) -> Stop {
        let (meanings, mut batches) = (&program.meanings().instructions[..], FxHashMap::default());
        let (mut parked, mut current) = (FxHashMap::default(), (u64::MAX, self.new_shadow()));
        let (mut address_tags, mut variable_tags) = (Row::ZERO, Row::ZERO);
        loop {
            let Some((block, _, path)) = self.issue() else { return Stop::Finished };
            if self.step >= until {
                return Stop::Reached;
            }
            let warp = &block.warps[block.current];
            let is_divergent = warp.active(program, path) != warp.live;
            let (step, pc, frame, present) = (self.step, path.pc, path.frame, path.lanes);
            let start = At { step, pc, frame, block: block.index, warp: block.current, present };
            if start.block != current.0 {
                let next = parked.remove(&start.block).unwrap_or_else(|| self.new_shadow());
                let (index, mut shadow) = std::mem::replace(&mut current, (start.block, next));
                if self.block(index).is_some() {
                    shadow.enter_postponed();
                    parked.insert(index, BlockShadow { postponed: Vec::new(), ..shadow });
                }
            }
            let (meanings, shadow) = (&meanings[pc as usize..], &mut current.1);
            let batch = match batches.get(&pc) {
                Some(batch) => batch,
                None => &*batches.entry(pc).or_insert(Batch::of(meanings)),
            };
            let reads_ahead = batch.reads_ahead || P::WAVE.is_some();
            let mut before = reads_ahead.then(|| taint::Before::read(&meanings[0], self.rows(start)));
            let tags = &mut shadow.warps[start.warp].pointers;
            let address = meanings[0].pointers.address.inspect(|&row| address_tags = *tags.get(row));
            let pointers = address.map(|_| &address_tags);
            let (variables, place) = (&checker.variables, (pc, self.rows(start)));
            let is_indexed = P::WAVE.is_some()
                && checker.objects.indexed(program, place, variables, tags, &mut variable_tags);

            self.effects.observe();
            let outcome = self.advance(batch.instructions.min(until - step), &Filter::NONE);
            let last = self.step - step - u64::from(outcome.is_ok());
            checker.counts.divergent += u64::from(is_divergent) * (last + 1);
            if let Some(accesses) = self.effects.accesses.as_mut().filter(|_| last > 0) {
                accesses.retain(|it| !batch::reads_an_argument(it, self.launch.arguments.len()));
            }
            let (grid, registers) = (&*self, self.rows(start));
            let now = |index: u64, lanes| {
                let at = At { step: step + index, pc: pc + index as Pc, ..start };
                Now { grid, meaning: &meanings[index as usize], at, lanes, registers, pointers }
            };
            let warp = &mut shadow.warps[start.warp];
            if last > 0 && !registers.is_empty() && (warp.tagged || batch.has_special(registers, present)) {
                (0..last).for_each(|index| checker.follow_values(&now(index, present), warp, before.take()));
            }
            let (now, before) = (now(last, self.effects.executed), before.filter(|_| last == 0));
            checker.count_bytes(self.effects.accesses.as_deref().unwrap_or_default());
            if let Err(fault) = outcome {
                if !matches!(fault.kind, FaultKind::Deadlock | FaultKind::Unsupported) {
                    checker.fault(&now, &fault);
                }
                return Stop::Fault(fault);
            }
            if let Some(before) = before.filter(|_| P::WAVE.is_some() && !registers.is_empty()) {
                checker.objects.follow(
                    &now,
                    &mut warp.pointers,
                    is_indexed.then_some(&variable_tags),
                    before.decides[0],
                );
            }
            checker.examine(&now, shadow, before);
        }
    }

    /// The rows of the frame at `at`, or none if its block has ended.
    fn rows(&self, at: At) -> &[Row<W>] {
        self.block(at.block)
            .map_or(&[], |block| &block.warps[at.warp].stacks.registers[at.frame.register_row as usize..])
    }

    fn new_shadow(&self) -> BlockShadow<W> {
        let kernel = &self.program.code().functions[self.kernel];
        let warp = |_| {
            let mut tags = Stacks::default();
            taint::open(&mut tags, Frame::default(), kernel, Row::<W>::ALL);
            WarpShadow {
                tags,
                tagged: false,
                pointers: pointers::Tags::new(P::WAVE.map_or(0, |_| kernel.register_rows as usize)),
                next_horizon: 0,
                met: [0; W],
                passed: 0,
                horizon: 0,
                read_horizon: 0,
                absent: None,
            }
        };
        let warps = (0..(self.launch.block.count() as usize).div_ceil(W)).map(warp).collect();
        BlockShadow {
            warps,
            shared: vec![Cell::default(); self.shared_bytes / 4],
            settled: 0,
            postponed: Vec::new(),
            fenced: false,
            barrier: None,
        }
    }
}

impl<const W: usize> Checker<'_, W> {
    #[inline(always)]
    fn count_bytes(&mut self, accesses: &[Access<W>]) {
        for access in accesses {
            if window::of(access.addresses.get(first(access.lanes) % W)) < window::SHARED {
                let bytes = u64::from(access.size) * u64::from(access.lanes.count_ones());
                self.counts.loaded += if access.kind == AccessKind::Write { 0 } else { bytes };
                self.counts.stored += if access.kind == AccessKind::Read { 0 } else { bytes };
            }
        }
    }

    #[inline(always)]
    fn examine<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        before: Option<taint::Before<W>>,
    ) {
        let Some(block) = now.grid.block(now.at.block) else { return };
        if P::WAVE.is_some() {
            taint::grow(&mut shadow.warps[now.at.warp].tags, block.warps[now.at.warp].stacks.locals.len());
        }
        let is_tagged = shadow.warps[now.at.warp].tagged;
        if is_tagged {
            self.check_decisions(now, &shadow.warps[now.at.warp]);
        }
        shadow.fenced |= now.meaning.releases && now.lanes != 0;
        let accesses = now.grid.effects.accesses.as_deref().unwrap_or_default();
        let may_tag = now.meaning.floats.is_some() || now.meaning.refuses || !now.meaning.filled.is_empty();
        if accesses.is_empty() && now.lanes != 0 && (is_tagged || may_tag) {
            self.follow_values(now, &mut shadow.warps[now.at.warp], before);
        }
        for (index, access) in accesses.iter().enumerate() {
            let strays = self.check_bounds(now, access);
            let share = now.meaning.share::<P, W>(index, accesses.len());
            let holder =
                || now.grid.global.allocation_at(DeviceAddr(access.addresses.get(first(access.lanes) % W)));
            let services = &now.grid.program.meanings().services;
            let is_service =
                !services.is_empty() && holder().is_some_and(|it| services.contains(&it.start.0));
            let lanes = if strays != 0 || is_service {
                access.lanes
            } else {
                self.take_usual(now, shadow, access, share.0)
            };
            if lanes == 0 && !shadow.warps[now.at.warp].tagged {
                continue;
            }
            let access = &Access { lanes, ..access.clone() };
            self.follow_access(now, shadow, access, strays, share);
            if !is_service {
                self.check_races(now, shadow, access, strays);
            }
        }
        for &(call, passing) in &block.warps[now.at.warp].passed {
            let (program, tags) = (&now.grid.program, &mut shadow.warps[now.at.warp].tags);
            if !passing.returning {
                taint::open(tags, passing.callee, &program.code().functions[passing.function], passing.lanes);
            }
            program.pass(&program.code().sites[call as usize].op, passing, tags);
        }
        self.follow_synchronisation(now, shadow, block);
    }
}
