//! NVML and `nvidia-smi` inside a recording.

use std::path::PathBuf;

use rewarp_testing::{Recording, double_as, python_packages};

use crate::{program, record};

const SONAMES: [&str; 2] = ["libcuda.so.1", "libnvidia-ml.so.1"];

fn management() -> PathBuf {
    let headers = python_packages("nvml").join("nvidia/cu13/include");
    program("management.c", &["-w", "-I", headers.to_str().unwrap()])
}

#[test]
fn nvml_describes_the_software_device_and_does_not_start_it() {
    let recording = record(&management(), &["--devices", "3"], &[]);
    let expected = "GPU 2 of 3: rewarp software device, 81920 MiB, 0 degrees (Not Supported)\nok\n";
    assert_eq!(recording.expect_same_replay().output.success().stdout, expected);
}

#[test]
fn nvml_gives_the_real_librarys_answers() {
    let folder = double_as(&SONAMES);
    let recording = Recording::with(|record| {
        record.env("LD_LIBRARY_PATH", folder.path()).env("FAKE_CUDA_GPUS", "2").arg("--").arg(management())
    });
    let expected = "GPU 1 of 2: Fake GPU, 81559 MiB, 31 degrees (Success)\nok\n";
    assert_eq!(recording.expect_same_replay().output.success().stdout, expected);
}

#[test]
fn nvidia_smi_runs_outside_the_recording_and_is_replayed() {
    let folder = double_as(&SONAMES);
    let tool = folder.path().join("nvidia-smi");
    std::fs::copy(program("tool.c", &[]), &tool).unwrap();
    let recording = Recording::with(|record| {
        let script = r#"found=$("$0" "two words"); echo "$? $found""#;
        record
            .env("LD_LIBRARY_PATH", folder.path())
            .env("FAKE_CUDA_GPUS", "5")
            .args(["--", "sh", "-c", script])
            .arg(&tool)
    });
    assert_eq!(recording.output.success().expect_stderr("a remark").stdout, "6 5 GPUs for two words\n");
    drop(folder);
    recording.expect_same_replay();
}
