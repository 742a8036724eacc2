//! Devices, contexts, versions, errors and entry points.

use rewarp_api::plugin::Out;

use super::Value;
use crate::context::{Cx, primary_context};
use crate::error::{Code, Result, ensure, unsupported};
use crate::names::driver_symbol;

const DRIVER_VERSION: u32 = 13000;
const UNKNOWN_ERROR: &str = "unrecognized error code";

/// Stack, `printf` buffer, heap, sync depth, pending launches, L2 fetch and persisting L2, by `cudaLimit`.
const DEFAULT_LIMITS: [u64; 7] = [1 << 10, 1 << 20, 8 << 20, 2, 2048, 64, 0];

const HEAP_LIMIT: u32 = 2;

calls! { c;
    #[ClearsError] Nothing cudaGetLastError() => {
        let last = std::mem::take(&mut c.thread().last_error);
        c.error_or_fault(last)
    };
    #[Query] Nothing cudaPeekAtLastError() => {
        let last = c.thread().last_error;
        c.error_or_fault(last)
    };
    #[Query] Nothing cudaGetErrorName(code: u32) =>
        c.constant_text(&Code::from_number(code).map_or(UNKNOWN_ERROR.into(), |it| it.name(false))).map(Value);
    #[Query] Nothing cudaGetErrorString(code: u32) =>
        c.constant_text(Code::from_number(code).map_or(UNKNOWN_ERROR, Code::text)).map(Value);
    #[Query] Nothing cuGetErrorName(code: u32, out: Out<u64>) => c.describe_error(code, out, |it| it.name(true));
    #[Query] Nothing cuGetErrorString(code: u32, out: Out<u64>) => c.describe_error(code, out, |it| it.text().into());
    #[Query] Nothing cudaDriverGetVersion | cuDriverGetVersion(out: Out<u32>) => c.put(out, DRIVER_VERSION);
    #[Query] Nothing cudaRuntimeGetVersion(out: Out<u32>) => c.put(out, if c.release == 12 { 12090 } else { DRIVER_VERSION });
    Nothing cudaProfilerStart | cudaProfilerStop | cuProfilerStart | cuProfilerStop() => ();
    #[Query] Nothing cudaGetExportTable | cuGetExportTable() => unsupported::<()>(
        "(undocumented; a stripped static CUDA runtime, as in cuBLAS, cannot start without it)"
    );
    #[Query] Nothing cuGetProcAddress(name: u64, out: Out<u64>, release: u32, flags: u64, status: Out<u32>) =>
        c.entry_point(name, out, release, flags, if c.revision > 1 { status } else { Out::at(0) });
    #[Query] Nothing cudaGetDriverEntryPoint(name: u64, out: Out<u64>, flags: u64, status: Out<u32>) =>
        c.entry_point(name, out, c.release * 1000, flags, status);
    #[Query] Nothing cudaGetDriverEntryPointByVersion(name: u64, out: Out<u64>, release: u32, flags: u64, status: Out<u32>) =>
        c.entry_point(name, out, release, flags, status);

    Device cuInit(flags: u32) => ensure(flags == 0, Code::InvalidValue);
    Device cudaInitDevice(device: i32) => c.machine(device).map(drop);
    #[Query] Device cudaGetDeviceCount | cuDeviceGetCount(out: Out<u32>) => c.put(out, c.state.machines.len() as u32);
    #[Query] Device cuDeviceGet(out: Out<u32>, device: i32) => c.put(out, c.valid_ordinal(device)? as u32);
    Device cudaChooseDevice(out: Out<u32>) => c.put(out, 0);
    Device cudaSetValidDevices() => ();
    #[Query] Device cudaGetDevice(out: Out<u32>) => c.put(out, c.ordinal() as u32);
    Device cudaSetDevice(device: i32) => c.make_current(primary_context(c.valid_ordinal(device)?));
    #[Query] Device cudaGetDeviceProperties(out: u64, device: i32) => {
        let properties = c.machine(device)?.properties(if c.revision == u8::MAX { 13 } else { 12 });
        c.call.write(out, &properties.0)?
    };
    #[Query] Device cudaDeviceGetAttribute | cuDeviceGetAttribute(out: Out<i32>, attribute: u32, device: i32) => {
        let value = c.machine(device)?.attributes.get(attribute as usize).filter(|_| attribute > 0);
        c.put(out, *value.ok_or(Code::InvalidValue)?)
    };
    #[Query] Device cuDeviceGetName(out: u64, len: i32, device: i32) => c.put_text(out, len, &c.machine(device)?.name.clone());
    #[Query] Device cuDeviceGetUuid(out: Out<[u8; 16]>, device: i32) => c.put(out, c.machine(device)?.uuid);
    Device cuDeviceTotalMem(out: Out<u64>, device: i32) => c.put(out, c.machine(device)?.bytes);
    Device cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: i32) => {
        let architecture = c.machine(device)?.architecture();
        c.put(major, architecture / 10).and(c.put(minor, architecture % 10))
    };
    #[Query] Device cudaDeviceGetPCIBusId | cuDeviceGetPCIBusId(out: u64, len: i32, device: i32) =>
        c.put_text(out, len, &c.machine(device)?.bus_id());
    #[Query] Device cudaDeviceGetByPCIBusId | cuDeviceGetByPCIBusId(out: Out<u32>, id: u64) => {
        let id = c.call.string(id)?.to_lowercase();
        c.put(out, c.state.machines.iter().position(|it| it.bus_id() == id).ok_or(Code::InvalidDevice)? as u32)
    };
    #[Query] Device cudaDeviceCanAccessPeer | cuDeviceCanAccessPeer(out: Out<u32>, device: i32, peer: i32) =>
        c.put(out, (c.valid_ordinal(device)? != c.valid_ordinal(peer)?).into());
    #[Query] Device cudaDeviceGetP2PAttribute | cuDeviceGetP2PAttribute(out: Out<u32>, attribute: u32, device: i32, peer: i32) => {
        ensure(c.valid_ordinal(device)? != c.valid_ordinal(peer)?, Code::InvalidDevice)?;
        c.put(out, (attribute > 1).into())
    };
    Context cudaDeviceEnablePeerAccess(peer: i32) => c.set_peer_access(c.valid_ordinal(peer)?, true);
    Context cudaDeviceDisablePeerAccess(peer: i32) => c.set_peer_access(c.valid_ordinal(peer)?, false);
    Context cuCtxEnablePeerAccess(peer: u64) => c.set_peer_access(c.context_device(peer)?, true);
    Context cuCtxDisablePeerAccess(peer: u64) => c.set_peer_access(c.context_device(peer)?, false);

    Context cudaDeviceSetLimit | cudaThreadSetLimit | cuCtxSetLimit(limit: u32, value: u64) => {
        ensure((limit as usize) < DEFAULT_LIMITS.len(), Code::UnsupportedLimit)?;
        c.vendor().map_or(Ok(()), |vendor| vendor.set_limit(limit, value)).map_err(|_| Code::InvalidValue)?;
        if limit == HEAP_LIMIT {
            let (device, host) = c.device()?;
            device.resize_heaps(host, &[], value)?;
        }
        c.set("limit", c.ordinal() as u64, limit, value)
    };
    #[Query] Context cudaDeviceGetLimit | cudaThreadGetLimit | cuCtxGetLimit(out: Out<u64>, limit: u32) => {
        let default = DEFAULT_LIMITS.get(limit as usize).ok_or(Code::UnsupportedLimit)?;
        c.put(out, c.setting("limit", c.ordinal() as u64, limit).unwrap_or(*default))
    };
    Device cudaSetDeviceFlags | cuCtxSetFlags(flags: u32) => c.set("flags", c.ordinal() as u64, 0, flags.into());
    #[Query] Device cudaGetDeviceFlags | cuCtxGetFlags(out: Out<u32>) => c.put_setting(out, "flags", c.ordinal());
    Context cudaDeviceSetCacheConfig | cudaThreadSetCacheConfig | cuCtxSetCacheConfig(value: u32) =>
        c.set("cache", c.ordinal() as u64, 0, value.into());
    #[Query] Context cudaDeviceGetCacheConfig | cudaThreadGetCacheConfig | cuCtxGetCacheConfig(out: Out<u32>) =>
        c.put_setting(out, "cache", c.ordinal());
    Context cudaDeviceSetSharedMemConfig | cuCtxSetSharedMemConfig | cudaCtxResetPersistingL2Cache
        | cuCtxResetPersistingL2Cache() => ();
    #[Query] Context cudaDeviceGetSharedMemConfig | cuCtxGetSharedMemConfig(out: Out<u32>) => c.put(out, 1);
    Context cudaDeviceSynchronize | cudaThreadSynchronize() => c.synchronize(c.ordinal());
    Context cuCtxSynchronize(context: u64) => c.synchronize(c.context_device(if c.revision > 1 { context } else { 0 })?);
    Device cudaDeviceReset | cudaThreadExit() => c.reset(c.ordinal());

    Device cuDevicePrimaryCtxRetain(out: Out<u64>, device: i32) => c.put(out, primary_context(c.valid_ordinal(device)?));
    Device cuDevicePrimaryCtxRelease(device: i32) => c.machine(device).map(drop);
    Device cuDevicePrimaryCtxReset(device: i32) => c.reset(c.valid_ordinal(device)?);
    Device cuDevicePrimaryCtxSetFlags(device: i32, flags: u32) =>
        c.set("flags", c.valid_ordinal(device)? as u64, 0, flags.into());
    #[Query] Device cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<u32>) =>
        c.put_setting(flags, "flags", c.valid_ordinal(device)?).and(c.put(active, 1));
    Device cuCtxCreate(out: Out<u64>, words: [u64; 2], fourth: i32, fifth: i32) => {
        let device = match c.revision {
            1 | 2 => words[1] as i32,
            3 => fifth,
            _ => fourth,
        };
        let (ordinal, context) = (c.valid_ordinal(device)?, c.state.handle());
        c.put(out, context)?;
        c.state.contexts.insert(context, ordinal);
        c.thread().contexts.push(context)
    };
    Device cuCtxDestroy(context: u64) => {
        ensure(context != 0 && context != primary_context(c.context_device(context)?), Code::DeviceUninitialized)?;
        c.state.contexts.remove(&context);
        c.state.threads.values_mut().for_each(|thread| thread.contexts.retain(|&it| it != context))
    };
    Device cuCtxSetCurrent(context: u64) => c.make_current(context);
    #[Query] Device cuCtxGetCurrent(out: Out<u64>) => c.put(out, c.current_context().unwrap_or(0));
    Device cuCtxPushCurrent(context: u64) => {
        ensure(c.state.contexts.contains_key(&context), Code::DeviceUninitialized)?;
        c.thread().contexts.push(context)
    };
    Device cuCtxPopCurrent(out: Out<u64>) => {
        let context = c.thread().contexts.pop().ok_or(Code::DeviceUninitialized)?;
        c.put_optional(out, context)
    };
    #[Query] Device cuCtxGetDevice(out: Out<u32>, context: u64) =>
        c.put(out, c.context_device(if c.revision > 1 { context } else { 0 })? as u32);
    #[Query] Device cuCtxGetApiVersion(context: u64, out: Out<u32>) => c.context_device(context).and_then(|_| c.put(out, 3020));
    #[Query] Device cuCtxGetId(context: u64, out: Out<u64>) => {
        c.context_device(context)?;
        c.put(out, c.current_context().filter(|_| context == 0).unwrap_or(context))
    };
}

