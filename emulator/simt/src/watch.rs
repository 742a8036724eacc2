//! Watchpoints in a launch: finds the instruction that triggers one.
//!
//! The exact way is to run one instruction at a time and look at its accesses, which is slow. So for writes to global
//! memory the launch first tries a *leap*: it runs a copy at full speed, and keeps that if no watched page has
//! changed.

use rewarp_api::PAGE_SIZE;
use rewarp_api::isa::{Execution, Goal, Issue, LaneId, Stop, Watch};
use rewarp_schema::Step;

use crate::stretch::Filter;
use crate::{AccessKind, Grid, Program, each, window};

/// A shorter leap would not pay for its copy of the launch.
const LEAST_LEAP: u64 = 1 << 10;
const MOST_LEAP: u64 = 1 << 24;
/// The most steps to take singly before the next try.
const MOST_PAUSE: u64 = 1 << 18;
/// The most of a watched register variable that is compared.
const MOST_REGISTER_BYTES: u64 = 64;

/// A watched variable that lives in a register, just before an instruction.
struct WatchedRegister {
    /// Its place among the watches.
    watch: usize,
    lane: LaneId,
    contents: Vec<u8>,
    /// The instruction assigns it, if only with the value that it has.
    is_result: bool,
}

/// When a watched launch next tries to run at full speed, and for how many steps.
#[derive(Clone, Copy, Default)]
pub(crate) struct Leap {
    from: u64,
    steps: u64,
    /// How many steps to take singly after a failed leap. It grows while the watched pages are busy, since each try
    /// may copy a large block.
    pause: u64,
}

