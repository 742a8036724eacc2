//! The software device gives the same results and steps on one core as on all.

use std::process::Command;

use rewarp_testing::{build, rewarp, rewarp_path, run, tool};
use serde_json::Value;

/// A core that this process may use.
fn some_core() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    list.trim().split([',', '-']).next().unwrap().into()
}

#[test]
fn blocks_that_wait_for_each_other_end_alike_on_any_number_of_cores() {
    let program = build("tests/idioms/waiting.cu", &["-O2"]);
    let folder = tempfile::tempdir().unwrap();
    let record = |mut command: Command, name: &str| {
        let trace = folder.path().join(name);
        let output = run(command.args(["record", "-o"]).arg(&trace).arg("--").arg(&program));
        assert!(output.success().stdout.ends_with("ok\n"), "{output:?}");
        let info = run(rewarp().args(["info", "--json"]).arg(&trace)).json();
        let steps: Vec<Value> =
            info["launches"].as_array().unwrap().iter().map(|it| it["steps"].clone()).collect();
        (output.stdout, steps)
    };
    let mut on_one = Command::new(tool("taskset"));
    on_one.arg("-c").arg(some_core()).arg(rewarp_path());
    let (printed, steps) = record(on_one, "one.rwt");
    // Shorter launches stay on one core.
    assert!(steps[..6].iter().all(|it| it.as_u64().unwrap() > 1 << 18), "{steps:?}");
    assert_eq!(record(rewarp(), "all.rwt"), (printed, steps));
    run(rewarp().arg("diff").arg(folder.path().join("one.rwt")).arg(folder.path().join("all.rwt"))).success();

    let shuffled = folder.path().join("shuffled.rwt");
    let output =
        run(rewarp().args(["record", "--chaos=1", "-o"]).arg(shuffled).arg(&program).arg("shuffled"));
    assert!(output.success().stdout.ends_with("ok\n"), "{output:?}");
    assert!(!output.stderr.contains("seems to wait"), "{output:?}");
}
