//! A square sparse matrix as lists of its rows' entries, on which factorisations work.

use super::Sparse;
use crate::memory::room_beside;
use crate::{Memory, Number, Result};

#[derive(Clone, Copy)]
pub(super) struct Entry<T> {
    pub column: usize,
    pub value: T,
    /// Its index among the stored values.
    pub place: usize,
}

/// Its entries are sorted by column.
#[derive(Clone)]
pub(super) struct Row<T>(pub Vec<Entry<T>>);

impl<T: Number> Row<T> {
    pub fn find(&self, column: usize) -> Option<usize> {
        self.0.binary_search_by_key(&column, |entry| entry.column).ok()
    }

    /// Zero where it has no entry.
    pub fn at(&self, column: usize) -> T {
        self.find(column).map_or(T::ZERO, |index| self.0[index].value)
    }

    /// The entries that lie left of `column`.
    pub fn before(&self, column: usize) -> &[Entry<T>] {
        &self.0[..self.0.partition_point(|entry| entry.column < column)]
    }
}

impl Sparse {
    /// The number of rows, with those within blocks.
    pub fn order(&self) -> usize {
        self.rows.len.saturating_mul(self.blocks.side)
    }

    pub(super) fn load_rows<T: Number>(&self, memory: &mut Memory) -> Result<Vec<Row<T>>> {
        let places = self.places(memory)?;
        let values: Vec<T> = memory.load(&self.operand())?;
        room_beside(&memory.device, self.order())?;
        let mut rows = vec![Row(Vec::new()); self.order()];
        for (place, ((row, column), value)) in places.into_iter().zip(values).enumerate() {
            rows[row].0.push(Entry { column, value, place });
        }
        for row in &mut rows {
            row.0.sort_by_key(|entry| entry.column);
        }
        Ok(rows)
    }
}
