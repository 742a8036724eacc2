//! AMD machine code on the software device, with no runtime in between.

mod control;
mod decoding;
mod faults;
mod layouts;
mod results;
mod support;
