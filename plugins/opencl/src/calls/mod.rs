//! The table of OpenCL's calls, and the macro that declares a row of it.
//!
//! A row gives a function's name, its parameters as Rust types, and a body. The macro reads the arguments from the
//! program, and returns the result or the error as that function does. The rows are in the files of this folder, by
//! topic.

/// Declares rows: `#[role] returns name | name (parameters) => body;`. Most rows have no role.
/// The error pointer of a `Handle` is implied.
macro_rules! calls {
    ($cx:ident; $($(#[$role:ident])? $returns:ident $($name:ident)|+ ($($parameter:tt: $type:ty),*) => $body:expr;)*) => {
        pub(super) static ROWS: &[super::Row] = &[$(super::Row {
            names: &[$(stringify!($name)),+],
            returns: super::Returns::$returns,
            role: rewarp_api::role!($($role)?),
            #[allow(unused_variables)]
            run: |$cx, finishing| {
                $(let $parameter: $type = $cx.call.argument()?;)*
                if super::Returns::$returns == super::Returns::Handle {
                    $cx.error_out = $cx.call.argument()?;
                }
                if let Some((operations, value)) = finishing {
                    return $cx.finish_after(operations, value);
                }
                let value = $body;
                super::Returned::word(value)
            },
        }),*];
    };
}

/// A `match` on an info parameter, whose arms may be of any [`Info`] type.
macro_rules! info {
    ($name:expr; $($pattern:pat => $value:expr,)*) => {
        match $name {
            $($pattern => super::Info::bytes($value),)*
            _ => return Err(CL_INVALID_VALUE.into()),
        }
    };
}

mod buffers;
mod builds;
mod events;
mod images;
mod kernels;
mod permits;
mod platform;
mod programs;
mod queues;
mod svm;
mod transfers;
mod unloading;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use buffers::Memory;
pub use events::Event;
#[cfg(test)]
pub use images::ImageDesc;
pub use kernels::Kernel;
pub use permits::keeps_permits;
pub use programs::Program;
pub use queues::{Order, Queue};
use rewarp_api::plugin::{Argument, BadPointer, Call, Out, Plain, Role};
use rewarp_schema::OperationId;
pub use unloading::Modules;

use crate::constants::CL_INVALID_VALUE;
use crate::description::c_text;
use crate::state::{Cx, Result, ensure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Returns {
    Status,
    /// A pointer, with the error code through the last parameter.
    Handle,
    /// A pointer, or nothing.
    Pointer,
}

/// For a call that has had to wait: the operations that it waits for, and the value that it then returns.
type Finishing = Option<(Vec<OperationId>, u64)>;

pub struct Row {
    pub names: &'static [&'static str],
    pub returns: Returns,
    pub role: Role,
    pub run: fn(&mut Cx<'_, '_>, Finishing) -> Result<u64>,
}

trait Returned {
    fn word(self) -> Result<u64>;
}

impl Returned for () {
    fn word(self) -> Result<u64> {
        Ok(0)
    }
}

impl Returned for u64 {
    fn word(self) -> Result<u64> {
        Ok(self)
    }
}

impl<T: Returned> Returned for Result<T> {
    fn word(self) -> Result<u64> {
        self?.word()
    }
}

/// An answer of a `clGet...Info` function.
trait Info {
    fn bytes(self) -> Vec<u8>;
}

macro_rules! plain_info {
    ($($type:ty),*) => {$(
        impl Info for $type {
            fn bytes(self) -> Vec<u8> {
                self.to_bytes()
            }
        }
    )*};
}
plain_info!(u32, i32, u64, [u32; 2], [u64; 3]);

impl Info for &str {
    fn bytes(self) -> Vec<u8> {
        c_text(self)
    }
}

impl Info for Vec<u8> {
    fn bytes(self) -> Vec<u8> {
        self
    }
}

/// The last four parameters of a `clGet...Info` function.
struct Query {
    name: u32,
    capacity: u64,
    out: u64,
    size_out: Out<u64>,
}

impl Argument for Query {
    fn take(call: &mut Call<'_>) -> Result<Self, BadPointer> {
        Ok(Self {
            name: call.argument()?,
            capacity: call.argument()?,
            out: call.argument()?,
            size_out: call.argument()?,
        })
    }
}

impl Cx<'_, '_> {
    fn answer(&mut self, query: &Query, bytes: Vec<u8>) -> Result {
        if query.out != 0 {
            ensure(bytes.len() as u64 <= query.capacity, CL_INVALID_VALUE)?;
            self.call.write(query.out, &bytes)?;
        }
        Ok(self.call.put_optional(query.size_out, bytes.len() as u64)?)
    }

    /// Fills a list of at most `capacity` items, and gives their number.
    fn list<T: Plain>(&mut self, items: &[T], capacity: u32, out: u64, count: Out<u32>) -> Result {
        ensure(out == 0 || capacity > 0, CL_INVALID_VALUE)?;
        if out != 0 {
            self.call.write(
                out,
                &items.iter().take(capacity as usize).flat_map(T::to_bytes).collect::<Vec<_>>(),
            )?;
        }
        Ok(self.call.put_optional(count, items.len() as u32)?)
    }

    /// Reads a list of properties, which ends with the name 0. Returns its names and values, and its bytes with that
    /// end. A null list has neither.
    fn properties(&self, at: u64) -> Result<(Vec<[u64; 2]>, Vec<u8>)> {
        let mut pairs = Vec::new();
        while at != 0 && self.call.get::<u64>(at + 16 * pairs.len() as u64)? != 0 {
            pairs.push(self.call.get(at + 16 * pairs.len() as u64)?);
        }
        let bytes = self.call.bytes(at, if at == 0 { 0 } else { 16 * pairs.len() as u64 + 8 })?;
        Ok((pairs, bytes))
    }
}

pub fn rows() -> impl Iterator<Item = &'static Row> {
    let memory = [buffers::ROWS, transfers::ROWS, images::ROWS, svm::ROWS];
    [platform::ROWS, queues::ROWS, events::ROWS, programs::ROWS, kernels::ROWS]
        .into_iter()
        .chain(memory)
        .flatten()
}

pub fn find(name: &str) -> Option<&'static Row> {
    static BY_NAME: LazyLock<HashMap<&str, &Row>> =
        LazyLock::new(|| rows().flat_map(|row| row.names.iter().map(move |&name| (name, row))).collect());
    BY_NAME.get(name).copied()
}
