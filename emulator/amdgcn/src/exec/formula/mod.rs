//! Describes the common arithmetic instructions as formulas, which the software device compiles where code is hot.
//!
//! This is only for speed. An instruction that has no formula is interpreted, and a formula must give exactly the
//! interpreter's result.

mod scalar;
mod vector;

use rewarp_simt::{Formula, Wide, Word};

use super::{Placed, host};
use crate::decode::Operand;
use crate::registers::{EXEC, constant};
use crate::table::scalar::Control;
use crate::table::{Action, Type};

impl Placed<'_> {
    /// Adds the instruction to the formula, if it has one of the forms here. If not, it sets nothing.
    pub fn describe(&self, f: &mut Formula) -> Option<()> {
        if host::heap_call(self.module, self.pc).is_some() || self.unmasks_absent_lanes() {
            return None;
        }
        f.for_wave(EXEC as u32, self.it.table.mask_words().into());
        match &self.it.spec.action {
            Action::Control(Control::Nothing(_) | Control::Wait) => Some(()),
            Action::Scalar(_) => self.describe_logic(f).or_else(|| self.describe_scalar(f)),
            Action::ScalarLoad(words) => self.describe_arguments(f, (*words).into()),
            Action::Vector(form, kernel) => self.describe_vector(f, *form, kernel),
            _ => None,
        }
    }

    fn first_row(&self, operand: Operand) -> Option<u32> {
        Some(self.layout.row(operand)? as u32)
    }

    /// An operand's words. Those that it lacks are 0.
    fn value(&self, f: &mut Formula, operand: Operand, ty: Type) -> Option<Wide> {
        if let Some(bits) = constant(operand.code, self.it.literal, ty) {
            return Some([bits as u32, (bits >> 32) as u32].map(|word| f.constant(word)));
        }
        if !operand.exists() {
            return Some([f.constant(0); 2]);
        }
        let row = self.first_row(operand)?;
        let high = if operand.words > 1 { f.register(row + 1)? } else { f.constant(0) };
        Some([f.register(row)?, high])
    }

    fn mask(&self, f: &mut Formula, operand: Operand) -> Option<Word> {
        match constant(operand.code, self.it.literal, Type::B64) {
            Some(bits @ (0 | u64::MAX)) => Some(f.constant(bits as u32)),
            Some(_) => None,
            None => f.mask(self.first_row(operand)?),
        }
    }
}
