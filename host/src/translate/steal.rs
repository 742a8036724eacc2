//! Register stealing: translated code takes three registers from the program, for as long as that has no use for them.
//!
//! Saving and restoring a register around each call and return would chain them all through memory, at seven cycles
//! a link, and so would a budget that is kept there. Instead a register stays stolen until an instruction needs it,
//! and a block is translated for the registers that are stolen at its start. `docs/host.md` has the invariants.

use iced_x86::Register::{self, R10, R11, RCX};
use iced_x86::{Instruction, InstructionInfoOptions, Mnemonic, OpAccess};
use libc::user_regs_struct;

use super::block::Block;
use super::context::Context;
use crate::layout::{BUDGET, SPILL_SLOTS};

/// Holds the target of an indirect branch, or the program's own return address.
pub const SPARE: Register = R10;
/// While it is stolen it holds the budget, in place of [`BUDGET`].
pub const COUNTER: Register = R11;
/// Only `rcx` can be tested without a change of flags. Compilers use the other two last.
const STEALABLE: [Register; 3] = [RCX, SPARE, COUNTER];

/// A set of stealable registers. Of those that are stolen, the program's values are in [`SPILL_SLOTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Stolen(u8);

impl Stolen {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(0b111);

    /// Empty for a register that is never stolen.
    pub fn of(register: Register) -> Self {
        match STEALABLE.iter().position(|&it| it == register) {
            Some(place) => Self(1 << place),
            None => Self::NONE,
        }
    }

    pub fn has(self, register: Register) -> bool {
        self.among(Self::of(register)) != Self::NONE
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Each register with its spill slot.
    fn slots(self) -> impl Iterator<Item = (Register, u64)> {
        let slots = (SPILL_SLOTS..).step_by(size_of::<u64>());
        STEALABLE.into_iter().zip(slots).filter(move |&(register, _)| self.has(register))
    }

    /// Turns the program's registers into the real ones, for a thread that is about to run.
    pub fn take(self, context: &Context, registers: &mut user_regs_struct, budget: u64) {
        context.set(BUDGET, budget);
        for (register, slot) in self.slots() {
            context.set(slot, *value(registers, register));
            // Only the counter needs a value.
            *value(registers, register) = budget;
        }
    }

    /// The inverse of [`Stolen::take`]. What is left of the budget is then in [`BUDGET`].
    pub fn give_back(self, context: &Context, registers: &mut user_regs_struct) {
        if self.has(COUNTER) {
            context.set(BUDGET, *value(registers, COUNTER));
        }
        for (register, slot) in self.slots() {
            *value(registers, register) = context.get(slot);
        }
    }
}

fn value(registers: &mut user_regs_struct, register: Register) -> &mut u64 {
    match register {
        RCX => &mut registers.rcx,
        SPARE => &mut registers.r10,
        _ => &mut registers.r11,
    }
}

/// What an instruction does with the stealable registers.
#[derive(Clone, Copy)]
pub struct Uses {
    /// These must hold the program's values.
    pub needed: Stolen,
    /// These get new values, so their old ones need not come back.
    pub overwritten: Stolen,
}

impl Block<'_> {
    /// Emits code that spills those of `registers` which are not stolen yet. All but the counter keep their values too.
    pub(super) fn steal(&mut self, registers: Stolen) {
        for (register, slot) in registers.without(self.stolen).slots() {
            self.cache.hot.store(slot, register);
            if register == COUNTER {
                self.cache.hot.load(COUNTER, BUDGET);
            }
        }
        self.stolen = self.stolen.with(registers);
    }

    /// Emits code that gives `registers` the program's values.
    pub(super) fn restore(&mut self, registers: Stolen) {
        let missing = registers.among(self.stolen);
        if missing == Stolen::NONE {
            return;
        }
        for (register, slot) in missing.slots() {
            if register == COUNTER {
                self.cache.hot.store(BUDGET, COUNTER);
            }
            self.cache.hot.load(register, slot);
        }
        self.stolen = self.stolen.without(registers);
    }

    pub(super) fn uses(&mut self, instruction: &Instruction) -> Uses {
        use Mnemonic::{Lea, Mov, Movsx, Movsxd, Movzx, Pop, Xor};
        // Others may leave their destination as it is, as `bsf` does.
        let always_writes = matches!(instruction.mnemonic(), Mov | Movzx | Movsx | Movsxd | Lea | Pop | Xor);
        let mut uses = Uses { needed: Stolen::NONE, overwritten: Stolen::NONE };
        let info = self.cache.info.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
        for used in info.used_registers() {
            let register = used.register().full_register();
            // A write of 32 bits clears the rest.
            let is_replaced =
                always_writes && used.access() == OpAccess::Write && used.register().size() >= 4;
            // The counter is always restored, since that also saves the budget.
            if is_replaced && register != COUNTER {
                uses.overwritten = uses.overwritten.with(Stolen::of(register));
            } else {
                uses.needed = uses.needed.with(Stolen::of(register));
            }
        }
        uses
    }
}
