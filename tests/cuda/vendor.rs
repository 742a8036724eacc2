//! The vendor back end, against a test double of NVIDIA's driver.

use std::path::Path;

use rewarp_testing::{DEFERRAL_LOG, Recording, build, double_as, rewarp, run};

use crate::program;

pub fn on_double(program: &Path, args: &[&str], env: &[(&str, &str)]) -> Recording {
    Recording::on_double("libcuda.so.1", program, args, env)
}

fn case(name: &str, env: &[(&str, &str)]) -> Recording {
    on_double(&program("gpu.cu", &["-lineinfo"]), &[name], env)
}

fn code_case(name: &str) -> Recording {
    on_double(&program("gpu_code.cu", &["-lineinfo", "-arch=sm_90"]), &[name], &[])
}

#[test]
fn programs_pass_and_re_execute_exactly() {
    for name in ["memory.cu", "streams.cu", "graphs.cu"] {
        on_double(&program(name, &[]), &[], &[]).expect_ok();
    }
}

#[test]
fn textures_and_surfaces_reach_the_driver() {
    let textures = program("textures.cu", &[]);
    let recording = on_double(&textures, &[], &[]);
    recording.expect_ok();
    assert_eq!(recording.output.stderr, "");
    recording.run("extract", &["--launch", "0", "-o", "one.rwt"]).success();
    run(rewarp().arg("verify").arg(recording.folder().join("one.rwt"))).success();
    on_double(&textures, &[], &[("FAKE_CUDA", "crash")]).output.expect_stderr("the driver crashed");
}

#[test]
fn a_different_result_is_reported() {
    let recording = on_double(&build("examples/dot.cu", &[]), &[], &[("FAKE_CUDA", "noise")]);
    assert_eq!(recording.fidelities(), ["differs"]);
    assert!(recording.run("verify", &[]).expect_status(1).stdout.contains("recorded 0x00000001"));
}

#[test]
fn machine_code_gives_its_boundaries() {
    let machine_code = ["-gencode=arch=compute_90,code=sm_90"];
    let ptx = build("examples/dot.cu", &["-ptx"]);
    let recording =
        on_double(&build("examples/dot.cu", &machine_code), &[], &[("FAKE_CUDA_PTX", ptx.to_str().unwrap())]);
    recording.output.success();
    assert_eq!(recording.expect_same_replay().fidelities(), ["boundary-only"]);
}

#[test]
fn a_failed_assertion_is_printed_and_found_again() {
    let recording = on_double(&program("fault.cu", &["-lineinfo"]), &["assert"], &[]);
    assert!(recording.output.expect_stderr("value == 1").stdout.starts_with("before\ndevice 7\nafter\n"));
    assert_eq!(recording.expect_same_replay().fidelities(), ["exact"; 2]);
}

#[test]
fn a_crash_of_the_driver_is_a_device_fault() {
    let recording = on_double(&build("examples/dot.cu", &[]), &[], &[("FAKE_CUDA", "crash")]);
    recording
        .output
        .expect_status(1)
        .expect_stderr("the driver crashed")
        .expect_stderr("unspecified launch failure");
    recording.expect_same_replay();
}

#[test]
fn the_drivers_own_error_outlasts_a_reset() {
    for code in ["702", "714", "715", "717", "718", "719"] {
        let recording = case("sticky", &[("FAKE_CUDA_TRAP", code)]);
        assert_eq!(
            recording.output.success().stdout,
            format!("error {code}, and {code} after a reset\nok\n")
        );
    }
}

#[test]
fn limits_and_occupancy_are_the_drivers() {
    case("occupancy", &[]).expect_ok();
    let recording = case("limits", &[("FAKE_CUDA_REGISTERS", "96")]);
    assert_eq!(recording.output.success().stdout, "stack 2016\n1024 threads: 701\nok\n");
}

#[test]
fn memory_runs_out_for_the_program_and_comes_back_when_freed() {
    case("reuse", &[("FAKE_CUDA_BYTES", "134217728")]).expect_ok();
}

#[test]
fn pinned_and_managed_memory_take_none_of_the_gpus() {
    case("host_memory", &[("FAKE_CUDA_BYTES", "81788928")]).expect_ok();
}

