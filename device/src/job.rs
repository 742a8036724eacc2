//! [`Job`]: the kinds of work that a plugin can put in a stream.
//!
//! `queue.rs` decides when each runs, and `run.rs` performs it.

use rewarp_api::plugin::{Callback, KernelJob};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Region;

use crate::peers::Exchange;

#[derive(Clone, Debug)]
pub enum Job {
    /// Does nothing but take a place in the order.
    Marker,
    /// Stays incomplete until [`crate::Device::open_gate`].
    Gate,
    Callback(Callback),
    Copy {
        from: Region,
        to: Region,
    },
    /// A copy whose source was read when it was submitted.
    Upload {
        from: Region,
        to: Region,
        bytes: Vec<u8>,
    },
    Fill {
        to: Region,
        pattern: Vec<u8>,
    },
    Kernel(KernelJob),
    /// Stays incomplete until other ranks have done their part.
    Exchange(Exchange),
    /// The place in a stream from which the buffer that starts here may be used.
    Allocate(DeviceAddr),
    Free(DeviceAddr),
}
