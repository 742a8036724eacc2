//! Executes vector instructions, by calling the table's function for the whole wave.
//!
//! That works on the registers in place where it can. If there are modifiers, it works on copies that have been
//! prepared as `passes.rs` has planned.

use rewarp_api::isa::FaultKind;
use rewarp_simt::{Flow, Mask, vectorised};

use super::passes::{Feed, Part, Pass};
use super::{Compiled, Placed, fail, lanes};
use crate::decode::{Encoding, Modifiers};
use crate::registers::{EXEC, LANES, M0, MODE, Row, Source, pair, set_pair, set_scalar_words};
use crate::table::kernel::{Operands, from_half, to_half};
use crate::table::rounding::Rounding;
use crate::table::{Form, Kernel, Type};

/// The bits of `mode` that keep subnormal `f32` numbers.
const KEEPS_SOURCES: u32 = 0x10;
const KEEPS_RESULTS: u32 = 0x20;
pub const KEEPS_SUBNORMALS: u32 = KEEPS_SOURCES | KEEPS_RESULTS;
/// The bit of `mode` that adds the low byte of `m0` to the registers that bits 12 to 15 of `m0` choose.
pub const INDEXED: u32 = 1 << 27;

/// The row in which the kernel leaves its result, after two rows for each source.
const RESULT: usize = 8;

/// A vector instruction that runs on prepared copies of its sources, because of its modifiers or of `mode`.
struct Modified {
    kernel: &'static Kernel,
    passes: Vec<Pass>,
    operands: Operands,
    modifiers: Modifiers,
    shuffle: Option<lanes::Shuffle>,
    result: usize,
    words: usize,
    /// Whether `mode` decides what happens to its subnormal numbers.
    flushes: bool,
    rounding: Rounding,
}

impl Placed<'_> {
    pub(super) fn vector(&self, form: Form, kernel: &'static Kernel) -> Compiled {
        let it = &self.it;
        let m = self.it.modifiers;
        let saturates = it.spec.saturates;
        if (m.clamp && !saturates || m.omod != 0) && kernel.result.is_some_and(|ty| !ty.is_float()) {
            return Err("this instruction's output modifier".into());
        }
        let halves = if matches!(form, Form::Packed | Form::PackedAccumulate) { 2 } else { 1 };
        let passes: Vec<_> =
            (0..halves).map(|half| self.pass(form, kernel, half == 1)).collect::<Compiled<_>>()?;
        let result = self.row(it.results[0])?;
        let mask = MaskResult {
            row: self.row(it.results[1])?,
            words: it.results[1].words,
            also_exec: form == Form::Masking,
        };
        let shuffle = match it.encoding {
            Encoding::Dpp(dpp) => Some(lanes::Shuffle::new(dpp, it.table.is_rdna())?),
            _ => None,
        };
        let reads_result = |feed: &Feed| matches!(feed.source, Source::Row(row) if row == result);
        let is_plain = shuffle.is_none()
            && (!m.clamp || saturates)
            && m.omod == 0
            && passes.iter().all(Pass::is_plain)
            && !passes[1..].iter().flat_map(|pass| &pass.feeds).any(reads_result);
        let direct = passes[0].operands(result);
        let second = passes.get(1).map(|pass| pass.operands(result));
        let modified = Modified {
            kernel,
            passes,
            operands: Operands { sources: [0, 2, 4, 6].map(Source::Row), result: RESULT },
            modifiers: Modifiers { clamp: m.clamp && !saturates, ..m },
            shuffle,
            result,
            words: it.results[0].words.into(),
            flushes: self.may_flush(kernel),
            rounding: Rounding::of(&it.spec.name, kernel.result),
        };
        // The fast path needs the `watched` bits of `mode` to have their `usual` values.
        let usual = if modified.flushes { KEEPS_SUBNORMALS } else { 0 };
        let watched = usual | INDEXED | modified.rounding.field;
        let name = &it.spec.name;
        let slow = vectorised(
            #[inline(always)]
            move |context| {
                if modified.rounding.is_unknown(context.registers[MODE][0]) {
                    let message = format!("the software device rounds `{name}` only to the nearest");
                    return fail(context, FaultKind::Unsupported, message);
                }
                let flags = modified.run(context.registers, &mut context.lanes, context.targets);
                mask.write(context.registers, flags & context.lanes)
            },
        );
        let vectors = self.layout.vector_row()..self.layout.vector_row() + usize::from(self.layout.vectors);
        Ok(vectorised(
            #[inline(always)]
            move |context| {
                let rows = &mut *context.registers;
                context.lanes = pair(rows, EXEC);
                let flags = match rows[MODE][0] & watched {
                    mode if is_plain && mode == usual => {
                        let flags = (kernel.run)(rows, &direct, context.lanes);
                        second.as_ref().map_or(flags, |second| (kernel.run)(rows, second, context.lanes))
                    }
                    mode if is_plain && second.is_none() && mode & INDEXED != 0 => {
                        (kernel.run)(rows, &indexed(&direct, rows[M0][0], &vectors), context.lanes)
                    }
                    _ => return slow(context),
                };
                mask.write(rows, flags & context.lanes)
            },
        ))
    }

    /// Whether `mode` decides what happens to its subnormal numbers.
    pub(super) fn may_flush(&self, kernel: &Kernel) -> bool {
        let copies_bits = ["v_cndmask", "v_cmp_class", "v_cmpx_class"]
            .iter()
            .any(|name| self.it.spec.name.starts_with(name));
        !copies_bits && (kernel.result == Some(Type::F32) || kernel.sources.contains(&Type::F32))
    }
}

