//! [`Memory`]: device memory as a routine sees it.
//!
//! A routine loads each operand whole, computes, and stores its results. Every access is checked against the
//! allocations, and can be noted for the checks and for watchpoints.

mod raw;
mod runs;

use std::ops::Range;

use rewarp_api::check::Ranges;
use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;

use crate::element::Format;
use crate::matrix::{Matrix, View};
use crate::number::{Complex, Number};
use crate::operand::{Batched, Buffer, Operand, Scalar, Spacing, gather};
use runs::Runs;

/// The most elements of one operand, which is loaded whole into the memory of this process.
const MOST_ELEMENTS: usize = 1 << 30;
/// An array of up to so many elements is allowed however little device memory there is.
const FEW_ELEMENTS: usize = 1 << 22;

/// Why a routine faults.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{} {} bytes of `{}` from {start}, and those from {outside} on are outside its allocation", verb(*writes), len, buffer.name)]
    OutOfBounds { buffer: Buffer, writes: bool, start: DeviceAddr, len: u64, outside: DeviceAddr },
    #[error("writes `{}`, which is in memory that the device may only read", buffer.name)]
    ReadOnly { buffer: Buffer },
    #[error("needs `{}` at a multiple of {} bytes, and it is at {}", buffer.name, buffer.element.format.bytes(), buffer.address)]
    Misaligned { buffer: Buffer, writes: bool },
    /// An index that was read from the device is out of range.
    #[error("finds the index {index} in `{}`, which is out of range", buffer.name)]
    BadIndex { buffer: Buffer, index: f64 },
    #[error("needs a larger array than the software device can hold")]
    TooLarge,
    #[error("needs the device memory at {0}, which cannot be loaded from the trace")]
    Unavailable(DeviceAddr),
}

fn verb(writes: bool) -> &'static str {
    if writes { "writes" } else { "reads" }
}

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The number of elements in an array of this shape, if there is room for one.
pub(crate) fn room_for(lens: &[usize]) -> Result<usize> {
    let count = lens.iter().fold(1_usize, |count, &len| count.saturating_mul(len));
    if count <= MOST_ELEMENTS { Ok(count) } else { Err(Error::TooLarge) }
}

/// Checks that there is room for an array that lies nowhere in device memory, such as one that repeats a single
/// element. A large one may have no more elements than the device has bytes allocated.
pub(crate) fn room_beside(device: &DeviceMemory, count: usize) -> Result {
    let allocated =
        || device.allocations().iter().map(|allocation| allocation.size).fold(0, u64::saturating_add);
    if room_for(&[count])? <= FEW_ELEMENTS || count as u64 <= allocated() {
        Ok(())
    } else {
        Err(Error::TooLarge)
    }
}

/// The bytes that a routine read or wrote through one of its arguments.
#[derive(Clone, Debug)]
pub struct Use {
    pub buffer: Buffer,
    pub writes: bool,
    pub bytes: Ranges,
}

/// An element of a result, and a NaN or an infinity that it is computed from.
#[derive(Clone, Copy, Debug)]
pub struct Blame {
    pub result: Buffer,
    pub cause: Buffer,
}

/// Device memory while a routine runs.
pub struct Memory {
    pub device: DeviceMemory,
    /// What the routine has read and written, if that is being noted.
    uses: Option<Vec<Use>>,
    /// If this is not `None`, products add to it.
    pub blames: Option<Vec<Blame>>,
}

/// A matrix that is kept in the order of its memory, which a product can take as it is.
pub(crate) struct Factor<T> {
    stored: Matrix<T>,
    is_transposed: bool,
}

impl<T: Number> Factor<T> {
    pub fn view(&self) -> View<'_, T> {
        if self.is_transposed { self.stored.view().transposed() } else { self.stored.view() }
    }
}

impl Memory {
    pub fn new(device: DeviceMemory) -> Self {
        Self { device, uses: None, blames: None }
    }

    /// Like `new`, but it notes each access for [`Memory::uses`].
    pub fn observed(device: DeviceMemory) -> Self {
        Self { uses: Some(Vec::new()), ..Self::new(device) }
    }

