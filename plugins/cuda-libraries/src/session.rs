//! The libraries' state in one process, and the dispatch of its calls.
//!
//! [`Libraries`] holds the handles and descriptors, and runs a call's row. Work for the device goes to the CUDA
//! runtime, through the [`Runtime`] trait.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use rewarp_api::plugin::{Fatal, Host, Reply};
use rewarp_schema::{DeviceAddr, HostAddr, Tid};

use crate::compiler;
use crate::context::{Cx, Download, Program};
use crate::error::{Error, INVALID, Result, Status};
use crate::library::{self, Function};
use crate::object::Object;
use crate::parameters::Class;
use crate::pools::{self, Pools};
use crate::rand;
use crate::record::Record;
use crate::row::Outcome;
use crate::sparse::pivots;
use crate::tensors::Tensors;

/// The functions of the program whose calls are seen.
pub const OBSERVED: &[&str] = &[
    compiler::COMPILE,
    compiler::DESTROY,
    compiler::LINK,
    pools::TORCH_REQUEST,
    pools::TORCH_REPORT,
    pools::CUPY_ALLOCATE,
    pools::CUPY_RELEASE,
];

/// Handles look like pointers, to memory that no program has.
const FIRST_HANDLE: u64 = 0x1ffc_0000_0000;
const HANDLE_ADDRESSES: u64 = 1 << 32;
const HANDLE_SPACING: u64 = 16;

pub fn is_own_handle(word: u64) -> bool {
    (FIRST_HANDLE..FIRST_HANDLE + HANDLE_ADDRESSES).contains(&word)
}

/// A copy of `rows` runs of `width` bytes, between any kinds of memory.
pub struct Copy {
    pub to: u64,
    pub to_pitch: u64,
    pub from: u64,
    pub from_pitch: u64,
    pub width: u64,
    pub rows: u64,
}

impl Copy {
    /// A copy of one run.
    pub(crate) fn of(from: u64, to: u64, width: u64) -> Self {
        Self { to, to_pitch: width, from, from_pitch: width, width, rows: 1 }
    }
}

/// The CUDA runtime under a call. A stream is the program's handle for it.
pub trait Runtime {
    fn host(&mut self) -> &mut dyn Host;
    /// The next of the call's arguments that is no floating-point number.
    fn argument(&mut self) -> Result<u64>;
    /// CUDA's major version.
    fn release(&self) -> u32;
    /// Starts the device, and gives the thread a context.
    fn start(&mut self) -> Result;
    /// Returns true if the call has done its work before, and has only waited since.
    fn finish_waiting(&mut self) -> Result<bool>;
    fn allocate(&mut self, len: u64) -> Result<u64>;
    fn is_allocated(&self, address: u64) -> bool;
    /// Says that a pool has given out these bytes anew, so that what they hold is not the program's.
    fn renew(&mut self, bytes: Range<u64>) -> std::result::Result<(), Fatal>;
    /// Whether any stream is capturing.
    fn has_capture(&self) -> bool;
    fn is_capturing(&mut self, stream: u64) -> Result<bool>;
    /// Says within which parts of buffers the launch of this call must stay.
    fn confine(&mut self, stream: u64, parts: Vec<Range<DeviceAddr>>) -> Result;
    /// Launches the module of [`crate::LibraryCalls`] whose code is `symbol`.
    fn launch(&mut self, stream: u64, symbol: &str, name: String, arguments: Vec<u8>) -> Result;
    /// Copies memory, synchronously if there is no stream. After [`Error::Wait`], the runtime ends the call or makes it
    /// again.
    fn copy(&mut self, copy: Copy, stream: Option<u64>) -> Result;
    /// Waits for the stream. After [`Error::Wait`], the runtime ends the call.
    fn synchronize(&mut self, stream: u64) -> Result;
    fn log_failure(&mut self, function: &str, error: &str) -> std::result::Result<(), Fatal>;
}

#[derive(Default)]
pub struct Libraries {
    objects: HashMap<u64, Arc<Object>>,
    created: u64,
    /// The threads that are using the run-time compiler.
    compiling: HashSet<Tid>,
    /// Where each thread that waits in cuSPARSE's `zeroPivot` will find the answer.
    pub(crate) awaited_pivots: HashMap<Tid, HostAddr>,
    /// For each stream, the words for zero pivots that destroyed infos have left.
    pub(crate) spare_pivots: HashMap<u64, Vec<u64>>,
    pub pools: Pools,
    pub tensors: Tensors,
}

