//! Questions to a trace: its launches, its device memory at any time, and how runs compare.

mod diff;
mod extract;
mod fidelity;
mod history;
mod log;
mod modules;
mod reach;

pub use diff::{Divergence, Kind as DivergenceKind, first_divergence};
pub use fidelity::{Difference, Fidelity, differences};
pub use log::{DeviceLog, LaunchRecord, LogError, Write, Writer};
pub use modules::NoCode;
