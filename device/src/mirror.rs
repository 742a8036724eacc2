//! Keeps memory that both sides touch equal in the program and on the device.
//!
//! Such memory, pinned or managed, is *mirrored*. The program's copy is the true one, and `Device::layout` holds what
//! the two last agreed on. A *pull* brings the program's changes to the device, and a *push* does the reverse. Pinned
//! memory is mostly a staging buffer, so it stays *hidden* from the device until a pointer into it has gone there, and
//! is *exposed* from then on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rangemap::RangeSet;
use rewarp_api::plugin::{Fatal, Host};
use rewarp_api::{Allocation, AllocationKind, PAGE_SIZE};
use rewarp_schema::device::{Action, Digest};
use rewarp_schema::{DeviceAddr, HostAddr};
use twox_hash::XxHash3_128;

use crate::journal::{Keeping, log};
use crate::region::PIECE;
use crate::{Device, DeviceError};

const PAGE: u64 = PAGE_SIZE as u64;
/// A smaller allocation is compared whole, which is as quick as asking the host which pages it has written.
const LEAST_TRACKED_BYTES: u64 = 64 << 10;
/// The most runs of bytes that one `Handed` record names.
const MOST_HANDED_RUNS: usize = 1024;

#[derive(Default)]
pub(super) struct Mirror {
    /// The pinned allocations that no kernel can reach yet, by their starts.
    hidden: BTreeMap<u64, Allocation>,
    /// The mirrored allocations that kernels can reach, by their starts.
    exposed: BTreeMap<u64, Allocation>,
    /// Bytes that the next push reads even if the back end reports no change in them. The back end compares with what
    /// it last saw, so it misses a kernel that puts those bytes back after they have changed.
    pub unsearched: RangeSet<u64>,
    /// While recipes are kept: what has been brought to the program since the last record.
    handed: RangeSet<u64>,
    /// The last pull has asked the host which pages of every exposed allocation were written, and got an answer.
    pub is_tracked: bool,
}

impl Mirror {
    pub fn added(&mut self, allocation: Allocation) {
        self.is_tracked = false;
        match allocation.kind {
            AllocationKind::Pinned => self.hidden.insert(allocation.start.0, allocation),
            AllocationKind::Managed => self.exposed.insert(allocation.start.0, allocation),
            _ => None,
        };
    }

    pub fn removed(&mut self, start: DeviceAddr) {
        self.hidden.remove(&start.0);
        if let Some(gone) = self.exposed.remove(&start.0).filter(|it| it.size > 0) {
            self.unsearched.remove(gone.range());
        }
    }

    pub fn is_exposed(&self, start: DeviceAddr) -> bool {
        self.exposed.contains_key(&start.0)
    }

    pub fn has_exposed(&self) -> bool {
        !self.exposed.is_empty()
    }

    pub fn exposed_bytes(&self) -> u64 {
        self.exposed.values().map(|allocation| allocation.size).sum()
    }

    /// The addresses among which lie all that point into a hidden allocation, or just past one.
    pub fn hidden_bounds(&self) -> Range<u64> {
        match (self.hidden.values().next(), self.hidden.values().next_back()) {
            (Some(first), Some(last)) => first.start.0..last.range().end + 1,
            _ => 0..0,
        }
    }

    /// Whether memory that both sides touch lies among `bytes`.
    pub fn overlaps(&self, bytes: Range<u64>) -> bool {
        let last = self.exposed.range(..bytes.end).next_back();
        last.is_some_and(|(_, allocation)| allocation.range().end > bytes.start)
    }

    /// The parts of `bytes` that are mirrored.
    fn parts_of(&self, bytes: &Range<u64>) -> Vec<Range<u64>> {
        let mut parts = Vec::new();
        for allocations in [&self.exposed, &self.hidden] {
            let below = allocations.range(..bytes.end).rev().map(|(_, allocation)| allocation.range());
            let overlapping = below.take_while(|range| range.end > bytes.start);
            parts.extend(overlapping.map(|range| range.start.max(bytes.start)..range.end.min(bytes.end)));
        }
        parts
    }

    /// Exposes whatever the aligned words of `bytes`, which lie at `address`, point into or just past.
    fn scan(&mut self, address: u64, bytes: &[u8]) -> Vec<Allocation> {
        let mut found = Vec::new();
        let bounds = self.hidden_bounds();
        if bounds.is_empty() {
            return found;
        }
        let aligned = bytes.get((address.wrapping_neg() % 8) as usize..).unwrap_or_default();
        for word in aligned.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)) {
            if bounds.contains(&word)
                && let Some((&start, &allocation)) = self.hidden.range(..=word).next_back()
                && word <= allocation.range().end
            {
                self.hidden.remove(&start);
                self.exposed.insert(start, allocation);
                self.is_tracked = false;
                found.push(allocation);
            }
        }
        found
    }
}

