//! Executes the matrix multiplications, MFMA and WMMA.
//!
//! Their matrices are spread over the registers of all lanes, so they use every lane whatever `exec` says. This
//! gathers each matrix, multiplies, and spreads the result again. `table/matrix.rs` says where each element lies.

use rewarp_api::flow::Relation;
use rewarp_simt::Flow;
use rewarp_simt::links::{self, Link, Place};

use super::{Compiled, Context, Placed};
use crate::registers::{LANES, Row, Source};
use crate::table::kernel::to_half;
use crate::table::nan::settled;
use crate::table::{Element, Matrix, Slot, Type};

/// The indices of an instruction's sources, in `D = A * B + C`.
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

/// The bits of the element in a slot. They are the low bits of the result, and the caller ignores the rest.
fn element(rows: &[Row], source: &Source, bits: usize, Slot { lane, index }: Slot) -> u64 {
    match source {
        Source::Row(row) => {
            Source::Row(row + index * bits / 32).lane(rows, bits == 64, lane) >> (index * bits % 32)
        }
        constant => constant.lane(rows, bits == 64, lane),
    }
}

fn set_element(rows: &mut [Row], bits: usize, Slot { lane, index }: Slot, value: u64) {
    let row = index * bits / 32;
    if bits == 16 {
        let shift = index * bits % 32;
        rows[row][lane] = rows[row][lane] & !(0xffff << shift) | (value as u32) << shift;
        return;
    }
    rows[row][lane] = value as u32;
    if bits == 64 {
        rows[row + 1][lane] = (value >> 32) as u32;
    }
}

fn place(first_row: usize, bits: usize, Slot { lane, index }: Slot) -> Place {
    Place::Register {
        row: (first_row + index * bits / 32) as u32,
        lane,
        byte: (index * bits % 32 / 8) as u32,
    }
}

/// One matrix instruction: `D = A * B + C`, for each block.
struct Product {
    matrix: Matrix,
    sources: [Source; 3],
    /// The first row of D.
    result: usize,
    /// A bit for each source that is negated.
    negated: u8,
    /// From `cbsz` and `abid`: a block takes A from the block whose number has `broadcast_from` in the
    /// `broadcast_bits`.
    broadcast_bits: usize,
    broadcast_from: usize,
    /// `blgp`: which lanes hold B.
    lane_pattern: usize,
    /// Sums of 16 bits lie in the high halves of their registers.
    uses_high_halves: bool,
    saturates: bool,
}

impl Product {
    fn format(&self, source: usize) -> Element {
        if source == C { self.matrix.sum } else { self.matrix.elements[source] }
    }

    fn value(&self, rows: &[Row], source: usize, slot: Slot) -> f64 {
        let format = self.format(source);
        let sign = if self.negated >> source & 1 == 1 { -1.0 } else { 1.0 };
        sign * format.value(element(rows, &self.sources[source], format.bits(), slot))
    }

    /// Where a block finds an element of A by its row, or one of B by its column.
    fn factor_slot(&self, source: usize, block: usize, line: usize, k: usize) -> Slot {
        if source == A {
            let block = (block & !self.broadcast_bits) | (self.broadcast_from & self.broadcast_bits);
            return self.matrix.factor_slot(block, line, k);
        }
        let Slot { lane, index } = self.matrix.factor_slot(block, line, k);
        let lane = match self.lane_pattern {
            0 => lane,
            half @ (1 | 2) => lane % 32 + 32 * (half - 1),
            3 => (lane + 16) % LANES,
            quarter => lane % 16 + 16 * (quarter - 4),
        };
        Slot { lane, index }
    }

    /// A block's A by rows, or its B by columns.
    fn factor(&self, rows: &[Row], source: usize, block: usize) -> Vec<f64> {
        let Matrix { size, depth, .. } = self.matrix;
        let value = |at| self.value(rows, source, self.factor_slot(source, block, at / depth, at % depth));
        (0..size * depth).map(value).collect()
    }

    /// The bits of one element of D.
    fn sum(&self, row: &[f64], column: &[f64], old: f64) -> u64 {
        let pairs = row.iter().zip(column);
        if self.matrix.sum == Element::F64 {
            return settled(Type::F64, pairs.fold(old, |sum, (a, b)| a.mul_add(*b, sum)).to_bits(), []);
        }
        let sum = pairs.map(|(a, b)| a * b).sum::<f64>() + old;
        let single = || settled(Type::F32, (sum as f32).to_bits().into(), []);
        match self.matrix.sum {
            Element::I32 if self.saturates => sum as i32 as u64,
            Element::I32 => sum as i64 as u64,
            Element::F16 => settled(Type::F16, to_half(sum).into(), []),
            Element::Bf16 if sum.is_nan() => single() >> 16,
            Element::Bf16 => half::bf16::from_f64(sum).to_bits().into(),
            _ => single(),
        }
    }

