//! `timeline`, in both formats, and jobs of several ranks.

use std::fs;
use std::process::Command;

use rewarp_testing::{Recording, build, rewarp, rewarp_path, run, tool};
use serde_json::Value;

use crate::{on, stages};

fn events(path: &std::path::Path) -> Vec<Value> {
    serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap()["traceEvents"]
        .as_array()
        .unwrap()
        .clone()
}

/// The page once its script has run, without that script and its data.
fn in_browser(page: &std::path::Path, fragment: &str) -> String {
    let mut browser = Command::new(tool("chromium"));
    browser.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--dump-dom",
    ]);
    browser.arg(format!("--user-data-dir={}", page.with_extension("profile").display()));
    let shown = run(browser.arg(format!("file://{}{fragment}", page.display())));
    shown.success().stdout.split("<script").next().unwrap().into()
}

#[test]
fn the_page_opens_on_the_first_finding_with_its_tensors() {
    let recording = Recording::of(build("tests/bugs/softmax_overflow.cu", &["-g", "-G"]), &[]);
    recording.run("timeline", &["-o", "t.html"]).success();
    let page = recording.folder().join("t.html");
    let shown = in_browser(&page, "");
    for text in [
        "<h2 id=\"name\">normalize</h2>",
        "softmax_overflow.cu:11</td>",
        "<th>stack</th><td>main at softmax_overflow.cu:24</td>",
        "NaNs, in red: 2",
        "infinities, in yellow: 2",
    ] {
        assert!(shown.contains(text), "{text} is not in {shown}");
    }
    let ticks = shown.split_once("Ticks: ").unwrap().1.split_once(". Tracks").unwrap().0;
    let numbers =
        ticks.split(", ").map(|tick| tick.split(' ').next().unwrap().replace('.', "").parse().unwrap());
    let numbers: Vec<u64> = numbers.collect();
    let step = numbers[1] - numbers[0];
    assert!(
        ["1", "2", "5"].contains(&step.to_string().trim_end_matches('0')) && numbers[0].is_multiple_of(step),
        "{ticks}"
    );

    let found = in_browser(&page, "#EXPON");
    assert!(found.contains("<h2 id=\"name\">exponentiate</h2>") && found.contains("1 of 1;"), "{found}");
}

#[test]
fn each_kernel_lies_inside_the_call_that_launched_it() {
    let recording = stages(&["0.5", "3"]);
    recording.run("timeline", &["-o", "t.json"]).success();
    let events = events(&recording.folder().join("t.json"));
    let span = |event: &Value| {
        (event["ts"].as_f64().unwrap(), event["ts"].as_f64().unwrap() + event["dur"].as_f64().unwrap())
    };
    let kernels: Vec<_> = events.iter().filter(|it| it["cat"] == "kernel").collect();
    assert_eq!(kernels.iter().map(|it| &it["name"]).collect::<Vec<_>>(), ["fill", "nudge", "scale<2>"]);
    for (kernel, call) in kernels.iter().zip(events.iter().filter(|it| it["name"] == "__cudaLaunchKernel")) {
        assert!(span(call).0 <= span(kernel).0 && span(kernel).1 <= span(call).1, "{kernel} {call}");
    }
    assert_eq!(events.iter().rfind(|it| it["ph"] == "C").unwrap()["args"]["bytes"], 132);
    recording.run("timeline", &["-o", "t.txt"]).expect_status(2).expect_stderr(".html");
}

#[test]
fn kernels_have_counts_and_named_arguments() {
    let recording = Recording::of(build("examples/dot.cu", &["-g", "-G"]), &[]);
    recording.run("timeline", &["-o", "t.json"]).success();
    let all: Value = serde_json::from_slice(&fs::read(recording.folder().join("t.json")).unwrap()).unwrap();
    let count = |name: &str| all["kernels"]["dot"][name].as_u64().unwrap();
    // Two vectors of 1,024 floats go in, and eight sums come out.
    assert_eq!([count("loaded_bytes"), count("stored_bytes")], [8192, 32]);
    assert!((1..count("warp_instructions") / 2).contains(&count("divergent_instructions")));
    let launch =
        events(&recording.folder().join("t.json")).into_iter().find(|it| it["name"] == "dot").unwrap();
    assert!(launch["args"]["arguments"].as_str().unwrap().ends_with("n=1024"), "{launch}");
}

#[test]
fn findings_lie_on_their_launches() {
    let recording = Recording::of(build("tests/cuda/programs/fault.cu", &["-lineinfo"]), &["overrun"]);
    recording.run("timeline", &["-o", "t.json"]).success();
    let launch =
        events(&recording.folder().join("t.json")).into_iter().find(|it| it["name"] == "overrun").unwrap();
    assert!(launch["args"]["findings"].as_str().unwrap().starts_with("out-of-bounds"), "{launch}");
}

#[test]
fn the_page_shows_a_launch_and_treats_names_as_text() {
    let recording = stages(&["0.5", "3"]);
    let (hostile, page) = (recording.folder().join("<!--<script>.rwt"), recording.folder().join("t.html"));
    fs::rename(&recording.trace, &hostile).unwrap();
    on("timeline", &hostile, &["-o", page.to_str().unwrap()]).success();
    let shown = in_browser(&page, "#2");
    for text in [
        "<h2 id=\"name\">scale&lt;2&gt;</h2>",
        "<th>goto</th><td>L2:0</td>",
        "<th>changed buffers</th><td>0x2000",
    ] {
        assert!(shown.contains(text), "{text} is not in {shown}");
    }
}

#[test]
fn two_ranks_replay_alone_and_merge() {
    let flags = |which| run(Command::new(tool("mpicc")).arg(which)).success().stdout.clone();
    let flags = flags("--showme:compile") + &flags("--showme:link");
    let flags: Vec<_> =
        flags.split_whitespace().filter(|it| *it != "-pthread").chain(["-DOMPI_SKIP_MPICXX"]).collect();
    let folder = tempfile::tempdir().unwrap();
    let mut mpirun = Command::new(tool("mpirun"));
    mpirun.args("--allow-run-as-root --oversubscribe -np 2 --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo".split(' '));
    mpirun.arg(rewarp_path()).args(["record", "-o", "run.%q{OMPI_COMM_WORLD_RANK}.rwt"]);
    run(mpirun
        .arg(build("tests/traces/programs/ranks.cu", &flags))
        .env("PMIX_MCA_gds", "hash")
        .current_dir(&folder))
    .success();
    for rank in 0..2 {
        let replay = on("replay", &folder.path().join(format!("run.{rank}.rwt")), &["--run"]);
        assert_eq!(replay.success().stdout, format!("rank {rank} of sum 25\n"));
    }
    run(rewarp().args(["timeline", "run.0.rwt", "run.1.rwt", "-o", "job.json"]).current_dir(&folder))
        .success();
    let kernels: Vec<_> =
        events(&folder.path().join("job.json")).into_iter().filter(|it| it["name"] == "square").collect();
    assert!(kernels.len() == 2 && kernels[0]["pid"] != kernels[1]["pid"]);
}
