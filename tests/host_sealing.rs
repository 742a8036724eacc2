//! An altered trace is reported, and reaches nothing outside the replay.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::Arc;
use std::{fs, process::Command};

use rewarp_host::replay::{Machine, Options};
use rewarp_schema::host::{Backing, Effect};
use rewarp_schema::{EventIndex, HostAddr, HostEvent, Trace, TraceWriter};
use rewarp_testing::{Output, Recording, build, rewarp, run};

/// Replays a copy of the trace, in which `alter` has changed each event.
fn replay_altered(recording: &Recording, mut alter: impl FnMut(u64, &mut HostEvent)) -> Output {
    let trace = Trace::open(&recording.trace).unwrap();
    let path = recording.folder().join("altered.rwt");
    let mut copy = TraceWriter::create(&path, trace.header()).unwrap();
    for index in 0..trace.event_count() {
        let mut event = trace.event(EventIndex(index)).unwrap();
        for effect in &mut event.effects {
            let blob = match effect {
                Effect::WriteStored { bytes, .. } | Effect::WriteShared { bytes, .. } => bytes,
                Effect::Map(mapping) => match &mut mapping.backing {
                    Backing::File(contents) => contents,
                    _ => continue,
                },
                _ => continue,
            };
            *blob = copy.store(&trace.read_blob(blob).unwrap()).unwrap();
        }
        alter(index, &mut event);
        copy.host_event(&event).unwrap();
    }
    copy.finish(trace.outcome().unwrap()).unwrap();
    run(rewarp().arg("replay").arg(path).arg("--run"))
}

fn program() -> std::path::PathBuf {
    build("tests/host/reach.c", &["-O1", "-static"])
}

/// A recording in which the program does nothing, and the address of the word that would make it act.
fn idle_recording(path: &str, port: u16) -> (Recording, HostAddr) {
    let recording = Recording::of(program(), &[path, &port.to_string()]);
    let switch = u64::from_str_radix(recording.output.success().stdout.trim(), 16).unwrap();
    (recording, HostAddr(switch))
}

#[test]
fn replayed_code_reaches_no_file_and_no_listener() {
    let folder = tempfile::tempdir().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scratch = folder.path().join("scratch");
    let port = listener.local_addr().unwrap().port();
    listener.set_nonblocking(true).unwrap();
    let (recording, at) = idle_recording(scratch.to_str().unwrap(), port);
    assert_eq!(replay_altered(&recording, |_, _| {}), recording.output);
    for action in 1..=5 {
        let switch_on = |index, event: &mut HostEvent| {
            event.effects.extend((index == 0).then(|| Effect::Write { at, bytes: vec![action] }))
        };
        replay_altered(&recording, switch_on).expect_status(125).expect_stderr("diverged");
    }
    assert!(!scratch.exists());
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    // The same code does reach both when it is not replayed.
    for action in ["1", "2"] {
        run(Command::new(program()).arg(&scratch).args([&port.to_string(), action])).success();
    }
    assert!(scratch.exists() && listener.accept().is_ok());
}

#[test]
fn impossible_events_are_errors() {
    let (recording, _) = idle_recording("unused", 0);
    let own = HostAddr(0x7000_0000);
    let effects = [
        Effect::Write { at: own, bytes: vec![0x90] },
        Effect::Unmap { at: HostAddr(0), len: u64::MAX },
        Effect::Protect { at: HostAddr(0x7400_0000), len: 4096, prot: 7 },
        Effect::Remap { at: own, len: 0, to: HostAddr(1 << 40), new_len: 4096 },
        Effect::Output { fd: 1, at: HostAddr(u64::MAX - 9), len: u64::MAX, digest: 0 },
        Effect::Register { index: 200, value: 0 },
        Effect::Register { index: 16, value: u64::MAX },
        Effect::Vectors(vec![0xff; 100_000]),
        Effect::WriteShared { number: 1, offset: u64::MAX - 9, len: 5, bytes: Default::default() },
        Effect::EndThread,
    ];
    for effect in effects {
        let add = |index, event: &mut HostEvent| event.effects.extend((index == 3).then(|| effect.clone()));
        replay_altered(&recording, add).expect_status(125).expect_stderr("rewarp: ");
    }
    let changes: [fn(&mut HostEvent); 3] = [|it| it.digest ^= 1, |it| it.ticks.0 += 1, |it| it.pc.0 -= 1];
    for change in changes {
        let change_one = |index, event: &mut HostEvent| _ = (index == 5).then(|| change(event));
        replay_altered(&recording, change_one)
            .expect_status(125)
            .expect_stderr("diverged from the recording at event 5");
    }
}

#[test]
fn a_feature_that_this_cpu_lacks_is_named() {
    // Only AMD's CPUs have the first, and only Intel's the second.
    let lacking = if is_x86_feature_detected!("sse4a") { "avx512fp16" } else { "sse4a" };
    let need = |index, event: &mut HostEvent| match index {
        5 => event.effects.push(Effect::Feature(lacking.into())),
        9 => event.effects.push(Effect::Feature("future".into())),
        _ => {}
    };
    replay_altered(&idle_recording("unused", 0).0, need)
        .expect_status(125)
        .expect_stderr(&format!("{lacking}, future,"));
}

#[test]
fn other_output_than_was_recorded_is_an_error() {
    let shift = |_, event: &mut HostEvent| {
        if let Some(Effect::Output { at, .. }) = event.effects.first_mut() {
            at.0 += 1;
        }
    };
    replay_altered(&Recording::of("echo", &["words"]), shift).expect_status(125).expect_stderr("other bytes");
}

#[test]
fn a_trace_lists_the_features_that_ran() {
    let info = |args| Recording::of(build("tests/host/estimates.c", &["-O1"]), args).run("info", &[]).stdout;
    assert!(info(&[]).contains(" avx ") && !info(&[]).contains(" aes ") && info(&["aes"]).contains(" aes "));
}

#[test]
fn estimates_are_those_of_the_recording_cpu() {
    let program = build("tests/host/estimates.c", &["-O1"]);
    let recording = Recording::of(&program, &[]);
    assert_eq!(recording.output, run(&mut Command::new(&program)));
    let other_cpu = |step: usize| {
        replay_altered(&recording, |_, event| {
            for effect in &mut event.effects {
                if let Effect::Estimates(steps) = effect {
                    steps[step][1] -= 1 << 12;
                }
            }
        })
    };
    // The program asks for the root of 1, and for nothing in the step after it.
    assert_eq!(other_cpu(1), recording.output);
    other_cpu(0).expect_stderr("diverged");
}

#[test]
fn the_replayed_process_is_filtered_and_has_no_descriptor() {
    let (recording, _) = idle_recording("unused", 0);
    let _machine =
        Machine::start(Arc::new(Trace::open(&recording.trace).unwrap()), Options::default()).unwrap();
    let tracer = format!(
        "TracerPid:\t{}\n",
        fs::read_link("/proc/thread-self").unwrap().file_name().unwrap().display()
    );
    let status = |folder: &std::path::Path| fs::read_to_string(folder.join("status")).unwrap_or_default();
    let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    let replayed: Vec<_> = all.filter(|folder| status(folder).contains(&tracer)).collect();
    assert!(!replayed.is_empty());
    for folder in replayed {
        assert!(status(&folder).contains("Seccomp:\t2"));
        assert_eq!(fs::read_dir(folder.join("fd")).unwrap().count(), 0);
    }
}