    /// Fills a block's part of `sums`.
    fn multiply(&self, context: &mut Context<'_>, block: usize, sums: &mut [Row]) {
        let Matrix { depth, sum, .. } = self.matrix;
        let a = self.factor(context.registers, A, block);
        let b = self.factor(context.registers, B, block);
        let mut special_sums = Vec::new();
        for (i, row) in a.chunks(depth).enumerate() {
            for (j, column) in b.chunks(depth).enumerate() {
                let Some(mut slot) = self.matrix.sum_slot(block, i, j) else { continue };
                slot.index += usize::from(self.uses_high_halves);
                let old = self.value(context.registers, C, slot);
                if !old.is_finite() {
                    special_sums.push(old);
                }
                set_element(sums, sum.bits(), slot, self.sum(row, column, old));
                if context.explained_lanes() >> slot.lane & 1 == 1
                    && let Some(link) = self.explain(context.registers, block, [i, j], slot)
                {
                    context.link(link);
                }
            }
        }
        for values in [&a, &b, &special_sums] {
            context.multiplies(values);
        }
    }

    fn described(&self, rows: &[Row], source: usize, slot: Slot) -> links::Element {
        let bits = self.format(source).bits();
        let place = match self.sources[source] {
            Source::Row(row) => place(row, bits, slot),
            Source::Constant(_) => Place::Constant,
        };
        links::Element {
            place,
            bytes: bits as u32 / 8,
            bits: element(rows, &self.sources[source], bits, slot),
        }
    }

    /// Tells a debugger which inputs count most in element `[i, j]` of D, which lies in `slot`. Returns `None` for
    /// 4-bit inputs, which have no address.
    #[cold]
    fn explain(&self, rows: &[Row], block: usize, [i, j]: [usize; 2], slot: Slot) -> Option<Link> {
        let Matrix { depth, elements, sum, .. } = self.matrix;
        if elements[A].bits() < 8 {
            return None;
        }
        let factor = |source: usize, line: usize, k: usize| {
            let slot = self.factor_slot(source, block, line, k);
            (self.described(rows, source, slot), self.value(rows, source, slot))
        };
        let [a, b] = links::chief_term((0..depth).map(|k| [factor(A, i, k), factor(B, j, k)]))?;
        let relation = match (elements[A].float(), elements[B].float(), sum.float()) {
            (Some(left), Some(right), Some(sum)) => Relation::Product { factors: [left, right], sum },
            _ => Relation::Other { carries: false },
        };
        Some(Link {
            lane: slot.lane,
            to: place(self.result, sum.bits(), slot),
            bytes: sum.bits() as u32 / 8,
            relation,
            from: vec![a, b, self.described(rows, C, slot)],
        })
    }
}

impl Placed<'_> {
    fn product(&self, matrix: Matrix) -> Compiled<Product> {
        let constant_type = match matrix.sum {
            Element::F64 => Type::F64,
            Element::F16 => Type::F16,
            _ => Type::F32,
        };
        let source = |index: usize| self.source(self.it.sources[index], constant_type);
        let mut product = Product {
            matrix,
            sources: [source(A)?, source(B)?, source(C)?],
            result: self.row(self.it.results[0])?,
            negated: 0,
            broadcast_bits: 0,
            broadcast_from: 0,
            lane_pattern: 0,
            uses_high_halves: false,
            saturates: false,
        };
        // These instructions have their own fields where others have `abs`, `op_sel` and `neg`.
        let modifiers = self.it.modifiers;
        if matrix.is_wmma && matrix.sum == Element::I32 {
            product.saturates = modifiers.clamp;
            for source in [A, B] {
                if modifiers.neg >> source & 1 == 0 {
                    product.matrix.elements[source] = matrix.elements[source].unsigned();
                }
            }
        } else if matrix.is_wmma {
            let is_constant = matches!(&product.sources[C], Source::Constant(rows) if rows[0][0] != 0);
            if modifiers.neg | modifiers.abs != 0 || is_constant && matrix.sum == Element::Bf16 {
                return Err("this form of the matrix product".into());
            }
            product.uses_high_halves = matrix.sum.bits() == 16 && modifiers.op_sel >> C & 1 == 1;
        } else if matrix.sum != Element::F64 {
            product.broadcast_bits = (1 << modifiers.abs) - 1;
            product.broadcast_from = modifiers.op_sel.into();
            product.lane_pattern = modifiers.neg.into();
        } else if self.it.table.is_gfx942() {
            product.negated = modifiers.neg;
        }
        if product.broadcast_bits >= matrix.blocks {
            return Err("this `cbsz`".into());
        }
        Ok(product)
    }

    pub(super) fn matrix(&self, matrix: Matrix) -> Compiled {
        let product = self.product(matrix)?;
        let rows = product.result..product.result + usize::from(self.it.results[0].words);
        Ok(Box::new(move |context| {
            let mut sums = context.registers[rows.clone()].to_vec();
            for block in 0..matrix.blocks {
                product.multiply(context, block, &mut sums);
            }
            context.registers[rows.clone()].copy_from_slice(&sums);
            Flow::Next
        }))
    }
}
