//! Compiles the cases to PTX, and launches their kernels with no runtime in between.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rewarp_api::isa::{Execution, Goal, Isa, IsaError, Launch, Module, Stop};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_ptx::Ptx;
use rewarp_schema::{CodeAddr, DeviceAddr, Dim3};
use rewarp_testing::{build, cuda_home, repository, run, tool};

/// The buffer that every kernel here is given.
pub const OUT: DeviceAddr = DeviceAddr(0x2000_0000_0000);
pub const OUT_WORDS: usize = 1 << 18;

pub fn case(name: &str) -> String {
    format!("emulator/ptx/tests/cases/{name}.cu")
}

pub fn ptx(name: &str, flags: &[&str]) -> String {
    std::fs::read_to_string(build(Path::new(&case(name)), &[&["-ptx", "-arch=sm_80"], flags].concat()))
        .unwrap()
}

/// The PTX that clang makes of a case, with nvcc's headers and mathematical library.
pub fn clang_ptx(name: &str, flags: &[&str]) -> String {
    // Clang includes this header of cuRAND's, which the wheels lack, and needs nothing from it.
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("curand_mtgp32_kernel.h"), "").unwrap();
    let mut clang = Command::new(tool("clang++-22"));
    clang.args([
        "-x",
        "cuda",
        "--cuda-device-only",
        "--cuda-gpu-arch=sm_80",
        "-ffp-contract=off",
        "-w",
        "-S",
        "-o-",
    ]);
    clang.arg(format!("--cuda-path={}", cuda_home().display())).arg("-I").arg(folder.path());
    run(clang.args(flags).arg(repository(case(name)))).success().stdout.clone()
}

/// A module with one kernel, `run`, whose `%rd0` is the buffer and whose `%r0` is the thread's index.
pub fn kernel(body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry run(.param .u64 out) {{
        .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<9>; .reg .b64 %rd<4>;
        ld.param.u64 %rd0, [out]; mov.u32 %r0, %tid.x; {body}\n}}"
    )
}

pub struct Loaded {
    pub module: Arc<dyn Module>,
    pub memory: DeviceMemory,
}

pub fn try_load(ptx: &str) -> Result<Loaded, IsaError> {
    let mut memory = DeviceMemory::default();
    let mut next = OUT.0;
    let mut allocate = |size: u64, kind| {
        let start = DeviceAddr(next);
        next += size.next_multiple_of(4096) + 4096;
        memory
            .allocate(Allocation { start, size, kind })
            .map_err(|error| IsaError::Malformed(error.to_string()))
            .map(|()| start)
    };
    allocate(4 * OUT_WORDS as u64, AllocationKind::Global)?;
    let kind = |constant| if constant { AllocationKind::Constant } else { AllocationKind::Variable };
    let module =
        Ptx.load(ptx.as_bytes(), CodeAddr(1 << 32), &mut |it| allocate(it.size, kind(it.constant)))?;
    for (address, bytes) in module.initial_data() {
        memory.write(address, &bytes).unwrap();
    }
    Ok(Loaded { module, memory })
}

pub fn load(ptx: &str) -> Loaded {
    try_load(ptx).unwrap()
}

pub fn launch(kernel: &str, blocks: u32, threads: u32) -> Launch {
    let [grid, block] = [blocks, threads].map(|x| Dim3 { x, y: 1, z: 1 });
    Launch {
        kernel: kernel.into(),
        grid,
        block,
        dynamic_shared_bytes: 1024,
        arguments: OUT.0.to_le_bytes().into(),
        cluster: None,
        shuffle: None,
        schedule: Default::default(),
    }
}

impl Loaded {
    pub fn begin(&self, launch: &Launch) -> Box<dyn Execution> {
        self.module.clone().begin(launch, self.memory.clone()).unwrap()
    }

    pub fn finish(&self, launch: &Launch) -> Box<dyn Execution> {
        let mut execution = self.begin(launch);
        let stop = execution.run(&Goal::default());
        assert_eq!(stop, Stop::Finished, "at {:?}", execution.next_issue().map(|it| self.module.line(it.pc)));
        execution
    }
}

pub fn output(execution: &dyn Execution) -> Vec<u32> {
    let mut bytes = vec![0; 4 * OUT_WORDS];
    execution.memory().read(OUT, &mut bytes).unwrap();
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}
