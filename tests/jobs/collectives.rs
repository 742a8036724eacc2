//! What the collectives compute, wherever their ranks are.

use std::os::unix::fs::symlink;

use rewarp_testing::{Recording, build, cuda_home, double_as};

use crate::{Job, STAND_INS, build_with_nccl, header_flag, source};

#[test]
fn ranks_with_recorders_of_their_own_replay_alone() {
    let job = Job::new(3);
    for output in job.record(&build_with_nccl("collectives.cu", &[]), &["3"]) {
        assert_eq!(output.success().stdout.clone() + &output.stderr, "ok\n");
    }
    job.expect_clean();
}

#[test]
fn ranks_are_forked_in_one_recording() {
    for chaos in [&[][..], &["--chaos=1"]] {
        let program = build_with_nccl("collectives.cu", &[]);
        let recording = Recording::with(|record| record.args(chaos).arg(&program).arg("4"));
        recording.expect_ok();
        recording.run("check", &[]).success();
    }
}

#[test]
fn one_thread_drives_two_devices() {
    let program = build_with_nccl("devices.cu", &[]);
    let recording = Recording::with(|record| record.args(["--devices", "2"]).arg(&program));
    recording.expect_ok();
    recording.run("check", &[]).success();
    Recording::with(|record| record.args(["--devices", "2"]).arg(&program).arg("abort")).expect_ok();
}

#[test]
fn what_arrives_is_an_input_of_recomputation() {
    let job = Job::new(2);
    job.record(&build_with_nccl("large.cu", &[]), &[]).iter().for_each(|output| _ = output.success());
    let info = job.run(["info", "1.rwt"]);
    assert!(info.success().stdout.contains("recomputed"), "{}", info.stdout);
    job.expect_clean();
}

#[test]
fn collectives_go_on_when_the_device_is_full() {
    let program = build_with_nccl("full.cu", &[]);
    let double = double_as(&["libcuda.so.1"]);
    for device in ["soft", "vendor"] {
        let recording = Recording::with(|record| {
            record.env("LD_LIBRARY_PATH", double.path()).args(["--device", device]).arg(&program)
        });
        recording.expect_ok();
        assert_eq!(recording.fidelities(), ["exact"; 6]);
    }
}

#[test]
fn rccl_is_a_dialect() {
    let program = build(source("rccl.c"), &["-L", &STAND_INS, "-lrccl", "-lamdhip64"]);
    let recording = Recording::with(|record| record.args(["--devices", "2"]).arg(&program));
    recording.expect_ok();
    recording.run("check", &[]).success();
}

#[test]
fn beside_a_gpu_the_real_library_is_called() {
    let include = format!("-I{}", cuda_home().join("include").display());
    let double = build(source("nccl_double.cc"), &["-shared", "-fPIC", &include, &header_flag()]);
    let folder = double_as(&["libcuda.so.1"]);
    let program = build_with_nccl("collectives.cu", &[]);
    let record = || {
        Recording::with(|record| {
            record.env("LD_LIBRARY_PATH", folder.path()).arg(&program).args(["3", "double"])
        })
    };
    let without = record();
    without.output.expect_stderr("collectives go over rewarp's sockets");
    without.expect_ok();

    symlink(double, folder.path().join("libnccl.so.2")).unwrap();
    let recording = record();
    recording.expect_ok();
    recording.run("check", &[]).success();
    let names = std::fs::read_dir(recording.folder()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.filter(|name| name.to_string_lossy().starts_with("double")).count() > 50);
}
