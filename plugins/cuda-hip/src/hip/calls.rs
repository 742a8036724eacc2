//! The rows for the HIP calls that CUDA lacks, or has in another form.

use rewarp_api::AllocationKind as Kind;
use rewarp_api::plugin::Out;
use rewarp_schema::{DeviceAddr, Dim3};

use super::structures::later::InstantiateParams;
use super::structures::{FuncAttributes, PointerAttributes, hip_memory_type, rearranged};
use super::{errors, machine};
use crate::calls::{Condition, Form, HOST_ALLOC_FLAGS, NO_DEVICE, Request, Value, bytes, calls};
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};

/// `hipMallocSignalMemory` and its kin, up to this one, only choose how memory is cached.
const LAST_MALLOC_FLAG: u32 = 4;
/// The flags of an event or of host memory from here up are hints about caches.
const HINTS: u32 = 1 << 28;

calls! { c;
    #[Query] Nothing hipGetErrorName(code: u32) => c.constant_text(&errors::name(known(code))).map(Value);
    #[Query] Nothing hipGetErrorString(code: u32) => match c.release {
        5 => c.constant_text(&errors::name(known(code))).map(Value),
        _ => c.constant_text(errors::text(known(code))).map(Value),
    };
    #[Query] Nothing hipDrvGetErrorName(code: u32, out: Out<u64>) =>
        c.constant_text(&errors::name(errors::from_number(code).ok_or(Code::InvalidValue)?)).and_then(|it| c.put(out, it));
    #[Query] Nothing hipDrvGetErrorString(code: u32, out: Out<u64>) =>
        c.constant_text(errors::text(errors::from_number(code).ok_or(Code::InvalidValue)?)).and_then(|it| c.put(out, it));
    #[ClearsError] Nothing hipExtGetLastError() => Value(std::mem::take(&mut c.thread().last_error) as u64);
    #[Query] Nothing hipDriverGetVersion | hipRuntimeGetVersion(out: Out<u32>) =>
        c.put(out, match c.release { 5 => 50_700_000, 6 => 60_400_000, _ => 70_200_000 });
    #[Query] Nothing hipGetProcAddress(name: u64, out: Out<u64>, version: u32, flags: u64, status: Out<u32>) =>
        c.hip_entry_point(name, out, version, flags, status);
    #[Query] Nothing hipGetDriverEntryPoint(name: u64, out: Out<u64>, flags: u64, status: Out<u32>) =>
        c.hip_entry_point(name, out, u32::MAX, flags, status);

    #[Query] Device hipDeviceGetAttribute(out: Out<i32>, attribute: u32, device: i32) =>
        c.put(out, machine::attribute(c.machine(device)?, attribute).ok_or(Code::InvalidValue)?);
    #[Query] Device hipGetDeviceProperties | hipGetDevicePropertiesR0000(out: u64, device: i32) =>
        c.call.write(out, &machine::old_properties(c.machine(device)?))?;
    #[Query] Device hipGetDevicePropertiesR0600(out: u64, device: i32) => c.call.write(out, &machine::properties(c.machine(device)?))?;

    #[Allocation] Context hipHostMalloc | hipHostAlloc(out: Out<u64>, size: u64, flags: u32) => {
        const COHERENT_AND_NOT: u32 = 3 << 30;
        ensure(flags % HINTS <= HOST_ALLOC_FLAGS && flags < COHERENT_AND_NOT, Code::InvalidValue)?;
        c.allocate_to(out, size, Kind::Pinned, flags)
    };
    #[Allocation] Context hipExtMallocWithFlags(out: Out<u64>, size: u64, flags: u32) => {
        ensure(flags <= LAST_MALLOC_FLAG, Code::InvalidValue)?;
        c.allocate_to(out, size, Kind::Global, 0)
    };
    Context hipFree | hipHostFree | hipFreeHost(at: u64) =>
        c.free(at, |it| !crate::calls::is_registered(it), Code::InvalidValue);
    #[Query] Context hipMemPtrGetInfo(at: u64, out: Out<u64>) => c.put(out, c.allocation_at(at).ok_or(Code::InvalidValue)?.size);
    #[Query] Device hipPointerGetAttributes(out: Out<PointerAttributes>, at: u64) => c.put(out, c.hip_pointer_attributes(at)?);
    Context hipMemcpyWithStream(to: u64, from: u64, len: u64, kind: u32, stream: u64) => {
        c.copy(bytes(to, from, len, kind), Form::Async(stream))?;
        c.synchronize_stream(stream)
    };
    Context __hipRegisterManagedVar(unit: u64, pointer: Out<u64>, first_value: u64, name: u64, size: u64) => {
        let first_value = c.call.bytes(first_value, size)?;
        let (device, host) = c.device()?;
        let DeviceAddr(at) = device.allocate(host, size, Kind::Managed)?;
        c.call.write(at, &first_value)?;
        c.point_at(unit, c.call.string(name)?, at)?;
        c.put(pointer, at)
    };

    Context hipEventCreateWithFlags(out: Out<u64>, flags: u32) => c.create_event(out, flags % HINTS);
    Context hipStreamWaitValue32(stream: u64, at: u64, value: u64, flags: u32, mask: u64) =>
        c.wait_for_value(stream, Condition { at, bytes: 4, value, flags, mask: Some(mask) });
    Context hipStreamWaitValue64(stream: u64, at: u64, value: u64, flags: u32, mask: u64) =>
        c.wait_for_value(stream, Condition { at, bytes: 8, value, flags, mask: Some(mask) });
    // The mask only says where kernels may run.
    Context hipExtStreamCreateWithCUMask(out: Out<u64>) => c.create_stream(out, 0, 0);
    #[Query] Context hipGetStreamDeviceId(stream: u64) => Value(c.stream_device(stream)? as u64);
    Context hipGraphInstantiate(out: Out<u64>, graph: u64) => c.instantiate(out, graph, 0);
    Context hipGraphInstantiateWithParams(out: Out<u64>, graph: u64, at: Out<InstantiateParams>) => {
        let parameters: InstantiateParams = c.call.get(at.address)?;
        c.instantiate(out, graph, parameters.flags)?;
        c.put(at, InstantiateParams { error_node: 0, result: 0, ..parameters })
    };
    #[Query] Context hipGraphNodeGetType(node: u64, out: Out<u32>) => match c.release {
        5 => unsupported("in release 5, within which its numbers changed,"),
        _ => c.put_node_type(node, out),
    };

    #[Launch] Context hipLaunchCooperativeKernel(function: u64, grid: Dim3, block: Dim3, parameters: u64, shared_bytes: u32, stream: u64) =>
        c.launch(&Request { function, grid, block, shared_bytes: shared_bytes.into(), parameters, extra: 0, is_cooperative: true }, stream);
    #[Launch] Context hipExtLaunchKernel(function: u64, grid: Dim3, block: Dim3, parameters: u64, shared_bytes: u64, stream: u64) =>
        c.launch_between_events(&Request { function, grid, block, shared_bytes, parameters, extra: 0, is_cooperative: false }, stream);
    #[Launch] Context hipExtModuleLaunchKernel | hipHccModuleLaunchKernel(function: u64) => c.launch_by_threads(function);
    Context hipOccupancyMaxPotentialBlockSize | hipModuleOccupancyMaxPotentialBlockSize
        | hipModuleOccupancyMaxPotentialBlockSizeWithFlags(grid: Out<u32>, block: Out<u32>, function: u64, shared_bytes: u64, limit: u32) =>
        c.put_best_sizes(grid, block, function, shared_bytes, limit);
    #[Query] Context hipFuncGetAttributes(out: Out<FuncAttributes>, function: u64) => {
        let attributes = c.function_attributes(function)?;
        c.put(out, rearranged!(attributes => FuncAttributes:
            binary_version, cache_mode, constant_bytes, local_bytes, max_dynamic_shared_bytes, max_threads, registers,
            preferred_carveout, ptx_version, shared_bytes))
    };
    Device hipKernelNameRef | hipKernelNameRefByPtr(function: u64) => Value(c.function_name(function).unwrap_or(0));
}

