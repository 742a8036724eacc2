//! Special registers.

use rewarp_schema::Dim3;
use rewarp_simt::Flow;

use super::lanewise::vectorised;
use super::{Context, Decoded, Decoder, LANES, Row};
use crate::load::RESERVED_SHARED_BYTES;
use crate::types::Type;

#[inline(always)]
fn axis(point: Dim3, axis: usize) -> u32 {
    match axis {
        0 => point.x,
        1 => point.y,
        _ => point.z,
    }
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
        let (start, step) = (axis(start, index), u32::from(index == 0));
        return Row::from_fn(|lane| start + step * lane as u32);
    }
    // A block has at most 1,024 threads, so a product with the rounded-up reciprocal is the exact quotient.
    let [per_x, per_y] = [block.x, block.y].map(|size| (1_u32 << 20).div_ceil(size));
    Row::from_fn(|lane| {
        let thread = first + lane as u32;
        let row = thread.wrapping_mul(per_x) >> 20;
        let z = row.wrapping_mul(per_y) >> 20;
        axis(Dim3 { x: thread.wrapping_sub(row * block.x), y: row.wrapping_sub(z * block.y), z }, index)
    })
}

#[test]
fn every_thread_has_its_point() {
    for (x, y) in (1..=1024).flat_map(|x| [1, 3, 1024 / x].map(|y| (x, y))).filter(|(x, y)| x * y <= 1024) {
        let block = Dim3 { x, y, z: 1024 / (x * y) };
        for (first, index) in
            (0..block.count() as u32).step_by(LANES).flat_map(|first| [0, 1, 2].map(|it| (first, it)))
        {
            for (thread, &found) in
                (first.into()..block.count()).zip(thread_indices(block, first, index).iter())
            {
                assert_eq!(found, axis(block.point_at(thread), index), "{block:?}");
            }
        }
    }
}
