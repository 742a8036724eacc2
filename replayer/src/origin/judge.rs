//! Decides what one instruction did to a value, and which of its operands to follow.
//!
//! A trail calls [`judge`] at each instruction. A move leads to its source. A NaN or an infinity leads to an operand
//! that was one already, or else this instruction has made it. Any other result leads to its largest operand.

use std::ops::Range;

use rewarp_api::flow::{Assignment, Float, Operand, Relation};

use crate::number::{self, float, integer, is_like_pointer, show_float, show_integer};

/// What kind of value is being followed.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Float(Float),
    Integer { signed: bool },
}

impl Kind {
    /// The value, if it is a NaN or an infinity.
    pub fn special(self, bytes: &[u8]) -> Option<f64> {
        let Kind::Float(format) = self else { return None };
        float(bytes, format).filter(|value| !value.is_finite())
    }

    /// The value as a float, which is only approximate for a large integer.
    pub fn number(self, bytes: &[u8]) -> f64 {
        match self {
            Kind::Float(format) => float(bytes, format).unwrap_or_default(),
            Kind::Integer { signed } => integer(bytes, signed) as f64,
        }
    }

    pub fn show(self, bytes: &[u8]) -> String {
        match self {
            Kind::Float(format) => {
                float(bytes, format).map(|value| show_float(value, format)).unwrap_or_default()
            }
            Kind::Integer { signed } => show_integer(bytes, signed),
        }
    }
}

/// How much a remark tells the user, from least to most. A row shows all remarks that explain, and few of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    Computes,
    Moves,
    Explains,
    /// The instruction makes what is being followed. The story's summary repeats such a remark.
    Causes,
}

/// An operand to follow.
#[derive(Clone)]
pub struct Lead<'a> {
    pub operand: &'a Operand,
    /// The bytes of the operand that hold the value.
    pub part: Range<usize>,
    pub kind: Kind,
}

impl<'a> Lead<'a> {
    pub fn integer(operand: &'a Operand, signed: bool) -> Self {
        Self { operand, part: 0..operand.value.len().min(8), kind: Kind::Integer { signed } }
    }

    /// The lead to an operand that the user has chosen. The bytes `part` of the result hold a value of this `kind`.
    pub fn chosen(assignment: &Assignment, operand: &'a Operand, part: &Range<usize>, kind: Kind) -> Self {
        if let Relation::Float(from, to) = assignment.relation {
            let element = part.start * 8 / to.bits as usize;
            let size = from.bits as usize / 8;
            let part = element * size..(element + 1) * size;
            if part.end <= operand.value.len() {
                return Self { operand, part, kind: Kind::Float(from) };
            }
        }
        Self::integer(operand, !matches!(kind, Kind::Integer { signed: false }))
    }

    pub fn show(&self) -> String {
        self.kind.show(&self.operand.value[self.part.clone()])
    }
}

/// What to say of an instruction, and where the trail can go next.
pub struct Verdict<'a> {
    /// The words that follow the instruction's name in its row. A plain move has none.
    pub remark: Option<(Weight, String)>,
    /// The likeliest first. There are several only where each is a NaN, or each an infinity.
    pub leads: Vec<Lead<'a>>,
}

/// A verdict that ends the trail with this remark.
fn end(text: impl Into<String>) -> Verdict<'static> {
    Verdict { remark: Some((Weight::Explains, text.into())), leads: Vec::new() }
}

fn noun(special: f64) -> &'static str {
    if special.is_nan() { "NaN" } else { "infinity" }
}

fn list(operands: impl Iterator<Item = String>) -> String {
    let mut all: Vec<_> = operands.collect();
    let last = all.pop().unwrap_or_default();
    if all.is_empty() { last } else { format!("{} and {last}", all.join(", ")) }
}

/// Explains one assignment. `part` is the bytes of its result that hold the value being followed.
pub fn judge(assignment: &Assignment, part: Range<usize>, kind: Kind) -> Verdict<'_> {
    let Some(value) = assignment.value.get(part.clone()) else {
        return end(match assignment.relation {
            Relation::Unset => "makes room for it, and nothing writes it: it is uninitialized",
            _ => "gives it, and cannot be followed further",
        });
    };
    let passed = match (assignment.relation, &assignment.from[..]) {
        (_, []) => return end("gives it"),
        (Relation::Float(from, to), _) => {
            return arithmetic(assignment, part.start * 8 / to.bits as usize, from, to);
        }
        (Relation::Product { factors: [left, right], sum }, _) => {
            return product(assignment, [left, right, sum]);
        }
        (Relation::Copy, [only]) if part.start < only.value.len() => {
            Some((only, part.start..part.end.min(only.value.len())))
        }
        (Relation::Rearrangement, _) => find_bytes(&assignment.from, value, part.start),
        _ => None,
    };
    match (passed, kind) {
        (Some((operand, part)), _) => Verdict { remark: None, leads: vec![Lead { operand, part, kind }] },
        (_, Kind::Integer { signed }) => integers(assignment, signed),
        _ => match kind.special(value) {
            Some(special) => {
                let read = |it: &'_ Operand| kind.special(it.value.get(part.clone())?);
                let specials = assignment.from.iter().filter_map(|it| Some((it, read(it)?)));
                inherit(special, specials, String::new(), part.clone(), kind)
            }
            None => end("computes it"),
        },
    }
}

