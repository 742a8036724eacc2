//! What instructions mean, for the checks.

use rewarp_simt::{Float, Input, Meaning, Meanings, Pc, Role, SharedVariable};

use crate::decode::{Encoding, Operand};
use crate::exec::Placed;
use crate::module::Amdgpu;
use crate::registers::constant;
use crate::table::memory::{Kind, Transfer};
use crate::table::scalar::Control;
use crate::table::{Action, Form, Kernel, Lane, Type};

pub fn describe(module: &Amdgpu) -> Meanings {
    let shared = module.routines.iter().map(|routine| {
        let size = routine.entry.map_or(0, |entry| module.entries[entry].described.shared_bytes);
        [(0, Some(size)), (size, None)]
            .map(|(start, size)| SharedVariable { name: String::new(), start, size })
            .into()
    });
    let instructions = (0..module.code.sites.len() as Pc)
        .map(|pc| module.placed(pc).map(|it| it.meaning()).unwrap_or_default());
    Meanings { instructions: instructions.collect(), shared: shared.collect() }
}

fn format(ty: Type) -> Option<Float> {
    match ty {
        Type::F16 => Some(Float { bits: 16, fraction: 10 }),
        Type::F32 => Some(Float { bits: 32, fraction: 23 }),
        Type::F64 => Some(Float { bits: 64, fraction: 52 }),
        _ => None,
    }
}

impl Placed<'_> {
    fn rows(&self, operand: Operand) -> Option<(u32, u32)> {
        Some((self.layout.row(operand)? as u32, operand.words.into()))
    }

    /// Each word of these registers apart.
    fn words(&self, operands: &[Operand]) -> Vec<(u32, u32)> {
        operands
            .iter()
            .filter_map(|&it| self.rows(it))
            .flat_map(|(row, words)| (row..row + words).map(|row| (row, 1)))
            .collect()
    }

    fn input(&self, operand: Operand, ty: Type) -> Input {
        match self.rows(operand) {
            Some((row, words)) => Input::Register(row, words),
            None => Input::Constant(constant(operand.code, self.it.literal, ty).unwrap_or(0)),
        }
    }

    fn meaning(&self) -> Meaning {
        let sources = self.it.sources.iter().filter(|it| it.exists());
        let plain = Meaning {
            inputs: sources.map(|&it| self.input(it, Type::B32)).collect(),
            results: self.it.results.iter().filter_map(|&it| self.rows(it)).collect(),
            ..Meaning::default()
        };
        match &self.it.spec.action {
            Action::Vector(form, kernel) => self.arithmetic(*form, kernel, plain),
            Action::Memory(transfer) => self.access(*transfer, plain),
            Action::Control(Control::Barrier) => Meaning { role: Role::AlignedBarrier, ..plain },
            Action::Lane(Lane::Write) => Meaning { role: Role::Opaque, ..plain },
            _ => Meaning { role: Role::Opaque, ..plain },
        }
    }

    fn arithmetic(&self, _form: Form, kernel: &Kernel, plain: Meaning) -> Meaning {
        Meaning {
            floats: format(kernel.sources[0]).zip(kernel.result.and_then(format)),
            role: Role::Opaque,
            ..plain
        }
    }

    fn access(&self, transfer: Transfer, plain: Meaning) -> Meaning {
        let data = &self.it.sources[1..if self.it.encoding == Encoding::Shared { 3 } else { 2 }];
        let inputs = self.words(data).into_iter().map(|(row, words)| Input::Register(row, words)).collect();
        let plain = Meaning { inputs, results: self.words(&self.it.results), ..plain };
        match transfer.kind {
            Kind::Load { .. } => Meaning { role: Role::Load, ..plain },
            Kind::Store { .. } => Meaning { role: Role::Store, ..plain },
            Kind::Atomic { tallies, .. } => {
                Meaning { role: if tallies { Role::Tally } else { Role::Opaque }, strong: true, ..plain }
            }
            Kind::Fence { releases } => Meaning { releases, ..plain },
            _ => Meaning { role: Role::Opaque, ..plain },
        }
    }
}
