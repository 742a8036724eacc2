//! What the recorder needs of a session's device. `rewarp_device::Device` implements it.

use rewarp_schema::{DeviceAddr, HostAddr, OperationId};

use super::error::Fatal;
use super::host::Host;
use super::pattern::Deferral;
use crate::DeviceMemory;

/// A device, as the recorder drives it between calls.
pub trait DeviceControl {
    fn memory(&self) -> &DeviceMemory;

    /// A debugger's write. Returns false for memory that the host sees too, which must be changed there.
    fn poke(&mut self, at: DeviceAddr, bytes: &[u8]) -> bool;

    /// Whether a call that waits for the operation can be made again.
    fn is_complete(&self, id: OperationId) -> bool;

    /// Goes on with a kernel that [`Host::pausable`] has paused, if there is one.
    fn resume(&mut self, _host: &mut dyn Host) -> Result<(), Fatal> {
        Ok(())
    }

    /// Whether the program may now defer the calls that it has permits for, and on which conditions.
    fn deferral(&self) -> Option<Deferral> {
        None
    }

    /// The last of some deferred calls has been made, so their work must not wait for any more.
    fn end_of_deferred(&mut self) {}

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

    /// The process is about to end, or to run another program. Runs the work that has only been held back.
    fn finish(&mut self, _host: &mut dyn Host) -> Result<(), Fatal> {
        Ok(())
    }

    /// The process's memory is gone. Logs the launches that never ran.
    fn give_up(&mut self, _host: &mut dyn Host) -> Result<(), Fatal> {
        Ok(())
    }

    /// Whether a callback is ready, or one will be without any further call of the program.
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
