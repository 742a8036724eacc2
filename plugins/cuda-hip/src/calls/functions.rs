//! The calls that read and set a kernel's attributes, and those that work out its occupancy.
//!
//! On a GPU the answers are the driver's. The software device computes its own from the limits that it poses with.

use attribute::*;
use rewarp_api::isa::Kernel;
use rewarp_api::plugin::Out;

use crate::context::Cx;
use crate::error::{Code, Result, ensure, unsupported};
use crate::machine::SHARED_GRANULE;
use crate::machine::attribute::*;
use crate::structures::launches::FuncAttributes;
use crate::vendor::protocol::{KernelName, Query, Setting};

/// The values of `CUfunction_attribute`, which `cudaFuncAttribute` shares.
pub mod attribute {
    pub const MAX_THREADS: u32 = 0;
    pub const STATIC_SHARED_BYTES: u32 = 1;
    pub const CONSTANT_BYTES: u32 = 2;
    pub const LOCAL_BYTES: u32 = 3;
    pub const REGISTERS: u32 = 4;
    pub const PTX_VERSION: u32 = 5;
    pub const BINARY_VERSION: u32 = 6;
    pub const CACHE_MODE: u32 = 7;
    pub const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
    pub const PREFERRED_CARVEOUT: u32 = 9;
    pub const CLUSTER_SIZE_MUST_BE_SET: u32 = 10;
    pub const REQUIRED_CLUSTER_SIZE: [u32; 3] = [11, 12, 13];
    pub const ALLOWS_LARGE_CLUSTERS: u32 = 14;
    pub const FUNCTION_ATTRIBUTES: u32 = 16;
}

/// The software device has no register file to fill, so it claims a count that limits nothing.
const SOFTWARE_REGISTERS: i32 = 32;
const DEFAULT_CARVEOUT: i32 = -1;

calls! { c;
    #[Query] Device cuFuncGetAttribute | cuKernelGetAttribute(out: Out<i32>, attribute: u32, function: u64) => {
        let value = c.function_attribute(function, attribute)?;
        c.put(out, value)
    };
    #[Query] Context cudaFuncGetAttributes(out: Out<FuncAttributes>, function: u64) => {
        let attributes = c.function_attributes(function)?;
        c.put(out, attributes)
    };
    Device cudaFuncSetAttribute | cuFuncSetAttribute | cudaKernelSetAttributeForDevice(function: u64, attribute: u32, value: i32) =>
        c.set_function_attribute(function, attribute, value);
    Device cuKernelSetAttribute(attribute: u32, value: i32, function: u64) => c.set_function_attribute(function, attribute, value);
    Device cudaFuncSetCacheConfig | cuFuncSetCacheConfig | cuKernelSetCacheConfig | cudaFuncSetSharedMemConfig
        | cuFuncSetSharedMemConfig | cuFuncLoad(function: u64) => c.function(function).map(drop);
    Device cuFuncIsLoaded(out: Out<u32>, function: u64) => {
        c.function(function)?;
        c.put(out, 1)
    };
    #[Query] Device cudaFuncGetName | cuFuncGetName | cuKernelGetName(out: Out<u64>, function: u64) => {
        let name = c.function_name(function)?;
        c.put(out, name)
    };
    #[Query] Device cudaFuncGetParamInfo | cuFuncGetParamInfo | cuKernelGetParamInfo(function: u64, index: u64, offset: Out<u64>, size: Out<u64>) => {
        let (_, kernel) = c.function(function)?;
        let range = kernel.parameters.get(index as usize).ok_or(Code::InvalidValue)?;
        c.put(offset, range.start as u64)?;
        c.put_optional(size, range.len() as u64)
    };

    Context cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        | cuOccupancyMaxActiveBlocksPerMultiprocessor
        | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out: Out<u32>, function: u64, threads: i32, shared_bytes: u64) => {
        ensure(threads > 0, Code::InvalidValue)?;
        let blocks = c.resident_blocks(function, threads as u64, shared_bytes)?;
        c.put(out, blocks as u32)
    };
    Context cudaOccupancyAvailableDynamicSMemPerBlock | cuOccupancyAvailableDynamicSMemPerBlock(out: Out<u64>, function: u64, blocks: i32) => {
        ensure(blocks > 0, Code::InvalidValue)?;
        let taken = c.function_attribute(function, STATIC_SHARED_BYTES)? as u64 + c.limit(RESERVED_SHARED_MEMORY_PER_BLOCK);
        let share = c.limit(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / blocks as u64 / SHARED_GRANULE * SHARED_GRANULE;
        let most = c.function_attribute(function, MAX_DYNAMIC_SHARED_BYTES)? as u64;
        c.put(out, share.saturating_sub(taken).min(most))
    };
    Context cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>, block: Out<u32>, function: u64, shared_bytes_of: u64, shared_bytes: u64, limit: u32
    ) => match shared_bytes_of {
        0 => c.put_best_sizes(grid, block, function, shared_bytes, limit),
        _ => unsupported("with a function that gives the shared bytes"),
    };
}

