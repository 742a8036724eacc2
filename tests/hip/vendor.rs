//! The vendor back end, against a test double and against Debian's library, which finds no device here.

use std::path::PathBuf;

use rewarp_testing::{Hip, Recording, build_as_hip, tool};

const SONAME: &str = "libamdhip64.so.7";

fn dot() -> PathBuf {
    build_as_hip("examples/dot.cu", Hip::Five, &["-g", "-O0"])
}

/// The programs of releases 5 and 6 are built for this.
const OLDER_GPU: (&str, &str) = ("FAKE_ROCM_GPU", "gfx90a");

fn case(name: &str, env: &[(&str, &str)]) -> Recording {
    let program = build_as_hip("tests/cuda/programs/gpu.cu", Hip::Seven, &["-O1"]);
    Recording::on_double(SONAME, &program, &[name, "HIP_VISIBLE_DEVICES"], env)
}

#[test]
fn each_release_gives_memory() {
    for release in ["600", "602", "700", "714"] {
        for name in ["plain", "reuse", "host_memory", "registered"] {
            case(name, &[("FAKE_ROCM", release), ("FAKE_CUDA_BYTES", "83886080")]).expect_ok();
        }
    }
    case("plain", &[("FAKE_CUDA", "ignore-hints")]).expect_ok();
    case("registered", &[("FAKE_CUDA", "shift-host")]).expect_ok();
}

#[test]
fn a_managed_variable_is_the_programs_own() {
    case("managed_variable", &[]).expect_ok();
}

#[test]
fn occupancy_is_the_drivers_in_a_release_whose_attributes_would_give_none() {
    case("occupancy", &[("FAKE_ROCM", "602")]).expect_ok();
}

#[test]
fn the_programs_own_variables_choose_the_gpus() {
    case("visible", &[("FAKE_CUDA_GPUS", "4")]).expect_ok();
}

#[test]
fn a_fault_is_an_error_whether_or_not_the_runtime_aborts() {
    for release in ["602", "700"] {
        let recording = case("sticky", &[("FAKE_ROCM", release)]);
        assert_eq!(recording.output.success().stdout, "error 719, and 719 after a reset\nok\n");
    }
}

#[test]
fn mappings_and_values_work_on_both_back_ends() {
    for name in ["mappings", "values"] {
        let program = build_as_hip(format!("tests/cuda/programs/{name}.cu"), Hip::Seven, &["-O1"]);
        crate::record(&program, &[]).expect_ok();
        assert_eq!(Recording::on_double(SONAME, &program, &[], &[]).output.success().stdout, "ok\n");
    }
}

#[test]
fn amds_tools_run_outside_the_recording() {
    for tool in [tool("rocminfo"), tool("amdgpu-arch-22")] {
        let recording = Recording::with(|record| record.args(["--device", "soft", "--"]).arg(&tool));
        assert!(!recording.output.stderr.contains("rewarp: "), "{:?}", recording.output);
        recording.expect_same_replay();
    }
}

#[test]
fn programs_pass_and_re_execute_exactly() {
    for name in ["memory", "streams", "graphs"] {
        let program = build_as_hip(format!("tests/cuda/programs/{name}.cu"), Hip::Seven, &["-O1"]);
        Recording::on_double(SONAME, &program, &[], &[]).expect_ok();
    }
}

#[test]
fn a_kernel_with_textures_runs_on_the_software_device() {
    let program = build_as_hip("tests/cuda/programs/hip_textures.hip", Hip::Six, &["-O0"]);
    let recording = Recording::on_double(SONAME, &program, &[], &[OLDER_GPU]);
    recording.expect_ok();
    recording.output.expect_stderr("the kernel sample uses textures");
}

#[test]
fn a_different_result_is_reported_and_a_crash_is_a_fault() {
    assert_eq!(
        Recording::on_double(SONAME, &dot(), &[], &[OLDER_GPU, ("FAKE_CUDA", "noise")]).fidelities(),
        ["differs"]
    );
    let crashed = Recording::on_double(SONAME, &dot(), &[], &[OLDER_GPU, ("FAKE_CUDA", "crash")]);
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
