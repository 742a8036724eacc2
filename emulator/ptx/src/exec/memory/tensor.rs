//! Plans a bulk copy between a tensor in global memory and shared memory.
//!
//! A tensor map describes the tensor, and the size of the *box* of it that one copy moves. This cuts that box into
//! pieces, and handles the parts that lie outside the tensor and the *swizzle* that reorders pieces in shared memory.

use rewarp_api::isa::FaultKind;
use rewarp_simt::{Flow, PIECE_BYTES};
use zerocopy::{FromZeros, IntoBytes};

use super::Address;
use super::bulk::{MAX_BYTES, Origin, Piece, Plan, at};
use crate::TensorMap;
use crate::exec::lanewise::Source;
use crate::exec::{Context, Decoded, Decoder, Row};
use crate::syntax::Operand;
use crate::types::{Space, Type};

/// A box begins at a multiple of this in shared memory. A swizzle reorders each such line of bytes in its own way.
const LINE_BYTES: u64 = 128;
/// A NaN in every format.
const NAN_FILL: u32 = 0x7ff7_7ff7;

/// `[map, {coordinates}]`
pub struct TensorOperand {
    map: Address,
    corner: Vec<Source>,
}

/// One box of a tensor, and its place in shared memory.
pub struct TensorBox {
    map: TensorMap,
    element: Type,
    swizzle_bytes: u32,
    corner: Vec<i64>,
    shared: u64,
}

/// Neighbouring elements in a row of a box, with their two addresses.
struct Part {
    shared: u64,
    /// `None` outside the tensor.
    global: Option<u64>,
    size: u32,
}

impl TensorOperand {
    pub fn read(d: &mut Decoder<'_, '_>, index: usize) -> Decoded<Self> {
        d.has("tile");
        let rank = d.take(|it| it.strip_suffix('d')?.parse::<usize>().ok());
        let Operand::Address(parts) = d.operand(index)? else { return Err("a tensor needs brackets".into()) };
        let [map, Operand::Vector(coordinates)] = &parts[..] else {
            return Err("a tensor needs a map and coordinates".into());
        };
        if rank != Some(coordinates.len()) || !(1..=TensorMap::MAX_RANK).contains(&coordinates.len()) {
            return Err("it needs one coordinate for each dimension".into());
        }
        let map = Address::of(d, std::slice::from_ref(map), Space::Generic)?;
        let corner = coordinates.iter().map(|it| d.value(it, Type::B32)).collect::<Decoded<_>>()?;
        Ok(TensorOperand { map, corner })
    }

    /// Reads the map for `lane`, which is the only one that executes.
    pub fn open(&self, context: &mut Context<'_>, lane: usize, shared: u64) -> Result<TensorBox, Flow> {
        let address = self.map.resolve(context).get(lane);
        let map = load_map(context, lane, address)?;
        let mut refuse = |kind, message: &str| Err(context.fail(kind, lane, message.into()));
        if map.mark != TensorMap::MARK {
            let message =
                "its tensor map is not one of the software device's: it is a GPU's own, or no map at all";
            return refuse(FaultKind::Unsupported, message);
        }
        let (Some(element), Some(swizzle_bytes), 0, false) =
            (map.element_type(), map.swizzle_bytes(), map.interleave, map.flushes())
        else {
            return refuse(
                FaultKind::Unsupported,
                "the software device lacks its tensor map's type, swizzle or interleaving",
            );
        };
        let rank = self.corner.len();
        let sizes = &map.box_sizes[..rank];
        let is_valid = map.last_dimension as usize == rank - 1
            && sizes.iter().all(|size| (1..=TensorMap::MAX_BOX_SIZE).contains(size))
            && (sizes[0] * element.bytes()).is_multiple_of(TensorMap::GRANULE)
            && !map.element_strides[1..rank].contains(&0);
        if !is_valid {
            return refuse(
                FaultKind::IllegalAddress,
                "its tensor map has another number of dimensions, or an impossible box",
            );
        }
        if map.swizzle != 0 && sizes[0] * element.bytes() != swizzle_bytes {
            return refuse(
                FaultKind::Unsupported,
                "the software device lacks boxes whose rows are not as long as their swizzle",
            );
        }
        if !shared.is_multiple_of(LINE_BYTES) {
            return refuse(
                FaultKind::Misaligned,
                "a tensor's box must begin at a multiple of 128 bytes in shared memory",
            );
        }
        let corner = self.corner.iter().map(|it| (it.bits(context.registers, lane) as i32).into()).collect();
        Ok(TensorBox { map, element, swizzle_bytes, corner, shared })
    }
}

