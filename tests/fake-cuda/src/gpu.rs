//! The double's state. Like a real GPU, it faults only outside mapped granules, and leaves junk in new memory.

use std::ffi::{CStr, CString};
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use rewarp_api::isa::{FaultKind, Goal, Isa, Kernel, Launch, Module, Stop};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_schema::{CodeAddr, DeviceAddr, Dim3};

pub const GRANULE: u64 = 2 << 20;
const OWN_MEMORY: u64 = 0x7e00_0000_0000;

type Result<T = ()> = std::result::Result<T, u32>;

pub trait Status {
    fn code(self) -> u32;
}

impl Status for () {
    fn code(self) -> u32 {
        0
    }
}

impl Status for Result {
    fn code(self) -> u32 {
        self.err().unwrap_or(0)
    }
}

pub struct Gpu {
    pub health: Result,
    memory: DeviceMemory,
    next_own: u64,
    reserved: Vec<Range<u64>>,
    mapped: Vec<Range<u64>>,
    /// A handle is a place in one of these lists, plus 1.
    modules: Vec<Arc<dyn Module>>,
    functions: Vec<(u64, Kernel, CString)>,
    variables: Vec<(u64, String, DeviceAddr, u64)>,
}

pub fn with(call: impl FnOnce(&mut Gpu) -> u32) -> u32 {
    static GPU: LazyLock<Mutex<Gpu>> = LazyLock::new(|| {
        Mutex::new(Gpu {
            health: Ok(()),
            memory: DeviceMemory::default(),
            next_own: OWN_MEMORY,
            reserved: Vec::new(),
            mapped: Vec::new(),
            modules: Vec::new(),
            functions: Vec::new(),
            variables: Vec::new(),
        })
    });
    let mut gpu = GPU.lock().unwrap();
    gpu.health.err().unwrap_or_else(|| call(&mut gpu))
}

fn mode_is(mode: &str) -> bool {
    std::env::var("FAKE_CUDA").is_ok_and(|value| value == mode)
}

impl Gpu {
    pub fn reserve(&mut self, at: u64, len: u64) -> Result {
        let free = self.reserved.iter().all(|it| it.end <= at || at + len <= it.start);
        (free && (at | len).is_multiple_of(GRANULE)).then(|| self.reserved.push(at..at + len)).ok_or(1)
    }

    pub fn map(&mut self, at: u64, len: u64) -> Result {
        let reserved = self.reserved.iter().any(|it| it.start <= at && at + len <= it.end);
        if !reserved || len == 0 || !(at | len).is_multiple_of(GRANULE) {
            return Err(1);
        }
        self.mapped.push(at..at + len);
        (at..at + len).step_by(GRANULE as usize).try_for_each(|at| self.add(at, GRANULE))
    }

    pub fn unmap(&mut self, at: u64, len: u64) -> Result {
        self.mapped.swap_remove(self.mapped.iter().position(|it| *it == (at..at + len)).ok_or(1u32)?);
        (at..at + len).step_by(GRANULE as usize).for_each(|at| _ = self.memory.free(DeviceAddr(at)));
        Ok(())
    }

    fn add(&mut self, at: u64, size: u64) -> Result {
        let start = DeviceAddr(at);
        self.memory.allocate(Allocation { start, size, kind: AllocationKind::Global }).map_err(|_| 1u32)?;
        self.memory.fill(start, size, &[0xa5]).map_err(|_| 1)
    }

    pub fn allocate(&mut self, len: u64) -> DeviceAddr {
        let at = self.next_own;
        self.next_own += (len + 1).next_multiple_of(256);
        self.add(at, len).unwrap();
        DeviceAddr(at)
    }

    /// Cuts a range at the granules of mapped memory.
    fn pieces(at: u64, len: usize) -> impl Iterator<Item = (DeviceAddr, Range<usize>)> {
        let cuts = (1..len).filter(move |&i| at < OWN_MEMORY && (at + i as u64).is_multiple_of(GRANULE));
        cuts.chain([len])
            .scan(0, move |from, to| Some((DeviceAddr(at + *from as u64), std::mem::replace(from, to)..to)))
    }

