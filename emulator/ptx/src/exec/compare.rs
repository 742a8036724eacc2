//! The instructions that compare and select: `setp`, `set`, `selp` and `slct`.

use std::cmp::Ordering;

use super::decoder::{width, wrong_type};
use super::float::{Modes, flushed};
use super::format::{Format, Rounding};
use super::integer::{for_integer, number};
use super::lanewise::{Halves, Predicate, Source, Value, map2, scalar, scalar_pair, select};
use super::{Decoded, Decoder};
use crate::types::Type;

/// Which outcomes make a comparison true.
#[derive(Clone, Copy)]
struct Relation(u8);

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;
const AT_MOST: u8 = LESS | EQUAL;
const AT_LEAST: u8 = GREATER | EQUAL;
const UNEQUAL: u8 = LESS | GREATER;
const ORDERED: u8 = LESS | EQUAL | GREATER;

impl Relation {
    fn named(name: &str) -> Option<Relation> {
        Some(Relation(match name {
            "eq" => EQUAL,
            "ne" => UNEQUAL,
            "lt" | "lo" => LESS,
            "le" | "ls" => AT_MOST,
            "gt" | "hi" => GREATER,
            "ge" | "hs" => AT_LEAST,
            "num" => ORDERED,
            "nan" => UNORDERED,
            "equ" | "neu" | "ltu" | "leu" | "gtu" | "geu" => Relation::named(&name[..2])?.0 | UNORDERED,
            _ => return None,
        }))
    }

    fn holds(self, order: Option<Ordering>) -> bool {
        let outcome = match order {
            Some(Ordering::Less) => LESS,
            Some(Ordering::Equal) => EQUAL,
            Some(Ordering::Greater) => GREATER,
            None => UNORDERED,
        };
        self.0 & outcome != 0
    }

    /// Decodes a comparison of one-word operands, which `value` turns into numbers.
    fn of_words(
        self,
        d: &mut Decoder<'_, '_>,
        ty: Type,
        value: impl Fn(u32) -> f32 + Send + Sync + 'static,
    ) -> Decoded {
        let (to, [a, b]) = d.operands(Type::Pred, [ty; 2])?;
        let [less, equal, greater, unordered] =
            [LESS, EQUAL, GREATER, UNORDERED].map(|outcome| self.0 & outcome != 0);
        Ok(map2(
            to,
            a,
            b,
            #[inline(always)]
            move |a: u32, b: u32| {
                let [a, b] = [value(a), value(b)];
                less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & (a.is_nan() | b.is_nan())
            },
        ))
    }

    fn map<T: Value + PartialOrd>(self, d: &mut Decoder<'_, '_>) -> Decoded {
        // An unordered relation is the negation of an ordered one.
        let is_negated = self.0 & UNORDERED != 0;
        let ordered = if is_negated { !self.0 & ORDERED } else { self.0 };
        let truth = move |holds: bool| u32::from(holds) ^ u32::from(is_negated);
        let (to, [a, b]) = d.operands(Type::Pred, [width::<T>(); 2])?;
        // `a > b` is `b < a`.
        let (a, b) = if matches!(ordered, GREATER | AT_LEAST) { (b, a) } else { (a, b) };
        Ok(match ordered {
            LESS | GREATER => map2(to, a, b, move |a: T, b: T| truth(a < b)),
            EQUAL => map2(to, a, b, move |a: T, b: T| truth(a == b)),
            AT_MOST | AT_LEAST => map2(to, a, b, move |a: T, b: T| truth(a <= b)),
            UNEQUAL => map2(to, a, b, move |a: T, b: T| truth((a < b) | (a > b))),
            _ => map2(to, a, b, move |a: T, b: T| truth((a <= b) | (a > b))),
        })
    }
}

/// Compares one element of two operands, and combines the answer with a third operand's predicate.
struct Comparison {
    ty: Type,
    relation: Relation,
    modes: Modes,
    combine: fn(bool, bool) -> bool,
    negated: bool,
}

