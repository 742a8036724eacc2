//! PyTorch's allocator over the virtual memory API and NVML.

use rewarp_testing::{Recording, conda_environment};

use crate::program;

#[test]
#[ignore = "in `scripts/test long`"]
fn expandable_segments_grow_shrink_and_run_out() {
    let python = conda_environment("pytorch").join("bin/python");
    let recording =
        Recording::with(|record| record.args(["--device", "soft"]).arg(python).arg(program("expandable.py")));
    assert_eq!(recording.output.success().stdout, "ok\n");
    assert!(!recording.output.stderr.contains("rewarp:"), "{}", recording.output.stderr);

    // The script's last allocation is meant to fail.
    let report = recording.expect_exact_launches().run("check", &[]);
    let text = &report.expect_status(1).stdout;
    assert!(text.contains("findings: 1;") && text.contains("CUDA_ERROR_OUT_OF_MEMORY"), "{text}");
}
