//! Arrays on the host and on the device, and the kernels that write them.

use std::path::Path;
use std::process::Command;

use rewarp_testing::{Recording, build, conda_environment, python_packages, run};

use crate::{debug, expect_session, line_of, script};

#[test]
fn numpy_loads_what_the_debugger_saves_of_its_views() {
    const EXPRESSIONS: [&str; 10] = [
        "base",
        "base[1:, ::-1, None, -2]",
        "base[..., 3][1]",
        "base + 1",
        "base[base > 7]",
        "arrays['turned']",
        "arrays['half']",
        "arrays['wide']",
        "arrays['spread']",
        "arrays['empty']",
    ];
    let numpy = python_packages("numpy");
    let recording =
        Recording::with(|record| record.env("PYTHONPATH", &numpy).arg("python3").arg(script("arrays.py")));
    let mut commands = vec![format!("b arrays.py:{}", line_of("arrays.py", "ready")), "continue".into()];
    commands
        .extend((0..).zip(EXPRESSIONS).map(|(number, it)| format!("gpu tensor {it} --save {number}.npy")));
    let outputs = debug(&recording, &recording.trace, &[], &commands);
    let summary =
        "NaNs: 1, first at [1, 2, 3]; infinities: 1, first at [2, 0, 0]\n[[[0.0, 0.25, 0.5, 0.75, 1.0],\n";
    assert!(
        outputs[2].starts_with("float32 [3, 4, 5] on cpu") && outputs[2].contains(summary),
        "{outputs:#?}"
    );
    let mut check = Command::new("python3");
    check.env("PYTHONPATH", numpy).current_dir(recording.folder()).arg(script("arrays.py")).args(EXPRESSIONS);
    let checked = run(&mut check);
    assert_eq!(checked.status, 0, "{}\n{outputs:#?}", checked.stderr);
}

#[test]
fn a_pointer_is_a_tensor_with_a_shape() {
    let recording = Recording::of(build("tests/python/pointer.cu", &["-g"]), &[]);
    for options in [&[][..], &["--gdb"]] {
        let steps = [
            ["b pointer.cu:8", ""],
            ["continue", ""],
            [
                "gpu tensor values --shape 2,3",
                r"^int16 \[2, 3\].*min -3, max 5.*\[\[0, 1, 2\],\n \[-3, 4, 5\]\]",
            ],
            ["gpu tensor values + 3 --shape 1 --type uint16", r"\[65533\]"],
            ["gpu tensor values --shape 1000000", "error: .*unavailable"],
        ];
        expect_session(&recording, &recording.trace, "", options, &steps);
    }
}

#[test]
fn a_nan_leads_to_its_kernel_and_its_python_line() {
    // By this name they are known to be libraries.
    let folder = tempfile::tempdir().unwrap();
    let packages = folder.path().join("site-packages");
    std::os::unix::fs::symlink(python_packages("clients"), &packages).unwrap();
    let toolkit = packages.join("nvidia/cu13");
    let recording = Recording::with(|record| {
        record
            .env("PYTHONPATH", &packages)
            .env("CUDA_HOME", &toolkit)
            .env("LD_LIBRARY_PATH", toolkit.join("lib"));
        record.args(["--device", "soft", "python3"]).arg(script("kernels.py"))
    });
    let steps = [
        ["b kernels.py:@launch", ""],
        ["continue", "normalize at .*:@launch"],
        ["py step", "launch 0 of __main__::divide,"],
        ["py bt", r"in libraries.*\* #\d+ normalize at .*:@launch.*<module> at .*:@call"],
        ["py reverse-finish", "normalize at .*:@launch"],
        ["b kernels.py:@after", ""],
        ["continue", "<module> at .*:@after"],
        ["py print values", r"float32 \[4\].*NaNs: 1, first at \[2\].*\[1.0, 2.0, nan, 4.0\]"],
        [
            "py origin values",
            r"values\[2\] is nan.*normalize at kernels.py:@launch .*kernels.py:@divide .*thread\(2,0,0\)",
        ],
        [
            "gpu launches --backtraces",
            "from normalize at kernels.py:@launch\n    from <module> at kernels.py:@call\n",
        ],
        ["py last values[1]", r"values\[1\] is 2.0.*\[from normalize at kernels.py:\d+\].*thread\(1,0,0\)"],
    ];
    expect_session(&recording, &recording.trace, "kernels.py", &[], &steps);

    let report = recording.run("check", &["--json"]).json();
    let sites = report["findings"][0]["sites"].as_array().unwrap();
    let lines: Vec<_> = sites.iter().map(|site| site["line"].as_u64().unwrap() as usize).collect();
    assert_eq!(lines, ["divide", "launch"].map(|mark| line_of("kernels.py", mark)), "{report:#}");
    assert!(report["findings"][0]["notes"].to_string().contains("<module>"), "{report:#}");
}