#[test]
fn any_host_memory_can_be_registered() {
    for flags in [&["-lineinfo"][..], &["-Xlinker", "-no-pie", "-Xcompiler", "-no-pie"]] {
        on_double(&program("gpu.cu", flags), &["registered"], &[]).expect_ok();
    }
}

#[test]
fn a_managed_variable_is_shared_with_the_host() {
    case("managed_variable", &[]).expect_ok();
}

#[test]
fn a_driver_may_decline_addresses() {
    for switch in ["ignore-hints", "refuse-hints"] {
        for name in ["memory.cu", "mappings.cu"] {
            on_double(&program(name, &[]), &[], &[("FAKE_CUDA", switch)]).expect_ok();
        }
    }
}

#[test]
fn the_programs_own_variables_choose_the_gpus() {
    let env = [("FAKE_CUDA_GPUS", "4"), ("CUDA_VISIBLE_DEVICES", "3")];
    on_double(&program("gpu.cu", &["-lineinfo"]), &["visible", "CUDA_VISIBLE_DEVICES"], &env).expect_ok();
}

#[test]
fn gpus_reach_each_others_memory_only_as_peers() {
    let peers = program("peers.cu", &[]);
    let two = ("FAKE_CUDA_GPUS", "2");
    on_double(&peers, &[], &[two]).expect_ok();
    for case in ["plain", "revoked", "variable"] {
        assert_eq!(on_double(&peers, &[case], &[two]).output.stdout, "ok\n", "{case}");
    }
    let foreign = on_double(&peers, &["variable"], &[two]).run("check", &[]);
    assert!(foreign.expect_status(1).stdout.contains("wrong-device"), "{foreign:?}");
    let refused = on_double(&peers, &["revoked"], &[two, ("FAKE_CUDA", "no-peers")]);
    assert!(refused.output.expect_status(1).stdout.ends_with("gave 217\n"), "{:?}", refused.output);
}

#[test]
fn machine_code_runs_where_the_driver_may_not_compile() {
    let program = program("gpu_code.cu", &["-lineinfo", "-arch=sm_90"]);
    on_double(&program, &["reset"], &[("FAKE_CUDA", "no-jit")]).expect_ok();
}

#[test]
fn a_reset_unloads_modules() {
    code_case("reset").expect_ok();
}

#[test]
fn the_ptx_that_is_stepped_is_that_of_the_code_that_ran() {
    let gencode = |name: &str| format!("-gencode=arch=compute_{name},code=[sm_{name},compute_{name}]");
    for (flags, value) in [
        (vec![gencode("80"), gencode("90")], "900"),
        (vec![gencode("80"), gencode("100")], "800"),
        (vec!["-arch=sm_90a".into()], "901"),
    ] {
        let flags = Vec::from_iter(flags.iter().map(String::as_str));
        let recording = on_double(&program("gpu_code.cu", &flags), &["architecture"], &[]);
        assert_eq!(recording.output.stdout, format!("{value}\nok\n"));
        recording.expect_ok();
    }
}

#[test]
fn older_ptx_does_not_stand_in_for_the_machine_code_that_ran() {
    let ptx = program("gpu_code.cu", &["-ptx", "-arch=sm_90"]);
    let flags = ["-gencode=arch=compute_80,code=compute_80", "-gencode=arch=compute_90,code=sm_90"];
    let recording = on_double(
        &program("gpu_code.cu", &flags),
        &["architecture"],
        &[("FAKE_CUDA_PTX", ptx.to_str().unwrap())],
    );
    assert_eq!(recording.output.stdout, "900\nok\n");
    assert_eq!(recording.fidelities(), ["boundary-only"]);
}

#[test]
fn function_pointers_are_mapped_across() {
    let recording = code_case("pointers");
    recording.expect_ok();
    recording.run("check", &[]).success();
}

#[test]
fn the_gpus_heap_is_unavailable_and_no_fault() {
    let recording = code_case("heap");
    assert_eq!(recording.output.success().stdout, "ok\n");
    let report = recording.run("check", &["--json"]).expect_status(3).json();
    assert_eq!(report["findings"], serde_json::json!([]), "{report:#}");
    assert!(report.to_string().contains("the heap of `malloc`"), "{report:#}");
}