impl Comparison {
    fn read(
        d: &mut Decoder<'_, '_>,
        ty: Type,
        relation: Relation,
        modes: Modes,
    ) -> Decoded<(Comparison, [Source; 3])> {
        let logic = d.one_of(&["and", "or", "xor"]);
        let Predicate(third, negated) =
            if logic.is_some() { d.predicate(3)? } else { Predicate(d.constant(1), false) };
        let combine: fn(bool, bool) -> bool = match logic {
            Some("or") => |a, b| a | b,
            Some("xor") => |a, b| a ^ b,
            _ => |a, b| a & b,
        };
        Ok((
            Comparison { ty, relation, modes, combine, negated },
            [d.source(1, ty)?, d.source(2, ty)?, third],
        ))
    }

    fn elements(&self) -> u32 {
        Format::of(self.ty).map_or(1, |(_, count)| count)
    }

    /// The result for one element. For a type that is no pair, element 1 is the opposite comparison, as `setp p|q`
    /// needs.
    fn test(&self, [a, b, third]: [u64; 3], element: u32) -> bool {
        let order = match Format::of(self.ty) {
            Some((format, count)) => {
                let [a, b] =
                    [a, b].map(|bits| self.modes.input(format, bits >> (element % count * format.bits())));
                a.partial_cmp(&b)
            }
            None => Some(number(self.ty, a).cmp(&number(self.ty, b))),
        };
        let is_opposite = element >= self.elements();
        let holds = self.relation.holds(order) != is_opposite;
        let third = (third != 0) != self.negated;
        (self.combine)(holds, third)
    }
}

pub fn setp(d: &mut Decoder<'_, '_>) -> Decoded {
    let relation = d.take(Relation::named).ok_or("its comparison is unknown")?;
    let ty = d.ty()?;
    let modes = Modes::read(d);
    let is_single = d.count() == 3 && matches!(d.operand(0)?, crate::syntax::Operand::Name(..));
    let simple = is_single && modes.is_plain();
    match ty {
        Type::F32 if is_single && modes.flush => {
            relation.of_words(d, ty, |word| flushed(f32::from_bits(word)))
        }
        Type::F16 | Type::BF16 if simple && let Some((format, _)) = Format::of(ty) => {
            relation.of_words(d, ty, move |word| format.widen(word))
        }
        Type::F32 if simple => relation.map::<f32>(d),
        Type::F64 if simple => relation.map::<f64>(d),
        Type::U64 | Type::B64 if simple => relation.map::<Halves>(d),
        _ if simple && !ty.is_float() => for_integer!(ty, T => relation.map::<T>(d)),
        _ => {
            let (comparison, sources) = Comparison::read(d, ty, relation, modes)?;
            let results = d.destination_pair(Type::Pred)?;
            Ok(scalar_pair(results, sources, move |operands| {
                [0, 1].map(|element| comparison.test(operands, element).into())
            }))
        }
    }
}

pub fn set(d: &mut Decoder<'_, '_>) -> Decoded {
    let relation = d.take(Relation::named).ok_or("its comparison is unknown")?;
    let result = d.ty()?;
    let ty = d.ty()?;
    let modes = Modes::read(d);
    let (comparison, sources) = Comparison::read(d, ty, relation, modes)?;
    let width = (result.bits() / comparison.elements()).clamp(1, 32);
    let truth = match Format::of(result) {
        Some((format, _)) => format.encode(1.0, Rounding::Nearest),
        None => (1 << width) - 1,
    };
    Ok(scalar(d.destination(0, result)?, sources, move |operands| {
        let true_elements = (0..comparison.elements()).filter(|&element| comparison.test(operands, element));
        true_elements.fold(0, |all, element| all | truth << (element * width))
    }))
}

pub fn selp(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.ty()? {
        ty if ty.bits() == 64 => d.operands(ty, [ty, ty, Type::Pred]).map(|(to, from)| select::<2>(to, from)),
        ty if ty.bits() == 32 => d.operands(ty, [ty, ty, Type::Pred]).map(|(to, from)| select::<1>(to, from)),
        ty if ty.bits() == 16 => d.map3(|a: u16, b: u16, first: bool| if first { a } else { b }),
        ty => wrong_type(ty),
    }
}

pub fn slct(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty()?;
    let test = d.ty()?;
    let modes = Modes::read(d);
    d.scalar(ty, [ty, ty, test], move |[a, b, c]| {
        let first = if test.is_float() { modes.input(Format::F32, c) >= 0.0 } else { c as i32 >= 0 };
        if first { a } else { b }
    })
}
