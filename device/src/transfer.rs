//! Copies and fills, in up to three dimensions, on either side.

use rewarp_schema::device::Region;
use rewarp_schema::{DeviceAddr, HostAddr};

use super::{Device, DeviceError};
use rewarp_api::MemoryError;
use rewarp_api::plugin::{BadPointer, Host};

/// Bounds the recorder's buffers. It is a multiple of every fill pattern and of the trace's chunk size.
const PIECE: u64 = 1 << 20;

/// `len` consecutive bytes.
pub fn linear(on_host: bool, start: u64, len: u64) -> Region {
    Region { on_host, start, width: len, rows: 1, row_pitch: len, slices: 1, slice_pitch: len }
}

fn is_dense(region: &Region) -> bool {
    (region.rows == 1 || region.row_pitch == region.width)
        && (region.slices == 1 || Some(region.slice_pitch) == region.width.checked_mul(region.rows))
}

/// The start and length of each run of bytes. With `merge`, a region without gaps is one run.
fn runs(mut region: Region, merge: bool) -> impl Iterator<Item = (u64, u64)> {
    if merge || region.width == 0 {
        region = linear(region.on_host, region.start, region.width * region.rows * region.slices);
    }
    let Region { start, width, rows, row_pitch, slices, slice_pitch, .. } = region;
    let starts =
        (0..slices).flat_map(move |z| (0..rows).map(move |y| start + z * slice_pitch + y * row_pitch));
    starts.flat_map(move |at| (0..width).step_by(PIECE as usize).map(move |x| (at + x, PIECE.min(width - x))))
}

impl Device {
    /// Succeeds if the region lies in one allocation, or for the host, if both its ends are mapped.
    pub fn check(&self, host: &dyn Host, region: &Region) -> Result<(), DeviceError> {
        let outside = MemoryError::Outside { address: DeviceAddr(region.start), len: region.width };
        let span = region.span().ok_or(outside)?;
        if !region.on_host {
            return Ok(self.memory.check(DeviceAddr(span.start), span.end - span.start)?);
        }
        if !span.is_empty() {
            host.read(HostAddr(span.start), &mut [0])?;
            host.read(HostAddr(span.end - 1), &mut [0])?;
        }
        Ok(())
    }

    fn load(&self, host: &dyn Host, on_host: bool, at: u64, into: &mut [u8]) -> Result<(), DeviceError> {
        if on_host || self.memory.allocation_at(DeviceAddr(at)).is_some_and(|it| it.is_mirrored()) {
            Ok(host.read(HostAddr(at), into)?)
        } else {
            Ok(self.memory.read(DeviceAddr(at), into)?)
        }
    }

    pub(super) fn store(
        &mut self,
        host: &mut dyn Host,
        on_host: bool,
        at: u64,
        bytes: &[u8],
    ) -> Result<(), DeviceError> {
        let mirrored = self.memory.allocation_at(DeviceAddr(at)).filter(|it| !on_host && it.is_mirrored());
        if on_host || mirrored.is_some() {
            host.write(HostAddr(at), bytes)?;
        }
        if !on_host && mirrored.is_none_or(|it| self.mirror.is_exposed(it.start)) {
            self.memory.write(DeviceAddr(at), bytes)?;
            self.mirror.scan(at, bytes);
        }
        Ok(())
    }

    /// The bytes of a region, without its gaps.
    pub fn gather(&self, host: &dyn Host, from: &Region) -> Result<Vec<u8>, DeviceError> {
        let mut bytes = Vec::new();
        for (at, len) in runs(*from, is_dense(from)) {
            let done = bytes.len();
            bytes.try_reserve(len as usize).map_err(|_| BadPointer(HostAddr(at)))?;
            bytes.resize(done + len as usize, 0);
            self.load(host, from.on_host, at, &mut bytes[done..])?;
        }
        Ok(bytes)
    }

    pub(super) fn scatter(
        &mut self,
        host: &mut dyn Host,
        to: &Region,
        mut bytes: &[u8],
    ) -> Result<(), DeviceError> {
        for (at, len) in runs(*to, is_dense(to)) {
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(len as usize));
            self.store(host, to.on_host, at, piece)?;
        }
        Ok(())
    }

    /// Both regions have the same width, rows and slices.
    pub(super) fn copy(
        &mut self,
        host: &mut dyn Host,
        from: &Region,
        to: &Region,
    ) -> Result<(), DeviceError> {
        let merge = is_dense(from) && is_dense(to);
        let mut buffer = Vec::new();
        for ((source, len), (target, _)) in runs(*from, merge).zip(runs(*to, merge)) {
            buffer.resize(len as usize, 0);
            self.load(host, from.on_host, source, &mut buffer)?;
            self.store(host, to.on_host, target, &buffer)?;
        }
        Ok(())
    }

    pub(super) fn fill(
        &mut self,
        host: &mut dyn Host,
        to: &Region,
        pattern: &[u8],
    ) -> Result<(), DeviceError> {
        let mirrored = self.memory.allocation_at(DeviceAddr(to.start)).is_some_and(|it| it.is_mirrored());
        for (at, len) in runs(*to, is_dense(to)) {
            if mirrored || to.on_host {
                let bytes = pattern.repeat((len as usize).div_ceil(pattern.len()));
                self.store(host, to.on_host, at, &bytes[..len as usize])?;
            } else {
                self.memory.fill(DeviceAddr(at), len, pattern)?;
            }
        }
        Ok(())
    }
}
