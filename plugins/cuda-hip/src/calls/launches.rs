//! The calls that launch a kernel.
//!
//! The two APIs have many forms of launch. Each is read into a [`Request`], checked against the limits, and made into
//! one job, with the kernel's arguments packed as it expects them.

use rewarp_api::isa::{Kernel, Launch};
use rewarp_api::plugin::{KernelJob, Out};
use rewarp_device::Job;
use rewarp_schema::{Dim3, HostAddr};

use super::limits::cluster_in;
use super::permits::{LaunchPlaces, three_from};
use crate::context::Cx;
use crate::error::{Code, Result, ensure_same_device, unsupported};
use crate::structures::launches::{LaunchAttribute, dim3};
use crate::vendor::protocol::NativeLaunch;

/// The keys in a launch's list of options.
const BUFFER_POINTER: u64 = 1;
const BUFFER_SIZE: u64 = 2;

/// The values of `cudaLaunchAttributeID`.
pub mod launch_attribute {
    pub const IGNORE: u32 = 0;
    pub const ACCESS_POLICY_WINDOW: u32 = 1;
    pub const COOPERATIVE: u32 = 2;
    pub const SYNCHRONIZATION_POLICY: u32 = 3;
    pub const CLUSTER_DIMENSION: u32 = 4;
    pub const CLUSTER_SCHEDULING_POLICY: u32 = 5;
    pub const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
    pub const PROGRAMMATIC_EVENT: u32 = 7;
    pub const PRIORITY: u32 = 8;
    pub const MEM_SYNC_DOMAIN_MAP: u32 = 9;
    pub const MEM_SYNC_DOMAIN: u32 = 10;
    pub const PREFERRED_CLUSTER_DIMENSION: u32 = 11;
    pub const LAUNCH_COMPLETION_EVENT: u32 = 12;
    pub const DEVICE_UPDATABLE_KERNEL_NODE: u32 = 13;
    pub const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 14;
    pub const NVLINK_UTIL_CENTRIC_SCHEDULING: u32 = 16;
}

/// What `<<<...>>>` gives.
pub struct Configuration {
    grid: Dim3,
    block: Dim3,
    shared_bytes: u64,
    stream: u64,
}

/// A launch as the program asks for it, in any of the APIs' forms.
pub struct Request {
    pub function: u64,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    /// A list of pointers to the arguments.
    pub parameters: u64,
    /// The driver's other way: a list of options that holds all arguments as one buffer.
    pub extra: u64,
    pub is_cooperative: bool,
}

calls! { c;
    Nothing __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared_bytes: u64, stream: u64) =>
        c.thread().configurations.push(Configuration { grid, block, shared_bytes, stream });
    Nothing __cudaPopCallConfiguration(grid: Out<Dim3>, block: Out<Dim3>, shared_bytes: Out<u64>, stream: Out<u64>) => {
        let configuration = c.thread().configurations.pop().ok_or(Code::MissingConfiguration)?;
        c.put(grid, configuration.grid)?;
        c.put(block, configuration.block)?;
        c.put(shared_bytes, configuration.shared_bytes)?;
        c.put(stream, configuration.stream)
    };
    #[Launch] Context __cudaLaunchKernel | cudaLaunchKernel() => c.runtime_launch(false);
    #[Launch] Context cudaLaunchCooperativeKernel() => c.runtime_launch(true);
    #[Launch] Context cuLaunchKernel() => c.driver_launch(false);
    #[Launch] Context cuLaunchCooperativeKernel() => c.driver_launch(true);
    #[Launch] Context cudaLaunchKernelExC | cuLaunchKernelEx() => c.extended_launch();
}

