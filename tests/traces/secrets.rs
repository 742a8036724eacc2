//! What `pack`, `core` and `info --markdown` do about secrets.

use std::fs;
use std::path::Path;
use std::process::Command;

use rewarp_testing::{Recording, build, rewarp, rewarp_path, run, tool};

use crate::on;

const TOKEN: &str = "Zq7rT2mK9xW4bN6vC1sD8fG3hJ5";

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// All frames of a trace, decompressed as docs/trace-format.md says.
fn contents(trace: &Path) -> Vec<u8> {
    let file = fs::read(trace).unwrap();
    let mut rest = &file[12..file.len() - 16];
    let mut contents = Vec::new();
    while !rest.is_empty() {
        let stored = u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize;
        contents.extend(zstd::decode_all(&rest[40..40 + stored]).unwrap());
        rest = &rest[40 + stored..];
    }
    contents
}

fn shell(script: &str, args: &[&str]) -> Recording {
    let recording = Recording::with(|record| {
        record.env_clear().env("PATH", "/usr/bin:/bin").env("GH_PAT", TOKEN).env("DB_PASSWORD", "letmein");
        record.arg("--").arg(tool("sh")).args(["-c", script, "sh"]).args(args)
    });
    recording.output.success();
    recording
}

#[test]
fn pack_overwrites_secrets_in_every_process() {
    let shaped = format!("hf_{}", "aB3".repeat(11));
    let arguments = ["--password=hunter2", "--api-key", "k3y-0123456789", &shaped, "-u", "me:s3same7"];
    let recording = shell("cat /proc/self/environ >/dev/null; env true \"$@\"; echo done", &arguments);
    let values = [TOKEN, "letmein", "hunter2", "k3y-0123456789", &shaped, "s3same7"];
    let original = contents(&recording.trace);
    assert!(values.iter().all(|value| holds(&original, value)));

    let report = recording.run("pack", &["-o", "packed.rwt"]);
    for name in ["GH_PAT", "DB_PASSWORD", "--password", "--api-key", "Hugging Face"] {
        assert!(report.success().stdout.contains(name), "{report:?}");
    }
    let packed = recording.folder().join("packed.rwt");
    let clean = contents(&packed);
    let markdown = recording.run("info", &["--markdown"]).success().stdout.clone();
    for value in values {
        assert!(
            !holds(&clean, value) && !report.stdout.contains(value) && !markdown.contains(value),
            "{value}"
        );
    }
    assert_eq!(on("replay", &packed, &["--run"]).success().stdout, "done\n");
}

#[test]
fn pack_overwrites_secrets_that_were_read_from_files() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("credentials");
    let token = format!("hf_{}", "aB3".repeat(11));
    fs::write(&file, format!("{token}\nmachine example.org login me password s3same7\n")).unwrap();
    let recording = shell("wc -l <$1", &[file.to_str().unwrap()]);
    assert!(holds(&contents(&recording.trace), &token));
    recording.run("pack", &["-o", "packed.rwt"]).success();
    let packed = contents(&recording.folder().join("packed.rwt"));
    assert!(!holds(&packed, &token) && !holds(&packed, "s3same7"));
}

#[test]
fn pack_overwrites_a_secret_that_was_read_byte_by_byte() {
    let recording = shell("echo $GH_PAT | { read line; echo ${#line}; }", &[]);
    recording.run("pack", &["-o", "packed.rwt"]).success();
    let packed = rewarp_schema::Trace::open(&recording.folder().join("packed.rwt")).unwrap();
    let mut single_bytes = Vec::new();
    for index in 0..packed.event_count() {
        for effect in packed.event(rewarp_schema::EventIndex(index)).unwrap().effects {
            match effect {
                rewarp_schema::host::Effect::Write { bytes, .. } if bytes.len() == 1 => {
                    single_bytes.extend(bytes)
                }
                _ => {}
            }
        }
    }
    assert_eq!(String::from_utf8_lossy(&single_bytes).trim(), "x".repeat(TOKEN.len()));
}

