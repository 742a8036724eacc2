//! Moves and conversions.

use rewarp_simt::{Flow, window};
use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use super::decoder::wrong_type;
use super::float::{Modes, double, single, soft_rounding};
use super::format::{Format, Rounding, odd_integer};
use super::integer::{clamp, number};
use super::lanewise::{Halves, Source, map1, vectorised};
use super::{Decoded, Decoder, Row, quick, special};
use crate::load::Symbol;
use crate::syntax::Operand;
use crate::types::{Space, Type};

pub fn mov(d: &mut Decoder<'_, '_>) -> Decoded {
    let vector = d.one_of(&["v2", "v4"]).is_some();
    let ty = d.ty()?;
    if let Some(run) = named_value(d, ty)? {
        return Ok(run);
    }
    let parts = |operand: &Operand<'_>| {
        if let Operand::Vector(parts) = operand { parts.len().max(1) as u32 } else { 1 }
    };
    let outputs = parts(d.operand(0)?);
    let inputs = parts(d.operand(1)?);
    match ty {
        _ if vector => repack(d, ty, ty),
        _ if outputs > 1 || inputs > 1 || ty == Type::B128 => {
            let part =
                |count| Type::named(&format!("b{}", ty.bits() / count)).ok_or("its parts have no type");
            repack(d, part(outputs)?, part(inputs)?)
        }
        Type::Pred => d.map1(|a: bool| a),
        Type::F64 => d.map1(|a: f64| a),
        _ if ty.bits() == 64 => d.map1(|a: u64| a),
        _ if ty.bits() == 32 => d.map1(|a: u32| a),
        _ => d.map1(|a: u16| a),
    }
}

