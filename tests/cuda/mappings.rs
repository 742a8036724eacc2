//! The virtual memory API and waits for values, on both back ends.

use rewarp_testing::{rewarp, run};

use crate::vendor::on_double;
use crate::{program, record};

#[test]
fn kernels_and_copies_span_neighbouring_mappings() {
    let mappings = program("mappings.cu", &[]);
    for recording in [record(&mappings, &[], &[]), on_double(&mappings, &[], &[])] {
        recording.expect_ok();
        recording.run("check", &[]).success();
        recording.run("extract", &["--launch", "0", "-o", "one.rwt"]).success();
        run(rewarp().arg("verify").arg(recording.folder().join("one.rwt"))).success();
    }
}

#[test]
fn what_has_been_unmapped_faults() {
    let mappings = program("mappings.cu", &[]);
    for recording in [record(&mappings, &[], &["unmapped"]), on_double(&mappings, &["unmapped"], &[])] {
        assert_eq!(recording.output.success().expect_stderr("peek").stdout, "ok\n");
    }
}

#[test]
fn a_stream_waits_for_a_value() {
    let values = program("values.cu", &[]);
    for recording in
        [record(&values, &[], &[]), record(&values, &["--chaos=1"], &[]), on_double(&values, &[], &[])]
    {
        recording.expect_ok();
        recording.run("check", &[]).success();
    }
}
