//! Each case's kernel must give what the same file computes on the host, in every kind of build.

use std::process::Command;

use rewarp_api::isa::Launch;
use rewarp_schema::{DeviceAddr, Dim3};
use rewarp_testing::{build, python_packages, repository, run, tool};

use crate::support::{OUT, case, clang_ptx, kernel, launch, load, output, ptx};

fn agrees_with_the_host(name: &str, builds: &[String]) {
    let program = build(case(name), &["-arch=compute_80", "-code=compute_80", "-Xcompiler=-frounding-math"]);
    let host = run(&mut Command::new(program));
    let numbers: Vec<u32> =
        host.success().stderr.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let (shape, expected) = numbers.split_at(6);
    assert!(expected.iter().any(|&word| word != 0), "the case computes nothing");
    let mut launch = launch("run", 1, 1);
    [launch.grid, launch.block] = [0, 3].map(|at| Dim3 { x: shape[at], y: shape[at + 1], z: shape[at + 2] });
    let threads = (launch.grid.count() * launch.block.count()) as usize;
    for (build, ptx) in builds.iter().enumerate() {
        let execution = load(ptx).finish(&launch);
        let found = output(&*execution);
        let wrong = (0..expected.len()).filter(|&at| found[at] != expected[at]).map(|at| {
            format!(
                "result {} of thread {}: {:#x}, not {:#x}",
                at / threads,
                at % threads,
                found[at],
                expected[at]
            )
        });
        let wrong: Vec<_> = wrong.take(20).collect();
        assert!(wrong.is_empty(), "build {build} differs from the host:\n{}", wrong.join("\n"));
        assert_eq!(String::from_utf8_lossy(&execution.printed().stdout), host.stdout, "build {build}");
    }
}

macro_rules! cases {
    ($($name:ident: $clang:expr,)*) => {$(
        #[test]
        fn $name() {
            let nvcc = ["-G", "-lineinfo"].map(|flag| ptx(stringify!($name), &[flag, "--fmad=false"]));
            let clang = $clang.map(|flag| clang_ptx(stringify!($name), &[flag]));
            agrees_with_the_host(stringify!($name), &[&nvcc[..], &clang].concat());
        }
    )*};
}

cases! {
    integers: ["-O0", "-O2"],
    floats: ["-O2"],
    halves: ["-O2"],
    calls: ["-O0", "-O2"],
    printing: ["-O2"],
    collectives: ["-O0", "-O2"],
    waiting: ["-O2"],
    matrices: [],
    libraries: [],
}

/// Triton spreads operands over lanes and shared memory as hardware needs them, so a wrong layout gives a wrong product.
#[test]
fn tritons_products_agree_with_numpy() {
    let cases = tempfile::tempdir().unwrap();
    let cache = tempfile::tempdir().unwrap();
    let packages = std::env::join_paths(["numpy", "triton"].map(python_packages)).unwrap();
    let mut python = Command::new(tool("python3"));
    python.arg(repository("emulator/ptx/tests/cases/triton_products.py")).arg(cases.path());
    run(python.env("PYTHONPATH", packages).env("TRITON_HOME", cache.path())).success();
    let folders: Vec<_> = cases.path().read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    assert_eq!(folders.len(), 5);
    for folder in folders {
        let [ptx, a, b, c] = ["ptx", "a", "b", "c"].map(|name| std::fs::read(folder.join(name)).unwrap());
        let mut loaded = load(str::from_utf8(&ptx).unwrap());
        let buffers = [1 << 16, 2 << 16, 0].map(|at| OUT.0 + at);
        loaded.memory.write(DeviceAddr(buffers[0]), &a).unwrap();
        loaded.memory.write(DeviceAddr(buffers[1]), &b).unwrap();
        // Triton adds two scratch pointers, which this kernel does not use.
        let arguments = buffers.into_iter().chain([0, 0]).flat_map(u64::to_le_bytes).collect();
        let launch = Launch { arguments, dynamic_shared_bytes: 1 << 16, ..launch("product", 1, 128) };
        let found: Vec<_> = output(&*loaded.finish(&launch)).into_iter().flat_map(u32::to_le_bytes).collect();
        assert!(found.starts_with(&c), "{}", folder.display());
    }
}

/// Neither the compiler nor the processor may choose, or a trace would replay differently elsewhere.
#[test]
fn a_double_nan_is_the_first_among_the_operands_made_quiet() {
    let body = "mov.b64 %rd1, 0x7ff0000000000001; mov.b64 %rd2, 0xfff8000000000002;
        st.global.b64 [%rd0], %rd1; red.global.add.f64 [%rd0], %rd2;
        st.global.b64 [%rd0+8], %rd2; red.global.add.f64 [%rd0+8], %rd1;
        cvt.rzi.f64.f64 %rd3, %rd1; st.global.b64 [%rd0+16], %rd3; ret;";
    let found = output(&*load(&kernel(body)).finish(&launch("run", 1, 1)));
    assert_eq!(found[..6], [1, 0x7ff8_0000, 2, 0xfff8_0000, 1, 0x7ff8_0000]);
}

#[test]
fn builds_for_other_architectures_agree_too() {
    agrees_with_the_host("libraries", &[ptx("libraries", &["-arch=sm_90"])]);
    agrees_with_the_host(
        "halves",
        &["-arch=sm_75", "-arch=sm_90"].map(|flag| ptx("halves", &[flag, "--fmad=false"])),
    );
}
