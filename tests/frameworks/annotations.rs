//! NVTX's ranges, marks and regions of memory.

use rewarp_schema::Trace;
use rewarp_schema::device::Action;
use rewarp_testing::{Recording, build, python_packages};

use crate::{expect_findings, program};

/// Each as its stage, its domain and its name.
pub fn annotations(recording: &Recording) -> Vec<String> {
    let mut texts = Vec::new();
    let trace = Trace::open(&recording.trace).unwrap();
    for index in 0..trace.device_record_count() {
        if let Action::Annotated(it) = trace.device_record(index).unwrap().action {
            texts.push(format!("{:?} {}/{}", it.stage, it.domain, it.name));
        }
    }
    texts
}

#[test]
fn ranges_are_recorded_and_regions_have_bounds() {
    let headers = format!("-I{}", python_packages("nvtx").join("nvidia/cu13/include").display());
    let recording = Recording::of(build(program("annotated.cu"), &["-g", "-lineinfo", &headers]), &[]);
    recording.output.success();
    let expected = [
        "Begin /outer",
        "Begin /löad",
        "Begin solver/step",
        "Begin /inner",
        "End /inner",
        "End solver/step",
        "End /löad",
        "Mark /done",
    ];
    assert_eq!(annotations(recording.expect_same_replay()), expected);
    expect_findings(&recording, &program("annotated.cu"), &["out-of-bounds", "use-after-free"]);
}

#[test]
fn the_older_library_is_recorded_too() {
    let library = python_packages("nvtx").join("nvidia/nvtx/lib/libnvToolsExt.so.1");
    let script =
        format!("import ctypes; it = ctypes.CDLL({library:?}); it.nvtxRangePushA(b'a'); it.nvtxRangePop()");
    let recording = Recording::of("python3", &["-c", &script]);
    recording.output.success();
    assert_eq!(annotations(&recording), ["Begin /a", "End /a"]);
    recording.run("check", &[]).success();
}
