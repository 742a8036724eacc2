//! The tutorial's training run, in conda-forge's PyTorch.

use rewarp_testing::{Recording, conda_environment, repository};

use crate::expect_session;

#[test]
fn a_nan_leads_to_its_line_and_a_gradient_to_its_forward_line() {
    let python = conda_environment("pytorch").join("bin/python");
    let recording = Recording::with(|record| {
        record.args(["--device", "soft"]).arg(python).arg(repository("examples/train.py"))
    });
    assert!(recording.output.success().stdout.ends_with("step 30: loss nan\n"));
    let steps = [
        ["b train.py:17 if step > 27 and loss.isnan()", ""],
        ["continue", "<module> at .*train.py:17"],
        ["py print step, data.sum().item()", r"^\(30, 28.0\)"],
        ["py print data.view(2, 4).T[1]", r"^float32 \[2\] on cuda:0.*\[6.0, 2.0\]\n$"],
        ["py print data[data > 5].bfloat16() / 3", r"^bfloat16 \[2\] on cpu.*\[2.328125, 2.0\]"],
        ["py origin loss", r"train.py:9 .*aten::div.*thread\(7,0,0\) .*makes the NaN from inf and 0"],
        ["py next", "train.py:18"],
        ["image list -b", "libtorch_cuda"],
        [
            "py last scale.grad",
            "aten::sum, from <module> at train.py:17, for the forward pass of loss_of at train.py:8",
        ],
        [
            "gpu launches BUnaryFunctor --backtraces",
            r"in aten::div in DivBackward0\n[^\n]*train.py:17\n +for the forward pass of loss_of at train.py:9",
        ],
    ];
    expect_session(&recording, &recording.trace, "", &[], &steps);

    let info = recording.run("info", &["--json"]).json();
    assert!(info["launches"].as_array().unwrap().iter().any(|launch| launch["operator"] == "aten::mean"));

    recording.run("timeline", &["--no-check", "-o", "t.json"]).success();
    let timeline: serde_json::Value =
        serde_json::from_slice(&std::fs::read(recording.folder().join("t.json")).unwrap()).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap();
    let is_backward = |event: &&serde_json::Value| {
        event["cat"] == "kernel" && event["args"]["operator"] == "aten::div in DivBackward0"
    };
    let lines: Vec<_> =
        events.iter().filter(is_backward).map(|event| &event["args"]["forward pass"]).collect();
    assert!(lines.len() >= 32 && lines.iter().all(|line| *line == "loss_of at train.py:9"), "{lines:?}");
    assert!(events.iter().any(|event| event["cat"] == "operator" && event["name"] == "aten::mean"));
}
