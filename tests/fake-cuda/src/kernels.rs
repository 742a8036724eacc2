//! Launches. A kernel runs in slices, between which it exchanges memory with the host and with other kernels.

use std::sync::Arc;

use rewarp_api::isa::{Execution, FaultKind, Goal, Launch, Module, Stop};
use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::{DeviceAddr, Dim3, Step};

use crate::driver::error::*;
use crate::driver::{Driver, Result, Vendor, require};
use crate::memory::Kind;
use crate::models::{self, Model};
use crate::settings::{SETTINGS, Switch};
use crate::streams::Work;
use crate::transfers::host_bytes;

const SLICE_STEPS: u64 = 50_000;
/// The first release of ROCm that does not abort the process at a fault.
const FIRST_TO_SURVIVE: u32 = 700;

/// The values of `CUfunction_attribute`.
const MAX_THREADS: u32 = 0;
const SHARED_BYTES: u32 = 1;
const REGISTERS: u32 = 4;
const PTX_VERSION: u32 = 5;
const BINARY_VERSION: u32 = 6;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const CARVEOUT: u32 = 9;
const CLUSTER_WIDTH: u32 = 11;
const NON_PORTABLE_CLUSTERS: u32 = 14;
const LAST_ATTRIBUTE: u32 = 15;

#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: Dim3,
    pub block: Dim3,
    pub cluster: Option<Dim3>,
    pub shared_bytes: u32,
    pub is_cooperative: bool,
}

pub struct Running {
    gpu: usize,
    code: Arc<dyn Module>,
    launch: Launch,
    execution: Option<Box<dyn Execution>>,
    /// The driver's memory, and the kernel's own, as of the last exchange.
    shared: DeviceMemory,
    own: DeviceMemory,
}

impl Driver {
    fn model(&self) -> &'static Model {
        if self.vendor == Vendor::Nvidia { &models::H100 } else { &models::INSTINCT }
    }

    pub fn function_attribute(&mut self, function: u64, attribute: u32) -> Result<i32> {
        let model = self.model();
        let last = if self.vendor == Vendor::Nvidia { LAST_ATTRIBUTE } else { CARVEOUT };
        let function = self.modules.function(function)?;
        require(attribute <= last, INVALID_VALUE)?;
        let default = match attribute {
            MAX_THREADS => {
                function.kernel.max_threads_per_block.unwrap_or(u32::MAX).min(model.most_threads())
            }
            SHARED_BYTES => function.kernel.static_shared_bytes,
            REGISTERS => SETTINGS.registers,
            PTX_VERSION | BINARY_VERSION => models::CAPABILITY,
            MAX_DYNAMIC_SHARED_BYTES => model.default_shared_bytes - function.kernel.static_shared_bytes,
            CARVEOUT => u32::MAX,
            _ => 0,
        };
        Ok(function.attributes.get(&attribute).copied().unwrap_or(default.cast_signed()))
    }

    pub fn set_function_attribute(&mut self, function: u64, attribute: u32, value: i32) -> Result {
        let room = self.model().most_shared_bytes as i32 - self.function_attribute(function, SHARED_BYTES)?;
        require((MAX_DYNAMIC_SHARED_BYTES..=LAST_ATTRIBUTE).contains(&attribute), INVALID_VALUE)?;
        require(attribute != MAX_DYNAMIC_SHARED_BYTES || (0..=room).contains(&value), INVALID_VALUE)?;
        self.modules.function(function)?.attributes.insert(attribute, value);
        Ok(())
    }

    /// On one multiprocessor.
    pub fn resident_blocks(&mut self, function: u64, threads: u32, dynamic_bytes: u32) -> Result<u32> {
        require(threads > 0, INVALID_VALUE)?;
        let fits = threads as i32 <= self.function_attribute(function, MAX_THREADS)?
            && dynamic_bytes as i32 <= self.function_attribute(function, MAX_DYNAMIC_SHARED_BYTES)?;
        let shared_bytes = self.function_attribute(function, SHARED_BYTES)? as u32 + dynamic_bytes;
        Ok(if fits { self.model().resident_blocks(threads, shared_bytes) } else { 0 })
    }

    pub fn largest_cluster(&mut self, function: u64) -> Result<u32> {
        Ok(if self.function_attribute(function, NON_PORTABLE_CLUSTERS)? == 0 { 8 } else { 16 })
    }

    fn check_shape(&mut self, function: u64, shape: &Shape) -> Result {
        let threads = shape.block.count();
        require(shape.grid.count() > 0 && (1..=1024).contains(&threads), INVALID_VALUE)?;
        require(threads <= self.model().most_threads().into(), LAUNCH_OUT_OF_RESOURCES)?;
        let resident = self.resident_blocks(function, threads as u32, shape.shared_bytes)?;
        require(resident > 0, INVALID_VALUE)?;
        let fits_at_once = shape.grid.count() <= (resident * self.model().multiprocessors).into();
        require(fits_at_once || !shape.is_cooperative, COOPERATIVE_LAUNCH_TOO_LARGE)?;
        if let Some(cluster) = shape.cluster {
            let rest = [shape.grid.x % cluster.x, shape.grid.y % cluster.y, shape.grid.z % cluster.z];
            require(
                rest == [0; 3] && cluster.count() <= self.largest_cluster(function)?.into(),
                INVALID_CLUSTER_SIZE,
            )?;
            let required = self.function_attribute(function, CLUSTER_WIDTH)? as u32;
            require(required == 0 || required == cluster.x, INVALID_CLUSTER_SIZE)?;
        }
        Ok(())
    }

    /// # Safety
    /// There must be a pointer for each of the kernel's parameters.
    pub unsafe fn launch(
        &mut self,
        gpu: usize,
        function: u64,
        shape: Shape,
        stream: u64,
        pointers: *const u64,
    ) -> Result {
        self.check_shape(function, &shape)?;
        let function = self.modules.function(function)?;
        let mut arguments = Vec::new();
        for (place, range) in function.kernel.parameters.iter().enumerate() {
            arguments.resize(range.start, 0);
            // SAFETY: the caller vouches for the pointers.
            let start = unsafe { *pointers.add(place) };
            // SAFETY: and each points to its argument.
            arguments.extend(&*unsafe { host_bytes(start..start + range.len() as u64) });
        }
        let launch = Launch {
            kernel: function.kernel.name.clone(),
            grid: shape.grid,
            block: shape.block,
            cluster: shape.cluster,
            dynamic_shared_bytes: shape.shared_bytes,
            arguments,
            shuffle: None,
            schedule: Default::default(),
        };
        let module = function.module;
        let module = self.modules.module(module)?;
        require(module.gpu == gpu && self.streams.gpu_of(stream)? == gpu, INVALID_HANDLE)?;
        let code = module.code.clone();
        let running = Running {
            gpu,
            code,
            launch,
            execution: None,
            shared: Default::default(),
            own: Default::default(),
        };
        self.enqueue(stream, Work::Kernel(Box::new(running)))
    }

    /// Brings what the host has written to registered memory into the kernels' copy.
    fn read_host(&mut self) {
        for (&start, region) in self.memory.regions.iter().filter(|(_, it)| it.kind == Kind::Registered) {
            // SAFETY: registered memory stays mapped.
            let bytes = unsafe { host_bytes(start..region.end) };
            for (at, page) in (start..).step_by(PAGE_SIZE).zip(bytes.as_chunks().0) {
                if self.memory.contents.page(DeviceAddr(at)) != Ok(page) {
                    self.memory.contents.set_page(DeviceAddr(at), page);
                }
            }
        }
    }
}