impl Cx<'_, '_> {
    /// The address in the program of a kernel's linkage name.
    pub fn function_name(&mut self, function: u64) -> Result<u64> {
        let (_, kernel) = self.function(function)?;
        self.constant_text(&kernel.name)
    }

    pub fn function_attributes(&mut self, function: u64) -> Result<FuncAttributes> {
        let has_clusters = self.limit(CLUSTER_LAUNCH) != 0;
        let mut get = |attribute| self.function_attribute(function, attribute);
        let mut clusters = FuncAttributes::default();
        if has_clusters {
            clusters.cluster_size_must_be_set = get(CLUSTER_SIZE_MUST_BE_SET)?;
            for (size, attribute) in clusters.required_cluster_size.iter_mut().zip(REQUIRED_CLUSTER_SIZE) {
                *size = get(attribute)?;
            }
            clusters.allows_large_clusters = get(ALLOWS_LARGE_CLUSTERS)?;
        }
        Ok(FuncAttributes {
            shared_bytes: get(STATIC_SHARED_BYTES)? as u64,
            constant_bytes: get(CONSTANT_BYTES)? as u64,
            local_bytes: get(LOCAL_BYTES)? as u64,
            max_threads: get(MAX_THREADS)?,
            registers: get(REGISTERS)?,
            ptx_version: get(PTX_VERSION)?,
            binary_version: get(BINARY_VERSION)?,
            cache_mode: get(CACHE_MODE)?,
            max_dynamic_shared_bytes: get(MAX_DYNAMIC_SHARED_BYTES)?,
            preferred_carveout: get(PREFERRED_CARVEOUT)?,
            ..clusters
        })
    }

    pub fn function_attribute(&mut self, function: u64, attribute: u32) -> Result<i32> {
        let (module, kernel) = self.function(function)?;
        let set = self.state.kernels.attributes.get(&(function, attribute)).copied();
        if self.is_on_gpu() && (set.is_none() || self.state.dialect.binding.sets_function_attributes) {
            let name = KernelName { module, name: kernel.name.clone() };
            return self.ask_about(
                module,
                &kernel.name,
                &Query::FunctionAttribute { kernel: name, attribute },
            );
        }
        if let Some(value) = set {
            return Ok(value);
        }
        if let Some(size) = kernel.clusters.size
            && let Some(axis) = REQUIRED_CLUSTER_SIZE.iter().position(|&it| it == attribute)
        {
            return Ok(size[axis] as i32);
        }
        let shared_bytes = kernel.static_shared_bytes as i32;
        let threads = self.limit(MAX_THREADS_PER_BLOCK) as u32;
        Ok(match attribute {
            MAX_THREADS => kernel.max_threads_per_block.unwrap_or(threads).min(threads) as i32,
            STATIC_SHARED_BYTES => shared_bytes,
            REGISTERS => SOFTWARE_REGISTERS,
            PTX_VERSION => self.state.kernels.targets.get(&module).map_or(0, |&target| target as i32),
            BINARY_VERSION => self.state.machines[self.ordinal()].architecture(),
            MAX_DYNAMIC_SHARED_BYTES => {
                (self.limit(MAX_SHARED_MEMORY_PER_BLOCK) as i32 - shared_bytes).max(0)
            }
            PREFERRED_CARVEOUT => DEFAULT_CARVEOUT,
            CLUSTER_SIZE_MUST_BE_SET => kernel.clusters.are_required.into(),
            _ if attribute < FUNCTION_ATTRIBUTES => 0,
            _ => return Err(Code::InvalidValue.into()),
        })
    }

