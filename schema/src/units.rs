//! One type for each kind of number, so that two kinds cannot be mixed up.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};

macro_rules! units {
    ($($(#[$doc:meta])* $name:ident($inner:ty) = $format:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    )*};
}

units! {
    /// An address in a recorded process.
    HostAddr(u64) = "{:#x}";
    /// A generic address on the device.
    DeviceAddr(u64) = "{:#x}";
    /// The address of a device instruction.
    CodeAddr(u64) = "{:#x}";
    /// Ticks since the recording began, summed over all threads and processes.
    Ticks(u64) = "{}";
    /// The place of a host event in the trace, from 0.
    EventIndex(u64) = "{}";
    /// The place of a kernel launch in the trace, from 0.
    LaunchIndex(u64) = "{}";
    /// Warp instructions executed since a launch began, in the canonical schedule.
    Step(u64) = "{}";
    /// The place of a device module in the trace, from 0.
    ModuleId(u32) = "{}";
    /// A queue of device work, numbered within its process.
    StreamId(u64) = "{}";
    /// A piece of device work, numbered within its process in the order of submission.
    OperationId(u64) = "{}";
    /// A group of ranks. It is the same in all their traces.
    CommunicatorId(u64) = "{:016x}";
    /// A process id, as recorded.
    Pid(i32) = "{}";
    /// A host thread id, as recorded.
    Tid(i32) = "{}";
}

/// A size or a coordinate in a grid or a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Dim3 {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

impl Dim3 {
    /// How many elements a grid or block of this size holds.
    pub fn count(self) -> u64 {
        (u64::from(self.x) * u64::from(self.y)).saturating_mul(u64::from(self.z))
    }

    /// The index of `point` within this size, with x varying fastest.
    pub fn index_of(self, point: Dim3) -> Option<u64> {
        if point.x >= self.x || point.y >= self.y || point.z >= self.z {
            return None;
        }
        let row = u64::from(point.z) * u64::from(self.y) + u64::from(point.y);
        row.checked_mul(u64::from(self.x))?.checked_add(u64::from(point.x))
    }

    /// The inverse of [`Dim3::index_of`].
    pub fn point_at(self, index: u64) -> Dim3 {
        let width = u64::from(self.x.max(1));
        let height = u64::from(self.y.max(1));
        let row = index / width;
        Dim3 { x: (index % width) as u32, y: (row % height) as u32, z: (row / height) as u32 }
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{},{})", self.x, self.y, self.z)
    }
}
