//! Connects cuBLAS and its relatives to the runtime.
//!
//! `rewarp_cuda_libraries` answers their calls, but has no device of its own. This file gives it streams, memory,
//! copies and launches, by implementing its `Runtime` trait.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use rewarp_api::AllocationKind;
use rewarp_api::isa::{Isa, Launch};
use rewarp_api::plugin::{Fatal, Host, KernelJob, Reply};
use rewarp_cuda_libraries::{Copy, Error, Libraries, LibraryCalls, Runtime, Status, is_forwarded, sonames};
use rewarp_device::{Job, ModuleSource, log_failure};
use rewarp_schema::{DeviceAddr, Dim3, ModuleId};

use crate::calls::{ANY, Form, Needs, Pitched, planes};
use crate::context::Cx;
use crate::error::{Code, Stop};
use crate::vendor::protocol::{NativeModule, Query};
use crate::vendor::{Answers, LIBRARY_IMAGE};

const PYTORCH_WITHOUT_PTX: &str = "it has GPU machine code but no PTX, and the software device runs only PTX. \
    PyPI's builds of PyTorch have none: use conda-forge's \
    (`CONDA_OVERRIDE_CUDA=12.9 conda install -c conda-forge 'pytorch=*=cuda*'`), or record on a GPU. \
    An extension needs `+PTX` in TORCH_CUDA_ARCH_LIST";

/// Part of the name that the recorder gives the folder of its stand-ins.
const STAND_IN_FOLDER: &str = "stand-ins-";

/// The libraries of NVIDIA's wheels need these, and find them only if they are loaded already.
const PRELOADED: [&str; 3] = ["libnvJitLink.so", "libnvrtc-builtins.so", "libnvrtc.so"];

const ONE: Dim3 = Dim3 { x: 1, y: 1, z: 1 };

#[derive(Default)]
pub struct State {
    pub libraries: Libraries,
    /// The module that stands for each function of a library, by its symbol.
    modules: HashMap<String, ModuleId>,
}

pub fn is_stand_in(library: &Path) -> bool {
    library
        .parent()
        .and_then(Path::file_name)
        .is_some_and(|folder| folder.to_string_lossy().contains(STAND_IN_FOLDER))
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Wait(operations) => Error::Wait(operations),
            Stop::Fatal(fatal) => Error::Fatal(fatal),
            Stop::Unsupported(what) => Error::Unsupported(what),
            Stop::Error(Code::MemoryAllocation) => Status::AllocationFailed.into(),
            Stop::Error(Code::InitializationError) => Status::NotInitialized.into(),
            Stop::Error(code) if code.failure() == rewarp_api::plugin::Failure::StickyFault => {
                Status::ExecutionFailed.into()
            }
            _ => Status::InvalidValue.into(),
        }
    }
}

impl Cx<'_, '_> {
    pub fn call_library(&mut self, symbol: &str) -> Result<Reply, Fatal> {
        // The libraries are clients of the runtime API, which gives a thread its context unasked.
        self.driver = false;
        let mut libraries = std::mem::take(&mut self.state.libraries.libraries);
        let reply = libraries.call(symbol, self);
        self.state.libraries.libraries = libraries;
        if let (Ok(Reply::Wait(operations)), Some(device)) = (&reply, &mut self.state.device) {
            device.note_blocked(operations);
        }
        reply
    }

    /// Notes the tensors that a kernel is given.
    pub fn confine_to_tensors(&mut self, job: &Job, stream: u64) -> Result<(), Stop> {
        let Job::Kernel(job) = job else { return Ok(()) };
        let parts = self.state.libraries.libraries.tensors.given_by(&job.launch.arguments);
        self.log_confined(stream, parts)
    }

    /// Logs the tensors that a launch is given, unless it is being captured. A captured launch keeps its tensors
    /// itself, since others may have their addresses when it runs.
    fn log_confined(&mut self, stream: u64, parts: Vec<Range<DeviceAddr>>) -> Result<(), Stop> {
        let stream = self.stream(stream)?;
        if !parts.is_empty() && !Cx::is_capturing(self, stream) {
            rewarp_device::log_confined(self.call.host, parts)?;
        }
        Ok(())
    }

