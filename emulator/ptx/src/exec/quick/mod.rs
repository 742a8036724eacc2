//! Floating-point instructions on narrow formats, for a whole warp at once, in `f32`.
//!
//! Each is tried before the general code for its instruction, and gives the same bits. Where it is not sure of the bits
//! it gives a NaN, and any NaN leaves the whole instruction to the general code.

mod functions;

use rewarp_simt::Flow;

use super::float::{Modes, flushed};
use super::format::{Format, Rounding, odd_sum};
use super::lanewise::{Source, vectorised};
use super::{Decoded, Decoder, LANES, Row, Run};
use crate::load::Register;
use crate::types::Type;

type Singles = [f32; LANES];

/// How operands are read, or a result is written.
#[derive(Clone, Copy)]
struct Side {
    format: Format,
    count: u32,
    flushes: bool,
    /// What a result is limited to.
    least: f32,
    most: f32,
}

impl Side {
    /// Returns `None` if only the general code handles this type with these modes.
    fn new(ty: Type, modes: Modes) -> Option<Side> {
        let (format, count) = Format::of(ty)?;
        let is_known = format == Format::F32
            || format != Format::F64 && !modes.flush && modes.rounding == Rounding::Nearest;
        let largest = if modes.finite { format.largest() as f32 } else { f32::INFINITY };
        let least = if modes.saturate || modes.relu { 0.0 } else { -largest };
        let most = if modes.saturate { 1.0 } else { largest };
        if is_known { Some(Side { format, count, flushes: modes.flush, least, most }) } else { None }
    }

    #[inline(always)]
    fn read(self, row: &Row, element: u32) -> Singles {
        let shift = element * self.format.bits();
        match self.format {
            Format::F32 if self.flushes => each_lane(|lane| flushed(f32::from_bits(row[lane]))),
            Format::F32 => each_lane(|lane| f32::from_bits(row[lane])),
            _ => each_lane(|lane| self.format.widen(row[lane] >> shift)),
        }
    }

    #[inline(always)]
    fn write(self, mut values: Singles) -> Row {
        if self.least.is_finite() {
            for value in &mut values {
                let limited = if *value > self.most { self.most } else { *value };
                *value = if limited <= self.least { self.least } else { limited };
            }
        }
        match self.format {
            Format::F32 if self.flushes => Row::from_fn(|lane| flushed(values[lane]).to_bits()),
            Format::F32 => Row::from_fn(|lane| values[lane].to_bits()),
            _ => Row::from_fn(|lane| self.format.narrow(values[lane])),
        }
    }
}

#[inline(always)]
fn each_lane(value: impl Fn(usize) -> f32) -> Singles {
    let mut values = [0.0; LANES];
    for (lane, own) in values.iter_mut().enumerate() {
        *own = value(lane);
    }
    values
}

/// Computes each element of the result by `element`, from the registers and the element's index. Runs `general` instead
/// if an executing lane gets a NaN.
fn or_else(
    to: Register,
    side: Side,
    element: impl Fn(&[Row], u32) -> Singles + Send + Sync + 'static,
    general: Run,
) -> Run {
    vectorised(
        #[inline(always)]
        move |context| {
            let mut result = Row::ZERO;
            for index in 0..side.count {
                let values = element(context.registers, index);
                if Row::from_fn(|lane| values[lane].is_nan().into()).nonzero() & context.lanes != 0 {
                    return general(context);
                }
                let bits = side.write(values);
                let shift = index * side.format.bits();
                result = Row::from_fn(|lane| result[lane] | bits[lane] << shift);
            }
            context.registers[to.row as usize].assign(&result, context.lanes);
            Flow::Next
        },
    )
}

struct Instruction<'d, 'a, 'b> {
    decoder: &'d mut Decoder<'a, 'b>,
    ty: Type,
    side: Side,
    general: Run,
}

