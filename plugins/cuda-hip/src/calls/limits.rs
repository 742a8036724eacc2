//! Checks a launch's sizes against the limits of its device and its kernel.
//!
//! The program gets only an error code, so the trace also notes which limit was passed.

use rewarp_api::isa::Launch;
use rewarp_api::plugin::Out;
use rewarp_schema::{Dim3, ModuleId};

use super::functions::attribute::{ALLOWS_LARGE_CLUSTERS, REGISTERS};
use super::launchable::Launchable;
use super::launches::{Request, launch_attribute};
use crate::context::Cx;
use crate::error::{Code, Result, ensure_that};
use crate::machine::attribute::*;
use crate::structures::launches::{DriverLaunchConfig, LaunchAttribute, LaunchConfig, dim3};
use crate::vendor::protocol::Query;

/// The most blocks in a cluster, without and with the kernel's attribute `ALLOWS_LARGE_CLUSTERS`.
const PORTABLE_CLUSTER: u64 = 8;
const LARGE_CLUSTER: u64 = 16;

calls! { c;
    Context cudaOccupancyMaxPotentialClusterSize | cuOccupancyMaxPotentialClusterSize(out: Out<u32>, function: u64, config: u64) => {
        let blocks = match c.is_on_gpu() {
            true => c.ask_about_clusters(function, c.launch_config(config)?, |module, launch| Query::LargestCluster { module, launch })?,
            false => c.largest_cluster(function)?,
        };
        c.put(out, blocks as u32)
    };
    Context cudaOccupancyMaxActiveClusters | cuOccupancyMaxActiveClusters(out: Out<u32>, function: u64, config: u64) => {
        let config = c.launch_config(config)?;
        let clusters = match c.is_on_gpu() {
            true => c.ask_about_clusters(function, config, |module, launch| Query::ResidentClusters { module, launch })?,
            false => c.resident_clusters(function, config)?,
        };
        c.put(out, clusters as u32)
    };
}

/// Fails with `code` if `amount` is over `limit`. In the message, `what` names the amount, and `whose` the limit.
fn at_most(code: Code, what: &str, amount: u64, whose: &str, limit: u64) -> Result {
    ensure_that(amount <= limit, code, || {
        format!("{what} is {amount}, which is {} over {whose} of {limit}", amount - limit)
    })
}

pub fn ensure_whole_clusters(grid: Dim3, cluster: Dim3) -> Result {
    let rest = [grid.x.checked_rem(cluster.x), grid.y.checked_rem(cluster.y), grid.z.checked_rem(cluster.z)];
    ensure_that(rest == [Some(0); 3], Code::InvalidClusterSize, || {
        format!("the grid of {grid} blocks is not made of whole clusters of {cluster}")
    })
}

/// The size that an attribute gives clusters, if it gives one.
pub fn cluster_in(attribute: &LaunchAttribute) -> Option<Dim3> {
    let [x, y, z, ..] = attribute.value;
    if attribute.id == launch_attribute::CLUSTER_DIMENSION && [x, y, z] != [0; 3] {
        Some(Dim3 { x, y, z })
    } else {
        None
    }
}

impl Cx<'_, '_> {
    pub fn check_sizes(&mut self, request: &Request, launchable: &Launchable) -> Result {
        const DEVICE: &str = "the device's limit";
        const KERNEL: &str = "the kernel's limit";
        let &Request { function, grid, block, shared_bytes, .. } = request;
        let machine = &self.state.machines[self.ordinal()];
        // The limits of the three axes are consecutive attributes.
        for (name, size, first_limit) in [("grid", grid, MAX_GRID_DIM_X), ("block", block, MAX_BLOCK_DIM_X)] {
            for ((axis, count), limit) in
                [('x', size.x), ('y', size.y), ('z', size.z)].into_iter().zip(first_limit..)
            {
                let what = || format!("the {name}'s size in {axis}");
                if !(1..=machine.limit(limit)).contains(&count.into()) {
                    ensure_that(count > 0, Code::InvalidConfiguration, || {
                        format!("{} is 0, and must be 1 at least", what())
                    })?;
                    at_most(Code::InvalidConfiguration, &what(), count.into(), DEVICE, machine.limit(limit))?;
                }
            }
        }
        let threads = "the number of threads in a block";
        at_most(
            Code::InvalidConfiguration,
            threads,
            block.count(),
            DEVICE,
            machine.limit(MAX_THREADS_PER_BLOCK),
        )?;
        let most_threads = launchable.most_threads;
        if block.count() > most_threads {
            at_most(
                self.code_for_too_many_threads(function, most_threads)?,
                threads,
                block.count(),
                KERNEL,
                most_threads,
            )?;
        }
        at_most(
            Code::InvalidValue,
            "the size of dynamic shared memory in bytes",
            shared_bytes,
            KERNEL,
            launchable.most_dynamic_shared_bytes,
        )?;
        if request.is_cooperative {
            let resident = self.resident_blocks(function, block.count(), shared_bytes)?
                * self.limit(MULTIPROCESSOR_COUNT);
            let what = "the number of blocks in a cooperative launch";
            at_most(Code::CooperativeLaunchTooLarge, what, grid.count(), DEVICE, resident)?;
        }
        Ok(())
    }

