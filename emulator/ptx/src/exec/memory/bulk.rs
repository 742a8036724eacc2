//! `cp.async.bulk` and `cp.reduce.async.bulk`, by which one thread moves a run of bytes or a box of a tensor.

use std::sync::Arc;

use rewarp_api::isa::FaultKind;
use rewarp_simt::{
    AccessKind, Addresses, Change, Completion, Flow, PIECE_BYTES, Queue, Signal, each, window,
};

use super::tensor::TensorOperand;
use super::{Address, done, ordering};
use crate::exec::format::Format;
use crate::exec::lanewise::{Source, Value};
use crate::exec::{Context, Decoded, Decoder, LANES, Row, atomic, mbarrier};
use crate::types::{Space, Type};

/// No block has as much shared memory, so a longer copy faults within this many bytes.
pub const MAX_BYTES: u32 = 2 << 20;

/// Up to [`PIECE_BYTES`] of a copy.
#[derive(Clone, Copy)]
pub struct Piece {
    pub to: u64,
    pub from: Origin,
    pub size: u32,
}

#[derive(Clone, Copy)]
pub enum Origin {
    Memory(u64),
    /// Memory that holds `f32`, which are rounded to `tf32`.
    Rounded(u64),
    /// This word, repeated.
    Fill(u32),
}

/// What one lane copies.
pub struct Plan {
    pub pieces: Vec<Piece>,
    /// The bytes that are signalled to its barrier, which include those filled in outside the tensor.
    pub bytes: u32,
    pub element: Type,
}

/// What is copied: a plain run of bytes, a tensor's box into shared memory, or a box out of shared memory.
enum Shape {
    Run { to: Address, from: Address, size: Source, element: Type },
    ToBox { to: Address, tensor: TensorOperand },
    FromBox { from: Address, tensor: TensorOperand },
}

struct Bulk {
    shape: Shape,
    barrier: Option<Address>,
    /// A bit for each block of the cluster that gets the bytes.
    multicast: Option<Source>,
    reduction: Option<&'static str>,
}

pub fn bulk(d: &mut Decoder<'_, '_>) -> Decoded {
    let mut reduction = None;
    if d.has("reduce") {
        let name = d.mode(&atomic::REDUCTIONS)?;
        reduction = atomic::REDUCTIONS.into_iter().find(|it| *it == name);
        d.has("noftz");
    }
    ordering(d);
    d.has("cta_group::1");
    let to_space = d.space();
    let from_space = d.space();
    let signals = d.mode(&["bulk_group", "mbarrier::complete_tx::bytes"])? != "bulk_group";
    let shape = if !d.has("tensor") {
        let element = if reduction.is_some() { d.ty()? } else { Type::B8 };
        let to = Address::read(d, 0, to_space)?;
        Shape::Run { to, from: Address::read(d, 1, from_space)?, size: d.source(2, Type::B32)?, element }
    } else if to_space == Space::Shared {
        Shape::ToBox { to: Address::read(d, 0, to_space)?, tensor: TensorOperand::read(d, 1)? }
    } else {
        Shape::FromBox { tensor: TensorOperand::read(d, 0)?, from: Address::read(d, 1, from_space)? }
    };
    let next = if matches!(shape, Shape::Run { .. }) { 3 } else { 2 };
    let barrier = if signals { Some(Address::read(d, next, Space::Shared)?) } else { None };
    let multicast = if d.has("multicast::cluster") { Some(d.source(next + 1, Type::B16)?) } else { None };
    let bulk = Bulk { shape, barrier, multicast, reduction };
    Ok(Box::new(move |context| done(bulk.run(context))))
}

/// The same address in every lane.
pub fn at(address: u64) -> Addresses<LANES> {
    Addresses::from_fn(|_| address)
}

/// One lane's copy to one block.
struct Delivery {
    lane: usize,
    plan: Plan,
    barrier: Option<u64>,
    change: Option<Arc<Change>>,
}

impl Bulk {
    fn run(&self, context: &mut Context<'_>) -> Result<(), Flow> {
        let lanes = context.lanes;
        // All deliveries are probed before any is made, so that a fault leaves memory unchanged.
        let mut deliveries = Vec::new();
        for lane in each(lanes) {
            context.lanes = 1 << lane;
            for rank in self.ranks(context, lane) {
                let delivery = self.prepare(context, lane, rank)?;
                delivery.probe(context)?;
                deliveries.push(delivery);
            }
        }
        for delivery in deliveries {
            context.lanes = 1 << delivery.lane;
            delivery.make(context)?;
        }
        context.lanes = lanes;
        Ok(())
    }

    /// The ranks of the blocks that get the copy. Without multicast there is one, `None`: the block that the addresses
    /// name.
    fn ranks(&self, context: &Context<'_>, lane: usize) -> Vec<Option<u32>> {
        let Some(multicast) = &self.multicast else { return vec![None] };
        each((multicast.bits(context.registers, lane) as u16).into()).map(|rank| Some(rank as u32)).collect()
    }