    pub fn uses(&self) -> &[Use] {
        self.uses.as_deref().unwrap_or_default()
    }

    fn note(&mut self, buffer: Buffer, writes: bool, runs: &Runs) {
        let Some(uses) = &mut self.uses else { return };
        let is_same = |it: &Use| {
            let is_same_pointer = it.buffer.name == buffer.name && it.buffer.argument == buffer.argument;
            is_same_pointer && it.buffer.element == buffer.element && it.writes == writes
        };
        let used = match uses.iter().position(is_same) {
            Some(index) => &mut uses[index],
            None => uses.push_mut(Use { buffer, writes, bytes: Ranges::default() }),
        };
        runs.for_each(|bytes| used.bytes.insert(bytes));
    }

    /// Faults now as a store would later, before time is spent on the values.
    pub(crate) fn require(&self, output: &Operand) -> Result {
        Runs::of(output, true, &self.device).map(drop)
    }

    fn read<T: Number>(&self, runs: &Runs, format: Format) -> Result<Vec<T>> {
        let mut values = Vec::new();
        values.try_reserve_exact(runs.bytes() / format.bytes()).map_err(|_| Error::TooLarge)?;
        let mut result = Ok(());
        for_each_piece(runs, |at, within| match self.device.page(at) {
            Ok(page) => format.decode(&page[within], &mut values),
            Err(_) => result = Err(Error::Unavailable(at)),
        });
        result.map(|()| values)
    }

    fn write<T: Number>(&mut self, runs: &Runs, format: Format, mut values: &[T]) -> Result {
        let mut result = Ok(());
        for_each_piece(runs, |at, within| {
            let (these, rest) = values.split_at(within.len() / format.bytes());
            values = rest;
            match self.device.page_mut(at) {
                Ok(page) => format.encode(these, &mut page[within]),
                Err(_) => result = Err(Error::Unavailable(at)),
            }
        });
        result
    }

    pub fn load<T: Number>(&mut self, operand: &Operand) -> Result<Vec<T>> {
        let runs = Runs::of(operand, false, &self.device)?;
        self.note(operand.buffer, false, &runs);
        let format = operand.element().format;
        let values = if operand.element().is_complex {
            let sign = if operand.is_conjugate { -1.0 } else { 1.0 };
            let parts: Vec<f64> = self.read(&runs, format)?;
            parts.as_chunks().0.iter().map(|&[re, im]| T::from_complex(Complex::new(re, sign * im))).collect()
        } else {
            self.read(&runs, format)?
        };
        match runs.to_operand_order() {
            Some(axes) => Ok(gather(&values, &axes)),
            None => Ok(values),
        }
    }

    /// Stores `values`, which must have one value for each element of the operand.
    pub fn store<T: Number>(&mut self, operand: &Operand, values: &[T]) -> Result {
        let runs = Runs::of(operand, true, &self.device)?;
        self.note(operand.buffer, true, &runs);
        let reordered = runs.to_memory_order().map(|axes| gather(values, &axes));
        let values = reordered.as_deref().unwrap_or(values);
        let format = operand.element().format;
        if !operand.element().is_complex {
            return self.write(&runs, format, values);
        }
        let parts: Vec<f64> = values.iter().flat_map(|it| [it.to_complex().re, it.to_complex().im]).collect();
        self.write(&runs, format, &parts)
    }

    pub(crate) fn matrix<T: Number>(&mut self, operand: &Operand) -> Result<Matrix<T>> {
        room_for(&[operand.rows().max(1), operand.columns().max(1)])?;
        Ok(Matrix { rows: operand.rows(), columns: operand.columns(), values: self.load(operand)? })
    }

