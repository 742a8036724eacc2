//! Jobs under the launchers that users have, with no settings of rewarp's.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use rewarp_testing::{Recording, conda_environment, rewarp_path, run, tool};

use crate::{Job, STAND_INS, build_with_nccl, expect_finding, source};

fn mpi_program() -> PathBuf {
    let flags = |which| run(Command::new(tool("mpicc")).arg(which)).success().stdout.clone();
    let flags = flags("--showme:compile") + &flags("--showme:link");
    let flags = flags.split_whitespace().filter(|it| *it != "-pthread").chain(["-DOMPI_SKIP_MPICXX"]);
    build_with_nccl("mpi.cu", &Vec::from_iter(flags))
}

const MPIRUN: [&str; 4] = ["--allow-run-as-root", "--oversubscribe", "-np", "2"];
const RECORD_RANK: [&str; 5] = ["record", "--device", "soft", "-o", "%q{OMPI_COMM_WORLD_RANK}.rwt"];

#[test]
fn mpirun_starts_a_recorder_for_each_rank() {
    let job = Job::new(2);
    let mut mpirun = job.command(Command::new(tool("mpirun")));
    let output = run(mpirun.args(MPIRUN).arg(rewarp_path()).args(RECORD_RANK).arg(mpi_program()));
    assert_eq!(output.success().stdout, "ok\nok\n");
    job.expect_clean();
}

#[test]
fn mpi_ranks_meet_across_two_network_namespaces() {
    let job = Job::new(2);
    let mut unshare = job.command(Command::new(tool("unshare")));
    unshare.args(["--user", "--map-root-user", "--net", "--uts", "sh"]).arg(source("two_hosts.sh"));
    let output = run(unshare.args(MPIRUN).arg(rewarp_path()).args(RECORD_RANK).arg(mpi_program()));
    assert_eq!(output.success().stdout, "ok\nok\n");
    job.expect_clean();
}

fn torchrun(command: &mut Command) -> &mut Command {
    command.arg(conda_environment("pytorch").join("bin/python"));
    command.args([
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
    ])
}

#[test]
fn under_torchrun_ddp_and_fsdp_have_the_gradients_of_one_process() {
    let recording =
        Recording::with(|record| torchrun(record.args(["--device", "soft"])).arg(source("train.py")));
    assert_eq!(recording.output.success().stdout, "ok\nok\n");
    assert!(!recording.output.stderr.contains("rewarp:"), "{}", recording.output.stderr);
    recording.run("check", &[]).success();
}

#[test]
#[ignore = "in `scripts/test long`"]
fn torchrun_starts_a_recorder_for_each_rank_and_check_finds_the_one_that_skips() {
    let job = Job::new(2);
    let python = conda_environment("pytorch").join("bin/python");
    let mut launcher = job.command(Command::new("env"));
    // The launcher imports this PyTorch too, which is installed without most of NVIDIA's libraries.
    let missing = tempfile::tempdir().unwrap();
    for library in std::fs::read_dir(&*STAND_INS).unwrap().map(Result::unwrap) {
        if !["libcuda", "libnvidia"]
            .iter()
            .any(|start| library.file_name().to_string_lossy().starts_with(start))
        {
            symlink(library.path(), missing.path().join(library.file_name())).unwrap();
        }
    }
    launcher.env("LD_LIBRARY_PATH", missing.path());
    torchrun(&mut launcher).arg("--no-python").arg(rewarp_path());
    launcher.args(["record", "--device", "soft", "-o", "%q{RANK}.rwt"]);
    let output = run(launcher.arg(python).arg(source("skip.py")));
    assert_eq!(output.stdout, "ok\nok\n", "{}", output.stderr);
    let report = job.run_on_all("check", &["--kind", "collective", "--json"]);
    expect_finding(&report, "collective", "rank 1", "skip.py", "skip");
}
