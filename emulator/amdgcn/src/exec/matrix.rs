//! Matrix multiplications, which use every lane whatever `exec` says.

use rewarp_simt::Flow;

use super::{Compiled, Placed};
use crate::registers::{LANES, Row, Source};
use crate::table::nan::settled;
use crate::table::{Element, Matrix, Type};

/// Element `index` of those that a lane's registers hold.
fn element(rows: &[Row], source: &Source, bits: usize, index: usize, lane: usize) -> u64 {
    match source {
        Source::Row(row) => {
            Source::Row(row + index * bits / 32).lane(rows, bits == 64, lane) >> (index * bits % 32)
        }
        constant => constant.lane(rows, bits == 64, lane),
    }
}

impl Matrix {
    /// The lane and the index of an element of a factor, by its row in A or its column in B.
    fn factor(&self, block: usize, line: usize, k: usize) -> (usize, usize) {
        let held = self.depth * self.size * self.blocks / LANES;
        (line + self.size * (block + self.blocks * (k / held)), k % held)
    }

    fn sum(&self, block: usize, i: usize, j: usize) -> (usize, usize) {
        if self.elements[0] == Element::F64 {
            return (j + self.size * block + 16 * (i % 4), i / 4);
        }
        // A lane holds four rows together. Lanes share out the rows first, and then the blocks.
        let side_by_side = LANES.div_ceil(self.size * self.size / 4);
        let groups = LANES / side_by_side / self.size;
        let lane = j + self.size * (i / 4 % groups + groups * (block % side_by_side));
        (lane, i % 4 + 4 * (i / (4 * groups) + self.size / (4 * groups) * (block / side_by_side)))
    }
}

impl Placed<'_> {
    pub(super) fn matrix(&self, matrix: Matrix) -> Compiled {
        let m = self.it.modifiers;
        let is_wide = matrix.elements[0] == Element::F64;
        let d = self.row(self.it.results[0])?;
        let words = usize::from(self.it.results[0].words);
        let source =
            |index: usize| self.source(self.it.sources[index], if is_wide { Type::F64 } else { Type::F32 });
        let factors = [source(0)?, source(1)?];
        let c = source(2)?;
        let negated = if is_wide && self.it.table.is_gfx942() { m.neg } else { 0 };
        let (shared, pattern) = if is_wide { (0, 0) } else { ((1_usize << m.abs) - 1, m.neg) };
        if shared >= matrix.blocks {
            return Err("this `cbsz`".into());
        }
        Ok(Box::new(move |context| {
            let rows = &mut *context.registers;
            let Matrix { size, depth, blocks, elements } = matrix;
            let sign = |index: usize| if negated >> index & 1 == 1 { -1.0 } else { 1.0 };
            let mut sums = vec![Row::ZERO; words];
            for block in 0..blocks {
                let [a, b] = [0, 1].map(|which| {
                    let block =
                        if which == 0 { block & !shared | usize::from(m.op_sel) & shared } else { block };
                    let value = |at: usize| {
                        let (lane, index) = matrix.factor(block, at / depth, at % depth);
                        let lane = match if which == 0 { 0 } else { usize::from(pattern) } {
                            0 => lane,
                            half @ (1 | 2) => lane % 32 + 32 * (half - 1),
                            3 => (lane + 16) % LANES,
                            quarter => lane % 16 + 16 * (quarter - 4),
                        };
                        sign(which)
                            * elements[which].value(element(
                                rows,
                                &factors[which],
                                elements[which].bits(),
                                index,
                                lane,
                            ))
                    };
                    (0..size * depth).map(value).collect::<Vec<_>>()
                });
                for (i, j) in (0..size * size).map(|at| (at / size, at % size)) {
                    let (lane, index) = matrix.sum(block, i, j);
                    let old = element(rows, &c, if is_wide { 64 } else { 32 }, index, lane);
                    let pairs = a[i * depth..][..depth].iter().zip(&b[j * depth..]);
                    if is_wide {
                        let sum = pairs.fold(sign(2) * f64::from_bits(old), |sum, (a, b)| a.mul_add(*b, sum));
                        let sum = settled(Type::F64, sum.to_bits(), []);
                        sums[2 * index][lane] = sum as u32;
                        sums[2 * index + 1][lane] = (sum >> 32) as u32;
                        continue;
                    }
                    let product: f64 = pairs.map(|(a, b)| a * b).sum();
                    sums[index][lane] = match elements[0] {
                        Element::I8 => (old as u32).wrapping_add_signed(product as i32),
                        _ => {
                            let sum = (product + f64::from(f32::from_bits(old as u32))) as f32;
                            settled(Type::F32, sum.to_bits().into(), []) as u32
                        }
                    };
                }
            }
            rows[d..d + words].copy_from_slice(&sums);
            Flow::Next
        }))
    }
}
