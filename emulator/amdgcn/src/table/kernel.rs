//! Turns what an instruction does in one lane into a function that does it for a whole wave.
//!
//! A row of the table is a closure over plain numbers. Its parameter types say how to read each operand. The result
//! is a [`Kernel`], which here means that loop over the lanes, and not a GPU kernel.

use half::f16;
use rewarp_simt::Mask;

use super::nan;
use crate::registers::{LANES, Row, Source};

/// What an operand holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    B16,
    B32,
    B64,
    I64,
    F16,
    F32,
    F64,
    /// Two `f16`.
    Pair,
    /// One or two scalar registers, with a bit for each lane.
    Mask,
}

impl Type {
    pub fn bits(self) -> u32 {
        match self {
            Type::B16 | Type::F16 => 16,
            Type::B32 | Type::F32 | Type::Pair => 32,
            _ => 64,
        }
    }

    pub fn words(self) -> u8 {
        self.bits().div_ceil(32) as u8
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Type::F16 | Type::F32 | Type::F64)
    }
}

/// An `f16`, held as a wider number. It is rounded when it is stored.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct H(pub f64);

#[derive(Clone, Copy)]
pub struct Pair(pub [f32; 2]);

/// A number that [`nan`] leaves alone: a source whose NaN is never chosen, or a result whose NaN keeps its bits.
#[derive(Clone, Copy)]
pub struct Raw<T>(pub T);

/// Rounds to the nearest `f16`, through an `f32` that is rounded to odd so that it happens only once.
pub fn to_half(value: f64) -> u16 {
    let near = value as f32;
    let odd = match f64::from(near) {
        wide if wide == value || !near.is_finite() || near.to_bits() & 1 == 1 => near,
        wide if wide < value => near.next_up(),
        _ => near.next_down(),
    };
    f16::from_f32(odd).to_bits()
}

pub fn from_half(bits: u32) -> f32 {
    f16::from_bits(bits as u16).to_f32()
}

pub trait Input: Copy {
    const TYPE: Type;
    const PASSES_NAN: bool = Self::TYPE.is_float();

    fn read(low: u32, high: u32, lane: usize) -> Self;
}

pub trait Output: Copy {
    const VALUE: Option<Type>;
    const FLAG: bool;
    const IS_RAW: bool = false;

    /// The low word, the high word and the lane's bit of a mask.
    fn parts(self) -> (u32, u32, bool);
}

macro_rules! values {
    ($($ty:ty: $kind:ident, |$bits:ident| $read:expr, |$value:ident| $write:expr;)*) => {$(
        impl Input for $ty {
            const TYPE: Type = Type::$kind;

            #[inline(always)]
            fn read(low: u32, high: u32, _: usize) -> Self {
                let $bits = u64::from(high) << 32 | u64::from(low);
                $read
            }
        }

        impl Output for $ty {
            const VALUE: Option<Type> = Some(Type::$kind);
            const FLAG: bool = false;

            #[inline(always)]
            fn parts(self) -> (u32, u32, bool) {
                let $value = self;
                let bits = u64::from($write);
                (bits as u32, (bits >> 32) as u32, false)
            }
        }
    )*};
}

values! {
    u16: B16, |bits| bits as u16, |value| value;
    i16: B16, |bits| bits as i16, |value| value as u16;
    u32: B32, |bits| bits as u32, |value| value;
    i32: B32, |bits| bits as i32, |value| value as u32;
    u64: B64, |bits| bits, |value| value;
    i64: I64, |bits| bits as i64, |value| value as u64;
    f32: F32, |bits| f32::from_bits(bits as u32), |value| value.to_bits();
    f64: F64, |bits| f64::from_bits(bits), |value| value.to_bits();
    H: F16, |bits| H(from_half(bits as u32).into()), |value| to_half(value.0);
    Pair: Pair, |bits| Pair([0, 16].map(|at| from_half(bits as u32 >> at))),
        |value| u32::from(to_half(value.0[0].into())) | u32::from(to_half(value.0[1].into())) << 16;
}

/// Each lane's bit in the low word of a mask, and in the high word.
static BITS: [[u32; LANES]; 2] = {
    let mut bits = [[0; LANES]; 2];
    let mut lane = 0;
    while lane < LANES {
        bits[lane / 32][lane] = 1 << (lane % 32);
        lane += 1;
    }
    bits
};

impl Input for bool {
    const TYPE: Type = Type::Mask;

    #[inline(always)]
    fn read(low: u32, high: u32, lane: usize) -> bool {
        low & BITS[0][lane] | high & BITS[1][lane] != 0
    }
}