/// Where an instruction leaves its lanes' flags. With no words, it has none.
#[derive(Clone, Copy)]
struct MaskResult {
    row: usize,
    words: u8,
    also_exec: bool,
}

impl MaskResult {
    #[inline(always)]
    fn write(self, rows: &mut [Row], flags: Mask) -> Flow {
        set_scalar_words(rows, self.row, self.words, flags);
        if self.also_exec {
            set_pair(rows, EXEC, flags);
        }
        Flow::Next
    }
}

/// Adds the index in `m0` to the vector operands that `m0` chooses. A register beyond the wave's becomes `v0`.
#[cold]
fn indexed(operands: &Operands, m0: u32, vectors: &std::ops::Range<usize>) -> Operands {
    let moved = |row: usize, bit: usize| match row + (m0 & 0xff) as usize {
        _ if m0 >> (12 + bit) & 1 == 0 || !vectors.contains(&row) => row,
        far if far + 1 < vectors.end => far,
        _ => vectors.start,
    };
    let sources = std::array::from_fn(|index| match &operands.sources[index] {
        &Source::Row(row) if index < 3 => Source::Row(moved(row, index)),
        other => other.clone(),
    });
    Operands { sources, result: moved(operands.result, 3) }
}

#[inline(always)]
fn flush(row: &mut Row) {
    const EXPONENT: u32 = f32::INFINITY.to_bits();
    const SIGN: u32 = 1 << 31;
    *row = Row::from_fn(|lane| if row[lane] & EXPONENT == 0 { row[lane] & SIGN } else { row[lane] });
}

impl Modified {
    /// Returns the lanes' flags. With DPP, it also narrows `lanes`, and puts in `from` the lane that each has read.
    #[inline(always)]
    fn run(&self, rows: &mut [Row], lanes: &mut Mask, from: &mut Row) -> Mask {
        let flushes = if self.flushes { !rows[MODE][0] & KEEPS_SUBNORMALS } else { 0 };
        let mut work = [Row::ZERO; RESULT + 2];
        let mut flags = 0;
        let mut result = [rows[self.result], Row::ZERO];
        for pass in &self.passes {
            for (feed, work) in pass.feeds.iter().zip(work.as_chunks_mut().0) {
                feed.read(rows, work);
                if flushes & KEEPS_SOURCES != 0 && feed.ty == Type::F32 {
                    flush(&mut work[0]);
                }
            }
            if let Some(shuffle) = &self.shuffle {
                *lanes = shuffle.apply(&mut work[..pass.feeds[0].ty.words().into()], *lanes, from);
            }
            flags = (self.kernel.run)(&mut work, &self.operands, Row::ALL);
            if let Some(compute) = self.rounding.directed(rows[MODE][0]) {
                for lane in 0..LANES {
                    let bits = compute([0, 2, 4].map(|row| Source::Row(row).lane(&work, true, lane)));
                    work[RESULT][lane] = bits as u32;
                    work[RESULT + 1][lane] = (bits >> 32) as u32;
                }
            }
            if self.modifiers.clamp || self.modifiers.omod != 0 {
                self.scale(&mut work[RESULT..]);
            }
            if flushes & KEEPS_RESULTS != 0 && self.kernel.result == Some(Type::F32) {
                flush(&mut work[RESULT]);
            }
            let Part { low, bits, .. } = pass.part;
            let narrowed = Part { low: 0, ..pass.part };
            let word = &mut result[pass.word];
            let kept = if pass.keeps { !(u32::MAX >> (32 - bits) << low) } else { 0 };
            *word = Row::from_fn(|lane| word[lane] & kept | narrowed.of(work[RESULT][lane]) << low);
            if self.passes.len() == 1 {
                result[1] = work[RESULT + 1];
            }
        }
        for word in 0..self.words {
            rows[self.result + word].assign(&result[word], *lanes);
        }
        flags
    }

    /// Applies `omod` and `clamp`.
    fn scale(&self, result: &mut [Row]) {
        let factor = [1.0, 2.0, 4.0, 0.5][usize::from(self.modifiers.omod)];
        let change = |value: f64| match value * factor {
            value if !self.modifiers.clamp => value,
            value if value > 0.0 => value.min(1.0),
            _ => 0.0,
        };
        for lane in 0..LANES {
            let bits = Source::Row(0).lane(result, true, lane);
            let bits = match self.kernel.result {
                Some(Type::F16) => to_half(change(from_half(bits as u32).into())).into(),
                Some(Type::F32) => (change(f32::from_bits(bits as u32).into()) as f32).to_bits().into(),
                _ => change(f64::from_bits(bits)).to_bits(),
            };
            result[0][lane] = bits as u32;
            result[1][lane] = (bits >> 32) as u32;
        }
    }
}