/// A move from a special register, or of an address in the frame.
fn named_value(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded<Option<super::Run>> {
    let Operand::Name(name, offset) = *d.operand(1)? else { return Ok(None) };
    let start = match d.symbol(name) {
        Ok(Symbol::Frame { offset: start, size }) => {
            d.note.reads.push(super::Used::Frame(start..start + size));
            start.wrapping_add(offset as u32)
        }
        Err(_) if name.starts_with('%') => return special::read(d, name, ty).map(Some),
        _ => return Ok(None),
    };
    let to = d.destination(0, ty)?;
    Ok(Some(vectorised(
        #[inline(always)]
        move |context| {
            let thread = context.first_thread;
            let start = context.local_byte.wrapping_add(start);
            to.fill_any(context, |lane| window::local(thread + lane as u32, start));
            Flow::Next
        },
    )))
}

/// Joins the sources' bits, and cuts them up again for the destinations.
fn repack(d: &mut Decoder<'_, '_>, output: Type, input: Type) -> Decoded {
    let to = d.destinations(0, output)?;
    let from = d.sources(1, input)?;
    let total = from.len() * input.bits() as usize;
    if total != to.len() * output.bits() as usize || total > 256 || input.bits() < 8 {
        return Err("its two sides differ in size".into());
    }
    let input = input.bits() as usize;
    let output = output.bits() as usize;
    Ok(vectorised(
        #[inline(always)]
        move |context| {
            let mut words = [Row::ZERO; 8];
            let mask = |bits: usize| u32::MAX >> (32 - bits.min(32));
            for (source, start) in from.iter().zip((0..).step_by(input)) {
                for (row, word) in
                    source.rows(context.registers)[..input.div_ceil(32)].iter().zip(&mut words[start / 32..])
                {
                    *word = Row::from_fn(|lane| word[lane] | (row[lane] & mask(input)) << (start % 32));
                }
            }
            for (register, start) in to.iter().zip((0..).step_by(output)) {
                let rows = context.registers[register.row as usize..].iter_mut().take(output.div_ceil(32));
                for (row, word) in rows.zip(&words[start / 32..]) {
                    row.assign(
                        &Row::from_fn(|lane| word[lane] >> (start % 32) & mask(output)),
                        context.lanes,
                    );
                }
            }
            Flow::Next
        },
    ))
}

/// Only shared memory has addresses of its own. All others are generic from the start.
pub fn cvta(d: &mut Decoder<'_, '_>) -> Decoded {
    let to_space = d.has("to");
    let space = d.space();
    let ty = d.ty()?;
    if let Some(run) = named_value(d, ty)? {
        return Ok(run);
    }
    let (to, [from]) = d.operands(ty, [Type::B32])?;
    let shared_base = d.linked.shared_base;
    match (space, to_space) {
        (Space::Shared | Space::Local, true) if ty.bits() == 32 => Ok(map1(to, from, |a: u32| a)),
        _ if ty.bits() != 64 => wrong_type(ty),
        (Space::Shared, true) => Ok(map1(to, from, move |a: u32| shared_base | u64::from(a))),
        (Space::Shared, false) => Ok(map1(to, from, |a: u32| window::SHARED | u64::from(a))),
        (Space::Local, false) => Ok(vectorised(
            #[inline(always)]
            move |context| {
                let thread = context.first_thread;
                let offsets = from.rows(context.registers)[0];
                to.fill(context, |lane| window::local(thread + lane as u32, offsets[lane]));
                Flow::Next
            },
        )),
        _ if from.is_wide() => Ok(map1(to, from, |a: u64| a)),
        _ => wrong_type(Type::B32),
    }
}

pub fn isspacep(d: &mut Decoder<'_, '_>) -> Decoded {
    let of_cluster = d.modifiers.contains(&"shared::cluster");
    let space = d.space();
    let (to, [address]) = d.operands(Type::Pred, [Type::B64])?;
    Ok(Box::new(move |context| {
        for lane in rewarp_simt::each(context.lanes) {
            let address = address.bits(context.registers, lane);
            let allocation = context.global.allocation_at(rewarp_schema::DeviceAddr(address));
            let found = match window::of(address) {
                window::SHARED => super::cluster::space_of(context, address, of_cluster),
                window::LOCAL => Space::Local,
                window::ARGUMENTS => Space::Parameter,
                _ if allocation.is_some_and(|it| it.kind == rewarp_api::AllocationKind::Constant) => {
                    Space::Constant
                }
                _ => Space::Global,
            };
            to.set(context.registers, lane, (found == space).into());
        }
        Flow::Next
    }))
}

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
        (Some(output), Some(input)) => between_floats(d, (to, output), (from, input), whole),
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
    let nan = if from == Type::F64 || to.bits() == 64 {
        number(to, 1 << (to.bits().min(64) - 1)) as u64
    } else {
        0
    };
    let (register, [source]) = d.operands(to, [from])?;
    if register.ty.bits() == to.bits() && !modes.flush {
        let nan_word = nan as u32;
        match (to, from, whole) {
            (Type::S32, Type::F32, Rounding::Zero) => return Ok(map1(register, source, truncated)),
            (Type::S32, Type::F32, Rounding::Nearest) => {
                return Ok(map1(register, source, |a: f32| truncated(a.round_ties_even())));
            }
            (Type::S32, Type::F32, Rounding::Down) => {
                return Ok(map1(register, source, |a: f32| truncated(a.floor())));
            }
            (Type::S32, Type::F32, Rounding::Up) => {
                return Ok(map1(register, source, |a: f32| truncated(a.ceil())));
            }
            (Type::U32, Type::F32, Rounding::Zero) => return Ok(map1(register, source, |a: f32| a as u32)),
            (Type::S32, Type::F64, Rounding::Zero) => {
                return Ok(map1(
                    register,
                    source,
                    move |a: f64| if a.is_nan() { nan_word } else { a as i32 as u32 },
                ));
            }
            (Type::S64, Type::F32, Rounding::Zero) => {
                return Ok(map1(
                    register,
                    source,
                    move |a: f32| if a.is_nan() { nan } else { a as i64 as u64 },
                ));
            }
            (Type::S64, Type::F64, Rounding::Zero) => {
                return Ok(map1(
                    register,
                    source,
                    move |a: f64| if a.is_nan() { nan } else { a as i64 as u64 },
                ));
            }
            _ => {}
        }
    }
    Ok(super::lanewise::scalar(register, [source], move |[a]| match modes.input(format, a) {
        value if value.is_nan() => nan,
        value => clamp(to, whole.to_integer(value) as i128),
    }))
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

/// A type, with the format and the number of its elements.
type Floats = (Type, (Format, u32));

fn between_floats(
    d: &mut Decoder<'_, '_>,
    (to, (output, count)): Floats,
    (from, (input, given)): Floats,
    whole: Option<Rounding>,
) -> Decoded {
    let modes = Modes::read(d);
    let reading = modes.for_conversion(input);
    let writing = modes.for_conversion(output);
    let convert = move |bits: u64| {
        let value = reading.input(input, bits);
        writing.output(output, whole.map_or(value, |whole| double(whole.to_integer(value), [value])))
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
        _ if count == 1 => d.scalar(to, [from], move |[a]| convert(a)),
        _ if given == 1 => d.scalar(to, [from; 2], move |[a, b]| convert(a) << output.bits() | convert(b)),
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
    let (least, most) = if signed { (-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) };
    let field = move |value: u64| (value as i32).clamp(least, most) as u64 & ((1 << bits) - 1);
    Ok(super::lanewise::scalar(d.destination(0, Type::B32)?, sources, move |[a, b, c]| {
        c << (2 * bits) | field(a) << bits | field(b)
    }))
}
