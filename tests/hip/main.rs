//! Records HIP programs that real compilers built, then replays and verifies them.

mod api;
mod vendor;

use std::path::Path;

use rewarp_testing::Recording;

fn record(program: &Path, args: &[&str]) -> Recording {
    Recording::with(|record| record.args(["--device", "soft", "--"]).arg(program).args(args))
}
