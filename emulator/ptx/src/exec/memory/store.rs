//! `st`, with its fast path.
//!
//! A store of whole words is quick if its lanes' addresses are regular. Any other takes the software device's general
//! path.

use rewarp_simt::{AccessKind, Completion, Flow, PIECE_BYTES, Signal};

use super::{Address, done, ordering, vector_size};
use crate::exec::lanewise::{Source, vectorised};
use crate::exec::{Context, Decoded, Decoder, Row, Run, mbarrier};
use crate::types::Type;

pub fn store(d: &mut Decoder<'_, '_>) -> Decoded {
    ordering(d);
    let space = d.space();
    let ty = d.ty()?;
    let address = Address::read(d, 0, space)?;
    let from = d.sources(1, ty)?;
    let size = vector_size(d, ty, from.len())?;
    if d.has("async") {
        return store_later(d, address, from, ty, size);
    }
    d.note.access = address.access(d, space, ty);
    let to = address.clone();
    let sources = from.clone();
    let general = vectorised(
        #[inline(always)]
        move |context| {
            let words = packed(&sources, ty, context.registers);
            done(context.store(&to.resolve(context), size, &words[..size.div_ceil(4) as usize]))
        },
    );
    Ok(match (from.len(), ty.bytes()) {
        (1, 4) => store_words::<1, 1>(address, &from, general),
        (1, 8) => store_words::<1, 2>(address, &from, general),
        (2, 4) => store_words::<2, 2>(address, &from, general),
        (4, 4) => store_words::<4, 4>(address, &from, general),
        _ => general,
    })
}

/// `st.async`
fn store_later(d: &mut Decoder<'_, '_>, to: Address, from: Vec<Source>, ty: Type, size: u32) -> Decoded {
    let barrier = mbarrier::operand(d, 2)?;
    if size > PIECE_BYTES {
        return Err("its vector has the wrong length".into());
    }
    let run = move |context: &mut Context<'_>| {
        let words = packed(&from, ty, context.registers);
        let barrier = barrier.resolve(context);
        context.require(&barrier, mbarrier::BYTES, AccessKind::Atomic)?;
        context.store_later(
            &to.resolve(context),
            size,
            &words[..size.div_ceil(4) as usize],
            Completion::Signal,
        )?;
        mbarrier::signal(context, &barrier, Signal { arrivals: 0, bytes: size })
    };
    Ok(Box::new(move |context| done(run(context))))
}

/// Lays the operands end to end in 32-bit words, as they will lie in memory. Narrow ones share a word.
#[inline(always)]
pub fn packed(from: &[Source], ty: Type, registers: &[Row]) -> [Row; 8] {
    let mut words = [Row::ZERO; 8];
    let own_bits = u32::MAX >> (32 - 8 * ty.bytes().min(4));
    for (source, start) in from.iter().zip((0..).step_by(ty.bytes() as usize)) {
        let rows = &source.rows(registers)[..ty.bits().div_ceil(32) as usize];
        for (row, word) in rows.iter().zip(&mut words[start / 4..]) {
            let shift = start % 4 * 8;
            *word = Row::from_fn(|lane| word[lane] | (row[lane] & own_bits) << shift);
        }
    }
    words
}

/// Stores `N` words in all, from `SOURCES` operands. A regular access takes the fast path, and any other `otherwise`.
fn store_words<const SOURCES: usize, const N: usize>(
    address: Address,
    from: &[Source],
    otherwise: Run,
) -> Run {
    let from: [Source; SOURCES] = std::array::from_fn(|index| from[index].clone());
    vectorised(
        #[inline(always)]
        move |context| {
            let Some(pattern) = address.pattern::<N>(context) else { return otherwise(context) };
            let mut words = [Row::ZERO; N];
            let each = N / SOURCES;
            for index in 0..N {
                words[index] = from[index / each].rows(context.registers)[index % each];
            }
            context.store_regular(pattern, &words).map_or_else(|| otherwise(context), |()| Flow::Next)
        },
    )
}