#[test]
fn clusters_and_tensor_maps_reach_the_driver() {
    code_case("clusters").expect_ok();
    assert_eq!(code_case("tensor_map").output.success().stdout, "100 32 8 16 4\nok\n");
}

#[test]
fn kernels_may_wait_for_the_host_and_for_each_other() {
    let recording = on_double(&program("waiting.cu", &[]), &["both ways"], &[]);
    assert_eq!(recording.expect_same_replay().output.success().stdout, "ok\n");
}

#[test]
fn a_fault_a_thousand_launches_back_is_named() {
    let recording = on_double(&program("late_fault.cu", &["-g", "-lineinfo"]), &[], &[]);
    recording
        .output
        .success()
        .expect_stderr("launch 20 of scatter, from ")
        .expect_stderr("late_fault.cu:13, faulted");
    let report = recording.expect_same_replay().run("check", &["--launch", "20"]);
    assert!(report.expect_status(1).stdout.contains("late_fault.cu:6"), "{report:?}");
}

#[test]
fn the_driver_recomputes_what_was_not_stored() {
    let folder = double_as(&["libcuda.so.1"]);
    for (name, args) in
        [("memory.cu", &[][..]), ("mappings.cu", &[]), ("textures.cu", &[]), ("gpu.cu", &["host_memory"])]
    {
        let recording = Recording::with(|record| {
            record
                .env("LD_LIBRARY_PATH", folder.path())
                .arg("--")
                .arg(program(name, &["-DUNSTORED"]))
                .args(args)
        });
        let info = recording.run("info", &["--json"]).json();
        assert!(info["launches"].as_array().unwrap().iter().all(|it| it["snapshots"] == false), "{name}");
        let mut verify = rewarp();
        verify.env("LD_LIBRARY_PATH", folder.path()).args(["verify", "--device", "vendor"]);
        run(verify.arg(&recording.trace)).success();
    }
}

#[test]
fn past_the_budget_only_a_launch_with_unordered_atomics_is_stored() {
    let [pinned, recording] =
        ["pinned", "managed"].map(|kind| on_double(&program("managed.cu", &["-DUNSTORED"]), &[kind], &[]));
    pinned.expect_ok();
    recording.expect_ok();
    let info = recording.run("info", &["--json"]).json();
    let stored = info["launches"].as_array().unwrap().iter().filter(|it| it["snapshots"] == true);
    assert_eq!(Vec::from_iter(stored.map(|it| &it["kernel"])), ["sum"]);
}

#[test]
fn a_handler_runs_while_a_launch_that_is_being_stored_goes_on() {
    let recording = on_double(&program("gpu_signal.cu", &[]), &[], &[]);
    assert_eq!(recording.expect_same_replay().output.success().stdout, "handled in time\n");
}

#[test]
fn recomputation_follows_variables_that_the_driver_moves() {
    let folder = double_as(&["libcuda.so.1"]);
    let verify = |args: &[&str]| {
        let recording = on_double(&program("variables.cu", &["-DUNSTORED"]), args, &[]);
        let mut verify = rewarp();
        verify.env("LD_LIBRARY_PATH", folder.path()).env("FAKE_CUDA", "shift-variables");
        run(verify.args(["verify", "--device", "vendor"]).arg(&recording.trace))
    };
    verify(&[]).success();
    assert!(verify(&["pointer"]).expect_status(3).stdout.contains("a pointer to the variable total"));
}

#[test]
fn arguments_are_stepped_right_wherever_the_driver_puts_them() {
    on_double(&program("graphs.cu", &[]), &[], &[("FAKE_CUDA", "shift-parameters")]).expect_ok();
}

#[test]
fn frequent_calls_take_no_stop_and_mean_the_same() {
    let recording = on_double(&program("deferred.cu", &["-DUNSTORED"]), &["misuse"], &[DEFERRAL_LOG]);
    recording.expect_ok();
    assert!(recording.deferred_calls() > 3000, "{:?}", recording.output);
}
