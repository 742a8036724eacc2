//! Describes the later calls of a function that are sure to end as the present one has, so that they need no stop.
//!
//! The program *defers* such a call: it copies the arguments and goes on. The session gets the call a little later, but
//! before any call that stops. A call is known by its *seen bytes*: its six argument registers, its stack pointer, and
//! then all that is copied from memory, starting with its stack.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

/// The size of the numbers that rules are about.
pub(super) const NUMBER_BYTES: usize = size_of::<u32>();
pub(super) const STACK_POINTER: Place = Place(6 * size_of::<u64>());
pub(super) const STACK: Place = Place(STACK_POINTER.0 + size_of::<u64>());

/// An offset among a call's seen bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub usize);

impl Place {
    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes)
    }
}

/// What a 32-bit number must be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// As it is in the present call.
    Same,
    Within(RangeInclusive<u32>),
}

/// A copy of the memory that a pointer among the seen bytes points to.
#[derive(Clone, Copy, Debug)]
pub struct Followed {
    pub pointer: Place,
    pub len: usize,
    /// These bytes go to the device. See [`Deferral::avoided`].
    pub is_data: bool,
}

/// Start with [`super::Call::pattern`], and give the result to [`super::Host::permit`].
#[derive(Clone, Debug)]
pub struct Pattern {
    /// All memory that the session reads for the call.
    pub copies: Vec<Followed>,
    /// A number with no rule may be anything.
    pub rules: BTreeMap<Place, Rule>,
}

impl Pattern {
    /// Any call of a function that has `stack_bytes` of arguments on the stack.
    pub fn any(stack_bytes: usize) -> Self {
        let stack = Followed { pointer: STACK_POINTER, len: size_of::<u64>() + stack_bytes, is_data: false };
        Self { copies: vec![stack], rules: BTreeMap::new() }
    }

    /// Has the `len` bytes at `place` be as they are in the present call.
    pub fn keep(&mut self, place: Place, len: usize) {
        self.rules.extend((0..len).step_by(NUMBER_BYTES).map(|offset| (place.plus(offset), Rule::Same)));
    }

    /// Copies the `len` bytes that the pointer at `pointer` points to, wherever that is. Returns their place.
    pub fn follow(&mut self, pointer: Place, len: usize) -> Place {
        self.add(Followed { pointer, len, is_data: false })
    }

    /// Like [`Pattern::follow`], for bytes that go to the device.
    pub fn follow_to_data(&mut self, pointer: Place, len: usize) {
        self.add(Followed { pointer, len, is_data: true });
    }

    fn add(&mut self, copy: Followed) -> Place {
        self.rules.remove(&copy.pointer);
        self.rules.remove(&copy.pointer.plus(NUMBER_BYTES));
        let place = STACK.plus(self.copies.iter().map(|earlier| earlier.len).sum());
        if copy.len > 0 {
            self.copies.push(copy);
        }
        place
    }
}

/// The conditions on which a device can take deferred calls now.
pub struct Deferral {
    /// A call whose data holds one of these addresses needs a stop, since the device has yet to read that memory.
    pub avoided: Range<u64>,
    /// So does any call after the program has written memory that [`super::Host::written_pages`] was last asked about.
    pub needs_unwritten: bool,
}
