//! Keeps memory that both sides touch equal in the program and on the device.
//!
//! The program's copy is the true one. Pinned memory is mostly a staging buffer, so it is brought to the
//! device only once a pointer into it has gone there.

use std::collections::{BTreeMap, BTreeSet};

use rewarp_schema::{DeviceAddr, HostAddr};

use super::Device;
use rewarp_api::plugin::{Fatal, Host};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory, PAGE_SIZE};

const PAGE: u64 = PAGE_SIZE as u64;
const PIECE: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Mirror {
    /// By start address: what no kernel can reach yet.
    hidden: BTreeMap<u64, Allocation>,
    exposed: BTreeMap<u64, Allocation>,
}

impl Mirror {
    pub fn added(&mut self, allocation: Allocation) {
        match allocation.kind {
            AllocationKind::Pinned => self.hidden.insert(allocation.start.0, allocation),
            AllocationKind::Managed => self.exposed.insert(allocation.start.0, allocation),
            _ => None,
        };
    }

    pub fn removed(&mut self, start: DeviceAddr) {
        self.hidden.remove(&start.0);
        self.exposed.remove(&start.0);
    }

    pub(super) fn is_exposed(&self, start: DeviceAddr) -> bool {
        self.exposed.contains_key(&start.0)
    }

    /// Whether memory that both sides touch lies in the page that starts at `page`.
    pub(super) fn overlaps_page(&self, page: DeviceAddr) -> bool {
        let last = self.exposed.range(..page.0 + PAGE).next_back();
        last.is_some_and(|(_, allocation)| allocation.range().end > page.0)
    }

    /// Exposes whatever the aligned words of `bytes`, which lie at `address`, point into or just past.
    pub fn scan(&mut self, address: u64, bytes: &[u8]) {
        let (Some(first), Some(last)) = (self.hidden.values().next(), self.hidden.values().next_back())
        else {
            return;
        };
        let bounds = first.start.0..=last.range().end;
        let aligned = bytes.get((address.wrapping_neg() % 8) as usize..).unwrap_or_default();
        for word in aligned.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)) {
            if bounds.contains(&word)
                && let Some((&start, &allocation)) = self.hidden.range(..=word).next_back()
                && word <= allocation.range().end
            {
                self.hidden.remove(&start);
                self.exposed.insert(start, allocation);
            }
        }
    }
}

impl Device {
    /// Brings the program's changes to the device.
    pub(super) fn pull_mirrors(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        let mut pulled = BTreeSet::new();
        let mut buffer = Vec::new();
        // What is pulled may hold pointers that expose more.
        while pulled.len() < self.mirror.exposed.len() {
            for (start, allocation) in self.mirror.exposed.clone() {
                if pulled.insert(start) {
                    self.pull(host, allocation, &mut buffer)?;
                }
            }
        }
        Ok(())
    }

    fn pull(
        &mut self,
        host: &mut dyn Host,
        allocation: Allocation,
        buffer: &mut Vec<u8>,
    ) -> Result<(), Fatal> {
        let mut at = allocation.start.0;
        let end = allocation.range().end;
        while at < end {
            buffer.resize(((at / PIECE + 1) * PIECE).min(end).abs_diff(at) as usize, 0);
            // The program may unmap memory that it registered. The device then keeps what it had.
            if host.read(HostAddr(at), buffer).is_err() {
                return Ok(());
            }
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                let offset = (at % PAGE) as usize;
                let piece;
                (piece, rest) = rest.split_at(rest.len().min(PAGE_SIZE - offset));
                if self.memory.page(DeviceAddr(at))?[offset..offset + piece.len()] != *piece {
                    self.memory.write(DeviceAddr(at), piece)?;
                    self.mirror.scan(at, piece);
                }
                at += piece.len() as u64;
            }
        }
        Ok(())
    }

    /// Brings the device's changes since `before` to the program.
    pub(super) fn push_mirrors(&mut self, host: &mut dyn Host, before: &DeviceMemory) -> Result<(), Fatal> {
        if self.mirror.exposed.is_empty() && self.mirror.hidden.is_empty() {
            return Ok(());
        }
        let mut runs: Vec<(u64, Vec<u8>)> = Vec::new();
        for page in self.memory.changed_pages(before) {
            let new = self.memory.page(page)?;
            let old = before.page(page)?;
            let candidates =
                [&self.mirror.exposed, &self.mirror.hidden].into_iter().flat_map(|allocations| {
                    let below =
                        allocations.range(..page.0 + PAGE).rev().map(|(_, allocation)| allocation.range());
                    below.take_while(|range| range.end > page.0)
                });
            for range in candidates {
                let within =
                    range.start.saturating_sub(page.0) as usize..(range.end - page.0).min(PAGE) as usize;
                if new[within.clone()] == old[within.clone()] {
                    continue;
                }
                let at = page.0 + within.start as u64;
                match runs.last_mut() {
                    Some((start, bytes)) if *start + bytes.len() as u64 == at => bytes.extend(&new[within]),
                    _ => runs.push((at, new[within].to_vec())),
                }
            }
        }
        for (at, bytes) in runs {
            if host.write(HostAddr(at), &bytes).is_err() && is_alive(host) {
                host.warn(&format!(
                    "a kernel wrote to host memory at {at:#x}, which the program has unmapped"
                ));
            }
        }
        Ok(())
    }
}

/// The program may be killed during a kernel, as when live mode is quit. The link goes when its memory does.
fn is_alive(host: &dyn Host) -> bool {
    std::fs::read_link(format!("/proc/{}/exe", host.tid())).is_ok()
}