/// Refuses a launch attribute that would change a result, and that rewarp does not implement.
pub fn check_launch_attribute(attribute: &LaunchAttribute) -> Result {
    use launch_attribute::*;
    match attribute.id {
        COOPERATIVE => Ok(()),
        PROGRAMMATIC_EVENT | LAUNCH_COMPLETION_EVENT => unsupported("with an event among its attributes"),
        DEVICE_UPDATABLE_KERNEL_NODE if attribute.value[0] != 0 => {
            unsupported("for a node that the device can update")
        }
        CLUSTER_DIMENSION | DEVICE_UPDATABLE_KERNEL_NODE | IGNORE => Ok(()),
        // The kernel may start before the one ahead of it ends, and need not.
        PROGRAMMATIC_STREAM_SERIALIZATION => Ok(()),
        // These only tune caches and scheduling.
        ACCESS_POLICY_WINDOW
        | SYNCHRONIZATION_POLICY
        | CLUSTER_SCHEDULING_POLICY
        | PRIORITY
        | MEM_SYNC_DOMAIN_MAP
        | MEM_SYNC_DOMAIN
        | PREFERRED_CLUSTER_DIMENSION
        | PREFERRED_SHARED_MEMORY_CARVEOUT
        | NVLINK_UTIL_CENTRIC_SCHEDULING => Ok(()),
        id => unsupported(&format!("with launch attribute {id}")),
    }
}

impl Cx<'_, '_> {
    fn runtime_launch(&mut self, is_cooperative: bool) -> Result {
        let function = self.call.argument()?;
        let (grid, grid_place) = self.call.placed()?;
        let block = self.call.argument()?;
        let (parameters, parameters_place) = self.call.placed()?;
        let shared_bytes = self.call.argument()?;
        let stream = self.call.argument()?;
        let request = Request { function, grid, block, shared_bytes, parameters, extra: 0, is_cooperative };
        let job = self.job_for_stream(&request, stream)?;
        if self.can_permit() {
            let places = LaunchPlaces { grid: three_from(grid_place), parameters: parameters_place };
            self.permit_launches(self.call.pattern(), places, &request, &job)?;
        }
        self.enqueue_launch(job, stream)
    }

    fn driver_launch(&mut self, is_cooperative: bool) -> Result {
        let function = self.call.argument()?;
        let (x, x_place) = self.call.placed()?;
        let (y, y_place) = self.call.placed()?;
        let (z, z_place) = self.call.placed()?;
        let block = self.three_arguments()?;
        let shared_bytes = self.call.argument::<u32>()?.into();
        let stream = self.call.argument()?;
        let (parameters, parameters_place) = self.call.placed()?;
        let extra = if is_cooperative { 0 } else { self.call.argument()? };
        let grid = Dim3 { x, y, z };
        let request = Request { function, grid, block, shared_bytes, parameters, extra, is_cooperative };
        let job = self.job_for_stream(&request, stream)?;
        if self.can_permit() {
            let places = LaunchPlaces { grid: [x_place, y_place, z_place], parameters: parameters_place };
            self.permit_launches(self.call.pattern(), places, &request, &job)?;
        }
        self.enqueue_launch(job, stream)
    }

    pub fn three_arguments(&mut self) -> Result<Dim3> {
        Ok(Dim3 { x: self.call.argument()?, y: self.call.argument()?, z: self.call.argument()? })
    }

    fn extended_launch(&mut self) -> Result {
        let (config, config_place) = self.call.placed()?;
        let function = self.call.argument()?;
        let (parameters, parameters_place) = self.call.placed()?;
        let extra = if self.driver { self.call.argument()? } else { 0 };
        let config = self.launch_config(config)?;
        let attributes = self.call.array(config.attributes, config.attribute_count.into())?;
        let mut is_cooperative = false;
        let mut cluster = None;
        for attribute in &attributes {
            check_launch_attribute(attribute)?;
            cluster = cluster_in(attribute).or(cluster);
            if attribute.id == launch_attribute::COOPERATIVE {
                is_cooperative = attribute.value[0] != 0;
            }
        }
        let request = Request {
            function,
            grid: dim3(config.grid),
            block: dim3(config.block),
            shared_bytes: config.shared_bytes,
            parameters,
            extra,
            is_cooperative,
        };
        let mut job = self.job_for_stream(&request, config.stream)?;
        if let Job::Kernel(job) = &mut job {
            job.launch.cluster = self.checked_cluster(function, request.grid, cluster)?;
        }
        if self.can_permit() {
            let mut pattern = self.call.pattern();
            let grid = self.follow_configuration(&mut pattern, config_place, &attributes);
            self.permit_launches(
                pattern,
                LaunchPlaces { grid, parameters: parameters_place },
                &request,
                &job,
            )?;
        }
        self.enqueue_launch(job, config.stream)
    }

