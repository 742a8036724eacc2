//! Follows what orders one thread's accesses before another's: barriers, meetings of a warp, and flags.
//!
//! All times are steps of the launch. See docs/races.md.

use rewarp_api::check::Distance;

use super::cells::{SiteId, Stamp, Strength};
use super::executed::Executed;
use super::shadow::{BlockShadow, WarpShadow};
use crate::block::{Block, Opening};
use crate::{Program, each};

/// A thread that has exited takes part in every later meeting, and so all that it did is ordered by those.
const EXITED: u64 = u64::MAX;

/// Steps before which whatever any thread of the grid did is ordered for a warp, since it has seen a later flag.
#[derive(Clone, Copy, Default)]
pub struct Horizons {
    /// The flag was set after a fence.
    pub all: u64,
    /// For reads, which need no fence: their values are in hand when a flag is set after them.
    pub reads: u64,
    /// The flag was set in a wave's own block. Whether a fence for the block came first, only the source can tell.
    pub unfenced: u64,
    /// What a wave's next fence makes of `all`. Machine code may show only the reader's fence.
    pub after_fence: u64,
}

impl Horizons {
    fn join(self, other: Horizons) -> Horizons {
        Horizons {
            all: self.all.max(other.all),
            reads: self.reads.max(other.reads),
            unfenced: self.unfenced.max(other.unfenced),
            after_fence: self.after_fence.max(other.after_fence),
        }
    }
}

/// When a warp last synchronised in each way.
pub struct Clock<const W: usize> {
    /// When each lane last met others of the warp, in a way that orders writes too.
    met: [u64; W],
    /// When it last did in any way, as in a shuffle. What it had read by then is in hand.
    exchanged: [u64; W],
    /// When the warp last executed a fence.
    fenced: u64,
    /// When the warp last passed a barrier.
    pub passed: u64,
    pub horizons: Horizons,
}

impl<const W: usize> Default for Clock<W> {
    fn default() -> Self {
        Clock { met: [0; W], exchanged: [0; W], fenced: 0, passed: 0, horizons: Horizons::default() }
    }
}

/// The warp that makes an access. Threads are counted as in [`Stamp::thread`].
#[derive(Clone, Copy)]
pub struct Accessor {
    /// That of lane 0, for a whole word.
    stamp: Stamp,
    pub warp: usize,
    pub block_start: u32,
    block_threads: u32,
}

impl Accessor {
    #[inline(always)]
    pub fn new<P: Program<W>, const W: usize>(
        instruction: &Executed<'_, P, W>,
        site: SiteId,
        strength: Strength,
    ) -> Self {
        let thread = instruction.thread(0) as u32;
        Accessor {
            stamp: Stamp::new(instruction.at.step, thread, site, strength),
            warp: instruction.at.warp,
            block_start: thread.wrapping_sub(instruction.thread_in_block(0)),
            block_threads: instruction.grid.launch.block.count() as u32,
        }
    }

    #[inline(always)]
    pub fn stamp_of(self, lane: usize) -> Stamp {
        self.stamp.moved_by(lane as u32)
    }

    /// The index in this block of the thread that made an access, if it is of this block.
    #[inline(always)]
    pub fn thread_in_block(self, access: Stamp) -> Option<usize> {
        let thread = access.thread.wrapping_sub(self.block_start);
        if thread < self.block_threads { Some(thread as usize) } else { None }
    }

    pub fn distance<const W: usize>(self, access: Stamp) -> Distance {
        match self.thread_in_block(access) {
            Some(thread) if thread / W == self.warp => Distance::SameWarp,
            Some(_) => Distance::SameBlock,
            None => Distance::OtherBlock,
        }
    }

    /// Whether `lane` has exchanged values with the thread that made the read `earlier`, since then.
    #[inline(always)]
    pub fn has_exchanged<const W: usize>(self, warps: &[WarpShadow<W>], lane: usize, earlier: Stamp) -> bool {
        let exchanged = &warps[self.warp].clock.exchanged;
        self.thread_in_block(earlier).is_some_and(|other| {
            other / W == self.warp && earlier.step() < exchanged[lane].min(exchanged[other % W])
        })
    }

    /// Whether the access `earlier` is known to come before whatever `lane` does now.
    #[inline(always)]
    pub fn follows<const W: usize>(self, warps: &[WarpShadow<W>], lane: usize, earlier: Stamp) -> bool {
        let own = &warps[self.warp].clock;
        let step = earlier.step();
        if step < own.horizons.all {
            return true;
        }
        let Some(other) = self.thread_in_block(earlier) else { return false };
        if other == self.warp * W + lane {
            return true;
        }
        if step < own.passed && step < warps[other / W].clock.passed {
            return true;
        }
        other / W == self.warp && step < own.met[lane] && step < own.met[other % W]
    }
}

impl<const W: usize> BlockShadow<W> {
    /// Moves the clocks on, after an instruction.
    #[inline(always)]
    pub(super) fn follow_synchronisation<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        block: &Block<W>,
    ) {
        let at = instruction.at;
        let clock = &mut self.warps[at.warp].clock;
        if P::WAVE.is_some() {
            if instruction.meaning.meets {
                clock.met = [at.step; W];
            }
            if instruction.meaning.releases {
                clock.horizons.all = clock.horizons.all.max(clock.horizons.after_fence);
            }
        } else if instruction.grid.program.code().sites[at.pc as usize].meets {
            for lane in each(instruction.grid.effects.met | instruction.lanes) {
                clock.exchanged[lane] = at.step;
                clock.met[lane] =
                    if instruction.meaning.meets { at.step } else { clock.met[lane].max(clock.fenced) };
            }
        } else if instruction.meaning.releases {
            clock.fenced = at.step;
        }
        let live = block.warps[at.warp].live;
        for lane in each(at.present & !live) {
            clock.met[lane] = EXITED;
            clock.exchanged[lane] = EXITED;
        }
        if live == 0 {
            clock.passed = EXITED;
        }
        for &opening in &block.opened {
            self.pass_barrier(opening, at.step, block, instruction.grid.clusters.are_joined());
        }
    }

    /// What any of the barrier's warps had seen, all of them now have.
    fn pass_barrier(&mut self, opening: Opening, step: u64, block: &Block<W>, has_mates: bool) {
        let seen = each(opening.warps).map(|warp| self.warps[warp].clock.horizons);
        let seen = seen.fold(Horizons::default(), Horizons::join);
        for warp in each(opening.warps) {
            let clock = &mut self.warps[warp].clock;
            clock.horizons = seen;
            clock.passed = clock.passed.max(step);
        }
        if opening.barrier == 0 {
            self.barrier = None;
        }
        let held_all = block.live & !opening.warps == 0;
        // The cluster's other blocks may still race with what this one has read.
        if held_all && !has_mates {
            self.settled = step;
            self.postponed.clear();
        }
    }
}
