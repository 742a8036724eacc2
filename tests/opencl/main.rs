//! Records OpenCL programs on PoCL and on the software device, and compares them with PoCL alone.

mod beside;
mod recompute;

use std::path::{Path, PathBuf};
use std::process::Command;

use rewarp_testing::{Recording, build, python_packages, repository, run, tool};

const BACKENDS: [&str; 2] = ["vendor", "soft"];

fn program(name: &str) -> PathBuf {
    build(Path::new("tests/opencl/programs").join(name), &["-O1", "-lOpenCL"])
}

fn record(backend: &str, program: &Path, args: &[&str]) -> Recording {
    Recording::with(|record| {
        if backend == "soft" {
            record.env("OCL_ICD_VENDORS", "/nonexistent");
        }
        record
            .env("PYTHONPATH", python_packages("clients"))
            .args(["--device", backend, "--"])
            .arg(program)
            .args(args)
    })
}

/// What LLDB prints for these commands.
fn debug(recording: &Recording, commands: &[&str]) -> String {
    let arguments: Vec<_> =
        ["--batch"].into_iter().chain(commands.iter().flat_map(|it| ["-e", it])).collect();
    recording.run("replay", &arguments).success().stdout.clone()
}

fn expect_as_on_pocl(name: &str) {
    let program = program(name);
    let native = run(&mut Command::new(&program));
    for backend in BACKENDS {
        let recording = record(backend, &program, &[]);
        assert_eq!(recording.output.success().stdout, native.success().stdout, "{backend}");
        recording.expect_same_replay().expect_exact_launches();
    }
}

#[test]
fn buffers_programs_events_and_shared_memory() {
    expect_as_on_pocl("api.c");
}

