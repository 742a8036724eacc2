//! AMD machine code on the software device, with no runtime in between.

mod decoding;
mod results;
mod support;
