//! Finds the secrets in a trace, and makes a trace without them, for `rewarp pack`.
//!
//! `find.rs` collects the variables and arguments that `recognize.rs` takes for secrets. `locate.rs` finds every copy
//! of their values, and `overwrite.rs` replaces those and checks by replay that the run stays the same.

mod find;
mod locate;
mod overwrite;
mod recognize;
mod search;
mod secret;

pub use find::{find, find_in_strings};
pub use overwrite::{Overwritten, overwrite};
pub use search::{Searcher, held_by};
pub use secret::{Cover, Secret, Source, names};
