//! A launch in progress, and the canonical schedule.
//!
//! Blocks start in index order. A block's warps take turns, each until it waits or ends. Only at a
//! jump can a path, a warp or a block lose its turn, and only once it has used up its share.
//! A shuffled launch draws its order and its turns from a seed. Where a run is stopped has no effect on any of this.

use std::ops::Range;
use std::sync::Arc;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{Fault, FaultKind, IsaError, LaneId, Launch};
use rewarp_schema::device::Schedule;
use rewarp_schema::{Dim3, Step};
// Unlike the standard one, this `Arc` needs no atomic update to be written through.
use triomphe::Arc as Shared;

use crate::block::Block;
use crate::cluster::{self, Clusters, Peers};
use crate::context::Effects;
use crate::program::Failure;
use crate::shuffle::Shuffle;
use crate::stretch::{Filter, Stretch};
use crate::vector::with_vector_units;
use crate::warp::{CLUSTER_BARRIER, GROUP_WARPS, NAMED_BARRIERS, SPARE_STACK_BYTES, State, partition};
use crate::watch::Leap;
use crate::{Context, Flow, Frame, Mask, Pc, Program, Row, Stacks, first};

const BLOCK_TURN: u64 = 1 << 22;
/// How many threads may be under way when blocks wait for each other, and how many blocks otherwise.
const RESIDENT_THREADS: u64 = 1 << 18;
const RESIDENT_BUSY_BLOCKS: usize = 16;
/// A warp whose turn has had this many polls or steps is in a loop that has no backward jump. A compiler makes one
/// when it puts a loop's head last, and lets the body run on into it.
const SPIN_POLLS: u32 = 1 << 14;
const SPIN_STEPS: u64 = 1 << 22;

const MAX_BLOCK_THREADS: u64 = 1024;
const MAX_SHARED_BYTES: u64 = 1 << 20;
/// A block's shared memory is rounded up to this, as on hardware.
const SHARED_GRANULE: u64 = 256;

pub struct Grid<P, const W: usize> {
    pub(crate) program: Arc<P>,
    pub(crate) launch: Arc<Launch>,
    pub(crate) kernel: usize,
    pub(crate) shared_bytes: usize,
    pub(crate) global: DeviceMemory,
    /// The blocks under way, in index order.
    pub(crate) blocks: Vec<Shared<Block<W>>>,
    pub(crate) current: usize,
    pub(crate) clusters: Clusters,
    /// Whether a thread has arrived at a cluster's barrier.
    uses_cluster_barrier: bool,
    /// How many clusters have started.
    started: u64,
    /// The first cluster that is not to start.
    end: u64,
    /// The step from which blocks may be tried on all cores.
    pub(crate) next_try: u64,
    pub(crate) leap: Leap,
    shuffle: Option<Shuffle>,
    /// The step at which the shuffle ends the warp's turn.
    cut: u64,
    pub(crate) step: u64,
    warp_turn_start: u64,
    block_turn_start: u64,
    /// The step at which a block last started, unless a debugger has changed that block.
    pub(crate) fresh_at: u64,
    deadlocked: bool,
    pub(crate) effects: Effects<W>,
}

