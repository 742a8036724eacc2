//! Special registers.

use rewarp_schema::Dim3;
use rewarp_simt::Flow;

use super::lanewise::vectorised;
use super::{Context, Decoded, Decoder, LANES, Row};
use crate::load::RESERVED_SHARED_BYTES;
use crate::types::Type;

fn axis(point: Dim3, axis: usize) -> u32 {
    [point.x, point.y, point.z][axis % 3]
}

/// Decodes a move from `name` to the first operand. Clocks count the launch's steps.
pub fn read(d: &mut Decoder<'_, '_>, name: &str, ty: Type) -> Decoded {
    let to = d.destination(0, ty)?;
    let (stem, element) = name.split_once('.').unwrap_or((name, ""));
    let index = ["x", "y", "z"].iter().position(|it| *it == element);
    let uniform = |value: Box<dyn Fn(&Context<'_>) -> u64 + Send + Sync>| {
        Ok(vectorised(
            #[inline(always)]
            move |context| {
                let value = value(context);
                to.fill_any(context, |_| value);
                Flow::Next
            },
        ))
    };
    let fixed = |value: u64| uniform(Box::new(move |_| value));
    let clock = |shift: u32| -> Decoded {
        Ok(Box::new(move |context| {
            let value = (context.step.0 * CYCLES_PER_STEP) >> shift;
            context.depend_on_order();
            to.fill_any(context, |_| value);
            Flow::Next
        }))
    };
    let per_lane = |value: fn(u32) -> u32| {
        let row = Row::from_fn(|lane| value(lane as u32));
        Ok(vectorised(
            #[inline(always)]
            move |context| {
                to.fill_any(context, |lane| row[lane].into());
                Flow::Next
            },
        ))
    };
    let (workspace, shared) = (d.linked.workspace, d.function.shared.used);
    match (stem, index) {
        ("%tid", Some(index)) => Ok(vectorised(
            #[inline(always)]
            move |context| {
                let row = thread_indices(context.launch.block, context.first_thread, index);
                to.fill_any(context, |lane| row[lane].into());
                Flow::Next
            },
        )),
        ("%ntid", Some(index)) => uniform(Box::new(move |it| axis(it.launch.block, index).into())),
        ("%ctaid" | "%clusterid", Some(index)) => uniform(Box::new(move |it| match it.launch.grid {
            Dim3 { y: 1, z: 1, .. } => {
                if index == 0 {
                    it.block
                } else {
                    0
                }
            }
            grid => axis(grid.point_at(it.block), index).into(),
        })),
        ("%nctaid" | "%nclusterid", Some(index)) => {
            uniform(Box::new(move |it| axis(it.launch.grid, index).into()))
        }
        ("%cluster_ctaid", Some(_))
        | ("%cluster_ctarank" | "%is_explicit_cluster" | "%smid" | "%gridid", _) => fixed(0),
        ("%cluster_nctaid", Some(_)) | ("%cluster_nctarank" | "%nsmid", _) => fixed(1),
        ("%laneid", _) => per_lane(|lane| lane),
        ("%lanemask_eq", _) => per_lane(|lane| 1 << lane),
        ("%lanemask_lt", _) => per_lane(|lane| !(!0 << lane)),
        ("%lanemask_le", _) => per_lane(|lane| !(!1 << lane)),
        ("%lanemask_gt", _) => per_lane(|lane| !1 << lane),
        ("%lanemask_ge", _) => per_lane(|lane| !0 << lane),
        ("%warpid", _) => uniform(Box::new(|it| u64::from(it.first_thread) / LANES as u64)),
        ("%nwarpid", _) => fixed(64),
        ("%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo", _) => clock(0),
        ("%clock_hi" | "%globaltimer_hi", _) => clock(32),
        ("%dynamic_smem_size", _) => uniform(Box::new(|it| it.launch.dynamic_shared_bytes.into())),
        ("%total_smem_size", _) => {
            uniform(Box::new(move |it| u64::from(shared) + u64::from(it.launch.dynamic_shared_bytes)))
        }
        ("%reserved_smem_offset_begin" | "%reserved_smem_offset_0", _) => fixed(0),
        ("%reserved_smem_offset_1", _) => fixed(64),
        ("%reserved_smem_offset_end" | "%reserved_smem_offset_cap", _) => fixed(RESERVED_SHARED_BYTES.into()),
        ("%envreg1", _) => fixed(workspace >> 32),
        ("%envreg2", _) => fixed(workspace & 0xffff_ffff),
        _ if stem.starts_with("%envreg") => fixed(0),
        _ => Err(format!("the register `{name}` is unknown")),
    }
}

/// About what an instruction takes on hardware, so that a kernel that waits on the clock waits as long.
const CYCLES_PER_STEP: u64 = 8;

#[inline(always)]
fn thread_indices(block: Dim3, first: u32, index: usize) -> Row {
    let start = if first < block.x { Dim3 { x: first, y: 0, z: 0 } } else { block.point_at(first.into()) };
    if start.x + LANES as u32 <= block.x {
        return Row::from_fn(|lane| axis(start, index) + if index == 0 { lane as u32 } else { 0 });
    }
    let mut next = start;
    Row::from_fn(|_| {
        let point = next;
        next = match point {
            Dim3 { x, .. } if x + 1 < block.x => Dim3 { x: x + 1, ..point },
            Dim3 { y, z, .. } if y + 1 < block.y => Dim3 { x: 0, y: y + 1, z },
            Dim3 { z, .. } => Dim3 { x: 0, y: 0, z: z + 1 },
        };
        axis(point, index)
    })
}
