//! Snapshots that are not stored, but recomputed on demand.

use std::path::{Path, PathBuf};
use std::process::Command;

use rewarp_testing::{DEFERRAL_LOG, Recording, build, repository, rewarp, run};
use serde_json::Value;

use super::{BACKENDS, debug, record};

const SOURCE: &str = "tests/opencl/programs/long.c";

/// The launches of `mixed` in long.c.
const LAUNCHES: usize = 20;

/// The first number of the buffer before a launch of `mixed`, as C would compute it.
fn first_value_before(launch: u32) -> u32 {
    let (start, first) = if launch >= 10 { (1000, 10) } else { (0, 0) };
    (first..launch).fold(start, |value: u32, n| value.wrapping_mul(3).wrapping_add(n))
}

fn long() -> PathBuf {
    build(SOURCE, &["-O1", "-g", "-lOpenCL"])
}

fn launches(trace: &Path) -> Vec<Value> {
    run(rewarp().args(["info", "--json"]).arg(trace)).json()["launches"].as_array().unwrap().clone()
}

fn stored(trace: &Path) -> Vec<u64> {
    let launches = launches(trace);
    launches.iter().filter(|it| it["snapshots"] == true).map(|it| it["index"].as_u64().unwrap()).collect()
}

/// Runs a verb as on a machine with no GPU.
fn elsewhere(verb: &str, trace: &Path, args: &[&str]) -> rewarp_testing::Output {
    run(rewarp().env("OCL_ICD_VENDORS", "/nonexistent").arg(verb).arg(trace).args(args))
}

fn mixed(backend: &str) -> Recording {
    record(backend, &long(), &["mixed"])
}

#[test]
fn past_the_budget_launches_are_recomputed_exactly() {
    let native = run(Command::new(long()).arg("mixed"));
    for backend in BACKENDS {
        let recording = mixed(backend);
        assert_eq!(recording.output.success().stdout, native.success().stdout);
        let stored = stored(&recording.trace);
        assert!(!stored.is_empty() && stored.len() < LAUNCHES / 2, "{backend}: {stored:?}");
        assert_eq!(launches(&recording.trace)[LAUNCHES - 1]["needs"], "any");
        assert!(recording.run("info", &[]).stdout.contains("-19: recomputed on demand, on any machine"));

        recording.expect_same_replay().expect_exact_launches();
        elsewhere("verify", &recording.trace, &[]).success();
        assert_eq!(recording.run("check", &["--json"]).success().json()["checked"], LAUNCHES);
    }
}

#[test]
fn the_debugger_shows_recomputed_memory_in_any_order() {
    for backend in BACKENDS {
        let mut commands = Vec::new();
        let mut expected = Vec::new();
        for launch in [17, 16, 8, 19, 10] {
            commands.extend([format!("gpu launch {launch}"), "b program-1.cl:3".into(), "continue".into()]);
            commands.extend(["p values[0]".to_string(), "breakpoint delete -f".into()]);
            expected.push(first_value_before(launch).to_string());
        }
        let session = debug(&mixed(backend), &Vec::from_iter(commands.iter().map(String::as_str)));
        let shown: Vec<_> =
            session.lines().filter_map(|line| line.split_once("uint) ")).map(|it| it.1).collect();
        assert_eq!(shown, expected, "{backend}: {session}");
    }
}

#[test]
fn last_finds_a_writer_that_was_not_stored() {
    for backend in BACKENDS {
        let commands = [
            "gpu launch 17",
            "b program-1.cl:3",
            "continue",
            "breakpoint delete -f",
            "last values[3]",
            "last values[0]",
        ];
        let session = debug(&mixed(backend), &[&commands[..4], &commands[5..]].concat());
        assert!(session.contains("launch 16 of advance"), "{backend}: {session}");
        let session = debug(&mixed(backend), &commands[..5]);
        assert!(session.contains("copied from device memory"), "{backend}: {session}");
    }
}

#[test]
fn pack_stores_a_range_and_extract_one_launch() {
    let recording = mixed("vendor");
    let packed = recording.folder().join("packed.rwt");
    recording.run("pack", &["--launch", "12-13,17", "-o", "packed.rwt"]).success();
    assert!(stored(&packed).ends_with(&[12, 13, 17]));
    elsewhere("verify", &packed, &[]).success();
    recording
        .run("pack", &["--launch", "19-20", "-o", "none.rwt"])
        .expect_status(2)
        .expect_stderr("no launch 20");

    recording.run("extract", &["--launch", "15", "-o", "one.rwt"]).success();
    let one = recording.folder().join("one.rwt");
    assert_eq!(stored(&one), [0]);
    elsewhere("replay", &one, &["--run"]).success();
}

#[test]
fn diff_finds_the_first_launch_that_differs() {
    let [one, same, other] = ["1", "1", "2"].map(|n| record("vendor", &long(), &["other", n]));
    one.run("diff", &[same.trace.to_str().unwrap()]).success();
    let report = one.run("diff", &[other.trace.to_str().unwrap(), "--json"]).expect_status(1).json();
    assert_eq!(report["first"]["launch"], LAUNCHES, "{report:#}");
}

