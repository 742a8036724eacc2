//! Runs blocks on all cores, with the results and the step numbers of the canonical schedule.
//!
//! Each core takes a run of blocks and its own copy of memory. Runs are then accepted in order, for as long as none
//! has touched what an earlier one wrote. Whatever is not accepted runs again, on one core.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rewarp_api::PAGE_SIZE;
use rewarp_schema::DeviceAddr;
use rustc_hash::FxHashMap;

use crate::stretch::Filter;
use crate::{AccessKind, Grid, Program};

/// The fewest steps that are worth a thread, and the steps that a run aims at.
pub(crate) const LEAST_STEPS: u64 = 1 << 16;
const RUN_STEPS: u64 = 1 << 20;

/// Counting them reads several files.
static CORES: LazyLock<u64> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |it| it.get() as u64));

/// What a run of blocks has done to global memory.
#[derive(Clone, Default)]
pub(crate) struct Footprint {
    pages: FxHashMap<u64, Spans>,
    /// Pages that were accessed lately, which are yet to be added to the others.
    recent: [Option<(u64, Spans)>; 32],
    /// It did something else whose outcome depends on the blocks before it.
    pub is_ordered: bool,
}

/// In one page: a span around the bytes that were accessed, and one around those that were written.
type Spans = [Range<u16>; 2];

#[inline(always)]
fn widen(span: &mut Range<u16>, other: &Range<u16>) {
    *span = span.start.min(other.start)..span.end.max(other.end);
}

impl Footprint {
    const NOTHING: Range<u16> = Range { start: u16::MAX, end: 0 };

    fn spans(&mut self, page: u64) -> &mut Spans {
        self.pages.entry(page).or_insert([Self::NOTHING; 2])
    }

    #[inline(always)]
    pub fn add(&mut self, address: u64, len: usize, kind: AccessKind) {
        let start = address as usize % PAGE_SIZE;
        self.is_ordered |= start + len > PAGE_SIZE;
        let (page, bytes) = (address - start as u64, start as u16..(start + len) as u16);
        let slot = (page.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize;
        if self.recent[slot].as_ref().is_none_or(|(held, _)| *held != page) {
            self.replace(slot, Some((page, [Self::NOTHING; 2])));
        }
        if let Some((_, [accessed, written])) = &mut self.recent[slot] {
            widen(accessed, &bytes);
            if kind != AccessKind::Read {
                widen(written, &bytes);
            }
        }
    }

    #[inline(never)]
    fn replace(&mut self, slot: usize, new: Option<(u64, Spans)>) {
        if let Some((page, old)) = std::mem::replace(&mut self.recent[slot], new) {
            self.spans(page).iter_mut().zip(&old).for_each(|(span, old)| widen(span, old));
        }
    }

    fn finish(mut self) -> Self {
        (0..self.recent.len()).for_each(|slot| self.replace(slot, None));
        self
    }

    fn written(&self, page: u64) -> Option<&Range<u16>> {
        self.pages.get(&page).map(|[_, written]| written).filter(|written| !written.is_empty())
    }

    fn depends_on(&self, earlier: &Footprint) -> bool {
        self.pages.iter().any(|(&page, [accessed, _])| {
            earlier.written(page).is_some_and(|it| it.start < accessed.end && accessed.start < it.end)
        })
    }
}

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
            self.take_writes(&run, &footprint, &mut earlier);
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
        self.effects.footprint.take().map(|footprint| (self, footprint.finish()))
    }

    fn take_writes(&mut self, run: &Self, footprint: &Footprint, earlier: &mut Footprint) {
        for (&page, [_, written]) in footprint.pages.iter().filter(|(_, [_, written])| !written.is_empty()) {
            let (at, bytes) = (DeviceAddr(page), usize::from(written.start)..usize::from(written.end));
            if earlier.written(page).is_none() {
                self.global.share_page(&run.global, at);
            } else if let (Ok(to), Ok(from)) = (self.global.page_mut(at), run.global.page(at)) {
                to[bytes.clone()].copy_from_slice(&from[bytes]);
            }
            widen(&mut earlier.spans(page)[1], written);
        }
    }
}
