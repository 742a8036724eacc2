//! Builds code objects, and launches their kernels.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rewarp_amdgcn::Amdgcn;
use rewarp_api::isa::{Execution, Isa, IsaError, Launch, Module};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_schema::{CodeAddr, DeviceAddr, Dim3};
use rewarp_testing::{Hip, build_as_hip, run, tool};
use tempfile::{NamedTempFile, TempPath};

/// The buffer that every kernel here is given.
pub const OUT: DeviceAddr = DeviceAddr(0x2000_0000_0000);
pub const OUT_WORDS: usize = 1 << 18;

pub const CASES: &str = "emulator/amdgcn/tests/cases/cases.hip";
pub const BUILDS: [(Hip, &str); 6] = [
    (Hip::Five, "-O0"),
    (Hip::Five, "-O2"),
    (Hip::Seven, "-O0"),
    (Hip::Seven, "-O2"),
    (Hip::Rdna, "-O0"),
    (Hip::Rdna, "-O2"),
];

pub fn cases((release, level): (Hip, &str)) -> PathBuf {
    let bare = ["--cuda-device-only", "--no-gpu-bundle-output", "-c"];
    build_as_hip(CASES, release, &[&bare[..], &[level, "-std=c++17", "-ffp-contract=off"]].concat())
}

pub struct Loaded {
    pub module: Arc<dyn Module>,
    pub memory: DeviceMemory,
}

pub fn try_load(code: &[u8]) -> Result<Loaded, IsaError> {
    let mut memory = DeviceMemory::default();
    let mut next = OUT.0;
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

pub fn load(path: impl AsRef<Path>) -> Loaded {
    try_load(&std::fs::read(path).unwrap()).unwrap()
}

pub fn launch(kernel: &str, grid: [u32; 3], block: [u32; 3]) -> Launch {
    let [grid, block] = [grid, block].map(|[x, y, z]| Dim3 { x, y, z });
    let arguments = OUT.0.to_le_bytes().into();
    Launch {
        kernel: kernel.into(),
        grid,
        block,
        dynamic_shared_bytes: 1024,
        arguments,
        cluster: None,
        shuffle: None,
        schedule: Default::default(),
    }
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

/// Assembles a code object whose one kernel, `run`, starts with its arguments' address in `s[0:1]`.
pub fn assemble(processor: &str, body: &str) -> TempPath {
    assemble_with(processor, body, "")
}

/// The same, with further `directives` for the kernel's descriptor.
pub fn assemble_with(processor: &str, body: &str, directives: &str) -> TempPath {
    let waves = if processor == "gfx1100" { ".amdhsa_wavefront_size32 1" } else { ".amdhsa_accum_offset 32" };
    let source = format!(
        ".text\n.globl run\n.protected run\n.p2align 8\n.type run,@function\nrun:\n{body}\ns_endpgm\n.size run, .-run
        .rodata\n.p2align 6\n.amdhsa_kernel run\n.amdhsa_user_sgpr_kernarg_segment_ptr 1\n.amdhsa_next_free_vgpr 64
        .amdhsa_next_free_sgpr 32\n{waves}\n.amdhsa_float_denorm_mode_32 3\n{directives}\n.end_amdhsa_kernel
        .amdgpu_metadata\n{{amdhsa.version: [1, 2], amdhsa.target: amdgcn-amd-amdhsa--{processor}, amdhsa.kernels: [\
        {{.name: run, .symbol: run.kd, .kernarg_segment_size: 8, .kernarg_segment_align: 8, .wavefront_size: 64, \
        .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .sgpr_count: 32, .vgpr_count: 64, \
        .max_flat_workgroup_size: 1024}}]}}\n.end_amdgpu_metadata\n"
    );
    let [text, object, linked] = [(); 3].map(|()| NamedTempFile::new().unwrap().into_temp_path());
    std::fs::write(&text, source).unwrap();
    let flags = ["-triple=amdgcn-amd-amdhsa", "-filetype=obj", &format!("-mcpu={processor}"), "-o"];
    run(Command::new(tool("llvm-mc-22")).args(flags).arg(&object).arg(&text)).success();
    run(Command::new(tool("ld.lld-22")).args(["-shared", "-o"]).arg(&linked).arg(&object)).success();
    linked
}
