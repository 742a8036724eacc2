//! Device memory that the processes of one recording share.
//!
//! Each process has a device, a trace of it and a copy of the memory of its own. The copies are kept equal through a
//! *store* in the recorder. A process *publishes* the bytes that its work has changed, at the latest when it has waited
//! for that work. Before its next operation, another *imports* them. They go into the trace as the host's writes do, so
//! each process's launches can be re-executed and recomputed alone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rangemap::RangeSet;
use rewarp_api::plugin::{Fatal, Host};
use rewarp_api::{Allocation, DeviceMemory, MemoryError, PAGE_SIZE, PageBytes};
use rewarp_schema::DeviceAddr;

use crate::cpu::whole_pages;
use crate::journal::Keeping;
use crate::region::{linear, runs};
use crate::{Device, DeviceError, polling};

/// Names shared memory, in all processes of this recorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareId(pub u64);

/// The recorder's common copy of one shared allocation. Its pages are addressed by their offsets in that.
struct Store {
    id: ShareId,
    size: u64,
    pages: Mutex<DeviceMemory>,
}

/// By id. A store lasts while any process has its memory.
static STORES: Mutex<Vec<Weak<Store>>> = Mutex::new(Vec::new());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn differing_runs(new: &[u8], old: &[u8]) -> RangeSet<usize> {
    new.iter().zip(old).enumerate().filter(|(_, (new, old))| new != old).map(|(at, _)| at..at + 1).collect()
}

impl ShareId {
    fn store(self) -> Option<Arc<Store>> {
        locked(&STORES).get(self.0 as usize)?.upgrade()
    }

    /// `None` if no process has the memory.
    pub fn size(self) -> Option<u64> {
        self.store().map(|store| store.size)
    }
}

/// One process's part in shared memory.
struct Share {
    store: Arc<Store>,
    /// What its copy held when it last published or imported.
    agreed: DeviceMemory,
}

#[derive(Default)]
pub(super) struct Shares {
    /// By the start of the copy.
    all: BTreeMap<u64, Share>,
    /// The pages imported beside running kernels. If one puts the old bytes back, the back end sees no change.
    contested: RangeSet<u64>,
}

impl Shares {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn remove(&mut self, start: DeviceAddr) {
        self.all.remove(&start.0);
    }

    pub fn holds(&self, at: DeviceAddr) -> bool {
        self.ranges().iter().any(|range| range.contains(&at.0))
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        self.all.iter().map(|(&start, share)| start..start + share.store.size).collect()
    }
}

impl Share {
    /// Whether the store holds changes that this process has not imported.
    fn has_news(&mut self) -> bool {
        let pages = locked(&self.store.pages);
        if polling::changed_pages(&pages, &self.agreed).next().is_some() {
            return true;
        }
        // The next comparison then skips every page.
        self.agreed = pages.clone();
        false
    }

    /// Stores the bytes in which `own`, this process's page, differs from `agreed`. The rest are left alone, since
    /// other processes may have changed them.
    fn publish(&mut self, offset: DeviceAddr, own: &PageBytes) -> Result<(), MemoryError> {
        let agreed = self.agreed.page(offset)?;
        if agreed == own {
            return Ok(());
        }
        let mut pages = locked(&self.store.pages);
        for ((stored, &own), &agreed) in pages.page_mut(offset)?.iter_mut().zip(own).zip(agreed) {
            if own != agreed {
                *stored = own;
            }
        }
        self.agreed.set_page(offset, own);
        Ok(())
    }
}

impl Device {
    /// The start of this process's copy.
    pub fn shared_at(&self, id: ShareId) -> Option<DeviceAddr> {
        self.shares.all.iter().find(|(_, share)| share.store.id == id).map(|(&start, _)| DeviceAddr(start))
    }

    /// Lets other processes join an allocation. `None` if the device must first finish its work in flight.
    pub fn share(
        &mut self,
        host: &mut dyn Host,
        allocation: Allocation,
    ) -> Result<Option<ShareId>, DeviceError> {
        if let Some(share) = self.shares.all.get(&allocation.start.0) {
            return Ok(Some(share.store.id));
        }
        if !self.settle_all(host)? {
            return Ok(None);
        }
        let mut pages = DeviceMemory::default();
        for (at, len) in runs(&linear(false, allocation.start.0, allocation.size)) {
            let mut bytes = self.gather(host, &linear(false, at, len))?;
            bytes.resize(bytes.len().next_multiple_of(PAGE_SIZE), 0);
            for (offset, page) in (at - allocation.start.0..).step_by(PAGE_SIZE).zip(bytes.as_chunks().0) {
                pages.set_page(DeviceAddr(offset), page);
            }
        }
        let mut stores = locked(&STORES);
        let id = ShareId(stores.len() as u64);
        let store = Arc::new(Store { id, size: allocation.size, pages: Mutex::new(pages) });
        stores.push(Arc::downgrade(&store));
        drop(stores);
        self.join(host, allocation.start, id)?;
        Ok(Some(id))
    }

