//! `wgmma`. Each of the four warps computes its own 16 rows, as soon as it issues the instruction.

use rewarp_simt::{Addresses, Flow, Queue, Successors, add_product, first, window};

use super::explain::{self, Matrix};
use super::fragment::{Element, Fragment};
use crate::exec::lanewise::Source;
use crate::exec::memory::groups_left;
use crate::exec::warp::Exchange;
use crate::exec::{Context, Decoded, Decoder, LANES, Row, control, decoder};
use crate::syntax::{Number, Operand};
use crate::types::Type;

const WARP_ROWS: usize = 16;
/// Shared operands are laid out in pieces of this many bytes.
const PIECE: usize = 16;
/// Every shape takes this many bytes along the dimension that is summed.
const DEPTH_BYTES: usize = 32;

/// An operand in shared memory. Its rows are those of A, or the columns of B.
struct Shared {
    descriptor: Source,
    element: Element,
    /// Whether neighbours in memory are in neighbouring rows.
    transposed: bool,
}

impl Shared {
    /// The offset in shared memory of the piece that begins at this row and depth.
    fn offset(&self, descriptor: u64, row: usize, depth: usize) -> u64 {
        // The descriptor has the start and two strides, in units of pieces, and in its top two bits the swizzle. `span`
        // is how many pieces of a line the swizzle reorders.
        let [start, leading, stride] = [0, 16, 32].map(|bit| (descriptor >> bit & 0x3fff) as usize * PIECE);
        let span = [1, 8, 4, 2][(descriptor >> 62) as usize];
        let per_piece = 8 * PIECE / self.element.bits();
        let (line, piece) = if self.transposed { (depth, row / per_piece) } else { (row, depth / per_piece) };
        let (lines, pieces) =
            if self.transposed && span == 1 { (leading, stride) } else { (stride, leading) };
        let plain =
            start + line / 8 * lines + piece / span * pieces + (line % 8 * span + piece % span) * PIECE;
        // Bits 49 to 51 are the base offset: the 128-byte line at which the swizzle's pattern begins.
        let phase = (plain >> 7).wrapping_sub((descriptor >> 49 & 7) as usize);
        (plain ^ (phase % span * PIECE)) as u64
    }

    /// Where the elements of `count` rows from `top` lie.
    fn matrix(&self, context: &Context<'_>, top: usize, count: usize) -> Matrix {
        let lane = first(context.lanes);
        let descriptor = self.descriptor.bits(context.registers, lane);
        let bytes = (self.element.bits() / 8).max(1);
        let depth = DEPTH_BYTES / bytes;
        let element = |at: usize| {
            let row = top + at / depth;
            let in_piece = if self.transposed { row } else { at % depth } * bytes % PIECE;
            let address = window::SHARED + self.offset(descriptor, row, at % depth) + in_piece as u64;
            context.element_at(lane, address, bytes as u32)
        };
        Matrix { element: self.element, places: (0..count * depth).map(element).collect() }
    }

    /// The values of `count` rows from `top`, row after row.
    fn read(&self, context: &mut Context<'_>, top: usize, count: usize) -> Result<Vec<f64>, Flow> {
        let descriptor = self.descriptor.bits(context.registers, first(context.lanes));
        let bits = self.element.bits();
        let depth = 8 * DEPTH_BYTES / bits;
        let per_piece = 8 * PIECE / bits;
        let corner = |piece: usize| match self.transposed {
            true => (piece / depth * per_piece, piece % depth),
            false => (piece / 2, piece % 2 * per_piece),
        };
        let mut values = vec![0.0; count * depth];
        let pieces = count * DEPTH_BYTES / PIECE;
        for batch in (0..pieces).step_by(LANES) {
            let corner = |lane: usize| corner((batch + lane).min(pieces - 1));
            let addresses = Addresses::from_fn(|lane| {
                window::SHARED + self.offset(descriptor, top + corner(lane).0, corner(lane).1)
            });
            let mut words = [Row::ZERO; PIECE / 4];
            context.load(&addresses, PIECE as u32, &mut words)?;
            let starts: [usize; LANES] = std::array::from_fn(|lane| corner(lane).0 * depth + corner(lane).1);
            let per_word = 32 / bits;
            for index in 0..per_piece {
                let decoded = self.element.decode_rows(&words[index / per_word..], index % per_word);
                let values = &mut values[if self.transposed { index * depth } else { index }..];
                for (start, value) in starts.into_iter().zip(decoded) {
                    values[start] = value;
                }
            }
        }
        Ok(values)
    }
}

