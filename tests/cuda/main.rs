//! Records CUDA programs that the real nvcc built, then replays and verifies them.

mod api;
mod clients;
mod code;
mod failures;
mod hopper;
mod management;
mod mappings;
mod rules;
mod stripped;
mod vendor;

use std::path::{Path, PathBuf};

use rewarp_testing::{Recording, build};

fn program(name: &str, flags: &[&str]) -> PathBuf {
    build(Path::new("tests/cuda/programs").join(name), flags)
}

fn record(program: &Path, options: &[&str], args: &[&str]) -> Recording {
    Recording::with(|record| {
        record.args(["--device", "soft"]).args(options).arg("--").arg(program).args(args)
    })
}
