//! A double of cuBLAS and all its relatives, which computes on the driver's double.
//!
//! Unlike the rest of this crate it is not independent: rewarp's own tables answer each call. So it shows that a
//! forwarded call, with its rebuilt descriptors, means what the program's call meant, and not that NVIDIA accepts it.

mod process;

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use process::Process;
use rewarp_api::isa::{Goal, Isa, Launch, Stop};
use rewarp_api::plugin::{Fatal, Host, Reply};
use rewarp_cuda_libraries::{Copy, Error, Libraries, LibraryCalls, Runtime, Status};
use rewarp_schema::{CodeAddr, DeviceAddr, Dim3};

use crate::driver::error::ILLEGAL_ADDRESS;
use crate::driver::{Driver, in_context};
use crate::memory::Kind;
use crate::streams::{Work, synchronize_stream};
use crate::transfers::{Side, copy};

const RELEASE: u32 = 13;
/// No function has more parameters that are integers or pointers.
const MOST_WORDS: usize = 32;

static LIBRARIES: LazyLock<Mutex<Libraries>> = LazyLock::new(Mutex::default);

struct Call {
    words: std::array::IntoIter<u64, MOST_WORDS>,
    process: Process,
}

/// Each function of the double is a line of C that calls this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fake_library_call(
    symbol: *const c_char,
    words: &[u64; MOST_WORDS],
    vectors: &[u64; 2],
) -> u64 {
    // SAFETY: it is a literal.
    let symbol = unsafe { CStr::from_ptr(symbol) }.to_str().unwrap();
    if symbol.ends_with("SetTolerance") {
        eprintln!("the double is told {symbol} {:e}", f64::from_bits(vectors[0]));
    } else if symbol.ends_with("SetMaxSweeps") {
        eprintln!("the double is told {symbol} {}", words[1] as i32);
    }
    let mut call = Call { words: (*words).into_iter(), process: Process { vectors: *vectors } };
    match LIBRARIES.lock().unwrap().call(symbol, &mut call) {
        Ok(Reply::Return(value)) => value,
        _ => panic!("{symbol} does not return"),
    }
}

fn execute(driver: &mut Driver, launch: &Launch) {
    let code = LibraryCalls.load(launch.kernel.as_bytes(), CodeAddr(0), &mut |_| unreachable!()).unwrap();
    let mut execution = code.begin(launch, driver.memory.contents.clone()).unwrap();
    if execution.run(&Goal::default()) == Stop::Finished {
        driver.memory.contents = execution.memory();
    } else {
        driver.fault = Some(ILLEGAL_ADDRESS);
    }
}

impl Runtime for Call {
    fn host(&mut self) -> &mut dyn Host {
        &mut self.process
    }

    fn argument(&mut self) -> Result<u64, Error> {
        Ok(self.words.next().unwrap())
    }

    fn release(&self) -> u32 {
        RELEASE
    }

    fn start(&mut self) -> Result<(), Error> {
        in_context(|_, _| Ok(())).map_err(|_| Status::NotInitialized.into())
    }

    fn finish_waiting(&mut self) -> Result<bool, Error> {
        Ok(false)
    }

    fn allocate(&mut self, len: u64) -> Result<u64, Error> {
        in_context(|driver, gpu| driver.allocate(len, Kind::Allocated { gpu }))
            .map_err(|_| Status::AllocationFailed.into())
    }

    fn renew(&mut self, _: Range<u64>) -> Result<(), Fatal> {
        panic!("pools are not forwarded")
    }

    fn is_allocated(&self, _: u64) -> bool {
        true
    }

    fn has_capture(&self) -> bool {
        false
    }

    fn is_capturing(&mut self, _: u64) -> Result<bool, Error> {
        Ok(false)
    }

    fn confine(&mut self, _: u64, _: Vec<Range<DeviceAddr>>) -> Result<(), Error> {
        Ok(())
    }

    /// The driver's double has no default stream, so this fails for a handle that was given none.
    fn launch(&mut self, stream: u64, symbol: &str, _: String, arguments: Vec<u8>) -> Result<(), Error> {
        eprintln!("the double has run {symbol}");
        let one = Dim3 { x: 1, y: 1, z: 1 };
        let launch = Launch {
            kernel: symbol.into(),
            grid: one,
            block: one,
            cluster: None,
            dynamic_shared_bytes: 0,
            arguments,
            shuffle: None,
            schedule: Default::default(),
        };
        let work = Work::Transfer(Box::new(move |driver| execute(driver, &launch)));
        in_context(|driver, _| driver.enqueue(stream, work)).map_err(|_| Status::ExecutionFailed.into())
    }

    fn copy(&mut self, result: Copy, stream: Option<u64>) -> Result<(), Error> {
        let stream = stream.expect("only results are copied, in the call's stream");
        copy(Side::Host.at(result.to), Side::Device.at(result.from), result.width, 1, stream)
            .map_err(|_| Status::InvalidValue.into())
    }

    fn synchronize(&mut self, stream: u64) -> Result<(), Error> {
        synchronize_stream(stream).map_err(|_| Status::ExecutionFailed.into())
    }

    fn log_failure(&mut self, function: &str, error: &str) -> Result<(), Fatal> {
        eprintln!("the double's {function} gives {error}");
        Ok(())
    }
}
