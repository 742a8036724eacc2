//! Matrix multiplications.

use super::{Action, Family, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F64,
    F32,
    /// An `f32` of which ten bits of the fraction count.
    Xf32,
    F16,
    Bf16,
    I8,
    Fp8,
    Bf8,
}

impl Element {
    pub fn bits(self) -> usize {
        match self {
            Element::F64 => 64,
            Element::F32 | Element::Xf32 => 32,
            Element::F16 | Element::Bf16 => 16,
            Element::I8 | Element::Fp8 | Element::Bf8 => 8,
        }
    }

    pub fn value(self, bits: u64) -> f64 {
        match self {
            Element::F64 => f64::from_bits(bits),
            Element::F32 => f32::from_bits(bits as u32).into(),
            Element::Xf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
            Element::F16 => super::kernel::from_half(bits as u32).into(),
            Element::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            Element::I8 => (bits as i8).into(),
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
}

impl Matrix {
    /// The registers of each factor, and of the sum.
    pub fn words(&self) -> (u8, u8) {
        let bits = self.elements[0].bits();
        let per_element = self.size * self.blocks;
        (
            (per_element * self.depth * bits / 2048) as u8,
            (per_element * self.size * bits.max(32) / 2048) as u8,
        )
    }
}

pub(super) fn rows(table: &mut Table) {
    use Element::*;
    // The opcodes on gfx90a and on gfx942, or 0.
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
        let matrix = Matrix { size, depth, blocks, elements };
        let [a, b] = elements.map(|it| format!("{it:?}").to_lowercase());
        let suffix = match elements[0] {
            Bf16 if !table.is_gfx942() && matrix.words().0 == 2 => "bf16_1k".into(),
            _ if !table.is_gfx942() => a,
            Fp8 | Bf8 => format!("_{a}_{b}"),
            _ if blocks > 1 => format!("_{blocks}b_{a}"),
            _ => format!("_{a}"),
        };
        let sum = match elements[0] {
            F64 => "f64",
            I8 => "i32",
            _ => "f32",
        };
        if let opcode @ 1.. = opcodes[usize::from(table.is_gfx942())] {
            let name = format!("v_mfma_{sum}_{size}x{size}x{depth}{suffix}");
            table.add(Family::Vector, 0x380 + opcode, &name, Action::Matrix(matrix));
        }
    }
}
