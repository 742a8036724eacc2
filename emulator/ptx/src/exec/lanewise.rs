//! Helpers for the instructions that do the same in every lane.
//!
//! They take a closure over plain numbers, and make the loop over a warp's lanes, in a form that the compiler
//! vectorises. This file also has [`Source`], which is how a running instruction reads a register or a constant.

use std::sync::Arc;

pub use rewarp_simt::vectorised;
use rewarp_simt::{Flow, Mask, each};

use super::{Context, LANES, Row, Run};
use crate::load::Register;

/// An operand that is read.
#[derive(Clone, Debug)]
pub enum Source {
    Register(Register),
    Constant(Arc<[Row; 2]>),
}

impl Source {
    /// Its rows, low word first, and maybe more.
    #[inline(always)]
    pub fn rows<'a>(&'a self, registers: &'a [Row]) -> &'a [Row] {
        match self {
            Source::Register(register) => &registers[register.row as usize..],
            Source::Constant(rows) => &rows[..],
        }
    }

    /// Its first `N` rows.
    #[inline(always)]
    pub fn words<'a, const N: usize>(&'a self, registers: &'a [Row]) -> &'a [Row; N] {
        let rows = match self {
            Source::Register(register) => &registers[register.row as usize..register.row as usize + N],
            Source::Constant(rows) => &rows[..N],
        };
        rows.first_chunk().expect("there are N rows")
    }

    #[inline(always)]
    pub fn view<'a, T: Value>(&'a self, registers: &'a [Row]) -> impl Fn(usize) -> T + use<'a, T> {
        let (low, high) = if T::WIDE {
            let [low, high] = self.words(registers);
            (low, high)
        } else {
            let [only] = self.words(registers);
            (only, only)
        };
        #[inline(always)]
        move |lane| T::join(low[lane], high[lane])
    }

    #[inline(always)]
    pub fn is_wide(&self) -> bool {
        !matches!(self, Source::Register(register) if register.ty.bits() <= 32)
    }

    /// All of one lane's bits, up to 64.
    #[inline(always)]
    pub fn bits(&self, registers: &[Row], lane: usize) -> u64 {
        let rows = self.rows(registers);
        u64::join(rows[0][lane], if self.is_wide() { rows[1][lane] } else { 0 })
    }
}

/// A predicate that is read, and whether it is negated.
#[derive(Clone, Debug)]
pub struct Predicate(pub Source, pub bool);

impl Predicate {
    #[inline(always)]
    pub fn lanes(&self, registers: &[Row]) -> Mask {
        self.0.words::<1>(registers)[0].nonzero() ^ if self.1 { Row::ALL } else { 0 }
    }
}

impl Register {
    /// Sets all of one lane's bits, up to 64.
    #[inline(always)]
    pub fn set(self, registers: &mut [Row], lane: usize, bits: u64) {
        registers[self.row as usize][lane] = bits as u32;
        if self.ty.bits() > 32 {
            registers[self.row as usize + 1][lane] = (bits >> 32) as u32;
        }
    }

    /// Sets the executing lanes to `value`, which is computed for every lane.
    #[inline(always)]
    pub fn fill<T: Value>(self, context: &mut Context<'_>, value: impl Fn(usize) -> T) {
        let words = words(value);
        self.assign::<T>(context, &words);
    }

    /// Like [`Register::fill`], with as many bits as the register has.
    #[inline(always)]
    pub fn fill_any(self, context: &mut Context<'_>, value: impl Fn(usize) -> u64) {
        if self.ty.bits() > 32 {
            self.fill(context, value)
        } else {
            self.fill(context, |lane| value(lane) as u32)
        }
    }

    #[inline(always)]
    fn assign<T: Value>(self, context: &mut Context<'_>, [low, high]: &[Row; 2]) {
        let at = self.row as usize;
        let lanes = context.lanes;
        let rows = &mut context.registers[at..at + 1 + usize::from(T::WIDE)];
        rows[0].assign(low, lanes);
        if T::WIDE {
            rows[1].assign(high, lanes);
        }
    }
}

#[inline(always)]
fn words<T: Value>(value: impl Fn(usize) -> T) -> [Row; 2] {
    let mut low = Row::ZERO;
    let mut high = Row::ZERO;
    for lane in 0..LANES {
        let words = value(lane).split();
        low[lane] = words.0;
        if T::WIDE {
            high[lane] = words.1;
        }
    }
    [low, high]
}

/// What a register can hold. Reading a narrow value ignores the rest of its word.
pub trait Value: Copy + 'static {
    const WIDE: bool = size_of::<Self>() == 8;

    fn join(low: u32, high: u32) -> Self;

    fn split(self) -> (u32, u32);
}

/// A 64-bit integer as its low and its high word. Rows of them add and shift without being interleaved first.
#[derive(Clone, Copy)]
pub struct Halves(pub u32, pub u32);

impl PartialEq for Halves {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.0 ^ other.0) | (self.1 ^ other.1) == 0
    }
}

