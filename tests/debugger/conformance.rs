//! What every plugin must pass: one small program of its own, through the same commands and scripts.

use std::path::PathBuf;

use rewarp_testing::{Hip, Recording, build, build_as_hip, repository};

use crate::{Program, Test, check};

const SCRIPTS: [&str; 3] = ["replay", "core", "live"];

/// A plugin's name, its program, and how to build that.
type Entry = (&'static str, &'static str, fn(&str) -> PathBuf);

const PLUGINS: &[Entry] = &[
    ("abacus", "tests/debugger/plugins/abacus.c", |source| build(source, &["-g"])),
    ("cuda", "tests/debugger/plugins/cuda.cu", |source| build(source, &["-g", "-G"])),
    ("hip", "tests/debugger/plugins/cuda.cu", |source| build_as_hip(source, Hip::Five, &["-g", "-O0"])),
    ("hip_rdna", "tests/debugger/plugins/cuda.cu", |source| build_as_hip(source, Hip::Rdna, &["-g", "-O0"])),
    ("opencl", "tests/debugger/plugins/opencl.c", |source| build(source, &["-g", "-lOpenCL"])),
];

pub fn tests() -> Vec<(String, Test)> {
    let mut all: Vec<(String, Test)> =
        vec![("conformance_covers_every_plugin".into(), Box::new(covers_every_plugin))];
    for &(name, source, build) in PLUGINS {
        all.push((format!("conformance_{name}_trace"), Box::new(move || trace(build(source)))));
        for script in SCRIPTS {
            let path = repository(format!("tests/debugger/plugins/{script}.lldb"));
            let test =
                move || check(&path, Some(Program { source: source.into(), executable: build(source) }));
            all.push((format!("conformance_{name}_{script}"), Box::new(test)));
        }
    }
    all
}

fn covers_every_plugin() {
    for plugin in rewarp_plugins::all() {
        assert!(
            PLUGINS.iter().any(|it| it.0 == plugin.name()),
            "{} has no conformance program",
            plugin.name()
        );
    }
}

fn trace(program: PathBuf) {
    let recording = Recording::of(program, &[]);
    assert_eq!(recording.output.success().stdout, "1 112\n");
    recording.expect_same_replay().expect_exact_launches();
    let launch = &recording.run("info", &["--json"]).json()["launches"][0];
    assert_eq!(
        (&launch["kernel"], &launch["grid"][0], &launch["block"][0]),
        (&"scale".into(), &2.into(), &32.into())
    );
    assert_eq!(recording.run("check", &["--json"]).json()["findings"], serde_json::json!([]));
    recording.run("extract", &["--launch", "0", "-o", "launch.rwt"]).success();
    let verify = rewarp_testing::run(
        rewarp_testing::rewarp().current_dir(recording.folder()).args(["verify", "launch.rwt"]),
    );
    assert!(verify.success().stdout.contains(": exact"), "{}", verify.stdout);
}
