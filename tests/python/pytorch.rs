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
        ["b train.py:17 if step == 30", ""],
        ["continue", "<module> at .*train.py:17"],
        ["py origin loss", r"train.py:9 .*aten::div.*thread\(7,0,0\) .*makes the NaN from inf and 0"],
        ["py next", "train.py:18"],
        [
            "py last scale.grad",
            "in MulBackward0, from <module> at train.py:17, for the forward pass of loss_of at train.py:8",
        ],
    ];
    expect_session(&recording, &recording.trace, "", &[], &steps);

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
