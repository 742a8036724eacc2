//! Runs the current path for a while, and follows where its last instruction sends its lanes.
//!
//! This is the heart of the software device. `stretch.rs` executes instructions until one needs a decision. This file
//! then applies that instruction's jump, call, barrier or exit, and has the next path chosen.

use rewarp_api::isa::{Fault, FaultKind, LaneId};
use rewarp_schema::Step;
use rewarp_schema::device::Schedule;

use super::unshared;
use crate::block::Block;
use crate::cluster::Peers;
use crate::fuse::Mode;
use crate::program::Failure;
use crate::stretch::{Filter, Stretch};
use crate::vector::with_vector_units;
use crate::warp::{CLUSTER_BARRIER, GROUP_WARPS, NAMED_BARRIERS, SPARE_STACK_BYTES, State, partition};
use crate::{Context, Flow, Frame, Grid, Mask, Pc, Program, Row, Stacks, first};

/// A path normally yields only when it jumps back to a loop's head. But a compiler may put the head last, and let the
/// body run on into it, so that no jump counts as backward. A turn with this many polls or steps is taken to be in such
/// a loop, and the block's paths then yield at any jump.
const SPIN_POLLS: u32 = 1 << 14;
const SPIN_STEPS: u64 = 1 << 22;
/// A shuffled launch's turns are too short to reach either limit, so it has a lower one.
const SHUFFLED_SPIN_POLLS: u32 = 1 << 8;

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Runs the current path for at least one step and at most `limit`, and stops early at a pc in `filter`. It then
    /// chooses what runs next.
    pub(crate) fn advance(&mut self, limit: u64, filter: &Filter) -> Result<(), Fault> {
        with_vector_units(
            #[inline(always)]
            || {
                while self.advance_inline(limit, filter)? {}
                Ok(())
            },
        )
    }

    /// Returns whether to go straight on: to try an instruction again, or with the next warp of a copy that runs ahead.
    #[inline(always)]
    fn advance_inline(&mut self, limit: u64, filter: &Filter) -> Result<bool, Fault> {
        if self.deadlocked {
            let message = "every thread of the block waits at a barrier that can never open".into();
            let lane = self.issue().map_or(0, |(_, _, path)| first(path.lanes));
            return Err(self.fault(Failure { kind: FaultKind::Deadlock, lane, message }));
        }
        let program = &*self.program;
        let sites = &program.code().sites[..];
        // The other blocks are borrowed too, since an instruction may reach the shared memory of its cluster.
        let (before, rest) = self.blocks.split_at_mut(self.current);
        let (running, after) = rest.split_at_mut(1);
        let block = unshared(&mut running[0]);
        block.opened.clear();
        let warp = &mut block.warps[block.current];
        warp.passed.clear();
        let lead = if warp.paths.len() > 1 { Some(warp.lead(sites)) } else { None };
        let is_blank = std::mem::take(&mut warp.is_blank);
        let path = &mut warp.paths[0];
        // Only the kernel's own frame is lossy, since what a callee leaves behind may lie in another's.
        let is_lossy = self.is_lossy && path.frame.depth == 0;
        let liveness = if is_lossy { program.code().liveness(program, self.kernel) } else { None };
        let mode = match liveness {
            Some(_) => Mode::Lossy,
            None if self.effects.accesses.is_some() => Mode::Observed,
            None => Mode::Exact,
        };
        let mut pc = path.pc;
        let mut targets = Row::ZERO;
        // What paths brought to a meeting holds for one instruction only. `cut` is where a shuffled turn ends.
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
            first_thread: (block.current * program.width()) as u32,
            live: warp.live,
            step: Step(self.step),
            met: path.met.as_deref(),
            targets: &mut targets,
            allows_unaligned: P::ALLOWS_UNALIGNED,
            effects: &mut self.effects,
        };
        let stretch = Stretch { end, filter, lead, turn_start: self.warp_turn_start, mode, liveness };
        // A check that goes on past a fault may leave out every lane. The instruction still counts as a step.
        let flow = if context.lanes == 0 {
            context.step.0 += 1;
            Flow::Next
        } else {
            let blank = if is_blank { Some(self.kernel) } else { None };
            stretch.run(program, &mut pc, &mut context, &mut self.workspace, blank)
        };
        let step = context.step.0;
        // The last instruction's predicate may have narrowed the lanes.
        let executed_lanes = context.lanes;
        let turn_is_over = stretch.turn_is_over(&context);
        path.pc = pc;
        // Tell whoever observes the instruction.
        if self.effects.accesses.is_some() {
            self.effects.executed = executed_lanes;
            self.effects.targets = targets;
            self.effects.met = path.met.as_ref().map_or(0, |met| met.lanes);
        }
        if flow == Flow::Call {
            self.effects.failure = check_call(program, pc, path.frame, &targets, executed_lanes);
        }
        if let Some(failure) = self.effects.failure.take() {
            // A failed instruction does not count as a step, and the path stays at it.
            let failed_step = step - 1;
            let made_no_progress = self.step == failed_step;
            self.step = failed_step;
            // A wave's stack grows on demand, and the instruction is then tried again.
            let new_stack_bytes = 2 * path.local_end + SPARE_STACK_BYTES;
            if failure.kind == FaultKind::IllegalAddress && warp.grow(program, new_stack_bytes) {
                if let Some(accesses) = &mut self.effects.accesses {
                    accesses.clear();
                }
                // The caller is promised at least one step.
                return Ok(made_no_progress);
            }
            return Err(self.fault(failure));
        }
        self.step = step;
        path.pc += 1;
        let has_met = path.met.take().is_some();
        let next = pc as usize + 1;
        let is_plain = flow == Flow::Next && !sites[next].joins && !sites[next].meets;
        // The stretch stopped within a basic block, where there is nothing to choose: the same path goes on.
        if is_plain && !has_met && step != self.cut {
            return Ok(false);
        }
        follow(program, block, flow, pc, &targets, executed_lanes);
        if is_lossy && matches!(flow, Flow::Barrier { .. }) && block.pass_turn_at_barrier() {
            self.begin_turn();
            return Ok(true);
        }
        // A warp that has used up its turn gives way at a jump, so that the threads that it may wait for can run.
        let mut yielded = false;
        if turn_is_over && matches!(flow, Flow::Jump(_) | Flow::Scatter) {
            let spin_polls = if self.shuffle.is_some() { SHUFFLED_SPIN_POLLS } else { SPIN_POLLS };
            let spins = self.effects.polls >= spin_polls || step - self.warp_turn_start >= SPIN_STEPS;
            // Older traces number their steps without this rule.
            block.yields_at_any_jump |= spins && self.launch.schedule != Schedule::Format1;
            yielded = block.yield_paths(executed_lanes);
        }
        // An exit, too, may open the cluster's barrier. A return from the kernel is one.
        self.uses_cluster_barrier |= flow == Flow::ClusterArrival;
        if self.uses_cluster_barrier && matches!(flow, Flow::ClusterArrival | Flow::Return | Flow::Exit) {
            self.count_at_cluster_barrier();
        }
        let program = &*self.program;
        let block = unshared(&mut self.blocks[self.current]);
        // The warp keeps the turn unless it has yielded, its shuffled turn has ended, or none of its paths can run.
        if yielded || step == self.cut || !block.warps[block.current].choose(program) {
            self.next_warp(yielded);
        }
        Ok(false)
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

/// Returns a stack overflow if the callee's frame does not fit, for any of `lanes`.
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
        Flow::Barrier { id, warps, wait, votes } => {
            let id = id % NAMED_BARRIERS as u8;
            if wait {
                warp.split(lanes).state = State::Barrier(id);
            }
            let yes = if votes { targets.nonzero() & lanes } else { 0 };
            block.arrive(program, id.into(), warps, lanes, yes);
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