fn known(number: u32) -> Code {
    errors::from_number(number).unwrap_or(Code::Unknown)
}

/// A `hipMemoryType`.
fn memory_type(kind: Kind, release: u32) -> u32 {
    match kind {
        Kind::Pinned | Kind::Managed if release == 5 => hip_memory_type::HOST - 1,
        _ if release == 5 => hip_memory_type::DEVICE - 1,
        Kind::Pinned => hip_memory_type::HOST,
        Kind::Managed => hip_memory_type::MANAGED,
        _ => hip_memory_type::DEVICE,
    }
}

impl Cx<'_, '_> {
    fn hip_pointer_attributes(&self, at: u64) -> Result<PointerAttributes> {
        let Some(allocation) = self.allocation_at(at) else {
            ensure(self.release > 5, Code::InvalidValue)?;
            return Ok(PointerAttributes { device: NO_DEVICE, ..PointerAttributes::default() });
        };
        let owner = self.owner(allocation);
        Ok(PointerAttributes {
            memory_type: memory_type(allocation.kind, self.release),
            device: owner.device as i32,
            device_pointer: at,
            host_pointer: if allocation.is_mirrored() { at } else { 0 },
            is_managed: (allocation.kind == Kind::Managed).into(),
            flags: owner.flags,
        })
    }

