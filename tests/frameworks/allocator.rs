//! PyTorch's allocator over the virtual memory API and NVML.

use rewarp_testing::{Recording, conda_environment};

use crate::{expect_clean, program};

#[test]
fn expandable_segments_grow_shrink_and_run_out() {
    let python = conda_environment("pytorch").join("bin/python");
    expect_clean(&Recording::with(|record| {
        record.args(["--device", "soft"]).arg(python).arg(program("expandable.py"))
    }));
}
