//! Checks accesses to the shared memory of a cluster's other blocks.
//!
//! The accessing block borrows the other's cells, and the access is then checked as one to its own memory.

use super::Checker;
use super::executed::Executed;
use super::meaning::Data;
use super::shadow::BlockShadow;
use crate::lanes::lanes_where;
use crate::{Access, Addresses, Program, each, window};

impl<const W: usize> BlockShadow<W> {
    fn swap_memory(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.shared, &mut other.shared);
        std::mem::swap(&mut self.unfinished, &mut other.unfinished);
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Takes the lanes of an access a block at a time.
    #[inline(never)]
    pub(super) fn examine_in_cluster<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        data: Data<'_>,
    ) {
        let grid = instruction.grid;
        let own = instruction.at.block;
        let owner_of = |lane: usize| {
            grid.clusters.owner(own, access.addresses.get(lane)).map_or(own, |(block, _)| block)
        };
        let addresses = Addresses::from_fn(|lane| match access.addresses.get(lane) {
            address if window::of(address) == window::SHARED => window::without_rank(address),
            address => address,
        });
        let mut left = access.lanes;
        while let Some(lane) = each(left).next() {
            let owner = owner_of(lane);
            let lanes = lanes_where(left, |other| owner_of(other) == owner);
            left &= !lanes;
            let part = Access { lanes, addresses, ..access.clone() };
            if owner == own {
                self.examine_access(instruction, shadow, &part, data);
                continue;
            }
            let mut other = self.waiting.remove(&owner).unwrap_or_else(|| BlockShadow::new(grid));
            shadow.swap_memory(&mut other);
            self.memory_owner = Some(owner);
            self.examine_access(instruction, shadow, &part, data);
            self.memory_owner = None;
            shadow.swap_memory(&mut other);
            self.waiting.insert(owner, other);
        }
    }
}
