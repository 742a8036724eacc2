//! Copies and fills.

use std::ops::Range;

use rewarp_schema::DeviceAddr;

use crate::driver::error::*;
use crate::driver::{Driver, Result, Vendor, in_context, require};
use crate::memory::{HOST_PAGE, Kind};
use crate::streams::{Work, synchronize_stream};

/// What one end of a copy must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    /// Memory that the stream's GPU can reach.
    Device,
    /// Any GPU's.
    Peer,
}

/// Rows of bytes.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: u64,
    pub pitch: u64,
    pub side: Side,
}

impl Side {
    pub fn at(self, start: u64) -> Rows {
        Rows { start, pitch: 0, side: self }
    }
}

/// # Safety
/// The range must be mapped in this process.
pub unsafe fn host_bytes<'a>(range: Range<u64>) -> &'a mut [u8] {
    // SAFETY: the caller vouches for it.
    unsafe { std::slice::from_raw_parts_mut(range.start as *mut u8, (range.end - range.start) as usize) }
}

impl Driver {
    fn is_in_process(&self, at: u64) -> bool {
        self.memory.region_at(at).is_none_or(|(_, it)| matches!(it.kind, Kind::Pinned | Kind::Registered))
    }

    /// NVIDIA's transfers may run on through the mappings of a reservation. AMD's fills must stay in one.
    fn check(&self, gpu: usize, side: Side, range: Range<u64>) -> Result {
        let mut at = range.start;
        while at < range.end {
            let Some((_, region)) = self.memory.region_at(at) else {
                return require(side == Side::Host && at == range.start, INVALID_VALUE);
            };
            let is_mapped = matches!(region.kind, Kind::Mapped { .. });
            require(!is_mapped || side == Side::Peer || self.can_reach(gpu, &region.kind), INVALID_VALUE)?;
            require(range.end <= region.end || is_mapped && self.vendor == Vendor::Nvidia, INVALID_VALUE)?;
            at = region.end;
        }
        Ok(())
    }

    pub fn load(&self, at: u64, len: u64) -> Vec<u8> {
        if self.is_in_process(at) {
            // SAFETY: the caller of the copy has promised that its host memory is there.
            return unsafe { host_bytes(at..at + len) }.into();
        }
        let mut bytes = vec![0; len as usize];
        self.memory.contents.read_pages(DeviceAddr(at), &mut bytes).unwrap();
        bytes
    }

    pub fn store(&mut self, mut at: u64, mut bytes: &[u8]) {
        if self.is_in_process(at) {
            // SAFETY: as in `load`.
            return unsafe { host_bytes(at..at + bytes.len() as u64) }.copy_from_slice(bytes);
        }
        while !bytes.is_empty() {
            let offset = (at % HOST_PAGE) as usize;
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(HOST_PAGE as usize - offset));
            self.memory.contents.page_mut(DeviceAddr(at)).unwrap()[offset..][..piece.len()]
                .copy_from_slice(piece);
            at += piece.len() as u64;
        }
    }

    /// `width` counts patterns.
    pub fn fill(&mut self, to: Rows, pattern: Vec<u8>, width: u64, rows: u64, stream: u64) -> Result {
        let width = width * pattern.len() as u64;
        require(
            to.start.is_multiple_of(pattern.len() as u64) && (rows == 1 || width <= to.pitch),
            INVALID_VALUE,
        )?;
        self.check(
            self.streams.gpu_of(stream)?,
            to.side,
            to.start..to.start + to.pitch * (rows - 1) + width,
        )?;
        let fill = move |driver: &mut Driver| {
            for start in (0..rows).map(|row| to.start + row * to.pitch) {
                if driver.is_in_process(start)
                    || driver.memory.contents.fill(DeviceAddr(start), width, &pattern).is_err()
                {
                    driver.store(start, &pattern.repeat(width as usize / pattern.len()));
                }
            }
        };
        self.enqueue(stream, Work::Transfer(Box::new(fill)))
    }
}

pub fn copy(to: Rows, from: Rows, width: u64, rows: u64, stream: u64) -> Result {
    let is_pageable = in_context(|driver, _| {
        for end in [to, from] {
            require(rows == 1 || width <= end.pitch, INVALID_VALUE)?;
            driver.check(
                driver.streams.gpu_of(stream)?,
                end.side,
                end.start..end.start + end.pitch * (rows - 1) + width,
            )?;
        }
        let copy = move |driver: &mut Driver| {
            for row in 0..rows {
                driver.store(to.start + row * to.pitch, &driver.load(from.start + row * from.pitch, width));
            }
        };
        driver.enqueue(stream, Work::Transfer(Box::new(copy)))?;
        Ok([to, from].iter().any(|end| driver.memory.region_at(end.start).is_none()))
    })?;
    if is_pageable { synchronize_stream(stream) } else { Ok(()) }
}
