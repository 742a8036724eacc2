//! Answers the API of NCCL, and of RCCL as its dialect.
//!
//! A collective becomes an *exchange*: work in a stream that is complete once the other ranks have done their part.
//! `rewarp_collectives` has the communicators themselves. On a GPU, the real library carries the data (`real.rs`).

mod communicators;
#[cfg(test)]
mod conformance;
pub mod constants;
mod groups;
mod handles;
mod real;
mod requests;
mod table;

use std::collections::HashMap;
use std::sync::LazyLock;

use constants::Status;
use rewarp_api::plugin::{BadPointer, Export, Fatal, Library, Reply};
use rewarp_collectives::Rendezvous;
use rewarp_device::peers::{Factor, Trouble};
use rewarp_device::{DeviceError, log_failure};
use rewarp_schema::device::Datatype;
use rewarp_schema::{ModuleId, Tid};
use table::Row;

use crate::context::Cx;
use crate::error::Stop;

/// What sets the two libraries apart.
pub struct Flavour {
    sonames: &'static [&'static str],
    aliases: &'static [&'static str],
    markers: &'static [&'static str],
    /// Its functions that NCCL lacks.
    functions: &'static [&'static str],
    version: u32,
    /// Whether reductions of 8-bit floats are supported. AMD's have other formats on some GPUs.
    reduces_8_bit_floats: bool,
}

pub static NCCL: Flavour = Flavour {
    sonames: &["libnccl.so.2"],
    aliases: &["libnccl.so"],
    markers: &["ncclGetUniqueId", "ncclAllReduce"],
    functions: &[],
    version: 23203,
    reduces_8_bit_floats: true,
};

pub static RCCL: Flavour = Flavour {
    sonames: &["librccl.so.1"],
    aliases: &["librccl.so"],
    markers: &["ncclGetUniqueId", "ncclAllReduce", "ncclAllToAll"],
    functions: &["ncclAllReduceWithBias", "ncclAllToAll", "ncclAllToAllv"],
    version: 22707,
    reduces_8_bit_floats: false,
};

impl Flavour {
    fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        include_str!("functions.txt").lines().chain(self.functions.iter().copied())
    }

    pub fn library(&self) -> Library {
        Library {
            stand_ins: self.sonames,
            export: |_, _| Export::Plain,
            aliases: self.aliases,
            markers: self.markers,
            stripped: None,
            functions: self.names().map(String::from).collect(),
        }
    }
}

pub fn is_function(symbol: &str) -> bool {
    symbol.starts_with("nccl")
}

/// A row, and the one of its names that is meant.
fn find(symbol: &str) -> Option<(&'static str, &'static Row)> {
    static BY_NAME: LazyLock<HashMap<&str, &Row>> = LazyLock::new(|| {
        table::ROWS.iter().flat_map(|row| row.names.iter().map(move |&it| (it, row))).collect()
    });
    BY_NAME.get_key_value(symbol).map(|(&name, &row)| (name, row))
}

/// Why a call does not succeed now.
enum Error {
    /// The program's mistake.
    Refused(Status, String),
    /// An exchange has failed. The trace has that already, as the exchange's end.
    Trouble(Trouble),
    Runtime(Stop),
}

type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! stops {
    ($($type:ty),*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Self {
                Self::Runtime(error.into())
            }
        }
    )*};
}
stops!(Stop, Fatal, DeviceError);

impl From<BadPointer> for Error {
    fn from(error: BadPointer) -> Self {
        invalid(error.to_string())
    }
}

fn invalid(why: impl Into<String>) -> Error {
    Error::Refused(Status::InvalidArgument, why.into())
}

fn require(condition: bool, why: impl FnOnce() -> String) -> Result {
    if condition { Ok(()) } else { Err(invalid(why())) }
}

#[derive(Default)]
pub struct State {
    handles: HashMap<u64, handles::Handle>,
    groups: HashMap<Tid, groups::Group>,
    rendezvous: Vec<Rendezvous>,
    /// The reductions that the program has made, by their numbers.
    factors: HashMap<i32, (Datatype, Factor)>,
    modules: HashMap<&'static str, ModuleId>,
    real: real::State,
    last_error: String,
}

impl Cx<'_, '_> {
    fn flavour(&self) -> &'static Flavour {
        self.state.dialect.collectives
    }

    fn run_nccl(&mut self, symbol: &str) -> Result<u64> {
        if self.group().is_concluding {
            return self.conclude_group().map(|status| status as u64);
        }
        let (name, row) = find(symbol).ok_or(Stop::Unsupported(String::new()))?;
        (row.run)(self, name)
    }

    pub fn call_nccl(&mut self, symbol: &str) -> std::result::Result<Reply, Fatal> {
        // The library is a client of the runtime API, which gives a thread its context unasked.
        self.driver = false;
        let (status, why) = match self.run_nccl(symbol) {
            Ok(value) => return Ok(Reply::Return(value)),
            Err(Error::Runtime(Stop::Wait(operations))) => return Ok(Reply::Wait(operations)),
            Err(Error::Runtime(Stop::Fatal(fatal))) => return Err(fatal),
            Err(Error::Trouble(trouble)) => {
                self.state.nccl.last_error = trouble.to_string();
                return Ok(Reply::Return(constants::status_of(&trouble).into()));
            }
            Err(Error::Refused(status, why)) => (status, why),
            Err(Error::Runtime(Stop::Unsupported(detail))) => {
                let why = format!("{} is not supported", format!("{symbol} {detail}").trim_end());
                self.call.host.warn(&format!("{why}, so the program gets {}", Status::InvalidUsage.name()));
                (Status::InvalidUsage, why)
            }
            Err(Error::Runtime(Stop::WrongDevice)) => {
                (Status::UnhandledCudaError, "the stream is not of the communicator's device".into())
            }
            Err(Error::Runtime(Stop::Error(code) | Stop::Explained(code, _))) => {
                (Status::UnhandledCudaError, (self.state.dialect.error)(code, false).name)
            }
        };
        self.group().spoil(status);
        log_failure(self.call.host, symbol, &format!("{} ({why})", status.name()))?;
        self.state.nccl.last_error = why;
        Ok(Reply::Return(status as u64))
    }
}
