//! Cuts an operand into *runs*: stretches of bytes without gaps, in the order of memory.
//!
//! An operand may have any strides. Loading it run by run is quick, and its elements are put in their own order
//! afterwards.

use std::ops::Range;

use rewarp_api::DeviceMemory;
use rewarp_schema::DeviceAddr;

use super::{Error, Result, room_beside, room_for};
use crate::operand::{Axis, Operand, dense, for_each_offset};

/// The runs of one operand, which all lie in allocated memory.
#[derive(Default)]
pub struct Runs {
    start: u64,
    element_bytes: i64,
    run_bytes: u64,
    /// The axes that lead from run to run.
    outer: Vec<Axis>,
    /// The lengths of the operand's axes, without those of length 1.
    lens: Vec<usize>,
    /// Places in `lens`, from the least stride to the greatest.
    order: Vec<usize>,
}

/// The first address in `bytes` that is not allocated. Allocations that touch count as one.
fn first_gap(device: &DeviceMemory, bytes: Range<u64>) -> Option<DeviceAddr> {
    let mut at = bytes.start;
    while at < bytes.end {
        match device.allocation_at(DeviceAddr(at)) {
            Some(allocation) => at = allocation.range().end,
            None => return Some(DeviceAddr(at)),
        }
    }
    None
}

/// From the lowest byte of an operand that is not empty, to just past its highest.
fn extent(operand: &Operand) -> Range<u64> {
    let size = operand.element().bytes() as i128;
    let mut low = i128::from(operand.buffer.address.0);
    let mut high = low + size;
    for axis in &operand.axes {
        let reach = (axis.len as i128 - 1).saturating_mul(i128::from(axis.stride) * size);
        if reach < 0 {
            low = low.saturating_add(reach);
        } else {
            high = high.saturating_add(reach);
        }
    }
    let clamp = |address: i128| address.clamp(0, u64::MAX.into()) as u64;
    clamp(low).min(u64::MAX - 1)..clamp(high)
}

impl Runs {
    pub fn of(operand: &Operand, writes: bool, device: &DeviceMemory) -> Result<Self> {
        if operand.count() == 0 {
            return Ok(Self::default());
        }
        let buffer = operand.buffer;
        let extent = extent(operand);
        let gap = if extent.start == 0 { Some(DeviceAddr(0)) } else { first_gap(device, extent.clone()) };
        if let Some(outside) = gap {
            let len = extent.end - extent.start;
            return Err(Error::OutOfBounds { buffer, writes, start: DeviceAddr(extent.start), len, outside });
        }
        if writes && device.is_read_only(DeviceAddr(extent.start), extent.end - extent.start) {
            return Err(Error::ReadOnly { buffer });
        }
        if !buffer.address.0.is_multiple_of(buffer.element.format.bytes() as u64) {
            return Err(Error::Misaligned { buffer, writes });
        }
        let count = room_for(&[operand.count()])?;
        let repeats_elements = (count * buffer.element.bytes()) as u64 > extent.end - extent.start;
        if repeats_elements {
            room_beside(device, count)?;
        }

        let axes: Vec<Axis> = operand.axes.iter().copied().filter(|axis| axis.len > 1).collect();
        let mut order: Vec<usize> = (0..axes.len()).collect();
        order.sort_by_key(|&index| (axes[index].stride == 0, axes[index].stride.unsigned_abs()));
        let mut run = 1;
        let mut outer = Vec::new();
        for axis in order.iter().map(|&index| axes[index]) {
            if outer.is_empty() && axis.stride == run {
                run *= axis.len as i64;
            } else {
                outer.push(axis);
            }
        }
        let element_bytes = buffer.element.bytes() as i64;
        let lens = axes.iter().map(|axis| axis.len).collect();
        Ok(Self {
            start: buffer.address.0,
            element_bytes,
            run_bytes: (run * element_bytes) as u64,
            outer,
            lens,
            order,
        })
    }

    pub fn bytes(&self) -> usize {
        self.outer.iter().fold(self.run_bytes as usize, |bytes, axis| bytes * axis.len)
    }

    pub fn for_each(&self, mut visit: impl FnMut(Range<u64>)) {
        for_each_offset(&self.outer, &mut |offset| {
            let start = self.start.wrapping_add_signed(offset * self.element_bytes);
            visit(start..start + self.run_bytes);
        });
    }

    /// How to pick the operand's elements from those of the runs. `None` if the orders are the same.
    pub fn to_operand_order(&self) -> Option<Vec<Axis>> {
        if self.order.is_sorted() {
            return None;
        }
        let in_memory = dense(self.order.iter().map(|&index| self.lens[index]));
        let mut axes = in_memory.clone();
        for (&index, axis) in self.order.iter().zip(in_memory) {
            axes[index] = axis;
        }
        Some(axes)
    }

    /// The reverse of [`Runs::to_operand_order`].
    pub fn to_memory_order(&self) -> Option<Vec<Axis>> {
        if self.order.is_sorted() {
            return None;
        }
        let in_operand = dense(self.lens.iter().copied());
        Some(self.order.iter().map(|&index| in_operand[index]).collect())
    }
}
