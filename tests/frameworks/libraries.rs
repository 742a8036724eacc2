//! The libraries themselves, against numpy and the real cuRAND.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rewarp_testing::{Recording, build, conda_environment, library_headers, python_packages, rewarp, run};

use crate::{expect_clean, expect_findings, program};

fn record_script(name: &str, threads: &str) -> Recording {
    Recording::with(|record| {
        record.env("PYTHONPATH", python_packages("numpy")).env("RAYON_NUM_THREADS", threads);
        record.env("PYTHONDONTWRITEBYTECODE", "1").args(["--device", "soft", "python3"]).arg(program(name))
    })
}

/// It is recorded with one thread, and verified with all.
#[test]
fn cublas_agrees_with_numpy() {
    let recording = record_script("blas.py", "1");
    assert_eq!(recording.output.success().stdout, "ok\n");
    let report = recording.expect_exact_launches().run("check", &["--json"]).json();
    // It is for the calls that are meant to fail.
    let kinds: Vec<_> = report["findings"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert_eq!(kinds, ["api-error"], "{report}");
}

#[test]
fn cufft_cusolver_and_cusparse_agree_with_numpy() {
    expect_clean(&record_script("numerics.py", "3"));
}

#[test]
fn solvers_of_systems_agree_with_numpy() {
    let recording = record_script("systems.py", "3");
    assert_eq!(recording.output.success().stdout, "ok\n");
    let report = recording.expect_exact_launches().run("check", &["--json"]).json();
    // The singular systems have no solution.
    let is_expected = |it: &serde_json::Value| it["kind"] == "nan" && it.to_string().contains("csrlsv");
    assert!(report["findings"].as_array().unwrap().iter().all(is_expected), "{report:#}");
}

#[test]
fn a_library_that_is_answered_runs_no_constructor() {
    for (soname, expected) in [("libcusparse.so.12", ""), ("libown.so", "made\ndestroyed\n")] {
        let library =
            build(program("constructors.c"), &["-shared", "-fPIC", &format!("-Wl,-soname,{soname}")]);
        let recording = Recording::of("env", &[&format!("LD_PRELOAD={}", library.display()), "true"]);
        assert_eq!(recording.expect_same_replay().output.success().stdout, expected);
    }
}

#[test]
fn cudnn_agrees_with_numpy() {
    expect_clean(&record_script("layers.py", "3"));
}

pub fn build_with(source: &str, flags: &[String]) -> PathBuf {
    let flags: Vec<_> =
        library_headers().into_iter().chain(["-g".into()]).chain(flags.iter().cloned()).collect();
    build(program(source), &flags.iter().map(String::as_str).collect::<Vec<_>>())
}

/// The program finds the real library first, so it has to be redirected.
pub fn build_with_curand(source: &str) -> PathBuf {
    let folder = conda_environment("libraries").join("lib");
    let flags = [
        format!("-L{}", folder.display()),
        format!("-Xlinker=--disable-new-dtags,-rpath,{}", folder.display()),
        "-lcurand".into(),
    ];
    build_with(source, &flags)
}

#[test]
#[ignore = "in `scripts/test long`"]
fn all_of_curands_host_generators_run_as_they_do_natively() {
    let program = build_with_curand("host_generators.cu");
    let native = run(&mut Command::new(&program));
    let recording = Recording::of(&program, &[]);
    assert!(native.success().stdout.lines().count() > 9);
    assert_eq!(recording.expect_same_replay().output, native);
}

#[test]
fn curand_gives_the_real_sequences() {
    let program = build_with_curand("random.cu");
    let numbers = |text: &str| text.split_whitespace().map(|it| it.parse().unwrap()).collect::<Vec<f64>>();
    let expected = numbers(&run(&mut Command::new(&program)).success().stdout);
    for arguments in [&[][..], &["device"]] {
        let recording = Recording::of(&program, arguments);
        let found = numbers(&recording.output.success().stdout);
        assert!(found.len() == expected.len() && found.len() > 100);
        for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert!((found - expected).abs() < 1e-5, "number {index}: {found} for {expected}");
        }
        assert_eq!(recording.fidelities().is_empty(), arguments.is_empty());
    }
}

