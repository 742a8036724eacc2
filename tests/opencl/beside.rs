//! The host beside a device that is no longer waited for.

use rewarp_testing::{Recording, rewarp, run};

use super::{BACKENDS, program, record};

fn on_pocl(case: &str) -> Recording {
    record("vendor", &program("beside.c"), &[case])
}

#[test]
fn the_host_sees_a_kernel_put_back_what_it_had_cleared() {
    for backend in BACKENDS {
        let recording = record(backend, &program("beside.c"), &["converge"]);
        assert_eq!(recording.expect_exact_launches().output.success().stdout, "1 1 1 1 ", "{backend}");
    }
}

#[test]
fn a_copy_waits_for_the_kernel_that_writes_its_source() {
    assert_eq!(on_pocl("copy").output.success().stdout, "copy: 42\n");
}

#[test]
fn a_launch_behind_a_fault_is_not_blamed() {
    let recording = on_pocl("fault");
    assert!(
        !recording.output.expect_stderr("launch 0 of stray").stderr.contains("set"),
        "{:?}",
        recording.output
    );
    assert_eq!(recording.run("info", &["--json"]).json()["launches"].as_array().unwrap().len(), 1);
}

#[test]
fn a_signal_reaches_a_program_that_hangs_in_a_kernel() {
    let recording = on_pocl("hang");
    assert_eq!(recording.expect_same_replay().output.success().stdout, "timeout\n");
    let report = recording.run("check", &["--json"]).expect_status(1).json();
    assert_eq!(report["findings"][0]["kind"], "hang", "{report:#}");
}

#[test]
fn an_upload_during_which_the_budget_ends_is_kept() {
    on_pocl("pointer").expect_exact_launches();
}

#[test]
fn what_the_host_saw_in_shared_memory_is_compared_with() {
    let report = on_pocl("shared").run("verify", &["--device", "soft"]);
    assert!(report.expect_status(1).stdout.contains("the host saw other bytes"), "{report:?}");
}

#[test]
fn a_stored_launch_does_not_vouch_for_those_before_it() {
    let recording = on_pocl("unportable");
    recording.run("pack", &["--launch", "2", "-o", "packed.rwt"]).success();
    let packed = recording.folder().join("packed.rwt");
    let report = run(rewarp().args(["verify", "--json", "--device", "soft"]).arg(packed)).json();
    let fidelities = [1, 2].map(|launch| report["launches"][launch]["fidelity"].as_str().unwrap());
    assert_eq!(fidelities, ["differs", "exact"], "{report:#}");
}

#[test]
fn pack_finds_a_secret_that_went_to_the_device_in_pieces() {
    let recording = Recording::with(|it| {
        it.env("API_TOKEN", "q7Zr2mXv9LpA4kTe8WnB5yHc").arg(program("beside.c")).arg("secret")
    });
    recording.run("pack", &["-o", "packed.rwt"]).expect_status(2).expect_stderr("API_TOKEN");
}