    pub fn launch(&mut self, request: &Request, stream: u64) -> Result {
        let job = self.job_for_stream(request, stream)?;
        self.enqueue_launch(job, stream)
    }

    fn enqueue_launch(&mut self, job: Job, stream: u64) -> Result {
        self.confine_to_tensors(&job, stream)?;
        self.enqueue_on(stream, job)
    }

    /// Makes the job for a launch in `stream`. A kernel from `cuLibraryLoadData` has no device of its own, nor has any
    /// in HIP, so it runs on its stream's.
    pub fn job_for_stream(&mut self, request: &Request, stream: u64) -> Result<Job> {
        let device = self.stream_device(stream)?;
        if self.state.dialect.launches_follow_streams || self.state.kernels.is_of_library(request.function) {
            self.acting_device = Some(device);
        }
        ensure_same_device(device, self.ordinal())?;
        self.kernel_job(request)
    }

    pub fn kernel_job(&mut self, request: &Request) -> Result<Job> {
        let launchable = self.launchable(request.function)?;
        let kernel = &launchable.kernel;
        let name = launchable.display_name.clone();
        self.check_sizes(request, &launchable)?;
        let mut arguments = self.arguments(request, kernel)?;
        let mut parameter_starts = Vec::new();
        if let Some(stepped) = &launchable.stepped_parameters {
            let given = std::mem::take(&mut arguments);
            for (from, to) in kernel.parameters.iter().zip(stepped) {
                arguments.resize(to.start, 0);
                arguments.extend(&given[from.clone()]);
                parameter_starts.push(to.start);
            }
        }
        let needs_cpu = launchable.uses_textures && !self.state.dialect.binding.carries_textures;
        let native = NativeLaunch {
            is_cooperative: request.is_cooperative,
            may_use_surfaces: launchable.uses_textures,
            parameter_starts,
        }
        .to_bytes();
        if needs_cpu {
            self.call
                .host
                .warn(&format!("the kernel {name} uses textures, so it runs on the software device"));
        }
        let launch = Launch {
            kernel: kernel.name.clone(),
            grid: request.grid,
            block: request.block,
            dynamic_shared_bytes: request.shared_bytes as u32,
            arguments,
            cluster: self.checked_cluster(request.function, request.grid, None)?,
            shuffle: None,
            schedule: Default::default(),
        };
        Ok(Job::Kernel(KernelJob {
            device: self.ordinal(),
            native,
            needs_cpu,
            ..KernelJob::new(launchable.module, name, launch)
        }))
    }

    fn arguments(&self, request: &Request, kernel: &Kernel) -> Result<Vec<u8>> {
        let mut bytes = vec![0; kernel.parameters.iter().map(|range| range.end).max().unwrap_or(0)];
        if request.parameters == 0 && request.extra != 0 {
            let given = self.packed_arguments(request.extra, bytes.len() as u64)?;
            bytes[..given.len()].copy_from_slice(&given);
            return Ok(bytes);
        }
        let pointers = self.call.array(request.parameters, kernel.parameters.len() as u64)?;
        for (range, pointer) in kernel.parameters.iter().zip(pointers) {
            if !range.is_empty() {
                self.call.host.read(HostAddr(pointer), &mut bytes[range.clone()])?;
            }
        }
        Ok(bytes)
    }

    /// At most `most` bytes of the buffer that a list of keys and values names.
    fn packed_arguments(&self, list: u64, most: u64) -> Result<Vec<u8>> {
        let mut buffer = 0;
        let mut len = 0u64;
        for at in (list..).step_by(size_of::<[u64; 2]>()) {
            let key: u64 = self.call.get(at)?;
            if key == 0 || key == self.state.dialect.end_of_options {
                break;
            }
            match self.call.get::<[u64; 2]>(at)? {
                [BUFFER_POINTER, pointer] => buffer = pointer,
                [BUFFER_SIZE, pointer] => len = self.call.get(pointer)?,
                _ => return Err(Code::InvalidValue.into()),
            }
        }
        Ok(self.call.bytes(buffer, len.min(most))?)
    }
}
