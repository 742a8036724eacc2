//! Cuts the regions of copies and fills into runs of bytes.
//!
//! A region has up to three dimensions, with gaps between its rows and its slices. A *run* is a stretch without gaps,
//! small enough to hold in a buffer.

use rewarp_schema::device::Region;

/// Bounds the buffers of transfers. It is a multiple of every fill pattern and of the trace's chunk size.
pub const PIECE: u64 = 1 << 20;

/// `len` consecutive bytes.
pub fn linear(on_host: bool, start: u64, len: u64) -> Region {
    Region { on_host, start, width: len, rows: 1, row_pitch: len, slices: 1, slice_pitch: len }
}

pub fn is_dense(region: &Region) -> bool {
    (region.rows == 1 || region.row_pitch == region.width)
        && (region.slices == 1 || Some(region.slice_pitch) == region.width.checked_mul(region.rows))
}

/// The start and length of each run of bytes, of at most [`PIECE`].
pub fn runs(region: &Region) -> impl Iterator<Item = (u64, u64)> + use<> {
    cut(*region, is_dense(region))
}

/// The source, target and length of each run of a copy.
pub fn paired_runs(from: &Region, to: &Region) -> impl Iterator<Item = (u64, u64, u64)> + use<> {
    let merge = is_dense(from) && is_dense(to);
    cut(*from, merge).zip(cut(*to, merge)).map(|((source, len), (target, _))| (source, target, len))
}

/// Cuts a region into runs. With `merge`, which needs a region without gaps, all of it counts as one row.
fn cut(mut region: Region, merge: bool) -> impl Iterator<Item = (u64, u64)> {
    if merge || region.width == 0 || region.rows == 0 {
        region = linear(region.on_host, region.start, region.width * region.rows * region.slices);
    }
    let Region { start, width, rows, row_pitch, slices, slice_pitch, .. } = region;
    let starts =
        (0..slices).flat_map(move |z| (0..rows).map(move |y| start + z * slice_pitch + y * row_pitch));
    starts.flat_map(move |at| (0..width).step_by(PIECE as usize).map(move |x| (at + x, PIECE.min(width - x))))
}
