//! Tests of the software device on PTX from real compilers.

mod control;
mod faults;
mod forms;
mod fused;
mod images;
mod results;
mod support;