impl Running {
    /// rewarp's own kernel, which the switches leave alone.
    fn is_digest(&self) -> bool {
        self.launch.kernel == "digest"
    }

    pub fn catch_up(&mut self, driver: &mut Driver) {
        driver.read_host();
        let contents = &driver.memory.contents;
        if let Some(execution) = &mut self.execution {
            for page in contents.changed_pages(&self.shared) {
                execution.write(0, page, contents.page(page).unwrap());
            }
            self.own = execution.memory();
            return;
        }
        if Switch::Crash.is_on() && !self.is_digest() {
            std::process::abort();
        }
        let foreign = driver.memory.regions.iter().filter(|(_, it)| !driver.can_reach(self.gpu, &it.kind));
        self.own = contents.clone();
        self.own.confine(&Vec::from_iter(foreign.map(|(&start, it)| DeviceAddr(start)..DeviceAddr(it.end))));
        let regions = driver.memory.regions.iter().filter(|(_, it)| driver.may_only_read(self.gpu, &it.kind));
        self.own.protect(&Vec::from_iter(regions.map(|(&start, it)| DeviceAddr(start)..DeviceAddr(it.end))));
        self.execution = Some(self.code.clone().begin(&self.launch, self.own.clone()).unwrap());
    }

    pub fn run_slice(&mut self) -> Stop {
        let execution = self.execution.as_mut().unwrap();
        execution.run(&Goal { until: Some(Step(execution.step().0 + SLICE_STEPS)), ..Goal::default() })
    }

    /// Returns whether the kernel has ended.
    pub fn publish(&mut self, driver: &mut Driver, stop: Stop) -> bool {
        let execution = self.execution.as_ref().unwrap();
        let after = execution.memory();
        for page in after.changed_pages(&self.own) {
            driver.memory.contents.share_page(&after, page);
            if driver.memory.region_at(page.0).is_some_and(|(_, it)| it.kind == Kind::Registered) {
                // SAFETY: registered memory stays mapped.
                let host = unsafe { host_bytes(page.0..page.0 + PAGE_SIZE as u64) };
                let changes = after.page(page).unwrap().iter().zip(self.own.page(page).unwrap());
                host.iter_mut()
                    .zip(changes)
                    .filter(|(_, (new, old))| new != old)
                    .for_each(|(to, (new, _))| *to = *new);
            }
        }
        self.shared = driver.memory.contents.clone();
        if stop == Stop::Reached {
            return false;
        }
        let printed = execution.printed();
        driver.stdout.extend(printed.stdout);
        driver.stderr.extend(printed.stderr);
        if let Stop::Fault(fault) = stop {
            fail(driver, fault.kind, &fault.message);
        } else if Switch::Noise.is_on() && !self.is_digest() {
            let at = u64::from_le_bytes(self.launch.arguments[..8].try_into().unwrap());
            driver.store(at, &[driver.load(at, 1)[0] ^ 1]);
        }
        true
    }
}

fn fail(driver: &mut Driver, kind: FaultKind, message: &str) {
    if driver.vendor == Vendor::Amd && SETTINGS.rocm < FIRST_TO_SURVIVE {
        eprintln!("Memory access fault by GPU node-2");
        std::process::abort();
    }
    driver.fault = Some(match kind {
        FaultKind::IllegalAddress | FaultKind::StackOverflow => ILLEGAL_ADDRESS,
        FaultKind::Misaligned => MISALIGNED_ADDRESS,
        FaultKind::Assert => ASSERT,
        FaultKind::Trap | FaultKind::Deadlock => SETTINGS.trap,
        // The emulator says this of a wild access among the driver's addresses too.
        FaultKind::Unsupported => {
            eprintln!("the double's emulator has given up: {message}");
            ILLEGAL_ADDRESS
        }
    });
}
