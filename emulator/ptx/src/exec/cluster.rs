//! The special registers that place a block in its cluster.
//!
//! A cluster here only numbers its blocks. The instructions that join them, such as `barrier.cluster` and `mapa`,
//! are refused, so no block ever has an address in the shared memory of another.

use std::collections::HashMap;

use rewarp_schema::Dim3;
use rewarp_simt::Flow;

use super::{Decoder, Run};
use crate::load::Register;

const ONE_BLOCK: Dim3 = Dim3 { x: 1, y: 1, z: 1 };

/// A block, and the sizes of what it lies in.
struct Place {
    block: [u32; 3],
    grid: [u32; 3],
    cluster: [u32; 3],
    is_explicit: bool,
}

impl Place {
    fn within(&self, axis: usize) -> u32 {
        self.block[axis] % self.cluster[axis]
    }
}

fn axes(size: Dim3) -> [u32; 3] {
    [size.x, size.y, size.z]
}

/// `None` if `name` is none of these registers.
pub fn read(d: &Decoder<'_, '_>, to: Register, name: &str, axis: Option<usize>) -> Option<Run> {
    let value: fn(&Place, usize) -> u32 = match (name, axis) {
        ("%clusterid", Some(_)) => |it, axis| it.block[axis] / it.cluster[axis],
        ("%nclusterid", Some(_)) => |it, axis| it.grid[axis] / it.cluster[axis],
        ("%cluster_ctaid", Some(_)) => Place::within,
        ("%cluster_nctaid", Some(_)) => |it, axis| it.cluster[axis],
        ("%cluster_ctarank", None) => {
            |it, _| it.within(0) + it.cluster[0] * (it.within(1) + it.cluster[1] * it.within(2))
        }
        ("%cluster_nctarank", None) => |it, _| it.cluster.iter().product(),
        ("%is_explicit_cluster", None) => |it, _| it.is_explicit.into(),
        _ => return None,
    };
    // Any kernel of the module may call the function that this instruction is in.
    let kernels = d.linked.definitions.iter().map(|it| it.syntax).filter(|it| it.demands.is_explicit_cluster);
    let clusters: HashMap<_, _> =
        kernels.map(|it| (it.name.to_owned(), it.demands.cluster.unwrap_or(ONE_BLOCK))).collect();
    Some(Box::new(move |context| {
        let cluster = clusters.get(&context.launch.kernel).copied();
        let place = Place {
            block: axes(context.launch.grid.point_at(context.block)),
            grid: axes(context.launch.grid),
            cluster: axes(cluster.unwrap_or(ONE_BLOCK)),
            is_explicit: cluster.is_some(),
        };
        let value = value(&place, axis.unwrap_or(0));
        to.fill_any(context, |_| value.into());
        Flow::Next
    }))
}
