//! The calls that choose a device, and that read and set its properties, limits and flags.

use std::collections::{BTreeSet, HashMap};

use rewarp_api::plugin::Out;

use crate::context::{Cx, primary_context};
use crate::error::{Code, Result, Stop, ensure};
use crate::names::NEWEST_REVISION;
use crate::vendor::protocol::{Query, Setting};

/// Stack, `printf` buffer, heap, sync depth, pending launches, L2 fetch and persisting L2, by `cudaLimit`.
const DEFAULT_LIMITS: [u64; 7] = [1 << 10, 1 << 20, 8 << 20, 2, 2048, 64, 0];
const HEAP_LIMIT: u32 = 2;
/// `cudaSharedMemBankSizeFourByte`
const FOUR_BYTE_BANKS: u32 = 1;

/// What the program has set for one device.
#[derive(Clone, Default)]
pub struct Settings {
    limits: HashMap<u32, u64>,
    pub flags: u32,
    cache_config: u32,
    /// The devices whose memory its kernels can access.
    pub peers: BTreeSet<usize>,
}

calls! { c;
    Device cuInit(flags: u32) => ensure(flags == 0, Code::InvalidValue);
    Device cudaInitDevice(device: i32) => c.machine(device).map(drop);
    #[Query] Device cudaGetDeviceCount | cuDeviceGetCount(out: Out<u32>) => c.put(out, c.state.machines.len() as u32);
    #[Query] Device cuDeviceGet(out: Out<u32>, device: i32) => c.put(out, c.valid_ordinal(device)? as u32);
    // All devices are alike, so the first is as good as any.
    Device cudaChooseDevice(out: Out<u32>) => c.put(out, 0);
    Device cudaSetValidDevices(list: u64, len: i32) => {
        let list = c.call.array(list, u64::try_from(len).map_err(|_| Code::InvalidValue)?)?;
        let ordinals: Vec<_> = list.into_iter().map(|device| c.valid_ordinal(device)).collect::<Result<_>>()?;
        c.thread().default_device = ordinals.first().copied().unwrap_or(0)
    };
    #[Query] Device cudaGetDevice(out: Out<u32>) => c.put(out, c.ordinal() as u32);
    Device cudaSetDevice(device: i32) => c.make_current(primary_context(c.valid_ordinal(device)?));
    #[Query] Device cudaGetDeviceProperties(out: u64, device: i32) => {
        let properties = c.machine(device)?.properties(if c.revision == NEWEST_REVISION { 13 } else { 12 });
        c.call.write(out, &properties)?
    };
    #[Query] Device cudaDeviceGetAttribute | cuDeviceGetAttribute(out: Out<i32>, attribute: u32, device: i32) => {
        let value = *c.machine(device)?.attributes.get(attribute as usize).ok_or(Code::InvalidValue)?;
        ensure(attribute > 0, Code::InvalidValue)?;
        c.put(out, value)
    };
    #[Query] Device cuDeviceGetName(out: u64, len: i32, device: i32) => c.put_text(out, len, &c.machine(device)?.name.clone());
    #[Query] Device cuDeviceGetUuid(out: Out<[u8; 16]>, device: i32) => c.put(out, c.machine(device)?.uuid);
    Device cuDeviceTotalMem(out: Out<u64>, device: i32) => c.put(out, c.machine(device)?.bytes);
    Device cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: i32) => {
        let architecture = c.machine(device)?.architecture();
        c.put(major, architecture / 10)?;
        c.put(minor, architecture % 10)
    };
    #[Query] Device cudaDeviceGetPCIBusId | cuDeviceGetPCIBusId(out: u64, len: i32, device: i32) =>
        c.put_text(out, len, &c.machine(device)?.bus_id());
    #[Query] Device cudaDeviceGetByPCIBusId | cuDeviceGetByPCIBusId(out: Out<u32>, id: u64) => {
        let id = c.call.string(id)?.to_lowercase();
        c.put(out, c.state.machines.iter().position(|it| it.bus_id() == id).ok_or(Code::InvalidDevice)? as u32)
    };

    Context cudaDeviceSetLimit | cudaThreadSetLimit | cuCtxSetLimit(limit: u32, value: u64) => c.set_limit(limit, value);
    #[Query] Context cudaDeviceGetLimit | cudaThreadGetLimit | cuCtxGetLimit(out: Out<u64>, limit: u32) => {
        let value = c.get_limit(limit)?;
        c.put(out, value)
    };
    Device cudaSetDeviceFlags | cuCtxSetFlags(flags: u32) => c.settings().flags = flags;
    #[Query] Device cudaGetDeviceFlags | cuCtxGetFlags(out: Out<u32>) => c.put(out, c.state.settings[c.ordinal()].flags);
    Context cudaDeviceSetCacheConfig | cudaThreadSetCacheConfig | cuCtxSetCacheConfig(value: u32) => c.settings().cache_config = value;
    #[Query] Context cudaDeviceGetCacheConfig | cudaThreadGetCacheConfig | cuCtxGetCacheConfig(out: Out<u32>) =>
        c.put(out, c.state.settings[c.ordinal()].cache_config);
    Context cudaDeviceSetSharedMemConfig | cuCtxSetSharedMemConfig | cudaCtxResetPersistingL2Cache
        | cuCtxResetPersistingL2Cache() => ();
    #[Query] Context cudaDeviceGetSharedMemConfig | cuCtxGetSharedMemConfig(out: Out<u32>) => c.put(out, FOUR_BYTE_BANKS);
    Context cudaDeviceSynchronize | cudaThreadSynchronize() => c.synchronize(c.ordinal());
    Device cudaDeviceReset | cudaThreadExit() => c.reset(c.ordinal());
}

impl Cx<'_, '_> {
    /// The settings of the current device.
    pub fn settings(&mut self) -> &mut Settings {
        let ordinal = self.ordinal();
        &mut self.state.settings[ordinal]
    }

    fn get_limit(&mut self, limit: u32) -> Result<u64> {
        if self.is_on_gpu() {
            return self.ask_driver(&Query::Limit { device: self.ordinal(), limit });
        }
        let default = DEFAULT_LIMITS.get(limit as usize).ok_or(Code::UnsupportedLimit)?;
        Ok(*self.settings().limits.get(&limit).unwrap_or(default))
    }

    fn set_limit(&mut self, limit: u32, value: u64) -> Result {
        ensure((limit as usize) < DEFAULT_LIMITS.len(), Code::UnsupportedLimit)?;
        self.tell_driver(&Setting::Limit { device: self.ordinal(), limit, value })?;
        if limit == HEAP_LIMIT {
            let ordinal = self.ordinal() as u32;
            let (device, host) = self.device()?;
            ensure(device.resize_heap(host, ordinal, value)?, Code::InvalidValue)?;
        }
        self.settings().limits.insert(limit, value);
        Ok(())
    }

    pub fn reset(&mut self, ordinal: usize) -> Result {
        match self.wait(self.state.streams.outstanding(ordinal)) {
            Ok(()) | Err(Stop::Error(_)) => {}
            Err(other) => return Err(other),
        }
        self.unload_all(ordinal)?;
        self.free_all(ordinal)?;
        self.state.streams.reset(ordinal);
        for other in 0..self.state.settings.len() {
            self.end_peer_access(ordinal, other)?;
            self.end_peer_access(other, ordinal)?;
        }
        // On a GPU, only the end of the process mends a fault.
        self.device()?.0.clear_fault();
        self.state.sticky = self.fault();
        self.thread().last_error = Code::Success;
        Ok(())
    }
}
