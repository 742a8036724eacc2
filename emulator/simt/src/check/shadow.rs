//! What the checks remember of each warp and block that is under way.
//!
//! This *shadow* state lies beside the device's own, which stays as in an unchecked run. It holds a tag for each
//! register, a cell for each word of shared memory, and what orders the threads' accesses. It is dropped when its
//! block ends.

use rustc_hash::FxHashMap;

use super::barriers::{Absence, Arrival};
use super::cells::Cell;
use super::fast_path::PostponedRead;
use super::flags::Fences;
use super::ordering::Clock;
use super::sums::Addends;
use super::unfinished::{ProductFence, Unfinished};
use super::{pointers, taint};
use crate::{Frame, Grid, Mask, Program, Row, Stacks};

pub struct WarpShadow<const W: usize> {
    /// A tag in the place of each value.
    pub tags: Stacks<W>,
    /// Whether any register may have a tag.
    pub tagged: bool,
    pub pointers: pointers::Tags<W>,
    pub clock: Clock<W>,
    /// For a wave, the lanes that were masked out at its last barrier.
    pub absence: Option<Absence>,
    /// How many groups of asynchronous matrix products the warp has committed.
    pub committed_products: u32,
    /// For each unfinished product, the number of its group and the tag of its sums.
    pub products: Vec<(u32, u32)>,
    pub product_fence: ProductFence,
    /// The inputs of the warp's last addition of floating-point numbers. It stays `None` unless sums are followed.
    pub addends: Option<Box<Addends<W>>>,
    /// The tag of the last NaN that has entered a conversion to 8 bits in integer code.
    pub converted: Row<W>,
    /// The lanes that have taken a branch by a value that a fault has lost.
    pub astray: Mask,
}

pub struct BlockShadow<const W: usize> {
    pub warps: Vec<WarpShadow<W>>,
    /// One for each word of shared memory.
    pub shared: Vec<Cell>,
    pub unfinished: Unfinished,
    /// The step at which all its warps last passed a barrier together.
    pub settled: u64,
    /// Reads since `settled` of words that were written before it. They are entered in the cells only when that is
    /// needed.
    pub postponed: Vec<PostponedRead<W>>,
    pub fences: Fences,
    /// The first aligned barrier reached since the last one opened.
    pub barrier: Option<Arrival>,
}

impl<const W: usize> BlockShadow<W> {
    pub fn new<P: Program<W>>(grid: &Grid<P, W>) -> Self {
        let kernel = &grid.program.code().functions[grid.kernel];
        let pointer_rows = if P::WAVE.is_some() { kernel.register_rows as usize } else { 0 };
        let new_warp = |_| {
            let mut tags = Stacks::default();
            taint::open_frame(&mut tags, Frame::default(), kernel, Row::<W>::ALL);
            WarpShadow {
                tags,
                tagged: false,
                pointers: pointers::Tags::new(pointer_rows),
                clock: Clock::default(),
                absence: None,
                committed_products: 0,
                products: Vec::new(),
                product_fence: ProductFence::default(),
                addends: None,
                converted: Row::ZERO,
                astray: 0,
            }
        };
        let warps = (grid.launch.block.count() as usize).div_ceil(grid.width());
        BlockShadow {
            warps: (0..warps).map(new_warp).collect(),
            shared: vec![Cell::default(); grid.shared_bytes / 4],
            unfinished: Unfinished::default(),
            settled: 0,
            postponed: Vec::new(),
            fences: Fences::default(),
            barrier: None,
        }
    }
}

/// The shadow of the block that runs.
pub struct Shadows<const W: usize> {
    /// The block that ran last.
    current_block: Option<u64>,
    current: BlockShadow<W>,
}

impl<const W: usize> Shadows<W> {
    pub fn new<P: Program<W>>(grid: &Grid<P, W>) -> Self {
        Shadows { current_block: None, current: BlockShadow::new(grid) }
    }

    /// Makes `block` the current one, and returns its shadow. `waiting` holds those of the other blocks that are
    /// under way.
    #[inline(always)]
    pub fn switch_to<P: Program<W>>(
        &mut self,
        grid: &Grid<P, W>,
        block: u64,
        waiting: &mut FxHashMap<u64, BlockShadow<W>>,
    ) -> &mut BlockShadow<W> {
        if self.current_block != Some(block) {
            let next = waiting.remove(&block).unwrap_or_else(|| BlockShadow::new(grid));
            let mut shadow = std::mem::replace(&mut self.current, next);
            if let Some(previous) = self.current_block.replace(block)
                && grid.block(previous).is_some()
            {
                // Thousands of blocks may wait, so none keeps a buffer of postponed reads.
                shadow.enter_postponed();
                shadow.postponed = Vec::new();
                waiting.insert(previous, shadow);
            }
        }
        &mut self.current
    }
}