#[test]
#[ignore = "in `scripts/test long`"]
fn cupys_arrays_are_shown_computed_with_and_kept_in_a_core() {
    let cache = tempfile::tempdir().unwrap();
    let record = |last| {
        Recording::with(|record| {
            let toolkit = python_packages("cupy").join("nvidia/cu13");
            record.env("CUDA_PATH", &toolkit).env("LD_LIBRARY_PATH", toolkit.join("lib"));
            record.env("PYTHONPATH", python_packages("cupy")).env("CUPY_CACHE_DIR", cache.path());
            record.args(["--device", "soft", "python3"]).arg(script("cupy_arrays.py")).arg(last)
        })
    };
    let other = record("7");
    // This one finds its kernel in the cache, and so replays quickly.
    let recording = record("6");
    let report = recording.run("diff", &[other.trace.to_str().unwrap(), "--json"]).expect_status(1).json();
    assert_eq!(report["first"]["elements"][0]["tensor"], "grid[1, 2]", "{report:#}");

    let steps = [
        ["b cupy_arrays.py:@log", ""],
        ["continue", ""],
        ["py print views['turned']", r"float32 \[3, 2\] on cuda:0.*\[\[3.0, 6.0\],\n \[2.0, 5.0\],"],
        ["py print grid.sum(axis=0)", r"\[5.0, 7.0, 9.0\]\n\[computed on the CPU"],
        ["py print grid.reshape(6)[4]", r"^float32 \[\] on cuda:0, at \w+\n5.0\n$"],
        ["breakpoint delete 1", ""],
        ["b cupy_arrays.py:@after if cupy.isnan(grid).any()", ""],
        ["continue", "breakpoint 2"],
        ["py print _", "^2\n"],
        ["py origin grid", r"grid\[0, 0\] is nan.*cupy_arrays.py:@log .*launch 2"],
        ["save-core core", ""],
    ];
    expect_session(&recording, &recording.trace, "cupy_arrays.py", &[], &steps);
    let steps = [
        ["py locals", r"grid = <float32 \[2, 3\] on cuda:0> \[\[nan, nan, -2.36"],
        ["gpu tensor views['turned']", r"NaNs: 2, first at \[1, 0\]"],
    ];
    expect_session(&recording, Path::new("core"), "", &[], &steps);
}

#[test]
#[ignore = "in `scripts/test long`"]
fn jaxs_arrays_are_shown_and_computed_with() {
    let python = conda_environment("python3.13").join("bin/python");
    let recording = Recording::with(|record| {
        record.env("PYTHONPATH", python_packages("jax")).env("JAX_PLATFORMS", "cpu");
        record.arg(python).arg(script("jax_arrays.py"))
    });
    let steps = [
        ["b jax_arrays.py:@ready", ""],
        ["continue", ""],
        [
            "py print arrays['bfloat16']",
            r"^bfloat16 \[2, 3\] on cpu.*\[\[0.0, 1.0, 2.0\],\n \[3.0, 4.0, 5.0\]\]",
        ],
        ["gpu tensor arrays['float8_e4m3fn'][:, 2]", r"^float8_e4m3fn \[2\].*\[2.0, 5.0\]"],
        ["py print arrays['float32'].sum(axis=1)", r"\[3.0, 12.0\]"],
        ["py print gone", "error: .*deleted"],
    ];
    expect_session(&recording, &recording.trace, "jax_arrays.py", &[], &steps);
}