impl Instruction<'_, '_, '_> {
    fn with<const N: usize>(self, f: impl Fn([f32; N]) -> f32 + Send + Sync + 'static) -> Decoded {
        let Instruction { decoder, ty, side, general } = self;
        let (to, sources) = decoder.operands_again(ty, [ty; N])?;
        if to.rows() != 1 {
            return Ok(general);
        }
        Ok(or_else(
            to,
            side,
            #[inline(always)]
            move |registers, index| {
                let mut operands = [[0.0; LANES]; N];
                for (values, source) in operands.iter_mut().zip(&sources) {
                    *values = side.read(&source.rows(registers)[0], index);
                }
                each_lane(
                    #[inline(always)]
                    |lane| f(std::array::from_fn(|at| operands[at][lane])),
                )
            },
            general,
        ))
    }
}

/// Rounds a result that is exact, or rounded to odd, in one of the three directions.
#[inline(always)]
fn directed(value: f64, rounding: Rounding) -> f32 {
    let near = value as f32;
    let away = if value.is_sign_negative() { Rounding::Down } else { Rounding::Up };
    let grows = (f64::from(near).abs() < value.abs()) & (rounding == away);
    let shrinks = (f64::from(near).abs() > value.abs()) & (rounding != away);
    f32::from_bits(near.to_bits() + u32::from(grows) - u32::from(shrinks))
}

/// For factors of 16 bits: `a * b + c`, rounded to odd.
#[inline(always)]
fn odd_fused(a: f32, b: f32, c: f32) -> f32 {
    /// The product of two `bf16` may lose bits below this.
    const LEAST_EXACT: f32 = 1e-30;
    let product = a * b;
    let sum = product + c;
    let c_part = sum - product;
    let error = (product - (sum - c_part)) + (c - c_part);
    let is_inexact = error != 0.0;
    let is_too_large = is_inexact & ((error.to_bits() ^ sum.to_bits()) >> 31 == 1);
    let odd = f32::from_bits(sum.to_bits().wrapping_sub(is_too_large.into()) | u32::from(is_inexact));
    let is_sure = error.is_finite() & ((product.abs() >= LEAST_EXACT) | (a == 0.0) | (b == 0.0));
    if is_sure { odd } else { f32::NAN }
}

/// The lesser or the greater of two numbers.
#[inline(always)]
fn extreme(a: f32, b: f32, is_least: bool) -> f32 {
    let a_is_less = (a < b) | (a == b) & a.is_sign_negative();
    let chosen = if a_is_less == is_least { a } else { b };
    if a.is_nan() | b.is_nan() { f32::NAN } else { chosen }
}

