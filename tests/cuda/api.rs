//! The runtime and driver APIs, on the software device.

use std::fs;
use std::process::Command;

use rewarp_testing::{Recording, build, build_together, cuda_home, python_packages, repository, run};
use serde_json::json;

use crate::{program, record};

#[test]
fn the_dot_product_records_with_every_kind_of_runtime() {
    let rpath = format!("-Xlinker=-rpath={},--disable-new-dtags", cuda_home().join("lib").display());
    let builds: [&[&str]; 4] = [
        &["-g", "-G"],
        &["-O2", "-cudart", "shared"],
        &["-cudart", "shared", &rpath],
        &["-lineinfo", "-arch=sm_90"],
    ];
    for flags in builds {
        let recording = Recording::of(build("examples/dot.cu", flags), &[]);
        recording.output.success();
        assert_eq!(recording.expect_same_replay().fidelities(), ["exact"], "{flags:?}");
        let info = recording.run("info", &["--json"]).json();
        let launch = &info["launches"][0];
        assert_eq!(
            (&info["complete"], &launch["index"], &launch["kernel"]),
            (&json!(true), &json!(0), &json!("dot"))
        );
        assert_eq!((&launch["grid"], &launch["block"]), (&json!([8, 1, 1]), &json!([128, 1, 1])));
    }
}

#[test]
fn memory() {
    record(&program("memory.cu", &[]), &[], &[]).expect_ok();
}

#[test]
fn frequent_calls_are_answered_in_the_program_for_each_thread() {
    let program = program("frequent.cu", &["-g"]);
    record(&program, &["--devices", "2", "--chaos=1"], &[]).expect_ok();
    let recording = record(&program, &["--devices", "2"], &[]);
    recording.expect_ok();
    // The program asks for its device 76,000 times.
    assert!(recording.run("info", &["--json"]).json()["events"].as_u64() < Some(3000));
    let commands = [
        "b frequent.cu:26 if depth == 3",
        "goto end",
        "reverse-continue",
        "br del 1",
        "reverse-next",
        "reverse-next",
    ];
    let script = commands.into_iter().flat_map(|command| ["-e", command]).chain(["--batch"]);
    let session = recording.run("replay", &Vec::from_iter(script));
    let last_stop = session.success().stdout.rsplit("frame #0").next().unwrap();
    assert!(last_stop.contains("depth=3) at frequent.cu:23"), "{}", session.stdout);
}

#[test]
fn frequent_questions_for_the_last_error_make_no_events() {
    let recording = record(&program("last_error.cu", &[]), &[], &[]);
    recording.expect_same_replay().output.success();
    assert!(recording.run("info", &["--json"]).json()["events"].as_u64().unwrap() < 2000);
}

#[test]
fn streams() {
    record(&program("streams.cu", &[]), &[], &[]).expect_ok();
    let per_thread = program("streams.cu", &["--default-stream=per-thread", "-cudart", "shared"]);
    record(&per_thread, &[], &[]).expect_ok();
}

#[test]
fn graphs() {
    record(&program("graphs.cu", &[]), &[], &[]).expect_ok();
}

#[test]
fn correct_programs_stay_correct_when_work_is_delayed() {
    for name in ["memory.cu", "streams.cu", "graphs.cu", "unasked.cu"] {
        record(&program(name, &[]), &["--chaos=1"], &[]).expect_ok();
    }
}

#[test]
fn textures() {
    record(&program("textures.cu", &[]), &[], &[]).expect_ok();
}

#[test]
fn several_devices() {
    record(&program("devices.cu", &[]), &["--devices", "2"], &[]).expect_ok();
}

#[test]
fn relocatable_code() {
    let sources = ["tests/cuda/programs/linked.cu", "tests/cuda/programs/linked_part.cu"];
    let program = build_together(&sources, &["-rdc=true"]);
    record(&program, &[], &[]).expect_ok();
    // The double is of a later generation than nvcc's default.
    crate::vendor::on_double(&program, &[], &[]).expect_ok();
}

#[test]
fn the_modules_of_a_device_share_its_heap() {
    let program = build_together(&["tests/cuda/programs/heap.cu", "tests/cuda/programs/heap_part.cu"], &[]);
    record(&program, &[], &[]).expect_ok();
}

#[test]
fn the_hosts_few_writes_to_much_memory_are_found() {
    for kind in ["managed", "pinned"] {
        record(&program("managed.cu", &["-DUNSTORED"]), &[], &[kind]).expect_ok();
    }
}

#[test]
fn release_12_keeps_its_own_signatures_across_exec() {
    let home = python_packages("cu12").join("nvidia/cuda_runtime");
    let [own, shared, library] =
        [home.join("include"), cuda_home().join("include"), home.join("lib/libcudart.so.12")]
            .map(|it| it.display().to_string());
    let next = program("memory.cu", &[]);
    record(&program("release12.c", &["-I", &own, "-I", &shared, &library]), &[], &[next.to_str().unwrap()])
        .expect_ok();
}

#[test]
#[ignore = "in `scripts/test long`"]
fn thrust_and_cub() {
    record(&program("thrust.cu", &["-O1"]), &[], &[]).expect_ok();
}

#[test]
fn the_driver_api_loads_ptx_fat_binaries_and_cubins() {
    let driver = program("driver.cc", &["-I", cuda_home().join("include").to_str().unwrap()]);
    for flags in [&["-ptx"][..], &["-fatbin"], &["-cubin", "-lineinfo"]] {
        record(&driver, &[], &[program("driver_kernel.cu", flags).to_str().unwrap()]).expect_ok();
    }
}

#[test]
fn every_form_of_an_instruction_that_ptxas_accepts_runs() {
    let folder = tempfile::tempdir().unwrap();
    let module = folder.path().join("all.ptx");
    let ptxas = cuda_home().join("bin/ptxas");
    let forms = run(Command::new(repository("scripts/instruction_kernels.py")).arg(ptxas).arg("sm_90"));
    assert!(forms.success().stdout.lines().count() > 1500);
    fs::write(&module, &forms.stdout).unwrap();
    let launcher = program("each_kernel.cc", &["-I", cuda_home().join("include").to_str().unwrap()]);
    record(&launcher, &[], &[module.to_str().unwrap()]).expect_ok();
}

#[test]
fn the_size_of_a_trace_follows_what_changes() {
    let large = program("large.cu", &[]);
    let [few, many] = ["1", "51"].map(|launches| {
        let recording = record(&large, &[], &[launches]);
        recording.output.success();
        fs::metadata(&recording.trace).unwrap().len()
    });
    assert!(few < 8 << 20 && (50 * 60_000..50 * 80_000).contains(&(many - few)), "{few} and {many} bytes");
}

#[test]
fn snapshots_can_be_limited_to_some_kernels() {
    let memory = program("memory.cu", &[]);
    let some = record(&memory, &["--snapshots", "^(through|weigh)$"], &[]).fidelities();
    assert_eq!(some, ["boundary-only", "boundary-only", "exact", "boundary-only", "exact"]);
    assert_eq!(
        record(&memory, &["--snapshots", "none"], &[]).expect_same_replay().fidelities(),
        ["boundary-only"; 5]
    );
}
