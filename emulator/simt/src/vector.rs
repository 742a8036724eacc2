//! The processor's vector units: code that is compiled for them, and the row operations that the compiler gets wrong.
//!
//! Each operation has a portable twin, which gives the same bits.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Context, Flow, Mask, Row};

/// What [`has_vector_units`] has found. It is read in every instruction, where a call would spill registers.
static FOUND: AtomicBool = AtomicBool::new(false);

/// An instruction, decoded.
pub type Run<const W: usize> = Box<dyn Fn(&mut Context<'_, W>) -> Flow + Send + Sync>;

/// Whether the processor has AVX2, FMA, F16C, BMI1, BMI2, `lzcnt` and `popcnt`.
pub fn has_vector_units() -> bool {
    let bits = is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2");
    let counts = is_x86_feature_detected!("lzcnt") && is_x86_feature_detected!("popcnt");
    let floats = is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
    let found = bits && counts && floats && is_x86_feature_detected!("avx2");
    if found && !FOUND.load(Ordering::Relaxed) {
        FOUND.store(true, Ordering::Relaxed);
    }
    found
}

/// Compiles `run`, which must be inlined, for the processor's vector units as well as for any x86-64.
pub fn vectorised<const W: usize>(
    run: impl Fn(&mut Context<'_, W>) -> Flow + Send + Sync + 'static,
) -> Run<W> {
    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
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

/// Like [`vectorised`], for work that is done at once.
#[inline(always)]
pub fn with_vector_units<T>(work: impl FnOnce() -> T) -> T {
    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    #[inline(never)]
    fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    #[inline(never)]
    fn without<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: the flag is set only on a processor that has these features.
    if FOUND.load(Ordering::Relaxed) { unsafe { with_avx2(work) } } else { without(work) }
}

/// Defines each function as its AVX2 form where the processor has that, and as its portable form elsewhere.
macro_rules! twins {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $ty:ty),*) -> $result:ty { avx2: $avx2:block portable: $portable:block })*) => {
        $(
            $(#[$doc])*
            #[inline(always)]
            pub(crate) fn $name<const W: usize>($($argument: $ty),*) -> $result {
                #[target_feature(enable = "avx2")]
                #[inline]
                fn avx2<const W: usize>($($argument: $ty),*) -> $result $avx2
                if FOUND.load(Ordering::Relaxed) {
                    // SAFETY: the flag is set only on a processor that has AVX2.
                    return unsafe { avx2($($argument),*) };
                }
                std::hint::cold_path();
                portable::$name($($argument),*)
            }
        )*

        mod portable {
            use super::*;
            $(#[inline(always)] pub fn $name<const W: usize>($($argument: $ty),*) -> $result $portable)*
        }
    };
}

#[inline(always)]
fn eight<const W: usize>(row: &Row<W>, index: usize) -> __m256i {
    // SAFETY: both types are 32 bytes, of which any pattern is valid.
    unsafe { std::mem::transmute(row.as_chunks::<8>().0[index]) }
}

#[inline(always)]
fn set_eight<const W: usize>(row: &mut Row<W>, index: usize, words: __m256i) {
    // SAFETY: as in `eight`.
    row.as_chunks_mut::<8>().0[index] = unsafe { std::mem::transmute::<__m256i, [u32; 8]>(words) };
}

/// Words of `set` where the sign of `signs` is set, and of `clear` elsewhere.
#[target_feature(enable = "avx2")]
#[inline]
fn by_sign(signs: __m256i, set: __m256i, clear: __m256i) -> __m256i {
    let chosen;
    // The compiler turns the intrinsic and a store into a masked store, which takes 18 cycles on AMD's processors.
    // SAFETY: the instruction uses only these registers.
    unsafe {
        std::arch::asm!(
            "vblendvps {}, {}, {}, {}",
            lateout(ymm_reg) chosen, in(ymm_reg) clear, in(ymm_reg) set, in(ymm_reg) signs,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    chosen
}

/// Eight of these lanes, as the signs of words.
#[target_feature(enable = "avx2")]
#[inline]
fn signs_of(lanes: Mask, index: usize) -> __m256i {
    let word = (lanes >> (index / 4 * 32)) as i32;
    let top = 31 - index as i32 % 4 * 8;
    let shifts = _mm256_sub_epi32(_mm256_set1_epi32(top), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    _mm256_sllv_epi32(_mm256_set1_epi32(word), shifts)
}

#[inline(never)]
fn blend_slowly<const W: usize>(old: &mut Row<W>, new: Row<W>, lanes: Mask) {
    crate::each(lanes).for_each(|lane| old[lane % W] = new[lane % W]);
}

/// The bits that the offset of one of eight aligned words may have.
const NEAR_BITS: u32 = 0b1_1100;

twins! {
    fn blend(old: &mut Row<W>, new: &Row<W>, lanes: Mask) -> () {
        avx2: {
            for index in 0..W / 8 {
                set_eight(old, index, by_sign(signs_of(lanes, index), eight(new, index), eight(old, index)));
            }
        }
        portable: { blend_slowly(old, *new, lanes) }
    }

    fn nonzero(row: &Row<W>) -> Mask {
        avx2: {
            let mut zeros = 0;
            for index in 0..W / 8 {
                let signs = _mm256_castsi256_ps(_mm256_cmpeq_epi32(eight(row, index), _mm256_setzero_si256()));
                zeros |= Mask::from(_mm256_movemask_ps(signs) as u8) << (8 * index);
            }
            zeros ^ Row::<W>::ALL
        }
        portable: {
            let mut halves = [0_u32; 2];
            for lane in 0..W {
                halves[lane / 32] |= if row[lane] != 0 { 1 << (lane % 32) } else { 0 };
            }
            Mask::from(halves[0]) | Mask::from(halves[1]) << 32
        }
    }

    fn select(test: &Row<W>, set: &Row<W>, clear: &Row<W>) -> Row<W> {
        avx2: {
            let mut row = Row::ZERO;
            for index in 0..W / 8 {
                let zeros = _mm256_cmpeq_epi32(eight(test, index), _mm256_setzero_si256());
                set_eight(&mut row, index, by_sign(zeros, eight(clear, index), eight(set, index)));
            }
            row
        }
        portable: { Row::from_fn(|lane| if test[lane] != 0 { set[lane] } else { clear[lane] }) }
    }

    /// Whether all `lanes` have the `high` word of lane `head`, and less their `steps` the bits `keep` of its `low` word.
    fn follows(low: &Row<W>, high: &Row<W>, head: usize, steps: &Row<W>, keep: u32, lanes: Mask) -> bool {
        avx2: {
            let base = _mm256_set1_epi32(low[head].wrapping_sub(steps[head]) as i32);
            let top = _mm256_set1_epi32(high[head] as i32);
            let keep = _mm256_set1_epi32(keep as i32);
            let mut odd = _mm256_setzero_si256();
            for index in 0..W / 8 {
                let off = _mm256_xor_si256(_mm256_sub_epi32(eight(low, index), eight(steps, index)), base);
                let mut off = _mm256_or_si256(_mm256_and_si256(off, keep), _mm256_xor_si256(eight(high, index), top));
                if lanes != Row::<W>::ALL {
                    off = by_sign(signs_of(lanes, index), off, odd);
                }
                odd = _mm256_or_si256(odd, off);
            }
            _mm256_testz_si256(odd, odd) != 0
        }
        portable: {
            let base = |lane: usize| (low[lane].wrapping_sub(steps[lane]) & keep, high[lane]);
            crate::each(lanes).all(|lane| base(lane) == base(head))
        }
    }

    /// The words `offset` after `places`, if each eight lanes find theirs among eight aligned words from their first.
    fn gather_near(bytes: &[u8], places: &Row<W>, offset: u32) -> Option<Row<W>> {
        avx2: {
            let mut row = Row::ZERO;
            let mut odd = _mm256_setzero_si256();
            let mut starts = 0;
            let last = bytes.len().checked_sub(32)?;
            for index in 0..W / 8 {
                let start = places[8 * index].wrapping_add(offset) as usize;
                if start > last {
                    return None;
                }
                // SAFETY: `start` is at least 32 bytes before the end.
                let words = unsafe { _mm256_loadu_si256(bytes.as_ptr().add(start).cast()) };
                let within = _mm256_sub_epi32(eight(places, index), _mm256_set1_epi32(places[8 * index] as i32));
                odd = _mm256_or_si256(odd, within);
                starts |= start;
                set_eight(&mut row, index, _mm256_permutevar8x32_epi32(words, _mm256_srli_epi32::<2>(within)));
            }
            let are_near = _mm256_testz_si256(odd, _mm256_set1_epi32(!NEAR_BITS as i32)) != 0;
            if are_near && starts % 4 == 0 { Some(row) } else { None }
        }
        portable: {
            let mut row = Row::ZERO;
            for lane in 0..W {
                let start = places[lane & !7].wrapping_add(offset) as usize;
                let words = bytes.get(start..start + 32)?;
                let within = places[lane].wrapping_sub(places[lane & !7]);
                if within & !NEAR_BITS != 0 || !start.is_multiple_of(4) {
                    return None;
                }
                row[lane] = u32::from_le_bytes(words.as_chunks().0[within as usize / 4]);
            }
            Some(row)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn row(word: impl Strategy<Value = u32>) -> impl Strategy<Value = Row<64>> {
        prop::collection::vec(word, 64).prop_map(|words| Row::from_fn(|lane| words[lane]))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn twins_agree(a in row(any::<u32>()), b in row(any::<u32>()), test in row(0..3_u32), lanes: u64) {
            has_vector_units();
            let mut fast = a;
            let mut slow = a;
            blend(&mut fast, &b, lanes);
            portable::blend(&mut slow, &b, lanes);
            prop_assert_eq!(fast, slow);
            prop_assert_eq!(nonzero(&test), portable::nonzero(&test));
            prop_assert_eq!(select(&test, &a, &b), portable::select(&test, &a, &b));
        }

        #[test]
        fn a_stray_lane_breaks_a_pattern(base: u32, lanes in 1..Mask::MAX, all: bool, stray in 0..64_usize, in_high: bool) {
            has_vector_units();
            let lanes = if all { Mask::MAX } else { lanes };
            let steps = Row::steps(4);
            let mut low = Row::<64>::from_fn(|lane| base.wrapping_add(steps[lane]));
            let mut high = Row([7; 64]);
            (if in_high { &mut high } else { &mut low })[stray] ^= 16;
            let expected = lanes >> stray & 1 == 0 || lanes.is_power_of_two();
            for follows in [follows, portable::follows] {
                prop_assert_eq!(follows(&low, &high, crate::first(lanes), &steps, !0, lanes), expected);
            }
        }

        #[test]
        fn near_words_are_gathered(starts in row(0..58_u32), within in row(0..8_u32), lane in 0..64_usize, stray in 0..40_u32) {
            has_vector_units();
            let bytes: Vec<u8> = (0..=255).collect();
            let mut offsets = Row::<64>::from_fn(|it| 4 * (starts[it & !7] + within[it] * (it as u32 % 8).min(1)));
            offsets[lane] += stray.saturating_sub(20);
            let gathered = gather_near(&bytes, &offsets, 0);
            prop_assert_eq!(gathered, portable::gather_near(&bytes, &offsets, 0));
            match gathered {
                Some(row) => prop_assert_eq!(row, Row::from_fn(|it| 0x0302_0100 + offsets[it] * 0x0101_0101)),
                None => prop_assert!(stray > 20 || starts.iter().step_by(8).any(|&start| start == 57)),
            }
        }
    }
}
