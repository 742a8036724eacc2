//! Describes the calls of a runtime that need no stop, since their outcome is known beforehand.
//!
//! The program copies such a call into the fast path's buffer and goes on. The runtime gets it at the thread's next
//! stop, as a *deferred* call.

use std::ops::{Range, RangeInclusive};

/// A call is known by its *seen bytes*. They begin with these: the six argument registers, and then `rsp`.
pub const SEEN_REGISTER_BYTES: usize = 7 * size_of::<u64>();

/// Lets one thread defer the calls to one function that pass some tests.
pub struct Permit {
    /// Each adds to the seen bytes, in order. The first begins at `rsp`.
    pub copies: Vec<Copied>,
    /// In the order of their places.
    pub tests: Vec<Test>,
    pub outcome: Continuation,
}

pub struct Copied {
    /// The place, among the seen bytes, of the address to copy from.
    pub pointer: usize,
    pub len: usize,
    /// The call is not deferred if a word of this copy lies in [`Terms::avoided`].
    pub is_scanned: bool,
}

/// A test of the 32-bit number at a place among the seen bytes.
pub struct Test {
    pub place: usize,
    pub allowed: RangeInclusive<u32>,
}

/// What a deferred call does in the program.
#[derive(Clone, Copy)]
pub enum Continuation {
    /// It returns 0. That is allowed only while the runtime gives [`Terms`].
    Returns,
    /// It goes on at this address, with the same registers.
    JumpsTo(u64),
}

/// The conditions on which a process may defer calls that return, until its next stop.
pub struct Terms {
    pub avoided: Range<u64>,
    /// The program must have written none of the memory that [`crate::record::Program::written_pages`] was last asked
    /// about.
    pub needs_unwritten: bool,
}
