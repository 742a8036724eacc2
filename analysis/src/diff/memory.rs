//! Compares the memory of one launch in two runs, element by element.
//!
//! Inputs and outputs are compared apart. A launch whose inputs agree and whose outputs differ is itself the cause,
//! while one whose inputs differ only passes a difference on.

use std::collections::BTreeSet;
use std::ops::Range;

use rewarp_api::check::{Knowledge, Ranges, Request};
use rewarp_api::isa::Stop;
use rewarp_api::{Allocation, DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;

use super::buffers::{BufferPair, Buffers};
use super::partners::{Compared, without_mismatches};
use super::{Differences, Example, Options};
use crate::boundary::Boundary;
use crate::reach::{damaged, pages_of};
use crate::{Element, Given, LogError};

/// The differing elements that are kept for showing.
pub(super) const EXAMPLES: usize = 10;
const BLOCK: u64 = PAGE_SIZE as u64;

pub(super) struct Comparison<'a> {
    pub sides: [&'a Boundary<'a>; 2],
    pub buffers: Buffers<'a>,
    pub options: &'a Options,
}

pub(super) struct Inputs {
    pub differences: Differences,
    /// True if what the launches read is unknown, so that the inputs had to be guessed.
    pub is_guess: bool,
}

impl Comparison<'_> {
    /// The elements that either launch changed, and that differ afterwards.
    pub fn outputs(&self) -> Result<Differences, LogError> {
        let changed = self.sides.map(|side| side.pages.clone());
        let mut all = Vec::new();
        for pair in self.buffers.iter() {
            let was_changed = |bytes: Range<u64>| {
                let [left, right] = self.sides;
                has_changed(left, pair.left, bytes.clone()) || has_changed(right, pair.right, bytes)
            };
            let mut found = Differences::default();
            self.compare(self.sides.map(|side| &side.after), pair, &changed, &was_changed, &mut found)?;
            all.push(Compared { buffers: [pair.left, pair.right], found });
        }
        // Memory that cannot be read has already failed the comparison.
        let is_written =
            |run: usize, buffer: Allocation| self.sides[run].has_changed(buffer.range()).unwrap_or(true);
        Ok(without_mismatches(all, &is_written))
    }

    /// The elements that differ beforehand, and that either launch reads. `pages` hold all that may differ.
    ///
    /// `has_effect` says that the launches' outputs or ends differ.
    pub fn inputs(&self, pages: &[Vec<DeviceAddr>; 2], has_effect: bool) -> Result<Inputs, LogError> {
        let memories = self.sides.map(|side| &side.before);
        // Builds nearly always differ in some string. Asking of every launch whether it reads that would be slow.
        let pairs = || self.buffers.iter().filter(|pair| pair.from_arguments || has_effect);
        let mut reachable = Differences::default();
        for pair in pairs() {
            self.compare(memories, pair, pages, &|_| true, &mut reachable)?;
        }
        if reachable.count == 0 {
            return Ok(Inputs { differences: reachable, is_guess: false });
        }
        let (Some(left), Some(right)) = (reads(self.sides[0]), reads(self.sides[1])) else {
            tracing::info!(
                "launch {} cannot be re-executed, so its reads are guessed",
                self.sides[0].launch.index
            );
            let differences =
                if has_effect { self.unchanged_buffers(pages)? } else { Differences::default() };
            return Ok(Inputs { differences, is_guess: true });
        };
        let mut all = Vec::new();
        for pair in pairs() {
            let is_read = |bytes: Range<u64>| {
                overlaps(&left, pair.left, bytes.clone()) || overlaps(&right, pair.right, bytes)
            };
            let mut found = Differences::default();
            self.compare(memories, pair, pages, &is_read, &mut found)?;
            all.push(Compared { buffers: [pair.left, pair.right], found });
        }
        let is_read = |run: usize, buffer: Allocation| overlaps([&left, &right][run], buffer, 0..buffer.size);
        Ok(Inputs { differences: without_mismatches(all, &is_read), is_guess: false })
    }

    /// Guesses the inputs of launches that cannot be re-executed. Only the buffers that neither changes count, since
    /// an output buffer holds whatever happened to be there before.
    fn unchanged_buffers(&self, pages: &[Vec<DeviceAddr>; 2]) -> Result<Differences, LogError> {
        let [left, right] = self.sides;
        let mut all = Vec::new();
        for pair in self.buffers.iter() {
            if !left.has_changed(pair.left.range())? && !right.has_changed(pair.right.range())? {
                let mut found = Differences::default();
                self.compare([&left.before, &right.before], pair, pages, &|_| true, &mut found)?;
                all.push(Compared { buffers: [pair.left, pair.right], found });
            }
        }
        Ok(without_mismatches(all, &|_, _| true))
    }

    /// Adds the differing elements on `pages` of a pair, where `counts` accepts their offsets.
    fn compare(
        &self,
        memories: [&DeviceMemory; 2],
        pair: &BufferPair,
        pages: &[Vec<DeviceAddr>; 2],
        counts: &dyn Fn(Range<u64>) -> bool,
        found: &mut Differences,
    ) -> Result<(), LogError> {
        let size = pair.left.size.min(pair.right.size);
        let declared =
            self.options.element.or(self.sides[0].given_at(pair.left.start).and_then(Given::element));
        let element_bytes = declared.unwrap_or(Element::F32).bytes();
        let mut blocks = blocks_on(&pages[0], pair.left);
        blocks.extend(blocks_on(&pages[1], pair.right));
        for &start in blocks.range(..size) {
            let bytes = start..size.min(start + BLOCK);
            let left = read(memories[0], pair.left, bytes.clone())?;
            let right = read(memories[1], pair.right, bytes.clone())?;
            if left == right {
                continue;
            }
            let elements = left.chunks(element_bytes).zip(right.chunks(element_bytes));
            for (offset, (left, right)) in bytes.step_by(element_bytes).zip(elements) {
                if left == right || !counts(offset..offset + left.len() as u64) {
                    continue;
                }
                let values = [left, right];
                let element = declared.unwrap_or_else(|| Element::guess(values));
                let is_close =
                    self.options.tolerance.is_some_and(|tolerance| element.agree(values, tolerance));
                if is_close || self.buffers.hold_same_pointer(memories, pair, offset) {
                    continue;
                }
                found.count += 1;
                if found.elements.len() < EXAMPLES {
                    found.elements.push(Example {
                        buffer: pair.left.start.to_string(),
                        buffer_bytes: pair.left.size,
                        is_part: false,
                        name: None,
                        allocated: None,
                        allocated_by: None,
                        tensor: None,
                        addresses: [pair.left, pair.right].map(|buffer| DeviceAddr(buffer.start.0 + offset)),
                        offset,
                        index: offset / element_bytes as u64,
                        values: values.map(|bytes| element.show(bytes)),
                    });
                }
            }
        }
        Ok(())
    }
}

