//! A warp's registers and local memory, frame above frame.
//!
//! Each is a stack of *rows*, and a row has one 32-bit word for every lane. The checks use the same type to hold a
//! tag for each value.

use crate::vector::with_vector_units;
use crate::window::{LOCAL_BYTES, REGISTER_BYTES};
use crate::{Frame, Function, Mask, Row};

pub(crate) const MAX_DEPTH: u32 = 8192;

/// Each lane has a column of each stack, so lanes in different functions do not disturb each other.
#[derive(Clone, Default)]
pub struct Stacks<const W: usize> {
    pub registers: Vec<Row<W>>,
    pub locals: Vec<Row<W>>,
}

impl<const W: usize> Stacks<W> {
    pub(crate) fn fits(frame: Frame, function: &Function) -> bool {
        frame.depth < MAX_DEPTH
            && u64::from(frame.local_byte) + u64::from(function.local_bytes) <= u64::from(LOCAL_BYTES / 2)
            && 4 * (u64::from(frame.register_row) + u64::from(function.register_rows)) <= REGISTER_BYTES
    }

    /// Makes room for a kernel's frame, and zeroes only its local memory.
    pub(crate) fn open_blank(&mut self, kernel: &Function) {
        if self.registers.len() < kernel.register_rows as usize {
            self.registers.resize(kernel.register_rows as usize, Row::ZERO);
        }
        if kernel.local_bytes > 0 {
            self.locals.clear();
            self.locals.resize(kernel.local_bytes as usize / 4, Row::ZERO);
        }
    }

    /// Makes room for a frame, and zeroes it for `lanes`. `alone` says that the warp has no other live lanes, so
    /// whole rows may be cleared.
    pub(crate) fn open(&mut self, frame: Frame, function: &Function, lanes: Mask, alone: bool) {
        let parts = [
            (&mut self.registers, frame.register_row, function.register_rows),
            (&mut self.locals, frame.local_byte / 4, function.local_bytes / 4),
        ];
        for (stack, start, rows) in parts {
            let end = (start + rows) as usize;
            if stack.len() < end {
                stack.resize(end, Row::ZERO);
            }
            match &mut stack[start as usize..end] {
                [] => {}
                rows if alone => with_vector_units(
                    #[inline(always)]
                    || rows.fill(Row::ZERO),
                ),
                rows => with_vector_units(
                    #[inline(always)]
                    || {
                        for row in rows {
                            row.assign(&Row::ZERO, lanes)
                        }
                    },
                ),
            }
        }
    }
}