impl Output for bool {
    const VALUE: Option<Type> = None;
    const FLAG: bool = true;

    #[inline(always)]
    fn parts(self) -> (u32, u32, bool) {
        (0, 0, self)
    }
}

impl<T: Output> Output for (T, bool) {
    const VALUE: Option<Type> = T::VALUE;
    const FLAG: bool = true;

    #[inline(always)]
    fn parts(self) -> (u32, u32, bool) {
        let (low, high, _) = self.0.parts();
        (low, high, self.1)
    }
}

impl<T: Input> Input for Raw<T> {
    const TYPE: Type = T::TYPE;
    const PASSES_NAN: bool = false;

    #[inline(always)]
    fn read(low: u32, high: u32, lane: usize) -> Self {
        Raw(T::read(low, high, lane))
    }
}

impl<T: Output> Output for Raw<T> {
    const VALUE: Option<Type> = T::VALUE;
    const FLAG: bool = T::FLAG;
    const IS_RAW: bool = true;

    #[inline(always)]
    fn parts(self) -> (u32, u32, bool) {
        self.0.parts()
    }
}

/// The sources of a kernel, and the row of its result.
pub struct Operands {
    pub sources: [Source; 4],
    pub result: usize,
}

type Run = Box<dyn Fn(&mut [Row], &Operands, Mask) -> Mask + Send + Sync>;

pub struct Kernel {
    pub sources: &'static [Type],
    pub result: Option<Type>,
    pub flag: bool,
    /// Writes the result in the given lanes, and returns the flags of all.
    pub run: Run,
}

/// Compiles `run`, which must be inlined, for the processor's vector units as well as for any x86-64.
#[allow(unsafe_code)]
fn vectorised(run: impl Fn(&mut [Row], &Operands, Mask) -> Mask + Send + Sync + 'static) -> Run {
    #[target_feature(enable = "avx2,fma,bmi1,bmi2")]
    fn with_avx2(run: impl Fn(&mut [Row], &Operands, Mask) -> Mask + Send + Sync + 'static) -> Run {
        Box::new(move |rows, operands, lanes| run(rows, operands, lanes))
    }
    if rewarp_simt::has_vector_units() {
        // SAFETY: this processor has every feature that the function and its closure are compiled for.
        return unsafe { with_avx2(run) };
    }
    Box::new(run)
}

/// A function of one lane's operands. It is called for every lane, so it must be harmless for any values.
pub trait Lanewise<Inputs> {
    fn kernel(self) -> Kernel;
}

macro_rules! lanewise {
    ($(($($source:ident $index:tt: $ty:ident),*);)*) => {$(
        impl<$($ty: Input,)* R: Output, F: Fn($($ty),*) -> R + Send + Sync + 'static> Lanewise<($($ty,)*)> for F {
            fn kernel(self) -> Kernel {
                let run = vectorised(#[inline(always)] move |rows, operands, lanes| {
                    let mut low = Row::ZERO;
                    let mut high = Row::ZERO;
                    let mut flags = Row::ZERO;
                    $(let $source = operands.sources[$index].rows(rows, $ty::TYPE.bits() == 64);)*
                    for lane in 0..LANES {
                        let parts = self($($ty::read($source.0[lane], $source.1[lane], lane)),*).parts();
                        low.0[lane] = parts.0;
                        high.0[lane] = parts.1;
                        flags.0[lane] = parts.2.into();
                    }
                    if let Some(result) = R::VALUE {
                        if result.is_float() && !R::IS_RAW
                            && let lanes @ 1.. = nan::suspects(result, if result.bits() == 64 { &high } else { &low }) & lanes
                        {
                            let operands = [$((if $ty::PASSES_NAN { Some($ty::TYPE) } else { None }, $source)),*];
                            let mut settled_low = low;
                            let mut settled_high = high;
                            nan::settle(result, lanes, [&mut settled_low, &mut settled_high], &operands);
                            low = settled_low;
                            high = settled_high;
                        }
                        rows[operands.result].assign(&low, lanes);
                        if result.bits() == 64 {
                            rows[operands.result + 1].assign(&high, lanes);
                        }
                    }
                    if R::FLAG { flags.nonzero() } else { 0 }
                });
                Kernel { sources: &[$($ty::TYPE),*], result: R::VALUE, flag: R::FLAG, run }
            }
        }
    )*};
}

lanewise! {
    (a 0: A);
    (a 0: A, b 1: B);
    (a 0: A, b 1: B, c 2: C);
    (a 0: A, b 1: B, c 2: C, d 3: D);
}
