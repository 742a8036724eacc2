//! Sparse matrices, by compressed rows, compressed columns or coordinates.

mod banded;
mod construction;
mod direct;
mod incomplete;
mod pruning;
mod rows;
mod triangular;

pub use banded::BandedSolve;
pub use construction::Construction;
pub use direct::DirectSolve;
pub use incomplete::{Boost, Factorization, Pivots};
pub use pruning::Counts;
pub use triangular::SparseSolve;

use crate::memory::room_for;
use crate::{Batched, Buffer, Error, Matrix, Memory, Number, Operand, Operation, Result, Scalar, in_field};

/// The row of each entry, or its column.
#[derive(Clone, Copy, Debug)]
pub struct Indices {
    pub buffer: Buffer,
    /// How many rows or columns there are.
    pub len: usize,
    /// The entries are sorted by it, and the buffer holds where each row or column begins, and where the last ends.
    pub is_compressed: bool,
    /// The number of the first row, column or entry: 0 or 1.
    pub base: usize,
    /// In elements, from one matrix of a batch to the next.
    pub stride: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Sparse {
    pub rows: Indices,
    pub columns: Indices,
    pub entries: usize,
    pub values: Buffer,
    pub stride: i64,
    pub is_conjugate: bool,
    /// Rows, columns and entries are counted in these blocks. Conversions accept only blocks of one number.
    pub blocks: Blocks,
}

/// Each entry is a dense square.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    pub side: usize,
    pub is_by_rows: bool,
}

impl Blocks {
    pub const NUMBERS: Self = Self { side: 1, is_by_rows: true };
}

impl Indices {
    pub fn load(&self, memory: &mut Memory, entries: usize) -> Result<Vec<usize>> {
        if !self.is_compressed {
            return memory.indices(&self.buffer.array(entries), self.base..self.base + self.len);
        }
        room_for(&[entries])?;
        let starts = memory.indices(&self.buffer.array(self.len + 1), self.base..self.base + entries + 1)?;
        if starts[0] != 0 || starts[self.len] != entries || !starts.is_sorted() {
            return Err(Error::BadIndex {
                buffer: self.buffer,
                index: (starts[self.len] + self.base) as f64,
            });
        }
        Ok((0..self.len)
            .flat_map(|index| std::iter::repeat_n(index, starts[index + 1] - starts[index]))
            .collect())
    }

    pub fn store(&self, memory: &mut Memory, indices: &[usize]) -> Result {
        let number = |index: usize| (index + self.base) as f64;
        if !self.is_compressed {
            let numbers: Vec<f64> = indices.iter().copied().map(number).collect();
            return memory.store(&self.buffer.array(numbers.len()), &numbers);
        }
        let to = self.buffer.array(self.len + 1);
        memory.require(&to)?;
        let starts = (0..=self.len).map(|index| number(indices.partition_point(|&other| other < index)));
        memory.store(&to, &starts.collect::<Vec<_>>())
    }

    fn nth(self, index: usize) -> Self {
        Self { buffer: self.buffer.offset(self.stride.wrapping_mul(index as i64)), ..self }
    }
}

/// Stores 0, 1, 2 and so on.
pub fn count_up(memory: &mut Memory, to: &Operand) -> Result {
    memory.require(to)?;
    memory.store(to, &(0..to.count()).map(|index| index as f64).collect::<Vec<_>>())
}

impl Sparse {
    pub fn apply(mut self, operation: Operation) -> Self {
        if operation != Operation::None {
            std::mem::swap(&mut self.rows, &mut self.columns);
            self.blocks.is_by_rows ^= true;
        }
        self.is_conjugate ^= operation == Operation::Adjoint;
        self
    }

    fn nth(self, index: usize) -> Self {
        let values = self.values.offset(self.stride.wrapping_mul(index as i64));
        Self { rows: self.rows.nth(index), columns: self.columns.nth(index), values, ..self }
    }

    /// The row and the column of each entry.
    fn places(&self, memory: &mut Memory) -> Result<Vec<(usize, usize)>> {
        let rows = self.rows.load(memory, self.entries)?;
        let columns = self.columns.load(memory, self.entries)?;
        let Blocks { side, is_by_rows } = self.blocks;
        crate::memory::room_beside(&memory.device, self.operand().count())?;
        let mut places = Vec::new();
        for (row, column) in rows.into_iter().zip(columns) {
            for (major, minor) in (0..side * side).map(|it| (it / side, it % side)) {
                let (down, right) = if is_by_rows { (major, minor) } else { (minor, major) };
                places.push((row * side + down, column * side + right));
            }
        }
        Ok(places)
    }

    fn operand(&self) -> Operand {
        let count = self.entries.saturating_mul(self.blocks.side).saturating_mul(self.blocks.side);
        Operand { is_conjugate: self.is_conjugate, ..self.values.array(count) }
    }

