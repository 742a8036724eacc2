//! The trace format: container, events and chunk store.

mod units;

pub use units::*;
