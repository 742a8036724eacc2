//! The *windows*: fixed ranges of generic addresses, one for each kind of memory that is not global.
//!
//! So one 64-bit address can name any byte that a thread can reach. Registers and call frames have windows too, which
//! lets a debugger read them as memory.

use rewarp_api::isa::Space;

/// The size of each window.
pub(crate) const BYTES: u64 = 1 << 32;

/// The block's shared memory.
pub const SHARED: u64 = 0x3000_0000_0000;
/// Local memory, [`LOCAL_BYTES`] for each thread of the block.
pub const LOCAL: u64 = 0x3100_0000_0000;
/// The kernel's arguments.
pub const ARGUMENTS: u64 = 0x3200_0000_0000;
/// For debuggers: each thread's coordinates, and above them its call records.
pub(crate) const CALLS: u64 = 0x3300_0000_0000;
/// For debuggers: each thread's registers, frame after frame.
pub(crate) const REGISTERS: u64 = 0x3400_0000_0000;
/// Where a vendor's library is told that its own heap lies. There is none, so an access names what is lacking.
pub const LIBRARY_HEAP: u64 = 0x3500_0000_0000;
pub(crate) const END: u64 = 0x3800_0000_0000;

/// Where a wave's machine code finds shared memory, and the local memory of whichever thread looks. It can
/// name only the top 16 bits of such an address. These make a signalling NaN, which other data is unlikely to hold.
pub const SHARED_APERTURE: u64 = 0x7fb5 << 48;
pub const LOCAL_APERTURE: u64 = 0x7fb6 << 48;

pub const LOCAL_BYTES: u32 = 1 << 20;
pub(crate) const CALL_BYTES: u64 = 1 << 20;
pub(crate) const REGISTER_BYTES: u64 = 1 << 22;
/// A call record holds the frame's local address, a wave's stack pointer, the caller's frame pointer and the return address.
pub(crate) const RECORD_BYTES: u64 = 32;

/// The window that `address` would lie in.
#[inline(always)]
pub fn of(address: u64) -> u64 {
    address & !(BYTES - 1)
}

/// From this bit on, an offset in shared memory says which block of the cluster it is in, as that block's rank plus
/// one. A 0 there means the block of whoever uses it.
const RANK_SHIFT: u32 = 24;

/// The offset by which any block of a cluster reaches the same place in the block of this rank.
pub(crate) fn with_rank(offset: u32, rank: u32) -> u32 {
    (offset % (1 << RANK_SHIFT)) | rank.saturating_add(1).min(u8::MAX.into()) << RANK_SHIFT
}

/// The rank of the block that a generic address names, if it names one.
#[inline(always)]
pub fn rank_of(address: u64) -> Option<u32> {
    if of(address) == SHARED { (address as u32 >> RANK_SHIFT).checked_sub(1) } else { None }
}

/// A generic address in shared memory, as the block that has that memory knows it.
#[inline(always)]
pub(crate) fn without_rank(address: u64) -> u64 {
    SHARED + address % (1 << RANK_SHIFT)
}

/// The kind of memory that a generic address is in.
pub(crate) fn space(address: u64) -> Space {
    match of(address) {
        SHARED => Space::Shared,
        LOCAL => Space::Local,
        ARGUMENTS => Space::Constant,
        _ => Space::Global,
    }
}

/// The generic address of byte `offset` of a thread's local memory.
#[inline(always)]
pub fn local(thread: u32, offset: u32) -> u64 {
    LOCAL + u64::from(thread.wrapping_mul(LOCAL_BYTES) | (offset % LOCAL_BYTES))
}

/// The generic address that `thread` means by an address in an aperture. Any other stays as it is.
#[inline(always)]
pub fn from_aperture(thread: u32, address: u64) -> u64 {
    match (of(address), address as u32) {
        (SHARED_APERTURE, offset) => SHARED + u64::from(offset),
        (LOCAL_APERTURE, offset) if offset < LOCAL_BYTES => local(thread, offset),
        _ => address,
    }
}