impl Cx<'_, '_> {
    fn error_or_fault(&self, error: Code) -> Value {
        Value(self.state.sticky.map_or(error, |fault| (self.state.dialect.error)(fault, false).0) as u64)
    }

    fn describe_error(&mut self, code: u32, out: Out<u64>, describe: fn(Code) -> String) -> Result {
        let code = Code::from_number(code).filter(|code| *code == code.for_driver());
        let text = code.map(|code| self.constant_text(&describe(code))).transpose()?;
        self.put(out, text.unwrap_or(0))?;
        ensure(text.is_some(), Code::InvalidValue)
    }

    fn entry_point(
        &mut self,
        name: u64,
        out: Out<u64>,
        release: u32,
        flags: u64,
        status: Out<u32>,
    ) -> Result {
        const PER_THREAD: u64 = 2;
        let per_thread = flags == PER_THREAD || (flags == 0 && self.per_thread);
        let (address, result) = match driver_symbol(&self.call.string(name)?, release, per_thread) {
            Ok(symbol) => (self.call.host.function(&symbol)?.map_or(0, |it| it.0), 0),
            Err(in_later_release) => (0, 1 + u32::from(in_later_release)),
        };
        self.put(out, address)?;
        self.put_optional(status, result)?;
        ensure(address != 0 || self.revision > 1 || !self.driver, Code::SymbolNotFound)
    }

