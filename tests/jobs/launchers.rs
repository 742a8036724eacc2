//! Jobs under the launchers that users have, with no settings of rewarp's.

use std::path::PathBuf;
use std::process::Command;

use rewarp_testing::{Recording, conda_environment, rewarp_path, run, tool};

use crate::{Job, build_with_nccl, expect_finding, source};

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
