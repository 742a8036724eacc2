//! The vendor back end, against a test double of NVIDIA's driver.

use std::path::Path;

use rewarp_testing::{Recording, build};

use crate::program;

fn on_double(program: &Path, args: &[&str], env: &[(&str, &str)]) -> Recording {
    Recording::on_double("libcuda.so.1", program, args, env)
}

#[test]
fn programs_pass_and_re_execute_exactly() {
    for name in ["memory.cu", "streams.cu", "graphs.cu"] {
        on_double(&program(name, &[]), &[], &[]).expect_ok();
    }
}

#[test]
fn kernels_that_use_textures_run_on_the_software_device() {
    let recording = on_double(&program("textures.cu", &[]), &[], &[("FAKE_CUDA", "crash")]);
    recording.output.expect_stderr("the kernel sample uses textures");
    recording.expect_ok();
}

#[test]
fn a_different_result_is_reported() {
    let recording = on_double(&build("examples/dot.cu", &[]), &[], &[("FAKE_CUDA", "noise")]);
    assert_eq!(recording.fidelities(), ["differs"]);
    assert!(recording.run("verify", &[]).expect_status(1).stdout.contains("recorded 0x00000001"));
}

#[test]
fn machine_code_gives_its_boundaries() {
    let machine_code = ["-gencode=arch=compute_90,code=sm_90"];
    let ptx = build("examples/dot.cu", &["-ptx"]);
    let recording =
        on_double(&build("examples/dot.cu", &machine_code), &[], &[("FAKE_CUDA_PTX", ptx.to_str().unwrap())]);
    recording.output.success();
    assert_eq!(recording.expect_same_replay().fidelities(), ["boundary-only"]);
}

#[test]
fn a_fault_is_found_again_and_a_reset_recovers() {
    let recording = on_double(&program("fault.cu", &["-lineinfo"]), &["assert"], &[]);
    assert_eq!(
        recording.output.expect_status(3).stdout,
        "before\ndevice 7\nafter\ndevice-side assert triggered\n"
    );
    assert_eq!(recording.expect_same_replay().fidelities(), ["exact"; 2]);
}

#[test]
fn a_crash_of_the_driver_is_a_device_fault() {
    let recording = on_double(&build("examples/dot.cu", &[]), &[], &[("FAKE_CUDA", "crash")]);
    recording
        .output
        .expect_status(1)
        .expect_stderr("the driver crashed")
        .expect_stderr("unspecified launch failure");
    recording.expect_same_replay();
}