impl<P, const W: usize> Clone for Grid<P, W> {
    fn clone(&self) -> Self {
        Grid {
            program: self.program.clone(),
            launch: self.launch.clone(),
            global: self.global.clone(),
            blocks: self.blocks.clone(),
            effects: self.effects.clone(),
            ..*self
        }
    }
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Starts function number `kernel`, whose blocks have `shared_bytes` in all, and form clusters of this size.
    pub fn new(
        program: Arc<P>,
        kernel: usize,
        shared_bytes: u64,
        cluster: Option<Dim3>,
        launch: &Launch,
        global: DeviceMemory,
    ) -> Result<Self, IsaError> {
        let refuse =
            |why: String| Err(IsaError::Unsupported(format!("cannot launch {}: {why}", launch.kernel)));
        if !(1..=MAX_BLOCK_THREADS).contains(&launch.block.count()) || launch.grid.count() == 0 {
            return refuse(format!("a grid needs blocks of 1 to {MAX_BLOCK_THREADS} threads"));
        }
        if shared_bytes > MAX_SHARED_BYTES {
            return refuse(format!("a block can have at most {MAX_SHARED_BYTES} bytes of shared memory"));
        }
        if !Stacks::<W>::fits(Frame::default(), &program.code().functions[kernel]) {
            return refuse("a thread can have at most 512 KiB of local memory and 4 MiB of registers".into());
        }
        let Some(clusters) = Clusters::new(launch.grid, cluster) else {
            let size = cluster.unwrap_or_default();
            return Err(IsaError::Malformed(format!(
                "its grid of {} blocks is not made of whole clusters of {size}",
                launch.grid
            )));
        };
        if clusters.size.count() > cluster::MAX_BLOCKS {
            return refuse(format!("a cluster can have at most {} blocks", cluster::MAX_BLOCKS));
        }
        let mut grid = Grid {
            program,
            launch: Arc::new(launch.clone()),
            kernel,
            shared_bytes: shared_bytes.next_multiple_of(SHARED_GRANULE) as usize,
            global,
            blocks: Vec::new(),
            current: 0,
            started: 0,
            end: clusters.counts().count(),
            clusters,
            uses_cluster_barrier: false,
            next_try: crate::parallel::LEAST_STEPS,
            leap: Leap::default(),
            shuffle: launch.shuffle.map(|seed| Shuffle::new(seed.get())),
            cut: u64::MAX,
            step: 0,
            warp_turn_start: 0,
            block_turn_start: 0,
            fresh_at: 0,
            deadlocked: false,
            effects: Effects::default(),
        };
        grid.begin_turn();
        grid.next_block(Some(Shared::default()));
        Ok(grid)
    }

    /// Runs the current path for 1 to `limit` steps, and up to `filter` at most. Then settles what is next.
    pub(crate) fn advance(&mut self, limit: u64, filter: &Filter) -> Result<(), Fault> {
        with_vector_units(
            #[inline(always)]
            || self.advance_inline(limit, filter),
        )
    }