/// Puts the quick form of an arithmetic instruction, if it has one, before `general`.
pub fn arithmetic(d: &mut Decoder<'_, '_>, ty: Type, modes: Modes, general: Run) -> Decoded {
    /// `div.approx` treats any greater divisor as infinite.
    const LARGEST_DIVISOR: f32 = (1_u128 << 126) as f32;
    let name = d.name;
    let is_arithmetic = matches!(ty, Type::F32 | Type::F16 | Type::F16x2 | Type::BF16 | Type::BF16x2);
    let is_usual =
        is_arithmetic && modes.rounding != Rounding::Away && !d.instruction.opcode.contains("xorsign");
    let (Some(side), true) = (Side::new(ty, modes), is_usual) else { return Ok(general) };
    let it = Instruction { decoder: d, ty, side, general };
    let rounding = modes.rounding;
    let wide = f64::from;
    if rounding != Rounding::Nearest {
        return match name {
            "add" => it.with(move |[a, b]| directed(odd_sum(wide(a), wide(b), rounding), rounding)),
            "sub" => it.with(move |[a, b]| directed(odd_sum(wide(a), -wide(b), rounding), rounding)),
            "mul" => it.with(move |[a, b]| directed(wide(a) * wide(b), rounding)),
            "fma" | "mad" => {
                it.with(move |[a, b, c]| directed(odd_sum(wide(a) * wide(b), wide(c), rounding), rounding))
            }
            "div" => it.with(move |[a, b]| directed(wide(a) / wide(b), rounding)),
            "rcp" => it.with(move |[a]| directed(1.0 / wide(a), rounding)),
            "sqrt" => it.with(move |[a]| directed(wide(a).sqrt(), rounding)),
            _ => Ok(it.general),
        };
    }
    // `f32` has over twice the bits of the narrower formats, so rounding a sum or a product twice does no harm.
    match (name, ty) {
        ("add", _) => it.with(|[a, b]| a + b),
        ("sub", _) => it.with(|[a, b]| a - b),
        ("mul", _) => it.with(|[a, b]| a * b),
        ("abs", _) => it.with(|[a]| a.abs()),
        ("neg", _) => it.with(|[a]| -a),
        ("min", _) => it.with(|[a, b]| extreme(a, b, true)),
        ("max", _) => it.with(|[a, b]| extreme(a, b, false)),
        ("fma" | "mad", Type::F32) => it.with(|[a, b, c]| a.mul_add(b, c)),
        ("fma", _) => it.with(
            #[inline(always)]
            |[a, b, c]| odd_fused(a, b, c),
        ),
        ("div", Type::F32) => it.with(|[a, b]| if b.abs() > LARGEST_DIVISOR { f32::NAN } else { a / b }),
        ("rcp", Type::F32) => it.with(|[a]| 1.0 / a),
        ("sqrt", Type::F32) => it.with(|[a]| a.sqrt()),
        ("rsqrt", Type::F32) => it.with(move |[a]| wide(a).sqrt().recip() as f32),
        ("ex2", Type::F32) => it.with(
            #[inline(always)]
            |[a]| functions::exp2(a),
        ),
        ("lg2", Type::F32) => it.with(
            #[inline(always)]
            |[a]| functions::log2(a),
        ),
        ("sin", Type::F32) => it.with(
            #[inline(always)]
            |[a]| functions::sin(a),
        ),
        ("cos", Type::F32) => it.with(
            #[inline(always)]
            |[a]| functions::cos(a),
        ),
        ("tanh", Type::F32) => it.with(
            #[inline(always)]
            |[a]| functions::tanh(a),
        ),
        _ => Ok(it.general),
    }
}

/// Puts the quick form of a conversion between floating-point types, if it has one, before `general`. With `whole`, the
/// value is first rounded to an integer.
pub fn conversion(
    d: &mut Decoder<'_, '_>,
    [to, from]: [Type; 2],
    modes: Modes,
    whole: Option<Rounding>,
    general: Run,
) -> Decoded {
    let side = |ty: Type, modes: Modes| Side::new(ty, modes.for_conversion(Format::of(ty)?.0));
    let exact = Modes { rounding: Rounding::Nearest, ..modes };
    let (Some(output), Some(input)) = (side(to, modes), side(from, exact)) else { return Ok(general) };
    // Of two operands, the last gives the lower element.
    let (to, sources): (_, [Source; 2]) = if output.count > input.count {
        let (to, [high, low]) = d.operands_again(to, [from; 2])?;
        (to, [low, high])
    } else {
        let (to, [only]) = d.operands_again(to, [from])?;
        (to, [only.clone(), only])
    };
    if to.rows() != 1 {
        return Ok(general);
    }
    Ok(or_else(
        to,
        output,
        #[inline(always)]
        move |registers, index| {
            let values = input.read(&sources[index as usize].rows(registers)[0], index % input.count);
            match whole {
                None => values,
                Some(Rounding::Nearest) => each_lane(|lane| values[lane].round_ties_even()),
                Some(Rounding::Away) => each_lane(|lane| values[lane].round()),
                Some(Rounding::Zero) => each_lane(|lane| values[lane].trunc()),
                Some(Rounding::Down) => each_lane(|lane| values[lane].floor()),
                Some(Rounding::Up) => each_lane(|lane| values[lane].ceil()),
            }
        },
        general,
    ))
}