/// Linked with the stand-ins, as on a machine that has only the headers.
pub fn build_with_stand_ins(source: &str, extra: &[&str]) -> PathBuf {
    let search = Recording::of("printenv", &["LD_LIBRARY_PATH"]).output.stdout;
    let mut flags = vec![format!("-L{}", search.trim().split(':').next().unwrap())];
    let libraries =
        ["cublas.so.13", "cublasLt.so.13", "cudnn.so.9", "cufft.so.12", "cusolver.so.12", "cusparse.so.12"];
    flags.extend(libraries.map(|name| format!("-l:lib{name}")));
    flags.extend(extra.iter().map(|&flag| flag.into()));
    build_with(source, &flags)
}

pub fn together() -> PathBuf {
    build_with_stand_ins("together.cu", &[])
}

#[test]
fn a_call_must_stay_within_a_tensor() {
    let recording = Recording::of(build_with_stand_ins("pool.cu", &[]), &[]);
    recording.output.success();
    expect_findings(&recording, &program("pool.cu"), &["out-of-bounds"; 2]);
    // These are the launches of the graph.
    recording.run("check", &["--launch", "4"]).success();
    recording.run("check", &["--launch", "5"]).expect_status(1);
}

#[test]
fn a_pytorch_without_ptx_is_told_which_build_runs() {
    let program = build_with_stand_ins("pool.cu", &["-gencode=arch=compute_80,code=sm_80"]);
    let recording = Recording::with(|record| record.args(["--device", "soft"]).arg(&program));
    recording.output.expect_status(125).expect_stderr("use conda-forge's");
}

#[test]
fn a_program_uses_each_library_on_both_back_ends() {
    let program = together();
    let recording = Recording::with(|record| record.args(["--device", "soft"]).arg(&program));
    expect_clean(recording.expect_same_replay());
    Recording::on_double("libcuda.so.1", &program, &[], &[]).expect_ok();
}

#[test]
fn check_finds_mistakes_in_calls() {
    for kind in ["out-of-bounds", "uninitialized", "stream-race", "nan"] {
        expect_findings(&Recording::of(together(), &[kind]), &program("together.cu"), &[kind]);
    }
}

#[test]
fn an_unsupported_function_is_named_once() {
    let recording = Recording::of(together(), &["unsupported"]);
    let message = "cublasSrotmg is not supported, so the program gets CUBLAS_STATUS_NOT_SUPPORTED";
    assert_eq!(recording.output.success().stderr.matches(message).count(), 1, "{:?}", recording.output);
}

#[test]
fn the_debugger_lists_calls_and_stops_at_the_one_that_wrote() {
    let recording = Recording::of(together(), &[]);
    let source = fs::read_to_string(program("together.cu")).unwrap();
    let line = source.lines().position(|line| line.contains("expect(d, ")).unwrap() + 1;
    let mut replay = rewarp();
    replay.arg("replay").arg(&recording.trace).arg("--batch");
    for command in ["gpu launches", &format!("b together.cu:{line}"), "continue", "last d[1]"] {
        replay.args(["-e", command]);
    }
    let output = run(&mut replay);
    let (list, stop) = output.success().stdout.split_once("last d[1]").unwrap();
    assert!(
        list.contains("cublasSgemm(transa=CUBLAS_OP_N, transb=CUBLAS_OP_T, m=2, n=2, k=2, alpha=0x"),
        "{list}"
    );
    assert!(stop.contains("cublasLtMatmul"), "{stop}");
}

#[test]
fn origin_follows_a_nan_through_a_product() {
    let recording = Recording::of(together(), &["nan"]);
    let source = fs::read_to_string(program("together.cu")).unwrap();
    let line = source.lines().position(|line| line == "    cudaDeviceSynchronize();").unwrap() + 1;
    let mut replay = rewarp();
    replay.arg("replay").arg(&recording.trace).arg("--batch");
    for command in [&format!("b together.cu:{line}"), "continue", "origin fresh[2]"] {
        replay.args(["-e", command]);
    }
    let output = run(&mut replay);
    let (_, trail) = output.success().stdout.split_once("origin fresh[2]").unwrap();
    assert!(trail.contains("`cublasSgemm` makes the NaN from inf") && trail.contains("L0:0"), "{trail}");
    let row = trail.lines().find(|row| row.starts_with("L1:0")).unwrap();
    assert!(row.contains("computes it from an element") && !row.contains("thread("), "{trail}");
    assert!(trail.contains("In short: `cublasSscal` makes the infinity"), "{trail}");
}
