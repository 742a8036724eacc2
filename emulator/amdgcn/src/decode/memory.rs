//! Decodes the instructions that go to memory for each lane: shared, flat, global, scratch, buffer and image ones.

use super::{Bits, Coordinates, Encoding, Instruction, Operand, code};
use crate::table::memory::{INTO_SHARED, Image, Kind, Transfer};
use crate::table::{Action, Family, Table};

/// The value of the scalar address field that says that there is no scalar address.
const NO_BASE: u32 = 0x7f;

impl Instruction {
    fn set_buffer_address(&mut self, bits: Bits, vector_words: u8) {
        self.sources[0] = Operand::vector(bits.at(32, 8), vector_words, false);
        self.sources[2] = Operand::new(4 * bits.at(48, 5), 4);
        self.sources[3] = Operand::new(bits.at(56, 8), 1);
        self.immediate = bits.at(0, 12) as i32;
    }

    /// `descriptor` and `sampler` are numbers of scalar registers, divided by four.
    fn set_image_operands(&mut self, data: Operand, descriptor: u32, sampler: u32) {
        self.sources[2] = Operand::new(4 * descriptor, 8);
        match self.spec.action {
            Action::Image(Image::Store) => self.sources[1] = data,
            Action::Image(Image::Sample) => {
                self.results[0] = data;
                self.sources[3] = Operand::new(4 * sampler, 4);
            }
            _ => self.results[0] = data,
        }
    }

    fn transfer(&self) -> Option<Transfer> {
        match self.spec.action {
            Action::Memory(transfer) => Some(transfer),
            _ => None,
        }
    }

    /// Sets the data of a flat or a buffer instruction.
    fn with_data(mut self, result: u32, data: u32, accumulators: bool) -> Option<Self> {
        if let Action::Image(Image::Fetch(words)) = self.spec.action {
            self.results[0] = Operand::vector(result, words, accumulators);
            return Some(self);
        }
        let transfer = self.transfer()?;
        let words = transfer.bytes.div_ceil(4) as u8;
        let (read, written) = match transfer.kind {
            Kind::Load { .. } => (0, words),
            Kind::IntoShared => (0, 0),
            Kind::Atomic { operands, .. } => (words * operands, if self.modifiers.glc { words } else { 0 }),
            _ => (words, 0),
        };
        self.results[0] = Operand::vector(result, written, accumulators);
        self.sources[1] = Operand::vector(data, read, accumulators);
        Some(self)
    }
}

pub(super) fn shared(table: &'static Table, bits: Bits) -> Option<Instruction> {
    // The opcode follows the bit that chooses the global data share.
    let gds_bit = if table.is_rdna() { 17 } else { 16 };
    let uses_accumulators = !table.is_rdna() && bits.has(25);
    let mut it = Instruction::new(table, Family::Ds, bits.at(gds_bit + 1, 8), Encoding::Shared)?;
    let transfer = it.transfer().filter(|it| bits.has(gds_bit) == matches!(it.kind, Kind::GridBarrier))?;
    let words = transfer.bytes.div_ceil(4) as u8;
    let pairs = u8::from(transfer.stride.is_some());
    let [result, first, second] = match transfer.kind {
        Kind::Load { .. } => [1 + pairs, 0, 0],
        Kind::Store { .. } => [0, 1, pairs],
        Kind::Atomic { operands, returns, .. } => [returns.into(), 1, operands - 1],
        Kind::Permute { .. } => [1, 1, 0],
        Kind::GridBarrier => [0; 3],
        _ => [1, 0, 0],
    };
    let data = |low, count: u8| Operand::vector(bits.at(low, 8), count * words, uses_accumulators);
    it.results[0] = data(56, result);
    it.sources =
        [Operand::vector(bits.at(32, 8), 1, false), data(40, first), data(48, second), Operand::NONE];
    it.immediate = bits.at(0, 16) as i32;
    Some(it)
}

pub(super) fn flat(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let encoding = *[Encoding::Flat, Encoding::Scratch, Encoding::Global].get(bits.at(14, 2) as usize)?;
    let into_shared = bits.has(13) && !table.is_gfx942();
    let opcode = bits.at(18, 7) + if into_shared { INTO_SHARED } else { 0 };
    let mut it = Instruction::new(table, Family::Memory, opcode, encoding)?;
    let has_base = bits.at(48, 7) != NO_BASE;
    let (vector, scalar) = match encoding {
        _ if it.transfer()?.bytes == 0 => return None,
        Encoding::Scratch if table.is_gfx942() => (bits.has(13).into(), has_base.into()),
        _ if bits.has(13) && !into_shared => return None,
        Encoding::Scratch => ((!has_base).into(), has_base.into()),
        Encoding::Global if has_base => (1, 2),
        _ => (2, 0),
    };
    it.sources[0] = Operand::vector(bits.at(32, 8), vector, false);
    it.sources[3] = Operand::new(bits.at(48, 7), scalar);
    it.immediate = if encoding == Encoding::Flat { bits.at(0, 12) as i32 } else { bits.signed(0, 13) };
    it.modifiers.read_cache_policy(bits, [16, 17, 25]);
    it.with_data(bits.at(56, 8), bits.at(40, 8), bits.has(55))
}

