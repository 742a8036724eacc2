//! `cvt`, which converts between types of number, with rounding and saturation.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use super::decoder::wrong_type;
use super::float::{Modes, double, single, soft_rounding};
use super::format::{Format, Rounding, odd_integer};
use super::integer::{clamp, number};
use super::lanewise::{Halves, Source, map1};
use super::moves::named_value;
use super::{Decoded, Decoder, quick};
use crate::types::Type;

pub fn cvt(d: &mut Decoder<'_, '_>) -> Decoded {
    if d.has("pack") {
        return pack(d);
    }
    let to = d.ty()?;
    let from = d.ty()?;
    let whole = d.take(|name| Rounding::named(name.strip_suffix('i')?));
    match (Format::of(to), Format::of(from)) {
        (None, None) => between_integers(d, to, from),
        (Some((format, _)), None) => from_integer(d, to, from, format),
        (None, Some((format, _))) => {
            to_integer(d, to, from, format, whole.ok_or("it needs a rounding mode")?)
        }
        (Some(_), Some(_)) => between_floats(d, to, from, whole),
    }
}

fn between_integers(d: &mut Decoder<'_, '_>, to: Type, from: Type) -> Decoded {
    if let Some(run) = named_value(d, to)? {
        return Ok(run);
    }
    if d.has("sat") {
        return d.scalar(to, [from], move |[a]| clamp(to, number(from, a)));
    }
    let (register, [source]) = d.operands(to, [from])?;
    let extend = |ty: Type| {
        let unused = 32 - ty.bits().min(32);
        let keep = if ty.is_signed() { u32::MAX } else { u32::MAX >> unused };
        move |word: u32| ((word << unused) as i32 >> unused) as u32 & keep
    };
    let as_source = extend(from);
    let as_target = extend(to);
    // The upper word follows the sign of the last type that is narrower than it.
    let is_signed = if to.bits() >= 64 { from.is_signed() } else { to.is_signed() };
    let sign_mask = if is_signed { u32::MAX } else { 0 };
    let is_wide = register.ty.bits() > 32;
    Ok(match to.bits().min(from.bits()) {
        64.. => map1(register, source, |a: u64| a),
        32 if !is_wide => map1(register, source, |a: u32| a),
        32 if is_signed => map1(register, source, |a: i32| Halves(a as u32, (a >> 31) as u32)),
        32 => map1(register, source, |a: u32| Halves(a, 0)),
        _ if !is_wide => map1(register, source, move |a: u32| as_target(as_source(a))),
        _ => map1(register, source, move |a: u32| {
            let low = as_target(as_source(a));
            Halves(low, (low as i32 >> 31) as u32 & sign_mask)
        }),
    })
}

fn from_integer(d: &mut Decoder<'_, '_>, to: Type, from: Type, format: Format) -> Decoded {
    let modes = Modes::read(d);
    match (to, from) {
        (Type::F32, Type::S32) if modes.is_plain() => d.map1(|a: i32| a as f32),
        (Type::F32, Type::U32) if modes.is_plain() => d.map1(|a: u32| a as f32),
        (Type::F64, Type::S32) if modes.is_plain() => d.map1(|a: i32| f64::from(a)),
        (Type::F64, Type::U32) if modes.is_plain() => d.map1(|a: u32| f64::from(a)),
        (Type::F32, Type::S16) if modes.is_plain() => d.map1(|a: i16| f32::from(a)),
        (Type::F32, Type::U16) if modes.is_plain() => d.map1(|a: u16| f32::from(a)),
        (Type::F32, Type::S64) if modes.is_plain() => d.map1(|a: i64| a as f32),
        (Type::F32, Type::U64) if modes.is_plain() => d.map1(|a: u64| a as f32),
        (Type::F64, Type::S64) if modes.is_plain() => d.map1(|a: i64| a as f64),
        (Type::F64, Type::U64) if modes.is_plain() => d.map1(|a: u64| a as f64),
        (Type::F64, _) if from.bits() == 64 => d.scalar(to, [from], move |[a]| {
            let rounded = Double::from_i128_r(number(from, a), soft_rounding(modes.rounding)).value;
            modes.output(format, f64::from_bits(rounded.to_bits() as u64))
        }),
        _ => d.scalar(to, [from], move |[a]| modes.output(format, odd_integer(number(from, a)))),
    }
}

