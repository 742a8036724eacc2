//! `tensormap`, by which a kernel makes and changes tensor maps.

use std::mem::offset_of;

use rewarp_simt::{AccessKind, Addresses, Flow, PIECE_BYTES, first};

use super::{Address, done, ordering};
use crate::TensorMap;
use crate::exec::{Context, Decoded, Decoder, LANES, Row};
use crate::syntax::{Number, Operand};
use crate::types::Type;

/// The fields of `tensormap.replace`: their names, where they lie, and how many elements each has.
const FIELDS: [(&str, usize, u64); 10] = [
    ("global_address", offset_of!(TensorMap, address), 1),
    ("rank", offset_of!(TensorMap, last_dimension), 1),
    ("box_dim", offset_of!(TensorMap, box_sizes), 5),
    ("global_dim", offset_of!(TensorMap, sizes), 5),
    ("global_stride", offset_of!(TensorMap, strides), 4),
    ("element_stride", offset_of!(TensorMap, element_strides), 5),
    ("elemtype", offset_of!(TensorMap, element), 1),
    ("interleave_layout", offset_of!(TensorMap, interleave), 1),
    ("swizzle_mode", offset_of!(TensorMap, swizzle), 1),
    ("fill_mode", offset_of!(TensorMap, fill), 1),
];

pub fn tensormap(d: &mut Decoder<'_, '_>) -> Decoded {
    if d.mode(&["replace", "cp_fenceproxy"])? == "replace" { replace(d) } else { publish(d) }
}

/// Before this version of PTX, which came with CUDA 12.5, a new stride is in larger units.
const FIRST_WITH_BYTE_STRIDES: f64 = 8.5;
const OLD_STRIDE_UNIT: u64 = 16;

fn shifted(addresses: &Addresses<LANES>, offset: u64) -> Addresses<LANES> {
    Addresses::from_fn(|lane| addresses.get(lane).wrapping_add(offset))
}

fn replace(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["tile"])?;
    d.mode(&["b1024"])?;
    let (name, start, count) =
        d.take(|name| FIELDS.into_iter().find(|it| it.0 == name)).ok_or("its field is unknown")?;
    let space = d.space();
    let ty = d.ty()?;
    if ty != if matches!(name, "global_address" | "global_stride") { Type::B64 } else { Type::B32 } {
        return Err("its field has another type".into());
    }
    let map = Address::read(d, 0, space)?;
    let index = match *d.operand(1)? {
        _ if count == 1 => 0,
        Operand::Number(Number::Integer(index)) if index < count => index,
        // A map has no stride for its last dimension.
        Operand::Number(Number::Integer(index)) if index < TensorMap::MAX_RANK as u64 => {
            return Ok(Box::new(|_| Flow::Next));
        }
        _ => return Err("its dimension must be a small constant".into()),
    };
    let value = d.source(d.count() - 1, ty)?;
    let offset = start as u64 + index * u64::from(ty.bytes());
    let is_scaled = name == "global_stride" && d.linked.versions[d.function.unit] < FIRST_WITH_BYTE_STRIDES;
    let run = move |context: &mut Context<'_>| {
        let map = map.resolve(context);
        // A kernel may make a map out of zeros, so a map with no mark yet is given ours.
        let mark = shifted(&map, offset_of!(TensorMap, mark) as u64);
        let mut words = value.rows(context.registers)[..ty.bytes() as usize / 4].to_vec();
        if is_scaled {
            let bytes = |lane| value.bits(context.registers, lane).wrapping_mul(OLD_STRIDE_UNIT);
            words[0] = Row::from_fn(|lane| bytes(lane) as u32);
            words[1] = Row::from_fn(|lane| (bytes(lane) >> 32) as u32);
        }
        let mut marks = [Row::ZERO];
        context.load(&mark, 4, &mut marks)?;
        let blank = marks[0].equal_to(0);
        marks[0].assign(&rewarp_simt::Row([TensorMap::MARK; LANES]), blank);
        context.store(&shifted(&map, offset), ty.bytes(), &words)?;
        context.store(&mark, 4, &marks)
    };
    Ok(Box::new(move |context| done(run(context))))
}

/// `tensormap.cp_fenceproxy`, by which a warp copies a map from shared to global memory.
fn publish(d: &mut Decoder<'_, '_>) -> Decoded {
    crate::exec::warp::Exchange::whole_warp(d)?;
    d.mode(&["tensormap::generic"])?;
    ordering(d);
    let to_space = d.space();
    let from_space = d.space();
    let to = Address::read(d, 0, to_space)?;
    let from = Address::read(d, 1, from_space)?;
    let run = move |context: &mut Context<'_>| {
        let lanes = context.lanes;
        let lane = first(lanes);
        context.lanes = 1 << lane;
        let to = to.resolve(context);
        let from = from.resolve(context);
        let offsets = (0..size_of::<TensorMap>() as u64).step_by(PIECE_BYTES as usize);
        for offset in offsets.clone() {
            context.require(&shifted(&from, offset), PIECE_BYTES, AccessKind::Read)?;
            context.require(&shifted(&to, offset), PIECE_BYTES, AccessKind::Write)?;
        }
        for offset in offsets {
            let mut words = [Row::ZERO; PIECE_BYTES as usize / 4];
            context.load(&shifted(&from, offset), PIECE_BYTES, &mut words)?;
            context.store(&shifted(&to, offset), PIECE_BYTES, &words)?;
        }
        context.lanes = lanes;
        Ok(())
    };
    Ok(Box::new(move |context| done(run(context))))
}
