//! `pack` and `extract`.

use std::fs;
use std::process::Command;

use rewarp_schema::Trace;
use rewarp_testing::{Recording, build, run, tool};
use serde_json::json;

use crate::{on, stages};

#[test]
fn a_packed_dot_product_is_small_and_lists_what_it_reveals() {
    let dot = build("examples/dot.cu", &["-g", "-G"]);
    let recording = Recording::with(|record| {
        record.env("MY_TOKEN", "hunter2").env("OTHER_KEY", "x").args(["--unset", "OTHER_KEY"]).arg(&dot)
    });
    let (report, packed) =
        (recording.run("pack", &["-o", "packed.rwt"]), recording.folder().join("packed.rwt"));
    let listed = |text| report.success().stdout.contains(text);
    assert!(listed("examples/dot.cu") && listed("/etc/ld.so.cache") && listed("MY_TOKEN"), "{report:?}");
    assert!(!listed("hunter2") && !listed("OTHER_KEY") && !listed("/usr/include"), "{report:?}");
    assert!(fs::metadata(&packed).unwrap().len() < 3_000_000, "{report:?}");
    assert_eq!(on("replay", &packed, &["--run"]).success().stdout, recording.output.stdout);
    recording.run("pack", &["-o", "packed.rwt"]).expect_status(2).expect_stderr("exists");
}

#[test]
fn a_trace_from_elsewhere_cannot_have_pack_add_a_private_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("id_key"), "private").unwrap();
    fs::write(folder.path().join("a.c"), "void f(void) {}\n#line 1 \"id_key\"\nint main(void) {}\n").unwrap();
    run(Command::new(tool("gcc")).args(["-g", "a.c", "-o", "a"]).current_dir(&folder)).success();
    let copy = folder.path().join("copy.rwt");
    fs::copy(&Recording::of(folder.path().join("a"), &[]).trace, &copy).unwrap();
    on("pack", &copy, &["-o", copy.to_str().unwrap(), "--force"]).success().expect_stderr("id_key");
    let added = Trace::open(&copy).unwrap().attachments().unwrap();
    assert_eq!(Vec::from_iter(added.into_iter().map(|file| file.path)), [folder.path().join("a.c")]);
}

#[test]
fn pack_finds_separate_debug_info_and_its_sources() {
    let folder = tempfile::Builder::new().prefix("ein Büro ").tempdir().unwrap();
    let source = "int main(void) {\r\n  return 0;\r\n}\r\n";
    fs::write(folder.path().join("a b.c"), source).unwrap();
    let script = "gcc -g 'a b.c' -o a && objcopy --only-keep-debug a a.debug && objcopy -g --add-gnu-debuglink=a.debug a";
    run(Command::new(tool("sh")).args(["-c", script]).current_dir(&folder)).success();
    let recording = Recording::of(folder.path().join("a"), &[]);
    recording.run("pack", &["-o", "trace.rwt", "--force"]).success();

    let trace = Trace::open(&recording.trace).unwrap();
    let files = trace.attachments().unwrap();
    assert_eq!(
        files.iter().map(|it| it.path.clone()).collect::<Vec<_>>(),
        ["a b.c", "a.debug"].map(|it| folder.path().join(it))
    );
    assert_eq!(trace.read_blob(&files[0].contents).unwrap(), source.as_bytes());

    folder.close().unwrap();
    let steps = ["-e", "tbreak main", "-e", "continue", "-e", "next", "-e", "reverse-next"];
    for debugger in [&["--batch"][..], &["--batch", "--gdb"]] {
        let shown = recording.run("replay", &[debugger, &steps].concat()).stdout;
        let line = regex_lite::Regex::new(r"(?s)reverse-next\n(.*\n)?(-> )?2\s+return 0;").unwrap();
        assert!(line.is_match(&shown), "{shown}");
    }
}

#[test]
fn an_extracted_launch_stands_alone() {
    let recording = stages(&["0.5", "3"]);
    recording.run("extract", &["--launch", "2", "-o", "one.rwt"]).success();
    let one = recording.folder().join("one.rwt");
    assert!(fs::metadata(&one).unwrap().len() < 100_000);
    let (info, report) = (on("info", &one, &["--json"]).json(), on("verify", &one, &["--json"]).json());
    assert_eq!(json!([info["events"], info["files"], info["directory"]]), json!([0, [], ""]));
    assert_eq!(
        report["launches"],
        json!([{"index": 0, "kernel": "scale<2>", "fidelity": "exact", "detail": null}])
    );
    on("replay", &one, &["--run"]).success();
    on("check", &one, &[]).success();
    let bytes = fs::read(&one).unwrap();
    fs::write(&one, [&bytes[..200], &[!bytes[200]], &bytes[201..]].concat()).unwrap();
    on("check", &one, &[]).expect_status(2).expect_stderr("damaged");
    fs::write(&one, &bytes[..bytes.len() - 20]).unwrap();
    on("check", &one, &[]).expect_stderr("is incomplete");
    recording
        .run("extract", &["--launch", "3", "-o", "none.rwt"])
        .expect_status(2)
        .expect_stderr("no launch 3");
    assert!(!recording.folder().join("none.rwt").exists());
}