fn is_global(watch: &Watch) -> bool {
    !(window::SHARED..window::END).contains(&watch.range.start.0)
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    pub(crate) fn is_reached_from(&self, watch: &Watch, block: u64) -> bool {
        let is_of_cluster = || {
            window::of(watch.range.start.0) == window::SHARED
                && self.clusters.cluster_of(watch.block) == self.clusters.cluster_of(block)
        };
        watch.block == block || is_global(watch) || self.clusters.are_joined() && is_of_cluster()
    }

    /// Runs a copy of the launch without the watches, and keeps it if it has written none of their pages.
    ///
    /// Returns `None` if no leap was tried. Otherwise [`Stop::Reached`] means only that the launch can go on.
    pub(crate) fn leap(&mut self, goal: &Goal<'_>) -> Option<Stop> {
        let leaves_marks = |watch: &Watch| is_global(watch) && !watch.reads;
        if self.step < self.leap.from || goal.lane.is_some() || !goal.watches.iter().all(leaves_marks) {
            return None;
        }
        let mut ahead = self.clone();
        let end = Step(self.step + self.leap.steps.max(LEAST_LEAP));
        let until = Some(goal.until.map_or(end, |step| step.min(end)));
        let stop = ahead.run(&Goal { until, watches: &[], ..*goal });
        let is_clear = ahead.global.changed_pages(&self.global).iter().all(|page| {
            goal.watches
                .iter()
                .all(|it| it.range.end <= *page || page.0 + PAGE_SIZE as u64 <= it.range.start.0)
        });
        let made = ahead.step - self.step;
        if is_clear {
            *self = ahead;
        }
        let steps = if is_clear { (2 * made).min(MOST_LEAP) } else { made / 8 };
        let pause = self.leap.pause.saturating_sub(if is_clear { made } else { 0 });
        self.leap = if steps < LEAST_LEAP {
            let pause = (2 * pause).clamp(LEAST_LEAP, MOST_PAUSE);
            Leap { from: self.step + pause, steps, pause }
        } else {
            Leap { from: 0, steps, pause }
        };
        Some(if is_clear { stop } else { Stop::Reached })
    }

    /// Executes one instruction, and finds the first watch that it triggers.
    pub(crate) fn watched_step(&mut self, issue: Issue, watches: &[Watch], filter: &Filter) -> Option<Stop> {
        let reached: Vec<_> =
            watches.iter().enumerate().filter(|(_, it)| self.is_reached_from(it, issue.warp.block)).collect();
        let registers: Vec<_> =
            reached.iter().filter_map(|&(index, it)| self.watched_register(index, it)).collect();
        self.effects.observe();
        if let Err(fault) = self.advance(1, filter) {
            return Some(Stop::Fault(fault));
        }
        for (index, watch) in reached {
            if let Some(slot) =
                self.accessing_lane(watch, issue.warp.block).or_else(|| self.sampling_lane(watch))
            {
                let lane = LaneId { thread: issue.warp.thread + slot as u32, ..issue.warp };
                return Some(Stop::Watch { watch: index, lane });
            }
        }
        let written = registers.into_iter().find(|before| {
            let has_executed = self.effects.executed >> (before.lane.thread as usize % self.width()) & 1 != 0;
            // A call or a return changes registers that are no results of its own.
            let after = self.register_contents(&watches[before.watch]);
            before.is_result && has_executed || after.is_some_and(|after| after != before.contents)
        })?;
        Some(Stop::Watch { watch: written.watch, lane: written.lane })
    }

    /// The first lane of the warp in which the instruction just executed has accessed the watched memory.
    fn accessing_lane(&self, watch: &Watch, block: u64) -> Option<usize> {
        let (watched_block, first) = self.clusters.owner(watch.block, watch.range.start.0)?;
        let end = first + watch.range.end.0.saturating_sub(watch.range.start.0);
        let is_wanted =
            |kind| watch.reads && kind != AccessKind::Write || watch.writes && kind != AccessKind::Read;
        let mut accesses = self.effects.accesses.iter().flatten().filter(|access| is_wanted(access.kind));
        accesses.find_map(|access| {
            each(access.lanes).find(|&slot| {
                let Some((owner, start)) = self.clusters.owner(block, access.addresses.get(slot)) else {
                    return false;
                };
                (owner == watched_block || is_global(watch))
                    && start < end
                    && first < start + u64::from(access.size)
            })
        })
    }

    /// The first lane in which the instruction just executed has read the watched memory through a texture.
    fn sampling_lane(&self, watch: &Watch) -> Option<usize> {
        if !watch.reads {
            return None;
        }
        let mut texels = self.effects.texels.iter();
        let texel =
            texels.find(|it| it.bytes.start < watch.range.end.0 && watch.range.start.0 < it.bytes.end)?;
        Some(texel.lane)
    }

    /// `None` unless the watch is for writes to a variable that lives in a register.
    fn watched_register(&self, index: usize, watch: &Watch) -> Option<WatchedRegister> {
        if !watch.writes || window::of(watch.range.start.0) != window::REGISTERS {
            return None;
        }
        let thread = (watch.range.start.0 - window::REGISTERS) / window::REGISTER_BYTES;
        let lane = LaneId { block: watch.block, thread: thread as u32 };
        let contents = self.register_contents(watch)?;
        Some(WatchedRegister { watch: index, lane, contents, is_result: self.is_next_result(lane, watch) })
    }

    fn register_contents(&self, watch: &Watch) -> Option<Vec<u8>> {
        let len = watch.range.end.0.saturating_sub(watch.range.start.0).min(MOST_REGISTER_BYTES);
        let mut bytes = vec![0; len as usize];
        if self.read(watch.block, watch.range.start, &mut bytes) < bytes.len() {
            return None;
        }
        Some(bytes)
    }

    /// Whether the next instruction is of the lane's warp, and has the watched register among its results.
    fn is_next_result(&self, lane: LaneId, watch: &Watch) -> bool {
        let Some((_, warp, path)) = self.issue() else { return false };
        if warp.thread as usize / self.width() != lane.thread as usize / self.width() {
            return false;
        }
        self.program.meanings().instructions[path.pc as usize].results.iter().any(|&result| {
            let written = crate::flow::rows(lane.thread, path.frame, result);
            written.start < watch.range.end.0 && watch.range.start.0 < written.end
        })
    }
}