/// The offsets of the blocks of `buffer` that lie on any of `pages`. A buffer need not start on a page.
fn blocks_on(pages: &[DeviceAddr], buffer: Allocation) -> BTreeSet<u64> {
    let edges = pages_of(pages, &buffer).iter().flat_map(|page| [page.0, page.0 + BLOCK - 1]);
    edges.map(|address| address.saturating_sub(buffer.start.0) / BLOCK * BLOCK).collect()
}

fn read(memory: &DeviceMemory, buffer: Allocation, offsets: Range<u64>) -> Result<Vec<u8>, LogError> {
    let mut bytes = vec![0; (offsets.end - offsets.start) as usize];
    memory.read(DeviceAddr(buffer.start.0 + offsets.start), &mut bytes).map_err(damaged)?;
    Ok(bytes)
}

fn has_changed(side: &Boundary<'_>, buffer: Allocation, offsets: Range<u64>) -> bool {
    read(&side.before, buffer, offsets.clone()).ok() != read(&side.after, buffer, offsets).ok()
}

fn overlaps(ranges: &Ranges, buffer: Allocation, offsets: Range<u64>) -> bool {
    ranges.within(buffer.start.0 + offsets.start..buffer.start.0 + offsets.end).next().is_some()
}

/// The memory whose earlier contents a launch uses, if re-execution can tell.
fn reads(side: &Boundary<'_>) -> Option<Ranges> {
    let launch = side.launch;
    let module = side.parts().log.code(launch.module).ok()?;
    let mut known = Knowledge::default();
    known.written.insert(0..u64::MAX);
    let request = Request { until: Some(launch.step_limit()), ..Request::new(launch.index, &mut known) };
    let checked = module.check(&launch.launch, side.before.clone(), request).ok()?;
    if checked.partial || checked.stop != Stop::Finished {
        return None;
    }
    Some(checked.inherited)
}
