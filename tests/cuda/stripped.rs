//! NVIDIA's static runtime, in programs without symbols.

use std::process::Command;

use rewarp_testing::{Recording, build, python_packages, run, tool};

use crate::record;

#[test]
fn a_stripped_program_does_what_the_whole_one_does() {
    let whole = record(&build("examples/dot.cu", &[]), &[], &[]);
    for flag in ["-Xlinker=-s", "-Xlinker=-s,--gc-sections,--no-relax"] {
        let recording = record(&build("examples/dot.cu", &[flag]), &[], &[]);
        assert_eq!(recording.output.success().stdout, whole.output.stdout);
        recording.expect_same_replay().expect_exact_launches();
    }
}

#[test]
fn an_unknown_release_is_refused_with_the_way_round() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("dot");
    // No release is recognised without the unwinding tables.
    let mut strip = Command::new(tool("strip"));
    run(strip.arg("-R.eh_frame").arg(build("examples/dot.cu", &[])).arg("-o").arg(&program)).success();
    let recording = record(&program, &[], &[]);
    recording.output.expect_status(125).expect_stderr("without symbols").expect_stderr("-cudart shared");
    record(&build("examples/dot.cu", &["-Xlinker=-s", "-cudart", "shared"]), &[], &[]).output.success();
}

/// The other release is loaded first, and lays out a device's properties in another way.
#[test]
fn the_runtime_inside_cuda_bindings_keeps_its_own_release() {
    let script = "import ctypes; ctypes.CDLL('libcudart.so.12')
from cuda.bindings import runtime
status, properties = runtime.cudaGetDeviceProperties(0)
print(int(status), properties.major, properties.multiProcessorCount, int(runtime.cudaMalloc(8)[0]))";
    let recording = Recording::with(|record| {
        record
            .env("PYTHONPATH", python_packages("clients"))
            .args(["--device", "soft", "python3", "-c", script])
    });
    assert_eq!(recording.output.success().stdout, "0 8 8 0\n");
}
