//! Multiplies the small matrices of tensor-core instructions, for every instruction set.
//!
//! Terms are added in a fixed order, so the result has the same bits on every machine.

use crate::with_vector_units;

/// The sums that are kept in registers together.
const TILE_ROWS: usize = 4;
const TILE_COLUMNS: usize = 8;

/// Adds `a` times the transpose of `b` to `sums`, term after term. Each is given row after row, and the rows of `a`
/// and `b` have `depth` elements. Each term is rounded together with its sum. `a` has a multiple of four rows.
pub fn add_product(a: &[f64], b: &[f64], depth: usize, sums: &mut [f64]) {
    with_vector_units(
        #[inline(always)]
        || {
            let width = b.len() / depth;
            let mut strip = vec![[0.0; TILE_COLUMNS]; depth];
            for (left, columns) in (0..).step_by(TILE_COLUMNS).zip(b.chunks(TILE_COLUMNS * depth)) {
                for (column, values) in columns.chunks_exact(depth).enumerate() {
                    for (line, &value) in strip.iter_mut().zip(values) {
                        line[column % TILE_COLUMNS] = value;
                    }
                }
                for (a, sums) in
                    a.chunks_exact(TILE_ROWS * depth).zip(sums.chunks_exact_mut(TILE_ROWS * width))
                {
                    add_tile(a, &strip, &mut sums[left..], width, columns.len() / depth);
                }
            }
        },
    )
}

/// The rows of `sums` are `stride` apart, and only `columns` of each are there.
#[inline(always)]
fn add_tile(a: &[f64], strip: &[[f64; TILE_COLUMNS]], sums: &mut [f64], stride: usize, columns: usize) {
    let depth = strip.len();
    let mut tile = [[0.0; TILE_COLUMNS]; TILE_ROWS];
    for (row, own) in tile.iter_mut().enumerate() {
        *own = std::array::from_fn(|column| if column < columns { sums[row * stride + column] } else { 0.0 });
    }
    let factors: [&[f64]; TILE_ROWS] = std::array::from_fn(|row| &a[row * depth..][..depth]);
    for (term, line) in strip.iter().enumerate() {
        for row in 0..TILE_ROWS {
            for column in 0..TILE_COLUMNS {
                tile[row][column] = factors[row][term].mul_add(line[column], tile[row][column]);
            }
        }
    }
    for (row, own) in tile.into_iter().enumerate() {
        for (sum, value) in sums[row * stride..][..columns].iter_mut().zip(own) {
            *sum = value;
        }
    }
}
