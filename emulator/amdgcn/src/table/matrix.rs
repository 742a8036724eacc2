//! The table's rows for matrix multiplications, and the rules for which lane holds which element.

use rewarp_api::flow::Float;

use super::{Action, Family, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F64,
    F32,
    /// An `f32` of which ten bits of the fraction count.
    Xf32,
    F16,
    Bf16,
    I32,
    I8,
    U8,
    I4,
    U4,
    Fp8,
    Bf8,
}

impl Element {
    pub fn bits(self) -> usize {
        match self {
            Element::F64 => 64,
            Element::F32 | Element::Xf32 | Element::I32 => 32,
            Element::F16 | Element::Bf16 => 16,
            Element::I8 | Element::U8 | Element::Fp8 | Element::Bf8 => 8,
            Element::I4 | Element::U4 => 4,
        }
    }

    /// Its format, if that is one of IEEE's kind.
    pub fn float(self) -> Option<Float> {
        let fraction = match self {
            Element::F64 => 52,
            Element::F32 | Element::Xf32 => 23,
            Element::F16 => 10,
            Element::Bf16 => 7,
            _ => return None,
        };
        Some(Float { bits: self.bits() as u32, fraction })
    }

    /// The integer of the same width that has no sign.
    pub fn unsigned(self) -> Element {
        if self.bits() == 4 { Element::U4 } else { Element::U8 }
    }

    pub fn value(self, bits: u64) -> f64 {
        match self {
            Element::F64 => f64::from_bits(bits),
            Element::F32 => f32::from_bits(bits as u32).into(),
            Element::Xf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
            Element::F16 => super::kernel::from_half(bits as u32).into(),
            Element::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            Element::I32 => (bits as i32).into(),
            Element::I8 => (bits as i8).into(),
            Element::U8 => (bits as u8).into(),
            Element::I4 => ((bits as i8) << 4 >> 4).into(),
            Element::U4 => (bits as u8 & 15).into(),
            Element::Fp8 => super::arithmetic::from_byte(bits as u32, 3).into(),
            Element::Bf8 => super::arithmetic::from_byte(bits as u32, 2).into(),
        }
    }
}

/// Adds, for each block, a product of `size` by `depth` and `depth` by `size` elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub size: usize,
    pub depth: usize,
    pub blocks: usize,
    pub elements: [Element; 2],
    pub sum: Element,
    /// The instruction is RDNA's. Each half of the wave then counts as a block, which holds both factors whole and
    /// every second row of the sum.
    pub is_wmma: bool,
}

/// Where an element lies: in which lane, and at which place among the elements that the lane holds.
#[derive(Clone, Copy)]
pub struct Slot {
    pub lane: usize,
    pub index: usize,
}

/// The lanes of a wave that runs an MFMA.
const LANES: usize = 64;

impl Matrix {
    /// The registers of each factor, and of the sum.
    pub fn words(&self) -> (u8, u8) {
        let bits = self.elements[0].bits();
        if self.is_wmma {
            return ((self.depth * bits / 32) as u8, 8);
        }
        let lines = self.size * self.blocks;
        let words = |bits_of_line: usize| (lines * bits_of_line / (32 * LANES)) as u8;
        (words(self.depth * bits), words(self.size * self.sum.bits()))
    }

    /// Where an element of a factor lies. `line` is its row in A or its column in B, and `k` its index along that line.
    pub fn factor_slot(&self, block: usize, line: usize, k: usize) -> Slot {
        let held = if self.is_wmma { self.depth } else { self.depth * self.size * self.blocks / LANES };
        Slot { lane: line + self.size * (block + self.blocks * (k / held)), index: k % held }
    }

    /// Where the sum's element in row `i` and column `j` lies. Returns `None` if it belongs to the other block of a
    /// WMMA.
    pub fn sum_slot(&self, block: usize, i: usize, j: usize) -> Option<Slot> {
        if self.is_wmma {
            // A sum of 16 bits takes a whole register too.
            let index = i / 2 * (32 / self.sum.bits());
            return if i % 2 == block { Some(Slot { lane: j + self.size * block, index }) } else { None };
        }
        if self.sum == Element::F64 {
            return Some(Slot { lane: j + self.size * block + 16 * (i % 4), index: i / 4 });
        }
        // A lane holds four rows together. Lanes share out the rows first, and then the blocks.
        let side_by_side = LANES.div_ceil(self.size * self.size / 4);
        let groups = LANES / side_by_side / self.size;
        let lane = j + self.size * (i / 4 % groups + groups * (block % side_by_side));
        let quad = i / (4 * groups) + self.size / (4 * groups) * (block / side_by_side);
        Some(Slot { lane, index: i % 4 + 4 * quad })
    }
}

