//! Matrix multiplications, which use every lane whatever `exec` says.

use rewarp_simt::Flow;

use super::{Compiled, Context, Placed};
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

/// One matrix instruction: `D = A * B + C`, for each block.
struct Product {
    matrix: Matrix,
    /// A, B and C, and which of them are negated, a bit for each.
    sources: [Source; 3],
    negated: u8,
    /// `cbsz` and `abid`: blocks whose numbers differ only in these bits all take A from the one with those.
    broadcast_bits: usize,
    broadcast_from: usize,
    /// `blgp`: which lanes hold B.
    lane_pattern: usize,
}

impl Product {
    fn sign(&self, source: usize) -> f64 {
        if self.negated >> source & 1 == 1 { -1.0 } else { 1.0 }
    }

    /// A block's A by rows, or its B by columns. `holder` gives the lane that stands in for each.
    fn factor(&self, rows: &[Row], source: usize, block: usize, holder: impl Fn(usize) -> usize) -> Vec<f64> {
        let Matrix { size, depth, elements, .. } = self.matrix;
        let format = elements[source];
        let value = |at: usize| {
            let (lane, index) = self.matrix.factor(block, at / depth, at % depth);
            let bits = element(rows, &self.sources[source], format.bits(), index, holder(lane));
            self.sign(source) * format.value(bits)
        };
        (0..size * depth).map(value).collect()
    }

    fn holder_of_b(&self, lane: usize) -> usize {
        match self.lane_pattern {
            0 => lane,
            half @ (1 | 2) => lane % 32 + 32 * (half - 1),
            3 => (lane + 16) % LANES,
            quarter => lane % 16 + 16 * (quarter - 4),
        }
    }

    /// Fills a block's part of `sums`.
    fn multiply(&self, context: &mut Context<'_>, block: usize, sums: &mut [Row]) {
        let rows = &*context.registers;
        let mut special_sums = Vec::new();
        let Matrix { size, depth, elements, .. } = self.matrix;
        let block_of_a = (block & !self.broadcast_bits) | (self.broadcast_from & self.broadcast_bits);
        let a = self.factor(rows, 0, block_of_a, |lane| lane);
        let b = self.factor(rows, 1, block, |lane| self.holder_of_b(lane));
        for (i, j) in (0..size * size).map(|at| (at / size, at % size)) {
            let (lane, index) = self.matrix.sum(block, i, j);
            let pairs = a[i * depth..][..depth].iter().zip(&b[j * depth..]);
            if elements[0] == Element::F64 {
                let old = self.sign(2) * f64::from_bits(element(rows, &self.sources[2], 64, index, lane));
                if !old.is_finite() {
                    special_sums.push(old);
                }
                let sum = pairs.fold(old, |sum, (a, b)| a.mul_add(*b, sum));
                let sum = settled(Type::F64, sum.to_bits(), []);
                sums[2 * index][lane] = sum as u32;
                sums[2 * index + 1][lane] = (sum >> 32) as u32;
                continue;
            }
            let old = element(rows, &self.sources[2], 32, index, lane) as u32;
            let product: f64 = pairs.map(|(a, b)| a * b).sum();
            sums[index][lane] = if elements[0] == Element::I8 {
                old.wrapping_add_signed(product as i32)
            } else {
                let old = f64::from(f32::from_bits(old));
                if !old.is_finite() {
                    special_sums.push(old);
                }
                let sum = (product + old) as f32;
                settled(Type::F32, sum.to_bits().into(), []) as u32
            };
        }
        for values in [&a, &b, &special_sums] {
            context.multiplies(values);
        }
    }
}

impl Placed<'_> {
    pub(super) fn matrix(&self, matrix: Matrix) -> Compiled {
        let is_wide = matrix.elements[0] == Element::F64;
        let result = self.row(self.it.results[0])?;
        let words = usize::from(self.it.results[0].words);
        let source =
            |index: usize| self.source(self.it.sources[index], if is_wide { Type::F64 } else { Type::F32 });
        let sources = [source(0)?, source(1)?, source(2)?];
        let mut product =
            Product { matrix, sources, negated: 0, broadcast_bits: 0, broadcast_from: 0, lane_pattern: 0 };
        // These instructions have their own fields where others have `abs`, `op_sel` and `neg`.
        let modifiers = self.it.modifiers;
        if !is_wide {
            product.broadcast_bits = (1 << modifiers.abs) - 1;
            product.broadcast_from = modifiers.op_sel.into();
            product.lane_pattern = modifiers.neg.into();
        } else if self.it.table.is_gfx942() {
            product.negated = modifiers.neg;
        }
        if product.broadcast_bits >= matrix.blocks {
            return Err("this `cbsz`".into());
        }
        Ok(Box::new(move |context| {
            let mut sums = vec![Row::ZERO; words];
            for block in 0..matrix.blocks {
                product.multiply(context, block, &mut sums);
            }
            context.registers[result..result + words].copy_from_slice(&sums);
            Flow::Next
        }))
    }
}
