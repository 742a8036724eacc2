//! Keeps code on a detour out of the holes of partial files, which it would read as zeros.
//!
//! Their mappings lose all access when the detour first runs. Each fault then opens the pages around it, if the trace or
//! a local file has them.

use std::ops::Range;
use std::path::PathBuf;

use rewarp_schema::Tid;
use rewarp_schema::host::Backing;

use super::Machine;
use super::memory::real_protection;
use crate::Result;
use crate::error::Attempt;
use crate::layout::{PAGE, page_of, span};

/// What a fault had to do with a guard.
pub enum Guarded {
    No,
    /// The instruction can be tried again.
    Opened,
    /// Neither the trace nor this machine has that page of this file.
    Unavailable(PathBuf),
}

impl Machine {
    pub(super) fn guard_partial_files(&mut self, tid: Tid) -> Result<()> {
        if self.opened_pages.is_some() {
            return Ok(());
        }
        self.opened_pages = Some(Default::default());
        let regions: Vec<_> = self.world.process(tid)?.space.regions.iter().collect();
        for region in regions.iter().filter(|region| region.partial().is_some()) {
            self.change_map(tid, libc::SYS_mprotect, &[region.start, region.len(), libc::PROT_NONE as u64])?;
        }
        Ok(())
    }

    pub(super) fn has_partial(&self, range: Range<u64>) -> bool {
        self.world.process(self.current_thread()).is_ok_and(|it| it.space.regions.has_partial(range))
    }

    /// After a `SIGSEGV` of thread `tid`, opens the pages around the fault, if a guard was its cause.
    pub(super) fn open_guard(&mut self, tid: Tid) -> Result<Guarded> {
        let process = self.world.process_mut(tid)?;
        let page = page_of(process.tracee.signal_info().to("read a signal")?.si_addr);
        let regions = &process.space.regions;
        let Some(region) = regions.at(page) else { return Ok(Guarded::No) };
        let Backing::Partial(number) = region.source.backing else { return Ok(Guarded::No) };
        let Some(opened) = self.opened_pages.as_mut().filter(|opened| !opened.contains(&page)) else {
            return Ok(Guarded::No);
        };
        let is_available = regions.available(span(page, PAGE)) == PAGE;
        let offset = region.offset.wrapping_add(page - region.start);
        let file = self.partial_files.get(number);
        let run = if is_available { file.and_then(|file| file.run_at(offset)) } else { None };
        let Some(run) = run else {
            return Ok(Guarded::Unavailable(region.source.path.clone()));
        };
        let addresses = region.addresses_of(&run);
        let start = addresses.start.next_multiple_of(PAGE).min(page);
        let end = page_of(addresses.end).max(page + PAGE);
        opened.insert(start..end);
        self.change_map(tid, libc::SYS_mprotect, &[start, end - start, real_protection(region.prot) as u64])?;
        Ok(Guarded::Opened)
    }
}
