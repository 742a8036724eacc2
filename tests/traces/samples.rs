//! The traces and cores that released versions wrote, which every later one must open whole.

use std::fs::{self, File};

use rewarp_testing::repository;

use crate::on;

const FORMATS: [u32; 2] = [1, 2];

#[test]
fn every_sample_trace_still_verifies() {
    let paths = fs::read_dir(repository("traces")).unwrap().map(|entry| entry.unwrap().path());
    let traces: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "rwt")).collect();
    assert!(!traces.is_empty());
    for trace in traces {
        let report = on("verify", &trace, &[]);
        assert!(report.success().stdout.contains(": exact"), "{trace:?}: {report:?}");
    }
}

#[test]
fn a_packed_trace_of_each_format_replays_and_steps() {
    FORMATS.into_iter().for_each(expect_trace_opens);
}

fn expect_trace_opens(format: u32) {
    let trace = repository(format!("traces/v{format}-opencl-threads.rwt"));
    assert_eq!(on("replay", &trace, &["--run"]).success().stdout, "2468\n");
    on("check", &trace, &[]).success();
    let commands = ["--batch", "-e", "b twice", "-e", "continue", "-e", "continue", "-e", "p values[2]"];
    let shown = on("replay", &trace, &commands);
    for text in ["signal SIGUSR1", "void _start(void)", "get_global_id(0)", "(int) 3"] {
        assert!(shown.success().stdout.contains(text), "{text}: {shown:?}");
    }
}

#[test]
fn a_core_of_each_format_opens_on_both_sides() {
    FORMATS.into_iter().for_each(expect_core_opens);
}

fn expect_core_opens(format: u32) {
    let folder = tempfile::tempdir().unwrap();
    let core = folder.path().join("core");
    let packed = File::open(repository(format!("traces/v{format}-opencl-threads.core.zst"))).unwrap();
    zstd::stream::copy_decode(packed, File::create(&core).unwrap()).unwrap();
    let commands =
        ["--batch", "-e", "p i", "-e", "p values[3]", "-e", "target select cpu", "-e", "p finished"];
    let shown = on("replay", &core, &commands);
    for text in ["(int) 0", "(int) 4", "(int) 2"] {
        assert!(shown.success().stdout.contains(text), "{text}: {shown:?}");
    }
}

#[test]
fn recomputed_launches_of_format_2_open_in_a_whole_trace_and_in_a_window() {
    for (name, launch) in [("steps", "gpu launch 10"), ("window", "gpu launch 1")] {
        let trace = repository(format!("traces/v2-opencl-{name}.rwt"));
        assert_eq!(on("replay", &trace, &["--run"]).success().stdout, "60\n");
        let shown = on(
            "replay",
            &trace,
            &["--batch", "-e", launch, "-e", "b program-1.cl:2", "-e", "continue", "-e", "p values[0]"],
        );
        assert!(shown.success().stdout.contains("(int) 50"), "{shown:?}");
    }
}
