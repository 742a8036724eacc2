//! Kernel launches, function attributes and occupancy.

use rewarp_api::isa::{Kernel, Launch};
use rewarp_api::plugin::{Fields, KernelJob, Out};
use rewarp_device::Job;
use rewarp_schema::Dim3;

use crate::code::display_name;
use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::machine::attribute::*;

/// Numbers of `CUfunction_attribute`, which `cudaFuncAttribute` shares.
const MAX_THREADS: u32 = 0;
const STATIC_SHARED_BYTES: u32 = 1;
const REGISTERS: u32 = 4;
const PTX_VERSION: u32 = 5;
const BINARY_VERSION: u32 = 6;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const FUNCTION_ATTRIBUTES: u32 = 16;

/// The software device has no register file to fill, so it claims a count that limits nothing.
const SOFTWARE_REGISTERS: i32 = 32;

const LAUNCH_ATTRIBUTE_BYTES: u64 = 72;

pub struct Request {
    pub function: u64,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    /// A list of pointers to the arguments.
    pub parameters: u64,
    /// The driver's other way: a list of options that holds all arguments as one buffer.
    pub extra: u64,
}

calls! { c;
    Nothing __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared_bytes: u64, stream: u64) =>
        c.thread().configurations.push((grid, block, shared_bytes, stream));
    Nothing __cudaPopCallConfiguration(grid: Out<Dim3>, block: Out<Dim3>, shared_bytes: Out<u64>, stream: Out<u64>) => {
        let it = c.thread().configurations.pop().ok_or(Code::MissingConfiguration)?;
        c.put(grid, it.0).and(c.put(block, it.1)).and(c.put(shared_bytes, it.2)).and(c.put(stream, it.3))
    };
    #[Launch] Context __cudaLaunchKernel | cudaLaunchKernel() => c.runtime_launch(false);
    #[Launch] Context cudaLaunchCooperativeKernel() => c.runtime_launch(true);
    #[Launch] Context cuLaunchKernel() => c.driver_launch(false);
    #[Launch] Context cuLaunchCooperativeKernel() => c.driver_launch(true);
    #[Launch] Context cudaLaunchKernelExC | cuLaunchKernelEx(at: u64, function: u64, parameters: u64, extra: u64) => {
        let it = c.call.fields(at, 52)?;
        let (shared_bytes, extra) = if c.driver { (it.get::<u32>(24).into(), extra) } else { (it.get(24), 0) };
        let request = Request { function, grid: it.get(0), block: it.get(12), shared_bytes, parameters, extra };
        c.launch(&request, c.is_cooperative(it.get(40), it.get(48))?, it.get(32))
    };

    #[Query] Device cuFuncGetAttribute | cuKernelGetAttribute(out: Out<i32>, attribute: u32, function: u64) =>
        c.function_attribute(function, attribute).and_then(|value| c.put(out, value));
    #[Query] Context cudaFuncGetAttributes(out: u64, function: u64) =>
        c.put_function_attributes(out, function, 76, [24, 0, 8, 16, 28, 32, 36, 40, 44, 48]);
    Device cudaFuncSetAttribute | cuFuncSetAttribute | cudaKernelSetAttributeForDevice(function: u64, attribute: u32, value: i32) =>
        c.set_function_attribute(function, attribute, value);
    Device cuKernelSetAttribute(attribute: u32, value: i32, function: u64) => c.set_function_attribute(function, attribute, value);
    Device cudaFuncSetCacheConfig | cuFuncSetCacheConfig | cuKernelSetCacheConfig | cudaFuncSetSharedMemConfig
        | cuFuncSetSharedMemConfig | cuFuncLoad(function: u64) => c.function(function).map(drop);
    Device cuFuncIsLoaded(out: Out<u32>, function: u64) => c.function(function).and_then(|_| c.put(out, 1));
    #[Query] Device cudaFuncGetName | cuFuncGetName | cuKernelGetName(out: Out<u64>, function: u64) =>
        c.function(function).and_then(|(_, kernel)| c.constant_text(&kernel.name)).and_then(|name| c.put(out, name));
    #[Query] Device cudaFuncGetParamInfo | cuFuncGetParamInfo | cuKernelGetParamInfo(function: u64, index: u64, offset: Out<u64>, size: Out<u64>) => {
        let range = c.function(function)?.1.parameters.get(index as usize).cloned().ok_or(Code::InvalidValue)?;
        c.put(offset, range.start as u64).and(c.put_optional(size, range.len() as u64))
    };

    Context cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        | cuOccupancyMaxActiveBlocksPerMultiprocessor
        | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out: Out<u32>, function: u64, threads: i32, shared_bytes: u64) => {
        ensure(threads > 0, Code::InvalidValue)?;
        c.resident_blocks(function, threads as u64, shared_bytes).and_then(|blocks| c.put(out, blocks as u32))
    };
    Context cudaOccupancyAvailableDynamicSMemPerBlock | cuOccupancyAvailableDynamicSMemPerBlock(out: Out<u64>, function: u64, blocks: i32) => {
        ensure(blocks > 0, Code::InvalidValue)?;
        let taken = c.function_attribute(function, STATIC_SHARED_BYTES)? as u64 + c.limit(RESERVED_SHARED_MEMORY_PER_BLOCK);
        let share = (c.limit(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / blocks as u64 / 128 * 128).saturating_sub(taken);
        c.function_attribute(function, MAX_DYNAMIC_SHARED_BYTES).and_then(|most| c.put(out, share.min(most as u64)))
    };
    // A function that gives the shared bytes for a block size is not called: the fixed size stands in for it.
    Context cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>, block: Out<u32>, function: u64, _: u64, shared_bytes: u64, limit: u32
    ) => c.best_block_size([grid, block], function, shared_bytes, limit);
}

