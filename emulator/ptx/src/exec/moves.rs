//! `mov`, and the instructions that convert or test an address's state space: `cvta` and `isspacep`.

use rewarp_simt::{Flow, window};

use super::decoder::wrong_type;
use super::lanewise::{map1, vectorised};
use super::{Decoded, Decoder, Row, special};
use crate::load::Symbol;
use crate::syntax::Operand;
use crate::types::{Space, Type};

pub fn mov(d: &mut Decoder<'_, '_>) -> Decoded {
    let vector = d.one_of(&["v2", "v4"]).is_some();
    let ty = d.ty()?;
    if let Some(run) = named_value(d, ty)? {
        return Ok(run);
    }
    let parts = |operand: &Operand<'_>| {
        if let Operand::Vector(parts) = operand { parts.len().max(1) as u32 } else { 1 }
    };
    let outputs = parts(d.operand(0)?);
    let inputs = parts(d.operand(1)?);
    match ty {
        _ if vector => repack(d, ty, ty),
        _ if outputs > 1 || inputs > 1 || ty == Type::B128 => {
            let part =
                |count| Type::named(&format!("b{}", ty.bits() / count)).ok_or("its parts have no type");
            repack(d, part(outputs)?, part(inputs)?)
        }
        Type::Pred => d.map1(|a: bool| a),
        Type::F64 => d.map1(|a: f64| a),
        _ if ty.bits() == 64 => d.map1(|a: u64| a),
        _ if ty.bits() == 32 => d.map1(|a: u32| a),
        _ => d.map1(|a: u16| a),
    }
}

/// A move from a special register, or of an address in the frame.
pub fn named_value(d: &mut Decoder<'_, '_>, ty: Type) -> Decoded<Option<super::Run>> {
    let Operand::Name(name, offset) = *d.operand(1)? else { return Ok(None) };
    let start = match d.symbol(name) {
        Ok(Symbol::Frame { offset: start, size }) => {
            d.note.reads.push(super::Used::Frame(start..start + size));
            start.wrapping_add(offset as u32)
        }
        Err(_) if name.starts_with('%') => return special::read(d, name, ty).map(Some),
        _ => return Ok(None),
    };
    let to = d.destination(0, ty)?;
    Ok(Some(vectorised(
        #[inline(always)]
        move |context| {
            let thread = context.first_thread;
            let start = context.local_byte.wrapping_add(start);
            to.fill_any(context, |lane| window::local(thread + lane as u32, start));
            Flow::Next
        },
    )))
}

/// Joins the sources' bits, and cuts them up again for the destinations.
fn repack(d: &mut Decoder<'_, '_>, output: Type, input: Type) -> Decoded {
    let to = d.destinations(0, output)?;
    let from = d.sources(1, input)?;
    let total = from.len() * input.bits() as usize;
    if total != to.len() * output.bits() as usize || total > 256 || input.bits() < 8 {
        return Err("its two sides differ in size".into());
    }
    let input = input.bits() as usize;
    let output = output.bits() as usize;
    Ok(vectorised(
        #[inline(always)]
        move |context| {
            let mut words = [Row::ZERO; 8];
            let mask = |bits: usize| u32::MAX >> (32 - bits.min(32));
            for (source, start) in from.iter().zip((0..).step_by(input)) {
                for (row, word) in
                    source.rows(context.registers)[..input.div_ceil(32)].iter().zip(&mut words[start / 32..])
                {
                    *word = Row::from_fn(|lane| word[lane] | (row[lane] & mask(input)) << (start % 32));
                }
            }
            for (register, start) in to.iter().zip((0..).step_by(output)) {
                let rows = context.registers[register.row as usize..].iter_mut().take(output.div_ceil(32));
                for (row, word) in rows.zip(&words[start / 32..]) {
                    row.assign(
                        &Row::from_fn(|lane| word[lane] >> (start % 32) & mask(output)),
                        context.lanes,
                    );
                }
            }
            Flow::Next
        },
    ))
}

/// `cvta`. Only shared memory has addresses of its own: all others are generic from the start.
pub fn cvta(d: &mut Decoder<'_, '_>) -> Decoded {
    let to_space = d.has("to");
    let space = d.space();
    let ty = d.ty()?;
    if let Some(run) = named_value(d, ty)? {
        return Ok(run);
    }
    let (to, [from]) = d.operands(ty, [Type::B32])?;
    let shared_base = d.linked.shared_base;
    match (space, to_space) {
        (Space::Shared | Space::Local, true) if ty.bits() == 32 => Ok(map1(to, from, |a: u32| a)),
        _ if ty.bits() != 64 => wrong_type(ty),
        (Space::Shared, true) => Ok(map1(to, from, move |a: u32| shared_base | u64::from(a))),
        (Space::Shared, false) => Ok(map1(to, from, |a: u32| window::SHARED | u64::from(a))),
        (Space::Local, false) => Ok(vectorised(
            #[inline(always)]
            move |context| {
                let thread = context.first_thread;
                let offsets = from.rows(context.registers)[0];
                to.fill(context, |lane| window::local(thread + lane as u32, offsets[lane]));
                Flow::Next
            },
        )),
        _ if from.is_wide() => Ok(map1(to, from, |a: u64| a)),
        _ => wrong_type(Type::B32),
    }
}

pub fn isspacep(d: &mut Decoder<'_, '_>) -> Decoded {
    let of_cluster = d.modifiers.contains(&"shared::cluster");
    let space = d.space();
    let (to, [address]) = d.operands(Type::Pred, [Type::B64])?;
    Ok(Box::new(move |context| {
        for lane in rewarp_simt::each(context.lanes) {
            let address = address.bits(context.registers, lane);
            let allocation = context.global.allocation_at(rewarp_schema::DeviceAddr(address));
            let found = match window::of(address) {
                window::SHARED => super::cluster::space_of(context, address, of_cluster),
                window::LOCAL => Space::Local,
                window::ARGUMENTS => Space::Parameter,
                _ if allocation.is_some_and(|it| it.kind == rewarp_api::AllocationKind::Constant) => {
                    Space::Constant
                }
                _ => Space::Global,
            };
            to.set(context.registers, lane, (found == space).into());
        }
        Flow::Next
    }))
}