    /// Launches a kernel for a call that gives the grid's size in threads, not in blocks.
    fn launch_by_threads(&mut self, function: u64) -> Result {
        let threads = self.three_arguments()?;
        let block = self.three_arguments()?;
        let [shared_bytes, stream, parameters, extra] = self.call.arguments()?;
        ensure(block.count() > 0, Code::InvalidConfiguration)?;
        if [threads.x % block.x, threads.y % block.y, threads.z % block.z] != [0; 3] {
            return unsupported("with partial blocks");
        }
        let grid = Dim3 { x: threads.x / block.x, y: threads.y / block.y, z: threads.z / block.z };
        let request =
            Request { function, grid, block, shared_bytes, parameters, extra, is_cooperative: false };
        self.launch_between_events(&request, stream)
    }

    /// Launches a kernel, and records an event before and after it. Those are the call's next arguments, and may be
    /// null.
    fn launch_between_events(&mut self, request: &Request, stream: u64) -> Result {
        let [start, stop] = self.call.arguments()?;
        let job = self.job_for_stream(request, stream)?;
        let mut awaited = Vec::new();
        if start != 0 {
            awaited.extend(self.begin_recording(start, stream, 0)?);
        }
        self.confine_to_tensors(&job, stream)?;
        self.enqueue_on(stream, job)?;
        if stop != 0 {
            awaited.extend(self.begin_recording(stop, stream, 0)?);
        }
        if awaited.is_empty() { Ok(()) } else { self.finish_after(awaited) }
    }

    fn hip_entry_point(
        &mut self,
        name: u64,
        out: Out<u64>,
        version: u32,
        flags: u64,
        status: Out<u32>,
    ) -> Result {
        let name = self.call.string(name)?;
        let suffixes = [("R0600", version >= 600), ("_spt", self.wants_per_thread(flags)), ("", true)];
        let mut address = None;
        for (suffix, is_wanted) in suffixes {
            if is_wanted && address.is_none() && name.starts_with("hip") {
                address = self.call.host.function(&format!("{name}{suffix}"))?;
            }
        }
        self.put(out, address.map_or(0, |it| it.0))?;
        self.put_optional(status, address.is_none().into())?;
        ensure(address.is_some(), Code::InvalidValue)
    }
}
