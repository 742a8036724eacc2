//! Finds the secrets in a trace, and makes a trace without them, for `rewarp pack`.
//!
//! `find.rs` collects what `recognize.rs` and `files.rs` take for secrets. `locate.rs` finds every copy
//! of their values, and `overwrite.rs` replaces those and checks by replay that the run stays the same.
//! `derived.rs` checks that nothing which the program made of them is left.

mod derived;
mod files;
mod find;
mod locate;
mod overwrite;
mod recognize;
mod search;
mod secret;

pub use find::{find, find_in_strings};
pub use overwrite::{Cleaned, Overwritten, overwrite};
pub use search::{Searcher, held_by};
pub use secret::{Cover, Secret, Source, names};
