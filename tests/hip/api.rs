//! The runtime API, on the software device.

use rewarp_testing::{Hip, Recording, build, build_as_hip, python_packages, repository};

use crate::record;

#[test]
fn the_dot_product_records_with_each_release_and_version_of_code_object() {
    for release in [Hip::Five, Hip::Six, Hip::Seven, Hip::Rdna] {
        let recording = record(&build_as_hip("examples/dot.cu", release, &["-g", "-O0"]), &[]);
        recording.output.success();
        assert_eq!(recording.expect_same_replay().fidelities(), ["exact"], "{release:?}");
        assert_eq!(recording.run("info", &["--json"]).json()["launches"][0]["kernel"], "dot");
    }
}

#[test]
fn cuda_programs_pass_unchanged() {
    for name in ["memory", "streams", "graphs", "waiting"] {
        let program = build_as_hip(format!("tests/cuda/programs/{name}.cu"), Hip::Seven, &["-O1"]);
        record(&program, &[]).expect_ok();
    }
}

#[test]
fn calls_that_only_hip_has() {
    for release in [Hip::Five, Hip::Seven] {
        let module =
            build_as_hip("tests/cuda/programs/hip_module.hip", release, &["-O1", "--cuda-device-only", "-c"]);
        let program = build_as_hip("tests/cuda/programs/hip_only.hip", release, &["-O1"]);
        record(&program, &[module.to_str().unwrap()]).expect_ok();
    }
}

#[test]
fn textures_and_surfaces() {
    for (release, level) in [(Hip::Five, "-O1"), (Hip::Six, "-O0"), (Hip::Rdna, "-O2")] {
        let recording = record(&build_as_hip("tests/cuda/programs/hip_textures.hip", release, &[level]), &[]);
        recording.expect_ok();
        recording.run("check", &[]).success();
    }
}

#[test]
fn amds_compiler_builds_kernels_while_the_program_runs() {
    let flags = ["-D__HIP_PLATFORM_AMD__", "-Wl,--no-as-needed", "-lamdhip64"];
    record(&build("tests/cuda/programs/hiprtc.cc", &flags), &[]).expect_ok();
}

#[test]
fn tritons_matrix_products_agree_with_numpy() {
    let packages = ["numpy", "triton"].map(python_packages);
    let cache = tempfile::tempdir().unwrap();
    Recording::with(|record| {
        record.env("PYTHONPATH", std::env::join_paths(&packages).unwrap()).env("TRITON_HOME", cache.path());
        record.args(["--device", "soft", "python3"]).arg(repository("tests/cuda/programs/triton_matmul.py"))
    })
    .output
    .success();
}

#[test]
fn a_program_for_other_architectures_is_told_what_to_add() {
    let flags = ["--no-offload-arch=gfx90a", "--offload-arch=gfx1030", "--offload-arch=gfx906:xnack-"];
    let recording = record(&build_as_hip("examples/dot.cu", Hip::Five, &flags), &[]);
    recording
        .output
        .expect_status(125)
        .expect_stderr("gfx1030, gfx906")
        .expect_stderr("--offload-arch=gfx90a");
    recording.expect_same_replay();
}
