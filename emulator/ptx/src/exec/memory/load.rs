//! `ld`, with its fast paths.
//!
//! A load of whole words is quick if it reads the kernel's arguments, or if its lanes' addresses are regular. Any
//! other takes the software device's general path.

use rewarp_simt::{Addresses, Flow, window};

use super::{Address, ordering, vector_size};
use crate::exec::lanewise::vectorised;
use crate::exec::{Context, Decoded, Decoder, Given, LANES, Row, Run};
use crate::load::Register;
use crate::types::Type;

pub fn load(d: &mut Decoder<'_, '_>) -> Decoded {
    let strong = ordering(d);
    let space = d.space();
    let ty = d.ty()?;
    let to = d.destinations(0, ty)?;
    let address = Address::read(d, 1, space)?;
    let size = vector_size(d, ty, to.len())?;
    let whole = !strong && ty.bits() >= 32 && to.iter().all(|it| it.ty.bits() == ty.bits());
    // The fast paths take only loads that fill whole registers.
    let mut rows = Vec::new();
    if whole {
        rows.extend(to.iter().flat_map(|it| it.row..it.row + it.rows()));
    }
    if !strong {
        d.note.access = address.access(d, space, ty);
    }
    if whole && to.len() == 1 {
        d.note.given = address.argument(size).map(Given::Argument);
    }
    let from = address.clone();
    let general = vectorised(
        #[inline(always)]
        move |context| {
            let addresses = from.resolve(context);
            let mut words = [Row::ZERO; 8];
            if let Err(fault) = context.load(&addresses, size, &mut words[..size.div_ceil(4) as usize]) {
                return fault;
            }
            if strong {
                poll(context, &addresses);
            }
            unpack(context, &to, ty, &words);
            Flow::Next
        },
    );
    Ok(match rows[..] {
        [a] if let Some((base, offset)) = address.in_shared_memory() => {
            load_shared(a, base, offset, load_words([a], address))
        }
        [a] => load_words([a], address),
        [a, b] => load_words([a, b], address),
        [a, b, c, d] => load_words([a, b, c, d], address),
        _ => general,
    })
}

/// Tells the schedule that the lanes may be waiting for another thread to write what they have read.
pub fn poll(context: &mut Context<'_>, addresses: &Addresses<LANES>) {
    match window::of(addresses.get(rewarp_simt::first(context.lanes))) {
        window::LOCAL => {}
        window => context.poll(window != window::SHARED),
    }
}

/// Tries `quick` first, which gives the words of these `rows`.
fn load_with<const N: usize>(
    rows: [u32; N],
    quick: impl Fn(&mut Context<'_>) -> Option<[Row; N]> + Send + Sync + 'static,
    otherwise: Run,
) -> Run {
    vectorised(
        #[inline(always)]
        move |context| {
            let Some(words) = quick(context) else { return otherwise(context) };
            assign(context, rows, &words)
        },
    )
}

#[inline(always)]
fn assign<const N: usize>(context: &mut Context<'_>, rows: [u32; N], words: &[Row; N]) -> Flow {
    for index in 0..N {
        context.registers[rows[index] as usize].assign(&words[index], context.lanes);
    }
    Flow::Next
}

/// One word for each lane, from anywhere in shared memory.
fn load_shared(row: u32, base: Register, offset: u32, otherwise: Run) -> Run {
    load_with(
        [row],
        #[inline(always)]
        move |context| Some([context.load_shared(&context.registers[base.row as usize], offset)?]),
        otherwise,
    )
}

/// `N` whole words for each lane: from the arguments, else by a regular access, else lane by lane.
fn load_words<const N: usize>(rows: [u32; N], address: Address) -> Run {
    let from = address.clone();
    let gather = vectorised(
        #[inline(always)]
        move |context| {
            let mut words = [Row::ZERO; N];
            match context.load(&from.resolve(context), 4 * N as u32, &mut words) {
                Ok(()) => assign(context, rows, &words),
                Err(fault) => fault,
            }
        },
    );
    let Some(offset) = address.argument(4 * N as u32).map(|offset| offset as usize) else {
        return load_with(
            rows,
            #[inline(always)]
            move |context| context.load_regular(address.pattern::<N>(context)?),
            gather,
        );
    };
    // Every warp begins by reading the kernel's arguments, which are the same in all lanes.
    load_with(
        rows,
        #[inline(always)]
        move |context| {
            let words = context.launch.arguments.get(offset..offset + 4 * N)?.as_chunks().0;
            let mut rows = [Row::ZERO; N];
            for index in 0..N {
                rows[index].0 = [u32::from_le_bytes(words[index]); LANES];
            }
            Some(rows)
        },
        gather,
    )
}

/// Fills registers from the elements that lie side by side in `words`.
#[inline(always)]
pub fn unpack(context: &mut Context<'_>, to: &[Register], ty: Type, words: &[Row; 8]) {
    for (register, start) in to.iter().zip((0..).step_by(ty.bytes() as usize)) {
        extend(context, *register, ty, &words[start / 4..], start as u32 % 4);
    }
}

/// Fills a register from the element of `ty` that begins at `byte` of `words`.
#[inline(always)]
fn extend(context: &mut Context<'_>, register: Register, ty: Type, words: &[Row], byte: u32) {
    let unused = 32 - 8 * ty.bytes().min(4);
    let rows = ty.bits().div_ceil(32) as usize;
    let keep = if ty.is_signed() { u32::MAX } else { u32::MAX >> unused };
    let mut last = Row::ZERO;
    for index in 0..register.rows() as usize {
        last = match words.get(index) {
            Some(word) if index < rows => {
                Row::from_fn(|lane| ((word[lane] >> (8 * byte) << unused) as i32 >> unused) as u32 & keep)
            }
            _ if ty.is_signed() => Row::from_fn(|lane| (last[lane] as i32 >> 31) as u32),
            _ => Row::ZERO,
        };
        context.registers[register.row as usize + index].assign(&last, context.lanes);
    }
}
