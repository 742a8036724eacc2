//! The fixed ranges of addresses, called windows, in which device memory is placed.
//!
//! They are the same in every run, so that a program gets the same device pointers each time.

use std::ops::Range;

/// For memory that only the device can touch. The recorder reserves it in the program, with no access.
pub const DEVICE_WINDOW: Range<u64> = 0x2000_0000_0000..0x2800_0000_0000;
/// For memory that both sides see at one address.
pub const MIRRORED_WINDOW: Range<u64> = DEVICE_WINDOW.end..0x3000_0000_0000;

/// The part of the device's window in which allocations are placed.
pub const ALLOCATED_WINDOW: Range<u64> = DEVICE_WINDOW.start..0x2300_0000_0000;
/// The rest, for addresses that the program reserves and maps itself.
pub const RESERVED_WINDOW: Range<u64> = ALLOCATED_WINDOW.end..DEVICE_WINDOW.end;
/// The part of the mirrored window in which a vendor's driver is made to put what it places itself.
pub const DRIVER_WINDOW: Range<u64> = 0x2c00_0000_0000..0x2e00_0000_0000;
