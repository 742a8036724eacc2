//! The calls by which the runtime and the driver describe themselves: their versions, the names of errors, and the
//! addresses of their functions.

use rewarp_api::plugin::Out;

use super::Value;
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::names::{NoSymbol, driver_symbol};

pub const DRIVER_VERSION: u32 = 13000;
const RUNTIME_12_VERSION: u32 = 12090;
const UNKNOWN_ERROR: &str = "unrecognized error code";

/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`
const PER_THREAD: u64 = 2;
/// The values of `CUdriverProcAddressQueryResult`.
const FOUND: u32 = 0;
const NOT_FOUND: u32 = 1;
const VERSION_NOT_SUFFICIENT: u32 = 2;

calls! { c;
    #[ClearsError] Nothing cudaGetLastError() => {
        let last = std::mem::take(&mut c.thread().last_error);
        c.fault_or(last)
    };
    #[Query] Nothing cudaPeekAtLastError() => {
        let last = c.thread().last_error;
        c.fault_or(last)
    };
    #[Query] Nothing cudaGetErrorName(code: u32) =>
        c.constant_text(&Code::from_number(code).map_or(UNKNOWN_ERROR.into(), |it| it.name(false))).map(Value);
    #[Query] Nothing cudaGetErrorString(code: u32) =>
        c.constant_text(Code::from_number(code).map_or(UNKNOWN_ERROR, Code::text)).map(Value);
    #[Query] Nothing cuGetErrorName(code: u32, out: Out<u64>) => c.describe_error(code, out, |it| it.name(true));
    #[Query] Nothing cuGetErrorString(code: u32, out: Out<u64>) => c.describe_error(code, out, |it| it.text().into());
    #[Query] Nothing cudaDriverGetVersion | cuDriverGetVersion(out: Out<u32>) => c.put(out, c.driver_version());
    #[Query] Nothing cudaRuntimeGetVersion(out: Out<u32>) => c.put(out, if c.release == 12 { RUNTIME_12_VERSION } else { DRIVER_VERSION });
    Nothing cudaProfilerStart | cudaProfilerStop | cuProfilerStart | cuProfilerStop() => ();
    #[Query] Nothing cudaGetExportTable | cuGetExportTable() => {
        // NVIDIA's compiler asks for a table too, but works without one, so it is refused with no warning.
        ensure(!c.state.libraries.libraries.is_compiling(c.call.host), Code::NotSupported)?;
        ensure(!c.state.clients.compiling.contains(&c.call.host.tid()), Code::NotSupported)?;
        unsupported::<()>("(undocumented; a copy of NVIDIA's runtime that rewarp does not recognise cannot start without it)")
    };
    // Nothing is ever logged. What rewarp has to say about a call goes to standard error.
    Nothing cuLogsRegisterCallback | cudaLogsRegisterCallback(function: u64, _: u64, out: Out<u64>) => {
        ensure(function != 0, Code::InvalidValue)?;
        let handle = c.state.handle();
        c.put_optional(out, handle)
    };
    Nothing cuLogsUnregisterCallback | cudaLogsUnregisterCallback() => ();
    #[Query] Nothing cuLogsCurrent | cudaLogsCurrent(out: Out<u32>) => c.put(out, 0);
    #[Query] Nothing cuLogsDumpToMemory | cudaLogsDumpToMemory(_: u64, text: Out<u8>, len: Out<u64>) => {
        if c.call.get::<u64>(len.address)? > 0 {
            c.put(text, 0)?;
        }
        c.put(len, 0)
    };
    #[Query] Nothing cuGetProcAddress(name: u64, out: Out<u64>, release: u32, flags: u64, status: Out<u32>) =>
        c.entry_point(name, out, release, flags, if c.revision > 1 { status } else { Out::at(0) });
    #[Query] Nothing cudaGetDriverEntryPoint(name: u64, out: Out<u64>, flags: u64, status: Out<u32>) =>
        c.entry_point(name, out, c.release * 1000, flags, status);
    #[Query] Nothing cudaGetDriverEntryPointByVersion(name: u64, out: Out<u64>, release: u32, flags: u64, status: Out<u32>) =>
        c.entry_point(name, out, release, flags, status);
}

impl Cx<'_, '_> {
    /// The sticky error of a fault if there is one, and otherwise `error`.
    fn fault_or(&self, error: Code) -> Value {
        match self.state.sticky {
            Some(fault) => Value((self.state.dialect.error)(fault, false).code as u64),
            None => Value(error as u64),
        }
    }

    fn describe_error(&mut self, code: u32, out: Out<u64>, describe: fn(Code) -> String) -> Result {
        let Some(code) = Code::from_number(code).filter(|code| *code == code.for_driver()) else {
            self.put(out, 0)?;
            return Err(Code::InvalidValue.into());
        };
        let text = self.constant_text(&describe(code))?;
        self.put(out, text)
    }

    /// Whether the flags of a search for an entry point ask for the form with per-thread streams.
    pub fn wants_per_thread(&self, flags: u64) -> bool {
        flags == PER_THREAD || (flags == 0 && self.per_thread)
    }

    /// Gives the program the address of the driver's function `name`, in the revision that `release` has.
    fn entry_point(
        &mut self,
        name: u64,
        out: Out<u64>,
        release: u32,
        flags: u64,
        status: Out<u32>,
    ) -> Result {
        let mut address = 0;
        let result = match driver_symbol(&self.call.string(name)?, release, self.wants_per_thread(flags)) {
            Ok(symbol) => {
                address = self.call.host.function(&symbol)?.map_or(0, |it| it.0);
                FOUND
            }
            Err(NoSymbol::Unknown) => NOT_FOUND,
            Err(NoSymbol::InLaterRelease) => VERSION_NOT_SUFFICIENT,
        };
        self.put(out, address)?;
        self.put_optional(status, result)?;
        // Only the driver's first revision has no status to say so.
        ensure(address != 0 || self.revision > 1 || !self.driver, Code::SymbolNotFound)
    }
}
