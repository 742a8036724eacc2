//! [`Grid`]: the whole state of a launch in progress on the software device.
//!
//! It holds global memory and the blocks that are under way. A clone shares those until either side changes them, so
//! checkpoints are cheap. `advance.rs` runs it, and `turns.rs` chooses the block.

mod advance;
mod ahead;
mod turns;

use std::ops::Range;
use std::sync::Arc;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{IsaError, LaneId, Launch};
use rewarp_schema::Dim3;
// Unlike the standard one, this `Arc` needs no atomic update to be written through.
use triomphe::Arc as Shared;

use crate::block::Block;
use crate::cluster::{self, Clusters};
use crate::context::Effects;
use crate::fuse::{self, Workspace};
use crate::shuffle::Shuffle;
use crate::watch::Leap;
use crate::{Frame, Global, Program, Stacks, first};

const MAX_BLOCK_THREADS: u64 = 1024;
const MAX_SHARED_BYTES: u64 = 1 << 20;
/// A block's shared memory is rounded up to this, as on hardware.
const SHARED_GRANULE: u64 = 256;

pub struct Grid<P, const W: usize> {
    pub(crate) program: Arc<P>,
    pub(crate) launch: Arc<Launch>,
    pub(crate) kernel: usize,
    pub(crate) shared_bytes: usize,
    pub(crate) global: Global,
    /// The blocks under way, in index order.
    pub(crate) blocks: Vec<Shared<Block<W>>>,
    pub(crate) current: usize,
    pub(crate) clusters: Clusters,
    /// Whether a thread has arrived at a cluster's barrier.
    uses_cluster_barrier: bool,
    /// How many clusters have started.
    started: u64,
    /// The first cluster that is not to start.
    end: u64,
    /// The step from which blocks may be tried on all cores.
    pub(crate) next_try: u64,
    /// The step from which blocks may be run ahead on one core.
    next_ahead: u64,
    /// This is a copy that runs ahead, and sets only the registers that are read again. See `ahead.rs`.
    is_lossy: bool,
    workspace: Workspace<W>,
    pub(crate) leap: Leap,
    shuffle: Option<Shuffle>,
    /// The step at which the shuffle ends the warp's turn.
    cut: u64,
    pub(crate) step: u64,
    warp_turn_start: u64,
    block_turn_start: u64,
    /// The step at which a block last started, unless a debugger has changed that block.
    pub(crate) fresh_at: u64,
    /// No thread of the current cluster can ever run again, so the next step faults.
    deadlocked: bool,
    pub(crate) effects: Effects<W>,
}