pub(super) fn rdna_rows(table: &mut Table) {
    use Element::*;
    for (opcode, name, factor, sum) in [
        (0x3c0, "v_wmma_f32_16x16x16_f16", F16, F32),
        (0x3c1, "v_wmma_f32_16x16x16_bf16", Bf16, F32),
        (0x3c2, "v_wmma_f16_16x16x16_f16", F16, F16),
        (0x3c3, "v_wmma_bf16_16x16x16_bf16", Bf16, Bf16),
        (0x3c4, "v_wmma_i32_16x16x16_iu8", I8, I32),
        (0x3c5, "v_wmma_i32_16x16x16_iu4", I4, I32),
    ] {
        let matrix = Matrix { size: 16, depth: 16, blocks: 2, elements: [factor; 2], sum, is_wmma: true };
        table.add(Family::Vector, opcode, name, Action::Matrix(matrix));
    }
}

pub(super) fn rows(table: &mut Table) {
    use Element::*;
    // A row begins with the opcodes on gfx90a and on gfx942, where 0 means that the processor lacks the instruction.
    for (opcodes, size, depth, blocks, elements) in [
        ([0x40, 0x40], 32, 1, 2, [F32; 2]),
        ([0x41, 0x41], 16, 1, 4, [F32; 2]),
        ([0x42, 0x42], 4, 1, 16, [F32; 2]),
        ([0x44, 0x44], 32, 2, 1, [F32; 2]),
        ([0x45, 0x45], 16, 4, 1, [F32; 2]),
        ([0x48, 0x48], 32, 4, 2, [F16; 2]),
        ([0x49, 0x49], 16, 4, 4, [F16; 2]),
        ([0x4a, 0x4a], 4, 4, 16, [F16; 2]),
        ([0x4c, 0x4c], 32, 8, 1, [F16; 2]),
        ([0x4d, 0x4d], 16, 16, 1, [F16; 2]),
        ([0x50, 0x50], 32, 4, 2, [I8; 2]),
        ([0x51, 0x51], 16, 4, 4, [I8; 2]),
        ([0x52, 0x52], 4, 4, 16, [I8; 2]),
        ([0x54, 0], 32, 8, 1, [I8; 2]),
        ([0x55, 0], 16, 16, 1, [I8; 2]),
        ([0, 0x56], 32, 16, 1, [I8; 2]),
        ([0, 0x57], 16, 32, 1, [I8; 2]),
        ([0x63, 0x5d], 32, 4, 2, [Bf16; 2]),
        ([0x64, 0x5e], 16, 4, 4, [Bf16; 2]),
        ([0x65, 0x5f], 4, 4, 16, [Bf16; 2]),
        ([0x66, 0x60], 32, 8, 1, [Bf16; 2]),
        ([0x67, 0x61], 16, 16, 1, [Bf16; 2]),
        ([0x68, 0], 32, 2, 2, [Bf16; 2]),
        ([0x69, 0], 16, 2, 4, [Bf16; 2]),
        ([0x6b, 0], 4, 2, 16, [Bf16; 2]),
        ([0x6c, 0], 32, 4, 1, [Bf16; 2]),
        ([0x6d, 0], 16, 8, 1, [Bf16; 2]),
        ([0x6e, 0x6e], 16, 4, 1, [F64; 2]),
        ([0x6f, 0x6f], 4, 4, 4, [F64; 2]),
        ([0, 0x3e], 16, 8, 1, [Xf32; 2]),
        ([0, 0x3f], 32, 4, 1, [Xf32; 2]),
        ([0, 0x70], 16, 32, 1, [Bf8, Bf8]),
        ([0, 0x71], 16, 32, 1, [Bf8, Fp8]),
        ([0, 0x72], 16, 32, 1, [Fp8, Bf8]),
        ([0, 0x73], 16, 32, 1, [Fp8, Fp8]),
        ([0, 0x74], 32, 16, 1, [Bf8, Bf8]),
        ([0, 0x75], 32, 16, 1, [Bf8, Fp8]),
        ([0, 0x76], 32, 16, 1, [Fp8, Bf8]),
        ([0, 0x77], 32, 16, 1, [Fp8, Fp8]),
    ] {
        let sum = match elements[0] {
            F64 => F64,
            I8 => I32,
            _ => F32,
        };
        let matrix = Matrix { size, depth, blocks, elements, sum, is_wmma: false };
        let [a, b, sum] = [elements[0], elements[1], sum].map(|it| format!("{it:?}").to_lowercase());
        let suffix = match elements[0] {
            Bf16 if !table.is_gfx942() && matrix.words().0 == 2 => "bf16_1k".into(),
            _ if !table.is_gfx942() => a,
            Fp8 | Bf8 => format!("_{a}_{b}"),
            _ if blocks > 1 => format!("_{blocks}b_{a}"),
            _ => format!("_{a}"),
        };
        if let opcode @ 1.. = opcodes[usize::from(table.is_gfx942())] {
            let name = format!("v_mfma_{sum}_{size}x{size}x{depth}{suffix}");
            table.add(Family::Vector, 0x380 + opcode, &name, Action::Matrix(matrix));
        }
    }
}
