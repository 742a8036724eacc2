//! Communicators, and the exchanges between their ranks.
//!
//! A [`Communicator`] is one rank's end. It numbers the calls, and gives them to a [`Transport`]: a vendor's library, or
//! [`Sockets`], with which recorders reach each other. The device makes each call a launch of [`Deliveries`].

mod communicator;
mod delivery;
mod door;
mod endpoint;
mod interface;
mod invitation;
mod launcher;
mod reduce;
mod rendezvous;
mod shares;
mod sockets;

pub use communicator::{Communicator, Shared, Transport, lock, split_request};
pub use delivery::Deliveries;
pub use interface::interface;
pub use invitation::{ID_BYTES, Invitation, communicator_of};
pub use launcher::Launcher;
pub use reduce::format_of;
pub use rendezvous::Rendezvous;
pub use sockets::Sockets;
