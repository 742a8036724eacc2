//! Runs blocks on all cores, with the results and the step numbers of the canonical schedule.
//!
//! Each core takes a run of blocks and its own copy of memory. Runs are then accepted in order, for as long as none
//! has touched what an earlier one wrote. Whatever is not accepted runs again, on one core.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::footprint::Footprint;
use crate::stretch::Filter;
use crate::{Grid, Program};

/// The fewest steps that are worth a thread, and the steps that a run aims at.
pub(crate) const LEAST_STEPS: u64 = 1 << 16;
const RUN_STEPS: u64 = 1 << 20;

/// Counting them reads several files.
static CORES: LazyLock<u64> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |it| it.get() as u64));

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Runs some whole blocks, up to step `until` at most, if one is just about to begin. Returns whether it did.
    pub(crate) fn run_on_all_cores(&mut self, until: u64, interrupt: Option<&AtomicBool>) -> bool {
        let Some(next) = self.sole_fresh_block().filter(|&next| next > 0 && P::TELLS_ORDER) else {
            return false;
        };
        let (each, left) = (self.step.div_ceil(next), self.launch.grid.count() - next);
        let affordable = left.min((until - self.step) / each);
        let cores = *CORES;
        let cores = cores.min(affordable).min(affordable.saturating_mul(each) / LEAST_STEPS);
        // Until a try succeeds, the next one waits longer and longer.
        self.next_try = self.step.saturating_mul(4);
        if cores < 2 {
            self.next_try = self.next_try.min(until);
            return false;
        }
        let length = RUN_STEPS.div_ceil(each).min(affordable / cores);
        // Neighbouring blocks often write parts of the same rows, so runs end at round numbers of blocks.
        let (width, most) = (u64::from(self.launch.grid.x), length.div_ceil(4));
        let round = if width <= most { width } else { 1 << most.ilog2() };
        let edge = |core: u64| match next + core * length {
            block if core == 0 || block == next + left => block,
            block => block / round * round,
        };
        let (start, abandoned) = (&*self, AtomicBool::new(false));
        let stops =
            || [Some(&abandoned), interrupt].iter().flatten().any(|flag| flag.load(Ordering::Relaxed));
        let run = |core: u64| {
            let result = start.part(edge(core)..edge(core + 1)).finish_apart(until, stops);
            abandoned.fetch_or(core == 0 && result.is_none(), Ordering::Relaxed);
            result
        };
        let runs: Vec<_> = std::thread::scope(|scope| {
            let spawn = |core| std::thread::Builder::new().spawn_scoped(scope, move || run(core));
            let others: Vec<_> = (1..cores).map(spawn).collect();
            let own = run(0);
            [own].into_iter().chain(others.into_iter().map(|other| other.ok()?.join().ok()?)).collect()
        });
        let (base, mut earlier, mut accepted) = (self.step, Footprint::default(), 0);
        for (run, footprint) in runs.into_iter().map_while(|run| run) {
            if footprint.depends_on(&earlier) || run.step - base > until - self.step {
                break;
            }
            footprint.apply(&*self.program, &run.global, &mut self.global, &mut earlier);
            (self.step, accepted) = (self.step + (run.step - base), accepted + 1);
        }
        if accepted == cores {
            self.next_try = self.step;
        }
        self.restart_at(edge(accepted));
        accepted > 0
    }

    /// `None` unless the blocks end one after another, with no fault and no regard for other blocks.
    fn finish_apart(mut self, until: u64, stops: impl Fn() -> bool) -> Option<(Self, Footprint)> {
        self.effects.footprint = Some(Box::default());
        while !self.blocks.is_empty() {
            self.advance(LEAST_STEPS, &Filter::NONE).ok()?;
            let is_ordered = self.effects.footprint.as_ref().is_some_and(|it| it.is_ordered);
            if is_ordered || self.step > until || stops() {
                return None;
            }
        }
        self.effects.footprint.take()?.finish().map(|footprint| (self, footprint))
    }
}
