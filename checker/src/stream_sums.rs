//! Finds sums of floating-point numbers that launches add to with nothing to order them.
//!
//! A launch's terms join those of the last launch that added to the same number, unless it comes after that launch or
//! the number has changed since. The rule for whether their order matters is the one for threads.

use std::collections::HashMap;

use rewarp_api::check::{Kind, Sum, Terms};
use rewarp_schema::device::Operation;
use rewarp_schema::{DeviceAddr, EventIndex, OperationId};

use crate::buffers::Buffers;
use crate::draft::{Draft, Place};
use crate::order::{Chain, Clock, Order};
use crate::stream_races::Race;

/// The terms so far in one number, and the launch that added the last.
struct Latest {
    terms: Terms,
    chain: Chain,
    operation: OperationId,
    submitted: EventIndex,
}

#[derive(Default)]
pub struct StreamSums {
    latest: HashMap<DeviceAddr, Latest>,
    /// The sums of the launch that has just been checked, until its place in the order is known.
    pub pending: Vec<Sum>,
}

impl StreamSums {
    /// Enters the pending sums as those of `operation`, and returns the first that now depends on the order.
    pub fn follow(
        &mut self,
        order: &Order,
        operation: &Operation,
        chain: Chain,
        after: &Clock,
        buffers: &Buffers,
    ) -> Option<Race> {
        let submitted = operation.submitted;
        let mut race = None;
        for sum in self.pending.drain(..) {
            let address = sum.address;
            let mut terms = sum.terms;
            if let Some(earlier) = self.latest.get(&address)
                && earlier.terms.after == terms.before
                && !order.includes(after, earlier.chain, earlier.operation)
            {
                terms = earlier.terms;
                terms.append(sum.terms);
                if race.is_none() && terms.depend_on_order() {
                    let draft = draft_of(sum, submitted, earlier, buffers);
                    race = Some(Race { draft, earlier: (earlier.chain, earlier.operation), submitted });
                }
            }
            self.latest.insert(address, Latest { terms, chain, operation: operation.id, submitted });
        }
        race
    }
}

fn draft_of(sum: Sum, submitted: EventIndex, earlier: &Latest, buffers: &Buffers) -> Draft {
    let message = "launches add floating-point numbers to the same memory in no fixed order, and the sum's rounding depends on it";
    let place = Place::at(sum.spot);
    let mut draft =
        Draft::new(Kind::Nondeterministic, message.into(), vec![place.clone().remark("the atomic sum")]);
    draft.mention_launch(&place, submitted);
    draft.context.push(Place::Call(earlier.submitted).remark("the other launch was submitted"));
    if let Some(buffer) = buffers.holding(sum.address.0) {
        buffer.mention(&mut draft, sum.address.0);
    }
    draft
}
