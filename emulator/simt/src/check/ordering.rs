//! Follows what orders one thread's accesses before another's: barriers, meetings of a warp, and flags.
//!
//! All times are steps of the launch. See docs/races.md.

use rewarp_api::check::Distance;

use super::cells::{SiteId, Stamp, Strength};
use super::executed::Executed;
use super::flags::Heard;
use super::shadow::{BlockShadow, WarpShadow};
use crate::block::{Block, Opening};
use crate::warp::{GROUP_WARPS, NAMED_BARRIERS};
use crate::{Program, each};

/// A thread that has exited takes part in every later meeting, and so all that it did is ordered by those.
const EXITED: u64 = u64::MAX;

/// When a warp last synchronised in each way.
pub struct Clock<const W: usize> {
    /// When each lane last met others of the warp, in a way that orders writes too.
    met: [u64; W],
    /// When each lane last met others in any way, as in a shuffle. That orders only its earlier reads.
    exchanged: [u64; W],
    /// When the warp last executed a fence.
    fenced: u64,
    /// When the warp last passed a barrier.
    pub passed: u64,
    /// When it last waited for the products of its group of four, which orders only what they have read.
    pub grouped: u64,
    /// When its cluster's barrier last opened for it.
    pub cluster_passed: u64,
    /// The accesses of other threads that flags have shown to be over.
    pub heard: Heard,
    /// What a wave's next fence adds to `heard`. Machine code may show only the reader's fence.
    pub unfenced: Heard,
    /// When the latest flag that it has looked at was set.
    pub latest_flag: u64,
    /// Like `latest_flag`, for a wave and only for flags that its own block has set. Only the source can tell whether a
    /// fence for the block came before such a flag.
    pub flag_in_block: u64,
}

impl<const W: usize> Default for Clock<W> {
    fn default() -> Self {
        Clock {
            met: [0; W],
            exchanged: [0; W],
            fenced: 0,
            passed: 0,
            grouped: 0,
            cluster_passed: 0,
            heard: Heard::default(),
            unfenced: Heard::default(),
            latest_flag: 0,
            flag_in_block: 0,
        }
    }
}

/// The warp that makes an access. Threads are counted as in [`Stamp::thread`].
#[derive(Clone, Copy)]
pub struct Accessor {
    /// The stamp of lane 0, for a whole word.
    stamp: Stamp,
    pub warp: usize,
    pub block_start: u32,
    block_threads: u32,
    /// The logarithm of a warp's width.
    lane_bits: u32,
}

/// Where a thread is in its block.
#[derive(Clone, Copy)]
pub struct Seat {
    warp: usize,
    lane: usize,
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
            lane_bits: instruction.grid.width().ilog2(),
        }
    }

    #[inline(always)]
    pub fn stamp_of(self, lane: usize) -> Stamp {
        self.stamp.moved_by(lane as u32)
    }

    /// The warp and the lane of the thread that made an access, if it is of this block.
    #[inline(always)]
    pub fn seat_of(self, access: Stamp) -> Option<Seat> {
        let thread = access.thread.wrapping_sub(self.block_start);
        if thread >= self.block_threads {
            return None;
        }
        let warp = thread >> self.lane_bits;
        Some(Seat { warp: warp as usize, lane: (thread - (warp << self.lane_bits)) as usize })
    }

    pub fn distance(self, access: Stamp) -> Distance {
        match self.seat_of(access) {
            Some(other) if other.warp == self.warp => Distance::SameWarp,
            Some(_) => Distance::SameBlock,
            None => Distance::OtherBlock,
        }
    }

    /// Whether the read `earlier` is over: `lane` has exchanged values with its thread, or waited for its products.
    #[inline(always)]
    pub fn has_seen_end<const W: usize>(self, warps: &[WarpShadow<W>], lane: usize, earlier: Stamp) -> bool {
        let own = &warps[self.warp].clock;
        let Some(other) = self.seat_of(earlier) else { return false };
        let has_exchanged =
            other.warp == self.warp && earlier.step() < own.exchanged[lane].min(own.exchanged[other.lane]);
        has_exchanged || other.warp / GROUP_WARPS == self.warp / GROUP_WARPS && earlier.step() < own.grouped
    }

    /// Whether the access `earlier` is known to come before whatever `lane` does now.
    #[inline(always)]
    pub fn follows<const W: usize>(self, warps: &[WarpShadow<W>], lane: usize, earlier: Stamp) -> bool {
        let own = &warps[self.warp].clock;
        let step = earlier.step();
        let Some(other) = self.seat_of(earlier) else { return own.heard.covers(earlier) };
        if other.warp == self.warp && other.lane == lane {
            return true;
        }
        if step < own.passed && step < warps[other.warp].clock.passed {
            return true;
        }
        other.warp == self.warp && step < own.met[lane] && step < own.met[other.lane]
            || own.heard.covers(earlier)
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
                clock.heard.join(&std::mem::take(&mut clock.unfenced));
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
            if usize::from(opening.barrier) < NAMED_BARRIERS {
                self.pass_barrier(opening, at.step, block, instruction.grid.clusters.are_joined());
            } else {
                for warp in each(opening.warps) {
                    self.warps[warp].clock.grouped = at.step;
                }
            }
        }
    }

    /// Follows the opening of a barrier. What any of its warps had heard, all of them now have.
    fn pass_barrier(&mut self, opening: Opening, step: u64, block: &Block<W>, has_mates: bool) {
        let mut heard = Heard::default();
        let mut unfenced = Heard::default();
        let mut latest_flag = 0;
        let mut flag_in_block = 0;
        for warp in each(opening.warps) {
            let clock = &self.warps[warp].clock;
            heard.join(&clock.heard);
            unfenced.join(&clock.unfenced);
            latest_flag = clock.latest_flag.max(latest_flag);
            flag_in_block = clock.flag_in_block.max(flag_in_block);
        }
        for warp in each(opening.warps) {
            let clock = &mut self.warps[warp].clock;
            clock.heard = heard.clone();
            clock.unfenced = unfenced.clone();
            clock.latest_flag = latest_flag;
            clock.flag_in_block = flag_in_block;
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
