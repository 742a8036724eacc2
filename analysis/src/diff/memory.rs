//! Compares the memory of one launch in two runs, element by element.

use std::collections::BTreeSet;
use std::ops::Range;

use rewarp_api::check::{Knowledge, Ranges, Request};
use rewarp_api::isa::Stop;
use rewarp_api::{Allocation, DeviceMemory, PAGE_SIZE};
use rewarp_schema::{DeviceAddr, Step};

use super::buffers::{BufferPair, Buffers, Side};
use super::{Differences, Element, Example, Options};
use crate::LogError;
use crate::reach::{damaged, pages_of};

/// The differing elements that are kept for showing.
const EXAMPLES: usize = 10;
/// Bounds the re-execution of a launch whose steps were not counted.
const STEP_LIMIT: Step = Step(1 << 32);
const BLOCK: u64 = PAGE_SIZE as u64;

pub(super) struct Comparison<'a> {
    pub sides: [&'a Side<'a>; 2],
    pub buffers: Buffers<'a>,
    pub options: Options,
}

impl Comparison<'_> {
    /// The elements that either launch changed, and that differ afterwards.
    pub fn outputs(&self) -> Result<Differences, LogError> {
        let changed = self.sides.map(|side| side.after.changed_pages(&side.before));
        let mut found = Differences::default();
        for pair in self.buffers.iter() {
            let was_changed = |bytes: Range<u64>| {
                let [left, right] = self.sides;
                has_changed(left, pair.left, bytes.clone()) || has_changed(right, pair.right, bytes)
            };
            self.compare(self.sides.map(|side| &side.after), pair, &changed, &was_changed, &mut found)?;
        }
        Ok(found)
    }

    /// The elements that differ beforehand, and that either launch reads. `pages` hold all that may differ.
    pub fn inputs(
        &self,
        pages: &[Vec<DeviceAddr>; 2],
        with_variables: bool,
    ) -> Result<Differences, LogError> {
        let memories = self.sides.map(|side| &side.before);
        let pairs = || self.buffers.iter().filter(|pair| pair.from_arguments || with_variables);
        let mut reachable = Differences::default();
        for pair in pairs() {
            self.compare(memories, pair, pages, &|_| true, &mut reachable)?;
        }
        if reachable.count == 0 {
            return Ok(reachable);
        }
        let (Some(left), Some(right)) = (reads(self.sides[0]), reads(self.sides[1])) else {
            tracing::info!(
                "launch {} cannot be re-executed, so all it can reach counts as read",
                self.sides[0].launch.index
            );
            return Ok(reachable);
        };
        let mut read = Differences::default();
        for pair in pairs() {
            let is_read = |bytes: Range<u64>| {
                overlaps(&left, pair.left, bytes.clone()) || overlaps(&right, pair.right, bytes)
            };
            self.compare(memories, pair, pages, &is_read, &mut read)?;
        }
        Ok(read)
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
        let element_bytes = self.options.element.unwrap_or(Element::F32).bytes();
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
                let element = self.options.element.unwrap_or_else(|| Element::guess(values));
                let is_close =
                    self.options.tolerance.is_some_and(|tolerance| element.agree(values, tolerance));
                if is_close || self.buffers.hold_same_pointer(memories, pair, offset) {
                    continue;
                }
                found.count += 1;
                if found.elements.len() < EXAMPLES {
                    found.elements.push(Example {
                        buffer: pair.left.start.to_string(),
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

fn has_changed(side: &Side<'_>, buffer: Allocation, offsets: Range<u64>) -> bool {
    read(&side.before, buffer, offsets.clone()).ok() != read(&side.after, buffer, offsets).ok()
}

fn overlaps(ranges: &Ranges, buffer: Allocation, offsets: Range<u64>) -> bool {
    ranges.within(buffer.start.0 + offsets.start..buffer.start.0 + offsets.end).next().is_some()
}

/// The memory whose earlier contents a launch uses, if re-execution can tell.
fn reads(side: &Side<'_>) -> Option<Ranges> {
    let launch = side.launch;
    let module = side.log.code(launch.module).ok()?;
    let mut known = Knowledge::default();
    known.written.insert(0..u64::MAX);
    let until = launch.steps.map_or(STEP_LIMIT, |steps| Step(steps.0.saturating_add(1)));
    let request = Request { until: Some(until), ..Request::new(launch.index, &mut known) };
    let checked = module.check(&launch.launch, side.before.clone(), request).ok()?;
    if checked.partial || checked.stop != Stop::Finished {
        return None;
    }
    Some(checked.inherited)
}
