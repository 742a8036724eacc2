//! The variables and arguments of a trace that look like secrets, and a trace without them.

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
