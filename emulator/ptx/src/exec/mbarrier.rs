//! Barriers that live in shared memory.
//!
//! The word holds, in 20 bits each from the lowest, the pending arrivals, the expected arrivals and the bytes
//! still to be copied. Its top bit is the phase. The state that an arrival returns is the word as it was.

use rewarp_simt::{AccessKind, Addresses, Flow};

use super::lanewise::Source;
use super::memory::{Address, done, ordering};
use super::{Decoded, Decoder, LANES, Row, Run};
use crate::load::Register;
use crate::types::{Space, Type};

const COUNT: u64 = (1 << 20) - 1;
const EXPECTED_SHIFT: u32 = 20;
const BYTES_SHIFT: u32 = 40;
const PHASE_SHIFT: u32 = 63;

/// The last arrival, once all bytes are there, begins the next phase.
fn arrive(word: u64, count: u64) -> u64 {
    let pending = (word & COUNT).saturating_sub(count);
    let expected = word >> EXPECTED_SHIFT & COUNT;
    let bytes = word >> BYTES_SHIFT & COUNT;
    if pending == 0 && bytes == 0 {
        (word & !COUNT | expected) ^ 1 << PHASE_SHIFT
    } else {
        word & !COUNT | pending
    }
}

fn expect_bytes(word: u64, more: u64) -> u64 {
    let bytes = (word >> BYTES_SHIFT).wrapping_add(more) & COUNT;
    arrive(word & !(COUNT << BYTES_SHIFT) | bytes << BYTES_SHIFT, 0)
}

/// `f` maps the word and the operand to the new word and the result.
fn apply(to: Register, address: Address, operand: Source, waits: bool, f: fn(u64, u64) -> (u64, u64)) -> Run {
    Box::new(move |context| {
        let mut values: [u64; LANES] = std::array::from_fn(|lane| operand.bits(context.registers, lane));
        let outcome = context.update(&address.resolve(context), 8, |lane, word| {
            let new;
            (new, values[lane]) = f(word, values[lane]);
            new
        });
        if let Err(fault) = outcome {
            return fault;
        }
        to.fill_any(context, |lane| values[lane]);
        if waits && rewarp_simt::each(context.lanes).any(|lane| values[lane] == 0) {
            context.poll(false);
        }
        Flow::Next
    })
}

pub fn mbarrier(d: &mut Decoder<'_, '_>) -> Decoded {
    ordering(d);
    let space = d.space();
    d.mode(&["b64"])?;
    d.has("noComplete");
    let verb = d.mode(&[
        "init",
        "inval",
        "arrive",
        "arrive_drop",
        "test_wait",
        "try_wait",
        "pending_count",
        "expect_tx",
        "complete_tx",
    ])?;
    if verb == "pending_count" {
        return d.map1(|state: u64| (state & COUNT) as u32);
    }
    let first = usize::from(!matches!(verb, "init" | "inval" | "expect_tx" | "complete_tx"));
    let to = if first == 1 { d.destination(0, Type::Pred)? } else { Register::SINK };
    let address = Address::read(d, first, space)?;
    let operand = if d.count() > first + 1 { d.source(first + 1, Type::B32)? } else { d.constant(1) };
    let f: fn(u64, u64) -> (u64, u64) = match verb {
        "init" => |_, count| ((count & COUNT) << EXPECTED_SHIFT | count & COUNT, 0),
        "inval" => |_, _| (0, 0),
        "expect_tx" => |word, bytes| (expect_bytes(word, bytes), 0),
        "complete_tx" => |word, bytes| (expect_bytes(word, bytes.wrapping_neg()), 0),
        "arrive" if d.has("expect_tx") => |word, bytes| (arrive(expect_bytes(word, bytes), 1), word),
        "arrive" => |word, count| (arrive(word, count), word),
        "arrive_drop" => |word, count| (arrive(word.wrapping_sub(count << EXPECTED_SHIFT), count), word),
        _ if d.has("parity") => |word, parity| (word, (word >> PHASE_SHIFT ^ parity) & 1),
        _ => |word, state| (word, (word ^ state) >> PHASE_SHIFT),
    };
    Ok(apply(to, address, operand, verb.ends_with("wait"), f))
}

/// `cp.async.mbarrier.arrive`. All earlier copies are complete, so it arrives at once.
pub fn copies_arrive(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["arrive"])?;
    d.mode(&["b64"])?;
    let space = d.space();
    let counted = d.has("noinc");
    let address = Address::read(d, 0, space)?;
    let count = d.constant(counted.into());
    Ok(apply(Register::SINK, address, count, false, |word, count| {
        (if count == 0 { word } else { arrive(word, count) }, 0)
    }))
}

/// `cp.async.bulk` of one run of bytes, which is complete as soon as it is issued.
pub fn bulk_copy(d: &mut Decoder<'_, '_>) -> Decoded {
    ordering(d);
    let to_space = d.space();
    let from_space = d.space();
    let signals = d.mode(&["bulk_group", "mbarrier::complete_tx::bytes"])? != "bulk_group";
    let to = Address::read(d, 0, to_space)?;
    let from = Address::read(d, 1, from_space)?;
    let size = d.source(2, Type::B32)?;
    let barrier = signals.then(|| Address::read(d, 3, Space::Shared)).transpose()?;
    Ok(Box::new(move |context| {
        let lanes = context.lanes;
        let sizes = size.rows(context.registers)[0];
        let to = to.resolve(context);
        let from = from.resolve(context);
        let barrier = barrier.as_ref().map(|it| it.resolve(context));
        let pieces = (0..u64::from(u32::MAX)).step_by(16).map(|offset| {
            let [to, from] =
                [&to, &from].map(|start| Addresses::from_fn(|lane| start.get(lane).wrapping_add(offset)));
            (Row::from_fn(|lane| (offset < sizes[lane].into()).into()).nonzero() & lanes, to, from)
        });
        let pieces = pieces.take_while(|(lanes, ..)| *lanes != 0);
        let copy = || {
            barrier.iter().try_for_each(|barrier| context.probe(barrier, 8, AccessKind::Atomic))?;
            for (lanes, to, from) in pieces.clone() {
                context.lanes = lanes;
                context
                    .probe(&from, 16, AccessKind::Read)
                    .and_then(|()| context.probe(&to, 16, AccessKind::Write))?;
            }
            for (lanes, to, from) in pieces {
                let mut words = [Row::ZERO; 4];
                context.lanes = lanes;
                context.load(&from, 16, &mut words).and_then(|()| context.store(&to, 16, &words))?;
            }
            context.lanes = lanes;
            barrier.iter().try_for_each(|barrier| {
                context.update(barrier, 8, |lane, word| {
                    expect_bytes(word, u64::from(sizes[lane]).wrapping_neg())
                })
            })
        };
        done(copy())
    }))
}
