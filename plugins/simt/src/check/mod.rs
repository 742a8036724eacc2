//! Runs a launch one instruction at a time, and looks for mistakes in what each does.

mod bounds;
mod cells;
mod domain;
mod meaning;
mod pointers;
mod races;
mod report;
mod taint;
mod usual;

use std::collections::HashMap;

pub use domain::mark_refusals;
pub use meaning::{Float, Input, Meaning, Meanings, Pointers, Role, Root, SharedVariable, Sum};
use rewarp_api::check::{Checked, Counts, Kind, Request};
use rewarp_api::isa::{FaultKind, LaneId, Stop};
use rewarp_schema::DeviceAddr;

use crate::stretch::Filter;
use crate::warp::{Stacks, State};
use crate::{Access, AccessKind, window};
use crate::{Frame, Grid, Mask, Pc, Program, Row, each, first};
use cells::{Cell, Global};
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
    pointers: Option<Row<W>>,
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
    /// Whether one of its threads has executed a fence.
    fenced: bool,
    /// The first aligned barrier reached since the last one opened.
    barrier: Option<Arrival>,
}

struct Checker<'a, const W: usize> {
    report: Report,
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
        let (program, filter) = (self.program.clone(), Filter::new(std::iter::empty()));
        let meanings = program.meanings();
        let mut checker = Checker {
            report: Report::new(launch, program.code().base, &self.launch),
            global: Global::new(known),
            initial: self.global.clone(),
            causes: taint::Causes::default(),
            objects: pointers::Objects::default(),
            variables: bounds::Variables::new(
                &meanings.shared[self.kernel],
                self.launch.dynamic_shared_bytes,
            ),
        };
        let (mut parked, mut current) = (HashMap::new(), (u64::MAX, self.new_shadow()));
        let mut counts = Counts::default();
        let stop = loop {
            let Some((block, _, path)) = self.issue() else { break Stop::Finished };
            if until.is_some_and(|until| self.step >= until.0) {
                break Stop::Reached;
            }
            let warp = &block.warps[block.current];
            counts.divergent += u64::from(warp.active(&*program, path) != warp.live);
            let at = At {
                step: self.step,
                pc: path.pc,
                frame: path.frame,
                block: block.index,
                warp: block.current,
                present: path.lanes,
            };
            if at.block != current.0 {
                let next = parked.remove(&at.block).unwrap_or_else(|| self.new_shadow());
                let (index, shadow) = std::mem::replace(&mut current, (at.block, next));
                parked.extend(self.block(index).map(|_| (index, shadow)));
            }
            let meaning = &meanings.instructions[at.pc as usize];
            let before = taint::Before::read(meaning, self.rows(at));
            let tags = &mut current.1.warps[at.warp].pointers;
            let pointers = meaning.pointers.address.map(|row| *tags.get(row));
            let indexed = P::WAVE.and_then(|_| {
                checker.objects.indexed(&*program, (at.pc, self.rows(at)), &checker.variables, tags)
            });
            self.effects.observe();
            let outcome = self.advance(1, &filter);
            let now = Now {
                grid: &self,
                meaning,
                at,
                lanes: self.effects.executed,
                registers: self.rows(at),
                pointers,
            };
            for access in self.effects.accesses.iter().flatten() {
                let global = |&lane: &usize| window::of(access.addresses.get(lane)) < window::SHARED;
                let bytes = u64::from(access.size) * u64::from(access.lanes.count_ones());
                if crate::each(access.lanes).next().is_some_and(|lane| global(&lane)) {
                    counts.loaded += if access.kind == AccessKind::Write { 0 } else { bytes };
                    counts.stored += if access.kind == AccessKind::Read { 0 } else { bytes };
                }
            }
            match outcome {
                Ok(()) => {
                    if P::WAVE.is_some() && !now.registers.is_empty() {
                        checker.objects.follow(&now, tags, indexed.as_ref(), before.decides[0]);
                    }
                    checker.examine(&now, &mut current.1, &before)
                }
                Err(fault) => {
                    match fault.kind {
                        FaultKind::Deadlock | FaultKind::Unsupported => {}
                        _ => checker.fault(&now, &fault),
                    }
                    break Stop::Fault(fault);
                }
            }
        };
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
        Checked { counts, stop, mistakes: checker.report.finish(), touches, inherited, partial }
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
            fenced: false,
            barrier: None,
        }
    }

    /// Says where the threads are, those at the same place together.
    fn report_hang(&self, report: &mut Report, message: &str) {
        const MOST_PLACES: usize = 8;
        let mut places = Vec::<(SiteId, u64, bool, u64)>::new();
        let mut threads = rewarp_api::check::Ranges::default();
        for block in self.blocks.iter().cycle().skip(self.current).take(self.blocks.len()) {
            for (number, path) in block
                .warps
                .iter()
                .enumerate()
                .flat_map(|(number, warp)| warp.paths.iter().map(move |path| (number, path)))
            {
                let waits = matches!(path.state, State::Barrier(_));
                let thread = |lane| {
                    block
                        .index
                        .wrapping_mul(self.launch.block.count())
                        .wrapping_add((number * W + lane) as u64)
                };
                let lane = LaneId { block: block.index, thread: (number * W + first(path.lanes)) as u32 };
                let site = report.site(self, lane, path.pc - u32::from(waits), path.frame);
                each(path.lanes)
                    .for_each(|lane| threads.insert(thread(lane)..thread(lane).saturating_add(1)));
                match places.iter().position(|place| place.0 == site) {
                    Some(index) => places[index].3 += u64::from(path.lanes.count_ones()),
                    None if places.len() < MOST_PLACES => {
                        places.push((site, thread(first(path.lanes)), waits, path.lanes.count_ones().into()))
                    }
                    None => {}
                }
            }
        }
        places.sort_by_key(|place| place.2);
        let spots = places.into_iter().map(|(site, thread, waits, count)| {
            (
                report.spot(site, self.step, thread),
                format!("{count} threads {}", if waits { "wait at this barrier" } else { "run here" }),
            )
        });
        let (spots, message) = (spots.collect(), message.into());
        report.mistakes.push(rewarp_api::check::Mistake {
            kind: Kind::Hang,
            message,
            spots,
            address: None,
            base: None,
            in_lockstep: false,
            threads,
        });
    }
}

impl<const W: usize> Checker<'_, W> {
    fn examine<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        before: &taint::Before<W>,
    ) {
        let Some(block) = now.grid.block(now.at.block) else { return };
        if P::WAVE.is_some() {
            taint::grow(&mut shadow.warps[now.at.warp].tags, block.warps[now.at.warp].stacks.locals.len());
        }
        self.check_decisions(now, &shadow.warps[now.at.warp]);
        shadow.fenced |= now.meaning.releases && now.lanes != 0;
        let accesses = now.grid.effects.accesses.as_deref().unwrap_or_default();
        if accesses.is_empty() && now.lanes != 0 {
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