/// Each argument as a word: integers extended by their sign, and floating-point numbers as doubles.
fn take_arguments(function: Function, registers: [u64; 6], runtime: &mut dyn Runtime) -> Result<Vec<u64>> {
    let mut registers = registers.into_iter();
    let mut words = Vec::new();
    let mut vectors = 0;
    for &(_, class) in function.row.parameters {
        let word = if matches!(class, Class::Float | Class::Double) {
            vectors += 1;
            runtime.host().vector_register(vectors - 1)?
        } else if let Some(word) = registers.next() {
            word
        } else {
            runtime.argument()?
        };
        words.push(match class {
            Class::Char => u64::from(word as u8),
            Class::Int if function.is_wide => word,
            Class::Int | Class::Int32 => word as i32 as u64,
            Class::Float => f64::from(f32::from_bits(word as u32)).to_bits(),
            Class::Int64 | Class::Pointer | Class::Double => word,
        });
    }
    Ok(words)
}

impl Libraries {
    pub(crate) fn get(&self, handle: u64) -> Result<Arc<Object>> {
        self.objects.get(&handle).cloned().ok_or(INVALID)
    }

    pub(crate) fn get_mut(&mut self, handle: u64) -> Option<&mut Object> {
        self.objects.get_mut(&handle).map(Arc::make_mut)
    }

    /// A number that no object has had.
    pub(crate) fn number(&mut self) -> u64 {
        self.created += 1;
        self.created
    }

    pub(crate) fn add(&mut self, object: Object) -> u64 {
        let handle = FIRST_HANDLE + HANDLE_SPACING * self.number();
        self.insert(handle, object);
        handle
    }

    pub(crate) fn insert(&mut self, handle: u64, object: Object) {
        self.objects.insert(handle, Arc::new(object));
    }

    pub(crate) fn remove(&mut self, handle: u64) {
        self.objects.remove(&handle);
    }

    /// Whether the thread is using NVRTC, which asks the driver for things that it does not need.
    pub fn is_compiling(&self, host: &dyn Host) -> bool {
        self.compiling.contains(&host.tid())
    }

    fn observe(
        &mut self,
        symbol: &str,
        mut arguments: [u64; 6],
        runtime: &mut dyn Runtime,
    ) -> std::result::Result<Reply, Fatal> {
        let thread = runtime.host().tid();
        match symbol {
            compiler::COMPILE => {
                self.compiling.insert(thread);
                compiler::keep_ptx(runtime.host(), &mut arguments)?;
            }
            compiler::LINK => compiler::keep_ptx(runtime.host(), &mut arguments)?,
            compiler::DESTROY => _ = self.compiling.remove(&thread),
            _ => return self.pools.observe(symbol, arguments, runtime, &mut self.tensors),
        }
        Ok(Reply::Proceed(arguments))
    }

    /// Answers a call to `symbol`, which must be one that [`crate::is_function`] accepts.
    pub fn call(&mut self, symbol: &str, runtime: &mut dyn Runtime) -> std::result::Result<Reply, Fatal> {
        let registers = [(); 6].map(|()| runtime.argument().unwrap_or_default());
        let Some(library) = library::owner(symbol) else { return self.observe(symbol, registers, runtime) };
        if rand::needs_no_device(symbol, registers[0]) && runtime.host().own_code()?.is_some() {
            return Ok(Reply::Proceed(registers));
        }
        let status = match self.run(symbol, registers, runtime) {
            Ok(value) => return Ok(Reply::Return(value)),
            Err(Error::Wait(operations)) => return Ok(Reply::Wait(operations)),
            Err(Error::Fatal(fatal)) => return Err(fatal),
            Err(Error::Status(status)) => status,
            Err(Error::Unsupported(detail)) => {
                let what = format!("{} {detail}", library::source_name(symbol));
                let (_, error) = library.status(Status::NotSupported);
                runtime
                    .host()
                    .warn(&format!("{} is not supported, so the program gets {error}", what.trim_end()));
                Status::NotSupported
            }
        };
        let (number, error) = library.status(status);
        runtime.log_failure(symbol, error)?;
        Ok(Reply::Return(number.into()))
    }

    fn run(&mut self, symbol: &str, registers: [u64; 6], runtime: &mut dyn Runtime) -> Result<u64> {
        if runtime.finish_waiting()? {
            if symbol.ends_with(pivots::FETCH) {
                self.pivot_status(runtime)?;
            }
            return Ok(0);
        }
        let function = library::function(symbol).ok_or(Error::Unsupported(String::new()))?;
        let record =
            Record { words: take_arguments(function, registers, runtime)?, attached: Object::default() };
        let mut cx = Cx::new(function, record, Some(Program { runtime, libraries: self }));
        if let Outcome::Value(value) = (function.row.run)(&mut cx)? {
            return Ok(value);
        }
        let Cx { record, stream, download, .. } = cx;
        let arguments = record.to_bytes();
        runtime.confine(stream, self.tensors.given_by(&arguments))?;
        runtime.launch(stream, symbol, library::source_name(symbol), arguments)?;
        if let Some(Download { from, to, bytes }) = download {
            runtime.copy(Copy::of(from, to, bytes), Some(stream))?;
            runtime.synchronize(stream)?;
        }
        Ok(0)
    }
}
