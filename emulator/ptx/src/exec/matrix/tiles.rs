//! The fast path of `mma` for its common shapes with sums in `f32`. It adds the same terms in the same order.
//!
//! An operand's register is a *tile* of eight rows, each of which lies in four lanes. A word has `PARTS` neighbours of
//! a row. So the product can be taken tile by tile, without gathering the matrices.

#![allow(clippy::needless_range_loop, reason = "the compiler vectorises these loops as they are")]

use rewarp_simt::{Flow, vectorised};

use super::fragment::{Element, Fragment};
use crate::exec::float::single;
use crate::exec::format::Format;
use crate::exec::lanewise::Source;
use crate::exec::{Context, LANES, Row, Run};
use crate::load::Register;

/// Each part of each lane's word.
type Tile<const PARTS: usize> = [[f64; LANES]; PARTS];
/// One term of the right operand: its even columns, and its odd ones.
type Line = [[f64; 4]; 2];

pub struct Product {
    formats: [Format; 2],
    sources: [Vec<Source>; 3],
    to: Vec<Register>,
    /// How many tiles the result has down, and across.
    down: usize,
    across: usize,
    /// How many terms each sum has.
    terms: usize,
}

/// The most registers that a result may have.
const MAX_SUMS: usize = 8;

#[inline(always)]
fn read_tile<const PARTS: usize>(tile: &mut Tile<PARTS>, format: Format, row: &Row) {
    for part in 0..PARTS {
        for lane in 0..LANES {
            tile[part][lane] = format.widen(row[lane] >> (32 / PARTS * part)).into();
        }
    }
}

impl Product {
    /// Returns `None` if the fast path does not have these types.
    pub fn new(
        operands: &[(Fragment, Vec<Source>); 3],
        result: Fragment,
        to: &[Register],
    ) -> Option<Product> {
        let [left, right, start] = operands.each_ref().map(|(fragment, _)| *fragment);
        let (Element::Float(a), Element::Float(b)) = (left.element, right.element) else { return None };
        let are_single = [start, result].iter().all(|it| matches!(it.element, Element::Float(Format::F32)));
        let fills_registers =
            to.len() * LANES == result.rows * result.columns && to.iter().all(|it| it.rows() == 1);
        if !are_single || a.bits() != b.bits() || !fills_registers || to.len() > MAX_SUMS {
            return None;
        }
        Some(Product {
            formats: [a, b],
            sources: operands.each_ref().map(|(_, sources)| sources.clone()),
            to: to.into(),
            down: result.rows / 8,
            across: result.columns / 8,
            terms: left.columns,
        })
    }

    /// Puts the fast path before `general`, which alone tells observers of the numbers.
    pub fn or_else(self, general: Run) -> Run {
        match (self.formats[0].bits(), self.terms) {
            (32, 8) => self.with_depth::<2, 1>(general),
            (16, 8) => self.with_depth::<1, 2>(general),
            (16, 16) => self.with_depth::<2, 2>(general),
            (8, 32) => self.with_depth::<2, 4>(general),
            _ => general,
        }
    }

    /// A row of the left operand lies in `DEPTH` tiles.
    fn with_depth<const DEPTH: usize, const PARTS: usize>(self, general: Run) -> Run {
        vectorised(
            #[inline(always)]
            move |context| {
                if context.is_observed() || context.explained_lanes() != 0 {
                    general(context)
                } else {
                    self.run::<DEPTH, PARTS>(context)
                }
            },
        )
    }

    #[inline(always)]
    fn run<const DEPTH: usize, const PARTS: usize>(&self, context: &mut Context<'_>) -> Flow {
        let operand = |index: usize, number: usize| &self.sources[index][number].rows(context.registers)[0];
        let mut sums = [Row::ZERO; MAX_SUMS];
        let mut tiles = [[[0.0; LANES]; PARTS]; DEPTH];
        let mut lines = [[[[[0.0; 4]; 2]; PARTS]; 4]; DEPTH];
        for across in 0..self.across {
            for (deep, lines) in lines.iter_mut().enumerate() {
                read_tile(&mut tiles[0], self.formats[1], operand(1, across * DEPTH + deep));
                transpose(&tiles[0], lines);
            }
            for down in 0..self.down {
                for (deep, tile) in tiles.iter_mut().enumerate() {
                    read_tile(tile, self.formats[0], operand(0, deep * self.down + down));
                }
                let first = 2 * (across * self.down + down);
                let results = multiply(&tiles, &lines, [operand(2, first), operand(2, first + 1)]);
                sums[first..first + 2].copy_from_slice(&results);
            }
        }
        for (register, row) in self.to.iter().zip(&sums) {
            context.registers[register.row as usize].assign(row, context.lanes);
        }
        Flow::Next
    }
}

/// The right operand's tile has a column of the product in each of its rows.
#[inline(always)]
fn transpose<const PARTS: usize>(tile: &Tile<PARTS>, lines: &mut [[Line; PARTS]; 4]) {
    for part in 0..PARTS {
        for lane in 0..LANES {
            let column = lane / 4;
            lines[lane % 4][part][column % 2][column / 2] = tile[part][lane];
        }
    }
}

/// One tile of the result, as the registers of its even and its odd columns.
#[inline(always)]
fn multiply<const DEPTH: usize, const PARTS: usize>(
    tiles: &[Tile<PARTS>; DEPTH],
    lines: &[[[Line; PARTS]; 4]; DEPTH],
    starts: [&Row; 2],
) -> [Row; 2] {
    /// So many rows' sums stay in the processor's registers.
    const ROWS: usize = 4;
    let mut results = [Row::ZERO; 2];
    for top in (0..8).step_by(ROWS) {
        let mut sums = [[0.0; 4 * ROWS]; 2];
        for parity in 0..2 {
            for at in 0..4 * ROWS {
                sums[parity][at] = f32::from_bits(starts[parity][4 * top + at]).into();
            }
        }
        for term in 0..DEPTH * 4 * PARTS {
            let [deep, word, part] = [term / (4 * PARTS), term / PARTS % 4, term % PARTS];
            let line = &lines[deep][word][part];
            let factors = &tiles[deep][part][4 * top..][..4 * ROWS];
            for parity in 0..2 {
                for at in 0..4 * ROWS {
                    sums[parity][at] =
                        factors[at / 4 * 4 + word].mul_add(line[parity][at % 4], sums[parity][at]);
                }
            }
        }
        for parity in 0..2 {
            for at in 0..4 * ROWS {
                results[parity][4 * top + at] = single(sums[parity][at] as f32).to_bits();
            }
        }
    }
    results
}