pub(super) fn buffer(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let offset = bits.has(12);
    let index = bits.has(13);
    let opcode = bits.at(18, 7) + if bits.has(16) { INTO_SHARED } else { 0 };
    let mut it = Instruction::new(table, Family::Memory, opcode, Encoding::Buffer { offset, index })?;
    let moves = it.transfer().is_none_or(|it| it.bytes > 0);
    if moves || table.is_gfx942() {
        it.modifiers.read_cache_policy(bits, [14, 17, 15]);
    }
    if moves {
        it.set_buffer_address(bits, u8::from(offset) + u8::from(index));
    }
    it.with_data(bits.at(40, 8), bits.at(40, 8), bits.has(55))
}

/// Decodes CDNA's image instructions. These name only the first coordinate: the descriptor says how many follow.
pub(super) fn image(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let channels = bits.at(8, 4) as u8;
    let encoding =
        Encoding::Image { channels, unnormalized: bits.has(12), layered: bits.has(14), coordinates: None };
    let mut it = Instruction::new(table, Family::Image, bits.at(18, 7), encoding)?;
    // These ask for 16-bit coordinates, warnings about levels, and 16-bit data.
    if channels == 0 || [15, 17, 63].into_iter().any(|bit| bits.has(bit)) {
        return None;
    }
    let data = Operand::vector(bits.at(40, 8), channels.count_ones() as u8, bits.has(16));
    it.sources[0] = Operand::vector(bits.at(32, 8), 1, false);
    it.set_image_operands(data, bits.at(48, 5), bits.at(53, 5));
    it.modifiers.read_cache_policy(bits, [13, 25, 7]);
    Some(it)
}

pub(super) fn rdna_image(table: &'static Table, bits: Bits) -> Option<Instruction> {
    /// Each shape's name and number of coordinates. The multisampled shapes, which would follow, are unsupported.
    const SHAPES: [(&str, u8); 6] =
        [("1D", 1), ("2D", 2), ("3D", 3), ("CUBE", 3), ("1D_ARRAY", 2), ("2D_ARRAY", 3)];
    let &(shape, count) = SHAPES.get(bits.at(2, 3) as usize)?;
    let is_listed = bits.has(0);
    let listed = if is_listed { Some([64, 72].map(|low| bits.at(low, 8) as u8)) } else { None };
    let channels = bits.at(8, 4) as u8;
    let coordinates = Some(Coordinates { shape, count, listed });
    let encoding = Encoding::Image { channels, unnormalized: bits.has(7), layered: false, coordinates };
    let mut it = Instruction::new(table, Family::Image, bits.at(18, 8), encoding)?;
    // These ask for a short descriptor, 16-bit coordinates, 16-bit data, a status, and warnings about levels.
    if channels == 0 || [15, 16, 17, 53, 54].into_iter().any(|bit| bits.has(bit)) {
        return None;
    }
    let data = Operand::vector(bits.at(40, 8), channels.count_ones() as u8, false);
    it.sources[0] = Operand::vector(bits.at(32, 8), if is_listed { 1 } else { count }, false);
    it.set_image_operands(data, bits.at(48, 5), bits.at(58, 5));
    it.modifiers.read_cache_policy(bits, [14, 12, 13]);
    if is_listed {
        it.bytes += 4;
    }
    Some(it)
}

pub(super) fn rdna_flat(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let encoding = *[Encoding::Flat, Encoding::Scratch, Encoding::Global].get(bits.at(16, 2) as usize)?;
    let mut it = Instruction::new(table, Family::Memory, bits.at(18, 7), encoding)?;
    let base = bits.at(48, 7);
    let has_base = base != code::RDNA_NULL.into() && base != NO_BASE;
    let (vector, scalar) = match encoding {
        _ if it.transfer()?.bytes == 0 => return None,
        Encoding::Scratch => (bits.has(55).into(), has_base.into()),
        Encoding::Global if has_base => (1, 2),
        _ => (2, 0),
    };
    it.sources[0] = Operand::vector(bits.at(32, 8), vector, false);
    it.sources[3] = Operand::new(base, scalar);
    it.immediate = if encoding == Encoding::Flat { bits.at(0, 12) as i32 } else { bits.signed(0, 13) };
    it.modifiers.read_cache_policy(bits, [14, 15, 13]);
    it.with_data(bits.at(56, 8), bits.at(40, 8), false)
}

pub(super) fn rdna_buffer(table: &'static Table, bits: Bits) -> Option<Instruction> {
    let offset = bits.has(54);
    let index = bits.has(55);
    let mut it = Instruction::new(table, Family::Memory, bits.at(18, 8), Encoding::Buffer { offset, index })?;
    let returns_status = bits.has(53);
    if returns_status {
        return None;
    }
    if it.transfer().is_none_or(|it| it.bytes > 0) {
        it.modifiers.read_cache_policy(bits, [14, 12, 13]);
        it.set_buffer_address(bits, u8::from(offset) + u8::from(index));
    }
    it.with_data(bits.at(40, 8), bits.at(40, 8), false)
}
