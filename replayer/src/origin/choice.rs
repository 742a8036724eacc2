//! Follows a constant NaN or infinity to the input for which it was chosen.
//!
//! A maths function gives its special results as constants: `logf` compares its input with 0, and selects -inf. The
//! cause is then that input. If it is 0, the trail goes on to the operation that made the 0, which is often an
//! underflow.

use std::ops::Range;

use rewarp_api::flow::{Assignment, Float, Relation};

use super::Search;
use super::history::Executed;
use super::judge::{Kind, Lead, Verdict, Weight};
use super::trail::{Datum, Link};
use crate::Result;
use crate::number::{BFLOAT, DOUBLE, HALF, SINGLE, float};

/// How the names of comparisons spell their operands' formats, in PTX and in AMD's code alike.
const FORMATS: [(&str, Float); 4] = [("f16", HALF), ("bf16", BFLOAT), ("f32", SINGLE), ("f64", DOUBLE)];

/// A number that an instruction has tested, to decide a selection.
pub struct Tested {
    pub datum: Datum,
    pub kind: Kind,
    /// The name of that instruction.
    pub comparison: String,
}

fn compared_format(name: &str) -> Option<Float> {
    let is_named = |spelling: &str| name.split(['.', '_']).any(|word| word == spelling);
    FORMATS.iter().find(|(spelling, _)| is_named(spelling)).map(|&(_, format)| format)
}

/// Amends the verdict on an operation whose result, the bytes `part`, is the 0 that the trail is after. The trail goes
/// on only at an operand that is 0 already.
pub fn follow_zero<'a>(
    verdict: &mut Verdict<'a>,
    assignment: &'a Assignment,
    part: &Range<usize>,
    kind: Kind,
) {
    let Some((weight @ Weight::Computes, _)) = &mut verdict.remark else { return };
    verdict.leads.clear();
    if let Relation::Float(format, _) = assignment.relation {
        let variables = assignment.from.iter().filter(|it| it.address.is_some());
        let mut leads = variables.map(|operand| Lead::chosen(assignment, operand, part, kind));
        verdict.leads.extend(leads.find(|it| float(&it.operand.value[it.part.clone()], format) == Some(0.0)));
    }
    if verdict.leads.is_empty() {
        *weight = Weight::Causes;
    }
}

impl Search<'_> {
    /// The number that decided `selection`. Returns `None` for any other instruction, and for a condition on integers,
    /// such as a mask's.
    pub(super) fn tested(&mut self, selection: &Executed) -> Result<Option<Tested>> {
        let Some(condition) = &selection.condition else { return Ok(None) };
        let lead = Lead::integer(condition, false);
        let Some(condition) = self.operand(selection, &lead)? else { return Ok(None) };
        let Link::Instruction(executed, index) = self.link(&condition, lead.kind)? else { return Ok(None) };
        let comparison = self.instruction(&executed, false);
        let Some(format) = compared_format(&comparison) else { return Ok(None) };
        let kind = Kind::Float(format);
        let size = format.bits as usize / 8;
        let operands = &executed.assignments[index].from;
        let Some(operand) = operands.iter().find(|it| it.address.is_some() && it.value.len() >= size) else {
            return Ok(None);
        };
        let datum = self.operand(&executed, &Lead { operand, part: 0..size, kind })?;
        Ok(datum.map(|datum| Tested { datum, kind, comparison }))
    }
}
