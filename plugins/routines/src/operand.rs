//! Where a routine's arguments lie in device memory.

use rewarp_schema::DeviceAddr;

use crate::element::{Element, Format};
use crate::number::Complex;

/// A pointer that a routine was given.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    /// The name of the parameter, for messages.
    pub name: &'static str,
    pub address: DeviceAddr,
    pub element: Element,
    /// The argument that `address` comes from. A pointer that was loaded from the device has none.
    pub argument: Option<DeviceAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    /// In elements.
    pub stride: i64,
}

/// An array in device memory. When it is loaded, the first axis varies fastest.
#[derive(Clone, Debug)]
pub struct Operand {
    pub buffer: Buffer,
    pub axes: Vec<Axis>,
    /// Its values are the conjugates of those in memory.
    pub is_conjugate: bool,
}

/// What is done to a matrix before it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    None,
    Transpose,
    Adjoint,
}

/// A factor such as alpha.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Value(Complex),
    At(Buffer),
}

/// The operands of a batch, which differ only in their addresses.
#[derive(Clone, Debug)]
pub struct Batched {
    pub first: Operand,
    pub spacing: Spacing,
}

#[derive(Clone, Copy, Debug)]
pub enum Spacing {
    /// So many elements lie from the start of one to that of the next.
    Stride(i64),
    /// The address is that of an array of pointers.
    Pointers,
}

impl Scalar {
    pub const ZERO: Self = Self::real(0.0);
    pub const ONE: Self = Self::real(1.0);

    pub const fn real(value: f64) -> Self {
        Self::Value(Complex::new(value, 0.0))
    }
}

impl Buffer {
    pub fn new(name: &'static str, address: u64, element: Element) -> Self {
        Self { name, address: DeviceAddr(address), element, argument: Some(DeviceAddr(address)) }
    }

    pub fn is_null(&self) -> bool {
        self.address.0 == 0
    }

    /// `None` for a null pointer.
    pub fn optional(self) -> Option<Self> {
        if self.is_null() { None } else { Some(self) }
    }

    /// The same address, with another type of element.
    pub fn of(self, element: Element) -> Self {
        Self { element, ..self }
    }

    /// The pointer so many elements further on. An address that wraps around faults when it is used.
    pub fn offset(self, elements: i64) -> Self {
        let bytes = elements.wrapping_mul(self.element.bytes() as i64);
        Self { address: DeviceAddr(self.address.0.wrapping_add_signed(bytes)), ..self }
    }

    pub fn tensor(self, axes: Vec<Axis>) -> Operand {
        Operand { buffer: self, axes, is_conjugate: false }
    }

    /// With the elements and the layout of another operand.
    pub fn like(self, other: &Operand) -> Operand {
        self.of(other.element()).tensor(other.axes.clone())
    }

    pub fn array(self, len: usize) -> Operand {
        self.tensor(vec![Axis { len, stride: 1 }])
    }

    /// As in BLAS, a vector with a negative increment begins at its highest address.
    pub fn vector(self, len: usize, increment: i64) -> Operand {
        let first = if increment < 0 { (1 - len as i64).wrapping_mul(increment) } else { 0 };
        self.offset(first).tensor(vec![Axis { len, stride: increment }])
    }

    /// Column by column.
    pub fn matrix(self, rows: usize, columns: usize, leading: usize) -> Operand {
        self.tensor(vec![Axis { len: rows, stride: 1 }, Axis { len: columns, stride: leading as i64 }])
    }
}

impl Operand {
    pub fn element(&self) -> Element {
        self.buffer.element
    }

    /// An axis that it lacks has the length 1.
    pub fn len(&self, axis: usize) -> usize {
        self.axes.get(axis).map_or(1, |axis| axis.len)
    }

    pub fn lens(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    pub fn rows(&self) -> usize {
        self.len(0)
    }

    pub fn columns(&self) -> usize {
        self.len(1)
    }

    pub fn count(&self) -> usize {
        self.axes.iter().fold(1, |count, axis| count.saturating_mul(axis.len))
    }

    /// The operand transposed or adjoined, as `operation` says. A vector counts as a column.
    pub fn apply(mut self, operation: Operation) -> Self {
        if operation != Operation::None {
            self.axes.resize(2, Axis { len: 1, stride: 0 });
            self.axes.swap(0, 1);
        }
        self.is_conjugate ^= operation == Operation::Adjoint;
        self
    }

    /// The part of the operand that has `len` indices along one axis, from `first` on.
    pub(crate) fn part(&self, axis: usize, first: usize, len: usize) -> Self {
        let mut part = self.clone();
        part.buffer = self.buffer.offset(self.axes[axis].stride.wrapping_mul(first as i64));
        part.axes[axis].len = len;
        part
    }

    /// The same memory as bytes, which are copied exactly.
    pub(crate) fn as_bytes(&self) -> Self {
        let len = self.element().bytes();
        let outer =
            self.axes.iter().map(|axis| Axis { stride: axis.stride.wrapping_mul(len as i64), ..*axis });
        self.buffer.of(Format::U8.real()).tensor([Axis { len, stride: 1 }].into_iter().chain(outer).collect())
    }

    pub fn strided(self, stride: i64) -> Batched {
        Batched { first: self, spacing: Spacing::Stride(stride) }
    }

    /// A batch whose operands are found through an array of pointers, which lies at this operand's address.
    pub fn indirect(self) -> Batched {
        Batched { first: self, spacing: Spacing::Pointers }
    }
}

impl From<Operand> for Batched {
    fn from(operand: Operand) -> Self {
        operand.strided(0)
    }
}

/// Calls `visit` with the offset of each element, the first axis varying fastest.
pub(crate) fn for_each_offset(axes: &[Axis], visit: &mut impl FnMut(i64)) {
    fn from(start: i64, axes: &[Axis], visit: &mut impl FnMut(i64)) {
        match axes {
            [] => visit(start),
            [only] => (0..only.len as i64).for_each(|index| visit(start + index * only.stride)),
            [inner @ .., last] => {
                (0..last.len as i64).for_each(|index| from(start + index * last.stride, inner, visit))
            }
        }
    }
    from(0, axes, visit);
}

/// The axes of a dense array.
pub(crate) fn dense(lens: impl IntoIterator<Item = usize>) -> Vec<Axis> {
    let mut stride = 1_i64;
    let mut axes = Vec::new();
    for len in lens {
        axes.push(Axis { len, stride });
        stride = stride.saturating_mul(len as i64);
    }
    axes
}

/// The elements of `values` that `axes` pick, as a dense array.
pub(crate) fn gather<T: Copy>(values: &[T], axes: &[Axis]) -> Vec<T> {
    let mut picked = Vec::with_capacity(axes.iter().map(|axis| axis.len).product());
    for_each_offset(axes, &mut |offset| picked.push(values[offset as usize]));
    picked
}
