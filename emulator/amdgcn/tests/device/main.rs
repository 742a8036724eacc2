//! AMD machine code on the software device, with no runtime in between.

mod compiled;
mod control;
mod decoding;
#[path = "../../../ptx/tests/device/differential.rs"]
mod differential;
mod faults;
mod layouts;
mod results;
mod support;