    /// Makes the allocation at `start`, which has the size of the shared memory, a copy of that.
    ///
    /// The trace gets all of it as written, since another process may write the value that a byte has already.
    pub fn join(&mut self, host: &mut dyn Host, start: DeviceAddr, id: ShareId) -> Result<(), DeviceError> {
        let store = id.store().ok_or_else(|| Fatal("shared memory has gone while it was opened".into()))?;
        let agreed = locked(&store.pages).clone();
        let all = start.0..start.0 + store.size;
        for (offset, len) in runs(&linear(false, 0, store.size)) {
            let mut bytes = vec![0; len as usize];
            agreed.read_pages(DeviceAddr(offset), &mut bytes)?;
            self.put(host, DeviceAddr(start.0 + offset), &bytes)?;
        }
        self.look_for_changes(host, std::slice::from_ref(&all))?;
        if self.journal.keeping == Keeping::Changes {
            self.journal.dirty.insert(whole_pages(all));
        }
        self.shares.all.insert(start.0, Share { store, agreed });
        self.log_written(host)
    }

    /// Publishes what has changed so far: `look_for_changes` hands the pages that it finds to [`Device::publish`].
    pub(super) fn look_at_shares(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.shares.is_empty() || self.fault.is_some() {
            return Ok(());
        }
        let result = self.look_for_changes(host, &self.shares.ranges());
        self.survive(host, result)
    }

    /// Reads from the back end the shared pages among `changes`, and merges them into their stores.
    pub(super) fn publish(&mut self, changes: &[Range<u64>]) -> Result<(), DeviceError> {
        let contested = Vec::from_iter(self.shares.contested.iter().cloned());
        if self.flight.is_empty() {
            self.shares.contested.clear();
        }
        let mut bytes = Vec::new();
        for (&start, share) in &mut self.shares.all {
            let size = share.store.size;
            for changed in
                changes.iter().chain(&contested).filter(|it| it.start < start + size && start < it.end)
            {
                let offsets = whole_pages(changed.start.saturating_sub(start)..size.min(changed.end - start));
                for (first, len) in runs(&linear(false, offsets.start, offsets.end - offsets.start)) {
                    bytes.clear();
                    bytes.resize(len as usize, 0);
                    self.backend
                        .read(DeviceAddr(start + first), &mut bytes[..len.min(size - first) as usize])?;
                    for (offset, page) in (first..).step_by(PAGE_SIZE).zip(bytes.as_chunks().0) {
                        share.publish(DeviceAddr(offset), page)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Brings the device what other processes have published.
    pub(super) fn import(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        let is_paused = self.paused.is_some() || self.flight.paused.is_some();
        if is_paused || !self.shares.all.values_mut().any(Share::has_news) {
            return Ok(());
        }
        if !self.settle_all(host)? {
            // Launches that still run may see the imported bytes, so the trace must say that they cannot be repeated.
            self.disown_running(host)?;
        }
        // Publish first, or importing a whole page would overwrite this process's own changes to it.
        self.look_at_shares(host)?;
        if self.fault.is_some() {
            return Ok(());
        }
        let result = self.write_news(host);
        self.survive(host, result)
    }

    /// Copies each store's changes to this process's device, and logs them as the host's writes.
    fn write_news(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        for copy in self.shares.ranges() {
            let Some(share) = self.shares.all.get_mut(&copy.start) else { continue };
            let news = locked(&share.store.pages).clone();
            let old = std::mem::replace(&mut share.agreed, news.clone());
            for offset in polling::changed_pages(&news, &old) {
                let at = copy.start + offset.0;
                let page = &news.page(offset)?[..PAGE_SIZE.min((copy.end - at) as usize)];
                if self.flight.is_empty() {
                    self.put(host, DeviceAddr(at), page)?;
                    continue;
                }
                // A kernel that is running may be writing the other bytes.
                for run in differing_runs(page, old.page(offset)?) {
                    self.put(host, DeviceAddr(at + run.start as u64), &page[run])?;
                }
                self.shares.contested.insert(at..at + page.len() as u64);
            }
        }
        // The back end reports changes since it was last asked, so ask now. Otherwise a kernel that restored the
        // bytes from before this import would seem to have changed nothing, and its write would not be published.
        self.look_for_changes(host, &self.shares.ranges())?;
        self.log_written(host)
    }
}
