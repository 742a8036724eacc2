//! The calls that CUDA lacks, or has in another form.

use rewarp_api::AllocationKind as Kind;
use rewarp_api::plugin::{Fields, Out};
use rewarp_schema::{DeviceAddr, Dim3};

use super::{errors, machine};
use crate::calls::{Request, Value, calls};
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};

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
        c.call.write(out, &machine::old_properties(c.machine(device)?).0)?;
    #[Query] Device hipGetDevicePropertiesR0600(out: u64, device: i32) => c.call.write(out, &machine::properties(c.machine(device)?).0)?;

    Context hipHostMalloc | hipHostAlloc(out: Out<u64>, size: u64, flags: u32) => {
        const COHERENT_AND_NOT: u32 = 3 << 30;
        ensure(flags % HINTS < 8 && flags < COHERENT_AND_NOT, Code::InvalidValue)?;
        c.allocate_to(out, size, Kind::Pinned, flags)
    };
    Context hipExtMallocWithFlags(out: Out<u64>, size: u64, flags: u32) =>
        ensure(flags <= 4, Code::InvalidValue).and_then(|()| c.allocate_to(out, size, Kind::Global, 0));
    Context hipFree | hipHostFree | hipFreeHost(at: u64) =>
        c.free(at, |it| !crate::calls::is_registered(it), Code::InvalidValue);
    #[Query] Context hipMemPtrGetInfo(at: u64, out: Out<u64>) => c.put(out, c.allocation_at(at).ok_or(Code::InvalidValue)?.size);
    #[Query] Device hipPointerGetAttributes(out: u64, at: u64) => {
        let (allocation, mut fields) = (c.allocation_at(at), Fields::zeroed(32));
        ensure(allocation.is_some() || c.release > 5, Code::InvalidValue)?;
        match allocation {
            None => fields.set(4, -2i32),
            Some(it) => fields
                .set(0, [memory_type(it.kind, c.release), c.owner(it).0 as u32])
                .set(8, [at, if it.is_mirrored() { at } else { 0 }])
                .set(24, [(it.kind == Kind::Managed).into(), c.owner(it).1]),
        };
        c.call.write(out, &fields.0)?
    };
    Context hipMemcpyWithStream(to: u64, from: u64, len: u64, kind: u32, stream: u64) => {
        c.copy_1d(to, from, len, kind, Some(stream))?;
        c.stream_work(stream).and_then(|work| c.finish_after(work))
    };
    Context __hipRegisterManagedVar(unit: u64, pointer: Out<u64>, first_value: u64, name: u64, size: u64) => {
        let (name, bytes) = (c.call.string(name)?, c.call.bytes(first_value, size)?);
        let (device, host) = c.device()?;
        let DeviceAddr(at) = device.allocate(host, size, Kind::Managed)?;
        c.call.write(at, &bytes)?;
        c.point_at(unit, name, at).and(c.put(pointer, at))
    };

    Context hipEventCreateWithFlags(out: Out<u64>, flags: u32) => c.create_event(out, flags % HINTS);
    // The mask only says where kernels may run.
    Context hipExtStreamCreateWithCUMask(out: Out<u64>) => c.create_stream(out, 0, 0);
    #[Query] Context hipGetStreamDeviceId(stream: u64) =>
        c.stream(stream).and_then(|id| Ok(Value(c.state.streams.get(id)?.ordinal as u64)));
    Context hipGraphInstantiate(out: Out<u64>, graph: u64) => c.instantiate(out, graph, 0);
    Context hipGraphInstantiateWithParams(out: Out<u64>, graph: u64, at: u64) => {
        c.instantiate(out, graph, c.call.get(at + 8)?)?;
        c.put(Out::at(at), 0u64).and(c.put(Out::at(at + 16), 0u32))
    };
    #[Query] Context hipGraphNodeGetType(node: u64, out: Out<u32>) => match c.release {
        5 => unsupported("in release 5, within which its numbers changed,"),
        _ => c.node(node).map(|it| it.action.kind()).and_then(|kind| c.put(out, kind)),
    };

    #[Launch] Context hipLaunchCooperativeKernel(function: u64, grid: Dim3, block: Dim3, parameters: u64, shared_bytes: u32, stream: u64) =>
        c.launch(&Request { function, grid, block, shared_bytes: shared_bytes.into(), parameters, extra: 0 }, true, stream);
    #[Launch] Context hipExtLaunchKernel(function: u64, grid: Dim3, block: Dim3, parameters: u64, shared_bytes: u64, stream: u64) =>
        c.launch_between_events(&Request { function, grid, block, shared_bytes, parameters, extra: 0 }, stream);
    #[Launch] Context hipExtModuleLaunchKernel | hipHccModuleLaunchKernel(
        function: u64, all_x: u32, all_y: u32, all_z: u32, x: u32, y: u32, z: u32, shared_bytes: u64, stream: u64, parameters: u64, extra: u64
    ) => {
        ensure(x.min(y).min(z) > 0, Code::InvalidConfiguration)?;
        if [all_x % x, all_y % y, all_z % z] != [0; 3] {
            return unsupported("with partial blocks");
        }
        let (grid, block) = (Dim3 { x: all_x / x, y: all_y / y, z: all_z / z }, Dim3 { x, y, z });
        c.launch_between_events(&Request { function, grid, block, shared_bytes, parameters, extra }, stream)
    };
    Context hipOccupancyMaxPotentialBlockSize | hipModuleOccupancyMaxPotentialBlockSize
        | hipModuleOccupancyMaxPotentialBlockSizeWithFlags(grid: Out<u32>, block: Out<u32>, function: u64, shared_bytes: u64, limit: u32) =>
        c.best_block_size([grid, block], function, shared_bytes, limit);
    #[Query] Context hipFuncGetAttributes(out: u64, function: u64) =>
        c.put_function_attributes(out, function, 56, [28, 48, 8, 16, 32, 40, 0, 4, 24, 36]);
    Device hipKernelNameRef | hipKernelNameRefByPtr(function: u64) =>
        c.function(function).map_or(Ok(0), |(_, kernel)| c.constant_text(&kernel.name)).map(Value);
}

