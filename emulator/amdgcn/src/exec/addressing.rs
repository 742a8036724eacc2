//! Works out each lane's address for a memory instruction.
//!
//! AMD's instructions add up registers, an offset and perhaps a buffer's descriptor, in a different way for each
//! encoding. The result here is always a generic address of the software device.

use rewarp_simt::{Mask, window};

use crate::decode::Encoding;
use crate::registers::{LANES, Row, Source, pair, splat};

pub(super) type Addresses = rewarp_simt::Addresses<LANES>;

/// Shared memory has at most this many bits of address.
pub(super) const SHARED_BITS: u32 = 20;
/// rocBLAS reads beyond a block's shared memory to get zeros. It uses addresses that have this value above
/// `SHARED_BITS`. Lanes with such addresses make no access, so the checks do not report them.
const NOWHERE: u32 = 0x00f;

/// The operands from which an instruction computes its addresses.
#[derive(Clone)]
pub(super) struct Addressing {
    pub encoding: Encoding,
    pub vector: Source,
    pub scalar: Source,
    /// Whether the vector part is the whole address.
    pub is_whole: bool,
    /// The row of a buffer's descriptor.
    pub buffer: usize,
}

/// The accesses that an instruction makes: how many, the bytes of each, and their offsets.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    pub count: usize,
    pub bytes: u32,
    pub offsets: [i32; 4],
}

/// The fields of a buffer's descriptor that matter here.
struct BufferDescriptor {
    base: u64,
    /// 0 for a buffer of bytes.
    stride: u64,
    /// How many bytes or records it has.
    records: u64,
}

impl BufferDescriptor {
    fn read(rows: &[Row], row: usize) -> Self {
        const BASE_BITS: u32 = 48;
        const STRIDE_BITS: u32 = 14;
        let head = pair(rows, row);
        BufferDescriptor {
            base: head & ((1 << BASE_BITS) - 1),
            stride: head >> BASE_BITS & ((1 << STRIDE_BITS) - 1),
            records: rows[row + 2][0].into(),
        }
    }
}

#[inline(always)]
pub(super) fn in_window(window: u64, offset: impl Fn(usize) -> u32) -> Addresses {
    Addresses { low: Row::from_fn(offset), high: splat(high_word(window)) }
}

#[inline(always)]
const fn high_word(address: u64) -> u32 {
    (address >> 32) as u32
}

#[inline(always)]
fn sum(low: &Row, high: &Row, add: u64) -> Addresses {
    let sums = Row::from_fn(|lane| low[lane].wrapping_add(add as u32));
    let carry = |lane: usize| u32::from(sums[lane] < low[lane]);
    let high = Row::from_fn(|lane| high[lane].wrapping_add(high_word(add)).wrapping_add(carry(lane)));
    Addresses { low: sums, high }
}

/// Moves addresses in the apertures, AMD's flat ranges for shared and local memory, to the software device's windows.
#[inline(always)]
fn out_of_apertures(Addresses { low, high }: Addresses) -> Addresses {
    let high = Row::from_fn(|lane| {
        if high[lane] == high_word(window::SHARED_APERTURE) {
            high_word(window::SHARED)
        } else if high[lane] == high_word(window::LOCAL_APERTURE) && low[lane] < window::LOCAL_BYTES {
            high_word(window::LOCAL)
        } else {
            high[lane]
        }
    });
    Addresses { low, high }
}

impl Addressing {
    /// Whether a buffer's descriptor is that of scratch memory, which interleaves the lanes.
    #[inline(always)]
    pub fn is_scratch(&self, rows: &[Row]) -> bool {
        rows[self.buffer + 1][0] >> 31 == 1
    }

    /// Splits an access into single words if it passes a buffer's end in some lane, since the end is checked for each
    /// word.
    #[inline(always)]
    pub fn pieces(&self, whole: Pieces, rows: &[Row], lanes: Mask) -> Pieces {
        let offset = whole.offsets[0];
        let mut inside = lanes;
        if whole.bytes > 4 && matches!(self.encoding, Encoding::Buffer { .. }) {
            self.addresses(rows, offset, whole.bytes, &mut inside);
        }
        if inside == lanes {
            return whole;
        }
        Pieces { count: whole.bytes as usize / 4, bytes: 4, offsets: [0, 4, 8, 12].map(|it| offset + it) }
    }

    /// Each lane's address. Lanes that lie beyond a buffer, or at `NOWHERE` in shared memory, are taken out of `lanes`.
    #[inline(always)]
    pub fn addresses(&self, rows: &[Row], offset: i32, bytes: u32, lanes: &mut Mask) -> Addresses {
        let (low, high) = self.vector.rows(rows, self.is_whole);
        let scalar = self.scalar.row(rows)[0];
        match self.encoding {
            Encoding::Shared => {
                if low.iter().fold(0, |all, word| all | word) >> SHARED_BITS != 0 {
                    *lanes &= Row::from_fn(|lane| (low[lane] >> SHARED_BITS) ^ NOWHERE).nonzero();
                }
                in_window(window::SHARED, |lane| low[lane].wrapping_add_signed(offset))
            }
            Encoding::Scratch => {
                in_window(window::LOCAL, |lane| low[lane].wrapping_add(scalar).wrapping_add_signed(offset))
            }
            // A scalar offset counts the bytes of all lanes.
            Encoding::Buffer { .. } if self.is_scratch(rows) => {
                let add = (scalar / LANES as u32).wrapping_add_signed(offset);
                in_window(window::LOCAL, |lane| low[lane].wrapping_add(add))
            }
            Encoding::Buffer { offset: has_offset, index: has_index } => {
                let (first, second) = self.vector.rows(rows, has_index && has_offset);
                let indices = if has_index { first } else { &Row::ZERO };
                let offsets = if has_offset { second } else { &Row::ZERO };
                let add = u64::from(scalar) + offset as u64;
                in_buffer(BufferDescriptor::read(rows, self.buffer), indices, offsets, add, bytes, lanes)
            }
            Encoding::Global if !self.is_whole => {
                sum(low, &Row::ZERO, self.scalar.lane(rows, true, 0).wrapping_add_signed(offset.into()))
            }
            _ => out_of_apertures(sum(low, high, offset as u64)),
        }
    }
}

fn in_buffer(
    buffer: BufferDescriptor,
    indices: &Row,
    offsets: &Row,
    add: u64,
    bytes: u32,
    lanes: &mut Mask,
) -> Addresses {
    let index = |lane: usize| u64::from(indices[lane]);
    let offset = |lane: usize| u64::from(offsets[lane]) + add;
    let is_inside = |lane| match buffer.stride {
        0 => offset(lane) + u64::from(bytes) <= buffer.records,
        _ => index(lane) < buffer.records,
    };
    *lanes &= Row::from_fn(|lane| is_inside(lane).into()).nonzero();
    Addresses::from_fn(|lane| buffer.base + index(lane) * buffer.stride + offset(lane))
}
