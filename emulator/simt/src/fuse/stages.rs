//! Puts a formula's nodes in *stages*, and leaves out those that nothing needs.
//!
//! Each stage computes its scalars once, and then its vectors in one loop over the lanes. A scalar that is made from a
//! whole vector must wait for the next stage, so most regions have one or two. The last loop also sets the registers,
//! and so everything that can give up comes before it. After it, one more stage has only scalars.

use super::formula::{Destination, Node, Word};
use super::outline::Outline;

pub(super) struct Stages {
    /// The formula's nodes, where a value that has a guard is used directly.
    pub nodes: Vec<Node>,
    /// For each node that is needed, the latest stage that will do.
    due: Vec<Option<u32>>,
    /// For each node, whether its value must be put in memory.
    pub needs_home: Vec<bool>,
    /// The stage of the last loop.
    pub last: u32,
}

/// Whether the node may come after the last loop, which overwrites registers.
fn may_come_last(node: &Node) -> bool {
    node.is_scalar()
        && !matches!(
            node,
            Node::AtMost(_) | Node::Locate(_) | Node::Interpret(_) | Node::First(_) | Node::Highest(_)
        )
}

impl Stages {
    pub fn new(outline: &Outline) -> Stages {
        let formula = &outline.formula;
        let mut nodes = formula.nodes.clone();
        // Scalars that are read from memory after the code has run, and vectors that the last loop writes.
        let mut left_behind: Vec<Word> = outline.taken.into_iter().chain(outline.skipped).collect();
        let mut written = Vec::new();
        let mut others = formula.checks.clone();
        for &(row, word) in &outline.results {
            if row < formula.setting.scalar_rows { others.push(word) } else { written.push(word) }
        }
        for store in &formula.stores {
            left_behind.push(store.lanes);
            written.extend(&store.words);
            match store.to {
                Destination::Consecutive(start) => left_behind.push(start),
                Destination::Listed(words) => written.extend(words),
            }
        }

        let mut is_needed = vec![false; nodes.len()];
        for word in left_behind.iter().chain(&written).chain(&others) {
            is_needed[word.0] = true;
        }
        let mut inputs = vec![Vec::new(); nodes.len()];
        for index in (0..nodes.len()).rev() {
            if is_needed[index] {
                nodes[index].inputs().into_iter().for_each(|input| is_needed[input.0] = true);
                nodes[index].inputs_mut().into_iter().for_each(|input| *input = bare(&formula.nodes, *input));
                is_needed[index] = !matches!(nodes[index], Node::Provided { .. });
                inputs[index] = nodes[index].inputs();
            }
        }
        let needed: Vec<usize> = (0..nodes.len()).filter(|&index| is_needed[index]).collect();
        let delay = |index: usize, input: Word| nodes[index].delay(&nodes[input.0]);

        let mut earliest = vec![0_u32; nodes.len()];
        let mut last = 0;
        for &index in &needed {
            let after = inputs[index].iter().map(|&input| earliest[input.0] + delay(index, input));
            earliest[index] = after.max().unwrap_or(0);
            last = last.max(earliest[index].saturating_sub(may_come_last(&nodes[index]).into()));
        }
        let written: Vec<Word> = written.into_iter().map(|word| bare(&nodes, word)).collect();
        last = written.iter().map(|word| earliest[word.0]).fold(last, u32::max);

        let mut due = vec![last + 1; nodes.len()];
        let mut needs_home = vec![false; nodes.len()];
        for word in &written {
            due[word.0] = last;
        }
        for &index in needed.iter().rev() {
            if !may_come_last(&nodes[index]) {
                due[index] = due[index].min(last);
            }
            for &input in &inputs[index] {
                due[input.0] = due[input.0].min(due[index] - delay(index, input));
            }
        }
        let is_kept_from = |word: Word, stage: u32| match nodes[word.0] {
            Node::Compute(..) | Node::Leader(_) | Node::LeaderOfEight(_) => due[word.0] != stage,
            // Any other vector is as quickly made again.
            ref node => node.is_scalar(),
        };
        for &index in &needed {
            for &input in &inputs[index] {
                needs_home[input.0] |= match nodes[index] {
                    Node::Ballot(_) => is_kept_from(input, due[index] - 1),
                    Node::Locate(_) | Node::Interpret(_) | Node::First(_) | Node::Highest(_) => true,
                    Node::Leader(_) | Node::LeaderOfEight(_) | Node::Near { .. } => true,
                    ref node => !node.is_scalar() && is_kept_from(input, due[index]),
                };
            }
        }
        for word in written {
            needs_home[word.0] |= is_kept_from(word, last);
        }
        for word in left_behind {
            needs_home[bare(&nodes, word).0] = true;
        }
        let due = due
            .into_iter()
            .zip(is_needed)
            .map(|(stage, is_needed)| if is_needed { Some(stage) } else { None });
        Stages { due: due.collect(), nodes, needs_home, last }
    }

    /// The nodes of a stage, in an order in which they can be computed.
    pub fn nodes_of(&self, stage: u32) -> impl Iterator<Item = Word> {
        (0..self.nodes.len()).filter(move |&index| self.due[index] == Some(stage)).map(Word)
    }

    pub fn is_in(&self, word: Word, stage: u32) -> bool {
        self.due[word.0] == Some(stage)
    }
}

/// A value without its guards.
pub(super) fn bare(nodes: &[Node], mut word: Word) -> Word {
    while let Node::Provided { value, .. } = nodes[word.0] {
        word = value;
    }
    word
}
