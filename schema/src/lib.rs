//! The trace format: container, events and chunk store. `docs/trace-format.md` describes the bytes.

mod anchors;
mod blob;
mod common;
pub mod device;
mod error;
mod frame;
pub mod host;
pub mod limits;
mod message;
mod output;
mod packed;
mod partial;
mod reader;
mod references;
mod segment;
mod sink;
mod standing;
mod standing_exchanges;
mod store;
mod units;
mod uses;
mod window;
mod writer;

pub use blob::{Blob, StoreOffset};
pub use common::{Header, Outcome, StoredFile};
pub use device::DeviceRecord;
pub use error::Error;
pub use frame::FORMAT_VERSION;
pub use host::HostEvent;
pub use packed::PackedRecords;
pub use partial::{FileNumber, FilePages, PageWriter, PartialFile, Proof};
pub use reader::{Patch, Sizes, Trace};
pub use segment::Segment;
pub use standing::Standing;
pub use units::*;
pub use window::Successor;
pub use writer::{Copier, Opening, TraceWriter};

#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    pub mod collective_capnp;
    pub mod common_capnp;
    pub mod device_capnp;
    pub mod host_capnp;
}
