//! Times the software device beside PoCL, on the OpenCL kernels of `kernels.c`.
//!
//! `cargo bench -p rewarp-ptx [-- SCALE]`, after `scripts/setup bench`.

use std::process::Command;
use std::time::Instant;

use rewarp_api::isa::{Goal, Isa, Launch, Stop};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_schema::{CodeAddr, DeviceAddr, Dim3};
use rewarp_testing::{build, repository, run, tool};

const PROGRAM: &str = "plugins/ptx/benches/kernels.c";
const ROUNDS: usize = 5;
const GROUP: u32 = 256;

fn ptx() -> String {
    let program = std::fs::read_to_string(repository(PROGRAM)).unwrap();
    let literals = program.lines().filter_map(|line| line.strip_prefix("    \"")?.split_once("\\n\""));
    let source = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&source, literals.map(|(line, _)| line).collect::<Vec<_>>().join("\n")).unwrap();
    let flags = "-x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -march=sm_75 -Xclang -target-feature -Xclang +ptx78 \
        -Xclang -mlink-builtin-bitcode -Xclang /usr/lib/clc/nvptx64--nvidiacl.bc -O2 -S -o- -Dget_global_id(d)=(get_group_id(d)*get_local_size(d)+get_local_id(d))";
    run(Command::new(tool("clang-22")).args(flags.split_whitespace()).arg(source.path()))
        .success()
        .stdout
        .clone()
}

fn main() {
    let scale: u32 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(256);
    let (count, buffers) = (16384 * scale, [0x2000_0000_0000, 0x2001_0000_0000].map(DeviceAddr));
    let module =
        rewarp_ptx::Ptx.load(ptx().as_bytes(), CodeAddr(1 << 32), &mut |_| Ok(DeviceAddr(0))).unwrap();
    let mut memory = DeviceMemory::default();
    for start in buffers {
        memory
            .allocate(Allocation { start, size: 4 * u64::from(count), kind: AllocationKind::Global })
            .unwrap();
    }
    let input: Vec<_> =
        (0..u64::from(count)).flat_map(|at| ((at * 7919 % 61) as f32).to_le_bytes()).collect();
    memory.write(buffers[0], &input).unwrap();

    let baseline = build(PROGRAM, &["-O2", "-lOpenCL"]);
    let mut best: Vec<(String, f64, f64, u64)> = Vec::new();
    for _ in 0..ROUNDS {
        let times = run(Command::new(&baseline).arg(scale.to_string())).success().stdout.clone();
        for (index, (kernel, seconds)) in times.lines().filter_map(|line| line.split_once(' ')).enumerate() {
            let [grid, block] = [count / GROUP, GROUP].map(|x| Dim3 { x, y: 1, z: 1 });
            let arguments = buffers.iter().flat_map(|address| address.0.to_le_bytes()).collect();
            let launch = Launch { kernel: kernel.into(), grid, block, dynamic_shared_bytes: 0, arguments };
            let start = Instant::now();
            let mut execution = module.clone().begin(&launch, memory.clone()).unwrap();
            assert_eq!(execution.run(&Goal::default()), Stop::Finished);
            let (ours, theirs) = (start.elapsed().as_secs_f64(), seconds.parse().unwrap());
            match best.get_mut(index) {
                Some(row) => (row.1, row.2) = (row.1.min(ours), row.2.min(theirs)),
                None => best.push((kernel.into(), ours, theirs, execution.step().0)),
            }
        }
    }
    println!("{:10} {:>10} {:>10} {:>7} {:>12}", "kernel", "rewarp ms", "PoCL ms", "ratio", "ns per step");
    for (kernel, ours, theirs, steps) in &best {
        println!(
            "{kernel:10} {:10.1} {:10.1} {:7.1} {:12.1}",
            ours * 1e3,
            theirs * 1e3,
            ours / theirs,
            ours * 1e9 / *steps as f64
        );
    }
    let mean = best.iter().map(|row| (row.1 / row.2).ln()).sum::<f64>() / best.len() as f64;
    println!("geometric mean of the ratios: {:.1}", mean.exp());
}
