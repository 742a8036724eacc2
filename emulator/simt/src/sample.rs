//! Reads one value from every lane at the next instruction, much faster than lane by lane.
//!
//! A breakpoint's condition is tested for whole warps in this way.

use std::ops::Range;

use rewarp_api::isa::{Execution, LaneId, Sample};
use rewarp_schema::Dim3;

use crate::window::{self, CALL_BYTES, LOCAL_BYTES, REGISTER_BYTES};
use crate::{Grid, Mask, Program, Row, each, first};

/// Where a thread's part of [`window::CALLS`] has `threadIdx`, and the coordinates that are the same in all its warp.
const THREAD_INDEX: Range<u64> = 0..12;
const OTHER_COORDINATES: Range<u64> = 16..64;
/// A call record begins with two addresses in local memory.
const LOCAL_ADDRESS_BYTES: u64 = 16;

/// The `size` bytes at `offset` in a lane's column, if they are whole words or lie within one.
#[inline]
fn in_column<const W: usize>(rows: &[Row<W>], lane: usize, offset: u64, size: usize) -> Option<u64> {
    let row = offset as usize / 4;
    let within = offset as usize % 4;
    let low = u64::from(rows.get(row)?[lane]);
    match size {
        8 if within == 0 => Some(low | u64::from(rows.get(row + 1)?[lane]) << 32),
        _ if within + size <= 4 => Some(low >> (8 * within)),
        _ => None,
    }
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Puts the value of `sample` for each of `lanes` in `values`, and returns the lanes that it has done. For memory,
    /// `values` holds each lane's address at first. Returns `None` if the value must be read lane by lane.
    pub(crate) fn sample_quickly(
        &self,
        sample: Sample<'_>,
        lanes: Mask,
        values: &mut [u64; 64],
    ) -> Option<Mask> {
        let (block, warp, path) = self.issue()?;
        let stacks = &block.warps[warp.thread as usize / self.width()].stacks;
        let lanes = lanes & path.lanes;
        if lanes == 0 {
            return None;
        }
        let leader = first(lanes);
        let thread = self.thread(LaneId { thread: warp.thread + leader as u32, ..warp })?;
        let word = |bytes: Vec<u8>| bytes.try_into().ok().map(u64::from_le_bytes);
        // These lanes have their frames at one place, each in its own part of a window.
        let spread = |values: &mut [u64; 64], value: u64, stride: u64| {
            let base = value.wrapping_sub(stride * leader as u64);
            (0..W).for_each(|lane| values[lane] = base.wrapping_add(stride * lane as u64));
            Some(lanes)
        };
        let size = match sample {
            Sample::Register(name @ "sp") => {
                return spread(values, word(thread.register(name)?)?, CALL_BYTES);
            }
            Sample::Register(name @ "x29") => {
                return spread(values, word(thread.register(name)?)?, REGISTER_BYTES);
            }
            Sample::Register(name) => {
                let (address, size) = thread.register_address(name).filter(|&(_, size)| size <= 8)?;
                spread(values, address, REGISTER_BYTES);
                size
            }
            Sample::Memory(size) => size,
        };
        let start = values[leader];
        let space = window::of(values[leader]);
        let stride = match space {
            window::REGISTERS => REGISTER_BYTES,
            window::LOCAL => LOCAL_BYTES.into(),
            window::CALLS => CALL_BYTES,
            _ => return None,
        };
        let offset = start % stride;
        let own = |lane: usize| space + (u64::from(warp.thread) + lane as u64) * stride;
        if each(lanes).any(|lane| values[lane] != own(lane) + offset) {
            return None;
        }
        let rows = match space {
            window::REGISTERS => &stacks.registers[..],
            window::LOCAL => &stacks.locals[..path.local_end as usize / 4],
            _ if THREAD_INDEX.contains(&offset) && offset.is_multiple_of(4) && size == 4 => {
                let axis = offset / 4;
                let Dim3 { x, y, .. } = self.launch.block;
                let is_flat = u64::from(x) == self.launch.block.count();
                for lane in each(lanes) {
                    let index = warp.thread + lane as u32;
                    let coordinate = || [index % x, index / x % y, index / x / y][axis as usize];
                    values[lane] = if is_flat { u32::from(axis == 0) * index } else { coordinate() }.into();
                }
                return Some(lanes);
            }
            _ => {
                let mut bytes = [0; 8];
                if self.read(warp.block, rewarp_schema::DeviceAddr(start), &mut bytes[..size]) != size {
                    return None;
                }
                let value = u64::from_le_bytes(bytes);
                return match offset {
                    _ if OTHER_COORDINATES.contains(&offset) => spread(values, value, 0),
                    _ if window::of(value) == window::LOCAL
                        && start.wrapping_sub(word(thread.register("sp")?)?) < LOCAL_ADDRESS_BYTES =>
                    {
                        spread(values, value, LOCAL_BYTES.into())
                    }
                    _ => None,
                };
            }
        };
        in_column(rows, leader, offset, size)?;
        each(lanes).for_each(|lane| values[lane] = in_column(rows, lane, offset, size).unwrap_or(0));
        if P::WAVE.is_some() && size == 8 && space == window::LOCAL {
            each(lanes).for_each(|lane| {
                values[lane] = window::from_aperture(warp.thread + lane as u32, values[lane])
            });
        }
        Some(lanes)
    }
}