    /// Why registered device code with no PTX cannot run, and what to do.
    pub fn without_ptx<'a>(&self, reason: &'a str) -> &'a str {
        if self.state.libraries.libraries.pools.is_pytorch() { PYTORCH_WITHOUT_PTX } else { reason }
    }

    /// Has a GPU's driver load the library of `symbol`, and returns the module that stands for it there.
    fn real_library(&mut self, symbol: &str) -> Result<Option<Vec<u8>>, Stop> {
        if !self.is_on_gpu() {
            return Ok(None);
        }
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.call.host.tid())).unwrap_or_default();
        let paths = Vec::from_iter(maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))));
        let is_named = |path: &Path, soname: &str| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(soname))
        };
        let Some(&soname) =
            sonames(symbol).iter().find(|soname| paths.iter().any(|path| is_named(path, soname)))
        else {
            self.call
                .host
                .warn("calls to a library that is linked statically run on the CPU; link it as a shared one");
            return Ok(None);
        };
        let real = |name: &str| {
            paths
                .iter()
                .find(|path| is_named(path, name) && !is_stand_in(path))
                .map(|path| path.to_path_buf())
        };
        // The program's real cuBLAS finds the stand-in for cuBLASLt before the real one, which lies beside it.
        let beside_blas = real("libcublas.so").map(|blas| blas.with_file_name(soname));
        let file = real(soname).or(beside_blas.filter(|path| path.exists())).unwrap_or(soname.into());
        let file = file.display().to_string();
        let mut files: Vec<_> =
            PRELOADED.into_iter().filter_map(real).map(|it| it.display().to_string()).collect();

        let remote = self.vendor().ok_or(Code::InitializationError)?;
        for preloaded in &files {
            if let Err(failure) = Answers::ask::<()>(remote, &Query::OpenLibrary(preloaded.clone())) {
                tracing::info!(%failure, "the driver's process goes without {preloaded}");
            }
        }
        if let Err(failure) = Answers::ask::<()>(remote, &Query::OpenLibrary(file.clone())) {
            self.call.host.warn(&format!("calls to {soname} run on the CPU, since it cannot be loaded ({failure}); put its folder in LD_LIBRARY_PATH"));
            return Ok(None);
        }
        files.push(file);
        let module = NativeModule {
            environment: self.state.environment.clone(),
            device: self.ordinal(),
            image: format!("{LIBRARY_IMAGE}{soname}\n{}", files.join("\n")).into(),
            survey: Default::default(),
        };
        Ok(Some(borsh::to_vec(&module).map_err(|error| Fatal(error.to_string()))?))
    }

    fn library_module(&mut self, symbol: &str) -> Result<ModuleId, Stop> {
        if let Some(&module) = self.state.libraries.modules.get(symbol) {
            return Ok(module);
        }
        let native = self.real_library(symbol)?.unwrap_or_default();
        let portable = Some((&LibraryCalls as &dyn Isa, symbol.into()));
        let source = ModuleSource { name: symbol.into(), portable, native, managed: Vec::new() };
        let (device, host) = self.device()?;
        let module = device.load_module(host, &source)?;
        self.state.libraries.modules.insert(symbol.into(), module);
        Ok(module)
    }
}

impl Runtime for Cx<'_, '_> {
    fn host(&mut self) -> &mut dyn Host {
        self.call.host
    }

    fn argument(&mut self) -> Result<u64, Error> {
        Ok(self.call.argument()?)
    }

    fn release(&self) -> u32 {
        self.release
    }

    fn start(&mut self) -> Result<(), Error> {
        Ok(self.enter(Needs::Context)?)
    }

    fn finish_waiting(&mut self) -> Result<bool, Error> {
        let Some(operations) = self.thread().finishing.take() else { return Ok(false) };
        self.finish_after(operations)?;
        Ok(true)
    }

    fn allocate(&mut self, len: u64) -> Result<u64, Error> {
        self.enter(Needs::Context)?;
        Ok(Cx::allocate(self, len, AllocationKind::Variable)?)
    }

    fn is_allocated(&self, address: u64) -> bool {
        self.allocation_at(address).is_some()
    }

    fn renew(&mut self, bytes: Range<u64>) -> Result<(), Fatal> {
        // The host's own writes to other kinds of memory are not followed so.
        let is_global = self.allocation_at(bytes.start).is_some_and(|it| it.kind == AllocationKind::Global);
        // A graph that is being captured runs later, and may first read what the block holds now.
        match &self.state.device {
            Some(device) if is_global && !self.has_capture() => device.log_unwritten(self.call.host, bytes),
            _ => Ok(()),
        }
    }

    fn has_capture(&self) -> bool {
        self.state.streams.all.values().any(|stream| stream.capture.is_some())
    }

    fn is_capturing(&mut self, stream: u64) -> Result<bool, Error> {
        self.enter(Needs::Context)?;
        let stream = self.stream(stream)?;
        Ok(Cx::is_capturing(self, stream))
    }

    fn confine(&mut self, stream: u64, parts: Vec<Range<DeviceAddr>>) -> Result<(), Error> {
        self.enter(Needs::Context)?;
        Ok(self.log_confined(stream, parts)?)
    }

    fn launch(&mut self, stream: u64, symbol: &str, name: String, arguments: Vec<u8>) -> Result<(), Error> {
        self.enter(Needs::Context)?;
        let launch = Launch {
            kernel: symbol.into(),
            grid: ONE,
            block: ONE,
            cluster: None,
            dynamic_shared_bytes: 0,
            arguments,
            shuffle: None,
            schedule: Default::default(),
        };
        let needs_cpu = self.is_on_gpu() && !is_forwarded(symbol, &launch.arguments);
        if needs_cpu {
            self.call.host.warn(&format!(
                "this call to {name} cannot be given to the real library, so it runs on the CPU"
            ));
        }
        let job = KernelJob::new(self.library_module(symbol)?, name, launch);
        let device = self.stream_device(stream)?;
        Ok(self.enqueue_on(stream, Job::Kernel(KernelJob { device, needs_cpu, ..job }))?)
    }

    fn copy(&mut self, copy: Copy, stream: Option<u64>) -> Result<(), Error> {
        self.enter(Needs::Context)?;
        let to = Pitched::rows(copy.to, copy.to_pitch);
        let from = Pitched::rows(copy.from, copy.from_pitch);
        Ok(Cx::copy(
            self,
            planes(to, from, copy.width, copy.rows, ANY)?,
            stream.map_or(Form::Sync, Form::Async),
        )?)
    }

    fn synchronize(&mut self, stream: u64) -> Result<(), Error> {
        Ok(self.synchronize_stream(stream)?)
    }

    fn log_failure(&mut self, function: &str, error: &str) -> Result<(), Fatal> {
        log_failure(self.call.host, function, error)
    }
}
