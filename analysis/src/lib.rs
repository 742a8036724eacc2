//! Questions to a trace: its launches, its device memory at any time, how runs compare, and what it reveals.

mod amend;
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
mod log;
mod memory;
mod modules;
pub mod pack;
mod reach;
pub mod recompute;
pub mod reproduce;
pub mod secrets;
mod store;
mod stretch;
pub mod summary;
pub mod timeline;
mod unfinished;
pub mod verify;

pub use caller::Caller;
pub use element::Element;
pub use extract::extract;
pub use fidelity::Fidelity;
pub use given::{Extent, Given, Parts};
pub use log::{DeviceLog, LaunchRecord, LogError, Write, Writer};
pub use modules::NoCode;
pub use unfinished::Unfinished;
