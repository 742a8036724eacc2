//! Clusters: blocks that are under way together, share a barrier, and reach each other's shared memory.
//!
//! A launch without them has clusters of one block.

use std::ops::Range;

use rewarp_schema::Dim3;
use triomphe::Arc as Shared;

use crate::block::Block;
use crate::warp::{CLUSTER_BARRIER, State};
use crate::{Context, Grid, Mask, Program, window};

/// No GPU has larger ones.
pub(crate) const MAX_BLOCKS: u64 = 16;
const ONE_BLOCK: Dim3 = Dim3 { x: 1, y: 1, z: 1 };

/// How a grid is cut into clusters.
#[derive(Clone, Copy)]
pub struct Clusters {
    grid: Dim3,
    /// How many blocks a cluster has along each axis.
    pub size: Dim3,
    /// Whether the kernel or its launch asked for clusters.
    pub is_explicit: bool,
}

impl Clusters {
    /// Returns `None` unless the grid is made of whole clusters of the size that was `asked` for.
    pub(crate) fn new(grid: Dim3, asked: Option<Dim3>) -> Option<Self> {
        let size = asked.unwrap_or(ONE_BLOCK);
        let is_whole = grid.x.checked_rem(size.x)? == 0
            && grid.y.checked_rem(size.y)? == 0
            && grid.z.checked_rem(size.z)? == 0;
        if is_whole { Some(Clusters { grid, size, is_explicit: asked.is_some() }) } else { None }
    }

    /// Whether a cluster has more than one block.
    #[inline(always)]
    pub fn are_joined(&self) -> bool {
        self.size != ONE_BLOCK
    }

    /// How many clusters the grid has along each axis.
    pub fn counts(&self) -> Dim3 {
        Dim3 { x: self.grid.x / self.size.x, y: self.grid.y / self.size.y, z: self.grid.z / self.size.z }
    }

    /// The index of a block's cluster.
    pub fn cluster_of(&self, block: u64) -> u64 {
        let at = self.grid.point_at(block);
        let cluster = Dim3 { x: at.x / self.size.x, y: at.y / self.size.y, z: at.z / self.size.z };
        self.counts().index_of(cluster).unwrap_or(u64::MAX)
    }

    /// A block's index in its cluster.
    pub fn rank_of(&self, block: u64) -> u64 {
        let at = self.grid.point_at(block);
        let within = Dim3 { x: at.x % self.size.x, y: at.y % self.size.y, z: at.z % self.size.z };
        self.size.index_of(within).unwrap_or(0)
    }

    /// The offset by which a cluster's blocks reach the same place in the shared memory of the block of this rank.
    pub fn map(&self, offset: u32, rank: u32) -> u32 {
        if !self.are_joined() && rank == 0 { offset } else { window::with_rank(offset, rank) }
    }

    /// The index in the grid of the block that has this rank in this cluster.
    pub(crate) fn member(&self, cluster: u64, rank: u64) -> u64 {
        if !self.are_joined() {
            return cluster;
        }
        let corner = self.counts().point_at(cluster);
        let within = self.size.point_at(rank);
        let at = Dim3 {
            x: corner.x * self.size.x + within.x,
            y: corner.y * self.size.y + within.y,
            z: corner.z * self.size.z + within.z,
        };
        self.grid.index_of(at).unwrap_or(u64::MAX)
    }

    /// The block whose shared memory `block` means by an address, and that block's own address for the same byte.
    pub(crate) fn owner(&self, block: u64, address: u64) -> Option<(u64, u64)> {
        let Some(rank) = window::rank_of(address) else { return Some((block, address)) };
        if u64::from(rank) >= self.size.count() {
            return None;
        }
        Some((self.member(self.cluster_of(block), rank.into()), window::without_rank(address)))
    }
}

/// The blocks under way besides the one that runs.
pub(crate) struct Peers<'a, const W: usize> {
    pub before: &'a mut [Shared<Block<W>>],
    pub after: &'a mut [Shared<Block<W>>],
}

