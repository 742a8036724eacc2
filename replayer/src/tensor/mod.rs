//! Reads a tensor's elements from wherever they lie, and shows them.
//!
//! A [`Description`] gives the address, type, shape and strides. The elements are read through a function, so they
//! may be on the host or on the device.

mod element;
mod show;

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::ops::Range;

use element::Number;
pub use element::{ELEMENTS, Element};

use crate::{Error, Result};

/// The limit on the size of a tensor's elements, and on that of the memory over which they are spread.
const MOST_BYTES: u64 = 2 << 30;
const MOST_AXES: usize = 64;
const NPY_MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const NPY_ALIGNMENT: usize = 64;

/// Where a tensor lies. The recorded program supplies this, so none of it can be trusted.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Description {
    pub element: String,
    /// The address of the element whose indices are all 0.
    pub address: u64,
    pub shape: Vec<u64>,
    /// In bytes.
    pub strides: Vec<i64>,
    pub device: String,
    /// A copy of its memory from the lowest element on, to be read in place of the program's. It serves a tensor that
    /// an expression has made, or one that a core has stored.
    #[serde(skip)]
    pub copy: Option<Vec<u8>>,
}

/// A tensor that a Python variable is or holds.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct NamedTensor {
    /// The address of the frame in which `expression` means it.
    pub frame: u64,
    pub expression: String,
    /// The address of its Python object.
    pub object: u64,
    pub description: Description,
    /// In a core, its memory as queued work will leave it, in hexadecimal. It is empty if there was no room for it.
    #[serde(default)]
    pub after_queued_work: Option<String>,
}

impl NamedTensor {
    /// The description from which to read its values.
    pub fn readable(&self) -> Description {
        let copy = self.after_queued_work.as_ref().map(|digits| hex::decode(digits).unwrap_or_default());
        Description { copy, ..self.description.clone() }
    }
}

pub struct Tensor {
    description: Description,
    pub element: &'static Element,
    /// The elements, with the last index varying fastest.
    bytes: Vec<u8>,
}

impl Description {
    /// For elements that lie side by side, with the last index varying fastest.
    pub fn dense(element: &Element, address: u64, shape: Vec<u64>) -> Self {
        let mut strides = vec![element.bytes as i64; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis] as i64);
        }
        Self { element: element.name.into(), address, shape, strides, device: String::new(), copy: None }
    }

    pub fn count(&self) -> u64 {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// A complex number becomes one more axis, of its two parts.
    fn split_complex(&mut self) {
        let Some(bits) = self.element.strip_prefix("complex").and_then(|it| it.parse::<u8>().ok()) else {
            return;
        };
        self.element = format!("float{}", bits / 2);
        self.shape.push(2);
        self.strides.push(i64::from(bits / 2 / 8));
    }

    /// The offsets from `address` of the lowest element and of the highest.
    fn extent(&self) -> Option<[i64; 2]> {
        let [mut lowest, mut highest] = [0i64; 2];
        for (&size, &stride) in self.shape.iter().zip(&self.strides) {
            let reach = stride.checked_mul(size.saturating_sub(1).try_into().ok()?)?;
            lowest = lowest.checked_add(reach.min(0))?;
            highest = highest.checked_add(reach.max(0))?;
        }
        Some([lowest, highest])
    }

    /// From the first byte of its lowest element to the last of its highest.
    pub fn addresses(&self) -> Option<Range<u64>> {
        let mut plain = self.clone();
        plain.split_complex();
        let [lowest, highest] = plain.extent()?;
        let end = self
            .address
            .checked_add_signed(highest)?
            .checked_add(Element::named(&plain.element)?.bytes as u64)?;
        Some(self.address.checked_add_signed(lowest)?..end)
    }

    /// The indices of the element with this number.
    fn indices(&self, mut number: u64) -> Vec<u64> {
        let mut indices = vec![0; self.shape.len()];
        for (index, &size) in indices.iter_mut().zip(&self.shape).rev() {
            *index = number % size;
            number /= size;
        }
        indices
    }

    /// The indices of the element that holds `address`. `None` if none does, or if a stride is negative.
    pub fn indices_at(&self, address: u64) -> Option<Vec<u64>> {
        let mut rest = address.checked_sub(self.address)?;
        let strides =
            self.strides.iter().map(|&stride| u64::try_from(stride).ok()).collect::<Option<Vec<_>>>()?;
        let mut axes: Vec<_> = self.shape.iter().zip(strides).enumerate().collect();
        axes.sort_by_key(|&(_, (_, stride))| std::cmp::Reverse(stride));
        let mut indices = vec![0; self.shape.len()];
        for (axis, (size, stride)) in axes {
            indices[axis] = rest.checked_div(stride).unwrap_or(0).min(size.checked_sub(1)?);
            rest -= indices[axis] * stride;
        }
        if rest < Element::named(&self.element)?.bytes as u64 { Some(indices) } else { None }
    }

    /// The offset from `address` of the element with this number, where the last index varies fastest.
    fn offset(&self, mut number: u64) -> i64 {
        let mut offset = 0;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            offset += (number % size) as i64 * stride;
            number /= size;
        }
        offset
    }
}

