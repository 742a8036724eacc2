//! Times the software device beside PoCL, on the OpenCL kernels of `kernels.c`.
//!
//! The arguments are `[SCALE [cpu] [check] [unoptimised] [KERNEL...]]`. With `cpu`, both sides give the CPU time of all
//! their threads, which a busy machine disturbs less. It needs `scripts/setup bench`.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

use nix::libc;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rewarp_api::check::{Knowledge, Request};
use rewarp_api::isa::{Goal, Isa, Launch, Stop};
use rewarp_api::{Allocation, AllocationKind, DeviceMemory};
use rewarp_schema::{CodeAddr, DeviceAddr, Dim3, LaunchIndex};
use rewarp_testing::{build, repository, run, tool};

const PROGRAM: &str = "tests/opencl/programs/kernels.c";
const ROUNDS: usize = 3;
const GROUP: u32 = 256;

fn has_argument(word: &str) -> bool {
    std::env::args().any(|argument| argument == word)
}

/// Has clang compile the kernels with `flags` for the target, and then with `last` to make the module.
pub fn compile(flags: &str, last: &[&str]) -> Vec<u8> {
    let program = std::fs::read_to_string(repository(PROGRAM)).unwrap();
    let literals = program.lines().filter_map(|line| line.strip_prefix("    \"")?.split_once("\\n\""));
    let [source, output] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap().into_temp_path());
    std::fs::write(&source, literals.map(|(line, _)| line).collect::<Vec<_>>().join("\n")).unwrap();
    let common =
        "-x cl -cl-std=CL1.2 -w -Dget_global_id(d)=(get_group_id(d)*get_local_size(d)+get_local_id(d))";
    let compile = |more: &[&str]| {
        let mut clang = Command::new(tool("clang-22"));
        clang.arg(if has_argument("unoptimised") { "-O0" } else { "-O2" });
        clang.args(common.split_whitespace()).args(flags.split_whitespace()).args(more);
        run(clang.arg(&source).arg("-o").arg(&output)).success();
        std::fs::read(&output).unwrap()
    };
    // Clang makes each kernel a stub around its body, which the OpenCL plugin also undoes.
    let module = String::from_utf8(compile(&["-S", "-emit-llvm"])).unwrap();
    std::fs::write(&source, module.replace(" optnone", "").replace("noinline", "alwaysinline")).unwrap();
    compile(&[last, &["-x", "ir"]].concat())
}

/// Of all threads.
fn cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

/// As `rewarp` does, keeps freed memory for the next launch. PoCL too is timed on memory that it has used before.
#[allow(unsafe_code)]
fn keep_freed_memory() {
    for (parameter, bytes) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20)] {
        // SAFETY: the call only sets a number.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}

pub fn time(isa: &dyn Isa, code: &[u8]) {
    keep_freed_memory();
    let scale: u32 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(256);
    let count = 16384 * scale;
    let buffers = [0x2000_0000_0000, 0x2001_0000_0000].map(DeviceAddr);
    let module = isa.load(code, CodeAddr(1 << 32), &mut |_| Ok(DeviceAddr(0))).unwrap();
    let mut memory = DeviceMemory::default();
    for start in buffers {
        memory
            .allocate(Allocation { start, size: 4 * u64::from(count), kind: AllocationKind::Global })
            .unwrap();
    }
    let input: Vec<_> =
        (0..u64::from(count)).flat_map(|at| ((at * 7919 % 61) as f32).to_le_bytes()).collect();
    memory.write(buffers[0], &input).unwrap();

    let counts_cpu = has_argument("cpu");
    let clock = format!("-include{}", repository("emulator/ptx/benches/timing/cpu_clock.h").display());
    let baseline = build(PROGRAM, &["-O2", "-lOpenCL", &clock][..2 + usize::from(counts_cpu)]);
    let checks = has_argument("check");
    // For each kernel: its steps, the best times of PoCL and of a plain run, and the best CPU times, plain and checked.
    let mut rows = BTreeMap::<String, (u64, [f64; 4])>::new();
    for _ in 0..ROUNDS {
        let times = run(Command::new(&baseline).arg(scale.to_string())).success().stdout.clone();
        let all = times.lines().filter_map(|line| line.split_once(' '));
        let is_named = |(kernel, _): &(&str, &str)| has_argument(kernel);
        let any_is_named = all.clone().any(|it| is_named(&it));
        for (kernel, seconds) in all.filter(|it| !any_is_named || is_named(it)) {
            let [grid, block] = [count / GROUP, GROUP].map(|x| Dim3 { x, y: 1, z: 1 });
            let arguments = buffers.iter().flat_map(|address| address.0.to_le_bytes()).collect();
            let launch = Launch {
                kernel: kernel.into(),
                grid,
                block,
                dynamic_shared_bytes: 0,
                arguments,
                cluster: None,
                shuffle: None,
                schedule: Default::default(),
            };
            let (steps, best) = rows.entry(kernel.into()).or_insert((0, [f64::MAX; 4]));
            let start = Instant::now();
            let before = cpu_seconds();
            let mut execution = module.clone().begin(&launch, memory.clone()).unwrap();
            assert_eq!(execution.run(&Goal::default()), Stop::Finished);
            let elapsed = start.elapsed().as_secs_f64();
            let between = cpu_seconds();
            let plain = if counts_cpu { between - before } else { elapsed };
            *steps = execution.step().0;
            if checks {
                let mut known = Knowledge::default();
                known.written.insert(0..u64::MAX);
                let request = Request::new(LaunchIndex(0), &mut known);
                assert!(module.clone().check(&launch, memory.clone(), request).unwrap().mistakes.is_empty());
            }
            let times = [seconds.parse().unwrap(), plain, between - before, cpu_seconds() - between];
            best.iter_mut().zip(times).for_each(|(best, time)| *best = best.min(time));
        }
    }
    println!(
        "kernel        PoCL ms  rewarp ms  over PoCL     CPU ms    ns/step{}",
        if checks { "  check over plain" } else { "" }
    );
    for (kernel, (steps, [pocl, plain, cpu, checked])) in &rows {
        let cells =
            [pocl * 1e3, plain * 1e3, plain / pocl, cpu * 1e3, cpu * 1e9 / *steps as f64, checked / cpu];
        println!(
            "{kernel:10}{}",
            cells.map(|cell| format!("{cell:11.1}"))[..5 + usize::from(checks)].concat()
        );
    }
    let mean = |at: usize| {
        (rows.values().map(|(_, it)| (it[at + 1] / it[at]).ln()).sum::<f64>() / rows.len() as f64).exp()
    };
    println!("geometric mean: {:.1} times PoCL", mean(0));
    if checks {
        println!("geometric mean: check takes {:.1} times the CPU time of a plain run", mean(2));
    }
}
