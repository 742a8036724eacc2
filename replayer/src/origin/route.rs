//! The options `--operand` and `--address` of `origin`, with which the user steers a trail.
//!
//! Left alone, a trail follows the operand that `judge.rs` finds likeliest. A [`Route`] overrides that choice at the
//! next few operations, or turns from a loaded value to the address that it was loaded from.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::rc::Rc;

use rewarp_api::flow::{Assignment, Home, Operand, Relation};

use super::Search;
use super::history::{Actor, Executed};
use super::judge::{Kind, Lead, Weight, judge};
use super::story::{Hop, Story};
use super::trail::Datum;
use crate::{Error, Result};

/// The turns that are still to be taken.
#[derive(Default)]
pub struct Route {
    /// Which operand to take at each operation that has several, the latest operation first. Operands count from 1.
    pub operands: VecDeque<NonZeroUsize>,
    /// Whether, after those, to turn to the address of a kernel's load.
    pub address: bool,
}

impl Route {
    pub(super) fn is_empty(&self) -> bool {
        self.operands.is_empty() && !self.address
    }

    /// The operand to turn to, if the assignment offers a choice.
    pub(super) fn operand_at(&mut self, assignment: &Assignment) -> Option<NonZeroUsize> {
        let computes = matches!(
            assignment.relation,
            Relation::Float(..) | Relation::Product { .. } | Relation::Other { .. }
        );
        if computes && assignment.from.len() > 1 { self.operands.pop_front() } else { None }
    }

    /// Whether to turn to the address from which the instruction has read `source`.
    pub(super) fn takes_address(&mut self, executed: &Executed, source: &Datum) -> bool {
        let is_load =
            matches!(executed.actor, Actor::Lane(..)) && matches!(source.home, Home::Global | Home::Block);
        is_load && self.operands.is_empty() && std::mem::take(&mut self.address)
    }

    /// What to say of a trail that has ended before the route has.
    pub(super) fn missed(&self) -> Option<String> {
        match self.operands.front() {
            Some(number) => Some(format!("the trail has no operation left for `--operand {number}`")),
            None if self.address => Some("the trail has no kernel's load for `--address`".into()),
            None => None,
        }
    }
}

impl Search<'_> {
    /// Goes on from `datum`, the result of assignment `index`, to its operand `number`. Returns `None` if that is a
    /// constant.
    pub(super) fn turn_to_operand(
        &mut self,
        executed: &Rc<Executed>,
        index: usize,
        datum: &Datum,
        kind: Kind,
        number: NonZeroUsize,
        story: &mut Story,
    ) -> Result<Option<(Datum, Kind)>> {
        let assignment = &executed.assignments[index];
        let Some(operand) = assignment.from.get(number.get() - 1) else {
            let count = assignment.from.len();
            return Err(Error::refused(format!(
                "the operation at {} has {count} operands, and so no operand {number}",
                executed.position
            )));
        };
        let part = datum.part_of(assignment);
        let lead = Lead::chosen(assignment, operand, &part, kind);
        let source = self.operand(executed, &lead)?;
        let mut text = match judge(assignment, part, kind).remark {
            Some((_, remark)) => format!("{remark}, with"),
            None => "has".into(),
        };
        let what = if source.is_some() { "" } else { "the constant " };
        text += &format!(" {what}{} as operand {number}", lead.show());
        self.tell(story, Hop::Instruction(executed.clone(), Some((Weight::Explains, text))))?;
        Ok(source.map(|source| (source, lead.kind)))
    }

    /// Goes on to the address that a load has used. Returns `None` if that address is in no register.
    pub(super) fn turn_to_address(
        &mut self,
        executed: &Rc<Executed>,
        story: &mut Story,
    ) -> Result<Option<(Datum, Kind)>> {
        let Some(register) = self.address_register(executed)? else {
            let text = "has a fixed address".into();
            self.tell(story, Hop::Instruction(executed.clone(), Some((Weight::Explains, text))))?;
            return Ok(None);
        };
        let text = "has the address that is followed from here".into();
        self.tell(story, Hop::Instruction(executed.clone(), Some((Weight::Explains, text))))?;
        let lead = Lead::integer(&register, false);
        Ok(self.operand(executed, &lead)?.map(|source| (source, lead.kind)))
    }

    fn address_register(&mut self, executed: &Executed) -> Result<Option<Operand>> {
        let Some(lane) = executed.actor.lane() else { return Ok(None) };
        self.timeline.go(executed.position.into())?;
        let execution = self.timeline.launch_track()?.execution_mut();
        let Some(register) = execution.flow().and_then(|flow| flow.address_operand(lane)) else {
            return Ok(None);
        };
        let mut value = vec![0; (register.end.0 - register.start.0) as usize];
        if execution.read(lane.block, register.start, &mut value) < value.len() {
            return Err(Error::refused("the register that holds the load's address cannot be read"));
        }
        Ok(Some(Operand { address: Some(register.start.0), value }))
    }
}
