//! Searches everything that an integer was computed from for arithmetic that overflowed.
//!
//! A trail follows one operand at each step, and may so miss the multiplication that made an index wrong. This search
//! visits all operands, the largest values first, within a budget. `wrap.rs` decides whether one instruction
//! overflowed.

use std::collections::{BTreeSet, BinaryHeap};
use std::rc::Rc;

use rewarp_api::flow::Assignment;

use super::history::Executed;
use super::judge::{Kind, Lead, Weight, judge};
use super::story::Hop;
use super::trail::{Datum, Link};
use super::{Search, wrap};
use crate::target::Side;
use crate::{Result, number};

/// How many values are looked at, and how many of them may be in memory that threads share.
const MOST_VALUES: usize = 20_000;
const MOST_SHARED_VALUES: usize = 48;

/// A value in the tree of all that the root was computed from.
struct Node {
    datum: Datum,
    /// Whether the program treats the value as signed, if that is known.
    signed: Option<bool>,
    /// The node that was computed from this one.
    parent: Option<usize>,
    /// The steps from the parent back to this value, the latest first.
    hops: Vec<Hop>,
}

/// The steps from the root to a node, the latest first, and then `last`.
fn path_to(mut nodes: Vec<Node>, node: usize, last: Hop) -> Vec<Hop> {
    let mut hops = vec![last];
    let mut next = Some(node);
    while let Some(number) = next {
        hops.extend(nodes[number].hops.drain(..).rev());
        next = nodes[number].parent;
    }
    hops.reverse();
    hops
}

impl Search<'_> {
    /// Returns the steps from `root` back to an overflow, the latest first.
    pub(super) fn find_overflow(&mut self, root: &Datum, signed: bool) -> Result<Option<Vec<Hop>>> {
        let signed = if number::is_negative(&root.value) { Some(signed) } else { None };
        let mut nodes = vec![Node { datum: root.clone(), signed, parent: None, hops: Vec::new() }];
        // A queue of nodes by priority: values on the device first, since every argument leads to the host, and then
        // those with more bits.
        let mut waiting = BinaryHeap::from([((false, 0), 0)]);
        let mut seen = BTreeSet::new();
        let mut shared = 0;
        // A wrap below zero, which is reported only if no certain overflow turns up.
        let mut found = None;
        let mut is_cut_short = false;
        while let Some((_, number)) = waiting.pop() {
            if nodes.len() >= MOST_VALUES {
                is_cut_short = true;
                break;
            }
            let datum: Datum = nodes[number].datum.clone();
            let signed = nodes[number].signed;
            if datum.owner.is_none() {
                shared += 1;
                if shared > MOST_SHARED_VALUES {
                    is_cut_short = true;
                    continue;
                }
            }
            let children = match self.link(&datum, Kind::Integer { signed: signed != Some(false) })? {
                Link::End(_) => continue,
                // Do not go on into Python. Each value there has a long past in the interpreter, and Python's
                // integers do not wrap.
                Link::Copy(source, _)
                    if self.timeline.may_run_python()
                        && datum.bytes.side == Side::Gpu
                        && source.bytes.side == Side::Cpu =>
                {
                    continue;
                }
                Link::Copy(datum, hop) => vec![Node { datum, signed, parent: Some(number), hops: vec![hop] }],
                Link::Instruction(executed, index) => {
                    let assignment = &executed.assignments[index];
                    let part = datum.part_of(assignment);
                    // How the lower half of an address was meant says nothing of the whole.
                    let is_lower_half = datum.bytes.side == Side::Gpu && part.end < assignment.value.len();
                    let signed = if is_lower_half {
                        None
                    } else {
                        wrap::extension(&datum.value, part.len()).or(signed)
                    };
                    if !seen.insert((executed.position, assignment.to.start, signed)) {
                        continue;
                    }
                    let explains = |text| Hop::Instruction(executed.clone(), Some((Weight::Causes, text)));
                    if let Some(text) = wrap::wrapped(assignment, signed) {
                        return Ok(Some(path_to(nodes, number, explains(text))));
                    }
                    if let Some(text) = wrap::wrapped_below_zero(assignment, signed) {
                        found = Some((number, explains(text)));
                    }
                    self.inputs(&executed, assignment, &datum, signed, number)?
                }
            };
            for child in children {
                let bits = number::integer(&child.datum.value, true).abs().checked_ilog2().unwrap_or(0);
                waiting.push(((child.datum.bytes.side == Side::Gpu, bits), nodes.len()));
                nodes.push(child);
            }
        }
        self.doubts.overflow = is_cut_short && found.is_none();
        Ok(found.map(|(number, hop)| path_to(nodes, number, hop)))
    }

    /// A node for each operand from which an assignment made `datum`, the value of node `parent`.
    fn inputs(
        &mut self,
        executed: &Rc<Executed>,
        assignment: &Assignment,
        datum: &Datum,
        signed: Option<bool>,
        parent: usize,
    ) -> Result<Vec<Node>> {
        let part = datum.part_of(assignment);
        let is_signed = signed != Some(false);
        let verdict = judge(assignment, part.clone(), Kind::Integer { signed: is_signed });
        let only_moves = verdict.remark.is_none() && !verdict.leads.is_empty();
        let leads = if only_moves {
            verdict.leads
        } else {
            assignment.from.iter().map(|operand| Lead::integer(operand, is_signed)).collect()
        };
        let mut nodes = Vec::new();
        for lead in &leads {
            let Some(source) = self.operand(executed, lead)? else { continue };
            let remarks = [self.passage(executed, datum, Some(&source)), verdict.remark.clone()];
            nodes.push(Node {
                signed: wrap::signedness(assignment, &source.value, signed),
                datum: source,
                parent: Some(parent),
                hops: remarks.map(|remark| Hop::Instruction(executed.clone(), remark)).into(),
            });
        }
        // Some instruction sets compute the halves of an address separately, so the upper half gets a node too.
        if part.len() < datum.value.len() && datum.bytes.side == Side::Gpu {
            let mut rest = datum.clone();
            rest.skip(part.len());
            nodes.push(Node { datum: rest, signed, parent: Some(parent), hops: Vec::new() });
        }
        Ok(nodes)
    }
}
