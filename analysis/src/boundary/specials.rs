//! Finds NaNs and infinities in the memory around a launch.
//!
//! Memory has no types. A pointer's is taken from the kernel's signature where that has it. Any other buffer is
//! tried as each type of float that the kernel's name has, and counts only where the rest of the page looks alike.

use std::ops::Range;

use rewarp_api::{Allocation, DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;

use super::{Boundary, on_page};
use crate::reach::pages_of;
use crate::{Element, Extent, Given, LogError};

/// The most new NaNs that are listed for a launch, and likewise the most infinities.
const MOST_LISTED: usize = 64;
const WORD_BYTES: usize = 4;

/// A NaN or an infinity.
#[derive(Clone, Debug)]
pub struct Special {
    pub address: DeviceAddr,
    pub element: Element,
    pub value: f64,
    pub bytes: Vec<u8>,
}

/// How memory is to be read.
#[derive(Clone, Copy)]
enum Reading<'a> {
    Known(Element),
    /// As the first of these that fits and finds something.
    Likely(&'a [Element]),
    /// As single precision, if there are ordinary numbers too. The usual NaN is also the largest integer.
    Unknown,
}

impl<'a> Reading<'a> {
    /// How to read a buffer: as its declared type, or else as `otherwise`. Returns `None` if it holds no floats.
    fn of(given: &Given, otherwise: Self) -> Option<Self> {
        if !given.holds_floats() {
            return None;
        }
        Some(given.element().map_or(otherwise, Self::Known))
    }

    /// Finds the NaNs and infinities in `bytes`, which lie at the address `start`.
    fn find(self, start: u64, bytes: &[u8]) -> Vec<Special> {
        match self {
            Self::Known(element) => specials(element, start, bytes),
            Self::Likely(elements) => {
                let mut tries = elements.iter().map(|&element| guessed(element, start, bytes, 0));
                tries.find(|found| !found.is_empty()).unwrap_or_default()
            }
            Self::Unknown => guessed(Element::F32, start, bytes, 1),
        }
    }
}

fn specials(element: Element, start: u64, bytes: &[u8]) -> Vec<Special> {
    let mut found = Vec::new();
    for (address, bytes) in (start..).step_by(element.bytes()).zip(bytes.chunks_exact(element.bytes())) {
        if let Some(value) = element.float(bytes).filter(|value| !value.is_finite()) {
            found.push(Special { address: DeviceAddr(address), element, value, bytes: bytes.into() });
        }
    }
    found
}

/// Like `specials`, but it finds none unless the bytes look like floats of this type, with at least `least_ordinary`
/// ordinary numbers among them.
fn guessed(element: Element, start: u64, bytes: &[u8], least_ordinary: usize) -> Vec<Special> {
    let found = specials(element, start, bytes);
    // The lower half of a wider number may hold any bits.
    let may_be_halves = element.bytes() < WORD_BYTES && bytes.len().is_multiple_of(WORD_BYTES);
    let is_evidence =
        |special: &Special| !may_be_halves || !special.address.0.is_multiple_of(WORD_BYTES as u64);
    if found.iter().any(is_evidence) && element.ordinary_floats(bytes) >= Some(least_ordinary) {
        return found;
    }
    Vec::new()
}

fn on(
    memory: &DeviceMemory,
    page: DeviceAddr,
    buffer: &Range<u64>,
    reading: Reading,
) -> Result<Vec<Special>, LogError> {
    Ok(reading.find(page.0.max(buffer.start), on_page(memory, page, buffer)?))
}

impl Special {
    fn range(&self) -> Range<u64> {
        self.address.0..self.address.0 + self.bytes.len() as u64
    }
}

impl Boundary<'_> {
    /// The first NaNs and the first infinities that the launch has written over other values.
    pub fn new_specials(&self) -> Result<Vec<Special>, LogError> {
        let named = self.named_floats();
        let untyped = if named.is_empty() { Reading::Unknown } else { Reading::Likely(&named) };
        let mut nans = Vec::new();
        let mut infinities = Vec::new();
        for (buffer, reading) in self.outputs(untyped) {
            for &page in pages_of(&self.pages, &buffer) {
                for special in on(&self.after, page, &buffer.range(), reading)? {
                    let list = if special.value.is_nan() { &mut nans } else { &mut infinities };
                    if list.len() < MOST_LISTED && self.has_changed(special.range())? {
                        list.push(special);
                    }
                }
            }
        }
        nans.append(&mut infinities);
        Ok(nans)
    }

    /// The buffers of floats that the launch was given, and those that it has changed without being given them.
    fn outputs<'r>(&self, untyped: Reading<'r>) -> Vec<(Allocation, Reading<'r>)> {
        let mut outputs = Vec::new();
        for given in &self.given {
            outputs.extend(Reading::of(given, untyped).map(|reading| (given.buffer, reading)));
        }
        for allocation in self.before.allocations() {
            let is_given = self.given.iter().any(|given| allocation.holds(given.buffer.start, 1));
            if !is_given && !pages_of(&self.pages, allocation).is_empty() {
                outputs.push((*allocation, Reading::Unknown));
            }
        }
        outputs
    }

    /// Finds a NaN that the launch may have read, or an infinity if `wants_nan` is false.
    ///
    /// A NaN that the launch overwrites does not count, since a new tensor holds whatever was there before. `near` is
    /// the offset in a buffer to try first.
    pub fn special_input(&self, wants_nan: bool, near: u64) -> Result<Option<Special>, LogError> {
        let untyped = Reading::Likely(&Element::FLOATS);
        let mut inputs: Vec<_> = self.given.iter().collect();
        inputs.sort_by_key(|given| given.extent == Extent::Pool);
        for given in inputs {
            let Some(reading) = Reading::of(given, untyped) else { continue };
            let found = self.special_in(given.buffer.range(), reading, wants_nan, near)?;
            if found.is_some() {
                return Ok(found);
            }
        }
        // A tensor holds no pointers, and the rest of its pool is not the launch's.
        if self.given.iter().any(|given| given.extent != Extent::Allocation) {
            return Ok(None);
        }
        for allocation in self.parts.log.reachable(self.launch.index, &self.before)? {
            if self.given.iter().all(|given| given.buffer != allocation)
                && let Some(found) = self.special_in(allocation.range(), untyped, wants_nan, near)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn special_in(
        &self,
        buffer: Range<u64>,
        reading: Reading,
        wants_nan: bool,
        near: u64,
    ) -> Result<Option<Special>, LogError> {
        let page_of = |address: u64| address - address % PAGE_SIZE as u64;
        let likeliest = buffer.start.saturating_add(near).min(buffer.end.saturating_sub(1));
        let pages = (page_of(buffer.start)..buffer.end).step_by(PAGE_SIZE);
        for page in std::iter::once(page_of(likeliest)).chain(pages) {
            let mut found = on(&self.before, DeviceAddr(page), &buffer, reading)?;
            found.sort_by_key(|special| special.address.0 != likeliest);
            for special in found.into_iter().filter(|special| special.value.is_nan() == wants_nan) {
                // An update in place turns an infinity into a NaN.
                if !wants_nan || !self.has_changed(special.range())? {
                    return Ok(Some(special));
                }
            }
        }
        Ok(None)
    }

    /// The launch's buffer that holds `address`, if the bounds of that buffer are known.
    pub fn given_at(&self, address: DeviceAddr) -> Option<&Given> {
        self.given.iter().find(|given| given.extent != Extent::Pool && given.buffer.holds(address, 1))
    }

    /// Words the place of an element.
    pub fn describe(&self, special: &Special) -> String {
        let Some(given) = self.given_at(special.address).filter(|it| it.pointer <= special.address) else {
            return format!("the {} at {}", special.element.name(), special.address);
        };
        let index = (special.address.0 - given.pointer.0) / special.element.bytes() as u64;
        let argument = self.parts.log.argument_at(self.launch, given.offset, &[]);
        format!("element {index} of {argument}, the {} at {}", special.element.name(), special.address)
    }
}
