//! Recognises NaNs and infinities by their bits.
//!
//! [`classify`] looks at a whole warp's registers, where the format is known. [`Special`] looks at plain bytes, where
//! it is not.

use crate::check::Float;
use crate::{Mask, Row};

/// The lanes whose number is not finite.
#[derive(Clone, Copy, Default)]
pub struct NotFinite {
    pub nan: Mask,
    pub infinite: Mask,
}

impl NotFinite {
    #[inline(always)]
    pub fn lanes(self) -> Mask {
        self.nan | self.infinite
    }

    /// A lane that has both counts as having a NaN.
    #[inline(always)]
    pub fn join(self, other: NotFinite) -> NotFinite {
        let nan = self.nan | other.nan;
        NotFinite { nan, infinite: (self.infinite | other.infinite) & !nan }
    }
}

/// Classifies each lane's number, which begins in the first of `rows`. With `is_pair`, the number after it counts
/// too.
#[inline(always)]
pub fn classify<const W: usize>(rows: &[Row<W>], format: Float, is_pair: bool) -> NotFinite {
    let first = classify_one(rows, format);
    match format.bits {
        _ if !is_pair => first,
        32 => first.join(classify_one(&rows[1..], format)),
        bits => first.join(classify_one(&[Row::<W>::from_fn(|lane| rows[0][lane] >> bits)], format)),
    }
}

#[inline(always)]
fn classify_one<const W: usize>(rows: &[Row<W>], format: Float) -> NotFinite {
    let is_double = format.bits == 64;
    let top = &rows[usize::from(is_double)];
    let magnitude_bits = (1_u32 << (format.bits.min(32) - 1)) - 1;
    let fraction_bits = (1 << (format.fraction % 32)) - 1;
    let exponent_bits = magnitude_bits & !fraction_bits;
    let not_finite = Row::<W>::from_fn(|lane| top[lane] & exponent_bits).equal_to(exponent_bits);
    if not_finite == 0 {
        return NotFinite::default();
    }
    let magnitudes = Row::<W>::from_fn(|lane| top[lane] & magnitude_bits);
    if format == Float::E4M3 {
        return NotFinite { nan: magnitudes.equal_to(magnitude_bits), infinite: 0 };
    }
    let mut infinite = magnitudes.equal_to(exponent_bits);
    if is_double {
        infinite &= rows[0].equal_to(0);
    }
    NotFinite { nan: not_finite & !infinite, infinite }
}

const BYTE_NAN: u8 = 0x7f;
const BYTE_INFINITY: u8 = 0x7c;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Special {
    Infinity,
    Nan,
}

impl Special {
    /// What these bytes hold, if each is an 8-bit number.
    pub fn among_bytes(bytes: &[u8]) -> Option<Special> {
        let of_byte = |byte: &u8| match byte & i8::MAX as u8 {
            BYTE_NAN => Some(Special::Nan),
            BYTE_INFINITY => Some(Special::Infinity),
            _ => None,
        };
        bytes.iter().filter_map(of_byte).max()
    }

    /// What these bytes may hold, in any format. A word has one tag, and this tells which of its parts that is for.
    ///
    /// It knows only the NaNs that devices make, since no other has a tag.
    pub fn among(bytes: &[u8]) -> Option<Special> {
        /// The top 16 bits of an infinity: in `f16`, in `bf16` and `f32`, and in `f64`.
        const INFINITIES: [u16; 3] = [0x7c00, 0x7f80, 0x7ff0];
        /// The same for the least quiet NaNs, and for the greatest.
        const NANS: [u16; 4] = [0x7e00, 0x7fc0, 0x7ff8, 0x7fff];
        let of_half = |half: &[u8]| {
            let &[low, high] = half else { return Special::among_bytes(half) };
            match u16::from_le_bytes([low, high]) & i16::MAX as u16 {
                magnitude if INFINITIES.contains(&magnitude) => Some(Special::Infinity),
                magnitude if NANS.contains(&magnitude) => Some(Special::Nan),
                _ => None,
            }
        };
        bytes.chunks(2).filter_map(of_half).max()
    }
}
