//! Floating-point arithmetic. Approximate instructions give the correctly rounded result, or very nearly.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

use super::decoder::wrong_type;
use super::format::{Format, Rounding, odd_sum, saturate};
use super::{Decoded, Decoder, quick};
use crate::types::Type;

/// Replaces any NaN by `0x7fffffff`, the one NaN that NVIDIA's hardware gives for results of type `f32`.
#[inline(always)]
pub fn single(result: f32) -> f32 {
    // The compiler takes one NaN to be as good as another, and would drop a choice between floats after `sqrt`.
    let is_nan = (0x7f80_0000_u32.wrapping_sub(result.to_bits() & 0x7fff_ffff) as i32 >> 31) as u32;
    f32::from_bits((result.to_bits() | is_nan) & !(is_nan << 31))
}

#[inline(always)]
pub fn flushed(value: f32) -> f32 {
    const SIGN: u32 = 1 << 31;
    let has_no_exponent = value.to_bits() & f32::INFINITY.to_bits() == 0;
    let kept = if has_no_exponent { SIGN } else { u32::MAX };
    f32::from_bits(value.to_bits() & kept)
}

/// Chooses the NaN of an `f64` result as the hardware does: the first operand that is a NaN, made quiet, or else a NaN
/// with the sign set.
#[inline(always)]
pub fn double<const N: usize>(result: f64, operands: [f64; N]) -> f64 {
    const QUIET: u64 = 1 << 51;
    // Made quiet, this is the NaN that has the sign set.
    let mut first_nan = f64::NEG_INFINITY;
    for operand in operands.into_iter().rev() {
        if operand.is_nan() {
            first_nan = operand;
        }
    }
    let is_nan = result.to_bits() << 1 > f64::INFINITY.to_bits() << 1;
    f64::from_bits(if is_nan { first_nan.to_bits() | QUIET } else { result.to_bits() })
}

/// The modifiers that apply to operands and results.
#[derive(Clone, Copy)]
pub struct Modes {
    pub rounding: Rounding,
    pub flush: bool,
    pub saturate: bool,
    pub relu: bool,
    pub finite: bool,
}

impl Modes {
    pub fn read(d: &mut Decoder<'_, '_>) -> Modes {
        let rounding = d.take(Rounding::named).unwrap_or(Rounding::Nearest);
        Modes {
            rounding,
            flush: d.has("ftz"),
            saturate: d.has("sat"),
            relu: d.has("relu"),
            finite: d.has("satfinite"),
        }
    }

    pub fn is_plain(self) -> bool {
        self.rounding == Rounding::Nearest && !(self.flush || self.saturate || self.relu || self.finite)
    }

    /// Whether no modifier but `.ftz` is present, as in code built with fast math.
    fn only_flushes(self) -> bool {
        Modes { flush: false, ..self }.is_plain()
    }

    /// The modes for one side of a conversion. `.ftz` applies only to a side that is `f32`.
    pub fn for_conversion(self, format: Format) -> Modes {
        Modes { flush: self.flush && format == Format::F32, ..self }
    }

    pub fn input(self, format: Format, bits: u64) -> f64 {
        format.decode(if self.flush { format.flush(bits) } else { bits })
    }

    pub fn output(self, format: Format, mut value: f64) -> u64 {
        if self.saturate {
            value = saturate(value);
        }
        if self.relu && value <= 0.0 {
            value = 0.0;
        }
        if self.finite {
            value = value.clamp(-format.largest(), format.largest());
        }
        let bits = format.encode(value, self.rounding);
        if self.flush { format.flush(bits) } else { bits }
    }
}

/// Applies `f` to each element of `N` operands of any floating-point type.
fn elementwise<const N: usize>(
    d: &mut Decoder<'_, '_>,
    ty: Type,
    modes: Modes,
    f: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
) -> Decoded {
    let Some((format, count)) = Format::of(ty) else { return wrong_type(ty) };
    let f: Box<dyn Fn([f64; N]) -> f64 + Send + Sync> = Box::new(f);
    let general = d.scalar(ty, [ty; N], move |operands| {
        let mut result = 0;
        for element in 0..count {
            let shift = element * format.bits();
            let values = operands.map(|bits| modes.input(format, bits >> shift));
            result |= modes.output(format, double(f(values), values)) << shift;
        }
        result
    })?;
    quick::arithmetic(d, ty, modes, general)
}

/// Opcodes that only floating-point types have.
pub fn only(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    arithmetic(d, ty)
}

