//! Faults and idioms in CUDA.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rewarp_testing::{Recording, build};

use crate::support::*;

const UNOPTIMISED_BUGS: &[&str] = &[
    "early_read",
    "failed_assert",
    "freed_workspace",
    "host_pointer",
    "local_neighbour",
    "lost_update",
    "misaligned_body",
    "narrow_offset",
    "negative_variance",
    "oversized_block",
    "refilled_upload",
    "split_barrier",
    "tail_overrun",
    "uncleared_sum",
    "unopened_barrier",
    "unordered_streams",
];
const BUGS: &[&str] = &[
    "global_neighbour",
    "managed_result",
    "missing_barrier",
    "partial_tile",
    "shared_neighbour",
    "softmax_overflow",
    "swapped_sum",
    "swapped_texture",
];
/// These need Ampere's instructions, or are found only on request.
const REPORTED_BUGS: &[&str] = &[
    "async_copy_no_wait",
    "float_atomic_order",
    "graph_dangling_host",
    "half2_overflow",
    "leak_per_frame",
    "lockstep_volatile_sum",
    "mask_without_caller",
    "mma_half_accumulator",
    "pageable_upload_unfinished",
    "shuffle_absent_lane",
    "vote_is_no_barrier",
];

/// Returns the program that holds them all.
fn expect_bugs(label: &str, names: &[&str], flags: &[&str]) -> PathBuf {
    let source = joined(label, &["cuda_fp16.h", "cuda_pipeline.h", "mma.h"], names);
    let program = build(source, &[flags, &["-w"]].concat());
    for name in names {
        expect_marked(&Recording::of(&program, &[name]), &format!("tests/bugs/{name}.cu"), "");
    }
    expect_no_finding(&Recording::of(&program, &[]));
    program
}

#[test]
fn each_bug_gives_its_finding_and_its_fix_none() {
    expect_bugs("debug", &[BUGS, UNOPTIMISED_BUGS].concat(), DEBUG);
}

#[test]
fn optimised_bugs_give_their_findings() {
    expect_bugs("optimised", BUGS, OPTIMISED);
}

#[test]
fn reported_bugs_give_their_findings_and_leaks_and_sums_only_on_request() {
    for level in [DEBUG, OPTIMISED] {
        let program = expect_bugs("reported", REPORTED_BUGS, &[level, AMPERE].concat());
        let found = findings(&Recording::of(&program, &[]), &["--also=nondeterministic"]);
        assert!(found.is_empty(), "{found:#?}");
        for name in ["leak_per_frame", "float_atomic_order"] {
            assert!(findings(&Recording::of(&program, &[name]), &[]).is_empty());
        }
        let leak = &findings(&Recording::of(&program, &["leak_per_frame"]), &["--kind=leak"])[0];
        assert!(
            leak["occurrences"] == 21 && leak["message"].as_str().unwrap().starts_with("88080384 bytes"),
            "{leak}"
        );
    }
    let fixed = record("tests/bugs/leak_per_frame.cu", &["-DFIXED"]);
    assert!(findings(&fixed, &["--also=leak"]).is_empty());
}

#[test]
fn under_chaos_a_copy_that_nothing_waits_for_never_arrives() {
    let with_chaos = |flags: &[&str]| {
        let program = build("tests/bugs/async_copy_no_wait.cu", &[DEBUG, AMPERE, flags].concat());
        Recording::with(|record| record.args(["--chaos=1", "--"]).arg(program))
    };
    with_chaos(&[]).output.expect_status(1);
    with_chaos(&["-DFIXED"]).expect_exact_launches().output.success();
}

#[test]
fn a_fault_does_not_hide_the_rest_of_its_launch() {
    for level in [DEBUG, OPTIMISED] {
        let found = findings(&record("tests/bugs/several.cu", level), &[]);
        let found: BTreeSet<_> = found
            .iter()
            .map(|it| {
                (
                    it["kind"].as_str().unwrap(),
                    it["sites"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|it| it["line"].as_u64().unwrap())
                        .min()
                        .unwrap(),
                )
            })
            .collect();
        assert_eq!(found, [("out-of-bounds", 5), ("shared-race", 7), ("out-of-bounds", 9)].into());
    }
}

#[test]
fn a_refused_launch_names_its_limit() {
    let shown = record("tests/bugs/oversized_block.cu", DEBUG).run("check", &[]).stdout;
    assert!(shown.contains("over the device's limit of 1024"), "{shown}");
}

#[test]
fn correct_idioms_give_no_finding() {
    expect_clean("tests/idioms/handmade.cu", DEBUG);
    expect_clean("tests/idioms/handmade.cu", OPTIMISED);
}

#[test]
fn callbacks_that_linger_give_no_finding() {
    expect_clean("tests/idioms/callbacks.cu", OPTIMISED);
}

#[test]
fn thrust_gives_no_finding() {
    expect_clean("tests/idioms/algorithms.cu", &["-lineinfo", "-arch=compute_80", "-code=compute_80"]);
}

#[test]
fn another_devices_buffer_needs_peer_access() {
    const SOURCE: &str = "tests/bugs/foreign_buffer.cu";
    let record = |flags: &[&str]| {
        Recording::with(|record| record.args(["--devices", "2", "--"]).arg(build(SOURCE, flags)))
    };
    expect_marked(&record(DEBUG), SOURCE, "");
    expect_no_finding(&record(&["-DFIXED"]));
}

/// Members are told apart only without optimisation.
fn expect_cases_at_both_levels(source: &str, architecture: &[&str]) {
    for level in [DEBUG, OPTIMISED] {
        let program = build(source, &[level, architecture].concat());
        let missed = if level == DEBUG { "ticket" } else { "member_tail" };
        expect_cases(source, &program, |name| name != missed);
        let shuffled = Recording::with(|record| record.args(["--chaos=3", "--"]).arg(&program));
        expect_no_finding(shuffled.expect_exact_launches());
        assert!(findings(&shuffled, &["--also=nondeterministic"]).is_empty());
    }
}

#[test]
fn faults_of_warps_are_found() {
    // Before Ada, the header converts to 8-bit numbers with integer code, which loses a NaN's history.
    expect_cases_at_both_levels("tests/bugs/warps.cu", &["-arch=compute_89", "-code=compute_89"]);
}

#[test]
fn faults_of_handshakes_and_behind_calls_are_found() {
    expect_cases_at_both_levels("tests/bugs/handshakes.cu", AMPERE);
}

#[test]
fn faults_of_the_hosts_threads_and_memory_are_found() {
    const SOURCE: &str = "tests/bugs/host_side.cu";
    expect_cases(SOURCE, &build(SOURCE, OPTIMISED), |_| true);
}

#[test]
fn faults_on_hopper_are_found() {
    expect_cases_at_both_levels("tests/bugs/hopper.cu", HOPPER);
}

#[test]
fn faults_of_memory_and_numbers_are_found() {
    expect_cases_at_both_levels(PORTABLE, AMPERE);
}

#[test]
fn other_shapes_of_fault_are_found() {
    expect_shapes(&build(SHAPES, DEBUG), |_| true);
    expect_shapes(&build(SHAPES, OPTIMISED), |name| ["negative_base", "log_of_zero"].contains(&name));
}
