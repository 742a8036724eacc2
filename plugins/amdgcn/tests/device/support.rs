//! Builds code objects, and launches their kernels.

use std::path::PathBuf;
use std::sync::Arc;

use rewarp_amdgcn::Amdgcn;
use rewarp_api::isa::{Execution, Isa, IsaError, Launch, Module};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_schema::{CodeAddr, DeviceAddr, Dim3};
use rewarp_testing::{Hip, build_as_hip};

/// The buffer that every kernel here is given.
pub const OUT: DeviceAddr = DeviceAddr(0x2000_0000_0000);
pub const OUT_WORDS: usize = 1 << 18;

pub const CASES: &str = "plugins/amdgcn/tests/cases/cases.hip";
pub const BUILDS: [(Hip, &str); 4] =
    [(Hip::Five, "-O0"), (Hip::Five, "-O2"), (Hip::Seven, "-O0"), (Hip::Seven, "-O2")];

pub fn cases((release, level): (Hip, &str)) -> PathBuf {
    let bare = ["--cuda-device-only", "--no-gpu-bundle-output", "-c"];
    build_as_hip(CASES, release, &[&bare[..], &[level, "-std=c++17", "-ffp-contract=off"]].concat())
}

pub struct Loaded {
    pub module: Arc<dyn Module>,
    pub memory: DeviceMemory,
}

pub fn try_load(code: &[u8]) -> Result<Loaded, IsaError> {
    let (mut memory, mut next) = (DeviceMemory::default(), OUT.0);
    let mut allocate = |size: u64| {
        let start = DeviceAddr(next);
        next += size.next_multiple_of(4096) + 4096;
        let allocated = memory.allocate(Allocation { start, size, kind: AllocationKind::Global });
        allocated.map(|()| start).map_err(|error| IsaError::Malformed(error.to_string()))
    };
    allocate(4 * OUT_WORDS as u64)?;
    let module =
        Amdgcn.load(code, CodeAddr(1 << 32), &mut |it| it.inside.map_or_else(|| allocate(it.size), Ok))?;
    for (address, bytes) in module.initial_data() {
        memory.write(address, &bytes).map_err(|error| IsaError::Malformed(error.to_string()))?;
    }
    Ok(Loaded { module, memory })
}

pub fn load(path: PathBuf) -> Loaded {
    try_load(&std::fs::read(path).unwrap()).unwrap()
}

pub fn launch(kernel: &str, grid: [u32; 3], block: [u32; 3]) -> Launch {
    let [grid, block] = [grid, block].map(|[x, y, z]| Dim3 { x, y, z });
    let arguments = OUT.0.to_le_bytes().into();
    Launch { kernel: kernel.into(), grid, block, dynamic_shared_bytes: 1024, arguments, shuffle: None }
}

impl Loaded {
    pub fn begin(&self, launch: &Launch) -> Box<dyn Execution> {
        self.module.clone().begin(launch, self.memory.clone()).unwrap()
    }
}

pub fn output(execution: &dyn Execution) -> Vec<u32> {
    let mut bytes = vec![0; 4 * OUT_WORDS];
    execution.memory().read(OUT, &mut bytes).unwrap();
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}
