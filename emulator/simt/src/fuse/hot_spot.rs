//! Decides when to compile: counts an instruction's visits, and the failures of the regions that begin at it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16};
use std::sync::{LazyLock, OnceLock};

use super::outline::{Limits, Outline};
use super::run::Region;
use super::{Mode, emit};
use crate::{Pc, Program, has_vector_units};

/// Compiling a region costs about as much as interpreting it this often.
const USUAL_WARM_UP: u16 = 500;
/// A region is compiled again if it fails so often in so many runs.
const MAX_FAILURES: u16 = 16;
const RUNS_TO_JUDGE: u16 = 512;
/// How often a region may be compiled. The last time, it makes no guesses.
const VERSIONS: usize = 12;
const VARIANTS: usize = 7;
const MAX_STEPS: u64 = 400;
/// No more is compiled of a program that has so much machine code. This bounds the time too, so a refusal counts as code.
const MAX_BYTES: usize = 64 << 20;
const REFUSAL_BYTES: usize = 1 << 20;
const HOST_PAGE: usize = 4096;

/// How often an instruction is interpreted before it is compiled. With `u16::MAX`, none is.
static WARM_UP: LazyLock<u16> = LazyLock::new(|| {
    std::env::var("REWARP_WARM_UP").ok().and_then(|visits| visits.parse().ok()).unwrap_or(USUAL_WARM_UP)
});

/// Whether anything is ever compiled.
pub(crate) fn is_enabled() -> bool {
    *WARM_UP != u16::MAX && has_vector_units()
}

/// One of the regions that may begin at an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Variant {
    pub mode: Mode,
    /// All lanes of the warp execute.
    pub is_full: bool,
    /// It also gives a warp its first registers.
    pub is_entry: bool,
}

impl Variant {
    pub const ENTRY: Variant = Variant { mode: Mode::Lossy, is_full: true, is_entry: true };

    #[inline(always)]
    fn index(self) -> usize {
        if self.is_entry { VARIANTS - 1 } else { 2 * self.mode as usize + usize::from(self.is_full) }
    }
}

/// A variant's regions. Another core may still be running an old one, so all are kept.
#[derive(Default)]
struct Versions {
    current: AtomicU8,
    regions: [OnceLock<Box<Region>>; VERSIONS],
}

/// What is known of an instruction from running it. Cores may lose each other's counts, which changes only the speed.
#[derive(Default)]
pub(crate) struct HotSpot {
    visits: AtomicU16,
    /// A bit for each variant that is left to the interpreter.
    interpreted: AtomicU8,
    /// How many of its forms have failed. See `outline.rs`.
    pub(super) doubt: AtomicU8,
    variants: OnceLock<Box<[Versions; VARIANTS]>>,
}

/// How a region has fared lately.
#[derive(Default)]
pub(super) struct Record {
    runs: AtomicU16,
    failures: AtomicU16,
}

impl Record {
    /// The count stops where it no longer matters, so that cores do not write to it for ever.
    #[inline(always)]
    pub fn count_run(&self) {
        let runs = self.runs.load(Relaxed);
        if runs < RUNS_TO_JUDGE {
            self.runs.store(runs + 1, Relaxed);
        }
    }

    /// Returns whether the region fails too often.
    pub fn count_failure(&self) -> bool {
        if self.failures.fetch_add(1, Relaxed) < MAX_FAILURES {
            return false;
        }
        self.failures.store(0, Relaxed);
        self.runs.swap(0, Relaxed) < RUNS_TO_JUDGE
    }
}

impl HotSpot {
    /// The region that begins here, if there is one yet.
    #[inline(always)]
    pub fn region(&self, variant: Variant) -> Option<&Region> {
        let versions = &self.variants.get()?[variant.index()];
        Some(versions.regions.get(usize::from(versions.current.load(Relaxed)))?.get()?)
    }

    /// Counts a visit of the instruction at `pc`, which this belongs to. `room` is how many steps may be taken.
    #[inline(always)]
    pub fn visit<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        pc: Pc,
        variant: Variant,
        room: u64,
    ) -> Option<&Region> {
        if self.interpreted.load(Relaxed) >> variant.index() & 1 != 0 {
            return None;
        }
        match self.region(variant) {
            None => self.warm_up(program, pc, variant, room),
            region => region,
        }
    }

    #[cold]
    #[inline(never)]
    fn warm_up<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        pc: Pc,
        variant: Variant,
        room: u64,
    ) -> Option<&Region> {
        let visits = self.visits.load(Relaxed);
        if visits < *WARM_UP {
            self.visits.store(visits + 1, Relaxed);
            return None;
        }
        // An observer gives the same room at each visit.
        let max_steps = if variant.mode == Mode::Observed { room.min(MAX_STEPS) } else { MAX_STEPS };
        let version = self.variants.get().map_or(0, |all| all[variant.index()].current.load(Relaxed));
        let limits =
            Limits { max_steps, may_guess: usize::from(version) + 1 < VERSIONS, may_interpret: true };
        let may_compile = usize::from(version) < VERSIONS && is_enabled();
        let region = if may_compile { compile(program, pc, variant, limits) } else { None };
        let Some(region) = region else {
            self.interpreted.fetch_or(1 << variant.index(), Relaxed);
            return None;
        };
        let versions = &self.variants.get_or_init(Box::default)[variant.index()];
        Some(versions.regions[usize::from(version)].get_or_init(|| Box::new(Region { version, ..region })))
    }

    /// Has the next visit compile the region again.
    pub(super) fn retire(&self, region: &Region) {
        if let Some(variants) = self.variants.get() {
            variants[region.variant.index()].current.fetch_max(region.version + 1, Relaxed);
            self.visits.store(*WARM_UP, Relaxed);
        }
    }
}

fn compile<P: Program<W>, const W: usize>(
    program: &P,
    start: Pc,
    variant: Variant,
    limits: Limits,
) -> Option<Region> {
    let code = program.code();
    if code.compiled_bytes.load(Relaxed) >= MAX_BYTES {
        return None;
    }
    let mut outline = Outline::new(program, start, variant, limits)?;
    if outline.is_mostly_interpreted() {
        outline = Outline::new(program, start, variant, Limits { may_interpret: false, ..limits })?;
    }
    // The rest of the region has been visited as often, and need not begin regions of its own.
    for step in &outline.steps {
        code.sites[step.pc as usize].hot_spot.visits.store(0, Relaxed);
    }
    let steps = outline.steps.len();
    match emit::region(outline, W as u32) {
        Ok(region) => {
            tracing::trace!(start, steps, ?variant, "a region is compiled");
            code.compiled_bytes.fetch_add(region.code.len().next_multiple_of(HOST_PAGE), Relaxed);
            Some(region)
        }
        Err(error) => {
            tracing::debug!(start, steps, error = error.0, "this region stays interpreted");
            code.compiled_bytes.fetch_add(REFUSAL_BYTES, Relaxed);
            None
        }
    }
}