    /// Stores the entries in `to`, which may be this matrix, sorted by rows and then columns. If the pointer to the
    /// values is null, only the indices are sorted.
    pub fn sort_into(&self, memory: &mut Memory, to: &Sparse) -> Result {
        let places = self.places(memory)?;
        let mut order: Vec<usize> = (0..places.len()).collect();
        order.sort_by_key(|&entry| places[entry]);
        let (rows, columns): (Vec<_>, Vec<_>) = order.iter().map(|&entry| places[entry]).unzip();
        if !(to.rows.is_compressed && to.rows.buffer.address == self.rows.buffer.address) {
            to.rows.store(memory, &rows)?;
        }
        to.columns.store(memory, &columns)?;
        if self.values.is_null() {
            return Ok(());
        }
        let values: Vec<crate::Complex> = memory.load(&self.operand())?;
        memory.store(&to.operand(), &order.iter().map(|&entry| values[entry]).collect::<Vec<_>>())
    }

    pub fn to_dense(&self, memory: &mut Memory, to: &Operand) -> Result {
        fn run<T: Number>(memory: &mut Memory, a: &Sparse, to: &Operand) -> Result {
            memory.require(to)?;
            let mut dense = Matrix::<T>::zeros(to.rows(), to.columns());
            for (place, value) in a.places(memory)?.into_iter().zip(memory.load(&a.operand())?) {
                dense[place] = value;
            }
            memory.store(to, &dense.values)
        }
        in_field!(to.element(), run(memory, self, to))
    }
}

/// The elements of a dense vector that a sparse vector has entries for. The sparse vector is a matrix of one column.
pub struct Selection {
    pub sparse: Sparse,
    pub dense: Operand,
}

impl Selection {
    /// Copies the selected elements to the sparse vector's values.
    pub fn gather(&self, memory: &mut Memory) -> Result {
        let mut bytes: Vec<f64> = Vec::new();
        for row in self.sparse.rows.load(memory, self.sparse.entries)? {
            bytes.extend(memory.load::<f64>(&self.dense.part(0, row, 1).as_bytes())?);
        }
        memory.store(&self.sparse.operand().as_bytes(), &bytes)
    }

    /// Stores the sum of the selected elements' products with the sparse vector's values.
    pub fn dot(&self, memory: &mut Memory, result: Buffer) -> Result {
        let rows = self.sparse.rows.load(memory, self.sparse.entries)?;
        let values: Vec<crate::Complex> = memory.load(&self.sparse.operand())?;
        let dense: Matrix<crate::Complex> = memory.lines(&self.dense, 0, rows.iter().copied())?;
        let terms = rows.iter().zip(values).map(|(&row, value)| value * dense[(row, 0)]);
        memory.put(result, terms.sum::<crate::Complex>())
    }

    /// Replaces the selected elements with the sparse vector's values.
    pub fn scatter(&self, memory: &mut Memory) -> Result {
        let rows = self.sparse.rows.load(memory, self.sparse.entries)?;
        let bytes: Vec<f64> = memory.load(&self.sparse.operand().as_bytes())?;
        for (row, value) in rows.into_iter().zip(bytes.chunks(self.dense.element().bytes())) {
            memory.store(&self.dense.part(0, row, 1).as_bytes(), value)?;
        }
        Ok(())
    }
}

/// A product in which one of three matrices is sparse. Their shapes agree.
pub struct SparseProduct {
    pub alpha: Scalar,
    pub beta: Scalar,
    pub sparse: Sparse,
    /// In the order in which they stand in `c = alpha a b + beta c`.
    pub dense: [Batched; 2],
    /// The sparse one is `c`, of which only the entries are computed. Otherwise it is `a`.
    pub is_sampled: bool,
    pub count: usize,
}

impl SparseProduct {
    pub fn run(&self, memory: &mut Memory) -> Result {
        for index in 0..room_for(&[self.count])? {
            in_field!(self.dense[1].first.element(), multiply(memory, self, index))?;
        }
        Ok(())
    }
}

fn multiply<T: Number>(memory: &mut Memory, product: &SparseProduct, index: usize) -> Result {
    let sparse = product.sparse.nth(index);
    let places = sparse.places(memory)?;
    let first = memory.nth(&product.dense[0], index)?;
    let second = memory.nth(&product.dense[1], index)?;
    let counted = if memory.scalar::<T>(product.alpha)? == T::ZERO { &[] } else { &places[..] };
    let rows = counted.iter().map(|&(row, _)| row);
    let columns = counted.iter().map(|&(_, column)| column);
    if product.is_sampled {
        let first: Matrix<T> = memory.lines(&first, 0, rows)?;
        let second: Matrix<T> = memory.lines(&second, 1, columns)?;
        let entry = |&(row, column): &(usize, usize)| {
            (0..first.columns).map(|it| first[(row, it)] * second[(it, column)]).sum()
        };
        return memory.update::<T>(
            &sparse.operand(),
            places.iter().map(entry).collect(),
            product.alpha,
            product.beta,
        );
    }
    memory.require(&second)?;
    let first: Matrix<T> = memory.lines(&first, 0, columns)?;
    let values: Vec<T> = memory.load(&sparse.operand().part(0, 0, counted.len()))?;
    let mut result = Matrix::<T>::zeros(second.rows(), second.columns());
    for (index, to) in result.columns_mut().enumerate() {
        for (&(row, column), &value) in places.iter().zip(&values) {
            to[row] += value * first[(column, index)];
        }
    }
    memory.update(&second, result.values, product.alpha, product.beta)
}
