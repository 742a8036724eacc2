//! Loads, stores and copies.
//!
//! Decoding an instruction gives a closure that runs it for a whole warp. A [`Row`](super::Row) is one 32-bit word of
//! each lane, so a 64-bit register is two rows.
//!
//! The general closure works out each lane's address and accesses memory lane by lane. Most accesses are *regular*:
//! all lanes use one address, or each lane's bytes follow the last lane's. A faster closure is tried first for
//! those, and calls the general one for whatever it cannot do, such as an access that faults. Both must have the
//! same effect.

mod address;
mod bulk;
mod copy;
mod load;
mod store;
mod tensor;
mod tensormap;

pub use address::Address;
pub use copy::{copy, groups_left};
pub use load::{load, poll, unpack};
use rewarp_simt::Flow;
pub use store::{packed, store};
pub use tensormap::tensormap;

use super::{Decoded, Decoder};
use crate::types::Type;

/// Takes the modifiers that only tune caches or order accesses. Returns whether the access is *strong*, which means
/// that it may be meant to see what other threads write.
pub fn ordering(d: &mut Decoder<'_, '_>) -> bool {
    const HINTS: [&str; 14] =
        ["weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "cta", "cluster", "gpu", "sys", "mmio"];
    const STRONG: [&str; 6] = ["volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];
    let strong = d.modifiers.iter().any(|it| STRONG.contains(it) || *it == "cv" || *it == "cg");
    d.modifiers.retain(|it| {
        !(HINTS.contains(it) || STRONG.contains(it) || it.starts_with("L1::") || it.starts_with("L2::"))
    });
    strong
}

/// The bytes that `count` elements of `ty` take, which `.v2`, `.v4` or `.v8` must agree with.
pub fn vector_size(d: &mut Decoder<'_, '_>, ty: Type, count: usize) -> Decoded<u32> {
    let stated = d.one_of(&["v2", "v4", "v8"]).map_or(1, |vector| u32::from(vector.as_bytes()[1] - b'0'));
    if stated as usize != count || stated * ty.bytes() > 32 {
        return Err("its vector has the wrong length".into());
    }
    Ok(stated * ty.bytes())
}

/// How a warp goes on after an access.
#[inline(always)]
pub fn done(outcome: Result<(), Flow>) -> Flow {
    outcome.err().unwrap_or(Flow::Next)
}