    #[inline(always)]
    fn advance_inline(&mut self, limit: u64, filter: &Filter) -> Result<(), Fault> {
        if self.deadlocked {
            let message = "every thread of the block waits at a barrier that can never open".into();
            let lane = self.issue().map_or(0, |(_, _, path)| first(path.lanes));
            return Err(self.fault(Failure { kind: FaultKind::Deadlock, lane, message }));
        }
        let program = &*self.program;
        let sites = &program.code().sites[..];
        let (before, rest) = self.blocks.split_at_mut(self.current);
        let (running, after) = rest.split_at_mut(1);
        let block = unshared(&mut running[0]);
        block.opened.clear();
        let warp = &mut block.warps[block.current];
        warp.passed.clear();
        let lead = if warp.paths.len() > 1 { Some(warp.lead(sites)) } else { None };
        let path = &mut warp.paths[0];
        let mut pc = path.pc;
        let mut targets = Row::ZERO;
        let end = self.cut.min(self.step + if path.met.is_some() { 1 } else { limit });
        let mut context = Context {
            lanes: path.lanes & !self.effects.skipped,
            clusters: &self.clusters,
            peers: Peers { before, after },
            transfers: &mut block.transfers,
            registers: &mut warp.stacks.registers[path.frame.register_row as usize..],
            locals: &mut warp.stacks.locals[..path.local_end as usize / 4],
            local_byte: path.frame.local_byte,
            shared: &mut block.shared,
            global: &mut self.global,
            launch: &self.launch,
            block: block.index,
            first_thread: (block.current * W) as u32,
            live: warp.live,
            step: Step(self.step),
            met: path.met.as_deref(),
            targets: &mut targets,
            allows_unaligned: P::ALLOWS_UNALIGNED,
            effects: &mut self.effects,
        };
        let stretch = Stretch { end, filter, lead, turn_start: self.warp_turn_start };
        let flow = if context.lanes == 0 {
            context.step.0 += 1;
            Flow::Next
        } else {
            stretch.run(program, &mut pc, &mut context)
        };
        let step = context.step.0;
        let chosen = context.lanes;
        let turn_is_over = stretch.turn_is_over(&context);
        path.pc = pc;
        if self.effects.accesses.is_some() {
            self.effects.executed = chosen;
            self.effects.targets = targets;
            self.effects.met = path.met.as_ref().map_or(0, |met| met.lanes);
        }
        if flow == Flow::Call {
            self.effects.failure = check_call(program, pc, path.frame, &targets, chosen);
        }
        if let Some(failure) = self.effects.failure.take() {
            let failed_step = step - 1;
            let is_first = self.step == failed_step;
            self.step = failed_step;
            // A wave's stack grows on demand, and the instruction is then tried again.
            let more = 2 * path.local_end + SPARE_STACK_BYTES;
            if failure.kind == FaultKind::IllegalAddress && warp.grow(program, more) {
                if let Some(accesses) = &mut self.effects.accesses {
                    accesses.clear();
                }
                return if is_first { self.advance(limit, filter) } else { Ok(()) };
            }
            return Err(self.fault(failure));
        }
        self.step = step;
        path.pc += 1;
        let met = path.met.take().is_some();
        let next = pc as usize + 1;
        let is_plain = flow == Flow::Next && !sites[next].joins && !sites[next].meets;
        if is_plain && !met && step != self.cut {
            return Ok(());
        }
        follow(program, block, flow, pc, &targets, chosen);
        let mut yielded = false;
        if turn_is_over && matches!(flow, Flow::Jump(_) | Flow::Scatter) {
            let spins = self.effects.polls >= SPIN_POLLS || step - self.warp_turn_start >= SPIN_STEPS;
            block.yields_at_any_jump |= spins && self.launch.schedule != Schedule::Format1;
            yielded = block.yield_paths(chosen);
        }
        self.uses_cluster_barrier |= flow == Flow::ClusterArrival;
        if self.uses_cluster_barrier && matches!(flow, Flow::ClusterArrival | Flow::Return | Flow::Exit) {
            self.count_at_cluster_barrier();
        }
        let program = &*self.program;
        let block = unshared(&mut self.blocks[self.current]);
        if yielded || step == self.cut || !block.warps[block.current].choose(program) {
            self.next_warp(yielded);
        }
        Ok(())
    }

    fn begin_turn(&mut self) {
        self.warp_turn_start = self.step;
        self.effects.polls = 0;
        if let Some(shuffle) = &mut self.shuffle {
            self.cut = self.step + shuffle.turn();
        }
    }

    #[inline(always)]
    fn next_warp(&mut self, yielded: bool) {
        self.begin_turn();
        let block = unshared(&mut self.blocks[self.current]);
        let previous = block.current;
        if block.live == 0 {
            block.transfers.finish(&mut block.shared, &mut self.global);
            return self.end_block();
        }
        if let Some(shuffle) = &mut self.shuffle {
            block.current = shuffle.below(block.warps.len() as u64) as usize;
        }
        block.is_stalled = !block.next_warp(&*self.program);
        let round_is_over = block.current <= previous;
        if block.is_stalled {
            return self.pass_turn_in_cluster();
        }
        let polling = self.effects.global_polls > 0 && yielded;
        let is_spent = self.shuffle.is_some() || self.step - self.block_turn_start >= BLOCK_TURN;
        if round_is_over && (polling || is_spent) {
            let threads = (self.blocks.len() as u64 + self.clusters.size.count()) * self.launch.block.count();
            let has_room = self.blocks.len() < RESIDENT_BUSY_BLOCKS || polling && threads <= RESIDENT_THREADS;
            self.effects.depend_on_order();
            self.current += 1;
            self.next_block(if has_room { Some(Shared::default()) } else { None });
        } else if round_is_over && yielded && self.clusters.are_joined() {
            self.pass_turn_in_cluster();
        }
    }

