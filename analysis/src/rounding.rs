//! Tells whether two results of a launch differ only as two devices' rounding makes them.
//!
//! Memory has no types. So each allocation is read in each format that the kernel computes in, and one of those must
//! explain all of its differences. A sum's error follows its largest terms, so each difference is measured against the
//! largest of the numbers that differ. Small integers read as subnormal numbers or as NaNs, which explain nothing.

use std::collections::BTreeSet;

use rewarp_api::arithmetic::FloatFormat;
use rewarp_api::{DeviceMemory, MemoryError, PAGE_SIZE};
use rewarp_device::backend::pages_of;
use rewarp_schema::DeviceAddr;

/// The fields of a floating-point format, and how closely two devices must agree in it.
struct Layout {
    exponent_bits: u32,
    fraction_bits: u32,
    /// A difference is rounding if it is this many bits below the largest number that differs.
    agreeing_bits: i32,
}

enum Number {
    Normal(f64),
    /// What an invalid operation makes, on a CPU or on a GPU.
    DefaultNan,
    /// An infinity, a subnormal number or any other NaN. A difference in one of these is never rounding.
    Other,
}

impl Layout {
    fn of(format: FloatFormat) -> Self {
        match format {
            FloatFormat::F64 => Self { exponent_bits: 11, fraction_bits: 52, agreeing_bits: 40 },
            FloatFormat::F32 => Self { exponent_bits: 8, fraction_bits: 23, agreeing_bits: 14 },
            FloatFormat::Tf32 => Self { exponent_bits: 8, fraction_bits: 23, agreeing_bits: 8 },
            FloatFormat::F16 => Self { exponent_bits: 5, fraction_bits: 10, agreeing_bits: 8 },
            FloatFormat::Bf16 => Self { exponent_bits: 8, fraction_bits: 7, agreeing_bits: 6 },
        }
    }

    fn bytes(&self) -> usize {
        (1 + self.exponent_bits + self.fraction_bits) as usize / 8
    }

    fn read(&self, bytes: &[u8]) -> Number {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let one = 1_u64 << self.fraction_bits;
        let fraction = bits % one;
        let most_exponent = (1 << self.exponent_bits) - 1;
        let exponent = bits >> self.fraction_bits & most_exponent;
        let is_negative = bits >> (self.fraction_bits + self.exponent_bits) != 0;
        if exponent == most_exponent {
            let is_default = fraction == one / 2 || fraction == one - 1 && !is_negative;
            return if is_default { Number::DefaultNan } else { Number::Other };
        }
        if exponent == 0 {
            return if fraction == 0 { Number::Normal(0.0) } else { Number::Other };
        }
        let scale = 2_f64.powi(exponent as i32 - (most_exponent / 2) as i32);
        let size = (one + fraction) as f64 / one as f64 * scale;
        Number::Normal(if is_negative { -size } else { size })
    }

    /// The largest difference in `pages`, over the largest number that differs. `None` if that is not rounding.
    fn error(&self, pages: &[PagePair<'_>]) -> Option<f64> {
        let mut largest = 0_f64;
        let mut worst = 0_f64;
        for PagePair { recorded, found } in pages {
            let pairs = recorded.chunks_exact(self.bytes()).zip(found.chunks_exact(self.bytes()));
            let rest = recorded.len() / self.bytes() * self.bytes();
            if recorded[rest..] != found[rest..] {
                return None;
            }
            for (recorded, found) in pairs.filter(|(recorded, found)| recorded != found) {
                match (self.read(recorded), self.read(found)) {
                    (Number::Normal(recorded), Number::Normal(found)) => {
                        largest = largest.max(recorded.abs());
                        worst = worst.max((recorded - found).abs());
                    }
                    (Number::DefaultNan, Number::DefaultNan) => {}
                    _ => return None,
                }
            }
        }
        let error = if worst == 0.0 { 0.0 } else { worst / largest };
        if error <= 2_f64.powi(-self.agreeing_bits) { Some(error) } else { None }
    }
}

/// One allocation's part of a page.
struct PagePair<'a> {
    recorded: &'a [u8],
    found: &'a [u8],
}

/// Says how large the differences are, if there are some and rounding explains them all.
pub(crate) fn explain(
    recorded: &DeviceMemory,
    found: &DeviceMemory,
    formats: &BTreeSet<FloatFormat>,
) -> Result<Option<String>, MemoryError> {
    let changed = recorded.changed_pages(found);
    let mut worst: Option<(f64, FloatFormat, DeviceAddr)> = None;
    for allocation in recorded.allocations() {
        let mut pages = Vec::new();
        for &page in pages_of(&changed, allocation) {
            let start = allocation.start.0.saturating_sub(page.0) as usize;
            let end = (allocation.range().end - page.0).min(PAGE_SIZE as u64) as usize;
            let pair = PagePair {
                recorded: &recorded.page(page)?[start..end],
                found: &found.page(page)?[start..end],
            };
            if pair.recorded != pair.found {
                pages.push(pair);
            }
        }
        if pages.is_empty() {
            continue;
        }
        let fitting = formats.iter().find_map(|&format| Some((Layout::of(format).error(&pages)?, format)));
        let Some((error, format)) = fitting else { return Ok(None) };
        if worst.is_none_or(|(earlier, ..)| earlier < error) {
            worst = Some((error, format, allocation.start));
        }
    }
    Ok(worst.map(|(error, format, start)| {
        format!(
            "read as {}, numbers in the allocation at {start} are off by up to {error:.1e} of the largest",
            format.name()
        )
    }))
}

#[cfg(test)]
mod tests {
    use rewarp_api::{Allocation, AllocationKind};

    use super::*;

    fn is_rounding(recorded: &[u32], found: &[u32], format: FloatFormat) -> bool {
        let holding = |words: &[u32]| {
            let mut memory = DeviceMemory::default();
            let start = DeviceAddr(1 << 20);
            memory.allocate(Allocation { start, size: 64, kind: AllocationKind::Global }).unwrap();
            memory.write(start, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()))).unwrap();
            memory
        };
        explain(&holding(recorded), &holding(found), &[format].into()).unwrap().is_some()
    }

    #[test]
    fn last_bits_and_cancelled_sums_are_rounding() {
        let recorded = [3.0_f32, 1e-7, f32::NAN].map(f32::to_bits);
        let found = [3.0_f32.next_up().to_bits(), (-1e-7_f32).to_bits(), 0x7fff_ffff];
        assert!(is_rounding(&recorded, &found, FloatFormat::F32));
        assert!(!is_rounding(&recorded, &found, FloatFormat::F64));
        assert!(is_rounding(&[0x3c00_4000], &[0x3c01_4001], FloatFormat::F16));
    }

    #[test]
    fn wrong_numbers_and_integers_are_not() {
        let float = f32::to_bits;
        for (recorded, found) in [
            (float(1000.0), float(1001.0)),
            (float(1.0), float(f32::NAN)),
            (float(f32::MAX), float(f32::INFINITY)),
            (0, float(1e-20)),
            (0, 1),
            (1_000_000, 1_000_001),
            (-1_i32 as u32, -2_i32 as u32),
            (-1_i32 as u32, i32::MAX as u32),
        ] {
            assert!(!is_rounding(&[recorded], &[found], FloatFormat::F32), "{recorded:#x} and {found:#x}");
        }
    }
}
