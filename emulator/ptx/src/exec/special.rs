//! Reads PTX's special registers, such as `%tid`, `%laneid` and `%clock`.

use rewarp_simt::{Coordinate, Flow};

use super::lanewise::vectorised;
use super::{Context, Decoded, Decoder, Given, LANES, Row};
use crate::load::RESERVED_SHARED_BYTES;
use crate::types::Type;

/// Decodes a move from `name` to the first operand. Clocks count the launch's steps.
pub fn read(d: &mut Decoder<'_, '_>, name: &str, ty: Type) -> Decoded {
    let to = d.destination(0, ty)?;
    let (stem, element) = name.split_once('.').unwrap_or((name, ""));
    let index = ["x", "y", "z"].iter().position(|it| *it == element);
    if let Some(run) = super::cluster::read(to, stem, index) {
        return Ok(run);
    }
    let coordinate = index.and_then(|axis| match stem {
        "%tid" => Some(Coordinate::Thread(axis as u8)),
        "%ntid" => Some(Coordinate::BlockSize(axis as u8)),
        "%ctaid" => Some(Coordinate::Block(axis as u8)),
        "%nctaid" => Some(Coordinate::GridSize(axis as u8)),
        _ => None,
    });
    if let Some(coordinate) = coordinate {
        d.note.given = Some(Given::Coordinate(coordinate));
        return Ok(vectorised(
            #[inline(always)]
            move |context| {
                let row = context.coordinate(coordinate);
                to.fill_any(context, |lane| row[lane].into());
                Flow::Next
            },
        ));
    }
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
    let workspace = d.linked.workspace;
    let shared = d.function.shared.used;
    match (stem, index) {
        ("%smid", _) => fixed(0),
        ("%nsmid", _) => fixed(1),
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
        _ => Err(format!("the software device lacks the register `{name}`")),
    }
}

/// About what an instruction takes on hardware, so that a kernel that waits on the clock waits as long.
const CYCLES_PER_STEP: u64 = 8;
