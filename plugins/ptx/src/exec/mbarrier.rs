//! Barriers that live in shared memory.
//!
//! The word holds the pending arrivals in its low 20 bits, the expected ones in the next 20, and the phase
//! in its top bit. The state that an arrival returns is the word as it was.

use rewarp_simt::Flow;

use super::lanewise::Source;
use super::memory::{Address, ordering};
use super::{Decoded, Decoder, LANES, Run};
use crate::load::Register;
use crate::types::Type;

const COUNT: u64 = (1 << 20) - 1;
const PHASE: u64 = 1 << 63;

fn arrive(word: u64, count: u64) -> u64 {
    match (word & COUNT).saturating_sub(count) {
        0 => (word & !COUNT | word >> 20 & COUNT) ^ PHASE,
        pending => word & !COUNT | pending,
    }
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
    let (_, space, _, _) = (ordering(d), d.space(), d.mode(&["b64"])?, d.has("noComplete"));
    let verb =
        d.mode(&["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"])?;
    if verb == "pending_count" {
        return d.map1(|state: u64| (state & COUNT) as u32);
    }
    let first = usize::from(!matches!(verb, "init" | "inval"));
    let to = if first == 1 { d.destination(0, Type::Pred)? } else { Register::SINK };
    let address = Address::read(d, first, space)?;
    let operand = if d.count() > first + 1 { d.source(first + 1, Type::B32)? } else { d.constant(1) };
    let f: fn(u64, u64) -> (u64, u64) = match verb {
        "init" => |_, count| ((count & COUNT) << 20 | count & COUNT, 0),
        "inval" => |_, _| (0, 0),
        "arrive" => |word, count| (arrive(word, count), word),
        "arrive_drop" => |word, count| (arrive(word.wrapping_sub(count << 20), count), word),
        _ if d.has("parity") => |word, parity| (word, (word >> 63 ^ parity) & 1),
        _ => |word, state| (word, (word ^ state) >> 63),
    };
    Ok(apply(to, address, operand, verb.ends_with("wait"), f))
}

/// `cp.async.mbarrier.arrive`. All earlier copies are complete, so it arrives at once.
pub fn copies_arrive(d: &mut Decoder<'_, '_>) -> Decoded {
    let (_, _, space, counted) = (d.mode(&["arrive"])?, d.mode(&["b64"])?, d.space(), d.has("noinc"));
    let (address, count) = (Address::read(d, 0, space)?, d.constant(counted.into()));
    Ok(apply(Register::SINK, address, count, false, |word, count| {
        (if count == 0 { word } else { arrive(word, count) }, 0)
    }))
}
