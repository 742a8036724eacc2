//! Host events: what the kernel, the CPU and the GPU runtime did to the program.

use crate::generated::host_capnp::event;
use crate::message::Message;
use crate::{Blob, Error, Tid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostEvent {
    pub tid: Tid,
    pub data: Blob,
}

impl Message for HostEvent {
    type Schema = event::Owned;

    fn write(&self, mut to: event::Builder<'_>) {
        to.set_tid(self.tid.0);
        self.data.write(to.init_data());
    }

    fn read(from: event::Reader<'_>) -> Result<Self, Error> {
        Ok(Self { tid: Tid(from.get_tid()), data: Blob::read(from.get_data()?)? })
    }
}
