//! Computes each lane's `threadIdx`, `blockIdx` and the sizes that go with them, for a whole warp at once.

use rewarp_schema::Dim3;

use crate::vector::with_vector_units;
use crate::{Context, Row};

/// One of a thread's built-in coordinates. The number is the axis: 0 for x, 1 for y and 2 for z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinate {
    Thread(u8),
    Block(u8),
    BlockSize(u8),
    GridSize(u8),
}

#[inline(always)]
fn along(point: Dim3, axis: u8) -> u32 {
    match axis {
        0 => point.x,
        1 => point.y,
        _ => point.z,
    }
}

impl<const W: usize> Context<'_, W> {
    #[inline(always)]
    pub fn coordinate(&self, coordinate: Coordinate) -> Row<W> {
        let grid = self.launch.grid;
        let block = self.launch.block;
        Row([match coordinate {
            Coordinate::Thread(axis) => return thread_indices(block, self.first_thread, axis),
            Coordinate::Block(0) if (grid.y, grid.z) == (1, 1) => self.block as u32,
            Coordinate::Block(axis) => block_index(grid, self.block, axis),
            Coordinate::BlockSize(axis) => along(block, axis),
            Coordinate::GridSize(axis) => along(grid, axis),
        }; W])
    }
}

/// This is a function of its own so that its divisions are not made for every other coordinate too.
#[inline(never)]
fn block_index(grid: Dim3, block: u64, axis: u8) -> u32 {
    along(grid.point_at(block), axis)
}

#[inline(always)]
pub(crate) fn thread_indices<const W: usize>(block: Dim3, first: u32, axis: u8) -> Row<W> {
    if axis == 0 && first + W as u32 <= block.x {
        return Row::from_fn(|lane| first + lane as u32);
    }
    with_vector_units(
        #[inline(always)]
        || indices_in_rows(block, first, axis),
    )
}

#[inline(always)]
fn indices_in_rows<const W: usize>(block: Dim3, first: u32, axis: u8) -> Row<W> {
    // A block has at most 1,024 threads, so a product with the rounded-up reciprocal is the exact quotient.
    let [per_x, per_y] = [block.x, block.y].map(|size| (1_u32 << 20).div_ceil(size));
    let split = |number: u32, per: u32, size: u32| {
        let quotient = number.wrapping_mul(per) >> 20;
        (quotient, number.wrapping_sub(quotient * size))
    };
    let row_and_x = |lane: usize| split(first + lane as u32, per_x, block.x);
    match axis {
        0 => Row::from_fn(|lane| row_and_x(lane).1),
        1 => Row::from_fn(|lane| split(row_and_x(lane).0, per_y, block.y).1),
        _ => Row::from_fn(|lane| split(row_and_x(lane).0, per_y, block.y).0),
    }
}

#[test]
fn every_thread_has_its_point() {
    for (x, y) in (1..=1024).flat_map(|x| [1, 3, 1024 / x].map(|y| (x, y))).filter(|(x, y)| x * y <= 1024) {
        let block = Dim3 { x, y, z: 1024 / (x * y) };
        for first in (0..block.count() as u32).step_by(32) {
            let found = [0, 1, 2].map(|axis| thread_indices::<32>(block, first, axis));
            for (thread, lane) in (first.into()..block.count()).zip(0..32) {
                let [x, y, z] = found.map(|row| row[lane]);
                assert_eq!(Dim3 { x, y, z }, block.point_at(thread), "{block:?}");
            }
        }
    }
}
