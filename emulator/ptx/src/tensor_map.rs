//! The software device's tensor maps. NVIDIA's are opaque, so the layout of their 128 bytes is our own.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Describes a tensor in global memory, and the box of it that one copy moves. Dimension 0 is the innermost.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct TensorMap {
    pub address: u64,
    /// Always [`TensorMap::MARK`] in a valid map.
    pub mark: u32,
    /// One less than the number of dimensions.
    pub last_dimension: u32,
    /// In bytes, for each dimension but the first.
    pub strides: [u64; TensorMap::MAX_RANK - 1],
    pub sizes: [u32; TensorMap::MAX_RANK],
    pub box_sizes: [u32; TensorMap::MAX_RANK],
    pub element_strides: [u32; TensorMap::MAX_RANK],
    /// These four are numbered as `tensormap.replace` numbers them.
    pub element: u32,
    pub interleave: u32,
    pub swizzle: u32,
    pub fill: u32,
    pub unused: u32,
}

impl TensorMap {
    pub const MAX_RANK: usize = 5;
    pub const MAX_BOX_SIZE: u32 = 256;
    /// Tells our maps from a driver's. Bit 21 is clear, since libraries clear it to work around a driver's fault.
    pub const MARK: u32 = 0x7e1d_50a1;
    /// Strides, and the rows of a box, are multiples of this many bytes.
    pub const GRANULE: u32 = 16;

    /// `None` for a type that Hopper does not have.
    pub fn element_bytes(&self) -> Option<u32> {
        self.element_type().map(|ty| ty.bytes())
    }

    pub(crate) fn element_type(&self) -> Option<crate::types::Type> {
        use crate::types::Type::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F32, F64, BF16, TF32, TF32]
            .get(self.element as usize)
            .copied()
    }

    /// Whether its type is one of the two that flush subnormal numbers.
    pub(crate) fn flushes(&self) -> bool {
        const F32_FTZ: u32 = 8;
        const TF32_FTZ: u32 = 12;
        matches!(self.element, F32_FTZ | TF32_FTZ)
    }

    /// The bytes within which pieces of a row change places. `None` for a mode that Hopper does not have.
    pub fn swizzle_bytes(&self) -> Option<u32> {
        [Self::GRANULE, 32, 64, 128].get(self.swizzle as usize).copied()
    }
}

const _: () = assert!(size_of::<TensorMap>() == 128);