    /// The error for a block over its kernel's limit on threads. It depends on whether that limit comes from the
    /// kernel's registers or from its launch bounds.
    fn code_for_too_many_threads(&mut self, function: u64, most_threads: u64) -> Result<Code> {
        /// A thread's registers, and a block's warps, are handed out in multiples of these.
        const REGISTER_GRANULE: u64 = 8;
        const WARP_GRANULE: u64 = 4;
        let registers =
            (self.function_attribute(function, REGISTERS)? as u64).next_multiple_of(REGISTER_GRANULE);
        let more_threads = (most_threads + 1).next_multiple_of(WARP_GRANULE * self.limit(WARP_SIZE).max(1));
        let has_run_out = self.is_on_gpu() && registers * more_threads > self.limit(MAX_REGISTERS_PER_BLOCK);
        Ok(if has_run_out { Code::LaunchOutOfResources } else { Code::InvalidValue })
    }

    /// The clusters of a launch: those that it asks for, or else those that the program has set for its kernel.
    pub fn checked_cluster(
        &mut self,
        function: u64,
        grid: Dim3,
        asked: Option<Dim3>,
    ) -> Result<Option<Dim3>> {
        let launchable = self.launchable(function)?;
        let Some(cluster) = asked.or(launchable.cluster) else { return Ok(None) };
        if self.is_on_gpu() && self.limit(CLUSTER_LAUNCH) == 0 && cluster.count() == 1 {
            return Ok(None);
        }
        let code = Code::InvalidClusterSize;
        if let Some(required) = launchable.kernel.clusters.size.map(dim3) {
            ensure_that(cluster == required, code, || {
                format!("the kernel was compiled for clusters of {required}, and the launch has {cluster}")
            })?;
        }
        at_most(
            code,
            "the number of blocks in a cluster",
            cluster.count(),
            "the kernel's limit",
            self.largest_cluster(function)?,
        )?;
        ensure_whole_clusters(grid, cluster)?;
        Ok(Some(cluster))
    }

    fn largest_cluster(&mut self, function: u64) -> Result<u64> {
        if self.limit(CLUSTER_LAUNCH) == 0 {
            return Ok(1);
        }
        let allows_large = self.function_attribute(function, ALLOWS_LARGE_CLUSTERS)? != 0;
        let largest = if allows_large { LARGE_CLUSTER } else { PORTABLE_CLUSTER };
        let own_limit = self.function(function)?.1.clusters.most_blocks;
        Ok(own_limit.map_or(largest, |blocks| largest.min(blocks.into())))
    }

    pub fn launch_config(&self, at: u64) -> Result<LaunchConfig> {
        Ok(if self.driver { self.call.get::<DriverLaunchConfig>(at)?.into() } else { self.call.get(at)? })
    }

    fn ask_about_clusters(
        &mut self,
        function: u64,
        config: LaunchConfig,
        query: fn(ModuleId, Launch) -> Query,
    ) -> Result<u64> {
        let (module, kernel) = self.function(function)?;
        let attributes =
            self.call.array::<LaunchAttribute>(config.attributes, config.attribute_count.into())?;
        let launch = Launch {
            kernel: kernel.name,
            grid: dim3(config.grid),
            block: dim3(config.block),
            cluster: attributes.iter().find_map(cluster_in),
            dynamic_shared_bytes: config.shared_bytes as u32,
            arguments: Vec::new(),
            shuffle: None,
            schedule: Default::default(),
        };
        self.ask_driver::<u32>(&query(module, launch)).map(u64::from)
    }

    fn resident_clusters(&mut self, function: u64, config: LaunchConfig) -> Result<u64> {
        let attributes =
            self.call.array::<LaunchAttribute>(config.attributes, config.attribute_count.into())?;
        let asked = attributes.iter().find_map(cluster_in);
        let cluster = self.checked_cluster(function, asked.unwrap_or_default(), asked)?;
        let blocks = self.resident_blocks(function, dim3(config.block).count(), config.shared_bytes)?;
        Ok((blocks * self.limit(MULTIPROCESSOR_COUNT)).div_ceil(cluster.map_or(1, Dim3::count)))
    }
}