/// Finds the bytes of `value` in an operand. It prefers a register, and the same offset. If the only operand is
/// shorter than the value, it is taken to have been extended.
fn find_bytes<'a>(from: &'a [Operand], value: &[u8], offset: usize) -> Option<(&'a Operand, Range<usize>)> {
    let places = from.iter().flat_map(|operand| {
        let len = value.len().min(operand.value.len()).max(1);
        let is_whole = len == value.len() || from.len() == 1;
        let found =
            operand.value.chunks(len).enumerate().filter(move |(_, it)| is_whole && **it == value[..len]);
        found.map(move |(index, _)| (operand, index * len..(index + 1) * len))
    });
    places.min_by_key(|(operand, part)| (operand.address.is_none(), part.start != offset))
}

/// The verdict for a result that is a NaN or an infinity. `specials` are the operands that are one too, and
/// `operands` is the text that lists them all.
fn inherit<'a>(
    result: f64,
    specials: impl Iterator<Item = (&'a Operand, f64)>,
    operands: String,
    part: Range<usize>,
    kind: Kind,
) -> Verdict<'a> {
    let mut causes: Vec<_> = specials.collect();
    let has_nan = causes.iter().any(|(_, value)| value.is_nan());
    causes.retain(|(_, value)| value.is_nan() == has_nan);
    // Constants come last.
    causes.sort_by_key(|(operand, _)| operand.address.is_none());
    let is_passed = !causes.is_empty() && has_nan == result.is_nan();
    Verdict {
        remark: if is_passed {
            None
        } else {
            Some((Weight::Causes, format!("makes the {}{operands}", noun(result))))
        },
        leads: causes.into_iter().map(|(operand, _)| Lead { operand, part: part.clone(), kind }).collect(),
    }
}

/// The verdict for floating-point arithmetic from format `from` to format `to`. `element` is the value's index in a
/// result that packs several.
fn arithmetic(assignment: &Assignment, element: usize, from: Float, to: Float) -> Verdict<'_> {
    let part = |format: Float| element * format.bits as usize / 8..(element + 1) * format.bits as usize / 8;
    let Some(result) = assignment.value.get(part(to)).and_then(|bytes| float(bytes, to)) else {
        return end("computes it");
    };
    let operands =
        assignment.from.iter().filter_map(|it| Some((it, float(it.value.get(part(from))?, from)?)));
    let text = format!(" from {}", list(operands.clone().map(|(_, value)| show_float(value, from))));
    if !result.is_finite() {
        return inherit(result, operands.filter(|it| !it.1.is_finite()), text, part(from), Kind::Float(from));
    }
    let largest = operands.filter(|it| it.0.address.is_some()).max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
    Verdict {
        remark: Some((Weight::Computes, format!("computes {}{text}", show_float(result, to)))),
        leads: Vec::from_iter(largest.map(|(operand, _)| Lead {
            operand,
            part: part(from),
            kind: Kind::Float(from),
        })),
    }
}

/// The verdict for one element of a matrix product. `formats` are those of the two factors and of the sum.
fn product(assignment: &Assignment, formats: [Float; 3]) -> Verdict<'_> {
    let Some(result) = float(&assignment.value, formats[2]) else { return end("computes it") };
    let mut operands = Vec::new();
    for (operand, format) in assignment.from.iter().zip(formats) {
        let lead = Lead { operand, part: 0..operand.value.len(), kind: Kind::Float(format) };
        operands.extend(float(&operand.value, format).map(|value| (lead, value)));
    }
    let shown: Vec<_> = operands.iter().map(|(lead, _)| lead.show()).collect();
    let [left, right, start @ ..] = &shown[..] else { return end("computes it") };
    let start = start.first().map(|it| format!("{it} and ")).unwrap_or_default();
    let text = format!(" from {start}a sum of products, among them {left} times {right}");
    if result.is_finite() {
        let largest = operands
            .into_iter()
            .filter(|it| it.0.operand.address.is_some())
            .max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
        let remark = Some((Weight::Computes, format!("computes {}{text}", show_float(result, formats[2]))));
        return Verdict { remark, leads: Vec::from_iter(largest.map(|(lead, _)| lead)) };
    }
    let has_nan = operands.iter().any(|(_, value)| value.is_nan());
    operands.retain(|(_, value)| !value.is_finite() && value.is_nan() == has_nan);
    let is_passed = !operands.is_empty() && has_nan == result.is_nan();
    Verdict {
        remark: if is_passed {
            None
        } else {
            Some((Weight::Causes, format!("makes the {}{text}", noun(result))))
        },
        leads: operands.into_iter().map(|(lead, _)| lead).collect(),
    }
}

/// The verdict for integer arithmetic. It follows the largest operand that is not a pointer, since in a bad address
/// it is usually the offset that is wrong.
fn integers(assignment: &Assignment, signed: bool) -> Verdict<'_> {
    let signed = signed || is_like_pointer(integer(&assignment.value, false));
    let width = assignment.value.len();
    let operands = assignment.from.iter().map(|it| match it.address {
        Some(_) => show_integer(&it.value, signed),
        None => show_integer(&it.value[..width.min(it.value.len())], true),
    });
    let text = format!("computes {} from {}", show_integer(&assignment.value, signed), list(operands));
    let size = |it: &&Operand| {
        Some(number::integer(&it.value, true)).filter(|&it| !is_like_pointer(it)).map(i128::abs)
    };
    let largest = assignment.from.iter().filter(|it| it.address.is_some()).max_by_key(size);
    Verdict {
        remark: Some((Weight::Computes, text)),
        leads: Vec::from_iter(largest.map(|operand| Lead::integer(operand, signed))),
    }
}
