//! The left operand of `mma.sp`, of whose columns only half are kept.
//!
//! A row is cut into chunks of four units, of which two are kept. A unit is 16 bits, or 8 where elements are smaller.
//! Four bits of metadata for each chunk give the places of its two.

use crate::exec::lanewise::Source;
use crate::exec::{Decoded, Decoder, Row};
use crate::syntax::{Number, Operand};
use crate::types::Type;

const ROWS: usize = 16;
/// The four lanes of a group hold the metadata of one row in the upper half of the matrix, and one in the lower.
const GROUP_LANES: usize = 4;
const HALF_ROWS: usize = ROWS / 2;
const CHUNK_UNITS: usize = 4;

pub struct Sparsity {
    metadata: Source,
    /// The first lane of each group whose metadata counts.
    first_holder: usize,
    element_bits: usize,
    /// The columns of the whole matrix, kept or not.
    columns: usize,
}

impl Sparsity {
    pub fn read(
        d: &mut Decoder<'_, '_>,
        [rows, _, columns]: [usize; 3],
        element_bits: usize,
    ) -> Decoded<Self> {
        let metadata = d.source(4, Type::B32)?;
        let &Operand::Number(Number::Integer(selector @ 0..4)) = d.operand(5)? else {
            return Err("its selector must be a small constant".into());
        };
        let mut sparsity = Sparsity { metadata, first_holder: 0, element_bits, columns };
        // Each lane has the bits for eight chunks.
        let holders = 2 * columns * element_bits / (CHUNK_UNITS * sparsity.unit_bits()) / 8;
        sparsity.first_holder = selector as usize * holders;
        let is_known = rows == ROWS
            && matches!(element_bits, 4 | 8 | 16 | 32)
            && matches!(columns * element_bits, 256 | 512);
        if !is_known || sparsity.first_holder + holders > GROUP_LANES {
            return Err("its shape or its selector is unknown".into());
        }
        Ok(sparsity)
    }

    fn unit_bits(&self) -> usize {
        if self.element_bits >= 16 { 16 } else { 8 }
    }

    /// The four bits of metadata for one chunk of a row.
    fn places(&self, registers: &[Row], row: usize, chunk: usize) -> usize {
        let half = row / HALF_ROWS;
        let (holder, index) = match self.unit_bits() {
            16 => (chunk / 4, 4 * half + chunk % 4),
            _ => (2 * (chunk / 8) + half, chunk % 8),
        };
        let lane = row % HALF_ROWS * GROUP_LANES + self.first_holder + holder;
        (self.metadata.rows(registers)[0][lane] >> (4 * index) & 0xf) as usize
    }

    /// The column of each element that is kept, row after row.
    pub fn columns(&self, registers: &[Row]) -> Vec<usize> {
        let kept = self.columns / 2;
        let unit_bits = self.unit_bits();
        let column = |at: usize| {
            let bit = at % kept * self.element_bits;
            let unit = bit / unit_bits;
            let place = self.places(registers, at / kept, unit / 2) >> (unit % 2 * 2) & 3;
            ((unit / 2 * CHUNK_UNITS + place) * unit_bits + bit % unit_bits) / self.element_bits
        };
        (0..ROWS * kept).map(column).collect()
    }
}
