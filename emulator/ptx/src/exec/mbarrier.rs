//! Barriers that live in shared memory.
//!
//! The word holds, in 20 bits each from the lowest, the pending arrivals, the expected arrivals and the bytes
//! still to be copied. Its top bit is the phase. The state that an arrival returns is the word as it was.

use rewarp_simt::{AccessKind, Addresses, Flow, Signal, each, window};

use super::lanewise::Source;
use super::memory::{Address, done, ordering};
use super::{Context, Decoded, Decoder, LANES, Run};
use crate::load::Register;
use crate::types::{Space, Type};

pub const BYTES: u32 = 8;

const COUNT: u64 = (1 << 20) - 1;
const EXPECTED_SHIFT: u32 = 20;
const BYTES_SHIFT: u32 = 40;
const PHASE_SHIFT: u32 = 63;

/// The barrier's word after `count` arrivals. The next phase begins once no arrival is pending and all bytes are there.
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

/// The barrier's word after an asynchronous copy has signalled its bytes, or its arrival.
fn hear(word: u64, signal: Signal) -> u64 {
    match signal.arrivals {
        0 => expect_bytes(word, u64::from(signal.bytes).wrapping_neg()),
        arrivals => arrive(word, arrivals.into()),
    }
}

/// Maps the word and the operand to the new word and the result.
type Operation = fn(u64, u64) -> (u64, u64);

/// Delivers the signals of copies that are under way to each lane's barrier, one at a time, until its `wait` would
/// succeed or none is left.
fn hasten(
    context: &mut Context<'_>,
    barriers: &Addresses<LANES>,
    operands: &[u64; LANES],
    wait: Operation,
) -> Result<(), Flow> {
    let lanes = context.lanes;
    context.require(barriers, BYTES, AccessKind::Atomic)?;
    for lane in each(lanes) {
        let barrier = barriers.get(lane);
        let mut word = [0; BYTES as usize];
        context.lanes = 1 << lane;
        while window::of(barrier) == window::SHARED
            && context.has_signals()
            && context.peek(lane, barrier, &mut word)
            && wait(u64::from_le_bytes(word), operands[lane]).1 == 0
            && let Some(signal) = context.receive(barrier)
        {
            context.update(barriers, BYTES, |_, word| hear(word, signal))?;
        }
    }
    context.lanes = lanes;
    Ok(())
}

/// Runs `f` on each lane's barrier. If the instruction `waits`, it first takes in the signals that it needs.
fn apply(to: Register, address: Address, operand: Source, waits: bool, f: Operation) -> Run {
    Box::new(move |context| {
        let mut values: [u64; LANES] = std::array::from_fn(|lane| operand.bits(context.registers, lane));
        let barriers = address.resolve(context);
        if waits && let Err(fault) = hasten(context, &barriers, &values, f) {
            return fault;
        }
        let outcome = context.update(&barriers, BYTES, |lane, word| {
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
    let f: Operation = match verb {
        "init" => |_, count| ((count & COUNT) << EXPECTED_SHIFT | count & COUNT, 0),
        "inval" => |_, _| (0, 0),
        "expect_tx" => |word, bytes| (expect_bytes(word, bytes), 0),
        "complete_tx" => |word, bytes| (expect_bytes(word, bytes.wrapping_neg()), 0),
        "arrive" if d.has("expect_tx") => |word, bytes| (arrive(expect_bytes(word, bytes), 1), word),
        "arrive" => |word, count| (arrive(word, count), word),
        "arrive_drop" if d.has("expect_tx") => {
            |word, bytes| (arrive(expect_bytes(word, bytes).wrapping_sub(1 << EXPECTED_SHIFT), 1), word)
        }
        "arrive_drop" => |word, count| (arrive(word.wrapping_sub(count << EXPECTED_SHIFT), count), word),
        _ if d.has("parity") => |word, parity| (word, (word >> PHASE_SHIFT ^ parity) & 1),
        _ => |word, state| (word, (word ^ state) >> PHASE_SHIFT),
    };
    Ok(apply(to, address, operand, verb.ends_with("wait"), f))
}

/// Decodes the address of the barrier that `st.async` or `red.async` signals.
pub fn operand(d: &mut Decoder<'_, '_>, index: usize) -> Decoded<Address> {
    d.mode(&["mbarrier::complete_tx::bytes"])?;
    let is_generic = !d.instruction.opcode.contains(".shared");
    Address::read(d, index, if is_generic { Space::Generic } else { Space::Shared })
}

/// Sends `signal` to each lane's barrier. It arrives later, as a copy's end would, except in traces of format 1.
pub fn signal(context: &mut Context<'_>, barriers: &Addresses<LANES>, signal: Signal) -> Result<(), Flow> {
    if !context.defers_signals() {
        return context.update(barriers, BYTES, |_, word| hear(word, signal));
    }
    for lane in each(context.lanes) {
        context.send(lane, barriers.get(lane), signal);
    }
    Ok(())
}

/// `cp.async.mbarrier.arrive`. Without `.noinc`, the barrier first comes to expect one arrival more.
pub fn copies_arrive(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["arrive"])?;
    d.mode(&["b64"])?;
    let space = d.space();
    let more = u64::from(!d.has("noinc"));
    let address = Address::read(d, 0, space)?;
    let run = move |context: &mut Context<'_>| {
        let barriers = address.resolve(context);
        context.update(&barriers, BYTES, |_, word| word.wrapping_add(more))?;
        context.bind_copies();
        signal(context, &barriers, Signal { arrivals: 1, bytes: 0 })
    };
    Ok(Box::new(move |context| done(run(context))))
}