impl Cx<'_, '_> {
    fn limit(&self, attribute: usize) -> u64 {
        self.state.machines[self.ordinal()].limit(attribute)
    }

    fn runtime_launch(&mut self, cooperative: bool) -> Result {
        let call = &mut *self.call;
        let (function, grid, block, parameters) =
            (call.argument()?, call.argument()?, call.argument()?, call.argument()?);
        let (shared_bytes, stream) = (call.argument()?, call.argument()?);
        self.launch(
            &Request { function, grid, block, shared_bytes, parameters, extra: 0 },
            cooperative,
            stream,
        )
    }

    fn driver_launch(&mut self, cooperative: bool) -> Result {
        let call = &mut *self.call;
        let function = call.argument()?;
        let mut size =
            || -> Result<Dim3> { Ok(Dim3 { x: call.argument()?, y: call.argument()?, z: call.argument()? }) };
        let (grid, block) = (size()?, size()?);
        let (shared_bytes, stream, parameters) =
            (call.argument::<u32>()?.into(), call.argument()?, call.argument()?);
        let extra = if cooperative { 0 } else { call.argument()? };
        self.launch(&Request { function, grid, block, shared_bytes, parameters, extra }, cooperative, stream)
    }

    /// Reads a launch's attributes. Those that are only hints are passed over.
    fn is_cooperative(&self, attributes: u64, count: u32) -> Result<bool> {
        let mut cooperative = false;
        for at in (0..count.into()).map(|i: u64| attributes + i * LAUNCH_ATTRIBUTE_BYTES) {
            match self.call.get::<[u32; 5]>(at)? {
                [2, _, value, ..] => cooperative = value != 0,
                [4, _, x, y, z] if x.max(y).max(z) > 1 => return unsupported("with clusters"),
                [7 | 12, ..] => return unsupported("with an event among its attributes"),
                _ => {}
            }
        }
        Ok(cooperative)
    }

    pub fn launch(&mut self, request: &Request, cooperative: bool, stream: u64) -> Result {
        let job = self.kernel_job(request, cooperative)?;
        self.enqueue_on(stream, job)
    }

    pub fn kernel_job(&mut self, request: &Request, cooperative: bool) -> Result<Job> {
        let &Request { function, grid, block, shared_bytes, .. } = request;
        let (module, kernel) = self.function(function)?;
        let fits = |size: Dim3, first| {
            (first..).zip([size.x, size.y, size.z]).all(|(it, n)| (1..=self.limit(it)).contains(&n.into()))
        };
        let valid = fits(grid, MAX_GRID_DIM_X) && fits(block, MAX_BLOCK_DIM_X);
        ensure(valid && block.count() <= self.limit(MAX_THREADS_PER_BLOCK), Code::InvalidConfiguration)?;
        ensure(block.count() <= self.function_attribute(function, MAX_THREADS)? as u64, Code::InvalidValue)?;
        ensure(
            shared_bytes <= self.function_attribute(function, MAX_DYNAMIC_SHARED_BYTES)? as u64,
            Code::InvalidValue,
        )?;
        if cooperative {
            let resident = self.resident_blocks(function, block.count(), shared_bytes)?
                * self.limit(MULTIPROCESSOR_COUNT);
            ensure(grid.count() <= resident, Code::CooperativeLaunchTooLarge)?;
        }
        let (name, arguments) = (display_name(&kernel.name), self.arguments(request, &kernel)?);
        let mut native = vec![cooperative.into()];
        if self.may_use_textures(module, &kernel.name, &arguments)? {
            self.call
                .host
                .warn(&format!("the kernel {name} uses textures, so it runs on the software device"));
            native = crate::vendor::NOT_ON_GPU.into();
        }
        let launch = Launch {
            kernel: kernel.name,
            grid,
            block,
            dynamic_shared_bytes: shared_bytes as u32,
            arguments,
            shuffle: None,
        };
        Ok(Job::Kernel(KernelJob { native, ..KernelJob::new(module, name, launch) }))
    }

