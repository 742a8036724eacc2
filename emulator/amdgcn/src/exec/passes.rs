//! Plans how a vector instruction with modifiers is run.
//!
//! A *kernel* here is the table's function for the plain instruction. A [`Feed`] prepares one of its sources, by
//! choosing a part and a sign. A [`Pass`] is one run of the kernel, with the part of the result that it makes.

use super::{Compiled, Placed};
use crate::decode::{Encoding, Half, Sdwa, code};
use crate::registers::{Row, Source, constant};
use crate::table::kernel::{Operands, from_half};
use crate::table::{Form, Kernel, Type};

/// A field of a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub low: u32,
    pub bits: u32,
    pub signed: bool,
}

impl Part {
    const WHOLE: Part = Part { low: 0, bits: 32, signed: false };

    fn half(high: bool) -> Part {
        Part { low: 16 * u32::from(high), bits: 16, signed: false }
    }

    /// By one of SDWA's selectors.
    fn selected(selector: u8, signed: bool) -> Part {
        match u32::from(selector) {
            byte @ 0..4 => Part { low: 8 * byte, bits: 8, signed },
            half @ 4..6 => Part { low: 16 * (half - 4), bits: 16, signed },
            _ => Part::WHOLE,
        }
    }

    #[inline(always)]
    pub fn of(self, word: u32) -> u32 {
        let top = word << (32 - self.low - self.bits);
        if self.signed { (top as i32 >> (32 - self.bits)) as u32 } else { top >> (32 - self.bits) }
    }
}

/// How a source is prepared for the kernel.
pub struct Feed {
    pub source: Source,
    pub ty: Type,
    part: Part,
    /// Where the low and the high half of a pair come from, if not from their own places.
    halves: Option<[Part; 2]>,
    /// It is an `f16` that the kernel takes as an `f32`.
    widens: bool,
    /// The bits to clear and then to flip, in the word that has the sign.
    cleared: u32,
    flipped: u32,
}

/// One run of the kernel. A packed instruction has two.
pub struct Pass {
    pub feeds: Vec<Feed>,
    /// Which of the result's words it makes, which part of that, and whether the rest stays.
    pub word: usize,
    pub part: Part,
    pub keeps: bool,
}

impl Pass {
    /// Whether the kernel can work on the registers as they are.
    pub fn is_plain(&self) -> bool {
        let is_whole = |feed: &Feed| {
            feed.part == Part::WHOLE
                && feed.halves.is_none()
                && !feed.widens
                && feed.cleared | feed.flipped == 0
        };
        self.part == Part::WHOLE && self.feeds.iter().all(is_whole)
    }

    pub fn operands(&self, result: usize) -> Operands {
        let source = |index: usize| self.feeds.get(index).map_or(Source::Row(0), |feed| feed.source.clone());
        Operands { sources: std::array::from_fn(source), result: result + self.word }
    }
}

impl Placed<'_> {
    /// Plans one pass. For a packed instruction, `high` chooses the pass that makes the upper element.
    pub(super) fn pass(&self, form: Form, kernel: &Kernel, high: bool) -> Compiled<Pass> {
        let m = self.it.modifiers;
        let feeds = kernel.sources.iter().enumerate().map(|(index, &ty)| {
            let operand = self.it.sources[index];
            let has = |bits: u8| bits >> index & 1 == 1;
            let sign = |bits: u8| u32::from(has(bits) && ty != Type::Mask) << (ty.bits().min(32) - 1);
            let source = self.source(operand, ty)?;
            let mut feed = Feed {
                source,
                ty,
                part: Part::WHOLE,
                halves: None,
                widens: false,
                cleared: sign(m.abs),
                flipped: sign(m.neg),
            };
            match (form, self.it.encoding) {
                (_, Encoding::Sdwa(sdwa)) if index < 2 => {
                    feed.part = Part::selected(sdwa.sources[index], sdwa.signed[index])
                }
                _ if self.it.half_of_source(index) != Half::Both => feed.part = Part::half(has(m.op_sel)),
                (Form::PackedAccumulate, _) => feed.part = Part::half(high),
                (Form::Packed | Form::PackedMove, _) => {
                    let is_high = has(if high { m.op_sel_hi } else { m.op_sel });
                    feed.cleared = 0;
                    feed.flipped = sign(if high { m.abs } else { m.neg });
                    match &mut feed.source {
                        _ if ty.bits() == 16 => feed.part = Part::half(is_high),
                        Source::Row(row) => *row += usize::from(is_high),
                        Source::Constant(_) => {}
                    }
                }
                (Form::Dot, _) if ty != Type::F32 => {
                    let has_two = index < 2 && self.it.spec.name.starts_with("v_dot2");
                    if has_two && (has(m.op_sel) || !has(m.op_sel_hi)) {
                        feed.halves = Some([has(m.op_sel), has(m.op_sel_hi)].map(Part::half));
                    }
                    // Among integers, these bits say which factors are signed.
                    let has_signs = kernel.result == Some(Type::F32);
                    feed.cleared = 0;
                    feed.flipped = if has_signs { sign(m.neg) >> 16 | sign(m.abs) } else { 0 };
                }
                (Form::Mixed(_), _) if has(m.op_sel_hi) => {
                    feed.part = Part::half(has(m.op_sel));
                    feed.widens = true;
                    if operand.code < code::VECTOR
                        && let Some(bits) = constant(operand.code, self.it.literal, Type::F16)
                    {
                        feed.source = Source::constant(bits);
                    }
                }
                _ => {}
            }
            Ok(feed)
        });
        let is_half = kernel.result.is_some_and(|ty| ty.bits() == 16);
        let (word, part, keeps) = match (form, self.it.encoding) {
            (_, Encoding::Sdwa(sdwa)) if self.it.results[0].words == 1 => (
                0,
                Part::selected(sdwa.result, sdwa.unused == Sdwa::SIGN_EXTEND),
                sdwa.unused == Sdwa::PRESERVE,
            ),
            _ if self.it.half_of_result() != Half::Both => (0, Part::half(m.selects_high_result()), true),
            (Form::Packed | Form::PackedAccumulate, _) if is_half => (0, Part::half(high), true),
            (Form::Mixed(Some(half)), _) => (0, Part::half(half == 1), true),
            _ => (high.into(), Part::WHOLE, false),
        };
        Ok(Pass { feeds: feeds.collect::<Compiled<_>>()?, word, part, keeps })
    }
}

impl Feed {
    #[inline(always)]
    pub fn read(&self, rows: &[Row], into: &mut [Row; 2]) {
        let is_wide = self.ty.bits() == 64;
        let (low, high) = self.source.rows(rows, is_wide);
        into[0] = Row::from_fn(|lane| self.part.of(low[lane]));
        if is_wide {
            into[1] = *high;
        } else if let Some([first, second]) = self.halves {
            into[0] = Row::from_fn(|lane| first.of(low[lane]) | second.of(low[lane]) << 16);
        } else if self.widens {
            into[0] = Row::from_fn(|lane| from_half(into[0][lane]).to_bits());
        }
        let top = &mut into[usize::from(is_wide)];
        *top = Row::from_fn(|lane| (top[lane] & !self.cleared) ^ self.flipped);
    }
}
