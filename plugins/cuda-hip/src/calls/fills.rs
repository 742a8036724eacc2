//! The calls that fill memory with a pattern: `cudaMemset` and its relatives, in up to three dimensions.

use rewarp_device::Job;
use rewarp_schema::device::Region;

use super::copies::Form::{self, Async, Sync};
use super::copies::Side;
use super::regions::{Pitched, plane, row};
use crate::context::Cx;
use crate::error::{Code, Result, ensure};
use crate::structures::copies::PitchedPtr;

calls! { c;
    Context cudaMemset | cuMemsetD8(to: u64, value: u8, len: u64) => c.fill(row(to, len), &[value], Sync);
    Context cudaMemsetAsync | cuMemsetD8Async(to: u64, value: u8, len: u64, stream: u64) => {
        c.fill(row(to, len), &[value], Async(stream))?;
        c.permit_transfer(&[to])
    };
    Context cuMemsetD16(to: u64, value: u16, count: u64) => c.fill(row(to, count), &value.to_le_bytes(), Sync);
    Context cuMemsetD16Async(to: u64, value: u16, count: u64, stream: u64) => c.fill(row(to, count), &value.to_le_bytes(), Async(stream));
    Context cuMemsetD32(to: u64, value: u32, count: u64) => c.fill(row(to, count), &value.to_le_bytes(), Sync);
    Context cuMemsetD32Async(to: u64, value: u32, count: u64, stream: u64) => {
        c.fill(row(to, count), &value.to_le_bytes(), Async(stream))?;
        c.permit_transfer(&[to])
    };
    Context cudaMemset2D | cuMemsetD2D8(to: u64, pitch: u64, value: u8, width: u64, rows: u64) =>
        c.fill(plane(to, pitch, width, rows), &[value], Sync);
    Context cudaMemset2DAsync | cuMemsetD2D8Async(to: u64, pitch: u64, value: u8, width: u64, rows: u64, stream: u64) =>
        c.fill(plane(to, pitch, width, rows), &[value], Async(stream));
    Context cuMemsetD2D16(to: u64, pitch: u64, value: u16, width: u64, rows: u64) =>
        c.fill(plane(to, pitch, width, rows), &value.to_le_bytes(), Sync);
    Context cuMemsetD2D16Async(to: u64, pitch: u64, value: u16, width: u64, rows: u64, stream: u64) =>
        c.fill(plane(to, pitch, width, rows), &value.to_le_bytes(), Async(stream));
    Context cuMemsetD2D32(to: u64, pitch: u64, value: u32, width: u64, rows: u64) =>
        c.fill(plane(to, pitch, width, rows), &value.to_le_bytes(), Sync);
    Context cuMemsetD2D32Async(to: u64, pitch: u64, value: u32, width: u64, rows: u64, stream: u64) =>
        c.fill(plane(to, pitch, width, rows), &value.to_le_bytes(), Async(stream));
    Context cuStreamWriteValue32(stream: u64, to: u64, value: u32) => c.fill(row(to, 1), &value.to_le_bytes(), Async(stream));
    Context cuStreamWriteValue64(stream: u64, to: u64, value: u64) => c.fill(row(to, 1), &value.to_le_bytes(), Async(stream));
    Context cudaMemset3D() => c.fill_box(false);
    Context cudaMemset3DAsync() => c.fill_box(true);
}

impl Cx<'_, '_> {
    pub fn fill_job(&mut self, to: Region, pattern: &[u8]) -> Result<Job> {
        ensure(to.start.is_multiple_of(pattern.len() as u64), Code::InvalidValue)?;
        self.check_region(&to)?;
        Ok(Job::Fill { to, pattern: pattern.into() })
    }

    /// Submits a fill. The width of `to` counts patterns, not bytes. The call waits only if it is synchronous, and the
    /// host sees the memory or the program has asked for such waits.
    pub fn fill(&mut self, mut to: Region, pattern: &[u8], form: Form) -> Result {
        to.width = to.width.saturating_mul(pattern.len() as u64);
        let job = self.fill_job(to, pattern)?;
        let stream = self.stream_of(form)?;
        let is_seen = !matches!(self.side(&to), Side::Device(_)) || self.always_synchronizes(&to);
        match self.enqueue(stream, job)? {
            Some(fill) if form == Sync && is_seen => self.finish_after(vec![fill]),
            _ => Ok(()),
        }
    }

    fn fill_box(&mut self, has_stream: bool) -> Result {
        let PitchedPtr { start, pitch, height, .. } = self.call.by_value()?;
        let value: u8 = self.call.argument()?;
        let extent = self.call.argument()?;
        let form = if has_stream { Async(self.call.argument()?) } else { Sync };
        self.fill(Pitched { start, pitch, height }.cuboid([0; 3], extent), &[value], form)
    }
}
