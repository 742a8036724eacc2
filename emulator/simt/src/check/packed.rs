//! A page's cells, compressed while a launch is busy elsewhere.
//!
//! Neighbouring cells differ in the same way, as by one thread. So each field is kept as the differences along the page,
//! which repeat.

use rewarp_api::PAGE_SIZE;

use super::cells::{Cell, WORDS};

pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(cells: &[Cell]) -> Packed {
        let mut columns = vec![[0; 4]; Cell::FIELDS * WORDS];
        let mut previous = [0; Cell::FIELDS];
        for (index, cell) in cells.iter().enumerate() {
            let fields = cell.to_fields();
            for field in 0..Cell::FIELDS {
                columns[field * WORDS + index] = fields[field].wrapping_sub(previous[field]).to_le_bytes();
            }
            previous = fields;
        }
        Packed(lz4_flex::compress(columns.as_flattened()).into())
    }

    pub fn unpack(&self) -> Box<[Cell]> {
        let bytes = lz4_flex::decompress(&self.0, Cell::FIELDS * PAGE_SIZE)
            .expect("these bytes were compressed here");
        let (columns, _) = bytes.as_chunks();
        let mut fields = [0_u32; Cell::FIELDS];
        let next = |index: usize| {
            for (field, value) in fields.iter_mut().enumerate() {
                *value = value.wrapping_add(u32::from_le_bytes(columns[field * WORDS + index]));
            }
            Cell::from_fields(fields)
        };
        (0..WORDS).map(next).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::cells::{Stamp, Strength};
    use super::*;

    #[test]
    fn cells_come_back_as_they_were_from_far_less_room() {
        let cell = |index: u32| Cell {
            write: Stamp::new(1 << 40 | u64::from(index / 32), index, 7, Strength::Tally),
            reads: [
                Stamp::new(5, 2 * index, 3, Strength::Strong),
                Stamp::new(4, 9, 1 << 30, Strength::BeforeTally),
            ],
            value: index.wrapping_mul(index).wrapping_mul(0x9e37_79b9),
            tag: index / 500,
            defined: 15,
            written: 3,
            read: 12,
            stored: 1,
            inherited: 8,
            released: index < 100,
        };
        let cells: Vec<_> = (0..WORDS as u32).map(cell).collect();
        let packed = Packed::new(&cells);
        assert!(*packed.unpack() == *cells);
        assert!(packed.0.len() < 2 * PAGE_SIZE, "{}", packed.0.len());
    }
}