    /// Of the rows (axis 0) or the columns (axis 1) of a matrix, reads only those that are named. The others are zero.
    pub(crate) fn lines<T: Number>(
        &mut self,
        operand: &Operand,
        axis: usize,
        named: impl Iterator<Item = usize>,
    ) -> Result<Matrix<T>> {
        Runs::of(operand, false, &self.device)?;
        let mut matrix = Matrix::zeros(operand.rows(), operand.columns());
        let mut named: Vec<usize> = named.collect();
        named.sort_unstable();
        named.dedup();
        for run in named.chunk_by(|&line, &next| next == line + 1) {
            let part: Matrix<T> = self.matrix(&operand.part(axis, run[0], run.len()))?;
            let [top, left] = if axis == 0 { [run[0], 0] } else { [0, run[0]] };
            for column in 0..part.columns {
                matrix.column_mut(left + column)[top..][..part.rows].copy_from_slice(part.column(column));
            }
        }
        Ok(matrix)
    }

    pub(crate) fn factor<T: Number>(&mut self, operand: &Operand) -> Result<Factor<T>> {
        let is_transposed = matches!(operand.axes[..], [rows, columns] if rows.stride > columns.stride);
        let stored =
            if is_transposed { &operand.clone().apply(crate::Operation::Transpose) } else { operand };
        Ok(Factor { stored: self.matrix(stored)?, is_transposed })
    }

    pub(crate) fn scalar<T: Number>(&mut self, scalar: Scalar) -> Result<T> {
        match scalar {
            Scalar::Value(value) => Ok(T::from_complex(value)),
            Scalar::At(buffer) => Ok(self.load(&buffer.array(1))?[0]),
        }
    }

    pub fn put<T: Number>(&mut self, buffer: Buffer, value: T) -> Result {
        self.store(&buffer.array(1), &[value])
    }

    /// Loads integers that must lie in `range`, and returns them counted from its start.
    pub(crate) fn indices(&mut self, operand: &Operand, range: Range<usize>) -> Result<Vec<usize>> {
        let values: Vec<f64> = self.load(operand)?;
        match values.iter().find(|&&index| !(range.start as f64..range.end as f64).contains(&index)) {
            Some(&index) => Err(Error::BadIndex { buffer: operand.buffer, index }),
            None => Ok(values.iter().map(|&index| index as usize - range.start).collect()),
        }
    }

    /// Operand number `index` of a batch. That may take reading a pointer from the device.
    pub(crate) fn nth(&mut self, batch: &Batched, index: usize) -> Result<Operand> {
        let mut operand = batch.first.clone();
        match batch.spacing {
            Spacing::Stride(stride) => {
                operand.buffer = operand.buffer.offset(stride.wrapping_mul(index as i64))
            }
            Spacing::Pointers => {
                let pointer = operand.buffer.of(Format::I64.real()).offset(index as i64);
                operand.buffer.argument = None;
                // A double holds any address of a device exactly.
                operand.buffer.address = DeviceAddr(self.scalar::<f64>(Scalar::At(pointer))? as i64 as u64);
            }
        }
        Ok(operand)
    }

    /// Makes `values` alpha times themselves, plus beta times `old`. If beta is zero, `old` is not read.
    pub(crate) fn blend<T: Number>(&mut self, values: &mut [T], alpha: T, beta: T, old: &Operand) -> Result {
        if alpha != T::ONE {
            values.iter_mut().for_each(|value| *value = alpha * *value);
        }
        if beta != T::ZERO {
            crate::number::add_multiple(values, beta, &self.load(old)?);
        }
        Ok(())
    }

    /// Stores alpha times `values`, plus beta times what is there.
    pub(crate) fn update<T: Number>(
        &mut self,
        to: &Operand,
        mut values: Vec<T>,
        alpha: Scalar,
        beta: Scalar,
    ) -> Result {
        let alpha = self.scalar(alpha)?;
        let beta = self.scalar(beta)?;
        self.blend(&mut values, alpha, beta, to)?;
        self.store(to, &values)
    }
}

/// Cuts runs at the ends of pages. `visit` gets an address, and the place of the piece in its page.
fn for_each_piece(runs: &Runs, mut visit: impl FnMut(DeviceAddr, Range<usize>)) {
    runs.for_each(|mut bytes| {
        while !bytes.is_empty() {
            let offset = bytes.start as usize % PAGE_SIZE;
            let len = (PAGE_SIZE - offset).min((bytes.end - bytes.start) as usize);
            visit(DeviceAddr(bytes.start), offset..offset + len);
            bytes.start += len as u64;
        }
    });
}
