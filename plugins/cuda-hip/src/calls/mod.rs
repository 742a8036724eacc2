//! The supported calls, one row each. A row serves all revisions and per-thread forms of its functions.
//!
//! A row gives the function's names, what must have started before it, its parameters as Rust types, and a body in
//! which `c` is the call. The rows are in the files of this folder, by topic. A *revision* is a suffix such as `_v2`.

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

mod arrays;
mod capture;
mod conditionals;
mod contexts;
mod copies;
mod devices;
mod events;
mod executables;
mod fills;
mod functions;
mod graph;
mod graph_nodes;
mod graph_queries;
mod graphs;
mod ipc;
mod launchable;
mod launches;
mod library;
mod limits;
mod mappings;
mod memory;
mod modules;
pub mod nccl;
mod objects;
mod order;
mod peers;
mod permits;
mod pointers;
mod pools;
mod reach;
mod regions;
mod streams;
mod tensor_maps;
mod textures;
mod units;
mod user_objects;
mod values;

use std::sync::LazyLock;

pub use capture::CaptureMode;
pub use copies::Form;
pub use devices::Settings;
pub use events::Event;
pub use functions::attribute as function_attribute;
pub use graphs::Graphs;
pub use launchable::Launchables;
pub use launches::{Configuration, Request, launch_attribute};
pub use library::DRIVER_VERSION;
pub use mappings::Mappings;
pub use memory::{HOST_ALLOC_FLAGS, Memory, is_registered};
pub use order::Streams;
pub use permits::keeps_permits;
pub use pointers::NO_DEVICE;
pub use pools::Pools;
pub use regions::{ANY, Pitched, bytes, planes};
use rewarp_api::plugin::Role;
use rustc_hash::FxHashMap;
pub use textures::Textures;
pub use units::Kernels;
pub use values::Condition;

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

/// Turns the value of a row's body into the word that the function returns.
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
    let devices = [library::ROWS, devices::ROWS, contexts::ROWS, peers::ROWS];
    let memory = [
        memory::ROWS,
        pointers::ROWS,
        pools::ROWS,
        mappings::ROWS,
        ipc::ROWS,
        copies::ROWS,
        fills::ROWS,
        arrays::ROWS,
        textures::ROWS,
    ];
    let work = [
        modules::ROWS,
        functions::ROWS,
        streams::ROWS,
        events::ROWS,
        values::ROWS,
        launches::ROWS,
        limits::ROWS,
        tensor_maps::ROWS,
    ];
    let graphs = [
        capture::ROWS,
        graphs::ROWS,
        executables::ROWS,
        conditionals::ROWS,
        graph_nodes::ROWS,
        graph_queries::ROWS,
        user_objects::ROWS,
    ];
    devices.into_iter().chain(memory).chain(work).chain(graphs).flatten()
}

pub fn find(name: &str) -> Option<&'static Row> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Row>> =
        LazyLock::new(|| rows().flat_map(|row| row.names.iter().map(move |&name| (name, row))).collect());
    BY_NAME.get(name).copied()
}
