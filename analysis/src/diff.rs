//! Finds the first launch at which two recordings differ.

use std::collections::BTreeSet;

use rewarp_schema::{DeviceAddr, LaunchIndex};

use super::reach::{damaged, pages_of};
use super::{DeviceLog, LaunchRecord, LogError};
use rewarp_api::{Allocation, DeviceMemory, PAGE_SIZE};

/// The differing elements that are kept for showing.
const EXAMPLES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One run has no such launch, or another kernel, grid or block.
    Launch,
    /// Memory that the launch can reach differs before it.
    Inputs,
    /// Memory differs only after it.
    Outputs,
    /// One finishes and the other does not.
    End,
}

pub struct Divergence {
    pub index: LaunchIndex,
    pub kind: Kind,
    pub launches: [Option<LaunchRecord>; 2],
    /// How many elements differ.
    pub count: u64,
    /// The first of them: its allocation, its offset there, and its bytes in both runs.
    pub examples: Vec<(Allocation, u64, [Vec<u8>; 2])>,
}

/// Two memories, and the pages on which they disagree.
#[derive(Default)]
struct Pair {
    memories: [DeviceMemory; 2],
    unequal: BTreeSet<DeviceAddr>,
}

impl Pair {
    /// Costs as much as has changed since the last call.
    fn advance(&mut self, memories: [DeviceMemory; 2]) -> Result<(), LogError> {
        for page in (0..2).flat_map(|side| memories[side].changed_pages(&self.memories[side])) {
            let equal =
                memories[0].page(page).map_err(damaged)? == memories[1].page(page).map_err(damaged)?;
            _ = if equal { self.unequal.remove(&page) } else { self.unequal.insert(page) };
        }
        self.memories = memories;
        Ok(())
    }

    fn compare(
        &self,
        allocations: &[Allocation],
        element: usize,
        agree: &dyn Fn(&[u8], &[u8]) -> bool,
        into: &mut Divergence,
    ) -> Result<(), LogError> {
        let unequal = Vec::from_iter(self.unequal.iter().copied());
        for allocation in allocations {
            for &page in pages_of(&unequal, allocation) {
                let [left, right] = [0, 1].map(|side| self.memories[side].page(page).map_err(damaged));
                let elements = (page.0..page.0 + PAGE_SIZE as u64)
                    .step_by(element)
                    .zip(left?.chunks(element).zip(right?.chunks(element)));
                for (at, (left, right)) in elements.filter(|(at, _)| allocation.range().contains(at)) {
                    if left != right && !agree(left, right) {
                        into.count += 1;
                        if into.examples.len() < EXAMPLES {
                            into.examples.push((
                                *allocation,
                                at - allocation.start.0,
                                [left.into(), right.into()],
                            ));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// Compares elements of `element` bytes, of which unequal ones may still `agree`. Also returns how many launches
/// had no snapshots to compare.
pub fn first_divergence(
    runs: [&[DeviceLog]; 2],
    element: usize,
    agree: &dyn Fn(&[u8], &[u8]) -> bool,
) -> Result<(Option<Divergence>, u64), LogError> {
    let (mut pair, mut unchecked) = (Pair::default(), 0);
    for index in (0..).map(LaunchIndex) {
        let found = runs.map(|logs| logs.iter().find_map(|log| Some((log, log.launch(index).ok()?))));
        let launches = found.map(|found| found.map(|(_, launch)| launch.clone()));
        let mut divergence =
            Divergence { index, kind: Kind::Launch, launches, count: 0, examples: Vec::new() };
        let shape = |it: &LaunchRecord| {
            (it.name.clone(), it.launch.grid, it.launch.block, it.launch.dynamic_shared_bytes)
        };
        let ((left, a), (right, b)) = match found {
            [None, None] => break,
            [Some(left), Some(right)] if shape(left.1) == shape(right.1) => (left, right),
            _ => return Ok((Some(divergence), unchecked)),
        };
        if a.snapshots && b.snapshots {
            pair.advance([left.memory_before(index)?, right.memory_before(index)?])?;
            if !pair.unequal.is_empty() {
                let allocations = left.reachable(index, &pair.memories[0])?;
                pair.compare(&allocations, element, agree, &mut divergence)?;
            }
            divergence.kind = if divergence.count > 0 { Kind::Inputs } else { Kind::Outputs };
            let before = pair.memories.clone();
            pair.advance([left.memory_after(index)?, right.memory_after(index)?])?;
            if divergence.count == 0 && !pair.unequal.is_empty() {
                let changed = [0, 1].map(|side| pair.memories[side].changed_pages(&before[side]));
                let written = |it: &&Allocation| changed.iter().any(|pages| !pages_of(pages, it).is_empty());
                let allocations: Vec<_> =
                    pair.memories[0].allocations().iter().filter(written).copied().collect();
                pair.compare(&allocations, element, agree, &mut divergence)?;
            }
        } else {
            unchecked += 1;
        }
        if divergence.count == 0 {
            if std::mem::discriminant(&a.end) == std::mem::discriminant(&b.end) {
                continue;
            }
            divergence.kind = Kind::End;
        }
        return Ok((Some(divergence), unchecked));
    }
    Ok((None, unchecked))
}
