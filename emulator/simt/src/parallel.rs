//! Runs blocks on all cores, with the results and the step numbers of the canonical schedule.
//!
//! Each core takes a share of the blocks and its own copy of memory. Shares are then accepted in order, for as long
//! as none has touched what an earlier one wrote. Whatever is not accepted runs again, on one core.
//!
//! A share sees none of the writes of the shares before it, so it may wait for ever, or loop on stale data. Giving
//! it up is always right, and so each has a budget of steps.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::footprint::Footprint;
use crate::{AccessKind, Grid, Program};

/// The fewest steps that are worth a thread.
pub(crate) const LEAST_STEPS: u64 = 1 << 16;
/// The steps that a share aims at.
const SHARE_STEPS: u64 = 1 << 20;
/// A share is given up once it has taken this many times the steps that were expected of it.
const BUDGET_FACTOR: u64 = 16;
/// After a try that fails, the next comes when the launch is this many times as old.
pub(crate) const BACKOFF_FACTOR: u64 = 4;

/// The number of cores. It is kept, since counting them reads several files.
static CORES: LazyLock<u64> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |it| it.get() as u64));

/// How the next blocks are divided.
struct Plan {
    /// The blocks of each core. They follow each other.
    shares: Vec<Range<u64>>,
    /// The step past which a share is given up.
    deadline: u64,
}

/// A share whose blocks have ended.
struct Finished<P, const W: usize> {
    grid: Grid<P, W>,
    footprint: Footprint,
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Runs some whole blocks, up to step `until` at most, if one is just about to begin. Returns whether it did.
    pub(crate) fn run_on_all_cores(&mut self, until: u64, interrupt: Option<&AtomicBool>) -> bool {
        let Some(next_block) = self.sole_fresh_block() else { return false };
        // The first block tells how long blocks take.
        if next_block == 0 || !P::TELLS_ORDER {
            return false;
        }
        self.next_try = self.step.saturating_mul(BACKOFF_FACTOR);
        let Some(plan) = self.plan(next_block, until) else {
            self.next_try = self.next_try.min(until);
            return false;
        };
        let results = self.run_shares(&plan, interrupt);
        let accepted = self.accept(results, until);
        match plan.shares.get(accepted) {
            Some(refused) => {
                tracing::debug!(kernel = self.launch.kernel, blocks = ?refused, "blocks run again on one core");
                self.restart_at(refused.start);
            }
            None => {
                self.next_try = self.step;
                self.restart_at(plan.shares[accepted - 1].end);
            }
        }
        accepted > 0
    }

    /// Divides the blocks from `next_block` on among the cores. Returns `None` if there is too little work for two.
    fn plan(&self, next_block: u64, until: u64) -> Option<Plan> {
        let block_steps = self.step.div_ceil(next_block);
        let end = self.launch.grid.count();
        let blocks = (end - next_block).min((until - self.step) / block_steps);
        let cores = CORES.min(blocks).min(blocks.saturating_mul(block_steps) / LEAST_STEPS);
        if cores < 2 {
            return None;
        }
        let length = SHARE_STEPS.div_ceil(block_steps).min(blocks / cores);

        // Neighbouring blocks often write parts of the same rows, so shares end at round numbers of blocks.
        let row = u64::from(self.launch.grid.x);
        let most_rounding = length.div_ceil(4);
        let unit = if row <= most_rounding { row } else { 1 << most_rounding.ilog2() };
        let edge = |core: u64| {
            let block = next_block + core * length;
            if core == 0 || block == end { block } else { block / unit * unit }
        };
        let budget = (length * block_steps).saturating_mul(BUDGET_FACTOR);
        Some(Plan {
            shares: (0..cores).map(|core| edge(core)..edge(core + 1)).collect(),
            deadline: until.min(self.step.saturating_add(budget)),
        })
    }

    /// Runs each share on a thread of its own. The result has `None` for each share that was given up.
    fn run_shares(&self, plan: &Plan, interrupt: Option<&AtomicBool>) -> Vec<Option<Finished<P, W>>> {
        let is_set = |flag: &AtomicBool| flag.load(Ordering::Relaxed);
        // No share can be accepted after one that has failed.
        let failed: Vec<_> = plan.shares.iter().map(|_| AtomicBool::new(false)).collect();
        let run = &|core: usize| {
            let must_stop = || failed[..core].iter().any(is_set) || interrupt.is_some_and(is_set);
            let result = self.part(plan.shares[core].clone()).finish_apart(plan.deadline, must_stop);
            failed[core].store(result.is_none(), Ordering::Relaxed);
            result
        };
        std::thread::scope(|scope| {
            let spawn = |core| std::thread::Builder::new().spawn_scoped(scope, move || run(core));
            let threads: Vec<_> = (1..plan.shares.len()).map(spawn).collect();
            let mut results = vec![run(0)];
            results.extend(threads.into_iter().map(|thread| thread.ok()?.join().ok()?));
            results
        })
    }

    /// Runs one share. Returns `None` unless its blocks end one after another by `deadline`, with no fault and without
    /// depending on other blocks.
    fn finish_apart(mut self, deadline: u64, must_stop: impl Fn() -> bool) -> Option<Finished<P, W>> {
        self.effects.footprint = Some(Box::default());
        self.global.note_reads();
        let is_ordered = |grid: &Self| grid.effects.footprint.as_ref().is_some_and(|it| it.is_ordered);
        self.run_blocks(u64::MAX, deadline, |grid| is_ordered(grid) || must_stop())?;
        let mut footprint = self.effects.footprint.take()?;
        for read in self.global.reads() {
            footprint.add(read.start, (read.end - read.start) as usize, AccessKind::Read);
        }
        Some(Finished { grid: self, footprint: footprint.finish()? })
    }

    /// Takes over the writes and the steps of as many shares as ran as they would have in order. Returns how many.
    fn accept(&mut self, results: Vec<Option<Finished<P, W>>>, until: u64) -> usize {
        let start = self.step;
        let mut earlier = Footprint::default();
        let mut accepted = 0;
        for Finished { grid, footprint } in results.into_iter().map_while(|result| result) {
            let steps = grid.step - start;
            if footprint.depends_on(&earlier) || steps > until - self.step {
                break;
            }
            footprint.apply(&*self.program, &grid.global, &mut self.global, &mut earlier);
            self.step += steps;
            accepted += 1;
        }
        accepted
    }
}
