//! What a plugin gives the device for an [exchange](crate::exchange) with other ranks.
//!
//! The device orders a collective like any other work, but knows no network. The plugin supplies that as [`Peers`].
//! The data that arrives is copied to the program's buffer by a small launch, a [`Delivery`], so that a trace shows
//! it like any other write.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use borsh::{BorshDeserialize, BorshSerialize};
use rewarp_api::isa::Launch;
use rewarp_api::plugin::KernelJob;
use rewarp_schema::device::{Collective, Seat, Signature};
use rewarp_schema::{DeviceAddr, OperationId};

use crate::vendor::Remote;

/// Why an exchange fails.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, BorshSerialize, BorshDeserialize)]
pub enum Trouble {
    #[error("the program aborted its communicator")]
    Aborted,
    #[error("rank {0} has ended, or has left the communicator")]
    Gone(u32),
    /// The ranks do not ask for the same.
    #[error("{0}")]
    Mismatch(String),
    #[error("{0}")]
    Network(String),
    /// A vendor's library has failed with this status.
    #[error("{message}")]
    Library { status: u32, message: String },
}

pub type Arrival = Result<Vec<u8>, Trouble>;

/// What one rank gives.
#[derive(Default)]
pub struct Contribution {
    pub bytes: Vec<u8>,
    /// For a scaled sum: the one element by which each of `bytes`' elements is to be multiplied.
    pub factor: Option<Vec<u8>>,
}

/// The other ranks of a communicator. No method waits for them. `driver` is given if the device is a vendor's.
pub trait Peers: Send {
    /// Notes a call when the program makes it, and returns its sequence number.
    fn submit(&mut self, id: OperationId, exchange: &Exchange) -> u64;

    /// Sends this rank's part, now that the call's turn has come.
    fn begin(&mut self, id: OperationId, call: &Collective, sent: Contribution, driver: Option<&mut Remote>);

    /// The call's outcome, or `None` while it is under way. What arrives has as many bytes as its signature says.
    fn poll(&mut self, id: OperationId, call: &Collective, driver: Option<&mut Remote>) -> Option<Arrival>;
}

/// One rank's call of a collective, as work in a stream.
#[derive(Clone)]
pub struct Exchange {
    pub peers: Arc<Mutex<dyn Peers>>,
    pub call: Collective,
    /// How many calls to these peers are in its group. They are submitted one after another.
    pub group_len: usize,
    pub data: Data,
}

#[derive(Clone)]
pub enum Data {
    /// Bytes for the peers' own use, as when ranks join or split. Nothing that arrives goes to the device.
    Host(Vec<u8>),
    Device(Box<Buffers>),
}

#[derive(Clone)]
pub struct Buffers {
    pub send: DeviceAddr,
    pub receive: DeviceAddr,
    pub factor: Option<Factor>,
    /// The launch that delivers what arrives. The device gives it a [`Delivery`] for its arguments.
    pub launch: KernelJob,
}

#[derive(Clone)]
pub enum Factor {
    Value(Vec<u8>),
    At(DeviceAddr),
}

/// The arguments of the launch that ends an exchange. The pointers come first, so they are aligned.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub struct Delivery {
    pub send: DeviceAddr,
    pub receive: DeviceAddr,
    /// Null if nothing has arrived.
    pub inbox: DeviceAddr,
    pub seat: Seat,
    pub signature: Signature,
}

impl Delivery {
    /// The instruction set of the modules that such launches have.
    pub const ISA: &str = "collective";

    /// `None` if its arguments are malformed.
    pub fn of(launch: &Launch) -> Option<Self> {
        borsh::from_slice(&launch.arguments).ok()
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.call.fmt(f)
    }
}

impl Exchange {
    pub(crate) fn peers(&self) -> MutexGuard<'_, dyn Peers + 'static> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