    fn set_function_attribute(&mut self, function: u64, attribute: u32, value: i32) -> Result {
        let (module, kernel) = self.function(function)?;
        if self.is_on_gpu() && self.state.dialect.binding.sets_function_attributes {
            // Some libraries set the same value before each launch.
            if self.state.last_attributes.insert((module, kernel.name.clone(), attribute), value)
                != Some(value)
            {
                self.withdraw_permits();
            }
            self.state.answers.forget(module, &kernel.name);
            let kernel = KernelName { module, name: kernel.name };
            return self.configure(&Setting::FunctionAttribute { kernel, attribute, value });
        }
        // Up to ROCm 6.2, the opt-in limit is given as 0.
        let most = self.limit(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN).max(self.limit(MAX_SHARED_MEMORY_PER_BLOCK));
        let room = most as i32 - kernel.static_shared_bytes as i32;
        match attribute {
            MAX_DYNAMIC_SHARED_BYTES => ensure((0..=room).contains(&value), Code::InvalidValue)?,
            PREFERRED_CARVEOUT..FUNCTION_ATTRIBUTES => {}
            _ => return Err(Code::InvalidValue.into()),
        }
        if self.state.kernels.attributes.insert((function, attribute), value) != Some(value) {
            self.withdraw_permits();
        }
        Ok(())
    }

    /// How many blocks fit on one multiprocessor.
    pub fn resident_blocks(&mut self, function: u64, threads: u64, dynamic_bytes: u64) -> Result<u64> {
        if self.is_on_gpu() {
            let (module, Kernel { name, .. }) = self.function(function)?;
            let kernel = KernelName { module, name: name.clone() };
            let query = Query::ResidentBlocks { kernel, threads, shared_bytes: dynamic_bytes };
            return Ok(self.ask_about(module, &name, &query)?.max(0) as u64);
        }
        let mut get = |attribute| self.function_attribute(function, attribute).map(|value| value as u64);
        if threads > get(MAX_THREADS)? || dynamic_bytes > get(MAX_DYNAMIC_SHARED_BYTES)? {
            return Ok(0);
        }
        let registers = get(REGISTERS)?;
        let shared_bytes = get(STATIC_SHARED_BYTES)? + dynamic_bytes;
        Ok(self.state.machines[self.ordinal()].resident_blocks(threads, registers, shared_bytes))
    }

    /// Gives the grid and block sizes that fill the device best. A `limit` of 0 on the block's size is none.
    pub fn put_best_sizes(
        &mut self,
        grid: Out<u32>,
        block: Out<u32>,
        function: u64,
        shared_bytes: u64,
        limit: u32,
    ) -> Result {
        let mut most = self.function_attribute(function, MAX_THREADS)? as u32;
        if limit != 0 {
            most = most.min(limit);
        }
        let warp = self.limit(WARP_SIZE).max(1) as u32;
        let mut best_blocks = 0;
        let mut best_threads = 0;
        for warps in (1..=most.div_ceil(warp)).rev() {
            let threads = (warp * warps).min(most);
            let blocks = self.resident_blocks(function, threads.into(), shared_bytes)? as u32;
            if blocks * threads > best_blocks * best_threads {
                best_blocks = blocks;
                best_threads = threads;
            }
        }
        self.put(grid, best_blocks * self.limit(MULTIPROCESSOR_COUNT) as u32)?;
        self.put(block, best_threads)
    }
}