#[test]
fn pack_writes_nothing_where_the_run_depends_on_a_secret() {
    let encoded = "header=$(printf %s $GH_PAT | base64); echo done";
    let queued = r#"perl -e '$queue = msgget(0, 0600); msgsnd($queue, pack("q a*", 1, $ENV{GH_PAT} ^ "\1" x 12), 0);
        msgrcv($queue, $back, 99, 0, 0); msgctl($queue, 0, 0)'"#;
    for script in ["echo $GH_PAT", "case $GH_PAT in Z*) echo yes;; esac", encoded, queued] {
        let recording = shell(script, &[]);
        let refusal = recording.run("pack", &["-o", "packed.rwt"]);
        refusal.expect_status(2).expect_stderr("`--unset GH_PAT`").expect_stderr("--keep-secrets");
        assert_eq!(fs::read_dir(recording.folder()).unwrap().count(), 1);

        let report = recording.run("pack", &["-o", "packed.rwt", "--keep-secrets"]);
        assert!(report.success().stdout.contains("GH_PAT"), "{report:?}");
        let replay = on("replay", &recording.folder().join("packed.rwt"), &["--run"]);
        assert_eq!(replay.success().stdout, recording.output.stdout);
    }
}

#[test]
fn a_core_has_its_secrets_overwritten() {
    let dot = build("examples/dot.cu", &["-g", "-G"]);
    let recording = Recording::with(|record| record.env_clear().env("GH_PAT", TOKEN).arg(&dot));
    let core = recording.folder().join("core");
    recording.run("core", &["--at", "L0", "-o", "core"]).success().expect_stderr("GH_PAT");
    assert!(!holds(&fs::read(&core).unwrap(), TOKEN));
    recording.run("core", &["--at", "L0", "-o", "core", "--force", "--keep-secrets"]).success();
    assert!(holds(&fs::read(&core).unwrap(), TOKEN));

    let encoded = shell(r#"header=$(printf %s "$GH_PAT" | base64)"#, &[]);
    encoded.run("core", &["-o", "core"]).expect_status(2).expect_stderr("--keep-secrets");
    assert!(!encoded.folder().join("core").exists());
}

#[test]
fn unset_takes_a_list() {
    let recording = Recording::with(|record| {
        record.env_clear().envs([("A", "1"), ("B", "2"), ("C", "3"), ("D", "4")]);
        record.args(["--unset", "A,B", "--unset", "C", "--"]).arg(tool("sh")).args(["-c", "echo $A$B$C$D"])
    });
    assert_eq!(recording.output.success().stdout, "4\n");
}

#[test]
fn markdown_overwrites_a_secret_in_the_reason_for_a_stop() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stopped.rwt");
    let header = rewarp_schema::Header::new(vec!["job".into(), format!("--token={TOKEN}").into()]);
    let outcome = rewarp_schema::Outcome::Failed(format!("cannot record /runs/{TOKEN}/tool"));
    rewarp_schema::TraceWriter::create(&path, &header).unwrap().finish(&outcome).unwrap();
    let markdown = run(rewarp().args(["info", "--markdown"]).arg(&path)).success().stdout.clone();
    assert!(markdown.contains("cannot record /runs/") && !markdown.contains(TOKEN), "{markdown}");
}

#[test]
fn a_pack_into_a_pipe_says_what_it_reveals() {
    let recording = shell("echo done", &[]);
    let script = r#""$0" pack trace.rwt -o /dev/stdout | cat >piped.rwt"#;
    let output =
        run(Command::new(tool("sh")).current_dir(recording.folder()).args(["-c", script]).arg(rewarp_path()));
    output.expect_stderr("programs and libraries").expect_stderr("GH_PAT");
    assert!(!holds(&contents(&recording.folder().join("piped.rwt")), TOKEN));
}
