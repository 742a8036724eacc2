//! Tests of the software device on PTX from real compilers.

mod results;
mod support;
