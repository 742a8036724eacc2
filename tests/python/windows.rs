//! Breakpoints in code that was loaded before the keyframe at which replay starts.

use rewarp_testing::{Recording, conda_environment};

use crate::{expect_session, script};

fn record(release: &str, options: &[&str]) -> Recording {
    let python = conda_environment(&format!("python{release}")).join("bin/python");
    Recording::with(|record| {
        record.env_clear().env("HOME", std::env::var_os("HOME").unwrap()).args(options);
        record.arg("--").arg(python).arg("-B").arg(script("long.py"))
    })
}

#[test]
fn lines_are_found_after_a_jump_and_in_a_window() {
    for (release, window) in
        [("3.10", &["--last", "400ms"][..]), ("3.13", &["--last", "400ms"]), ("3.14", &[])]
    {
        let recording = record(release, &[&["--segment-length", "100ms"], window].concat());
        let steps = [
            ["goto end", ""],
            ["b long_helper.py:@head if value == 398", ""],
            ["reverse-continue", "long_helper.py:@head"],
            ["py print parts", r"\[398, 398\]"],
            ["py reverse-next", "long_helper.py:@append"],
            ["py up", "long.py"],
            ["py print total", "158006"],
        ];
        expect_session(&recording, &recording.trace, "long_helper.py", &[], &steps);
        let report = recording.run("pack", &["-o", "packed.rwt"]);
        assert!(
            report.success().stdout.split("programs and").next().unwrap().contains("long_helper.py"),
            "{report:?}"
        );
    }
}
