//! Lets the program defer the calls that set an argument or launch a kernel, once one like them has succeeded.
//!
//! Any call that is not known to leave those successful withdraws all permits, so each takes one stop again.

use rewarp_api::plugin::{self, BadPointer, Call, Place, Role};

use super::Row;
use crate::program::Argument;
use crate::state::Cx;

/// Besides queries, the rows whose first names start with one of these keep the permits.
const KEEPERS: [&str; 7] =
    ["clEnqueue", "clSetKernelArg", "clFlush", "clFinish", "clWaitForEvents", "clRetain", "clReleaseEvent"];

pub fn keeps_permits(row: &Row) -> bool {
    row.role == Role::Query || KEEPERS.iter().any(|start| row.names[0].starts_with(start))
}

/// An argument that is a pointer, with its place in the call.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: u64,
    place: Place,
}

impl plugin::Argument for Pointer {
    fn take(call: &mut Call<'_>) -> Result<Self, BadPointer> {
        let (address, place) = call.placed()?;
        Ok(Self { address, place })
    }
}

impl Cx<'_, '_> {
    /// A launch finds its buffers in its kernel object, so the program could not tell which launches use memory that
    /// the host sees too.
    fn can_permit(&self) -> bool {
        let device = &self.state.device;
        !self.call.host.is_deferred() && !device.is_software() && !device.has_mirrored_memory()
    }

    /// Permits the calls that have the same arguments as this one, where each of `pointers` may point to any `len` bytes
    /// that are the same.
    pub fn permit_same(&mut self, pointers: &[Pointer], len: usize) {
        if !self.can_permit() {
            return;
        }
        let mut pattern = self.call.pattern();
        for pointer in pointers.iter().filter(|pointer| pointer.address != 0) {
            let pointed_to = pattern.follow(pointer.place, len);
            pattern.keep(pointed_to, len);
        }
        self.call.host.permit(pattern);
    }

    /// Permits setting this argument again: to any number, or to the same object.
    pub fn permit_argument(&mut self, argument: &Argument, value: Pointer) {
        match argument {
            Argument::Value(bytes) if self.can_permit() => {
                let mut pattern = self.call.pattern();
                pattern.follow(value.place, bytes.len());
                self.call.host.permit(pattern);
            }
            Argument::Value(_) => {}
            _ => self.permit_same(&[value], size_of::<u64>()),
        }
    }
}