fn known(number: u32) -> Code {
    errors::from_number(number).unwrap_or(Code::Unknown)
}

/// A `hipMemoryType`.
fn memory_type(kind: Kind, release: u32) -> u32 {
    match (kind, release) {
        (Kind::Pinned | Kind::Managed, 5) => 0,
        (_, 5) | (Kind::Pinned, _) => 1,
        (Kind::Managed, _) => 3,
        _ => 2,
    }
}

impl Cx<'_, '_> {
    /// The next arguments are the events, which may be null.
    fn launch_between_events(&mut self, request: &Request, stream: u64) -> Result {
        let (start, stop, job) =
            (self.call.argument()?, self.call.argument()?, self.kernel_job(request, false)?);
        let record = |c: &mut Self, event| if event == 0 { Ok(()) } else { c.record(event, stream, 0) };
        record(self, start)?;
        self.enqueue_on(stream, job)?;
        record(self, stop)
    }

    fn hip_entry_point(
        &mut self,
        name: u64,
        out: Out<u64>,
        version: u32,
        flags: u64,
        status: Out<u32>,
    ) -> Result {
        const PER_THREAD: u64 = 2;
        let name = self.call.string(name)?;
        let per_thread = flags == PER_THREAD || (flags == 0 && self.per_thread);
        let suffixes = [("R0600", version >= 600), ("_spt", per_thread), ("", true)];
        let mut address = None;
        for (suffix, _) in suffixes.into_iter().filter(|it| it.1 && name.starts_with("hip")) {
            address = address
                .map_or_else(|| self.call.host.function(&format!("{name}{suffix}")), |it| Ok(Some(it)))?;
        }
        self.put(out, address.map_or(0, |it| it.0))?;
        self.put_optional(status, address.is_none().into())?;
        ensure(address.is_some(), Code::InvalidValue)
    }
}
