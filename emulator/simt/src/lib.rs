//! The software device: warps, barriers, the schedule and the debugger's view of them.
//!
//! An instruction set implements [`Program`] for its warp width, and gets a [`Grid`] that runs launches.

mod access;
mod block;
mod check;
mod choice;
mod cluster;
mod context;
mod coordinate;
mod execution;
mod flow;
mod footprint;
mod fuse;
mod global;
mod grid;
mod image;
mod lanes;
pub mod library;
pub mod links;
mod liveness;
mod parallel;
mod product;
mod program;
mod ranking;
mod regular;
mod results;
mod sample;
mod scattered;
mod shuffle;
mod stacks;
mod stretch;
mod transfer;
mod vector;
mod view;
mod warp;
mod watch;
pub mod window;

pub use access::{Access, AccessKind, Addresses};
pub use check::{
    Argument, Float, Half, Halves, Handshake, Input, Meaning, Meanings, Member, Pairs, Part, Pointers, Role,
    Root, SharedVariable, Sum, mark_refusals,
};
pub use cluster::Clusters;
pub use context::Context;
pub use coordinate::Coordinate;
pub use fuse::{Address, Formula, Operation, Space, TRUE, Wide, Word};
pub use global::Global;
pub use grid::Grid;
pub use image::{Home, Image, LineRow, location};
pub use lanes::{Mask, Row, each, first};
pub use liveness::{Usage, Use};
pub use product::add_product;
pub use program::{
    Change, Code, Flow, Frame, Function, Meeting, Passing, Pc, Program, Site, Successors, Votes, Wave,
};
pub use ranking::Graph;
pub use regular::Pattern;
pub use rewarp_api::disguise::stand_in_registers;
pub use stacks::Stacks;
pub use transfer::{Completion, PIECE_BYTES, Queue, Signal};
pub use vector::{Run, has_vector_units, vectorised, with_vector_units};
pub use view::COORDINATES;
