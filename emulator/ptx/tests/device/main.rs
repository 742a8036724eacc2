//! Tests of the software device on PTX from real compilers.

mod compiled;
mod control;
mod differential;
mod faults;
mod forms;
mod images;
mod results;
mod support;
