//! Chooses among operands that are all NaNs, or all infinities, the one that leads to the oldest.
//!
//! One bad input makes many NaNs and infinities on its way, which are only its effects. So at a *fork*, an instruction
//! with several such operands, all branches are explored, as far as a budget allows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::Search;
use super::history::Executed;
use super::judge::{Kind, Lead, judge};
use super::trail::{Datum, Link};
use crate::Result;
use crate::position::Position;

/// How many values one trail explores at its forks, and how many of them may be in memory that threads share.
const MOST_VALUES: usize = 4_000;
const MOST_SHARED_VALUES: usize = 32;

/// An assignment with several operands that a trail could follow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fork {
    instruction: Position,
    assigned_address: u64,
}

/// What a trail has learned of its forks.
#[derive(Default)]
pub struct Forks {
    /// For each fork, the index of the lead to take.
    choices: BTreeMap<Fork, usize>,
    /// How much of the budgets `MOST_VALUES` and `MOST_SHARED_VALUES` has been spent.
    values: usize,
    shared_values: usize,
}

/// A value in the tree that is explored behind a fork.
struct Node {
    datum: Datum,
    kind: Kind,
    parent: Option<usize>,
    /// The fork and the lead that go from the parent to this value. A copy has no fork.
    choice: Option<(Fork, usize)>,
}

impl Node {
    /// Which value is the better one to end at: a NaN beats any infinity, and then the older value wins.
    fn rank(&self) -> impl Ord + use<> {
        (self.kind.special(&self.datum.value).is_some_and(f64::is_nan), Reverse(self.datum.at))
    }
}

fn fork_at(executed: &Executed, index: usize) -> Fork {
    Fork { instruction: executed.position, assigned_address: executed.assignments[index].to.start }
}

impl Search<'_> {
    /// Chooses which of an assignment's `leads` the trail follows, and explores behind them if this fork is new.
    pub(super) fn choose_lead<'a, 'b>(
        &mut self,
        forks: &mut Forks,
        executed: &Executed,
        index: usize,
        leads: &'a [Lead<'b>],
    ) -> Result<Option<&'a Lead<'b>>> {
        let fork = fork_at(executed, index);
        if leads.len() > 1 && !forks.choices.contains_key(&fork) {
            // What the search steps through must not count against the trail itself.
            let stepped = self.stepped;
            self.explore(forks, executed, index, leads)?;
            self.stepped = stepped;
        }
        Ok(forks.choices.get(&fork).and_then(|&choice| leads.get(choice)).or(leads.first()))
    }

    /// A node for each of `leads` that is not a constant.
    fn branches(
        &mut self,
        executed: &Executed,
        index: usize,
        leads: &[Lead],
        parent: Option<usize>,
    ) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for (number, lead) in leads.iter().enumerate() {
            if let Some(datum) = self.operand(executed, lead)? {
                nodes.push(Node {
                    datum,
                    kind: lead.kind,
                    parent,
                    choice: Some((fork_at(executed, index), number)),
                });
            }
        }
        Ok(nodes)
    }

    /// Notes the choices that lead from a fork to the oldest value found behind it.
    fn explore(
        &mut self,
        forks: &mut Forks,
        executed: &Executed,
        index: usize,
        leads: &[Lead],
    ) -> Result<()> {
        let mut nodes = self.branches(executed, index, leads, None)?;
        let mut waiting: BinaryHeap<_> = nodes.iter().map(Node::rank).zip((0..).map(Reverse)).collect();
        let mut seen = BTreeSet::new();
        while let Some((_, Reverse(number))) = waiting.pop() {
            if forks.values >= MOST_VALUES {
                self.doubts.older_cause = true;
                break;
            }
            let mut datum: Datum = nodes[number].datum.clone();
            let mut kind = nodes[number].kind;
            if datum.owner.is_none() {
                if forks.shared_values == MOST_SHARED_VALUES {
                    self.doubts.older_cause = true;
                    continue;
                }
                forks.shared_values += 1;
            }
            forks.values += 1;
            let children = match self.link_number(&mut datum, &mut kind)? {
                Link::Copy(datum, _) => vec![Node { datum, kind, parent: Some(number), choice: None }],
                Link::Instruction(executed, index) if seen.insert(fork_at(&executed, index)) => {
                    let assignment = &executed.assignments[index];
                    let verdict = judge(assignment, datum.part_of(assignment), kind);
                    self.branches(&executed, index, &verdict.leads, Some(number))?
                }
                _ => Vec::new(),
            };
            for child in children.into_iter().filter(|it| it.kind.special(&it.datum.value).is_some()) {
                waiting.push((child.rank(), Reverse(nodes.len())));
                nodes.push(child);
            }
        }
        // Take the best node, and note the choices on its path from the root.
        let mut next = (0..nodes.len()).max_by_key(|&number| (nodes[number].rank(), Reverse(number)));
        while let Some(number) = next {
            forks.choices.extend(nodes[number].choice);
            next = nodes[number].parent;
        }
        Ok(())
    }
}