    /// Ends the current block, wherever its threads are.
    pub(crate) fn abandon_block(&mut self) {
        self.begin_turn();
        self.end_block();
    }

    /// Drops the current block, and gives the turn to the next.
    fn end_block(&mut self) {
        let has_mates = self.clusters.are_joined() && self.mates().len() > 1;
        if !has_mates {
            let storage = self.blocks.remove(self.current);
            return self.next_block(Some(storage));
        }
        let ended = self.current;
        unshared(&mut self.blocks[ended]).is_stalled = true;
        self.pass_turn_in_cluster();
        self.blocks.remove(ended);
        if self.current > ended {
            self.current -= 1;
        }
    }

    /// Gives the turn to the cluster's next block that can run, and lastly to the current one.
    #[cold]
    fn pass_turn_in_cluster(&mut self) {
        let mut mates = self.mates();
        let passed = mates.partition_point(|&at| at <= self.current);
        mates.rotate_left(passed);
        let next = mates.iter().find(|&&at| !self.blocks[at].is_stalled);
        self.deadlocked = next.is_none();
        self.current = *next.unwrap_or(&mates[0]);
    }

    /// Gives the turn to the first block from `current` on that can run. Past the last one, starts another cluster in
    /// `storage`, if any.
    fn next_block(&mut self, storage: Option<Shared<Block<W>>>) {
        self.block_turn_start = self.step;
        self.effects.global_polls = 0;
        let can_run = |at: &usize| !self.blocks[*at].is_stalled;
        if let Some(next) = (self.current..self.blocks.len()).find(can_run) {
            self.current = next;
            return;
        }
        let mut storage = match storage {
            Some(block) if self.started < self.end => block,
            _ => {
                self.current = (0..self.blocks.len()).find(can_run).unwrap_or(0);
                return;
            }
        };
        let cluster = match &mut self.shuffle {
            Some(shuffle) => shuffle.block(self.started, self.clusters.counts().count()),
            None => self.started,
        };
        // The block that starts last runs first.
        for rank in (1..self.clusters.size.count()).rev() {
            self.start_block(self.clusters.member(cluster, rank), std::mem::take(&mut storage));
        }
        self.start_block(self.clusters.member(cluster, 0), storage);
        self.started += 1;
        self.fresh_at = self.step;
    }

    fn start_block(&mut self, index: u64, mut block: Shared<Block<W>>) {
        let kernel = &self.program.code().functions[self.kernel];
        let fresh = Shared::make_mut(&mut block);
        fresh.start(index, kernel, self.launch.block.count() as usize, self.shared_bytes);
        fresh.dispatch(&*self.program, self.kernel, &self.launch);
        if let Some(shuffle) = &mut self.shuffle {
            fresh.current = shuffle.below(fresh.warps.len() as u64) as usize;
        }
        self.current = self.blocks.partition_point(|other| other.index < index);
        self.blocks.insert(self.current, block);
    }

    /// The block whose first instruction is next, if no other is under way and the order is the plain one.
    pub(crate) fn sole_fresh_block(&self) -> Option<u64> {
        let [block] = &self.blocks[..] else { return None };
        if self.step == self.fresh_at && self.shuffle.is_none() { Some(block.index) } else { None }
    }

    /// Drops the blocks under way, and goes on as if all before `block` had ended.
    pub(crate) fn restart_at(&mut self, block: u64) {
        self.started = block;
        self.current = 0;
        self.blocks.clear();
        self.begin_turn();
        self.next_block(Some(Shared::default()));
    }

    /// A copy that runs only these blocks.
    pub(crate) fn part(&self, blocks: Range<u64>) -> Self {
        let mut part = Grid { end: blocks.end, ..self.clone() };
        part.restart_at(blocks.start);
        part
    }