pub fn arithmetic(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let modes = Modes::read(d);
    let approximate = d.one_of(&["approx", "full"]) == Some("approx");
    let plain = modes.is_plain();
    let rounding = modes.rounding;
    match (d.name, ty) {
        ("min" | "max", _) => extreme(d, ty, modes),
        ("abs" | "neg", _) => sign(d, ty, modes),
        ("copysign", Type::F32) => d.map2(|a: f32, b: f32| b.copysign(a)),
        ("copysign", Type::F64) => d.map2(|a: f64, b: f64| b.copysign(a)),
        ("rcp", Type::F64) if approximate && modes.flush => d.map1(|a: u64| upper_words(a, f64::recip)),
        ("rsqrt", Type::F64) if approximate && modes.flush => {
            d.map1(|a: u64| upper_words(a, |a| a.sqrt().recip()))
        }
        ("div", Type::F32) if approximate => elementwise(d, ty, modes, |[a, b]| {
            if b.abs() > 2.0_f64.powi(126) { a * 0.0_f64.copysign(b) } else { a / b }
        }),

        ("add", Type::F32) if plain => d.map2(|a: f32, b: f32| single(a + b)),
        ("sub", Type::F32) if plain => d.map2(|a: f32, b: f32| single(a - b)),
        ("mul", Type::F32) if plain => d.map2(|a: f32, b: f32| single(a * b)),
        ("div", Type::F32) if plain => d.map2(|a: f32, b: f32| single(a / b)),
        ("fma" | "mad", Type::F32) if plain => d.map3(|a: f32, b: f32, c: f32| single(a.mul_add(b, c))),
        ("sqrt", Type::F32) if plain => d.map1(|a: f32| single(a.sqrt())),
        ("rcp", Type::F32) if plain => d.map1(|a: f32| single(1.0 / a)),

        ("add", Type::F32) if modes.only_flushes() => {
            d.map2(|a: f32, b: f32| single(flushed(flushed(a) + flushed(b))))
        }
        ("sub", Type::F32) if modes.only_flushes() => {
            d.map2(|a: f32, b: f32| single(flushed(flushed(a) - flushed(b))))
        }
        ("mul", Type::F32) if modes.only_flushes() => {
            d.map2(|a: f32, b: f32| single(flushed(flushed(a) * flushed(b))))
        }
        ("fma" | "mad", Type::F32) if modes.only_flushes() => {
            d.map3(|a: f32, b: f32, c: f32| single(flushed(flushed(a).mul_add(flushed(b), flushed(c)))))
        }

        ("add", Type::F64) if plain => d.map2(|a: f64, b: f64| double(a + b, [a, b])),
        ("sub", Type::F64) if plain => d.map2(|a: f64, b: f64| double(a - b, [a, b])),
        ("mul", Type::F64) if plain => d.map2(|a: f64, b: f64| double(a * b, [a, b])),
        ("div", Type::F64) if plain => d.map2(|a: f64, b: f64| double(a / b, [a, b])),
        ("fma" | "mad", Type::F64) if plain => {
            d.map3(|a: f64, b: f64, c: f64| double(a.mul_add(b, c), [a, b, c]))
        }
        ("sqrt", Type::F64) if plain => d.map1(|a: f64| double(a.sqrt(), [a])),
        ("rcp", Type::F64) if plain => d.map1(|a: f64| double(1.0 / a, [a])),
        ("rsqrt", Type::F64) if plain => d.map1(|a: f64| double(1.0 / a.sqrt(), [a])),
        (_, Type::F64) if rounding != Rounding::Nearest => directed_double(d, modes),

        // Products of narrow values are exact in `f64`, and their quotients and roots are exact enough.
        ("add", _) => elementwise(d, ty, modes, move |[a, b]| odd_sum(a, b, rounding)),
        ("sub", _) => elementwise(d, ty, modes, move |[a, b]| odd_sum(a, -b, rounding)),
        ("fma" | "mad", _) => elementwise(d, ty, modes, move |[a, b, c]| odd_sum(a * b, c, rounding)),
        ("mul", _) => elementwise(d, ty, modes, |[a, b]| a * b),
        ("div", _) => elementwise(d, ty, modes, |[a, b]| a / b),
        (name, _) => {
            let f: fn(f64) -> f64 = match name {
                "rcp" => f64::recip,
                "sqrt" => f64::sqrt,
                "rsqrt" => |a| a.sqrt().recip(),
                "sin" => libm::sin,
                "cos" => libm::cos,
                "lg2" => libm::log2,
                "ex2" => libm::exp2,
                "tanh" => libm::tanh,
                _ => return wrong_type(ty),
            };
            elementwise(d, ty, modes, move |[a]| f(a))
        }
    }
}

/// `rcp` and `rsqrt` with `.approx.ftz.f64` read only the upper word of their operand, and give only an upper word.
fn upper_words(operand: u64, f: fn(f64) -> f64) -> u64 {
    const UPPER: u64 = 0xffff_ffff << 32;
    const HALF_OF_LAST_PLACE: u64 = 1 << 31;
    const NAN: u64 = 0x7fff_ffff << 32;
    let result = f(f64::from_bits(Format::F64.flush(operand & UPPER)));
    if result.is_nan() || f64::from_bits(operand).is_nan() {
        return NAN;
    }
    Format::F64.flush((result.to_bits() + HALF_OF_LAST_PLACE) & UPPER)
}

