//! Executes the instructions that control a wave: branches, calls, barriers, messages and its hardware registers.

use rewarp_api::disguise::instruction_address;
use rewarp_api::isa::FaultKind;
use rewarp_schema::CodeAddr;
use rewarp_simt::{Flow, Pc, Successors, window};

use super::vector::INDEXED;
use super::{Compiled, Context, Placed, fail, host};
use crate::module::Amdgpu;
use crate::registers::{
    EXEC, M0, MODE, SCALARS, SCC, VCC, pair, scalar_words, set_pair, set_scalar_words, splat,
};
use crate::table::scalar::{Condition, Control};

/// What `s_barrier` asks for.
pub(super) const BARRIER: Flow = Flow::Barrier { id: 0, warps: 0, wait: true, votes: false };
/// The clock cycles that one step counts as.
const CYCLES_PER_STEP: u64 = 8;
/// The message of `s_sendmsg` that interrupts the host.
const INTERRUPT: u32 = 1;
/// The operand of `s_trap` that only stops a debugger.
const DEBUG_TRAP: u32 = 3;
/// RDNA's message that gives up the vector registers, just before the wave ends.
const RELEASE_REGISTERS: u32 = 3;
/// RDNA's message that asks for the time.
const GET_TIME: u32 = 131;
/// The ids of hardware registers. Those from `STATUS` to `IB_STS`, and `XCC_ID`, read as 0 here.
const HW_MODE: u32 = 1;
const HW_STATUS: u32 = 2;
const HW_IB_STS: u32 = 7;
const HW_SH_MEM_BASES: u32 = 15;
const HW_XCC_ID: u32 = 20;
/// RDNA's. The first two read as 0 too, and the last is a clock of 20 bits.
const HW_ID1: u32 = 23;
const HW_ID2: u32 = 24;
const HW_SHADER_CYCLES: u32 = 29;

/// The instruction at an address, if a function begins there.
fn entry(entries: &[Pc], base: CodeAddr, address: u64) -> Option<Pc> {
    let index = entries.binary_search_by_key(&address, |&pc| instruction_address(base, pc).0).ok()?;
    Some(entries[index])
}

impl Amdgpu {
    /// Where the branch at `pc` goes when taken, if that was found when the module was loaded.
    pub(super) fn known_target(&self, pc: Pc) -> Option<Pc> {
        match &self.code.sites[pc as usize].successors {
            Successors::Listed(targets) => targets.first().copied(),
            _ => None,
        }
    }
}