enum Left {
    Shared(Shared),
    Registers(Fragment, Vec<Source>),
}

pub fn wgmma(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.mode(&["mma_async", "fence", "commit_group", "wait_group"])? {
        "mma_async" => product(d),
        "commit_group" => {
            d.modifiers.retain(|it| !matches!(*it, "sync" | "aligned"));
            Ok(Box::new(|context| {
                context.commit(Queue::Products);
                Flow::Next
            }))
        }
        "wait_group" => wait(d),
        _ => control::nothing(d),
    }
}

/// `wgmma.wait_group`, which also waits for the other warps of the group. A product is over only when all four have
/// made their parts, and a single thread may then tell others that it is.
fn wait(d: &mut Decoder<'_, '_>) -> Decoded {
    d.modifiers.retain(|it| !matches!(*it, "sync" | "aligned"));
    let left = groups_left(d)?;
    d.successors = Successors::Barrier;
    Ok(Box::new(move |context| {
        context.await_groups(Queue::Products, left);
        if context.defers_signals() { Flow::GroupBarrier } else { Flow::Next }
    }))
}

fn product(d: &mut Decoder<'_, '_>) -> Decoded {
    Exchange::whole_warp(d)?;
    d.modifiers.retain(|it| !matches!(*it, "popc" | "and"));
    let [m, n, k] = super::shape(d)?;
    let saturate = d.has("satfinite");
    let [result, left, right] = decoder::exactly(std::iter::from_fn(|| d.take(Element::named)).collect())?;
    if m != 4 * WARP_ROWS || [left, right].iter().any(|it| k * it.bits() != 8 * DEPTH_BYTES || it.bits() > 32)
    {
        return Err("its shape is unknown".into());
    }
    // After the flag that keeps the accumulator come two signs, and then which shared operands are transposed.
    let constant = |index: usize, absent| match d.instruction.operands.get(index) {
        None => Ok(absent),
        Some(&Operand::Number(Number::Integer(value))) => Ok(value as i64),
        Some(_) => Err("its signs and transpositions must be constants"),
    };
    let in_registers = matches!(d.operand(1)?, Operand::Vector(_));
    let sign = (constant(4, 1)?.signum() * constant(5, 1)?.signum()) as f64;
    let transposed = [constant(6, 0)? != 0, constant(7 - usize::from(in_registers), 0)? != 0];
    if transposed.contains(&true) && [left.bits(), right.bits()] != [16; 2] {
        return Err("only 16-bit operands can be transposed".into());
    }
    let left = if in_registers {
        let fragment = Fragment::new("a", [WARP_ROWS, n, k], left)?;
        Left::Registers(fragment, fragment.registers(d.sources(1, fragment.register_type())?)?)
    } else {
        Left::Shared(Shared { descriptor: d.source(1, Type::B64)?, element: left, transposed: transposed[0] })
    };
    let right = Shared { descriptor: d.source(2, Type::B64)?, element: right, transposed: transposed[1] };
    let result = Fragment::new("d", [WARP_ROWS, n, k], result)?;
    let accumulates = d.predicate(3)?;
    let start = result.registers(d.sources(0, result.register_type())?)?;
    let to = d.destinations(0, result.register_type())?;
    let multiply = move |context: &mut Context<'_>| {
        let top = context.first_thread as usize / LANES % 4 * WARP_ROWS;
        let mut a = match &left {
            Left::Registers(fragment, sources) => fragment.read(sources, context.registers),
            Left::Shared(shared) => shared.read(context, top, WARP_ROWS)?,
        };
        let b = right.read(context, 0, n)?;
        let adds_to_result = accumulates.lanes(context.registers) & context.lanes != 0;
        let c = if adds_to_result { Some(result.read(&start, context.registers)) } else { None };
        for values in [&a, &b].into_iter().chain(&c) {
            context.multiplies(values);
        }
        if context.explained_lanes() != 0 {
            let a = match &left {
                Left::Registers(fragment, sources) => fragment.matrix(sources, context.registers),
                Left::Shared(shared) => shared.matrix(context, top, WARP_ROWS),
            };
            let start = c.as_ref().map(|_| result.matrix(&start, context.registers));
            explain::product(context, [a, right.matrix(context, 0, n)], start, result, &to);
        }
        for value in &mut a {
            *value *= sign;
        }
        let mut sums = c.unwrap_or_else(|| vec![0.0; WARP_ROWS * n]);
        add_product(&a, &b, k, &mut sums);
        result.write(&to, context, saturate, &sums);
        Ok(())
    };
    Ok(Box::new(move |context| crate::exec::memory::done(multiply(context))))
}
