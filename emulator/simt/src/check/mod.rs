//! Runs a launch a few instructions at a time, and looks for mistakes in what each does.
//!
//! The checks keep a *shadow* of the launch's state. For a word of memory it says who accessed it last, from which races
//! are found: see docs/races.md. Registers and memory also have a *tag*, which marks a value that is unwritten, infinite
//! or NaN: see `taint`. The tags of `pointers` are separate, and name the object that a pointer points into.
//!
//! `run` has the loop. It calls [`Checker::examine`], which calls the checks in turn.

mod barriers;
mod batch;
mod bounds;
mod cells;
mod domain;
mod executed;
mod fast_path;
mod faults;
mod flags;
mod global;
mod hang;
mod journal;
mod masks;
mod meaning;
mod objects;
mod ordering;
mod packed;
mod past_fault;
mod pointers;
mod races;
mod remote;
mod report;
mod run;
mod samples;
mod shadow;
mod sums;
mod taint;
mod unfinished;
mod variables;

pub use domain::mark_refusals;
pub use meaning::{
    Argument, Float, Half, Halves, Handshake, Input, Meaning, Meanings, Member, Pairs, Part, Pointers, Role,
    Root, SharedVariable, Sum,
};
use rewarp_api::DeviceMemory;
use rewarp_api::check::{Checked, Counts, Request};
use rewarp_api::isa::{FaultKind, Stop};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Schedule;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::block::Block;
use crate::vector::with_vector_units;
use crate::{Access, AccessKind, Grid, Program, window};
use executed::Executed;
use global::Global;
use meaning::Data;
use report::Report;
use samples::Samples;
use shadow::BlockShadow;
use taint::Operands;

/// The state of the checks that all blocks of a launch share.
struct Checker<'a, const W: usize> {
    report: Report,
    counts: Counts,
    global: Global<'a>,
    samples: Samples,
    /// Global memory before the launch.
    initial: DeviceMemory,
    causes: taint::Causes,
    variables: variables::SharedVariables<'a>,
    objects: pointers::Objects,
    /// Each instruction that has once accessed the inside of a variable, with that variable's base. Until then, a constant
    /// that the compiler folded into the address may make it seem to belong to the wrong variable.
    confirmed: FxHashSet<(crate::Pc, u64)>,
    /// The words at the ends of objects, and partly outside them, that atomics have updated without harm.
    ragged_words: FxHashSet<u64>,
    flags: flags::Flags,
    cluster_barriers: flags::ClusterBarriers,
    outgoing: unfinished::Outgoing,
    /// The step of the last fence for the asynchronous proxy.
    proxy_fenced: u64,
    /// See [`Request::confines`].
    confines: &'a [std::ops::Range<DeviceAddr>],
    /// The atomic sums of floating-point numbers, or `None` unless the user has asked for that check.
    sums: Option<sums::Sums>,
    /// The shadows of the blocks under way, but for the one that runs.
    waiting: FxHashMap<u64, BlockShadow<W>>,
    /// The block whose shared memory is being checked, if that is not the one that runs.
    memory_owner: Option<u64>,
    /// Whether the launch goes on after a fault. See `past_fault.rs`.
    passes_faults: bool,
    faults: Option<past_fault::Faults>,
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Runs the launch under the checks, and returns what they find. The launch must not have begun.
    pub fn check(mut self, request: Request<'_>) -> Checked {
        let Request { launch, until, known, confines, follows_sums, passes_faults } = request;
        let program = self.program.clone();
        let mut checker = Checker {
            report: Report::new(launch, program.code().base, &self.launch),
            counts: Counts::default(),
            global: Global::new(known, self.launch.block.count() as u32),
            samples: Samples::default(),
            initial: (*self.global).clone(),
            causes: taint::Causes::default(),
            objects: pointers::Objects::default(),
            confirmed: FxHashSet::default(),
            ragged_words: FxHashSet::default(),
            flags: flags::Flags::default(),
            cluster_barriers: flags::ClusterBarriers::default(),
            outgoing: unfinished::Outgoing::default(),
            proxy_fenced: 0,
            confines,
            sums: if follows_sums { Some(sums::Sums::default()) } else { None },
            waiting: FxHashMap::default(),
            memory_owner: None,
            passes_faults,
            faults: None,
            variables: variables::SharedVariables::new(program.meanings(), self.kernel, &self.launch),
        };
        self.effects.is_checked = true;
        let until = until.map_or(u64::MAX, |step| step.0);
        let stop = with_vector_units(
            #[inline(always)]
            || self.run_checked(&program, &mut checker, until),
        );
        let stop = checker.faults.take().map_or(stop, |faults| Stop::Fault(faults.first));
        match &stop {
            Stop::Reached => {
                self.report_hang(&mut checker.report, "the kernel was still running when it was interrupted")
            }
            Stop::Fault(fault) if fault.kind == FaultKind::Deadlock => {
                self.report_hang(&mut checker.report, &fault.message)
            }
            _ => {}
        }
        checker.excuse_ragged_words();
        let partial = checker.global.overflowed;
        let mut usage = checker.global.finish(&checker.report);
        checker.samples.finish(&mut usage);
        let sums = checker.sums.take().map_or(Vec::new(), |sums| sums.finish(&checker.report));
        Checked {
            counts: checker.counts,
            stop,
            mistakes: checker.report.finish(),
            touches: usage.touches,
            inherited: usage.inherited,
            partial,
            sums,
        }
    }
}

