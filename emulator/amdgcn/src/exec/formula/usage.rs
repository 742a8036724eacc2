//! Says which rows an instruction reads and writes, so that compiled code can leave out what is never read.

use std::ops::Range;

use rewarp_simt::{Usage, Use};

use crate::decode::{Encoding, Operand};
use crate::exec::{Placed, host};
use crate::registers::{EXEC, M0, MODE, SCC, VCC};
use crate::table::memory::Kind;
use crate::table::scalar::{Condition, Control, In};
use crate::table::{Action, Form, Kernel, Lane};

/// The beginnings of the names of the scalar instructions that read `scc`, and of those that read their destination.
const READ_SCC: [&str; 4] = ["s_addc", "s_subb", "s_cselect", "s_cmov"];
const READ_RESULT: [&str; 2] = ["s_cmov", "s_bitset"];

fn rows(first: usize, count: u32) -> Range<u32> {
    first as u32..first as u32 + count
}

impl Placed<'_> {
    /// Returns `None` for an instruction that may read registers that it does not name, or leave its function.
    pub fn usage(&self) -> Option<Usage> {
        if host::heap_call(self.module, self.pc).is_some() {
            return None;
        }
        let it = &self.it;
        let mut usage = vec![(Use::Pin, rows(EXEC, 2)), (Use::Pin, rows(MODE, 1))];
        let mut remasks =
            it.results.iter().any(|&result| self.layout.row(result).is_some_and(|row| row <= EXEC + 1));
        let is_named = |names: &[&str]| names.iter().any(|start| it.spec.name.starts_with(start));
        // What it does with its sources, and with its results. A result that it may leave partly as it was is read.
        let (sources, results) = match &it.spec.action {
            Action::Scalar(scalar) => {
                let outcome = (scalar.compute)(In::default());
                remasks |= outcome.exec.is_some();
                if outcome.scc.is_some() {
                    usage.push((Use::Write, rows(SCC, 1)));
                }
                if is_named(&READ_SCC) {
                    usage.push((Use::ReadScalar, rows(SCC, 1)));
                }
                (Use::ReadScalar, [if is_named(&READ_RESULT) { Use::ReadScalar } else { Use::Write }; 2])
            }
            Action::ScalarLoad(_) => (Use::ReadScalar, [Use::Write; 2]),
            Action::Control(control) => {
                usage.extend(self.read_by_control(*control)?.map(|rows| (Use::ReadScalar, rows)));
                (Use::ReadScalar, [Use::ReadScalar; 2])
            }
            Action::Vector(form, kernel) => {
                remasks |= *form == Form::Masking;
                match it.encoding {
                    Encoding::Dpp(_) => (Use::ReadMasked, [Use::ReadMasked; 2]),
                    _ if self.sets_whole_result(*form, kernel) => {
                        (Use::Read, [Use::WriteUnmasked, Use::Write])
                    }
                    _ => (Use::Read, [Use::Read; 2]),
                }
            }
            Action::Memory(transfer) => match transfer.kind {
                Kind::GridBarrier => return None,
                Kind::Load { half: None, .. } => (Use::Read, [Use::WriteUnmasked; 2]),
                Kind::Load { .. } | Kind::Store { .. } | Kind::Atomic { .. } => (Use::Read, [Use::Read; 2]),
                _ => {
                    usage.push((Use::Pin, rows(M0, 1)));
                    (Use::ReadMasked, [Use::ReadMasked; 2])
                }
            },
            Action::Lane(Lane::Relative { .. }) | Action::Image(_) => return None,
            Action::Lane(_) | Action::Matrix(_) => (Use::ReadMasked, [Use::ReadMasked; 2]),
        };
        let operands = it
            .sources
            .map(|operand| (sources, operand))
            .into_iter()
            .chain(results.into_iter().zip(it.results));
        usage.extend(operands.filter_map(|(kind, operand)| Some((kind, self.rows_of(operand)?))));
        if remasks {
            usage.push((Use::Remask, 0..0));
        }
        Some(usage)
    }

    fn rows_of(&self, operand: Operand) -> Option<Range<u32>> {
        Some(rows(self.layout.row(operand)?, operand.words.into()))
    }

    fn sets_whole_result(&self, form: Form, kernel: &Kernel) -> bool {
        let is_plain = matches!(form, Form::Plain | Form::Accumulate | Form::Literal(_) | Form::Masking);
        let is_whole = kernel.result.is_none_or(|ty| ty.bits() >= 32);
        is_plain && is_whole && !matches!(self.it.encoding, Encoding::Sdwa(_))
    }

    /// The rows that a control instruction reads without naming them, if that is known.
    fn read_by_control(&self, control: Control) -> Option<Option<Range<u32>>> {
        use Control::*;
        Some(match control {
            Branch(Condition::Scc(_)) => Some(rows(SCC, 1)),
            Branch(Condition::Vcc(_)) => Some(rows(VCC, 2)),
            // A trap ends the launch, so that it is run again in the ordinary way.
            Branch(_) | Nothing(_) | Refused(_) | Wait | End | Barrier | Sleep | Trap | GetPc | Clock => None,
            SetMode { .. } | GetRegister | Question { .. } => None,
            Message if self.releases_registers() => None,
            _ => return None,
        })
    }
}

#[test]
fn every_scalar_instruction_that_needs_scc_or_its_result_is_named() {
    use crate::table::{Architecture, Family, Table};
    let tables = [Architecture::Gfx942, Architecture::Gfx1100].map(Table::of);
    for family in [Family::Sop1, Family::Sop2, Family::Sopc, Family::Sopk] {
        for spec in
            tables.iter().flat_map(|table| (0..256).filter_map(move |opcode| table.get(family, opcode)))
        {
            let Action::Scalar(scalar) = spec.action else { continue };
            let outcome = |scc, d| {
                let out = (scalar.compute)(In { a: 5, b: 3, d, exec: 9, scc });
                (out.value, out.scc, out.exec)
            };
            let is_named = |names: &[&str]| names.iter().any(|start| spec.name.starts_with(start));
            assert!(outcome(false, 0) == outcome(true, 0) || is_named(&READ_SCC), "{}", spec.name);
            let ignores_result = [false, true].iter().all(|&scc| outcome(scc, 0) == outcome(scc, 0xf0f0));
            assert!(ignores_result || is_named(&READ_RESULT), "{}", spec.name);
        }
    }
}
