//! Libraries' kernels for the H100 and its neighbours, which must compute rightly and give no finding.

use std::path::PathBuf;

use rewarp_testing::python_packages;

use crate::clients::expect_script_ok;
use crate::{program, record};

fn with_cutlass(name: &str, architecture: &str) -> PathBuf {
    let source = python_packages("cutlass").join("cutlass_library/source");
    let includes = ["include", "tools/util/include"].map(|it| format!("-I{}", source.join(it).display()));
    let code = format!("-gencode=arch=compute_{architecture},code=compute_{architecture}");
    program(
        name,
        &[
            "-std=c++17",
            "-O1",
            "-lineinfo",
            "-DNDEBUG",
            "--expt-relaxed-constexpr",
            &code,
            &includes[0],
            &includes[1],
        ],
    )
}

#[test]
fn cutlass_multiplies_in_clusters_with_tensor_copies() {
    let product = with_cutlass("cutlass_product.cu", "90a");
    for options in [&[][..], &["--chaos=1"]] {
        let recording = record(&product, options, &[]);
        recording.expect_ok();
        recording.run("check", &[]).success();
    }
}

#[test]
#[ignore = "in `scripts/test long`"]
fn cutlass_multiplies_sparse_matrices() {
    let recording = record(&with_cutlass("cutlass_sparse.cu", "80"), &[], &[]);
    recording.expect_ok();
    recording.run("check", &[]).success();
}

#[test]
fn triton_attends_with_tensor_descriptors() {
    expect_script_ok("triton_attention.py").run("check", &[]).success();
}

#[test]
fn graphs_loop_and_choose() {
    for options in [&[][..], &["--chaos=1"]] {
        let recording = record(&program("conditionals.cu", &[]), options, &[]);
        recording.expect_ok();
        recording.run("check", &[]).success();
    }
}

#[test]
fn a_signal_does_not_break_a_conditional_graph() {
    record(&program("signalled_graph.cu", &[]), &[], &[]).expect_ok();
}

#[test]
fn the_user_can_name_the_architecture() {
    let source = "tests/bugs/hopper.cu";
    let program = rewarp_testing::build(source, &["-g", "-G", "-arch=compute_90a", "-code=compute_90a"]);
    let output = record(&program, &["--compute-capability=8.6"], &[]).output;
    assert!(output.expect_status(1).stdout.contains("device.major == 9"), "{output:?}");
}
