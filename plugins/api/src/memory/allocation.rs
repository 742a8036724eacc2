//! [`Allocation`]: one range of device memory, and the kinds that there are.

use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::MemoryKind;

/// The least gap between the allocations that rewarp places.
pub const GUARD: u64 = 64 << 10;
/// What a program maps itself begins and ends at multiples of this. Mappings that touch are one buffer.
pub const MAPPING_GRANULE: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum AllocationKind {
    Global,
    /// A module's variable in global memory.
    Variable,
    /// A module's variable in constant memory.
    Constant,
    /// Host memory that the device can reach, pinned or registered.
    Pinned,
    Managed,
}

impl From<MemoryKind> for AllocationKind {
    fn from(kind: MemoryKind) -> Self {
        match kind {
            MemoryKind::Global => Self::Global,
            MemoryKind::Variable => Self::Variable,
            MemoryKind::Constant => Self::Constant,
            MemoryKind::Pinned => Self::Pinned,
            MemoryKind::Managed => Self::Managed,
        }
    }
}

impl From<AllocationKind> for MemoryKind {
    fn from(kind: AllocationKind) -> Self {
        match kind {
            AllocationKind::Global => Self::Global,
            AllocationKind::Variable => Self::Variable,
            AllocationKind::Constant => Self::Constant,
            AllocationKind::Pinned => Self::Pinned,
            AllocationKind::Managed => Self::Managed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Allocation {
    pub start: DeviceAddr,
    pub size: u64,
    pub kind: AllocationKind,
}

impl Allocation {
    /// Whether the program can touch it too.
    pub fn is_mirrored(&self) -> bool {
        matches!(self.kind, AllocationKind::Pinned | AllocationKind::Managed)
    }

    pub fn range(&self) -> Range<u64> {
        self.start.0..self.start.0 + self.size
    }

    /// Whether all `len` bytes at `address` lie inside.
    #[inline]
    pub fn holds(&self, address: DeviceAddr, len: u64) -> bool {
        let offset = address.0.wrapping_sub(self.start.0);
        offset <= self.size && len <= self.size - offset
    }
}