impl Placed<'_> {
    /// Whether a message is the one that changes nothing here.
    pub(super) fn releases_registers(&self) -> bool {
        self.it.table.is_rdna() && u32::from(self.it.immediate as u16) == RELEASE_REGISTERS
    }

    /// Makes the closure that executes this instruction. Code outside the closures runs only here, and not at each
    /// step. An error names what is unsupported.
    pub(super) fn control(&self, control: Control) -> Compiled {
        let module = self.module;
        let constant = u32::from(self.it.immediate as u16);
        let result_row = self.row(self.it.results[0])?;
        let source = self.integer(self.it.sources[0])?;
        let base = module.code.base;
        let is_rdna = module.table.is_rdna();
        let mask_words = module.table.mask_words();
        let entries = module.starts.clone();
        // For `s_getreg` and `s_setreg`, the constant names a bit field of a hardware register. Bits 0 to 5 are the
        // register's id, 6 to 10 the field's offset, and 11 to 15 its width less one.
        let id = constant % 64;
        let field_offset = constant >> 6 & 31;
        let field_mask = u32::MAX >> (31 - (constant >> 11));
        Ok(match control {
            Control::Nothing(_) | Control::Wait => Box::new(|_| Flow::Next),
            Control::Refused(_) => return Err("this instruction".into()),
            Control::End => Box::new(|_| Flow::Exit),
            Control::Barrier => Box::new(|_| BARRIER),
            Control::Sleep => step(|context| context.poll(true)),
            Control::Clock => step(move |context| {
                context.depend_on_order();
                set_pair(context.registers, result_row, CYCLES_PER_STEP * context.step.0);
            }),
            Control::Branch(condition) => {
                let target = module.known_target(self.pc).ok_or("a branch out of its function")?;
                Box::new(move |context| {
                    let is_taken = match condition {
                        Condition::Always => true,
                        Condition::Scc(set) => (context.registers[SCC][0] != 0) == set,
                        Condition::Vcc(any) => (scalar_words(context.registers, VCC, mask_words) != 0) == any,
                        Condition::Exec(any) => (pair(context.registers, EXEC) != 0) == any,
                    };
                    if is_taken { Flow::Jump(target) } else { Flow::Next }
                })
            }
            // Code adds a distance in its file to this value. Loading has chosen it so that the sum is the
            // target's address here.
            Control::GetPc => {
                let value = *module.distances.get(&self.pc).ok_or("this use of the program counter")?;
                step(move |context| set_pair(context.registers, result_row, value))
            }
            // A long branch or a tail call, whose target is known.
            Control::SetPc if let Some(target) = module.known_target(self.pc) => {
                Box::new(move |_| Flow::Jump(target))
            }
            // Otherwise a jump to the start of a function is a tail call, and any other is a return.
            Control::SetPc => Box::new(move |context| {
                entry(&entries, base, source.lane(context.registers, true, 0))
                    .map_or(Flow::Return, Flow::Jump)
            }),
            Control::SwapPc => {
                let next = module.code.address(self.pc + 1).0;
                Box::new(move |context| {
                    let address = source.lane(context.registers, true, 0);
                    let Some(target) = entry(&entries, base, address) else {
                        return fail(
                            context,
                            FaultKind::IllegalAddress,
                            format!("a call goes to {address:#x}, where no function begins"),
                        );
                    };
                    set_pair(context.registers, result_row, next);
                    *context.targets = splat(target);
                    Flow::Call
                })
            }
            Control::Message if constant == INTERRUPT => host::serve(module.services.start),
            Control::Message if self.releases_registers() => Box::new(|_| Flow::Next),
            Control::Question { words } if constant & 0xff == GET_TIME => step(move |context| {
                context.depend_on_order();
                set_scalar_words(context.registers, result_row, words, CYCLES_PER_STEP * context.step.0);
            }),
            Control::Message | Control::Question { .. } => return Err("this message".into()),
            Control::SetMode { lowest_bit } => step(move |context| {
                let others = context.registers[MODE][0] & !(0xf << lowest_bit);
                context.registers[MODE] = splat(others | (constant & 0xf) << lowest_bit);
            }),
            Control::GetRegister if is_rdna && id == HW_SHADER_CYCLES => step(move |context| {
                context.depend_on_order();
                let cycles = (CYCLES_PER_STEP * context.step.0) as u32 % (1 << 20);
                context.registers[result_row] = splat(cycles >> field_offset & field_mask);
            }),
            Control::Trap if constant == DEBUG_TRAP => Box::new(|_| Flow::Next),
            Control::Trap => Box::new(host::trap),
            Control::GetRegister => {
                // The top 16 bits of each aperture: shared memory's in the high half, local memory's in the low.
                let apertures = (window::SHARED_APERTURE >> 32 | window::LOCAL_APERTURE >> 48) as u32;
                // Only `mode` can change, so it is read at each step.
                let fixed = match id {
                    HW_MODE => None,
                    HW_SH_MEM_BASES => Some(apertures),
                    HW_STATUS..=HW_IB_STS | HW_XCC_ID => Some(0),
                    HW_ID1 | HW_ID2 if is_rdna => Some(0),
                    _ => return Err("this hardware register".into()),
                };
                step(move |context| {
                    context.registers[result_row] =
                        splat(fixed.unwrap_or(context.registers[MODE][0]) >> field_offset & field_mask);
                })
            }
            Control::SetRegister { .. } if id == HW_MODE => step(move |context| {
                let rows = &mut *context.registers;
                rows[MODE] = splat(
                    rows[MODE][0] & !(field_mask << field_offset)
                        | (source.row(rows)[0] & field_mask) << field_offset,
                );
            }),
            Control::SetRegister { .. } => return Err("this hardware register".into()),
            // `s_movrels` and `s_movreld`: `m0` is added to the source's or the result's register number. A move past
            // the wave's scalar registers does nothing.
            Control::Relative { words, writes } => {
                let from = self.row(self.it.sources[0])?;
                let end = SCALARS + usize::from(self.layout.scalars);
                step(move |context| {
                    let distance = context.registers[M0][0] as usize;
                    let words = usize::from(words);
                    let (to, from) =
                        if writes { (result_row + distance, from) } else { (result_row, from + distance) };
                    if to.max(from) + words <= end {
                        context.registers.copy_within(from..from + words, to);
                    }
                })
            }
            // `s_set_gpr_idx_on`: the low byte of `m0` gets the index, from the source. Bits 12 to 15 get the choice
            // of operands to index, from bits 8 to 11 of the constant. See `INDEXED`.
            Control::IndexOn => step(move |context| {
                let rows = &mut *context.registers;
                let indexed_operands = constant >> 8 << 12;
                rows[M0] =
                    splat(rows[M0][0] & !0xf0ff | indexed_operands & 0xf000 | source.row(rows)[0] & 0xff);
                rows[MODE] = splat(rows[MODE][0] | INDEXED);
            }),
            Control::IndexOff => {
                step(|context| context.registers[MODE] = splat(context.registers[MODE][0] & !INDEXED))
            }
        })
    }
}

/// An instruction that makes `change`, and goes on to the next.
fn step(change: impl Fn(&mut Context<'_>) + Send + Sync + 'static) -> super::Run {
    Box::new(move |context| {
        change(context);
        Flow::Next
    })
}
