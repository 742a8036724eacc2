//! The source line of each instruction, and the calls that were inlined to make it.

use std::collections::HashMap;
use std::sync::Arc;

use rewarp_api::isa::SourceLine;
use rewarp_simt::Pc;

use super::Definition;
use crate::syntax::{Instruction, Location, Number, Operand, Point, Statement, Unit};

/// A call that the compiler has inlined.
#[derive(Clone, Debug)]
pub struct Inlined {
    /// The linkage name of the function called.
    pub name: String,
    pub call: Point,
    /// The inlined call that this one was made in.
    pub parent: Option<usize>,
}

/// Files are numbered across all units, from 1. Line 0 stands for no line.
#[derive(Default)]
pub struct Lines {
    pub files: Vec<Arc<str>>,
    numbers: HashMap<(usize, u32), u32>,
    /// Each instruction's place in the source, with the index in `inlined` of the call that it belongs to.
    pub points: Vec<(Point, Option<usize>)>,
    pub inlined: Vec<Inlined>,
}

impl Lines {
    pub fn line(&self, pc: Pc) -> Option<SourceLine> {
        self.source(self.points.get(pc as usize)?.0)
    }

    pub fn source(&self, point: Point) -> Option<SourceLine> {
        let file = self.files.get(point.file.checked_sub(1)? as usize)?.clone();
        if point.line == 0 { None } else { Some(SourceLine { file, line: point.line }) }
    }

    /// The module's number for a file that a unit has numbered, or 0 if there is no such file.
    pub fn file(&self, unit: usize, number: u32) -> u32 {
        self.numbers.get(&(unit, number)).copied().unwrap_or(0)
    }

    /// Appends the lines of the next function.
    pub fn add(&mut self, unit: &Unit<'_>, function: &Definition<'_>) {
        if unit.files.first().is_some_and(|(number, _)| self.file(function.unit, *number) == 0) {
            for (number, path) in &unit.files {
                self.files.push(path.as_str().into());
                self.numbers.insert((function.unit, *number), self.files.len() as u32);
            }
        }
        // `inlined_at` names the latest `.loc` with that point, which may itself be inlined.
        let mut latest = HashMap::new();
        let mut known = HashMap::new();
        let mut current = (Point::default(), None);
        let mut follows_branch = false;
        let mut refusals = Vec::new();
        for statement in function.body() {
            match *statement {
                Statement::Location(Location { point, inlined }) => {
                    let renumber =
                        |point: Point| Point { file: self.file(function.unit, point.file), ..point };
                    let point = renumber(point);
                    let inlined = inlined.map(|(label, offset, call)| (label, offset, renumber(call)));
                    let instance = inlined.map(|(label, offset, call)| {
                        let parent = latest.get(&call).copied().flatten();
                        *known.entry((label, offset, call, parent)).or_insert_with(|| {
                            self.inlined.push(Inlined {
                                name: string(unit, label, offset).unwrap_or_default(),
                                call,
                                parent,
                            });
                            self.inlined.len() - 1
                        })
                    });
                    latest.insert(point, instance);
                    current = (point, instance);
                }
                Statement::Instruction(ref instruction) => {
                    if follows_branch && current.0.line == 0 && moves_library_nan(instruction) {
                        refusals.push(self.points.len());
                    }
                    follows_branch = instruction.guard.is_some() && instruction.opcode == "bra";
                    self.points.push(current);
                }
                _ => {}
            }
        }
        self.points.resize(function.code.end as usize, current);
        // An inlined maths function's NaN has no line, which the checks need. It is sure where one line branches over it.
        for pc in refusals {
            if self.points.get(pc + 1) == Some(&self.points[pc - 1]) {
                self.points[pc] = self.points[pc - 1];
            }
        }
    }
}

/// Whether it loads the NaN that CUDA's maths functions of doubles return.
fn moves_library_nan(instruction: &Instruction<'_>) -> bool {
    const NAN: u64 = 0xfff8 << 48;
    let is_nan =
        |it: &Operand<'_>| matches!(it, Operand::Number(Number::Double(value)) if value.to_bits() == NAN);
    instruction.opcode == "mov.f64" && instruction.operands.iter().any(is_nan)
}

fn string(unit: &Unit<'_>, label: &str, offset: i64) -> Option<String> {
    let section = unit.sections.iter().find(|section| section.name == "debug_str")?;
    let start = section.labels.get(label).copied().unwrap_or(0).checked_add_signed(offset as isize)?;
    Some(String::from_utf8_lossy(section.bytes.get(start..)?.split(|&byte| byte == 0).next()?).into_owned())
}