impl Device {
    /// Lets kernels reach the pinned memory that `bytes`, which go to `address` on the device, point into.
    pub(super) fn expose(&mut self, address: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        for allocation in self.mirror.scan(address, bytes) {
            if !self.is_software() {
                self.back_in_place(allocation, 0).map_err(|error| {
                    Fatal(format!(
                        "cannot let the GPU reach the host memory at {}: {error}",
                        allocation.start
                    ))
                })?;
            }
        }
        Ok(())
    }

    /// Brings the program's changes to the device.
    pub(super) fn pull_mirrors(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        // The program had written nothing when it deferred the call. What it has written since is for a later launch.
        if host.is_deferred() && self.mirror.is_tracked {
            return Ok(());
        }
        let mut pulled = BTreeSet::new();
        let mut is_tracked = true;
        // What is pulled may hold pointers that expose more.
        while pulled.len() < self.mirror.exposed.len() {
            for (start, allocation) in self.mirror.exposed.clone() {
                if pulled.insert(start) {
                    let written = self.written_by_host(host, allocation);
                    is_tracked &= written.is_some();
                    for bytes in written.unwrap_or_else(|| vec![allocation.range()]) {
                        self.pull(host, bytes)?;
                    }
                }
            }
        }
        self.mirror.is_tracked = is_tracked;
        Ok(())
    }

    /// The parts of an allocation that the program may have written since they were last pulled, if the host can tell.
    fn written_by_host(&self, host: &mut dyn Host, allocation: Allocation) -> Option<Vec<Range<u64>>> {
        let all = allocation.range();
        // A program that lags may defer its launches, but only if all its writes are tracked.
        let is_worthwhile = allocation.size >= LEAST_TRACKED_BYTES || self.lag.is_behind();
        // The program's own memory may be a file's, which others can write.
        if !is_worthwhile || !self.addresses.is_mapped(allocation.start) {
            return None;
        }
        let pages = host.written_pages(HostAddr(all.start), allocation.size)?;
        Some(pages.into_iter().map(|pages| pages.start..pages.end.min(all.end)).collect())
    }

    /// Writes to the device those of the program's `bytes` that differ from what both sides last agreed on.
    fn pull(&mut self, host: &mut dyn Host, bytes: Range<u64>) -> Result<(), DeviceError> {
        let mut buffer = Vec::new();
        for piece in pieces(bytes, PIECE) {
            buffer.resize((piece.end - piece.start) as usize, 0);
            // The program may unmap memory that it registered. The device then keeps what it had.
            if host.read(HostAddr(piece.start), &mut buffer).is_err() {
                return Ok(());
            }
            let mut runs = self.disagreements(piece.start, &buffer)?;
            if !runs.is_empty() {
                self.lag.end_burst();
            }
            // The launches that were left to run must not see these bytes, and may have written others in their pages.
            if !runs.is_empty() && self.lag.is_behind() {
                self.settle_all(host)?;
                host.read(HostAddr(piece.start), &mut buffer)?;
                runs = self.disagreements(piece.start, &buffer)?;
            }
            for run in runs {
                self.put(host, DeviceAddr(piece.start + run.start as u64), &buffer[run])?;
            }
        }
        Ok(())
    }