    fn arguments(&self, request: &Request, kernel: &Kernel) -> Result<Vec<u8>> {
        let mut bytes = vec![0; kernel.parameters.iter().map(|range| range.end).max().unwrap_or(0)];
        if request.parameters == 0 && request.extra != 0 {
            let (mut buffer, mut len, mut at) = (0, 0u64, request.extra);
            loop {
                match self.call.get::<u64>(at)? {
                    word if word == 0 || word == self.state.dialect.end_of_options => break,
                    1 => buffer = self.call.get(at + 8)?,
                    2 => len = self.call.get(self.call.get(at + 8)?)?,
                    _ => return Err(Code::InvalidValue.into()),
                }
                at += 16;
            }
            let given = self.call.bytes(buffer, len.min(bytes.len() as u64))?;
            bytes[..given.len()].copy_from_slice(&given);
            return Ok(bytes);
        }
        let pointers = self.call.array(request.parameters, kernel.parameters.len() as u64)?;
        for (range, pointer) in kernel.parameters.iter().zip(pointers) {
            bytes[range.clone()].copy_from_slice(&self.call.bytes(pointer, range.len() as u64)?);
        }
        Ok(bytes)
    }

    /// Fills a structure of `len` bytes, which has each of the first attributes at its offset.
    pub fn put_function_attributes(
        &mut self,
        out: u64,
        function: u64,
        len: usize,
        offsets: [usize; 10],
    ) -> Result {
        let mut fields = Fields::zeroed(len);
        for (attribute, offset) in (0..).zip(offsets) {
            fields.set(offset, self.function_attribute(function, attribute)?);
        }
        Ok(self.call.write(out, &fields.0)?)
    }

    /// Gives the grid and block sizes that fill the device best.
    pub fn best_block_size(
        &mut self,
        [grid, block]: [Out<u32>; 2],
        function: u64,
        shared_bytes: u64,
        limit: u32,
    ) -> Result {
        let most = (self.function_attribute(function, MAX_THREADS)? as u32).min(if limit == 0 {
            u32::MAX
        } else {
            limit
        });
        let (mut best, warp) = ((0, 0), self.limit(WARP_SIZE).max(1) as u32);
        for threads in (1..=most.div_ceil(warp)).rev().map(|warps| (warp * warps).min(most)) {
            let blocks = self.resident_blocks(function, threads.into(), shared_bytes)? as u32;
            best = if blocks * threads > best.0 * best.1 { (blocks, threads) } else { best };
        }
        self.put(grid, best.0 * self.limit(MULTIPROCESSOR_COUNT) as u32).and(self.put(block, best.1))
    }

    fn function_attribute(&mut self, function: u64, attribute: u32) -> Result<i32> {
        let (module, kernel) = self.function(function)?;
        let handle = self.device()?.0.module(module).handle;
        if let Some(value) =
            self.vendor().and_then(|it| it.function_attribute(handle, &kernel.name, attribute))
        {
            return Ok(value);
        }
        if let Some(value) = self.setting("function", function, attribute) {
            return Ok(value as i32);
        }
        let (shared, threads) = (kernel.static_shared_bytes as i32, self.limit(MAX_THREADS_PER_BLOCK) as u32);
        Ok(match attribute {
            MAX_THREADS => kernel.max_threads_per_block.unwrap_or(threads).min(threads) as i32,
            STATIC_SHARED_BYTES => shared,
            REGISTERS => SOFTWARE_REGISTERS,
            PTX_VERSION => self.state.kernels.targets.get(&module).map_or(0, |&target| target as i32),
            BINARY_VERSION => self.state.machines[self.ordinal()].architecture(),
            MAX_DYNAMIC_SHARED_BYTES => (self.limit(MAX_SHARED_MEMORY_PER_BLOCK) as i32 - shared).max(0),
            9 => -1,
            _ if attribute < FUNCTION_ATTRIBUTES => 0,
            _ => return Err(Code::InvalidValue.into()),
        })
    }

    fn set_function_attribute(&mut self, function: u64, attribute: u32, value: i32) -> Result {
        let room = self.limit(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) as i32
            - self.function_attribute(function, STATIC_SHARED_BYTES)?;
        ensure((MAX_DYNAMIC_SHARED_BYTES..FUNCTION_ATTRIBUTES).contains(&attribute), Code::InvalidValue)?;
        ensure(attribute != MAX_DYNAMIC_SHARED_BYTES || (0..=room).contains(&value), Code::InvalidValue)?;
        self.set("function", function, attribute, value as u64);
        Ok(())
    }

    fn resident_blocks(&mut self, function: u64, threads: u64, dynamic_bytes: u64) -> Result<u64> {
        let mut get = |attribute| self.function_attribute(function, attribute).map(|value| value as u64);
        if threads > get(MAX_THREADS)? || dynamic_bytes > get(MAX_DYNAMIC_SHARED_BYTES)? {
            return Ok(0);
        }
        let (registers, shared_bytes) = (get(REGISTERS)?, get(STATIC_SHARED_BYTES)? + dynamic_bytes);
        Ok(self.state.machines[self.ordinal()].resident_blocks(threads, registers, shared_bytes))
    }
}
