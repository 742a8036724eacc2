//! The vendor back end, against a test double and against Debian's library, which finds no device here.

use std::path::PathBuf;

use rewarp_testing::{Hip, Recording, build_as_hip};

const SONAME: &str = "libamdhip64.so.7";

fn dot() -> PathBuf {
    build_as_hip("examples/dot.cu", Hip::Five, &["-g", "-O0"])
}

#[test]
fn programs_pass_and_re_execute_exactly() {
    for name in ["memory", "graphs"] {
        let program = build_as_hip(format!("tests/cuda/programs/{name}.cu"), Hip::Seven, &["-O1"]);
        Recording::on_double(SONAME, &program, &[], &[]).expect_ok();
    }
}

#[test]
fn a_kernel_with_textures_runs_on_the_software_device() {
    let program = build_as_hip("tests/cuda/programs/hip_textures.hip", Hip::Six, &["-O0"]);
    let recording = Recording::on_double(SONAME, &program, &[], &[]);
    recording.expect_ok();
    recording.output.expect_stderr("the kernel sample uses textures");
}

#[test]
fn a_different_result_is_reported_and_a_crash_is_a_fault() {
    assert_eq!(
        Recording::on_double(SONAME, &dot(), &[], &[("FAKE_CUDA", "noise")]).fidelities(),
        ["differs"]
    );
    let crashed = Recording::on_double(SONAME, &dot(), &[], &[("FAKE_CUDA", "crash")]);
    crashed.expect_same_replay().output.expect_stderr("the driver crashed");
}

#[test]
fn the_real_library_is_asked_for_a_device() {
    let with = |device| {
        Recording::with(|record| {
            record.env("HIP_VISIBLE_DEVICES", "-1").args(["--device", device, "--"]).arg(dot())
        })
    };
    with("vendor").output.expect_status(125).expect_stderr("found no AMD GPU (hipGetDeviceCount failed");
    with("auto").output.success().expect_stderr("HIP kernels run on the software device");
}
