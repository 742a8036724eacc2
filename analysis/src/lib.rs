//! Questions to a trace: its launches, its device memory at any time, how runs compare, and what it reveals.

pub mod diff;
mod extract;
mod fidelity;
mod history;
mod log;
mod modules;
pub mod pack;
mod reach;
pub mod secrets;
pub mod summary;
pub mod timeline;
mod unfinished;
pub mod verify;

pub use extract::extract;
pub use fidelity::Fidelity;
pub use log::{DeviceLog, LaunchRecord, LogError, Write, Writer};
pub use modules::NoCode;
pub use unfinished::Unfinished;