    fn prepare(&self, context: &mut Context<'_>, lane: usize, rank: Option<u32>) -> Result<Delivery, Flow> {
        let mut plan = self.shape.plan(context, lane)?;
        let mut barrier = self.barrier.as_ref().map(|it| it.resolve(context).get(lane));
        if let Some(rank) = rank {
            for address in plan.pieces.iter_mut().map(|it| &mut it.to).chain(&mut barrier) {
                *address = window::SHARED + u64::from(context.clusters.map(*address as u32, rank));
            }
        }
        let change = self.reduction.map(|operation| atomic::change(operation, plan.element, Space::Shared));
        if let (Some("add"), Some((format, 1))) = (self.reduction, Format::of(plan.element)) {
            context.sums(format.described());
        }
        let change = change.transpose().map_err(|why| context.fail(FaultKind::Unsupported, lane, why))?;
        Ok(Delivery { lane, plan, barrier, change })
    }
}

impl Shape {
    fn plan(&self, context: &mut Context<'_>, lane: usize) -> Result<Plan, Flow> {
        let address = |operand: &Address| operand.resolve(context).get(lane);
        match self {
            Shape::Run { to, from, size, element } => {
                let to = address(to);
                let from = address(from);
                let bytes = size.bits(context.registers, lane) as u32;
                let piece = |offset: u32| Piece {
                    to: to.wrapping_add(offset.into()),
                    from: Origin::Memory(from.wrapping_add(offset.into())),
                    size: PIECE_BYTES,
                };
                if !bytes.is_multiple_of(PIECE_BYTES) {
                    let message =
                        format!("a bulk copy has {bytes} bytes, which is no multiple of {PIECE_BYTES}");
                    return Err(context.fail(FaultKind::Misaligned, lane, message));
                }
                let pieces = (0..bytes.min(MAX_BYTES)).step_by(PIECE_BYTES as usize).map(piece).collect();
                Ok(Plan { pieces, bytes, element: *element })
            }
            Shape::ToBox { to, tensor } => {
                let to = address(to);
                Ok(tensor.open(context, lane, to)?.load())
            }
            Shape::FromBox { from, tensor } => {
                let from = address(from);
                Ok(tensor.open(context, lane, from)?.store())
            }
        }
    }
}

impl Delivery {
    fn probe(&self, context: &mut Context<'_>) -> Result<(), Flow> {
        if let Some(barrier) = self.barrier {
            context.require(&at(barrier), mbarrier::BYTES, AccessKind::Atomic)?;
        }
        for piece in &self.plan.pieces {
            if let Origin::Memory(from) | Origin::Rounded(from) = piece.from {
                context.require(&at(from), piece.size, AccessKind::Read)?;
            }
            context.require(&at(piece.to), piece.size, AccessKind::Write)?;
        }
        Ok(())
    }

    fn make(&self, context: &mut Context<'_>) -> Result<(), Flow> {
        let completion =
            if self.barrier.is_some() { Completion::Signal } else { Completion::Group(Queue::BulkCopies) };
        for &Piece { to, from, size } in &self.plan.pieces {
            let mut words = [Row::ZERO; PIECE_BYTES as usize / 4];
            let words = &mut words[..size.div_ceil(4) as usize];
            match (from, &self.change) {
                (Origin::Memory(from), None) => context.copy_later(&at(to), &at(from), size, completion)?,
                (Origin::Memory(from), Some(change)) => {
                    context.load(&at(from), size, words)?;
                    self.reduce(context, to, words, size, &**change)?;
                }
                (Origin::Rounded(from), _) => {
                    context.load(&at(from), size, words)?;
                    for row in words.iter_mut() {
                        row[self.lane] = round_to_tf32(row[self.lane]);
                    }
                    context.store_later(&at(to), size, words, completion)?;
                }
                (Origin::Fill(word), _) => {
                    words.fill(rewarp_simt::Row([word; LANES]));
                    context.store_later(&at(to), size, words, completion)?;
                }
            }
        }
        match self.barrier {
            Some(barrier) => {
                mbarrier::signal(context, &at(barrier), Signal { arrivals: 0, bytes: self.plan.bytes })
            }
            None => Ok(()),
        }
    }

    fn reduce(
        &self,
        context: &mut Context<'_>,
        to: u64,
        words: &[Row],
        size: u32,
        change: &Change,
    ) -> Result<(), Flow> {
        let element = self.plan.element.bytes();
        for offset in (0..size).step_by(element as usize) {
            let word = |index: u32| words.get(index as usize).map_or(0, |row| row[self.lane]);
            let operand = u64::join(word(offset / 4), word(offset / 4 + 1)) >> (offset % 4 * 8);
            context.update(&at(to + u64::from(offset)), element, |_, old| change(old, operand, 0))?;
        }
        Ok(())
    }
}

/// To the nearest, and from half way to the even one.
fn round_to_tf32(bits: u32) -> u32 {
    const DROPPED_BITS: u32 = 13;
    if !f32::from_bits(bits).is_finite() {
        return bits;
    }
    let below_half = (1 << (DROPPED_BITS - 1)) - 1;
    (bits + below_half + (bits >> DROPPED_BITS & 1)) >> DROPPED_BITS << DROPPED_BITS
}
