//! Turns a decoded instruction into a closure that runs it for a whole wave.
//!
//! That is done once for each instruction, so running it needs no decoding. The other files here each do it for one
//! kind of instruction.

mod addressing;
mod control;
mod formula;
pub mod grid;
pub mod host;
mod image;
mod lanes;
mod matrix;
mod memory;
mod moves;
mod passes;
mod regular;
mod vector;

use rewarp_api::isa::FaultKind;
use rewarp_simt::{Flow, Pc, first, vectorised};

use crate::decode::{Encoding, Instruction, Operand, code};
use crate::module::Amdgpu;
use crate::registers::{
    self, DISCARDED, EXEC, LANES, Layout, SCC, Source, pair, set_pair, set_scalar, set_scalar_words,
};
use crate::table::scalar::{In, Out, Scalar};
use crate::table::{Action, Family, Type};

pub type Context<'a> = rewarp_simt::Context<'a, LANES>;
pub type Run = rewarp_simt::Run<LANES>;

/// The error says what the software device lacks.
type Compiled<T = Run> = Result<T, String>;

/// An instruction, with the module and the place in it that compiling it needs.
pub struct Placed<'a> {
    pub module: &'a Amdgpu,
    pub pc: Pc,
    pub layout: Layout,
    pub it: Instruction,
}

/// Compiles the instruction at `pc`. One that is unknown or unsupported gives a closure that faults.
pub fn compile(module: &Amdgpu, pc: Pc) -> Run {
    if module.code.sites[pc as usize].op.is_end() {
        return Box::new(|context| {
            fail(context, FaultKind::Trap, "the wave ran past the end of its function".into())
        });
    }
    if let Some(run) = host::heap_call(module, pc) {
        return run;
    }
    let placed = module.placed(pc).ok_or_else(|| "this instruction".to_owned());
    placed.and_then(|placed| placed.compile()).unwrap_or_else(|what| {
        let text = module.text(pc);
        let address = module.address(pc);
        let function = &module.code.function_at(pc).name;
        let message = format!(
            "cannot execute `{text}` at {address:#x} in {function}: the software device lacks {what}"
        );
        Box::new(move |context| fail(context, FaultKind::Unsupported, message.clone()))
    })
}

/// Faults in the first active lane.
fn fail(context: &mut Context<'_>, kind: FaultKind, message: String) -> Flow {
    let active = pair(context.registers, EXEC) & context.live;
    context.lanes = if active == 0 { context.live } else { active };
    context.fail(kind, first(context.lanes), message)
}

impl Placed<'_> {
    /// Whether the instruction writes the high word of `exec` in a wave of 32 lanes, where that word must stay 0.
    fn unmasks_absent_lanes(&self) -> bool {
        let has_high_word =
            |it: &Operand| (it.code..it.code + u16::from(it.words)).contains(&(code::EXEC + 1));
        self.it.table.is_rdna() && self.it.results.iter().any(has_high_word)
    }

    fn compile(&self) -> Compiled {
        if self.unmasks_absent_lanes() {
            return Err("the high word of `exec` in a wave of 32 lanes".into());
        }
        match &self.it.spec.action {
            Action::Scalar(scalar) => self.scalar(*scalar),
            Action::Control(control) => self.control(*control),
            Action::ScalarLoad(words) => self.scalar_load(usize::from(*words)),
            Action::Vector(form, kernel) => self.vector(*form, kernel),
            Action::Lane(lane) => self.lane(*lane),
            Action::Matrix(matrix) => self.matrix(*matrix),
            Action::Memory(transfer) => self.memory(*transfer),
            Action::Image(image) => self.image(*image),
        }
    }

    /// The row of a register, or 0 if there is no operand.
    fn row(&self, operand: Operand) -> Compiled<usize> {
        if !operand.exists() {
            return Ok(0);
        }
        if operand.code == code::NULL && operand.words <= 2 {
            return Ok(DISCARDED);
        }
        self.layout.row(operand).ok_or_else(|| format!("the operand {operand}"))
    }

    /// Where an operand of type `ty` is read from. A missing operand reads as 0.
    fn source(&self, operand: Operand, ty: Type) -> Compiled<Source> {
        match registers::constant(operand.code, self.it.literal, ty) {
            Some(bits) => Ok(Source::constant(bits)),
            None if operand.exists() => self.row(operand).map(Source::Row),
            None => Ok(Source::constant(0)),
        }
    }

    fn integer(&self, operand: Operand) -> Compiled<Source> {
        self.source(operand, if operand.words == 2 { Type::B64 } else { Type::B32 })
    }

    fn scalar(&self, Scalar { words, compute }: Scalar) -> Compiled {
        let d = self.row(self.it.results[0])?;
        let a = self.integer(self.it.sources[0])?;
        let b = match self.it.encoding {
            Encoding::Scalar(Family::Sopk) => Source::constant((self.it.immediate as u32).into()),
            _ => self.integer(self.it.sources[1])?,
        };
        Ok(vectorised(
            #[inline(always)]
            move |context| {
                let rows = &mut *context.registers;
                let Out { value, scc, exec } = compute(In {
                    a: a.lane(rows, words[1] == 2, 0),
                    b: b.lane(rows, words[2] == 2, 0),
                    d: Source::Row(d).lane(rows, words[0] == 2, 0),
                    exec: pair(rows, EXEC),
                    scc: rows[SCC][0] != 0,
                });
                set_scalar_words(rows, d, words[0], value);
                if let Some(scc) = scc {
                    set_scalar(rows, SCC, scc.into());
                }
                if let Some(exec) = exec {
                    set_pair(rows, EXEC, exec);
                }
                Flow::Next
            },
        ))
    }
}