pub fn soft_rounding(rounding: Rounding) -> Round {
    match rounding {
        Rounding::Nearest => Round::NearestTiesToEven,
        Rounding::Away => Round::NearestTiesToAway,
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    }
}

fn directed_double(d: &mut Decoder<'_, '_>, modes: Modes) -> Decoded {
    let ty = Type::F64;
    let round = soft_rounding(modes.rounding);
    let soft = |value: f64| Double::from_bits(value.to_bits().into());
    // Which NaN comes out is settled by the caller.
    let hard = |value: Double| f64::from_bits(value.to_bits() as u64);
    match d.name {
        "add" => elementwise(d, ty, modes, move |[a, b]| hard(soft(a).add_r(soft(b), round).value)),
        "sub" => elementwise(d, ty, modes, move |[a, b]| hard(soft(a).sub_r(soft(b), round).value)),
        "mul" => elementwise(d, ty, modes, move |[a, b]| hard(soft(a).mul_r(soft(b), round).value)),
        "div" => elementwise(d, ty, modes, move |[a, b]| hard(soft(a).div_r(soft(b), round).value)),
        "rcp" => elementwise(d, ty, modes, move |[a]| hard(soft(1.0).div_r(soft(a), round).value)),
        "fma" | "mad" => {
            elementwise(d, ty, modes, move |[a, b, c]| hard(soft(a).mul_add_r(soft(b), soft(c), round).value))
        }
        "sqrt" => elementwise(d, ty, modes, move |[a]| {
            // Scaling keeps the residual of a tiny operand from vanishing.
            let root = a.sqrt();
            let scale = if a < 1.0 { 2.0_f64.powi(300) } else { 1.0 };
            let excess = (root * scale).mul_add(root * scale, -a * scale * scale);
            match round {
                Round::TowardPositive if excess < 0.0 => root.next_up(),
                Round::TowardZero | Round::TowardNegative if excess > 0.0 => root.next_down(),
                _ => root,
            }
        }),
        _ => wrong_type(ty),
    }
}

/// A NaN loses to a number, and -0 is less than +0.
#[inline(always)]
pub fn pick(a: f64, b: f64, least: bool) -> f64 {
    let a_is_less = (a < b) | (a == b) & a.is_sign_negative();
    if b.is_nan() | !a.is_nan() & (a_is_less == least) { a } else { b }
}

fn extreme(d: &mut Decoder<'_, '_>, ty: Type, modes: Modes) -> Decoded {
    let least = d.name == "min";
    let nan_wins = d.has("NaN");
    let magnitudes = d.has("xorsign") && d.has("abs");
    if ty == Type::F32 && modes.is_plain() && !nan_wins && !magnitudes {
        return d.map2(move |a: f32, b: f32| single(pick(a.into(), b.into(), least) as f32));
    }
    if ty == Type::F64 && modes.is_plain() && !nan_wins && !magnitudes {
        return d.map2(move |a: f64, b: f64| double(pick(a, b, least), [a, b]));
    }
    elementwise(d, ty, modes, move |[a, b]| {
        if nan_wins && (a.is_nan() || b.is_nan()) {
            f64::NAN
        } else if magnitudes {
            let sign = if a.is_sign_negative() == b.is_sign_negative() { 1.0 } else { -1.0 };
            pick(a.abs(), b.abs(), least).copysign(sign)
        } else {
            pick(a, b, least)
        }
    })
}

fn sign(d: &mut Decoder<'_, '_>, ty: Type, modes: Modes) -> Decoded {
    match (d.name, ty) {
        ("abs", Type::F32) if modes.is_plain() => d.map1(f32::abs),
        ("neg", Type::F32) if modes.is_plain() => d.map1(|a: f32| -a),
        ("abs", Type::F64) => d.map1(f64::abs),
        ("neg", Type::F64) => d.map1(|a: f64| -a),
        ("abs", _) => elementwise(d, ty, modes, |[a]| a.abs()),
        _ => elementwise(d, ty, modes, |[a]| -a),
    }
}

pub fn testp(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let Some((format, 1)) = Format::of(ty) else { return wrong_type(ty) };
    let test = d.take(|name| -> Option<fn(f64, bool) -> bool> {
        Some(match name {
            "finite" => |value, _| value.is_finite(),
            "infinite" => |value, _| value.is_infinite(),
            "number" => |value, _| !value.is_nan(),
            "notanumber" => |value, _| value.is_nan(),
            "normal" => |value, subnormal| value.is_finite() && !subnormal,
            "subnormal" => |_, subnormal| subnormal,
            _ => return None,
        })
    });
    let test = test.ok_or("its test is unknown")?;
    d.scalar(Type::Pred, [ty], move |[a]| test(format.decode(a), format.flush(a) != a).into())
}
