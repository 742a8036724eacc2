//! One value for each lane of a warp, and sets of lanes.

use std::ops::{Deref, DerefMut};

use crate::{Context, Flow};

/// A set of lanes. Bit 0 is the warp's first lane.
pub type Mask = u64;

/// Each byte's bits as words. With masks that it cannot see into, the compiler blends, and does not use the
/// masked stores that are slow on AMD's processors.
static SPREAD: [[u32; 8]; 256] = {
    let (mut table, mut at) = ([[0; 8]; 256], 0);
    while at < 8 * 256 {
        table[at / 8][at % 8] = if (at / 8) >> (at % 8) & 1 != 0 { u32::MAX } else { 0 };
        at += 1;
    }
    table
};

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
        if lanes == Self::ALL {
            *self = *other;
            return;
        }
        let (old, mut new) = (self.0, other.0);
        for (eighth, (new, old)) in
            new.as_chunks_mut::<8>().0.iter_mut().zip(old.as_chunks::<8>().0).enumerate()
        {
            let chosen = &SPREAD[usize::from((lanes >> (8 * eighth)) as u8)];
            for lane in 0..8 {
                new[lane] = new[lane] & chosen[lane] | old[lane] & !chosen[lane];
            }
        }
        self.0 = new;
    }

    /// The lanes whose word is not 0.
    #[inline(always)]
    pub fn nonzero(&self) -> Mask {
        let mut halves = [0_u32; 2];
        for lane in 0..W {
            halves[lane / 32] |= if self.0[lane] != 0 { 1 << (lane % 32) } else { 0 };
        }
        Mask::from(halves[0]) | Mask::from(halves[1]) << 32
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
        let lane = (mask != 0).then(|| first(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lowest lane of a mask that is not empty.
#[inline(always)]
pub fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize
}

/// Whether the processor has AVX2, FMA, BMI1 and BMI2.
pub fn has_vector_units() -> bool {
    let bits = is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2");
    bits && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Compiles `run`, which must be inlined, for the processor's vector units as well as for any x86-64.
#[allow(unsafe_code)]
pub fn vectorised<const W: usize>(
    run: impl Fn(&mut Context<'_, W>) -> Flow + Send + Sync + 'static,
) -> Run<W> {
    #[target_feature(enable = "avx2,fma,bmi1,bmi2")]
    fn with_avx2<const W: usize>(
        run: impl Fn(&mut Context<'_, W>) -> Flow + Send + Sync + 'static,
    ) -> Run<W> {
        Box::new(move |context| run(context))
    }
    if has_vector_units() {
        // SAFETY: this processor has every feature that the function and its closure are compiled for.
        return unsafe { with_avx2(run) };
    }
    Box::new(run)
}

/// An instruction, decoded.
pub type Run<const W: usize> = Box<dyn Fn(&mut Context<'_, W>) -> Flow + Send + Sync>;
