//! Describes the common instructions as formulas, which the software device compiles where code is hot.
//!
//! This is only for speed. An instruction that has no formula is interpreted, and a formula must give exactly the
//! interpreter's result.

mod memory;
mod scalar;
mod usage;
mod vector;

use rewarp_simt::Operation::Or;
use rewarp_simt::{Flow, Formula, TRUE, Wide, Word};

use super::control::BARRIER;
use super::{Placed, host};
use crate::decode::Operand;
use crate::registers::{EXEC, SCC, VCC, constant};
use crate::table::memory::{Kind, Transfer};
use crate::table::scalar::{Condition, Control};
use crate::table::{Action, Type};

impl Placed<'_> {
    /// Adds the instruction to the formula, if it has one of the forms here.
    pub fn describe(&self, f: &mut Formula) -> Option<()> {
        if host::heap_call(self.module, self.pc).is_some() || self.unmasks_absent_lanes() {
            return None;
        }
        match &self.it.spec.action {
            Action::Control(Control::Nothing(_) | Control::Wait) if self.has_valid_operands() => Some(()),
            Action::Control(Control::Message) if self.releases_registers() => Some(()),
            Action::Control(Control::End) => f.end(Flow::Exit),
            Action::Control(Control::Barrier) => f.end(BARRIER),
            Action::Control(Control::Branch(condition)) => self.describe_branch(f, *condition),
            Action::Scalar(_) => self.describe_scalar(f),
            Action::ScalarLoad(words) => self.describe_scalar_load(f, (*words).into()),
            Action::Vector(form, kernel) => self.describe_vector(f, *form, kernel),
            Action::Memory(Transfer { kind: Kind::Fence, .. }) if !f.is_observed() => Some(()),
            Action::Memory(transfer) => self.describe_access(f, *transfer),
            _ => None,
        }
    }

    fn has_valid_operands(&self) -> bool {
        self.integer(self.it.sources[0]).is_ok()
    }

    fn describe_branch(&self, f: &mut Formula, condition: Condition) -> Option<()> {
        let test = match condition {
            Condition::Always => None,
            Condition::Scc(set) => Some(([f.row(SCC as u32), f.constant(0)], set)),
            Condition::Vcc(any) => Some((self.mask_bits(f, VCC as u32), any)),
            Condition::Exec(any) => Some((self.mask_bits(f, EXEC as u32), any)),
        };
        if let Some(([low, high], if_any)) = test {
            let either = f.apply(Or, low, high);
            let has_any = f.nonzero(either);
            let is_taken = if if_any { has_any } else { f.not(has_any) };
            f.narrow_to(is_taken);
        }
        let target = self.module.known_target(self.pc)?;
        if condition == Condition::Exec(false) {
            let bits = self.mask_bits(f, EXEC as u32);
            let exec = f.spread(bits);
            f.jump_unless(target, exec);
        } else {
            f.jump(target);
        }
        Some(())
    }

    fn first_row(&self, operand: Operand) -> Option<u32> {
        Some(self.layout.row(operand)? as u32)
    }

    /// An operand's words. Those that it lacks are 0.
    fn value(&self, f: &mut Formula, operand: Operand, ty: Type) -> Option<Wide> {
        if let Some(bits) = constant(operand.code, self.it.literal, ty) {
            return Some(f.wide_constant(bits));
        }
        if !operand.exists() {
            return Some(f.wide_constant(0));
        }
        let row = self.first_row(operand)?;
        let high = if operand.words > 1 { f.row(row + 1) } else { f.constant(0) };
        Some([f.row(row), high])
    }

    fn integer_value(&self, f: &mut Formula, operand: Operand) -> Option<Wide> {
        self.value(f, operand, if operand.words == 2 { Type::B64 } else { Type::B32 })
    }

    /// Like [`Placed::integer_value`], for an operand that must be the same in all lanes.
    fn scalar_value(&self, f: &mut Formula, operand: Operand) -> Option<Wide> {
        let is_vector = self.layout.row(operand).is_some_and(|row| row >= self.layout.vector_row());
        if is_vector { None } else { self.integer_value(f, operand) }
    }

    /// The words of the mask that begins at `row`.
    fn mask_bits(&self, f: &mut Formula, row: u32) -> Wide {
        [f.row(row), if self.it.table.mask_words() == 2 { f.row(row + 1) } else { f.constant(0) }]
    }

    /// Leaves the instruction to the lanes of `exec`, and returns their mask.
    fn narrow_to_exec(&self, f: &mut Formula) -> Word {
        let bits = self.mask_bits(f, EXEC as u32);
        let exec = f.spread(bits);
        f.narrow_to(exec);
        exec
    }

    /// Sets the scalar registers from `row` on, as many as `words`. If all lanes were executing, they are guessed to
    /// go on doing so.
    fn set_scalars(&self, f: &mut Formula, row: u32, mut value: Wide, words: u8) {
        if row == EXEC as u32 && words == self.it.table.mask_words() {
            let bits = self.mask_bits(f, row);
            let exec = f.spread(bits);
            if f.as_constant(exec).is_some() {
                for word in &mut value[..words.into()] {
                    *word = f.guess_constant(*word, TRUE);
                }
            }
        }
        (row..row + u32::from(words)).zip(value).for_each(|(row, word)| f.set(row, word));
    }
}
