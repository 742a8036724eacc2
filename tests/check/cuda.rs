//! Faults and idioms in CUDA.

use std::collections::BTreeSet;

use rewarp_testing::{Recording, build};

use crate::support::*;

macro_rules! bugs {
    ($($name:ident: $($flags:ident)+,)*) => {$(
        #[test]
        fn $name() {
            let source = concat!("tests/bugs/", stringify!($name), ".cu");
            $(expect_marked_finding(source, $flags);)+
            expect_clean(source, &["-g", "-G", "-DFIXED"]);
        }
    )*};
}

bugs! {
    early_read: DEBUG,
    failed_assert: DEBUG,
    freed_workspace: DEBUG,
    global_neighbour: DEBUG OPTIMISED,
    host_pointer: DEBUG,
    local_neighbour: DEBUG,
    lost_update: DEBUG,
    managed_result: DEBUG OPTIMISED,
    misaligned_body: DEBUG,
    missing_barrier: DEBUG OPTIMISED,
    narrow_offset: DEBUG,
    negative_variance: DEBUG,
    oversized_block: DEBUG,
    partial_tile: DEBUG OPTIMISED,
    refilled_upload: DEBUG,
    shared_neighbour: DEBUG OPTIMISED,
    softmax_overflow: DEBUG OPTIMISED,
    split_barrier: DEBUG,
    swapped_sum: OPTIMISED,
    swapped_texture: DEBUG OPTIMISED,
    tail_overrun: DEBUG,
    uncleared_sum: DEBUG,
    unopened_barrier: DEBUG,
    unordered_streams: DEBUG,
}

/// The same for faults that need Ampere's instructions, or are found only on request.
macro_rules! reported_bugs {
    ($($name:ident,)*) => {$(
        #[test]
        fn $name() {
            let source = concat!("tests/bugs/", stringify!($name), ".cu");
            for level in [DEBUG, OPTIMISED] {
                expect_marked_finding(source, &[level, AMPERE].concat());
                let fixed = record(source, &[level, AMPERE, &["-DFIXED"]].concat());
                fixed.output.success();
                let found = findings(&fixed, &["--also=leak,nondeterministic"]);
                assert!(found.is_empty(), "{found:#?}");
            }
        }
    )*};
}

reported_bugs! {
    async_copy_no_wait,
    float_atomic_order,
    graph_dangling_host,
    half2_overflow,
    leak_per_frame,
    lockstep_volatile_sum,
    mask_without_caller,
    mma_half_accumulator,
    pageable_upload_unfinished,
    shuffle_absent_lane,
    vote_is_no_barrier,
}

#[test]
fn leaks_and_sums_are_reported_only_on_request() {
    for name in ["leak_per_frame", "float_atomic_order"] {
        assert!(
            findings(&record(&format!("tests/bugs/{name}.cu"), &[DEBUG, AMPERE].concat()), &[]).is_empty()
        );
    }
    let leak =
        &findings(&record("tests/bugs/leak_per_frame.cu", &[DEBUG, AMPERE].concat()), &["--kind=leak"])[0];
    assert!(
        leak["occurrences"] == 21 && leak["message"].as_str().unwrap().starts_with("88080384 bytes"),
        "{leak}"
    );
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
        expect_cases(source, &program, |name| level == DEBUG || name != "member_tail");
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
}
