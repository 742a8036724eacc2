//! Compiles code that is executed often to the processor's own. Without AVX2, or where memory cannot be made
//! executable, nothing is compiled.
//!
//! The unit is a *region*: instructions that a warp usually executes one after another, with their loads and the
//! branches between them. A region either does all that its instructions would, in as many steps, or *gives up* having
//! changed nothing. The interpreter then executes them, so every fault is the interpreter's.
//!
//! That lets a region guess: that a branch goes one way, or that a comparison of indices is the same in all lanes.
//! A *guard* checks each guess. An instruction whose guards fail often is *doubted*, and compiled again with less.
//!
//! | File | Its job |
//! |---|---|
//! | `hot_spot.rs` | Counts visits and failures, and keeps the regions |
//! | `outline.rs` | Chooses a region's instructions, which describe themselves in a `formula/` |
//! | `stages.rs` | Orders the formula's nodes |
//! | `emit/` | Makes machine code of them |
//! | `run.rs`, `services.rs`, `transfers.rs` | Call that code, and do for it what it cannot |

mod emit;
mod formula;
mod hot_spot;
mod outline;
mod run;
mod services;
mod stages;
mod transfers;

pub use formula::{Address, Formula, Operation, Space, TRUE, Wide, Word};
pub(crate) use hot_spot::{HotSpot, Variant, is_enabled};
pub(crate) use run::{Looping, NotRun, Region, Workspace};

/// How much of a warp's work must be there to see after a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Every access is shown to an observer, so regions only compute.
    Observed,
    /// Every register is left as the interpreter would leave it. Regions end before a store.
    Exact,
    /// Only registers that will be read again are set. It is for whole blocks, whose work is dropped unless they end.
    Lossy,
}
