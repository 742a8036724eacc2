//! The supported calls, one row each. A row serves all revisions and per-thread forms of its functions.

/// Declares rows: `#[role] needs name | name (parameters) => body;`. Most rows have no role.
/// A body gives nothing, or the value to return.
macro_rules! calls {
    ($cx:ident; $($(#[$role:ident])? $needs:ident $($name:ident)|+ ($($parameter:tt: $type:ty),*) => $body:expr;)*) => {
        pub static ROWS: &[$crate::calls::Row] = &[$($crate::calls::Row {
            names: &[$(stringify!($name)),+],
            needs: $crate::calls::Needs::$needs,
            role: rewarp_api::role!($($role)?),
            #[allow(unused_variables)]
            run: |$cx| {
                $(let $parameter: $type = $cx.call.argument()?;)*
                let value = $body;
                $crate::calls::Returned::word(value)
            },
        }),*];
    };
}
pub(crate) use calls;

mod capture;
mod copies;
mod devices;
mod events;
mod graph_nodes;
mod graph_queries;
mod graphs;
mod launches;
mod memory;
mod modules;
mod streams;
mod textures;
mod user_objects;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use graphs::Graphs;
pub use launches::Request;
pub use memory::{Memory, is_registered};
pub use modules::Kernels;
use rewarp_api::plugin::Role;
pub use streams::Streams;
pub use textures::Textures;

use crate::context::Cx;
use crate::error::Result;

/// What must hold before a call's body runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    /// The devices have started.
    Device,
    /// The thread has a current context, and no fault has spoilt it.
    Context,
}

pub struct Row {
    pub names: &'static [&'static str],
    pub needs: Needs,
    pub role: Role,
    pub run: fn(&mut Cx<'_, '_>) -> Result<u64>,
}

/// What a function returns in place of an error code.
pub struct Value(pub u64);

pub trait Returned {
    fn word(self) -> Result<u64>;
}

impl Returned for () {
    fn word(self) -> Result<u64> {
        Ok(0)
    }
}

impl Returned for Value {
    fn word(self) -> Result<u64> {
        Ok(self.0)
    }
}

impl<T: Returned> Returned for Result<T> {
    fn word(self) -> Result<u64> {
        self?.word()
    }
}

pub fn rows() -> impl Iterator<Item = &'static Row> {
    let state = [devices::ROWS, memory::ROWS, copies::ROWS, textures::ROWS, modules::ROWS];
    let work = [streams::ROWS, events::ROWS, launches::ROWS];
    let graphs = [capture::ROWS, graphs::ROWS, graph_nodes::ROWS, graph_queries::ROWS, user_objects::ROWS];
    state.into_iter().chain(work).chain(graphs).flatten()
}

pub fn find(name: &str) -> Option<&'static Row> {
    static BY_NAME: LazyLock<HashMap<&str, &Row>> =
        LazyLock::new(|| rows().flat_map(|row| row.names.iter().map(move |&name| (name, row))).collect());
    BY_NAME.get(name).copied()
}
