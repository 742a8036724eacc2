//! Reduces a function's body to an *outline*, which is all that linking must know of it.
//!
//! A library has thousands of kernels, of which a program runs a few. So a body is parsed in full only when it is
//! needed.

use super::{Function, Instruction, Operand, Statement};

/// The special register through which a cooperative launch finds its workspace.
const WORKSPACE_REGISTER: &str = "%envreg1";

/// Counts a body's instructions for [`Function::length`], with the implied `ret` if lanes can run past the end.
pub fn length(body: &[Statement<'_>]) -> u32 {
    let instructions = body.iter().filter(|it| matches!(it, Statement::Instruction(_))).count();
    let mut last_labels = Vec::new();
    let mut has_ended = false;
    for statement in body.iter().rev() {
        match statement {
            Statement::Label(name) => last_labels.push(*name),
            Statement::Instruction(it) => {
                has_ended =
                    it.guard.is_none() && matches!(it.opcode, "ret" | "ret.uni" | "exit" | "bra" | "bra.uni");
                break;
            }
            _ => {}
        }
    }
    let reaches_end = |statement: &Statement<'_>| match statement {
        Statement::Instruction(it) => {
            matches!(it.operands[..], [Operand::Name(name, _)] if last_labels.contains(&name))
        }
        Statement::BranchTargets(_, labels) => labels.iter().any(|label| last_labels.contains(label)),
        _ => false,
    };
    instructions as u32 + u32::from(!has_ended || body.iter().any(reaches_end))
}

impl<'a> Instruction<'a> {
    /// Its operands that are names, and the names that its addresses begin with.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Name(name, _) => Some(*name),
            Operand::Address(parts) if let Some(Operand::Name(name, _)) = parts.first() => Some(*name),
            _ => None,
        })
    }
}

/// Whether a statement declares something, or may name something outside its function.
pub fn concerns_linking(statement: &Statement<'_>) -> bool {
    match statement {
        Statement::Open | Statement::Close | Statement::Declare(_) => true,
        Statement::Label(_) | Statement::BranchTargets(..) | Statement::Location(_) => false,
        Statement::Instruction(it) if it.opcode.starts_with("bra") => false,
        Statement::Instruction(it) => {
            it.opcode.starts_with("call")
                || it.names().any(|name| !name.starts_with('%') || name == WORKSPACE_REGISTER)
        }
    }
}

impl<'a> Function<'a> {
    pub fn with_body(&self, body: Vec<Statement<'a>>) -> Function<'a> {
        Function {
            results: self.results.clone(),
            parameters: self.parameters.clone(),
            demands: self.demands.clone(),
            body: Some(body),
            ..*self
        }
    }
}
