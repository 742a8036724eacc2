//! Abacus, an invented accelerator: the least that a plugin and an instruction set can be.
//!
//! `docs/plugins.md` walks through it. It uses nothing of rewarp but the plugin API.

mod execution;
mod module;
mod runtime;
mod syntax;

pub use module::Beads;
pub use runtime::Abacus;