    /// The device of a context, where null means the current one.
    pub fn context_device(&self, context: u64) -> Result<usize> {
        let context = if context == 0 { self.current_context() } else { Some(context) };
        Ok(*context.and_then(|it| self.state.contexts.get(&it)).ok_or(Code::DeviceUninitialized)?)
    }

    fn make_current(&mut self, context: u64) -> Result {
        ensure(context == 0 || self.state.contexts.contains_key(&context), Code::DeviceUninitialized)?;
        let stack = &mut self.thread().contexts;
        stack.pop();
        stack.extend((context != 0).then_some(context));
        Ok(())
    }

    fn put_setting(&mut self, out: Out<u32>, name: &'static str, ordinal: usize) -> Result {
        self.put(out, self.setting(name, ordinal as u64, 0).unwrap_or(0) as u32)
    }

    fn set_peer_access(&mut self, peer: usize, enable: bool) -> Result {
        ensure(peer != self.ordinal(), Code::InvalidDevice)?;
        let enabled = self.setting("peer", self.ordinal() as u64, peer as u32) == Some(1);
        ensure(
            enabled != enable,
            if enable { Code::PeerAccessAlreadyEnabled } else { Code::PeerAccessNotEnabled },
        )?;
        self.set("peer", self.ordinal() as u64, peer as u32, enable.into());
        Ok(())
    }

    fn reset(&mut self, ordinal: usize) -> Result {
        let operations = self.state.streams.outstanding(ordinal);
        match self.wait(operations) {
            Ok(()) | Err(crate::error::Stop::Error(_)) => {}
            Err(other) => return Err(other),
        }
        self.unload_all(ordinal)?;
        self.free_all(ordinal)?;
        self.state.streams.reset(ordinal);
        self.device()?.0.clear_fault();
        (self.state.sticky, self.thread().last_error) = (None, Code::Success);
        Ok(())
    }
}
