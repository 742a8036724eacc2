//! Formats instructions as LLVM's disassembler does.
//!
//! A debugger shows this text. Tests compare it with that of `llvm-objdump`, which checks the decoder too.

mod control;
mod memory;
mod vector;

use std::fmt;

use super::{Dpp, Encoding, Instruction, Operand, code};
use crate::table::{Action, Family, Form, Lane};

/// The operands, and what follows them.
#[derive(Default)]
struct Parts {
    operands: Vec<String>,
    options: Vec<String>,
}

impl Parts {
    fn option(&mut self, wanted: bool, text: impl ToString) {
        if wanted {
            self.options.push(text.to_string());
        }
    }
}

/// The four lanes that a byte names.
fn quad(pattern: i32) -> String {
    [0, 2, 4, 6].map(|at| (pattern >> at & 3).to_string()).join(",")
}

fn offset(value: i32) -> String {
    format!("{}{:#x}", if value < 0 { "-" } else { "" }, value.unsigned_abs())
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.encoding, self.other_half()) {
            (Encoding::Dual(dual), Some(other)) if dual.is_y => {
                write!(f, "{} :: {}", other.text(), self.text())
            }
            (_, Some(other)) => write!(f, "{} :: {}", self.text(), other.text()),
            (_, None) => f.write_str(&self.text()),
        }
    }
}

impl Instruction {
    /// Whether its name must say which encoding it has.
    fn has_two_encodings(&self) -> bool {
        match self.spec.action {
            Action::Vector(Form::Literal(_) | Form::Accumulators { .. }, _) => false,
            Action::Vector(form, _) if self.table.is_rdna() => {
                form != Form::PackedAccumulate && !self.spec.mnemonic.starts_with("v_dot2acc")
            }
            Action::Vector(..) | Action::Lane(Lane::Relative { .. }) => true,
            _ => false,
        }
    }

    fn full_name(&self) -> String {
        let name = &self.spec.mnemonic;
        match self.encoding {
            Encoding::Short if self.has_two_encodings() => format!("{name}_e32"),
            Encoding::Long(true) if self.has_two_encodings() || !self.table.is_rdna() => {
                format!("{name}_e64")
            }
            Encoding::Sdwa(_) => format!("{name}_sdwa"),
            Encoding::Dpp(Dpp { is_long: true, .. }) => format!("{name}_e64_dpp"),
            Encoding::Dpp(_) if self.table.is_rdna() && !self.results[0].exists() => name.clone(),
            Encoding::Dpp(_) => format!("{name}_dpp"),
            Encoding::Dual(_) => name.replacen("v_", "v_dual_", 1),
            Encoding::Shared => format!("ds_{name}"),
            Encoding::Flat => format!("flat_{name}"),
            Encoding::Scratch => format!("scratch_{name}"),
            Encoding::Global => format!("global_{name}"),
            Encoding::Buffer { .. } => format!("buffer_{name}"),
            _ => name.clone(),
        }
    }

    fn text(&self) -> String {
        let mut parts = Parts::default();
        match &self.spec.action {
            Action::Vector(form, kernel) => self.describe_vector(*form, kernel, &mut parts),
            Action::Memory(transfer) => self.describe_memory(Some(transfer), &mut parts),
            Action::Image(_) => self.describe_memory(None, &mut parts),
            _ => self.describe_other(&mut parts),
        }
        let mut words = vec![self.full_name()];
        if !parts.operands.is_empty() {
            words.push(parts.operands.join(", "));
        }
        words.extend(parts.options);
        words.join(" ")
    }

    fn operand(&self, operand: Operand) -> String {
        if operand.code == code::LITERAL { format!("{:#x}", self.literal) } else { operand.to_string() }
    }

    fn describe_other(&self, parts: &mut Parts) {
        let all = self.results.iter().chain(&self.sources).filter(|it| it.exists());
        parts.operands = all.map(|&it| self.operand(it)).collect();
        match self.spec.action {
            Action::Scalar(_) if self.encoding == Encoding::Scalar(Family::Sopk) => {
                parts.operands.dedup();
                parts.operands.push(format!("{:#x}", self.immediate as u16));
            }
            Action::ScalarLoad(_) => self.describe_scalar_load(parts),
            Action::Matrix(matrix) => self.describe_matrix(matrix, parts),
            Action::Lane(lane) => self.describe_lane(lane, parts),
            Action::Control(control) => self.describe_control(control, parts),
            _ => {}
        }
    }

    fn describe_scalar_load(&self, parts: &mut Parts) {
        if self.sources[1].exists() {
            parts.option(self.immediate != 0, format!("offset:{}", offset(self.immediate)));
        } else if self.table.is_rdna() && self.immediate == 0 {
            parts.operands.push("null".into());
        } else {
            parts.operands.push(offset(self.immediate));
        }
        parts.option(self.modifiers.glc, "glc");
        parts.option(self.modifiers.scc, "dlc");
    }
}