    /// Brings the program what the device has changed in `changes`.
    pub(super) fn push_mirrors(
        &mut self,
        host: &mut dyn Host,
        changes: &[Range<u64>],
    ) -> Result<(), DeviceError> {
        let parts: Vec<_> = changes.iter().flat_map(|pages| self.mirror.parts_of(pages)).collect();
        let mut buffer = Vec::new();
        for piece in parts.into_iter().flat_map(|part| pieces(part, PIECE)) {
            buffer.resize((piece.end - piece.start) as usize, 0);
            self.backend.read(DeviceAddr(piece.start), &mut buffer)?;
            if self.lag.is_behind() && !self.flight.is_empty() {
                // A running kernel may have changed it between its digest and its reading.
                self.mirror.unsearched.insert(piece.clone());
            }
            for run in self.disagreements(piece.start, &buffer)? {
                let at = piece.start + run.start as u64;
                let merged = self.merge_with_host(host, at, &buffer[run.clone()])?;
                self.layout.write(DeviceAddr(at), &buffer[run.clone()])?;
                if self.journal.keeping == Keeping::Recipes && !self.is_software() {
                    self.mirror.handed.insert(at..at + run.len() as u64);
                }
                if host.write(HostAddr(at), merged.as_deref().unwrap_or(&buffer[run])).is_err()
                    && is_alive(host)
                {
                    host.warn(&format!(
                        "a kernel wrote to host memory at {at:#x}, which the program has unmapped"
                    ));
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// While the program lags: its own bytes at `at`, overwritten by those of `bytes` that the device has changed.
    /// `None` if there is nothing to merge, so that `bytes` can be written as they are.
    fn merge_with_host(
        &self,
        host: &dyn Host,
        at: u64,
        bytes: &[u8],
    ) -> Result<Option<Vec<u8>>, DeviceError> {
        if !self.lag.is_behind() && !host.is_deferred() {
            return Ok(None);
        }
        let mut merged = vec![0; bytes.len()];
        let mut agreed = vec![0; bytes.len()];
        self.layout.read(DeviceAddr(at), &mut agreed)?;
        if host.read(HostAddr(at), &mut merged).is_err() {
            return Ok(None);
        }
        for ((merged, &new), &old) in merged.iter_mut().zip(bytes).zip(&agreed) {
            if new != old {
                *merged = new;
            }
        }
        Ok(Some(merged))
    }

    /// Brings the program what kernels have changed in the memory that both sides touch.
    pub(super) fn look_at_mirrors(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        let exposed: Vec<_> = self.mirror.exposed.values().map(Allocation::range).collect();
        if exposed.is_empty() {
            return Ok(());
        }
        self.look_for_changes(host, &exposed)?;
        // A running kernel may change a page and change it back, between its digest and its reading.
        if self.flight.has_overlapped { self.push_mirrors(host, &exposed) } else { Ok(()) }
    }

    /// Logs a digest of what the program has been handed, for recomputation to compare with.
    pub(super) fn log_handed(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        let handed = std::mem::take(&mut self.mirror.handed);
        let is_current = self.flight.is_empty() && !self.lag.is_behind();
        if handed.is_empty() || !is_current || self.journal.keeping != Keeping::Recipes {
            return Ok(());
        }
        let mut hasher = XxHash3_128::new();
        let mut bytes = Vec::new();
        for run in handed.into_iter().take(MOST_HANDED_RUNS) {
            for piece in pieces(run.clone(), PAGE) {
                let page = self.layout.page(DeviceAddr(piece.start))?;
                hasher.write(&page[(piece.start % PAGE) as usize..][..(piece.end - piece.start) as usize]);
            }
            bytes.push(DeviceAddr(run.start)..DeviceAddr(run.end));
        }
        log(host, Action::Handed { bytes, digest: Digest(hasher.finish_128()) })
    }

    /// Pulls and then pushes, beside a kernel that is running.
    pub(super) fn exchange_mirrors(&mut self, host: &mut dyn Host) -> Result<(), DeviceError> {
        self.pull_mirrors(host)?;
        if !self.journal.inputs.is_empty() {
            self.disown_running(host)?;
        }
        self.log_written(host)?;
        self.look_at_mirrors(host)
    }

    /// Where `bytes`, which lie at `start`, differ from what both sides last agreed on. Those are whole pages, unless
    /// both sides have been running, and so may have written to one page.
    fn disagreements(&self, start: u64, bytes: &[u8]) -> Result<Vec<Range<usize>>, DeviceError> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        let mut add = |run: Range<usize>| match runs.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => runs.push(run),
        };
        for piece in pieces(start..start + bytes.len() as u64, PAGE) {
            let place = (piece.start - start) as usize..(piece.end - start) as usize;
            let agreed =
                &self.layout.page(DeviceAddr(piece.start))?[(piece.start % PAGE) as usize..][..place.len()];
            if *agreed == bytes[place.clone()] {
                continue;
            }
            if !self.flight.has_overlapped {
                add(place);
                continue;
            }
            for (at, _) in place.zip(agreed).filter(|&(at, old)| bytes[at] != *old) {
                add(at..at + 1);
            }
        }
        Ok(runs)
    }
}

/// Cuts `bytes` at the multiples of `size`.
fn pieces(bytes: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    let starts = (bytes.start / size * size..bytes.end).step_by(size as usize);
    starts.map(move |start| start.max(bytes.start)..(start + size).min(bytes.end)).filter(|it| !it.is_empty())
}

/// Whether the program still has its memory. It may be killed during a kernel, as when live mode is quit, and its `exe`
/// link goes when its memory does.
fn is_alive(host: &dyn Host) -> bool {
    std::fs::read_link(format!("/proc/{}/exe", host.tid())).is_ok()
}
