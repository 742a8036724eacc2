//! Questions to a trace: its launches, its device memory at any time, how runs compare, and what it reveals.
//!
//! Nearly everything starts from a [`DeviceLog`], which is one process's device records. The public modules hold the
//! work of the verbs that only read a trace, such as `diff`, `pack` and `verify`. They return data, and leave the
//! printing to `src/`.

mod amend;
pub mod autograd;
pub mod boundary;
mod caller;
pub mod cut;
pub mod diff;
mod element;
mod extract;
mod fidelity;
mod given;
mod history;
pub mod job;
mod launch;
mod log;
mod memory;
mod modules;
mod own_ranks;
pub mod pack;
mod reach;
pub mod recompute;
mod records;
pub mod reproduce;
mod rounding;
pub mod secrets;
mod store;
mod stretch;
pub mod summary;
pub mod timeline;
mod unfinished;
pub mod verify;

pub use caller::{Caller, Callers};
pub use element::Element;
pub use extract::extract;
pub use fidelity::Fidelity;
pub use given::{Extent, Given, Parts};
pub use launch::{LaunchKind, LaunchRecord};
pub use log::{Callbacks, Delayed, DeviceLog, LogError, Write, Writer};
pub use modules::NoCode;
pub use records::Records;
pub use unfinished::Unfinished;
