//! What memory before and after a launch tells of it, without its code.
//!
//! A byte that has changed was certainly written. A store of the value that was there cannot be seen, nor can any read.

mod specials;

use std::ops::Range;

use rewarp_api::check::Ranges;
use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Agreement;
use rewarp_symbols::floats_in;
pub use specials::Special;

use crate::reach::damaged;
use crate::{Element, Given, LaunchRecord, LogError, Parts};

/// The most runs of changed bytes that are kept for one page, besides its last changed byte.
const MOST_RUNS_OF_A_PAGE: usize = 16;

pub struct Boundary<'a> {
    parts: &'a Parts<'a>,
    pub launch: &'a LaunchRecord,
    pub before: DeviceMemory,
    pub after: DeviceMemory,
    pub given: Vec<Given>,
    /// The pages that the launch may have changed, in order.
    pub(crate) pages: Vec<DeviceAddr>,
}

impl<'a> Boundary<'a> {
    /// Loads the memory around a launch. Returns `None` if it is unavailable, or is known to differ from the run's.
    pub fn of(parts: &'a Parts<'a>, launch: &'a LaunchRecord) -> Result<Option<Self>, LogError> {
        let log = parts.log;
        if !launch.snapshots {
            return Ok(None);
        }
        let memories =
            log.memory_before(launch.index).and_then(|before| Ok((before, log.memory_after(launch.index)?)));
        let (before, after) = match memories {
            Err(LogError::Unavailable(reason)) => {
                tracing::info!("the memory of launch {} is unavailable: {reason}", launch.index);
                return Ok(None);
            }
            memories => memories?,
        };
        if matches!(log.agreement(launch), Agreement::Differs(_)) {
            return Ok(None);
        }
        let given = parts.given_to(launch, &before);
        let pages = after.changed_pages(&before);
        Ok(Some(Self { parts, launch, before, after, given, pages }))
    }

    pub(crate) fn parts(&self) -> &'a Parts<'a> {
        self.parts
    }

    /// The types of float in the kernel's name.
    pub(crate) fn named_floats(&self) -> Vec<Element> {
        floats_in(&self.launch.launch.kernel).into_iter().filter_map(Element::of).collect()
    }

    /// The least that a store at `address` can have written, as far as the kernel's types tell.
    fn element_bytes(&self, address: DeviceAddr, floats: &[Element]) -> u64 {
        let declared = self.given_at(address).and_then(Given::element);
        let narrowest = floats.iter().copied().min_by_key(|element| element.bytes());
        declared.or(narrowest).map_or(1, |element| element.bytes() as u64)
    }

    /// The elements that the launch has changed. On a page with very many runs of them, some runs are left out.
    pub fn changes(&self) -> Result<Ranges, LogError> {
        let mut changes = Ranges::default();
        let floats = self.named_floats();
        for &page in &self.pages {
            let mut insert = |start: usize, end: usize| {
                let start = page.0 + start as u64;
                let size = self.element_bytes(DeviceAddr(start), &floats);
                changes.insert(start - start % size..(page.0 + end as u64).next_multiple_of(size));
            };
            let old = self.before.page(page).map_err(damaged)?;
            let new = self.after.page(page).map_err(damaged)?;
            let differs = |at: &usize| old[*at] != new[*at];
            let mut from = 0;
            for _ in 0..MOST_RUNS_OF_A_PAGE {
                let Some(start) = (from..PAGE_SIZE).find(differs) else { break };
                from = (start..PAGE_SIZE).find(|at| !differs(at)).unwrap_or(PAGE_SIZE);
                insert(start, from);
            }
            if let Some(last) = (from..PAGE_SIZE).rfind(differs) {
                insert(last, last + 1);
            }
        }
        Ok(changes)
    }

    /// Whether the launch has changed any of these bytes.
    pub fn has_changed(&self, bytes: Range<u64>) -> Result<bool, LogError> {
        let first = self.pages.partition_point(|page| page.0.saturating_add(PAGE_SIZE as u64) <= bytes.start);
        for &page in self.pages[first..].iter().take_while(|page| page.0 < bytes.end) {
            if on_page(&self.before, page, &bytes)? != on_page(&self.after, page, &bytes)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Those of `bytes` that lie on a page.
fn on_page<'a>(memory: &'a DeviceMemory, page: DeviceAddr, bytes: &Range<u64>) -> Result<&'a [u8], LogError> {
    let offset = |address: u64| address.saturating_sub(page.0).min(PAGE_SIZE as u64) as usize;
    let end = offset(bytes.end);
    Ok(&memory.page(page).map_err(damaged)?[offset(bytes.start).min(end)..end])
}
