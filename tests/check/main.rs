//! `rewarp check` on programs with one marked fault, on their fixed builds, and on correct idioms.

mod cuda;
mod hip;
mod options;
mod support;
