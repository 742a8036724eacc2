//! Every form of the arithmetic, warp and atomic instructions that `ptxas` accepts, against the answers in `../oracle`.

use std::collections::HashMap;
use std::fmt::Write;
use std::process::Command;

use rewarp_testing::{cuda_home, python_packages, repository, run, tool};

use crate::support::{Loaded, OUT, launch, load};

const THREADS: u32 = 256;
const BYTES: usize = 16 * THREADS as usize;
/// After so many, a kernel has been compiled.
const LAUNCHES_TO_COMPILE: usize = 70;

/// The instructions that need a whole warp.
const EXCHANGES: [&str; 5] = ["shfl", "vote", "match", "redux", "movmatrix"];

fn results_of(loaded: &Loaded, kernel: &str, blocks: u32, threads: u32) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    loaded.finish(&launch(kernel, blocks, threads)).memory().read(OUT, &mut bytes).unwrap();
    bytes
}

/// The forms whose results differ. Each line of both texts is a kernel's name and its buffer. The manual does not fix
/// the last bits of an approximation, so those forms are left out.
fn differing_forms<'a>(ours: &str, theirs: &'a str) -> Vec<&'a str> {
    let ours: HashMap<_, _> = ours.lines().filter_map(|line| line.split_once(' ')).collect();
    let mut differing = Vec::new();
    for (name, buffer) in theirs.lines().filter_map(|line| line.split_once(' ')) {
        let is_approximate = name.contains("approx") || name.contains("full");
        if !is_approximate && ours.get(name).is_some_and(|&own| own != buffer) {
            differing.push(name);
        }
    }
    differing
}

/// Compares with what `scripts/check-gpu` has brought back from real GPUs.
fn expect_as_on_hardware(results: &str) {
    for file in std::fs::read_dir(repository("traces")).unwrap().map(|entry| entry.unwrap().path()) {
        if file.to_string_lossy().ends_with("-instructions.txt.xz") {
            let theirs = run(Command::new(tool("xz")).arg("-dc").arg(&file));
            assert_eq!(differing_forms(results, &theirs.success().stdout), [""; 0], "{file:?}");
        }
    }
}

#[test]
fn a_gpus_results_must_agree_unless_they_are_approximate() {
    let ours = "add_f32 00\nmul_f32 01\nex2_approx_f32 02\n";
    assert_eq!(differing_forms(ours, "mul_f32 11\nex2_approx_f32 12\nadd_f32 00\n"), ["mul_f32"]);
}

#[test]
fn every_form_gives_what_mpfr_llvm_and_the_manual_give() {
    let mut generator = Command::new(repository("scripts/instruction_kernels.py"));
    let module = run(generator.arg(cuda_home().join("bin/ptxas")).arg("sm_90"));
    let loaded = load(&module.success().stdout);
    // One NaN takes its whole warp off the quick path, so each thread also runs in a block of its own.
    let apart = load(&module.stdout.replace("%tid.x", "%ctaid.x"));
    let mut results = String::new();
    for kernel in loaded.module.kernels() {
        let bytes = results_of(&loaded, &kernel.name, 1, THREADS);
        if !EXCHANGES.iter().any(|name| kernel.name.starts_with(name)) {
            assert!(
                bytes == results_of(&apart, &kernel.name, THREADS, 1),
                "{} depends on other lanes",
                kernel.name
            );
        }
        for _ in 0..LAUNCHES_TO_COMPILE {
            assert!(
                bytes == results_of(&loaded, &kernel.name, 1, THREADS),
                "{} differs once compiled",
                kernel.name
            );
        }
        write!(results, "{} ", kernel.name).unwrap();
        bytes.iter().for_each(|byte| write!(results, "{byte:02x}").unwrap());
        results.push('\n');
    }
    expect_as_on_hardware(&results);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, results).unwrap();

    let mut python = Command::new(tool("python3"));
    python.env("PYTHONPATH", std::env::join_paths([repository("scripts"), python_packages("mpfr")]).unwrap());
    python
        .arg("-B")
        .arg(repository("emulator/ptx/tests/oracle/compare.py"))
        .arg(file.path())
        .arg(tool("opt-22"));
    let report = run(&mut python).success().stdout.clone();
    println!("{report}");
    let judged = |oracle: &str| -> usize {
        report.lines().find_map(|line| line.strip_prefix(oracle)?.strip_prefix(": ")?.parse().ok()).unwrap()
    };
    assert_eq!(judged("MPFR") + judged("the manual"), loaded.module.kernels().len());
    assert!(judged("MPFR") > 1000 && judged("LLVM") > 100, "{report}");
}