impl<P, const W: usize> Clone for Grid<P, W> {
    fn clone(&self) -> Self {
        Grid {
            program: self.program.clone(),
            launch: self.launch.clone(),
            global: self.global.clone(),
            blocks: self.blocks.clone(),
            effects: self.effects.clone(),
            workspace: Workspace::default(),
            ..*self
        }
    }
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Starts function number `kernel`, whose blocks have `shared_bytes` in all, and form clusters of this size.
    pub fn new(
        program: Arc<P>,
        kernel: usize,
        shared_bytes: u64,
        cluster: Option<Dim3>,
        launch: &Launch,
        global: DeviceMemory,
    ) -> Result<Self, IsaError> {
        let refuse =
            |why: String| Err(IsaError::Unsupported(format!("cannot launch {}: {why}", launch.kernel)));
        if !(1..=MAX_BLOCK_THREADS).contains(&launch.block.count()) || launch.grid.count() == 0 {
            return refuse(format!("a grid needs blocks of 1 to {MAX_BLOCK_THREADS} threads"));
        }
        if shared_bytes > MAX_SHARED_BYTES {
            return refuse(format!("a block can have at most {MAX_SHARED_BYTES} bytes of shared memory"));
        }
        if !Stacks::<W>::fits(Frame::default(), &program.code().functions[kernel]) {
            return refuse("a thread can have at most 512 KiB of local memory and 4 MiB of registers".into());
        }
        let Some(clusters) = Clusters::new(launch.grid, cluster) else {
            let size = cluster.unwrap_or_default();
            return Err(IsaError::Malformed(format!(
                "its grid of {} blocks is not made of whole clusters of {size}",
                launch.grid
            )));
        };
        if clusters.size.count() > cluster::MAX_BLOCKS {
            return refuse(format!("a cluster can have at most {} blocks", cluster::MAX_BLOCKS));
        }
        let mut grid = Grid {
            program,
            launch: Arc::new(launch.clone()),
            kernel,
            shared_bytes: shared_bytes.next_multiple_of(SHARED_GRANULE) as usize,
            global: Global::new(global),
            blocks: Vec::new(),
            current: 0,
            started: 0,
            end: clusters.counts().count(),
            clusters,
            uses_cluster_barrier: false,
            next_try: crate::parallel::LEAST_STEPS,
            next_ahead: 0,
            is_lossy: false,
            workspace: Workspace::default(),
            leap: Leap::default(),
            shuffle: launch.shuffle.map(|seed| Shuffle::new(seed.get())),
            cut: u64::MAX,
            step: 0,
            warp_turn_start: 0,
            block_turn_start: 0,
            fresh_at: 0,
            deadlocked: false,
            effects: Effects::default(),
        };
        grid.begin_turn();
        grid.next_block(Some(Shared::default()));
        Ok(grid)
    }

    /// See [`Program::width`].
    #[inline(always)]
    pub(crate) fn width(&self) -> usize {
        self.program.width()
    }

    /// The block whose first instruction is next, if no other is under way and the order is the plain one.
    pub(crate) fn sole_fresh_block(&self) -> Option<u64> {
        let [block] = &self.blocks[..] else { return None };
        if self.step == self.fresh_at && self.shuffle.is_none() { Some(block.index) } else { None }
    }

    /// Drops the blocks under way, and goes on as if all before `block` had ended.
    pub(crate) fn restart_at(&mut self, block: u64) {
        self.started = block;
        self.current = 0;
        let storage = self.blocks.pop().filter(Shared::is_unique).unwrap_or_default();
        self.blocks.clear();
        self.begin_turn();
        self.next_block(Some(storage));
    }

    fn may_be_lossy(&self) -> bool {
        fuse::is_enabled() && self.program.code().liveness(&*self.program, self.kernel).is_some()
    }

    /// A copy that runs only these blocks, and must not be stopped within one.
    pub(crate) fn part(&self, blocks: Range<u64>) -> Self {
        let is_lossy = self.may_be_lossy();
        let mut part = Grid { end: blocks.end, is_lossy, ..self.clone() };
        part.restart_at(blocks.start);
        part
    }

    pub(crate) fn has_started(&self, block: u64) -> bool {
        let cluster = self.clusters.cluster_of(block);
        self.shuffle.map_or(cluster < self.started, |shuffle| shuffle.has_started(cluster, self.started))
    }

    pub(crate) fn block(&self, index: u64) -> Option<&Block<W>> {
        Some(&self.blocks[self.blocks.binary_search_by_key(&index, |block| block.index).ok()?])
    }

    /// The block, the warp's first thread and the path that run next.
    pub(crate) fn issue(&self) -> Option<(&Block<W>, LaneId, &crate::warp::Path<W>)> {
        let block = self.blocks.get(self.current)?;
        let number = if self.deadlocked { first(block.live) } else { block.current };
        Some((
            block,
            LaneId { block: block.index, thread: (number * self.width()) as u32 },
            block.warps[number].paths.first()?,
        ))
    }
}

#[inline(always)]
fn unshared<const W: usize>(block: &mut Shared<Block<W>>) -> &mut Block<W> {
    if !block.is_unique() {
        Shared::make_mut(block);
    }
    Shared::get_mut(block).expect("it has just been made unique")
}