fn load_map(context: &mut Context<'_>, lane: usize, address: u64) -> Result<TensorMap, Flow> {
    let mut map = TensorMap::new_zeroed();
    for (index, piece) in map.as_mut_bytes().chunks_mut(PIECE_BYTES as usize).enumerate() {
        let mut words = [Row::ZERO; PIECE_BYTES as usize / 4];
        context.load(
            &at(address.wrapping_add(index as u64 * u64::from(PIECE_BYTES))),
            PIECE_BYTES,
            &mut words,
        )?;
        piece.copy_from_slice(words.map(|row| row[lane]).as_bytes());
    }
    Ok(map)
}

impl TensorBox {
    /// From the tensor to shared memory.
    pub fn load(&self) -> Plan {
        let fill = if self.map.fill == 0 { 0 } else { NAN_FILL };
        self.plan(|Part { shared, global, size }| {
            let from = match global {
                Some(address) if self.element == Type::TF32 => Origin::Rounded(address),
                Some(address) => Origin::Memory(address),
                None => Origin::Fill(fill),
            };
            Some(Piece { to: shared, from, size })
        })
    }

    /// From shared memory to the tensor.
    pub fn store(&self) -> Plan {
        self.plan(|Part { shared, global, size }| {
            Some(Piece { to: global?, from: Origin::Memory(shared), size })
        })
    }

    /// How many elements the box has along a dimension other than the first.
    fn count(&self, dimension: usize) -> u64 {
        self.map.box_sizes[dimension].div_ceil(self.map.element_strides[dimension]).into()
    }

    fn plan(&self, piece: impl Fn(Part) -> Option<Piece>) -> Plan {
        let row_bytes = u64::from(self.map.box_sizes[0] * self.element.bytes());
        let rows: u64 = (1..self.corner.len()).map(|dimension| self.count(dimension)).product();
        let bytes = (rows * row_bytes).min(MAX_BYTES.into());
        let mut pieces = Vec::new();
        for offset in (0..bytes).step_by(PIECE_BYTES as usize) {
            let parts =
                self.parts(self.row_start(offset / row_bytes), offset % row_bytes, self.swizzled(offset));
            pieces.extend(parts.filter_map(&piece));
        }
        let element = if self.element == Type::TF32 { Type::F32 } else { self.element };
        Plan { pieces, bytes: bytes as u32, element }
    }

    /// The address of the tensor's row that holds the box's row of this `number`, or `None` if that is outside the
    /// tensor.
    fn row_start(&self, mut number: u64) -> Option<u64> {
        let mut address = self.map.address;
        for dimension in 1..self.corner.len() {
            let step = number % self.count(dimension) * u64::from(self.map.element_strides[dimension]);
            number /= self.count(dimension);
            let coordinate = u32::try_from(self.corner[dimension] + step as i64).ok()?;
            if coordinate >= self.map.sizes[dimension] {
                return None;
            }
            address = address.wrapping_add(self.map.strides[dimension - 1].wrapping_mul(coordinate.into()));
        }
        Some(address)
    }

    fn swizzled(&self, offset: u64) -> u64 {
        let plain = self.shared.wrapping_add(offset);
        let pieces = u64::from(self.swizzle_bytes / PIECE_BYTES);
        plain ^ (plain / LINE_BYTES % pieces * u64::from(PIECE_BYTES))
    }

    /// The piece at this byte of a box's row: whole, or by elements where it crosses the tensor's edge.
    fn parts(&self, row: Option<u64>, byte: u64, shared: u64) -> impl Iterator<Item = Part> {
        let element = self.element.bytes();
        let start = self.corner[0] * i64::from(element) + byte as i64;
        let inside = 0..i64::from(self.map.sizes[0]) * i64::from(element);
        let piece = i64::from(PIECE_BYTES);
        let is_whole = row.is_none()
            || start % piece == 0 && inside.contains(&start) == inside.contains(&(start + piece - 1));
        let size = if is_whole { PIECE_BYTES } else { element };
        (0..piece).step_by(size as usize).map(move |offset| {
            let global = match row {
                Some(row) if inside.contains(&(start + offset)) => {
                    Some(row.wrapping_add_signed(start + offset))
                }
                _ => None,
            };
            Part { shared: shared + offset as u64, global, size }
        })
    }
}