    pub(crate) fn has_started(&self, block: u64) -> bool {
        let cluster = self.clusters.cluster_of(block);
        self.shuffle.map_or(cluster < self.started, |shuffle| shuffle.has_started(cluster, self.started))
    }

    pub(crate) fn block(&self, index: u64) -> Option<&Block<W>> {
        Some(&self.blocks[self.blocks.binary_search_by_key(&index, |block| block.index).ok()?])
    }

    /// The block, the warp's first thread and the path that run next.
    pub(crate) fn issue(&self) -> Option<(&Block<W>, LaneId, &crate::warp::Path<W>)> {
        let block = self.blocks.get(self.current)?;
        let number = if self.deadlocked { first(block.live) } else { block.current };
        Some((
            block,
            LaneId { block: block.index, thread: (number * W) as u32 },
            block.warps[number].paths.first()?,
        ))
    }

    fn fault(&self, Failure { kind, lane, message }: Failure) -> Fault {
        let (warp, pc) = match self.issue() {
            Some((_, warp, path)) => (warp, path.pc),
            None => Default::default(),
        };
        let lane = LaneId { thread: warp.thread + lane as u32, ..warp };
        Fault { kind, lane, pc: self.program.code().address(pc), message }
    }
}

#[inline(always)]
fn unshared<const W: usize>(block: &mut Shared<Block<W>>) -> &mut Block<W> {
    if !block.is_unique() {
        Shared::make_mut(block);
    }
    Shared::get_mut(block).expect("it has just been made unique")
}

fn check_call<P: Program<W>, const W: usize>(
    program: &P,
    from: Pc,
    frame: Frame,
    targets: &Row<W>,
    lanes: Mask,
) -> Option<Failure> {
    let code = program.code();
    let frame = frame.above(code.function_at(from));
    let (_, lanes) =
        partition(*targets, lanes).find(|&(to, _)| !Stacks::<W>::fits(frame, code.function_at(to)))?;
    let message = format!("the thread's stack overflows at call depth {}", frame.depth);
    Some(Failure { kind: FaultKind::StackOverflow, lane: first(lanes), message })
}

/// Sends `lanes` of the current path, which has already moved past `pc`, where `flow` says.
#[inline(always)]
fn follow<P: Program<W>, const W: usize>(
    program: &P,
    block: &mut Block<W>,
    flow: Flow,
    pc: Pc,
    targets: &Row<W>,
    lanes: Mask,
) {
    let code = program.code();
    let warp = &mut block.warps[block.current];
    match flow {
        Flow::Next | Flow::Fault => {}
        Flow::Jump(to) => warp.jump(code, pc, to, lanes),
        Flow::Scatter => partition(*targets, lanes).for_each(|(to, lanes)| warp.jump(code, pc, to, lanes)),
        Flow::Call => partition(*targets, lanes).for_each(|(to, lanes)| warp.call(program, pc, to, lanes)),
        Flow::Return if warp.paths[0].frame.depth > 0 => warp.return_from(program, pc, lanes),
        Flow::Return | Flow::Exit => block.exit(program, lanes),
        Flow::Barrier { id, warps, wait } => {
            let id = id % NAMED_BARRIERS as u8;
            if wait {
                warp.split(lanes).state = State::Barrier(id);
            }
            block.arrive(program, id.into(), warps, lanes, targets.nonzero() & lanes);
        }
        Flow::GroupBarrier => {
            let group = block.current / GROUP_WARPS;
            let id = NAMED_BARRIERS + group;
            warp.split(lanes).state = State::Barrier(id as u8);
            let members = (block.live >> (group * GROUP_WARPS)) % (1 << GROUP_WARPS);
            block.arrive(program, id, members.count_ones() as u8, lanes, 0);
        }
        Flow::ClusterArrival => warp.arrived[CLUSTER_BARRIER] |= lanes,
        Flow::ClusterWait => block.wait_for_cluster(lanes),
    }
}
