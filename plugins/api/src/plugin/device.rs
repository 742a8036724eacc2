//! What the recorder needs of a session's device. `rewarp_device::Device` implements it.

use std::ops::Range;

use rewarp_schema::{DeviceAddr, HostAddr, OperationId};

use super::error::Fatal;
use super::host::Host;
use crate::DeviceMemory;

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

/// A device, as the recorder drives it between calls.
pub trait DeviceControl {
    fn memory(&self) -> &DeviceMemory;

    /// A debugger's write. Returns false for memory that the host sees too, which must be changed there.
    fn poke(&mut self, at: DeviceAddr, bytes: &[u8]) -> bool;

    fn is_complete(&self, id: OperationId) -> bool;

    /// Goes on with a kernel that [`Host::pausable`] has paused, if there is one.
    fn resume(&mut self, _host: &mut dyn Host) -> Result<(), Fatal> {
        Ok(())
    }

    fn bytes_in_use(&self) -> u64 {
        0
    }

    /// Waits for the work in flight, outside any call. Returns whether [`DeviceControl::store_all`] can follow.
    fn come_to_rest(&mut self, _host: &mut dyn Host) -> Result<bool, Fatal> {
        Ok(false)
    }

    /// Logs all memory as a keyframe, so that `record --last` can drop what came before.
    fn store_all(&mut self, _host: &mut dyn Host) -> Result<(), Fatal> {
        Ok(())
    }

    /// Whether it has one now, or waits for something outside the program that will bring one.
    fn has_callbacks(&self) -> bool;

    /// The next function to call. Its operation is complete after [`DeviceControl::callback_returned`].
    fn take_callback(&mut self) -> Option<(OperationId, Callback)>;

    fn callback_returned(&mut self, host: &mut dyn Host, id: OperationId) -> Result<(), Fatal>;
}

/// A function of the program, which runs on a thread of the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callback {
    pub function: HostAddr,
    pub arguments: [u64; 4],
}
