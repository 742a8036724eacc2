//! The barrier of a whole grid, for cooperative launches.
//!
//! On gfx942 and gfx1100 the device library counts blocks in a structure that a hidden argument points at. On gfx90a it
//! uses the instruction `ds_gws_barrier`, which here counts in the same word of that structure: arrivals in the low
//! half, and rounds in the high half.

use std::mem::offset_of;

use rewarp_api::DeviceMemory;
use rewarp_api::isa::{IsaError, Launch, Variable};
use rewarp_schema::DeviceAddr;
use rewarp_simt::{Addresses, Flow, first};

use super::{Compiled, Placed};
use crate::abi::GridSyncInfo;
use crate::load::Place;
use crate::load::metadata::Described;
use crate::module::Amdgpu;
use crate::registers::{EXEC, ROUND, pair, splat};

const COUNTER: u64 = offset_of!(GridSyncInfo, sgs) as u64;
const BLOCKS: u64 = offset_of!(GridSyncInfo, num_wg) as u64;
const BYTES: u64 = size_of::<GridSyncInfo>() as u64;
/// The counter's low half.
const ARRIVALS: u32 = 0xffff;
/// The upper half of the first word of `ds_gws_barrier`.
const GWS_BARRIER: u32 = 0xd93b;

/// Whether a kernel may use the device library's barrier. An unoptimised kernel lists every hidden argument, used or
/// not, so for such a kernel only the presence of the library's function tells.
fn may_synchronize(module: &Amdgpu, kernel: &Described) -> bool {
    let has = |kind| kernel.arguments.iter().any(|argument| argument.kind == kind);
    has("hidden_multigrid_sync_arg") && !has("hidden_default_queue") && !module.table.is_gfx90a()
        || module.code.functions.iter().any(|function| function.name == "__ockl_grid_sync")
}

/// Allocates the barrier's structure, if the module may use it.
pub fn place(module: &mut Amdgpu, place: Place<'_>) -> Result<(), IsaError> {
    // A literal that looks like the instruction only costs an unused variable.
    let has_instruction =
        module.text.bytes.as_chunks().0.iter().any(|&word| u32::from_le_bytes(word) >> 16 == GWS_BARRIER);
    if has_instruction || module.entries.iter().any(|entry| may_synchronize(module, &entry.described)) {
        let name = "<grid barrier>".into();
        module.barrier = place(&Variable { name, size: BYTES, align: 8, constant: false, inside: None })?.0;
    }
    Ok(())
}

/// Tells the device library how many blocks there are.
pub fn prepare(module: &Amdgpu, kernel: &Described, launch: &Launch, memory: &mut DeviceMemory) {
    if !module.table.is_gfx90a() && may_synchronize(module, kernel) {
        // Where the variable is missing, the kernel faults at it.
        let _ =
            memory.write(DeviceAddr(module.barrier + BLOCKS), &(launch.grid.count() as u32).to_le_bytes());
    }
}

impl Placed<'_> {
    /// Compiles `ds_gws_barrier`, whose operand is the number of other waves. A wave repeats it until the round is
    /// over.
    pub(super) fn grid_barrier(&self) -> Compiled {
        let others = self.row(self.it.sources[0])?;
        let pc = self.pc;
        let counter = self.module.barrier + COUNTER;
        Ok(Box::new(move |context| {
            let lane = first(pair(context.registers, EXEC) | 1 << 63);
            let others = context.registers[others][lane];
            let awaited = context.registers[ROUND][0];
            let mut round = 0;
            let wave = std::mem::replace(&mut context.lanes, 1 << lane);
            let counted = context.update(&Addresses::from_fn(|_| counter), 4, |_, old| {
                let old = old as u32;
                // This names the present round, and is never 0.
                let present = old | ARRIVALS;
                let is_arriving = awaited == 0;
                let is_last = is_arriving && old & ARRIVALS == others;
                let is_over = is_last || !is_arriving && awaited != present;
                round = if is_over { 0 } else { present };
                // The last arrival carries into the next round.
                let counted = if is_last { present } else { old };
                counted.wrapping_add(is_arriving.into()).into()
            });
            if let Err(fault) = counted {
                return fault;
            }
            context.registers[ROUND] = splat(round);
            if round == 0 {
                return Flow::Next;
            }
            context.poll(true);
            context.lanes = wave;
            Flow::Jump(pc)
        }))
    }
}