/// As unsigned numbers, without a branch.
impl PartialOrd for Halves {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (self.1, self.0).partial_cmp(&(other.1, other.0))
    }

    #[inline(always)]
    fn lt(&self, other: &Self) -> bool {
        (self.1 < other.1) | (self.1 == other.1) & (self.0 < other.0)
    }

    #[inline(always)]
    fn le(&self, other: &Self) -> bool {
        !other.lt(self)
    }

    #[inline(always)]
    fn gt(&self, other: &Self) -> bool {
        other.lt(self)
    }
}

macro_rules! values {
    ($($ty:ty: |$low:ident, $high:pat_param| $join:expr, |$value:ident| $split:expr;)*) => {$(
        impl Value for $ty {
            #[inline(always)]
            fn join($low: u32, $high: u32) -> Self {
                $join
            }

            #[inline(always)]
            fn split(self) -> (u32, u32) {
                let $value = self;
                $split
            }
        }
    )*};
}

values! {
    bool: |low, _| low != 0, |value| (value.into(), 0);
    u16: |low, _| low as u16, |value| (value.into(), 0);
    i16: |low, _| low as i16, |value| (value as u32, 0);
    u32: |low, _| low, |value| (value, 0);
    i32: |low, _| low as i32, |value| (value as u32, 0);
    f32: |low, _| f32::from_bits(low), |value| (value.to_bits(), 0);
    u64: |low, high| u64::from(high) << 32 | u64::from(low), |value| (value as u32, (value >> 32) as u32);
    i64: |low, high| u64::join(low, high) as i64, |value| (value as u64).split();
    Halves: |low, high| Halves(low, high), |value| (value.0, value.1);
    f64: |low, high| f64::from_bits(u64::join(low, high)), |value| value.to_bits().split();
}

macro_rules! maps {
    ($($name:ident($($source:ident: $ty:ident),*);)*) => {$(
        /// Computes all lanes at once, so `f` must be harmless for any values.
        pub fn $name<$($ty: Value,)* D: Value>(
            d: Register,
            $($source: Source,)*
            f: impl Fn($($ty),*) -> D + Send + Sync + 'static,
        ) -> Run {
            vectorised(#[inline(always)] move |context| {
                let words = {
                    $(let $source = $source.view::<$ty>(context.registers);)*
                    words(#[inline(always)] |lane| f($($source(lane)),*))
                };
                d.assign::<D>(context, &words);
                Flow::Next
            })
        }
    )*};
}

maps! {
    map1(a: A);
    map2(a: A, b: B);
    map3(a: A, b: B, c: C);
    map4(a: A, b: B, c: C, e: E);
}

/// Like `map2` and its kin, for an instruction on `T` that takes a carry and gives one.
pub fn map_with_carry<T: Value, const N: usize>(
    [d, carry_out]: [Register; 2],
    sources: [Source; N],
    carry_in: Source,
    f: impl Fn([T; N], bool) -> (T, bool) + Send + Sync + 'static,
) -> Run {
    vectorised(
        #[inline(always)]
        move |context| {
            let mut results = [Row::ZERO; 2];
            let mut carries = [Row::ZERO; 2];
            let [carry_in] = carry_in.words(context.registers);
            let rows = sources.each_ref().map(|it| it.rows(context.registers));
            let rows = rows.map(|rows| [&rows[0], &rows[usize::from(T::WIDE)]]);
            for lane in 0..LANES {
                let (value, carry) =
                    f(rows.map(|[low, high]| T::join(low[lane], high[lane])), carry_in[lane] != 0);
                (results[0][lane], results[1][lane]) = value.split();
                carries[0][lane] = carry.into();
            }
            d.assign::<T>(context, &results);
            carry_out.assign::<u32>(context, &carries);
            Flow::Next
        },
    )
}

/// `N` rows of `set` where `test` is true, and of `clear` elsewhere.
pub fn select<const N: usize>(d: Register, [set, clear, test]: [Source; 3]) -> Run {
    vectorised(
        #[inline(always)]
        move |context| {
            let registers = &*context.registers;
            let [test] = test.words(registers);
            let set = set.words::<N>(registers);
            let clear = clear.words::<N>(registers);
            let words = [test.select(&set[0], &clear[0]), test.select(&set[N - 1], &clear[N - 1])];
            if N == 1 {
                d.assign::<u32>(context, &words)
            } else {
                d.assign::<u64>(context, &words)
            }
            Flow::Next
        },
    )
}

/// Computes one lane after another, from and to raw bits. For what is rare or cannot be vectorised.
pub fn scalar<const N: usize>(
    d: Register,
    sources: [Source; N],
    f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Run {
    Box::new(move |context| {
        for lane in each(context.lanes) {
            let bits = f(std::array::from_fn(|index| sources[index].bits(context.registers, lane)));
            d.set(context.registers, lane, bits);
        }
        Flow::Next
    })
}

/// Like [`scalar`], with two results.
pub fn scalar_pair<const N: usize>(
    d: [Register; 2],
    sources: [Source; N],
    f: impl Fn([u64; N]) -> [u64; 2] + Send + Sync + 'static,
) -> Run {
    Box::new(move |context| {
        for lane in each(context.lanes) {
            let [first, second] =
                f(std::array::from_fn(|index| sources[index].bits(context.registers, lane)));
            d[0].set(context.registers, lane, first);
            d[1].set(context.registers, lane, second);
        }
        Flow::Next
    })
}