impl<const W: usize> Peers<'_, W> {
    fn get(&self, index: u64) -> Option<&Block<W>> {
        self.before.iter().chain(&*self.after).find(|it| it.index == index).map(|it| &**it)
    }

    pub fn get_mut(&mut self, index: u64) -> Option<&mut Block<W>> {
        self.before.iter_mut().chain(&mut *self.after).find(|it| it.index == index).map(Shared::make_mut)
    }
}

fn bytes_at(address: u64, len: usize) -> Range<usize> {
    let start = address as u32 as usize;
    start..start + len
}

impl<const W: usize> Context<'_, W> {
    /// The shared memory at an address, which may be another block's.
    #[inline]
    pub(crate) fn shared_at(&self, address: u64, len: usize) -> Option<&[u8]> {
        let (owner, address) = self.clusters.owner(self.block, address)?;
        let memory = if owner == self.block { &*self.shared } else { &self.peers.get(owner)?.shared };
        memory.get(bytes_at(address, len))
    }

    #[inline]
    pub(crate) fn shared_at_mut(&mut self, address: u64, len: usize) -> Option<&mut [u8]> {
        let (owner, address) = self.clusters.owner(self.block, address)?;
        let memory =
            if owner == self.block { &mut *self.shared } else { &mut self.peers.get_mut(owner)?.shared };
        memory.get_mut(bytes_at(address, len))
    }

    /// Completes a sentence about an access to shared memory that is not there.
    pub(crate) fn shared_problem(&self, address: u64) -> &'static str {
        match self.clusters.owner(self.block, address) {
            Some((owner, _)) if owner != self.block && self.peers.get(owner).is_none() => {
                "is in the shared memory of a block of the cluster that has ended"
            }
            Some((owner, _)) if owner != self.block => "is outside the other block's shared memory",
            None if self.clusters.are_joined() => "is outside the cluster's shared memory",
            _ => "is outside the block's shared memory",
        }
    }
}

impl<const W: usize> Block<W> {
    /// Holds those of the current warp's `lanes` whose last arrival at the cluster's barrier has not opened it.
    pub(crate) fn wait_for_cluster(&mut self, lanes: Mask) {
        let warp = &mut self.warps[self.current];
        let early = lanes & warp.arrived[CLUSTER_BARRIER];
        if early == 0 {
            warp.cluster_passed = self.cluster_opened;
        } else {
            warp.split(early).state = State::Barrier(CLUSTER_BARRIER as u8);
        }
    }

    fn is_at_cluster_barrier(&self) -> bool {
        self.warps.iter().all(|warp| warp.live & !warp.arrived[CLUSTER_BARRIER] == 0)
    }

    fn open_cluster_barrier<P: Program<W>>(&mut self, program: &P, step: u64) {
        self.cluster_opened = step;
        for warp in &mut self.warps {
            warp.arrived[CLUSTER_BARRIER] = 0;
            for path in warp.paths.iter_mut().filter(|it| it.state == State::Barrier(CLUSTER_BARRIER as u8)) {
                path.state = State::Ready;
                warp.cluster_passed = step;
            }
        }
        if self.is_stalled {
            self.is_stalled = !self.next_warp(program);
        }
    }
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Where the blocks of the current block's cluster are among those under way.
    pub(crate) fn mates(&self) -> Vec<usize> {
        let cluster = self.clusters.cluster_of(self.blocks[self.current].index);
        let members = (0..self.clusters.size.count()).map(|rank| self.clusters.member(cluster, rank));
        members.filter_map(|index| self.blocks.binary_search_by_key(&index, |it| it.index).ok()).collect()
    }

    /// Opens the current cluster's barrier, if all of its threads have arrived or exited.
    #[cold]
    pub(crate) fn count_at_cluster_barrier(&mut self) {
        let mates = self.mates();
        if mates.iter().all(|&at| self.blocks[at].is_at_cluster_barrier()) {
            for at in mates {
                Shared::make_mut(&mut self.blocks[at]).open_cluster_barrier(&*self.program, self.step);
            }
        }
    }
}
