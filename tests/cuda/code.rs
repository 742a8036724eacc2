//! Which of a program's device code runs, and what is known of its source.

use crate::{program, record};

const MACHINE_CODE_ONLY: &str = "-gencode=arch=compute_80,code=sm_80";

#[test]
fn code_for_one_architecture_wins_over_general_code() {
    let specific = program("hopper.cu", &["-arch=sm_90a"]);
    record(&specific, &[], &[]).expect_ok();
    record(&specific, &[], &["joined"]).expect_ok();
}

#[test]
fn general_ptx_does_not_stand_in_for_specific_machine_code() {
    let flags = ["-gencode=arch=compute_90a,code=sm_90a", "-gencode=arch=compute_90,code=compute_90"];
    record(&program("hopper.cu", &flags), &[], &[])
        .output
        .expect_status(125)
        .expect_stderr("code=compute_90a");
}

#[test]
fn lines_and_inlined_calls_come_out_of_a_cubin() {
    for debug in ["-G", "-lineinfo"] {
        let recording = record(&program("cubin.cu", &[debug, MACHINE_CODE_ONLY]), &[], &[]);
        let report = recording.run("check", &[]).stdout;
        assert!(report.contains("cubin.cu:4") && report.contains("cubin.cu:17"), "{debug}: {report}");
    }
}

#[test]
fn variables_come_out_of_a_cubin() {
    // nvcc has another compiler for the newer architectures.
    for target in [MACHINE_CODE_ONLY, "-gencode=arch=compute_100,code=sm_100"] {
        expect_variables(target);
    }
}

fn expect_variables(target: &str) {
    let recording = record(&program("cubin.cu", &["-G", target]), &[], &[]);
    let commands = [
        "b cubin.cu:9",
        "b cubin.cu:17",
        "continue",
        "frame variable",
        "continue",
        "frame variable",
        "p scale",
    ];
    let arguments: Vec<_> =
        ["--batch"].into_iter().chain(commands.iter().flat_map(|it| ["-e", it])).collect();
    let session = recording.run("replay", &arguments).stdout;
    for value in ["total = 6", "count = 4", "[2] = 9", "[1] = 8)", "place = 608", "(int) 100"] {
        assert!(session.contains(value), "{value}: {session}");
    }
}
