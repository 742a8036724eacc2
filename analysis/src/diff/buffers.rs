//! Pairs the buffers of a launch in one run with those in the other, whose addresses may differ.
//!
//! Two buffers are a pair if the same argument, variable or stored pointer leads to them. Pointers in memory then
//! count as equal if they point to the same place in paired buffers.
//!
//! A buffer may have several partners: one run may work in place, or an argument's unused bytes may hold an old
//! pointer. All such pairs are kept, and `memory.rs` decides by what the launches use which of them count.

use std::collections::BTreeMap;

use rewarp_api::{Allocation, DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;

use crate::boundary::Boundary;
use crate::reach::{damaged, pages_of, pointee, pointers};
use crate::{Extent, LogError};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct BufferPair {
    pub left: Allocation,
    pub right: Allocation,
    /// False if only a module's variable leads to it. Such a buffer belongs to all of the module's kernels.
    pub from_arguments: bool,
}

/// The pairs, by where their left buffers start.
pub(super) struct Buffers<'a> {
    left: &'a Boundary<'a>,
    right: &'a Boundary<'a>,
    /// The pages that hold anything in the left run.
    written: Vec<DeviceAddr>,
    pairs: BTreeMap<DeviceAddr, BufferPair>,
    /// The pairs whose left buffer has another partner in `pairs`.
    further: Vec<BufferPair>,
}

impl<'a> Buffers<'a> {
    /// Pairs all the buffers that the two launches can reach.
    pub fn pair(left: &'a Boundary<'a>, right: &'a Boundary<'a>) -> Result<Self, LogError> {
        let written = left.before.changed_pages(&DeviceMemory::default());
        let mut buffers = Self { left, right, written, pairs: BTreeMap::new(), further: Vec::new() };
        let by_arguments = argument_pairs(left, right);
        // Tensors may lie at different offsets in their pools.
        for &(pair, extent) in &by_arguments {
            if extent != Extent::Allocation {
                buffers.pairs.entry(pair.left.start).or_insert(pair);
            }
        }
        let arguments = pointers(&left.launch.launch.arguments).zip(pointers(&right.launch.launch.arguments));
        let is_paired = |pointer| left.given_at(pointer).is_some_and(|given| given.is_part());
        buffers.follow(arguments.filter(|&(pointer, _)| !is_paired(pointer)).collect(), true)?;
        for (pair, _) in by_arguments {
            if !buffers.iter().any(|known| *known == pair) {
                buffers.further.push(pair);
            }
        }
        buffers.follow(variables(left, right)?, false)?;

        // A kernel may compute a pointer that it was never given, and what it wrote there shows that.
        let changed = [left, right].into_iter().flat_map(|side| side.after.changed_pages(&side.before));
        let last_bytes = changed.map(|page| DeviceAddr(page.0 + PAGE_SIZE as u64 - 1));
        let starts = last_bytes.filter_map(|last| Some(left.before.allocation_below(last)?.start));
        let unpaired = starts.filter(|start| buffers.is_unpaired_twin(*start));
        buffers.follow(unpaired.map(|start| (start, start)).collect(), false)?;
        Ok(buffers)
    }

    /// Whether a pair lies within `allocation`, or is all of it.
    fn has_pair_in(&self, allocation: Allocation) -> bool {
        self.pairs.range(allocation.start..).next().is_some_and(|(start, _)| allocation.holds(*start, 1))
    }

    /// Whether both runs have a buffer of one size at `start`, and neither has a partner.
    fn is_unpaired_twin(&self, start: DeviceAddr) -> bool {
        !self.pairs.contains_key(&start)
            && self.left.before.allocation_at(start) == self.right.before.allocation_at(start)
            && self.iter().all(|pair| pair.right.start != start)
    }

    /// Pairs the buffers that each pair of `pending` pointers leads to, and follows the pointers that those hold.
    fn follow(
        &mut self,
        mut pending: Vec<(DeviceAddr, DeviceAddr)>,
        from_arguments: bool,
    ) -> Result<(), LogError> {
        pending.reverse();
        while let Some((left, right)) = pending.pop() {
            let Some(left) = pointee(&self.left.before, left) else { continue };
            let Some(right) = pointee(&self.right.before, right) else { continue };
            if self.pairs.contains_key(&left.start) || self.has_pair_in(left) {
                continue;
            }
            let pair = BufferPair { left, right, from_arguments };
            self.pairs.insert(left.start, pair);
            pending.extend(self.stored_pointers(pair)?.into_values());
        }
        Ok(())
    }

