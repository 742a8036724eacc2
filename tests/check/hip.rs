//! Faults and idioms in HIP.

use rewarp_testing::{Hip, Recording, build_as_hip};

use crate::support::*;

/// AMD's GPUs allow what `misaligned_body` does.
fn expect_hip_findings(level: &str, more: &[&str]) {
    let common = [
        "early_read",
        "float_atomic_order",
        "freed_workspace",
        "global_neighbour",
        "graph_dangling_host",
        "host_pointer",
        "leak_per_frame",
        "missing_barrier",
        "narrow_offset",
        "partial_tile",
        "refilled_upload",
        "shared_neighbour",
        "softmax_overflow",
        "split_barrier",
        "tail_overrun",
        "unordered_streams",
    ];
    let names = [&common, more, &["foreign_buffer"]].concat();
    let program =
        build_as_hip(joined(&format!("hip{level}"), &[], &names), Hip::Five, &["-g", level, "-std=c++17"]);
    let record =
        |words: &[&str]| Recording::with(|it| it.args(["--devices", "2", "--"]).arg(&program).args(words));
    for name in names {
        expect_marked(&record(&[name]), &format!("tests/bugs/{name}.cu"), "");
    }
    expect_no_finding(&record(&[]));
}

#[test]
fn hip_builds_give_the_same_findings() {
    expect_hip_findings("-O0", &["local_neighbour"]);
}

#[test]
fn optimised_hip_builds_give_the_same_findings() {
    expect_hip_findings("-O2", &[]);
}

#[test]
fn faults_of_memory_and_numbers_are_found_in_hip() {
    for (release, level) in [(Hip::Five, "-O0"), (Hip::Five, "-O2"), (Hip::Seven, "-O2"), (Hip::Rdna, "-O2")]
    {
        expect_cases(PORTABLE, &build_as_hip(PORTABLE, release, &["-g", level, "-std=c++17"]), |name| {
            level == "-O0" || name != "pairs"
        });
    }
}

#[test]
fn other_shapes_of_fault_are_found_in_hip() {
    let both = [
        "far_buffer",
        "stored_pointer",
        "halo",
        "shared_tail",
        "neighbour_lane",
        "late_zero",
        "hasty_flag",
        "summed_roots",
    ];
    let unoptimised = |name: &str| both.contains(&name) || ["module_array", "negative_base"].contains(&name);
    expect_shapes(&build_as_hip(SHAPES, Hip::Five, &["-g", "-O0"]), unoptimised);
    expect_shapes(&build_as_hip(SHAPES, Hip::Seven, &["-g", "-O2"]), |name| both.contains(&name));
    expect_shapes(&build_as_hip(SHAPES, Hip::Rdna, &["-g", "-O0"]), unoptimised);
}

#[test]
fn a_race_in_a_wave_is_told_by_the_source_or_left_unchecked() {
    const SOURCE: &str = "tests/bugs/waves.cu";
    for (release, level) in [(Hip::Five, "-O0"), (Hip::Seven, "-O2")] {
        let program = build_as_hip(SOURCE, release, &["-g", level]);
        expect_no_finding(&Recording::of(&program, &[]));
        for name in ["hasty", "unfenced"] {
            expect_marked(&Recording::of(&program, &[name]), SOURCE, &format!("{name} "));
        }
    }
    let without_lines = Recording::of(build_as_hip(SOURCE, Hip::Seven, &["-O2"]), &[]).run("check", &[]);
    assert!(without_lines.expect_status(3).stdout.contains("build with -g"), "{without_lines:?}");
}

#[test]
fn correct_pointers_and_waves_give_no_finding() {
    const SOURCE: &str = "tests/idioms/pointers.cu";
    expect_clean(SOURCE, DEBUG);
    for (release, level) in [(Hip::Five, "-O0"), (Hip::Seven, "-O2"), (Hip::Rdna, "-O2")] {
        expect_no_finding(&Recording::of(build_as_hip(SOURCE, release, &["-g", level]), &[]));
    }
}

#[test]
fn faults_with_matrices_and_narrow_values_are_found() {
    const SOURCE: &str = "tests/bugs/amd.cu";
    for release in [Hip::Seven, Hip::Rdna] {
        expect_cases(SOURCE, &build_as_hip(SOURCE, release, &["-g", "-O2"]), |_| true);
    }
}
