//! The canonical schedule: whose turn it is.
//!
//! Blocks start in index order. A block's warps take turns, each until it waits or ends. Only at a
//! jump can a path, a warp or a block lose its turn, and only once it has used up its share.
//! A shuffled launch draws its order and its turns from a seed. Where a run is stopped has no effect on any of this.
//!
//! Three shortcuts apply these rules to their own simple cases, so a new rule must reach them too:
//! `Block::pass_turn_at_barrier`, `Grid::sweep`, and the loops of `Region::run`.

use rewarp_schema::device::Schedule;

use super::{Shared, unshared};
use crate::block::Block;
use crate::{Grid, Program};

/// After this many steps, a block gives way to the next at the end of a round of its warps.
const BLOCK_TURN: u64 = 1 << 22;
/// How many threads may be under way when blocks wait for each other, and how many blocks otherwise.
const RESIDENT_THREADS: u64 = 1 << 18;
const RESIDENT_BUSY_BLOCKS: usize = 16;

impl<P: Program<W>, const W: usize> Grid<P, W> {
    #[inline(always)]
    pub(super) fn begin_turn(&mut self) {
        self.warp_turn_start = self.step;
        self.effects.polls = 0;
        if let Some(shuffle) = &mut self.shuffle {
            self.cut = self.step + shuffle.turn();
        }
    }

    /// Ends the current warp's turn, and chooses the next warp or block. `yielded` says that the warp gave way in a
    /// loop.
    #[inline(always)]
    pub(super) fn next_warp(&mut self, yielded: bool) {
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
            let may_wait = polling || self.may_await_neighbour();
            let has_room =
                self.blocks.len() < RESIDENT_BUSY_BLOCKS || may_wait && threads <= RESIDENT_THREADS;
            self.effects.depend_on_order();
            self.current += 1;
            self.next_block(if has_room { Some(Shared::default()) } else { None });
        } else if round_is_over && yielded && self.clusters.are_joined() {
            self.pass_turn_in_cluster();
        }
    }

    /// In a shuffled launch, any block may be waiting for one of lower index that has not started, and its turns
    /// are too short to tell.
    fn may_await_neighbour(&self) -> bool {
        self.shuffle.is_some_and(|shuffle| shuffle.is_within_group())
            && self.launch.schedule != Schedule::Format1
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
    pub(super) fn next_block(&mut self, storage: Option<Shared<Block<W>>>) {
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
        fresh.start(
            index,
            kernel,
            self.launch.block.count() as usize,
            self.program.width(),
            self.shared_bytes,
            self.is_lossy,
        );
        fresh.dispatch(&*self.program, self.kernel, &self.launch);
        if let Some(shuffle) = &mut self.shuffle {
            fresh.current = shuffle.below(fresh.warps.len() as u64) as usize;
        }
        self.current = self.blocks.partition_point(|other| other.index < index);
        self.blocks.insert(self.current, block);
    }
}
