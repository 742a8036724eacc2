//! [`Executed`], the one argument that every check gets: an instruction that a warp has just run.
//!
//! It joins what the instruction means with where it ran, which lanes took part, and the registers and accesses that
//! resulted. A *row* is one 32-bit register, with a value for each lane.

use super::Meaning;
use crate::{Access, Frame, Grid, Mask, Pc, Program, Row};

/// When and where a warp takes an instruction.
#[derive(Clone, Copy)]
pub struct Moment {
    pub step: u64,
    pub pc: Pc,
    pub frame: Frame,
    pub block: u64,
    pub warp: usize,
    /// The lanes that are at the instruction.
    pub present: Mask,
}

/// An instruction that a warp has just executed.
pub struct Executed<'a, P, const W: usize> {
    pub grid: &'a Grid<P, W>,
    pub meaning: &'a Meaning,
    pub at: Moment,
    /// The lanes for which its predicate holds.
    pub lanes: Mask,
    /// The frame's rows, after the instruction.
    pub registers: &'a [Row<W>],
    /// For a wave, the tags of the pointers that it accesses memory through.
    pub pointers: Option<&'a Row<W>>,
    /// For an instruction with a mask of members, the value of [`Meaning::members`] in each lane before it ran.
    pub members: Option<&'a Row<W>>,
}

impl<'a, P: Program<W>, const W: usize> Executed<'a, P, W> {
    /// A lane's index in its block.
    #[inline(always)]
    pub fn thread_in_block(&self, lane: usize) -> u32 {
        (self.at.warp * self.grid.width() + lane) as u32
    }

    /// A lane's index in the grid.
    #[inline(always)]
    pub fn thread(&self, lane: usize) -> u64 {
        self.grid.thread_index(self.at.block, self.thread_in_block(lane))
    }

    #[inline(always)]
    pub fn accesses(&self) -> &'a [Access<W>] {
        self.grid.effects.accesses.as_deref().unwrap_or_default()
    }

    /// The rows below this one hold a wave's scalar registers, whose one value is every lane's.
    #[inline(always)]
    pub fn first_vector_row(&self) -> u32 {
        P::WAVE.map_or(0, |wave| (wave.vector_row)(&self.grid.program, self.at.pc))
    }
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// The index in the grid of a block's thread.
    #[inline(always)]
    pub(super) fn thread_index(&self, block: u64, thread: u32) -> u64 {
        block.wrapping_mul(self.launch.block.count()).wrapping_add(thread.into())
    }
}