impl<const W: usize> Checker<'_, W> {
    #[inline(always)]
    fn count_bytes(&mut self, accesses: &[Access<W>]) {
        for access in accesses {
            if window::of(access.addresses.lead(access.lanes)) >= window::SHARED {
                continue;
            }
            let bytes = u64::from(access.size) * u64::from(access.lanes.count_ones());
            if access.kind != AccessKind::Write {
                self.counts.loaded += bytes;
            }
            if access.kind != AccessKind::Read {
                self.counts.stored += bytes;
            }
        }
    }

    /// Checks the last instruction of a batch, and brings the shadows up to date.
    #[inline(always)]
    fn examine<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        operands: Option<Operands>,
    ) {
        self.samples.add(&mut self.report, instruction);
        if instruction.grid.program.meanings().has_cluster_barrier {
            self.cluster_barriers.follow(instruction, shadow);
        }
        let Some(block) = instruction.grid.block(instruction.at.block) else { return };
        let meaning = instruction.meaning;
        let warp = &mut shadow.warps[instruction.at.warp];
        if P::WAVE.is_some() {
            taint::grow_locals(&mut warp.tags, block.warps[instruction.at.warp].stacks.locals.len());
        }
        for bytes in &instruction.grid.effects.allocated {
            self.global.renew(bytes.clone());
        }
        self.follow_fences(instruction, warp);
        if warp.tagged {
            self.check_decisions(instruction, warp);
        }
        if let Some(members) = instruction.members {
            self.check_masks(instruction, members, block.warps[instruction.at.warp].live);
        }
        let mut sources = None;
        if (meaning.carries || meaning.multiplies()) && instruction.lanes != 0 {
            sources = Some(self.find_sources(instruction, shadow));
        }
        let warp = &mut shadow.warps[instruction.at.warp];
        let accesses = instruction.accesses();
        let may_tag =
            meaning.floats.is_some() || meaning.needs_source || meaning.refuses || !meaning.filled.is_empty();
        if accesses.is_empty() && instruction.lanes != 0 && (warp.tagged || may_tag) {
            self.follow_values(instruction, warp, operands);
        }
        if !instruction.grid.effects.texels.is_empty() {
            self.follow_texels(instruction, shadow);
        }
        if meaning.releases && instruction.lanes != 0 {
            shadow.fences.block = instruction.at.step + 1;
            if !meaning.handshake.stays_in_block {
                shadow.fences.device = shadow.fences.block;
            }
        }
        if !instruction.grid.effects.progress.is_empty() {
            self.follow_progress(instruction, shadow);
        }
        if meaning.handshake.ends_copies {
            unfinished::end_copies(instruction, shadow);
        }
        for (index, access) in accesses.iter().enumerate() {
            let data = meaning.data_of::<P, W>(index, accesses.len());
            if instruction.grid.clusters.are_joined() {
                self.examine_in_cluster(instruction, shadow, access, data);
            } else {
                self.examine_access(instruction, shadow, access, data);
            }
        }
        self.flags.post(instruction, shadow);
        match sources {
            Some(sources) if meaning.carries => self.carry(instruction, shadow, sources),
            Some(sources) => {
                self.follow_product(instruction, &mut shadow.warps[instruction.at.warp], sources)
            }
            None => {}
        }
        if meaning.copies {
            self.follow_copies(instruction, shadow);
        }
        if self.sums.is_some() {
            self.follow_sums(instruction, shadow);
        }
        follow_calls(instruction, shadow, block);
        self.check_barrier(instruction, shadow);
        shadow.follow_synchronisation(instruction, block);
    }

    #[inline(always)]
    fn examine_access<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        data: Data<'_>,
    ) {
        if !shadow.unfinished.is_empty() {
            self.check_unfinished(instruction, shadow, access);
        }
        if !self.outgoing.is_empty() {
            self.check_outgoing(instruction, access);
        }
        if let Some(completion) = instruction.meaning.completion
            && instruction.grid.launch.schedule != Schedule::Format1
        {
            self.check_proxy(instruction, shadow, access);
            self.begin_unfinished(instruction, shadow, access, completion);
        }
        let strays = self.check_bounds(instruction, access);
        if let Some(member) = &instruction.meaning.member {
            self.check_member(instruction, access, member, strays);
        }
        let is_service = is_in_service(instruction, access);
        let mut lanes = access.lanes;
        if strays == 0 && !is_service {
            lanes = self.take_fast_path(instruction, shadow, access, data.inputs);
        }
        if lanes == 0 && !shadow.warps[instruction.at.warp].tagged {
            return;
        }
        let rest = Access { lanes, ..access.clone() };
        self.follow_access(instruction, shadow, &rest, strays, data);
        if !is_service {
            self.check_races(instruction, shadow, &rest, strays);
        }
    }
}

/// Whether the access is to memory that the device's libraries hand from thread to thread, where nothing is a race.
#[inline(always)]
fn is_in_service<P: Program<W>, const W: usize>(
    instruction: &Executed<'_, P, W>,
    access: &Access<W>,
) -> bool {
    let services = &instruction.grid.program.meanings().services;
    if services.is_empty() {
        return false;
    }
    let allocation = instruction.grid.global.allocation_at(DeviceAddr(access.addresses.lead(access.lanes)));
    allocation.is_some_and(|it| services.contains(&it.start.0))
}

/// Passes tags to and from functions, just as their values have been passed.
#[inline(always)]
fn follow_calls<P: Program<W>, const W: usize>(
    instruction: &Executed<'_, P, W>,
    shadow: &mut BlockShadow<W>,
    block: &Block<W>,
) {
    let program = &instruction.grid.program;
    for &(call, passing) in &block.warps[instruction.at.warp].passed {
        let tags = &mut shadow.warps[instruction.at.warp].tags;
        if !passing.returning {
            let callee = &program.code().functions[passing.function];
            taint::open_frame(tags, passing.callee, callee, passing.lanes);
        }
        program.pass(&program.code().sites[call as usize].op, passing, tags);
    }
}
