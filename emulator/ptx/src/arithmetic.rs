//! Finds the floating-point formats and the atomics of a kernel, and of the functions that it names.

use std::collections::{HashMap, HashSet};

use rewarp_api::arithmetic::{Arithmetic, FloatFormat};

use crate::module::PtxModule;
use crate::syntax::{Instruction, Operand, Statement, parse_body};

/// These move a float's bits without computing.
const MOVES: [&str; 4] = ["ld", "st", "mov", "selp"];

pub fn of(module: &PtxModule, kernel: &str) -> Arithmetic {
    let definitions = module.linked().definitions.iter();
    let mut unseen: HashMap<_, _> = definitions.map(|it| (it.syntax.name, it.syntax.body_start)).collect();
    let mut bodies = Vec::from_iter(unseen.remove(kernel));
    let mut arithmetic = Arithmetic::default();
    while let Some(start) = bodies.pop() {
        // A body that cannot be parsed is refused when it is launched.
        let statements = parse_body(module.text(), start).unwrap_or_default();
        let mut instructions = Vec::new();
        for statement in &statements {
            if let Statement::Instruction(instruction) = statement {
                instructions.push(instruction);
            }
        }
        let used = names_used(&instructions);
        bodies.extend(used.iter().filter_map(|name| unseen.remove(name)));
        for instruction in instructions {
            add(&mut arithmetic, instruction, &used);
        }
    }
    arithmetic
}

fn add(arithmetic: &mut Arithmetic, instruction: &Instruction<'_>, used: &HashSet<&str>) {
    let mut parts = instruction.opcode.split('.');
    let operation = parts.next().unwrap_or_default();
    if MOVES.contains(&operation) {
        return;
    }
    let formats: Vec<_> = parts.filter_map(FloatFormat::named).collect();
    if matches!(operation, "atom" | "red") {
        let is_used =
            matches!(instruction.operands.first(), Some(Operand::Name(name, _)) if used.contains(name));
        arithmetic.depends_on_order |= is_used || !formats.is_empty();
    }
    arithmetic.formats.extend(formats);
}

/// The names in all operands, except the destination of each `atom`. So an atomic's result is among them only if
/// it is named elsewhere too.
fn names_used<'a>(instructions: &[&Instruction<'a>]) -> HashSet<&'a str> {
    let mut operands = Vec::new();
    for instruction in instructions {
        let results = usize::from(instruction.opcode.starts_with("atom."));
        operands.extend(instruction.operands.iter().skip(results));
    }
    let mut names = HashSet::new();
    while let Some(operand) = operands.pop() {
        match operand {
            Operand::Name(name, _) | Operand::Not(name) | Operand::Negated(name) => _ = names.insert(*name),
            Operand::Address(inner)
            | Operand::Vector(inner)
            | Operand::List(inner)
            | Operand::Pair(inner) => {
                operands.extend(inner);
            }
            Operand::Number(_) => {}
        }
    }
    names
}
