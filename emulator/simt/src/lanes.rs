//! The two types that the software device computes with: a [`Row`] has one word for each lane of a warp, and a
//! [`Mask`] is a set of lanes.
//!
//! Instructions work on whole rows, which the compiler turns into vector code.

use std::ops::{Deref, DerefMut};

use crate::vector;

/// A set of lanes. Bit 0 is the warp's first lane.
pub type Mask = u64;

/// One 32-bit word for each of `W` lanes. A wider value takes consecutive rows, low word first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(64))]
pub struct Row<const W: usize>(pub [u32; W]);

impl<const W: usize> Default for Row<W> {
    fn default() -> Self {
        Self::ZERO
    }
}

impl<const W: usize> Deref for Row<W> {
    type Target = [u32; W];

    #[inline(always)]
    fn deref(&self) -> &[u32; W] {
        &self.0
    }
}

impl<const W: usize> DerefMut for Row<W> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u32; W] {
        &mut self.0
    }
}

impl<const W: usize> Row<W> {
    pub const ZERO: Self = Row([0; W]);
    pub const ALL: Mask = Mask::MAX >> (64 - W);

    /// Each lane's number, times `stride`.
    pub(crate) const fn steps(stride: u32) -> Self {
        let mut row = Self::ZERO;
        let mut lane = 0;
        while lane < W {
            row.0[lane] = stride * lane as u32;
            lane += 1;
        }
        row
    }

    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> u32) -> Self {
        let mut row = Self::ZERO;
        for lane in 0..W {
            row.0[lane] = value(lane);
        }
        row
    }

    /// Takes the words of `lanes` from `other`.
    #[inline(always)]
    pub fn assign(&mut self, other: &Self, lanes: Mask) {
        if lanes == Self::ALL { *self = *other } else { vector::blend(self, other, lanes) }
    }

    /// The lanes whose word is not 0.
    #[inline(always)]
    pub fn nonzero(&self) -> Mask {
        vector::nonzero(self)
    }

    /// The words of `set` where this row's are not 0, and those of `clear` elsewhere.
    #[inline(always)]
    pub fn select(&self, set: &Self, clear: &Self) -> Self {
        vector::select(self, set, clear)
    }

    /// The lanes whose word is `value`.
    #[inline(always)]
    pub fn equal_to(&self, value: u32) -> Mask {
        !Self::from_fn(|lane| self.0[lane] ^ value).nonzero() & Self::ALL
    }
}

/// The lanes of `mask`, lowest first.
#[inline(always)]
pub fn each(mut mask: Mask) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let lane = first(mask);
        mask &= mask - 1;
        Some(lane)
    })
}

#[inline(always)]
pub(crate) fn has_lane(mask: Mask, lane: usize) -> bool {
    mask >> lane & 1 != 0
}

/// Those of `lanes` that pass `test`.
#[inline(always)]
pub(crate) fn lanes_where(lanes: Mask, test: impl Fn(usize) -> bool) -> Mask {
    each(lanes).fold(0, |passed, lane| passed | Mask::from(test(lane)) << lane)
}

/// The lowest lane of a mask that is not empty.
#[inline(always)]
pub fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize
}
