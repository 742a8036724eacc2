//! The virtual memory API, memory that processes share, and waits for values, on both back ends.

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
fn an_access_that_a_mapping_does_not_allow_faults() {
    let mappings = program("mappings.cu", &[]);
    for case in ["unmapped", "no access", "read-only"] {
        for recording in [record(&mappings, &[], &[case]), on_double(&mappings, &[case], &[])] {
            recording.output.expect_stderr("the kernel peek faulted");
            recording.expect_ok();
        }
    }
}

#[test]
fn processes_share_memory_and_events() {
    for flags in [&[][..], &["-DUNSTORED"]] {
        let sharing = program("sharing.cu", flags);
        let delayed = record(&sharing, &["--chaos=1"], &[]);
        for recording in [record(&sharing, &[], &[]), delayed, on_double(&sharing, &[], &[])] {
            recording.expect_ok();
            let report = recording.run("check", &["--json"]).json();
            assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report:#}");
            assert_eq!(report["findings"][0]["kind"], "api-error", "{report:#}");
        }
    }
}

#[test]
fn one_handle_opens_on_two_devices() {
    record(&program("sharing.cu", &["-DSECOND_DEVICE"]), &["--devices", "2"], &[]).expect_ok();
}

#[test]
fn a_stream_waits_for_a_value() {
    let values = program("values.cu", &[]);
    for recording in
        [record(&values, &[], &[]), record(&values, &["--chaos=1"], &[]), on_double(&values, &[], &[])]
    {
        recording.expect_ok();
    }
    for recording in [record(&values, &[], &["no host"]), on_double(&values, &["no host"], &[])] {
        recording.run("check", &[]).success();
    }
}