fn to_integer(d: &mut Decoder<'_, '_>, to: Type, from: Type, format: Format, whole: Rounding) -> Decoded {
    let modes = Modes::read(d).for_conversion(format);
    // What a NaN becomes: 0, or with 64 bits on either side the top bit alone.
    let nan = if from == Type::F64 || to.bits() == 64 {
        number(to, 1 << (to.bits().min(64) - 1)) as u64
    } else {
        0
    };
    let (register, [source]) = d.operands(to, [from])?;
    let is_plain = register.ty.bits() == to.bits() && !modes.flush;
    Ok(match (to, from, whole) {
        (Type::S32, Type::F32, Rounding::Zero) if is_plain => map1(register, source, truncated),
        (Type::S32, Type::F32, Rounding::Nearest) if is_plain => {
            map1(register, source, |a: f32| truncated(a.round_ties_even()))
        }
        (Type::S32, Type::F32, Rounding::Down) if is_plain => {
            map1(register, source, |a: f32| truncated(a.floor()))
        }
        (Type::S32, Type::F32, Rounding::Up) if is_plain => {
            map1(register, source, |a: f32| truncated(a.ceil()))
        }
        (Type::U32, Type::F32, Rounding::Zero) if is_plain => map1(register, source, |a: f32| a as u32),
        (Type::S32, Type::F64, Rounding::Zero) if is_plain => {
            map1(register, source, move |a: f64| if a.is_nan() { nan as i32 } else { a as i32 })
        }
        (Type::S64, Type::F32, Rounding::Zero) if is_plain => {
            map1(register, source, move |a: f32| if a.is_nan() { nan as i64 } else { a as i64 })
        }
        (Type::S64, Type::F64, Rounding::Zero) if is_plain => {
            map1(register, source, move |a: f64| if a.is_nan() { nan as i64 } else { a as i64 })
        }
        _ => super::lanewise::scalar(register, [source], move |[a]| {
            let value = modes.input(format, a);
            if value.is_nan() { nan } else { clamp(to, whole.to_integer(value) as i128) }
        }),
    })
}

/// `a as i32`, in a form that the compiler vectorises.
#[inline(always)]
fn truncated(a: f32) -> i32 {
    /// The biased exponent of 2 to the 31st, from which on no value fits.
    const TOO_LARGE: u32 = 127 + 31;
    let bits = a.to_bits();
    let exponent = bits >> 23 & 0xff;
    let sign = bits as i32 >> 31;
    let size = (bits << 8 | 1 << 31).unbounded_shr(TOO_LARGE.wrapping_sub(exponent)) as i32;
    let whole = if exponent < TOO_LARGE { (size ^ sign).wrapping_sub(sign) } else { i32::MAX ^ sign };
    if a.is_nan() { 0 } else { whole }
}

#[test]
fn truncation_is_that_of_a_cast() {
    for bits in (0..=u32::MAX).step_by(1 << 20).flat_map(|bits| [bits, bits + 1, bits.wrapping_sub(1)]) {
        assert_eq!(truncated(f32::from_bits(bits)), f32::from_bits(bits) as i32, "{bits:#x}");
    }
}

fn between_floats(d: &mut Decoder<'_, '_>, to: Type, from: Type, whole: Option<Rounding>) -> Decoded {
    let Some((output, output_count)) = Format::of(to) else { return wrong_type(to) };
    let Some((input, input_count)) = Format::of(from) else { return wrong_type(from) };
    let modes = Modes::read(d);
    let reading = modes.for_conversion(input);
    let writing = modes.for_conversion(output);
    let convert = move |bits: u64| {
        let mut value = reading.input(input, bits);
        if let Some(whole) = whole {
            value = double(whole.to_integer(value), [value]);
        }
        writing.output(output, value)
    };
    let general = match (to, from) {
        (Type::F64, Type::F32) if modes.is_plain() && whole.is_none() => d.map1(|a: f32| f64::from(a)),
        (Type::F32, Type::F64) if modes.is_plain() && whole.is_none() => d.map1(|a: f64| single(a as f32)),
        (Type::F64, Type::F64)
            if modes.is_plain()
                && let Some(whole) = whole =>
        {
            d.map1(move |a: f64| double(whole.to_integer(a), [a]))
        }
        _ if output_count == 1 => d.scalar(to, [from], move |[a]| convert(a)),
        // Two operands make a pair, and the first is its high half.
        _ if input_count == 1 => {
            d.scalar(to, [from; 2], move |[a, b]| convert(a) << output.bits() | convert(b))
        }
        _ => d.scalar(to, [from], move |[a]| convert(a >> input.bits()) << output.bits() | convert(a)),
    }?;
    quick::conversion(d, [to, from], modes, whole, general)
}

/// `cvt.pack.sat`
fn pack(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["sat"])?;
    let kind = d.mode(&["u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"])?;
    let bits = kind[1..].parse::<u32>().unwrap_or(16);
    let signed = kind.starts_with('s');
    d.mode(&["s32"])?;
    let rest: Source = if d.has("b32") { d.source(3, Type::B32)? } else { d.constant(0) };
    let sources = [d.source(1, Type::S32)?, d.source(2, Type::S32)?, rest];
    let most = (1 << (bits - u32::from(signed))) - 1;
    let least = if signed { -most - 1 } else { 0 };
    let field = move |value: u64| (value as i32).clamp(least, most) as u64 & ((1 << bits) - 1);
    Ok(super::lanewise::scalar(d.destination(0, Type::B32)?, sources, move |[a, b, c]| {
        c << (2 * bits) | field(a) << bits | field(b)
    }))
}