    /// Finds pointers to unpaired buffers in a pair's left buffer, each with what the right buffer has at the same
    /// offset.
    fn stored_pointers(
        &self,
        pair: BufferPair,
    ) -> Result<BTreeMap<DeviceAddr, (DeviceAddr, DeviceAddr)>, LogError> {
        let mut found = BTreeMap::new();
        for &page in pages_of(&self.written, &pair.left) {
            let words = pointers(self.left.before.page(page).map_err(damaged)?);
            for (address, pointer) in (page.0..).step_by(size_of::<u64>()).zip(words) {
                let Some(target) = pointee(&self.left.before, pointer) else { continue };
                if self.pairs.contains_key(&target.start) || !pair.left.range().contains(&address) {
                    continue;
                }
                let offset = address - pair.left.start.0;
                if let Some(other) = word_at(&self.right.before, pair.right, offset) {
                    found.entry(target.start).or_insert((pointer, other));
                }
            }
        }
        Ok(found)
    }

    pub fn iter(&self) -> impl Iterator<Item = &BufferPair> {
        self.pairs.values().chain(&self.further)
    }

    /// Whether the words that hold `offset` point to the same place in paired buffers.
    pub fn hold_same_pointer(&self, memories: [&DeviceMemory; 2], pair: &BufferPair, offset: u64) -> bool {
        let offset = offset - offset % size_of::<u64>() as u64;
        let left = word_at(memories[0], pair.left, offset);
        let right = word_at(memories[1], pair.right, offset);
        left.zip(right).is_some_and(|(left, right)| self.are_same_pointer(left, right))
    }

    fn are_same_pointer(&self, left: DeviceAddr, right: DeviceAddr) -> bool {
        let Some(target) = pointee(&self.left.before, left) else { return false };
        let Some((_, pair)) = self.pairs.range(target.start..=left).next_back() else { return false };
        right.0.checked_sub(pair.right.start.0) == Some(left.0 - pair.left.start.0)
    }

    pub fn arguments_differ(&self) -> bool {
        let left = &self.left.launch.launch.arguments;
        let right = &self.right.launch.launch.arguments;
        let differ = |(left, right): (&[u8], &[u8])| {
            let mut as_pointers = pointers(left).zip(pointers(right));
            left != right && !as_pointers.any(|(left, right)| self.are_same_pointer(left, right))
        };
        left.len() != right.len()
            || left.chunks(size_of::<u64>()).zip(right.chunks(size_of::<u64>())).any(differ)
    }
}

/// The buffers that each word of the arguments points into in both runs, with the extent of the left one.
fn argument_pairs(left: &Boundary<'_>, right: &Boundary<'_>) -> Vec<(BufferPair, Extent)> {
    let bounds = |side: &Boundary<'_>, pointer| {
        let allocation = side.before.allocation_at(pointer)?;
        Some(side.parts().bounds(allocation, pointer, side.launch.submitted))
    };
    let mut pairs = Vec::new();
    for words in pointers(&left.launch.launch.arguments).zip(pointers(&right.launch.launch.arguments)) {
        let Some((left, left_extent)) = bounds(left, words.0) else { continue };
        let Some((right, right_extent)) = bounds(right, words.1) else { continue };
        if left_extent != Extent::Pool && right_extent != Extent::Pool {
            pairs.push((BufferPair { left, right, from_arguments: true }, left_extent));
        }
    }
    pairs
}

fn word_at(memory: &DeviceMemory, buffer: Allocation, offset: u64) -> Option<DeviceAddr> {
    let address = DeviceAddr(buffer.start.0 + offset);
    let mut bytes = [0; size_of::<u64>()];
    if !buffer.holds(address, bytes.len() as u64) {
        return None;
    }
    memory.read(address, &mut bytes).ok()?;
    Some(DeviceAddr(u64::from_le_bytes(bytes)))
}

/// Pairs variables by name. The name of a private one may come from its file's, so the rest are paired in order.
fn variables(left: &Boundary<'_>, right: &Boundary<'_>) -> Result<Vec<(DeviceAddr, DeviceAddr)>, LogError> {
    let mut others: Vec<_> = right.parts().log.module(right.launch.module)?.variables.iter().collect();
    let mut pairs = Vec::new();
    let mut unnamed = Vec::new();
    for (name, address) in &left.parts().log.module(left.launch.module)?.variables {
        match others.iter().position(|(other, _)| other == name) {
            Some(place) => pairs.push((*address, others.remove(place).1)),
            None => unnamed.push(*address),
        }
    }
    if unnamed.len() == others.len() {
        pairs.extend(unnamed.into_iter().zip(others.iter().map(|(_, address)| *address)));
    }
    Ok(pairs)
}
