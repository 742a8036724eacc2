//! The sums that take or leave a carry, such as `add.cc` and `madc`, of which arithmetic on wide integers is made.
//!
//! The carry flag is kept in a row of the frame, like a register.

use super::decoder::wrong_type;
use super::lanewise::{Source, Value, map_with_carry};
use super::{Decoded, Decoder};
use crate::load::Register;
use crate::types::Type;

/// Decodes an instruction whose operands are all of one type, with `f` for each lane. `usual` is the incoming carry of
/// an instruction that does not read the flag, such as `add.cc`.
fn with_carry<T: Value, const N: usize>(
    d: &mut Decoder<'_, '_>,
    ty: Type,
    usual: bool,
    f: impl Fn([T; N], bool) -> (T, bool) + Send + Sync + 'static,
) -> Decoded {
    let (to, sources) = d.operands(ty, [ty; N])?;
    let carry_in: Source =
        if d.name.ends_with('c') { d.reads(Register::CARRY, Type::Pred)? } else { d.constant(usual.into()) };
    let carry_out = if d.has("cc") { d.writes(Register::CARRY, Type::Pred)? } else { Register::SINK };
    Ok(map_with_carry([to, carry_out], sources, carry_in, f))
}

/// `a + b + carry`, and whether that carries, in a form that the compiler vectorises.
macro_rules! sum {
    ($a:expr, $b:expr, $carry:expr) => {{
        let b = $b;
        let partial = $a.wrapping_add(b);
        let sum = partial.wrapping_add($carry.into());
        (sum, (partial < b) | (sum < partial))
    }};
}

/// `add` and `sub` with a carry. As on hardware, a subtraction adds the complement, so it sets the flag when it does
/// not borrow.
pub fn add(d: &mut Decoder<'_, '_>, ty: Type, subtracts: bool) -> Decoded {
    let flip = if subtracts { u64::MAX } else { 0 };
    match ty.bits() {
        32 => with_carry(d, ty, subtracts, move |[a, b]: [u32; 2], carry| sum!(a, b ^ flip as u32, carry)),
        64 => with_carry(d, ty, subtracts, move |[a, b]: [u64; 2], carry| sum!(a, b ^ flip, carry)),
        _ => wrong_type(ty),
    }
}

/// `mad.cc` and `madc`. With `is_high`, they add the upper half of the product.
pub fn multiply_add(d: &mut Decoder<'_, '_>, ty: Type, is_high: bool) -> Decoded {
    match (ty.bits(), is_high) {
        (32, false) => {
            with_carry(d, ty, false, |[a, b, c]: [u32; 3], carry| sum!(a.wrapping_mul(b), c, carry))
        }
        (32, true) => {
            let signs = if ty.is_signed() { u32::MAX } else { 0 };
            with_carry(d, ty, false, move |[a, b, c]: [u32; 3], carry| sum!(high_word(a, b, signs), c, carry))
        }
        (64, _) => with_carry(d, ty, false, move |[a, b, c]: [u64; 3], carry| {
            sum!(super::integer::product(ty, a, b, if is_high { 64 } else { 0 }), c, carry)
        }),
        _ => wrong_type(ty),
    }
}

/// The upper half of a product. `signs` is all ones if the factors are signed, and else 0.
#[inline(always)]
pub fn high_word(a: u32, b: u32, signs: u32) -> u32 {
    let excess = ((a as i32 >> 31) as u32 & b).wrapping_add((b as i32 >> 31) as u32 & a);
    (((u64::from(a) * u64::from(b)) >> 32) as u32).wrapping_sub(excess & signs)
}
