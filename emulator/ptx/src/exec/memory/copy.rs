//! `cp.async`, which copies from global to shared memory, and the instructions that group such copies and wait for
//! them.

use rewarp_api::isa::FaultKind;
use rewarp_simt::{Completion, Flow, Queue, each};

use super::{Address, done, ordering};
use crate::exec::lanewise::Source;
use crate::exec::{Decoded, Decoder, Row};
use crate::load::Register;
use crate::syntax::{Number, Operand};
use crate::types::Type;

/// The operand of a `wait_group`: how many of the latest groups may still be under way afterwards.
pub fn groups_left(d: &Decoder<'_, '_>) -> Decoded<u32> {
    match *d.operand(0)? {
        Operand::Number(Number::Integer(count)) => Ok(count.min(u32::MAX.into()) as u32),
        _ => Err("its number of groups must be a constant".into()),
    }
}

fn groups(d: &mut Decoder<'_, '_>, verb: &str) -> Decoded {
    let queue = if d.has("bulk") { Queue::BulkCopies } else { Queue::Copies };
    d.has("read");
    let commits = verb != "wait_group";
    let left = match verb {
        "wait_group" => Some(groups_left(d)?),
        "wait_all" => Some(0),
        _ => None,
    };
    Ok(Box::new(move |context| {
        if commits {
            context.commit(queue);
        }
        if let Some(left) = left {
            context.await_groups(queue, left);
        }
        Flow::Next
    }))
}

pub fn copy(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["async"])?;
    if let Some(verb) = d.one_of(&["commit_group", "wait_group", "wait_all"]) {
        return groups(d, verb);
    }
    if d.has("prefetch") {
        return crate::exec::control::nothing(d);
    }
    if d.has("bulk") {
        return super::bulk::bulk(d);
    }
    if d.has("mbarrier") {
        return crate::exec::mbarrier::copies_arrive(d);
    }
    let hinted = usize::from(d.modifiers.contains(&"L2::cache_hint"));
    ordering(d);
    let to_space = d.space();
    let from_space = d.space();
    let to = Address::read(d, 0, to_space)?;
    let from = Address::read(d, 1, from_space)?;
    let &Operand::Number(Number::Integer(size @ (4 | 8 | 16))) = d.operand(2)? else {
        return Err("its size is not 4, 8 or 16".into());
    };
    // The last operand says how many bytes to read, or as a predicate, to read none. Zeros make up the rest.
    let given = if d.count() > 3 + hinted { d.source(3, Type::B32)? } else { d.constant(size) };
    let skips = matches!(given, Source::Register(Register { ty: Type::Pred, .. }));
    Ok(Box::new(move |context| {
        let lanes = context.lanes;
        let sources = from.resolve(context);
        let given = given.rows(context.registers)[0];
        let lengths = Row::from_fn(|lane| {
            if skips { size as u32 * (1 - given[lane].min(1)) } else { given[lane].min(size as u32) }
        });
        let words = &mut [Row::ZERO; 4][..size as usize / 4];
        let whole = lengths.equal_to(size as u32) & lanes;
        if whole != 0 {
            context.lanes = whole;
            let mut loaded = [Row::ZERO; 4];
            if let Err(fault) = context.load(&sources, size as u32, &mut loaded[..words.len()]) {
                return fault;
            }
            words.iter_mut().zip(&loaded).for_each(|(word, loaded)| word.assign(loaded, whole));
        }
        for lane in each(lanes & !whole & lengths.nonzero()) {
            let mut bytes = [0; 16];
            let address = sources.get(lane);
            context.depend_on_order();
            if !context.peek(lane, address, &mut bytes[..lengths[lane] as usize]) {
                return context.fail(
                    FaultKind::IllegalAddress,
                    lane,
                    format!("the copy from {address:#x} is outside every allocation"),
                );
            }
            words
                .iter_mut()
                .zip(bytes.as_chunks().0)
                .for_each(|(word, bytes)| word[lane] = u32::from_le_bytes(*bytes));
        }
        context.lanes = lanes;
        done(context.store_later(&to.resolve(context), size as u32, words, Completion::Group(Queue::Copies)))
    }))
}