    pub fn write(&mut self, at: u64, bytes: &[u8]) -> Result {
        Self::pieces(at, bytes.len())
            .try_for_each(|(at, part)| self.memory.write(at, &bytes[part]))
            .map_err(|_| 1)
    }

    pub fn read(&self, at: u64, into: &mut [u8]) -> Result {
        Self::pieces(at, into.len())
            .try_for_each(|(at, part)| self.memory.read(at, &mut into[part]))
            .map_err(|_| 1)
    }

    pub fn load(&mut self, image: &[u8]) -> Result<u64> {
        let substitute = || std::fs::read(std::env::var_os("FAKE_CUDA_PTX")?).ok();
        let (isa, code): (&dyn Isa, _) = match image.starts_with(b"\x7fELF") {
            true => (&rewarp_amdgcn::Amdgcn, image.into()),
            false => (&rewarp_ptx::Ptx, rewarp_cuda_hip::ptx_in(image).or_else(substitute).ok_or(209u32)?),
        };
        let handle = self.modules.len() as u64 + 1;
        let module = isa.load(&code, CodeAddr(handle << 32), &mut |variable| {
            let at = variable.inside.unwrap_or_else(|| self.allocate(variable.size));
            self.memory.fill(at, variable.size, &[0]).unwrap();
            self.variables.push((handle, variable.name.clone(), at, variable.size));
            Ok(at)
        });
        let module = module.map_err(|_| 218u32)?;
        module.initial_data().iter().try_for_each(|(at, bytes)| self.write(at.0, bytes))?;
        self.functions
            .extend(module.kernels().iter().map(|it| (handle, it.clone(), CString::new(&*it.name).unwrap())));
        self.modules.push(module);
        Ok(handle)
    }

    pub fn variable(&self, module: u64, name: &CStr) -> Result<(DeviceAddr, u64)> {
        let found = self.variables.iter().find(|it| it.0 == module && it.1.as_bytes() == name.to_bytes());
        // Names in angle brackets are the software device's own.
        found.filter(|it| !it.1.starts_with('<')).map(|it| (it.2, it.3)).ok_or(500)
    }

    pub fn functions(&self, module: u64) -> impl Iterator<Item = u64> {
        (1..).zip(&self.functions).filter(move |(_, it)| it.0 == module).map(|(handle, _)| handle)
    }

    pub fn kernel(&self, function: u64) -> &Kernel {
        &self.functions[function as usize - 1].1
    }

    pub fn name(&self, function: u64) -> &CStr {
        &self.functions[function as usize - 1].2
    }

    pub fn launch(
        &mut self,
        function: u64,
        [grid, block]: [Dim3; 2],
        dynamic_shared_bytes: u32,
        arguments: Vec<u8>,
    ) {
        let (module, kernel, _) = &self.functions[function as usize - 1];
        let launch = Launch {
            kernel: kernel.name.clone(),
            grid,
            block,
            dynamic_shared_bytes,
            arguments,
            cluster: None,
            shuffle: None,
            schedule: Default::default(),
        };
        let is_the_programs = launch.kernel != "digest";
        if is_the_programs && mode_is("crash") {
            std::process::abort();
        }
        let mut execution =
            self.modules[*module as usize - 1].clone().begin(&launch, self.memory.clone()).unwrap();
        if let Stop::Fault(fault) = execution.run(&Goal::default()) {
            self.health = Err(if fault.kind == FaultKind::Assert { 710 } else { 700 });
        }
        self.memory = execution.memory();
        std::io::stdout()
            .write_all(&execution.printed().stdout)
            .and_then(|()| std::io::stdout().flush())
            .unwrap();
        if is_the_programs && mode_is("noise") {
            let at = DeviceAddr(u64::from_le_bytes(launch.arguments[..8].try_into().unwrap()));
            self.memory.page_mut(at).unwrap()[0] ^= 1;
        }
    }
}