#[test]
fn check_finds_each_fault_and_none_in_its_fix() {
    for (kernel, kind) in [
        ("overrun", "out-of-bounds"),
        ("missing_barrier", "shared-race"),
        ("lost_update", "global-race"),
        ("uncleared", "uninitialized"),
        ("overflow", "nan"),
        ("two_queues", "stream-race"),
        ("neighbour", "out-of-bounds"),
        ("local_neighbour", "out-of-bounds"),
        ("negative_log", "nan"),
        ("sub_buffer", "out-of-bounds"),
        ("early_read", "host-race"),
        ("out_of_order", "stream-race"),
        ("unawaited_copy", "shared-race"),
        ("barrier_for_wait", "shared-race"),
        ("early_reuse", "shared-race"),
        ("half_overflow", "nan"),
        ("lockstep", "shared-race"),
        ("swapped_sum", "nondeterministic"),
        ("leak", "leak"),
    ] {
        let also = if kind == "leak" { "--also=leak" } else { "--also=nondeterministic" };
        for (option, expected) in [("-DFIXED=0", &[kind][..]), ("-DFIXED=1", &[])] {
            let report =
                record("soft", &program("bugs.c"), &[kernel, option]).run("check", &["--json", also]).json();
            let kinds: Vec<_> = report["findings"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
            assert!(kinds == expected && report["checked"] == 1, "{kernel} {option}: {report:#}");
        }
    }
}

#[test]
fn another_devices_rounding_is_no_difference() {
    let recording = record("vendor", &program("rounding.c"), &[]);
    let report = recording.run("verify", &[]);
    assert!(report.success().stdout.contains("rounded: read as f32"), "{report:?}");
}

#[test]
fn delayed_work_that_nothing_waits_for_is_checked() {
    let recording = Recording::with(|it| {
        it.args(["--device", "soft", "--chaos=1"]).arg(program("rounding.c")).arg("overrun")
    });
    let report = recording.expect_same_replay().run("check", &[]);
    assert!(report.expect_status(1).stdout.contains("out-of-bounds"), "{report:?}");
}

#[test]
fn local_arguments_lie_apart_from_local_variables() {
    expect_as_on_pocl("locals.c");
    let recording = record("soft", &program("locals.c"), &[]);
    recording.run("check", &[]).success();
    let commands = ["gpu launch 0", "b program-1.cl:7", "continue", "p first[3]", "p second[2]", "p *inner"];
    let session = debug(&recording, &commands);
    assert!(["int) 1003\n", "long) 14\n", "int) 4\n"].iter().all(|it| session.contains(it)), "{session}");
    let listed = "first=<local memory + 0x0>, second=<local memory + 0x800>, factor=7)";
    assert!(session.contains(listed) && session.contains("factor=<unavailable>"), "{session}");
}

#[test]
fn a_vendors_binary_runs_on_that_vendor_only() {
    let program = program("locals.c");
    let binary = tempfile::NamedTempFile::new().unwrap();
    let native = run(Command::new(&program).arg("save").arg(binary.path()));
    let [vendor, soft] = BACKENDS.map(|it| record(it, &program, &["load", binary.path().to_str().unwrap()]));
    assert_eq!(vendor.output.success().expect_stderr("cannot be stepped").stdout, native.success().stdout);
    assert_eq!(vendor.expect_same_replay().fidelities(), ["boundary-only"]);
    soft.output.expect_status(1).expect_stderr("use --device vendor");
}

#[test]
fn a_shuffled_schedule_is_kept_in_the_trace() {
    let tickets = |seed: &str| {
        let recording = Recording::with(|it| it.args(["--device", "soft", seed]).arg(program("tickets.c")));
        recording.expect_same_replay().expect_exact_launches().output.success().stdout.clone()
    };
    let [first, again, other] = ["--chaos=1", "--chaos=1", "--chaos=2"].map(tickets);
    assert!(first == again && first != other, "{first}{other}");
}

#[test]
fn built_in_functions_that_libclc_lacks() {
    expect_as_on_pocl("builtins.c");
}

#[test]
fn a_result_does_not_depend_on_the_length_of_its_launch() {
    let recording = record("soft", &program("overflow.c"), &[]);
    assert_eq!(recording.expect_exact_launches().output.success().stdout, "wrapped: 48\n".repeat(2));
}

#[test]
fn images() {
    expect_as_on_pocl("images.c");
}

#[test]
fn mistakes_get_pocls_error_codes() {
    expect_as_on_pocl("mistakes.c");
}

#[test]
fn the_benchmark_re_executes_exactly() {
    for backend in BACKENDS {
        let recording = record(backend, &program("kernels.c"), &[]);
        recording.output.success();
        recording.expect_exact_launches();
    }
}

#[test]
fn a_kernel_that_crashes_pocl_is_a_device_fault() {
    for (backend, message) in
        BACKENDS.into_iter().zip(["the driver crashed", "thread(5,0,0) at /opencl/program-1.cl:3"])
    {
        let recording = record(backend, &program("crash.c"), &[]);
        assert_eq!(recording.output.success().expect_stderr(message).stdout, "-5\n");
        recording.expect_same_replay().expect_exact_launches();
    }
}

#[test]
fn without_clang_launches_are_boundary_only() {
    let without = |backend| {
        Recording::with(|it| {
            it.env("REWARP_CLANG", "/nonexistent").args(["--device", backend]).arg(program("images.c"))
        })
    };
    let recording = without("vendor");
    recording.output.success().expect_stderr("apt-get install clang-22");
    assert_eq!(recording.fidelities(), ["boundary-only"]);
    without("soft").output.expect_status(125).expect_stderr("apt-get install clang-22");
}

#[test]
fn clblast_passes_its_own_test() {
    let recording = record("vendor", &tool("clblast_test_xaxpy"), &["-q"]);
    recording.output.success();
    recording.expect_same_replay().expect_exact_launches();

    let commands =
        ["breakpoint set -r ^Xaxpy$", "continue", "next", "next", "reverse-next", "reverse-next", "p n"];
    let session = debug(&recording, &commands);
    let frames = session.lines().filter(|line| line.contains("frame #0") && line.contains("`Xaxpy("));
    let lines: Vec<_> = frames.filter_map(|line| line.split_once(".cl:")?.1.split(':').next()).collect();
    assert!(matches!(lines[..], [a, b, _, d, e] if a != b && (a, b) == (e, d)), "{session}");
    assert!(session.contains("int) 7\n"), "{session}");
}

/// Here and for clpeak, the only replay is the one that `verify` makes, since each takes long.
#[test]
#[ignore = "in `scripts/test long`"]
fn clblast_multiplies_matrices_by_vectors() {
    let recording = record("vendor", &tool("clblast_test_xgemv"), &["-q"]);
    recording.output.success();
    recording.expect_exact_launches();
}

#[test]
#[ignore = "in `scripts/test long`"]
fn clpeak_launches_a_kernel_twenty_thousand_times() {
    let recording = record("vendor", &tool("clpeak"), &["--kernel-latency"]);
    assert!(recording.output.success().stdout.contains("Kernel launch latency"));
    recording.expect_exact_launches();
}

#[test]
fn pyopencl_agrees_with_numpy() {
    let script = repository("tests/opencl/programs/arrays.py");
    let recording = record("vendor", &tool("python3"), &[script.to_str().unwrap()]);
    assert_eq!(recording.output.success().stdout, "ok\n");
    recording.expect_same_replay().expect_exact_launches();
}