impl Tensor {
    /// Gathers a tensor's elements. `read` fetches memory, and returns how many bytes were readable.
    pub fn read(mut description: Description, read: impl Fn(u64, &mut [u8]) -> usize) -> Result<Self> {
        description.split_complex();
        let unsupported =
            || Error::refused(format!("elements of type {:?} are unsupported", description.element));
        let element = Element::named(&description.element).ok_or_else(unsupported)?;
        let too_large = || Error::refused("the tensor is too large to be read; take a slice of it");
        let count = description.count();
        let [lowest, highest] = description.extent().ok_or_else(too_large)?;
        let span = highest.abs_diff(lowest).saturating_add(element.bytes as u64);
        let axes = description.shape.len();
        if span.max(count.saturating_mul(element.bytes as u64)) > MOST_BYTES
            || axes > MOST_AXES
            || axes != description.strides.len()
        {
            return Err(too_large());
        }
        let mut memory = vec![0; if count == 0 { 0 } else { span as usize }];
        let start = description.address.wrapping_add_signed(lowest);
        let found = match description.copy.take() {
            Some(copy) => copy.as_slice().read(&mut memory).unwrap_or(0),
            None => read(start, &mut memory),
        };
        if found < memory.len() {
            let missing = start.wrapping_add(found as u64);
            return Err(Error::refused(format!("the tensor's memory at {missing:#x} is unavailable here")));
        }
        let mut bytes = Vec::with_capacity(count as usize * element.bytes);
        for number in 0..count {
            bytes.extend_from_slice(
                &memory[(description.offset(number) - lowest) as usize..][..element.bytes],
            );
        }
        Ok(Self { description, element, bytes })
    }

    /// Copies a tensor's memory into its description. An expression may make a new tensor, which vanishes with the
    /// copy of the process that it ran in.
    pub fn detach(description: &mut Description, read: impl Fn(u64, &mut [u8]) -> usize) {
        let copy = RefCell::new(Vec::new());
        let keep = |at, into: &mut [u8]| {
            let len = read(at, into);
            copy.replace(into[..len].to_vec());
            len
        };
        // An error can be ignored here, since a later read of the description gives the same one.
        let _ = Self::read(description.clone(), keep);
        description.copy = Some(copy.into_inner());
    }

    pub fn has_same_elements(&self, other: &Tensor) -> bool {
        self.bytes == other.bytes
    }

    fn numbers(&self) -> impl Iterator<Item = Number> {
        self.bytes.chunks(self.element.bytes).map(|bytes| self.element.decode(bytes))
    }

    fn number(&self, number: u64) -> Number {
        self.element.decode(&self.bytes[number as usize * self.element.bytes..][..self.element.bytes])
    }

    /// Its first NaN, or else its first infinity, or else its first element.
    pub fn suspect(&self) -> Option<Suspect> {
        let first = |test: fn(f64) -> bool| self.numbers().position(|number| test(number.as_float()));
        let number =
            first(f64::is_nan).or_else(|| first(f64::is_infinite)).or_else(|| first(|_| true))? as u64;
        Some(Suspect {
            address: self.description.address.wrapping_add_signed(self.description.offset(number)),
            indices: self.description.indices(number),
            text: self.element.show(self.number(number)),
        })
    }

    /// In numpy's format. Types that numpy lacks become `float32`, which holds them exactly.
    pub fn save(&self, mut to: impl Write) -> io::Result<()> {
        let own_type = self.element.npy_type();
        let shape: String = self.description.shape.iter().map(|size| format!("{size},")).collect();
        let kind = own_type.as_deref().unwrap_or("<f4");
        let header = format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': ({shape})}}");
        let before = NPY_MAGIC.len() + size_of::<u16>();
        let len = (before + header.len() + 1).next_multiple_of(NPY_ALIGNMENT) - before;
        to.write_all(NPY_MAGIC)?;
        to.write_all(&(len as u16).to_le_bytes())?;
        writeln!(to, "{header:width$}", width = len - 1)?;
        if own_type.is_some() {
            to.write_all(&self.bytes)?;
        } else {
            for number in self.numbers() {
                to.write_all(&(number.as_float() as f32).to_le_bytes())?;
            }
        }
        to.flush()
    }
}

/// The element of a tensor that is most worth asking about.
pub struct Suspect {
    pub address: u64,
    pub indices: Vec<u64>,
    pub text: String,
}
