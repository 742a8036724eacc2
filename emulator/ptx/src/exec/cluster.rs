//! The registers that place a block in its cluster, the addresses of the other blocks' shared memory, and their barrier.

use rewarp_schema::Dim3;
use rewarp_simt::{Clusters, Flow, Successors, window};

use super::memory::ordering;
use super::{Context, Decoded, Decoder, Run};
use crate::load::Register;
use crate::types::{Space, Type};

fn own_rank(context: &Context<'_>) -> u32 {
    context.clusters.rank_of(context.block) as u32
}

/// Decodes a read of one of the cluster's special registers, such as `%clusterid.x`. Returns `None` for any other name.
pub fn read(to: Register, name: &str, axis: Option<usize>) -> Option<Run> {
    let scalar = |value: fn(&Context<'_>) -> u32| -> Run {
        Box::new(move |context| {
            let value = value(context);
            to.fill_any(context, |_| value.into());
            Flow::Next
        })
    };
    let vector: fn(&Clusters, u64) -> Dim3 = match name {
        "%cluster_ctarank" => return Some(scalar(own_rank)),
        "%cluster_nctarank" => return Some(scalar(|it| it.clusters.size.count() as u32)),
        "%is_explicit_cluster" => return Some(scalar(|it| it.clusters.is_explicit.into())),
        "%clusterid" => |it, block| it.counts().point_at(it.cluster_of(block)),
        "%nclusterid" => |it, _| it.counts(),
        "%cluster_ctaid" => |it, block| it.size.point_at(it.rank_of(block)),
        "%cluster_nctaid" => |it, _| it.size,
        _ => return None,
    };
    let axis = axis?;
    Some(Box::new(move |context| {
        let Dim3 { x, y, z } = vector(context.clusters, context.block);
        to.fill_any(context, |_| [x, y, z][axis].into());
        Flow::Next
    }))
}

/// `barrier.cluster`
pub fn barrier(d: &mut Decoder<'_, '_>) -> Decoded {
    ordering(d);
    d.has("aligned");
    let flow =
        if d.mode(&["arrive", "wait"])? == "arrive" { Flow::ClusterArrival } else { Flow::ClusterWait };
    d.successors = Successors::Barrier;
    Ok(Box::new(move |_| flow))
}

pub fn mapa(d: &mut Decoder<'_, '_>) -> Decoded {
    d.space();
    let ty = d.ty()?;
    let (to, [address, rank]) = d.operands(ty, [ty, Type::B32])?;
    Ok(Box::new(move |context| {
        for lane in rewarp_simt::each(context.lanes) {
            let address = address.bits(context.registers, lane);
            let offset = context.clusters.map(address as u32, rank.bits(context.registers, lane) as u32);
            to.set(context.registers, lane, window::of(address) + u64::from(offset));
        }
        Flow::Next
    }))
}

pub fn getctarank(d: &mut Decoder<'_, '_>) -> Decoded {
    d.space();
    let ty = d.ty()?;
    let (to, [address]) = d.operands(Type::B32, [ty])?;
    Ok(Box::new(move |context| {
        for lane in rewarp_simt::each(context.lanes) {
            let offset = address.bits(context.registers, lane) as u32;
            let rank = window::rank_of(window::SHARED + u64::from(offset)).unwrap_or(own_rank(context));
            to.set(context.registers, lane, rank.into());
        }
        Flow::Next
    }))
}

/// The space that `isspacep` finds for an address in the shared window. Another block's memory counts as shared only if
/// the question is `of_cluster`.
pub fn space_of(context: &Context<'_>, address: u64, of_cluster: bool) -> Space {
    let is_own = window::rank_of(address).is_none_or(|rank| rank == own_rank(context));
    if is_own || of_cluster { Space::Shared } else { Space::Generic }
}