#[test]
fn memory_that_is_recomputed_otherwise_says_so() {
    // The last kernel stores a number only where it is built for the CPU.
    let recording = record("vendor", &long(), &["unportable"]);
    let report = recording.run("verify", &["--device", "soft", "--json"]).expect_status(1).json();
    let launch = &report["launches"][LAUNCHES - 1];
    assert_eq!(launch["fidelity"], "differs", "{report:#}");
    assert!(launch["detail"].as_str().unwrap().contains("read other bytes"));
    recording.run("check", &["--device", "soft"]).expect_status(3);

    recording.run("extract", &["--device", "soft", "--launch", "19", "-o", "one.rwt"]).success();
    assert!(
        elsewhere("verify", &recording.folder().join("one.rwt"), &[])
            .expect_status(1)
            .stdout
            .contains("differs")
    );
}

#[test]
fn memory_that_nothing_confirms_says_so() {
    let recording = record("vendor", &long(), &["unread"]);
    let report = recording.run("verify", &["--device", "soft", "--json"]).expect_status(3).json();
    assert_eq!(report["launches"][LAUNCHES - 1]["fidelity"], "unconfirmed", "{report:#}");
}

#[test]
fn the_vendors_device_does_not_vouch_for_unordered_atomics() {
    let recording = record("vendor", &super::program("unordered.c"), &[]);
    assert_eq!(recording.fidelities(), ["exact", "unconfirmed"]);
}

#[test]
fn a_strangers_trace_goes_to_the_vendors_device_only_on_request() {
    let recording = record("vendor", &long(), &["unread"]);
    let copy = recording.folder().join("copy.rwt");
    std::fs::copy(&recording.trace, &copy).unwrap();
    // Only the vendor's device can confirm these launches.
    recording.run("verify", &[]).success();
    run(rewarp().arg("verify").arg(&copy)).expect_status(3);
    run(rewarp().arg("verify").arg(&copy).args(["--device", "vendor"])).success();
    let refused = elsewhere("verify", &copy, &["--device", "vendor"]);
    assert!(refused.expect_status(3).stdout.contains("the vendor's device cannot recompute"), "{refused:?}");
}

#[test]
fn a_fault_that_is_noticed_late_becomes_a_reproducer() {
    let text = std::fs::read_to_string(repository(SOURCE)).unwrap();
    let line = text.lines().position(|line| line.ends_with("// FAULTS")).unwrap() + 1;
    let recording = record("vendor", &long(), &["fault"]);
    recording
        .output
        .success()
        .expect_stderr("launch 21 of scatter, from ")
        .expect_stderr(&format!("long.c:{line}, faulted"));
    assert_eq!(recording.expect_same_replay().output.stdout, "-5\n");

    // The launches that wrote its two buffers are stored with it, and those behind it never ran.
    assert!(stored(&recording.trace).ends_with(&[10, 20, 21]), "{:?}", stored(&recording.trace));
    assert_eq!(launches(&recording.trace).len(), 22);
    let session = elsewhere("replay", &recording.trace, &["--batch", "-e", "continue", "-e", "p place"]);
    assert!(
        session.success().stdout.contains("thread(5,0,0)") && session.stdout.contains("2147483648"),
        "{session:?}"
    );
    let report = elsewhere("check", &recording.trace, &["--json"]).expect_status(1).json();
    assert_eq!(report["findings"][0]["kind"], "out-of-bounds", "{report:#}");
}

#[test]
fn the_software_device_stores_a_late_fault_at_once() {
    let recording = record("soft", &long(), &["fault"]);
    recording.output.success().expect_stderr("the kernel scatter faulted");
    assert_eq!(stored(&recording.trace).last(), Some(&21));
    recording.expect_exact_launches();
}

#[test]
fn a_kernel_and_the_host_can_wait_for_each_other() {
    let recording = record("vendor", &long(), &["handshake"]);
    assert!(recording.expect_same_replay().output.success().stdout.starts_with("answer: 42\n"));

    // What the kernel saw of the host is not kept, so a keyframe follows it.
    let report = recording.run("verify", &["--device", "soft", "--json"]).expect_status(3).json();
    let fidelities = [10, 11, 12].map(|launch| report["launches"][launch]["fidelity"].as_str().unwrap());
    assert_eq!(fidelities, ["boundary-only", "exact", "exact"], "{report:#}");
}

#[test]
fn a_kernel_can_wait_for_a_later_one_in_another_queue() {
    for backend in BACKENDS {
        let recording = record(backend, &long(), &["relay"]);
        assert_eq!(recording.expect_same_replay().output.success().stdout, "flags: 7 1 8\n", "{backend}");
    }
}

#[test]
fn without_snapshots_device_memory_is_unavailable_and_not_zeros() {
    let recording =
        Recording::with(|it| it.args(["--snapshots", "none", "--device", "soft"]).arg(long()).arg("mixed"));
    assert!(recording.run("info", &[]).stdout.contains("0-19: left out"));
    let trace = std::sync::Arc::new(rewarp_schema::Trace::open(&recording.trace).unwrap());
    let log = rewarp_analysis::DeviceLog::open(trace, None).unwrap();
    let before_launches = log.launches()[0].event;
    assert!(!log.layout_at(before_launches).allocations().is_empty());
    assert!(log.memory_at(before_launches).allocations().is_empty());
}

#[test]
fn frequent_calls_take_no_stop_and_give_pocls_results() {
    let recording = Recording::with(|record| {
        record.envs([DEFERRAL_LOG]).args(["--device", "vendor", "--"]).arg(long()).arg("many")
    });
    assert_eq!(recording.output.success().stdout, run(Command::new(long()).arg("many")).stdout);
    assert!(recording.deferred_calls() > 1000, "{:?}", recording.output);
    recording.expect_same_replay().expect_exact_launches();
}
