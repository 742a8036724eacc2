//! Fast paths for the loads and stores of whole words whose lanes share one address or follow each other, as most do.
//!
//! Such an access is checked once and copied as a block. If a fast path does not apply, it changes nothing, and
//! `memory.rs` makes the access.

use rewarp_simt::{Flow, Pattern, vectorised, window};

use super::addressing::{Addressing, SHARED_BITS};
use super::{Context, Run};
use crate::decode::Encoding;
use crate::registers::{EXEC, LANES, Row, Source, pair};

impl Addressing {
    /// The regular pattern that the lanes' addresses form for an access of `N` words, if they form one.
    #[inline(always)]
    fn pattern<const N: usize>(&self, context: &Context<'_>, offset: i32) -> Option<Pattern> {
        let rows = &*context.registers;
        let (low, high) = self.vector.rows(rows, self.is_whole);
        let scalar = self.scalar.row(rows)[0];
        let mut pattern = match self.vector {
            Source::Constant(_) => Pattern::uniform(self.vector.lane(rows, self.is_whole, 0)),
            Source::Row(_) => context.pattern::<N>(low, if self.is_whole { high } else { &Row::ZERO })?,
        };
        let within =
            |add: u32| u64::from((pattern.lead as u32).wrapping_add(add).wrapping_add_signed(offset));
        let sum = pattern.lead.wrapping_add_signed(offset.into());
        pattern.lead = match self.encoding {
            Encoding::Shared if pattern.lead >> SHARED_BITS == 0 => window::SHARED + within(0),
            Encoding::Scratch => window::LOCAL + within(scalar),
            Encoding::Buffer { .. } if self.is_scratch(rows) => window::LOCAL + within(scalar / LANES as u32),
            Encoding::Global if !self.is_whole => sum.wrapping_add(self.scalar.lane(rows, true, 0)),
            Encoding::Global | Encoding::Flat if window::of(sum) == window::of(pattern.lead) => {
                window::from_aperture(0, sum)
            }
            _ => return None,
        };
        Some(pattern)
    }

    #[inline(always)]
    fn load<const N: usize>(&self, context: &mut Context<'_>, offset: i32) -> Option<[Row; N]> {
        if N == 1
            && matches!(self.encoding, Encoding::Shared)
            && let Some(row) = context.load_shared(self.vector.row(context.registers), offset as u32)
        {
            return Some([row; N]);
        }
        context.load_regular(self.pattern::<N>(context, offset)?)
    }
}

/// Tries `quick` for the active lanes, and runs `general` if that fails. A `quick` that fails must change nothing.
fn or_else(quick: impl Fn(&mut Context<'_>) -> Option<()> + Send + Sync + 'static, general: Run) -> Run {
    vectorised(
        #[inline(always)]
        move |context| {
            context.lanes = pair(context.registers, EXEC);
            if context.lanes == 0 || quick(context).is_some() { Flow::Next } else { general(context) }
        },
    )
}

/// Loads `N` words from each of the `offsets` into the rows from `to`.
fn load_words<const N: usize, const COUNT: usize>(
    at: Addressing,
    offsets: [i32; COUNT],
    to: usize,
    general: Run,
) -> Run {
    or_else(
        #[inline(always)]
        move |context| {
            // If the second load failed, the general path would show the first to an observer again.
            if COUNT > 1 && context.is_observed() {
                return None;
            }
            let first = at.load::<N>(context, offsets[0])?;
            if COUNT == 2 {
                let second = at.load::<N>(context, offsets[COUNT - 1])?;
                assign(context, to + N, &second);
            }
            assign(context, to, &first);
            Some(())
        },
        general,
    )
}

#[inline(always)]
fn assign<const N: usize>(context: &mut Context<'_>, to: usize, words: &[Row; N]) {
    for (row, word) in context.registers[to..to + N].iter_mut().zip(words) {
        row.assign(word, context.lanes);
    }
}

fn store_words<const N: usize>(at: Addressing, offset: i32, from: usize, general: Run) -> Run {
    or_else(
        #[inline(always)]
        move |context| {
            let pattern = at.pattern::<N>(context, offset)?;
            // A store needs none of the registers that the context holds.
            let registers = std::mem::take(&mut context.registers);
            let stored = match registers[from..].first_chunk::<N>() {
                Some(words) => context.store_regular(pattern, words),
                None => None,
            };
            context.registers = registers;
            stored
        },
        general,
    )
}

pub(super) fn load(at: Addressing, bytes: u32, offsets: &[i32], to: usize, general: Run) -> Run {
    match (bytes, offsets) {
        (4, &[only]) => load_words::<1, 1>(at, [only], to, general),
        (8, &[only]) => load_words::<2, 1>(at, [only], to, general),
        (16, &[only]) => load_words::<4, 1>(at, [only], to, general),
        (4, &[first, second]) => load_words::<1, 2>(at, [first, second], to, general),
        _ => general,
    }
}

pub(super) fn store(at: Addressing, bytes: u32, offsets: &[i32], from: usize, general: Run) -> Run {
    match (bytes, offsets) {
        (4, &[only]) => store_words::<1>(at, only, from, general),
        (8, &[only]) => store_words::<2>(at, only, from, general),
        (16, &[only]) => store_words::<4>(at, only, from, general),
        _ => general,
    }
}
