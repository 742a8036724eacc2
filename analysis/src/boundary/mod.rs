//! What memory before and after a launch tells of it, without its code.
//!
//! A byte that has changed was certainly written. A store of the value that was there cannot be seen, nor can any read.

mod specials;

use std::ops::Range;

use rewarp_api::check::Ranges;
use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Agreement;
pub use specials::Special;

use crate::reach::damaged;
use crate::{Given, LaunchRecord, LogError, Parts};

/// Of a page's runs of changed bytes, so many are kept, and its last.
const MOST_RUNS_OF_A_PAGE: usize = 16;

pub struct Boundary<'a> {
    parts: &'a Parts<'a>,
    pub launch: &'a LaunchRecord,
    pub before: DeviceMemory,
    pub after: DeviceMemory,
    pub given: Vec<Given>,
    /// In order. They hold all that has changed.
    pub(crate) pages: Vec<DeviceAddr>,
}

impl<'a> Boundary<'a> {
    /// `None` unless the run's own memory can be had.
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

    /// Bytes that it has changed. Where those lie in very many runs, some of the runs on each page.
    pub fn changes(&self) -> Result<Ranges, LogError> {
        let mut changes = Ranges::default();
        for &page in &self.pages {
            let old = self.before.page(page).map_err(damaged)?;
            let new = self.after.page(page).map_err(damaged)?;
            let differs = |at: &usize| old[*at] != new[*at];
            let mut from = 0;
            for _ in 0..MOST_RUNS_OF_A_PAGE {
                let Some(start) = (from..PAGE_SIZE).find(differs) else { break };
                from = (start..PAGE_SIZE).find(|at| !differs(at)).unwrap_or(PAGE_SIZE);
                changes.insert(page.0 + start as u64..page.0 + from as u64);
            }
            if let Some(last) = (from..PAGE_SIZE).rfind(differs) {
                changes.insert(page.0 + last as u64..page.0 + last as u64 + 1);
            }
        }
        Ok(changes)
    }

    /// Whether it has changed any of these bytes.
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
