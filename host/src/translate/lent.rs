//! The three registers that translated code borrows from the program, for as long as that has no use for them.
//!
//! Saving and restoring a register around each call and return would chain them all through memory, at seven cycles
//! a link, and so would a budget that is kept there. Instead a register stays lent until an instruction needs it,
//! and a block is translated for the registers that are lent at its start.

use iced_x86::Register::{self, R10, R11, RCX};
use iced_x86::{Instruction, InstructionInfoOptions, Mnemonic, OpAccess};
use libc::user_regs_struct;

use super::block::Block;
use super::layout::{BUDGET, HOMES};
use crate::context::Context;

/// Holds the target of an indirect branch, or the program's own return address.
pub const SPARE: Register = R10;
/// While it is lent it holds the budget, in place of [`BUDGET`].
pub const COUNTER: Register = R11;
/// Only `rcx` can be tested without a change of flags. Compilers use the other two last.
const LENDABLE: [Register; 3] = [RCX, SPARE, COUNTER];

/// The registers whose values for the program are in [`HOMES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Lent(u8);

impl Lent {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(0b111);

    pub fn of(register: Register) -> Self {
        Self(LENDABLE.iter().position(|&it| it == register).map_or(0, |place| 1 << place))
    }

    pub fn has(self, register: Register) -> bool {
        self.0 & Self::of(register).0 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Each register with its home.
    fn homes(self) -> impl Iterator<Item = (Register, u64)> {
        LENDABLE.into_iter().zip((HOMES..).step_by(8)).filter(move |&(register, _)| self.has(register))
    }

    /// Turns the program's registers into the real ones, for a thread that is about to run.
    pub fn take(self, context: &Context, registers: &mut user_regs_struct, budget: u64) {
        context.set(BUDGET, budget);
        for (register, home) in self.homes() {
            context.set(home, std::mem::replace(value(registers, register), budget));
        }
    }

    /// The inverse of [`Lent::take`]. What is left of the budget is then in [`BUDGET`].
    pub fn give_back(self, context: &Context, registers: &mut user_regs_struct) {
        if self.has(COUNTER) {
            context.set(BUDGET, registers.r11);
        }
        self.homes().for_each(|(register, home)| *value(registers, register) = context.get(home));
    }
}

fn value(registers: &mut user_regs_struct, register: Register) -> &mut u64 {
    match register {
        RCX => &mut registers.rcx,
        SPARE => &mut registers.r10,
        _ => &mut registers.r11,
    }
}

/// What an instruction does with the lendable registers.
#[derive(Clone, Copy)]
pub struct Uses {
    /// These must hold the program's values.
    pub needed: Lent,
    pub overwritten: Lent,
}

impl Block<'_> {
    /// All but the counter keep their values too.
    pub(super) fn lend(&mut self, registers: Lent) {
        for (register, home) in registers.without(self.lent).homes() {
            self.cache.hot.store(home, register);
            if register == COUNTER {
                self.cache.hot.load(COUNTER, BUDGET);
            }
        }
        self.lent = self.lent.with(registers);
    }

    pub(super) fn reclaim(&mut self, registers: Lent) {
        if registers.0 & self.lent.0 == 0 {
            return;
        }
        for (register, home) in Lent(registers.0 & self.lent.0).homes() {
            if register == COUNTER {
                self.cache.hot.store(BUDGET, COUNTER);
            }
            self.cache.hot.load(register, home);
        }
        self.lent = self.lent.without(registers);
    }

    pub(super) fn uses(&mut self, instruction: &Instruction) -> Uses {
        use Mnemonic::{Lea, Mov, Movsx, Movsxd, Movzx, Pop, Xor};
        // Others may leave their destination as it is, as `bsf` does.
        let always_writes = matches!(instruction.mnemonic(), Mov | Movzx | Movsx | Movsxd | Lea | Pop | Xor);
        let mut uses = Uses { needed: Lent::NONE, overwritten: Lent::NONE };
        let info = self.cache.info.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
        for used in info.used_registers() {
            let register = used.register().full_register();
            let whole = always_writes && used.access() == OpAccess::Write && used.register().size() >= 4;
            let set = if whole && register != COUNTER { &mut uses.overwritten } else { &mut uses.needed };
            *set = set.with(Lent::of(register));
        }
        uses
    }
}
