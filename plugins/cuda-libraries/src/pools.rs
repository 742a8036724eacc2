//! Watches the pools of PyTorch and CuPy give out their arrays and take them back.
//!
//! A framework allocates device memory in bulk, so the runtime never sees a single tensor. Observing a few of the
//! pool's own functions gives each tensor's bounds, which `tensors.rs` keeps.

use std::collections::HashMap;

use rewarp_api::plugin::{BadPointer, Call, Callback, DEVICE_WINDOW, Fatal, Pattern, Reply};
use rewarp_schema::{HostAddr, Tid};

use crate::session::Runtime;
use crate::tensors::Tensors;

/// `c10::reportMemoryUsageToProfiler`, which the pool calls with each block that it gives out or takes back.
pub const TORCH_REPORT: &str = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
/// `DeviceCachingAllocator::malloc`, which has the size before it is rounded. A build may lack its symbol.
pub const TORCH_REQUEST: &str =
    "_ZN3c104cuda20CUDACachingAllocator6Native22DeviceCachingAllocator6mallocEmP11CUstream_st";
/// CuPy's `MemoryPool.malloc(size)`, which returns a `MemoryPointer`. The function that it calls is no use to observe,
/// since the compiler clones and renames it.
pub const CUPY_ALLOCATE: &str =
    "_ZL47__pyx_f_4cupy_4cuda_6memory_10MemoryPool_mallocP40__pyx_obj_4cupy_4cuda_6memory_MemoryPoolmi";
/// The destructor of CuPy's `PooledMemory`, which gives its block back.
pub const CUPY_RELEASE: &str = "_ZL49__pyx_tp_dealloc_4cupy_4cuda_6memory_PooledMemoryP7_object";

#[derive(Default)]
pub struct Pools {
    is_pytorch: bool,
    /// The size that a thread has just asked PyTorch for.
    requests: HashMap<Tid, u64>,
    /// Where the block of each of CuPy's `PooledMemory` objects starts.
    blocks: HashMap<u64, u64>,
    /// The object that was last given the block with this start.
    owners: HashMap<u64, u64>,
}

/// The members of CuPy's `MemoryPointer` that matter.
struct MemoryPointer {
    address: u64,
    memory: u64,
}

impl MemoryPointer {
    fn read(call: &Call<'_>, at: u64) -> Result<Self, BadPointer> {
        let [_references, _class, _methods, address, _device, memory] = call.get::<[u64; 6]>(at)?;
        Ok(Self { address, memory })
    }
}

impl Pools {
    pub fn is_pytorch(&self) -> bool {
        self.is_pytorch
    }

    /// Takes note of a call to one of the four functions above, and lets it run.
    pub(crate) fn observe(
        &mut self,
        symbol: &str,
        arguments: [u64; 6],
        runtime: &mut dyn Runtime,
        tensors: &mut Tensors,
    ) -> Result<Reply, Fatal> {
        let thread = runtime.host().tid();
        match symbol {
            TORCH_REQUEST => _ = self.requests.insert(thread, arguments[1]),
            TORCH_REPORT => self.torch_reported(arguments[0], arguments[1] as i64, runtime, tensors)?,
            CUPY_ALLOCATE => return self.cupy_allocates(arguments, runtime, tensors),
            _ => self.cupy_releases(arguments[0], tensors),
        }
        runtime.host().permit(Pattern::any(0));
        Ok(Reply::Proceed(arguments))
    }

    /// Notes a block that PyTorch has given out, or has taken back if `size` is negative.
    fn torch_reported(
        &mut self,
        start: u64,
        size: i64,
        runtime: &mut dyn Runtime,
        tensors: &mut Tensors,
    ) -> Result<(), Fatal> {
        self.is_pytorch = true;
        let Ok(size) = u64::try_from(size) else {
            tensors.take_back(start);
            return Ok(());
        };
        let requested = self.requests.remove(&runtime.host().tid());
        // With a profiler, tensors of the CPU are reported too. A vendor's driver chooses its own addresses.
        if requested.is_some() || DEVICE_WINDOW.contains(&start) {
            tensors.give_out(start, requested.unwrap_or(size).min(size));
            if runtime.has_capture() {
                tensors.leave_to_graphs(start);
            }
        }
        // With no request, a pool of CUDA graphs is being restored, whose blocks hold what the graphs have written.
        if requested.is_some() {
            runtime.renew(start..start.saturating_add(size))?;
        }
        Ok(())
    }

    /// Runs twice for one call. It first has the program call CuPy's own function, and then reads the result.
    fn cupy_allocates(
        &mut self,
        arguments: [u64; 6],
        runtime: &mut dyn Runtime,
        tensors: &mut Tensors,
    ) -> Result<Reply, Fatal> {
        let [pool, size, skips_dispatch, ..] = arguments;
        let Some(&result) = runtime.host().results().first() else {
            return Ok(match runtime.host().own_code()? {
                Some(function) => {
                    Reply::Call(Callback { function, arguments: [pool, size, skips_dispatch, 0] })
                }
                None => Reply::Proceed(arguments),
            });
        };
        match MemoryPointer::read(&Call::new(runtime.host(), arguments, HostAddr(0)), result) {
            Ok(pointer) if runtime.is_allocated(pointer.address) => {
                self.blocks.insert(pointer.memory, pointer.address);
                self.owners.insert(pointer.address, pointer.memory);
                tensors.give_out(pointer.address, size);
                runtime.renew(pointer.address..pointer.address.saturating_add(size))?;
            }
            _ => tracing::debug!(size, "CuPy's pool has given out no block that is known"),
        }
        Ok(Reply::Return(result))
    }

    fn cupy_releases(&mut self, memory: u64, tensors: &mut Tensors) {
        // After an explicit `free()`, the block may have become another's.
        if let Some(start) = self.blocks.remove(&memory)
            && self.owners.get(&start) == Some(&memory)
        {
            self.owners.remove(&start);
            tensors.take_back(start);
        }
    }
}
