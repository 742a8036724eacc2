//! How `rewarp replay` starts, fails and ends, and what its endpoints do with bad packets.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use rewarp_testing::{Recording, build, lldb, python_packages, repository, rewarp, rewarp_path, run, tool};
use serde_json::json;

macro_rules! tests {
    ($($name:ident),*) => { pub const TESTS: &[(&str, fn())] = &[$((stringify!($name), $name)),*]; };
}

tests!(
    the_tour_runs,
    bad_input_gets_one_line,
    malformed_packets_are_answered,
    accelerator_packets_lead_to_the_gpu,
    a_runtime_breakpoint_leads_to_a_running_programs_gpu,
    editors_debug_traces_and_running_programs,
    ctrl_c_stops_a_kernel,
    stock_debuggers_open_a_core,
    packed_sources_are_shown,
    opencl_source_is_named_after_its_file,
    live_mode_runs_with_no_debugger
);

fn dot() -> Recording {
    Recording::of(build("examples/dot.cu", &["-g", "-G"]), &[])
}

fn the_tour_runs() {
    let (recording, tour) = (dot(), repository("examples/tour.lldb"));
    let output = run(rewarp().current_dir(recording.folder()).args(["replay", "--batch", "-x"]).arg(tour));
    assert!(output.success().stdout.contains("dot = 1047552"), "{}", output.stdout);
    recording
        .run("replay", &["--batch", "-e", "goto nowhere"])
        .expect_status(2)
        .expect_stderr("not a position");
}

fn bad_input_gets_one_line() {
    let (recording, empty) = (dot(), tempfile::tempdir().unwrap());
    let fails = |command: &mut Command, text: &str| {
        assert_eq!(run(command).expect_status(2).expect_stderr(text).stderr.lines().count(), 1);
    };
    let replay = || {
        let mut command = rewarp();
        command.arg("replay").current_dir(recording.folder()).env_remove("REWARP_LLDB");
        command
    };
    fails(replay().env("PATH", empty.path()), "no lldb on $PATH; install");
    fails(replay().env("REWARP_LLDB", "/bin/true"), "does not run as LLDB");
    fails(replay().current_dir(&empty), "no .rwt file");
    fails(replay().arg(repository("Cargo.toml")), "trace");
    fails(replay().args(["-x", "missing"]), "missing");
    fails(replay().args(["--process", "1"]), "process 1");
}

fn editors_debug_traces_and_running_programs() {
    let (recording, program) = (dot(), build("examples/dot.cu", &["-g", "-G"]));
    for launch in [json!({ "trace": recording.trace }), json!({ "program": program })] {
        let mut node = Command::new(tool("node"));
        node.env("NODE_PATH", python_packages("node").join("node_modules"))
            .arg(repository("tests/debugger/dap.js"));
        let output = run(node.args([rewarp_path(), repository("examples/dot.cu")]).arg(launch.to_string()));
        assert_eq!(output.success().stdout, "done\n");
    }
}

/// At its prompt, GDB does not wait for a stop as it does in a batch.
fn ctrl_c_stops_a_kernel() {
    for debugger in [&[][..], &["--gdb"]] {
        let mut python = Command::new(tool("python3"));
        python.arg(repository("tests/debugger/terminal.py")).arg(rewarp_path()).arg("live").args(debugger);
        let output = run(python.arg("--").arg(build("tests/debugger/programs/long.cu", &["-g", "-G"])));
        assert!(
            !["Traceback", "error:"].iter().any(|it| output.success().stdout.contains(it)),
            "{}",
            output.stdout
        );
    }
}

fn stock_debuggers_open_a_core() {
    let (recording, program) = (dot(), build("examples/dot.cu", &["-g", "-G"]));
    recording.run("core", &["--at", "L0:100", "-o", "core"]).success();
    recording.run("core", &["--at", "L7", "-o", "other"]).expect_status(2).expect_stderr("no launch 7");
    let core = recording.folder().join("core");
    let lldb = run(Command::new(lldb())
        .arg(&program)
        .arg("-c")
        .arg(&core)
        .args(["-b", "-o", "f 4", "-o", "p a[777]"]));
    let gdb = run(Command::new(tool("gdb"))
        .args([&program, &core])
        .args(["-batch", "-ex", "f 4", "-ex", "p a[777]"]));
    for output in [lldb, gdb] {
        assert!(output.stdout.contains("dot.cu:51") && output.stdout.ends_with(" 777\n"), "{output:?}");
    }
}

fn packed_sources_are_shown() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("moved.cu");
    std::fs::copy(repository("examples/dot.cu"), &source).unwrap();
    let recording = Recording::of(build(&source, &["-g", "-G"]), &[]);
    recording.run("pack", &["-o", "packed.rwt"]).success();
    drop(folder);
    for debugger in [&[][..], &["--gdb"]] {
        let mut replay = rewarp();
        replay.current_dir(recording.folder()).args(["replay", "packed.rwt", "--batch"]).args(debugger);
        let output =
            run(replay.args(["b main", "c", "b moved.cu:11", "c"].into_iter().flat_map(|it| ["-e", it])));
        assert!(
            output.success().stdout.contains("i < N; i++") && output.stdout.contains("return product;"),
            "{output:?}"
        );
    }
}

/// The commands come from a file, so that they pass through LLDB's own prompt.
fn opencl_source_is_named_after_its_file() {
    let (folder, program) =
        (tempfile::tempdir().unwrap(), build("tests/debugger/programs/from_file.c", &["-lOpenCL"]));
    let source =
        "kernel void halve(global float *out) {\n  int i = get_global_id(0);\n  out[i] = i / 2.f;\n}\n";
    for (name, text) in [
        ("kernels/halve.cl", source),
        ("kernels/other.cl", &source.replace('2', "3")),
        ("commands", "b halve.cl:3 if i == 5\ncontinue\np i * 0.5\np i * 0.25\n"),
    ] {
        std::fs::create_dir_all(folder.path().join("kernels")).unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut live = rewarp();
    live.current_dir(&folder).args(["live", "--batch", "-x", "commands", "--"]).arg(program);
    let output = run(&mut live);
    assert!(
        output.success().stdout.contains("out[i] = i / 2.f;") && output.stdout.ends_with("(double) 1.25\n"),
        "{output:?}"
    );
}

fn live_mode_runs_with_no_debugger() {
    let live = |words: &[&str]| run(rewarp().args(["live", "--run", "--"]).args(words));
    let program = build("examples/dot.cu", &["-g", "-G", "-cudart", "shared"]);
    let output = live(&["sh", "-c", r#""$0" | tr = :; exit 3"#, program.to_str().unwrap()]);
    assert_eq!(output.expect_status(3).stdout, "dot : 1047552\n");
    live(&["sh", "-c", "kill -SEGV $$"]).expect_status(139);
    live(&["no-such-program"]).expect_status(127);
}

/// Ends the process even if the test fails.
struct Owned(Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));

fn unix(path: &str) -> BufReader<UnixStream> {
    let stream = UnixStream::connect(path).unwrap();
    stream.set_read_timeout(PATIENCE).unwrap();
    BufReader::new(stream)
}

fn tcp(address: &str) -> BufReader<TcpStream> {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(PATIENCE).unwrap();
    BufReader::new(stream)
}

/// Returns the server, and its two endpoints.
fn serve(recording: &Recording, options: &[&str]) -> (Owned, [String; 2]) {
    started(rewarp().args(["replay", "--serve"]).args(options).arg(&recording.trace))
}

fn started(command: &mut Command) -> (Owned, [String; 2]) {
    let mut server = Owned(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines();
    let endpoints = [(); 2].map(|()| lines.next().unwrap().unwrap().split_once("://").unwrap().1.to_owned());
    (server, endpoints)
}

fn exchange(stream: &mut BufReader<impl Read + Write>, packet: &[u8]) -> String {
    let sum = packet.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte));
    stream.get_mut().write_all(&[b"$", packet, format!("#{sum:02x}").as_bytes()].concat()).unwrap();
    loop {
        let mut reply = Vec::new();
        stream.skip_until(b'$').and_then(|_| stream.read_until(b'#', &mut reply)).unwrap();
        stream.read_exact(&mut [0; 2]).expect("the server answers");
        if !reply.starts_with(b"O") || reply == b"OK#" {
            return String::from_utf8_lossy(&reply).into_owned();
        }
    }
}

fn ask(stream: &mut BufReader<TcpStream>, packet: &str) -> serde_json::Value {
    let reply = exchange(stream, packet.as_bytes()).replace("}]", "}");
    serde_json::from_str(reply.trim_end_matches('#')).unwrap()
}

fn a_runtime_breakpoint_leads_to_a_running_programs_gpu() {
    let program = build("tests/debugger/plugins/abacus.c", &["-g"]);
    let (_server, [address, gpu]) =
        started(rewarp().args(["live", "--serve", "--listen", "0", "--"]).arg(program));
    let cpu = &mut tcp(&address);
    let first = &ask(cpu, "jAcceleratorPluginInitialize")[0];
    assert!(first["connect_info"].is_null());
    let hit = |plugin: &serde_json::Value, function: &str| {
        let mut all = first["breakpoints"].as_array().unwrap().iter();
        let breakpoint = all.find(|it| it["by_name"]["function_name"] == function).unwrap();
        let arguments = json!({ "plugin_name": plugin, "breakpoint": breakpoint, "symbol_values": [] });
        format!("jAcceleratorPluginBreakpointHit:{}", arguments.to_string().replace('}', "}]"))
    };
    assert_eq!(exchange(cpu, hit(&json!("another"), "abacus_load").as_bytes()), "E16#");
    let reply = ask(cpu, &hit(&first["plugin_name"], "abacus_load"));
    assert_eq!(reply["actions"]["connect_info"]["connect_url"], format!("connect://{gpu}"));
    assert_ne!(reply["actions"]["identifier"], first["identifier"]);
    assert_eq!([&reply["disable_bp"], &reply["auto_resume_native"]], [true, false]);
    let later = ask(cpu, &hit(&first["plugin_name"], "clGetPlatformIDs"));
    assert_eq!(later, json!({ "disable_bp": true, "auto_resume_native": true }));
}

/// Speaks as LLDB 23 does, over TCP. A GDB with no script and no files comes after it.
fn accelerator_packets_lead_to_the_gpu() {
    let recording = Recording::of(build("tests/debugger/plugins/abacus.c", &["-g"]), &[]);
    let (_server, [address, _]) = serve(&recording, &["--listen", "0"]);
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();

    let cpu = &mut tcp(&address);
    assert!(exchange(cpu, b"qSupported:xmlRegisters=i386").contains("accelerator-plugins+"));
    let connection = &ask(cpu, "jAcceleratorPluginInitialize")[0]["connect_info"];
    assert_eq!(connection["triple"], "aarch64-unknown-unknown");
    let other_file = format!("vFile:open:{},0,0", hex(recording.trace.to_str().unwrap()));
    assert_eq!(exchange(cpu, other_file.as_bytes()), "F-1,2#");

    let gpu = &mut tcp(connection["connect_url"].as_str().unwrap().strip_prefix("connect://").unwrap());
    assert!(exchange(gpu, b"qSupported:xmlRegisters=i386").contains("address-spaces+"));
    let libraries = ask(gpu, "jAcceleratorPluginGetDynamicLoaderLibraryInfo:{\"full\":true}]");
    assert!(libraries["library_infos"][1]["pathname"].as_str().unwrap().ends_with("abacus.c.beads"));
    assert_eq!(
        ask(gpu, "jAddressSpacesInfo")[1],
        json!({ "name": "shared", "space_id": 2, "is_thread_specific": true })
    );
    exchange(gpu, format!("qRcmd,{}", hex("goto L0:100")).as_bytes());
    assert_eq!(exchange(gpu, b"m4,8;address_space:2;thread:1;"), "0300000006000000#");
    assert_eq!(exchange(gpu, b"m4,8;address_space:1;"), "E0e#");

    let (_server, [address, _]) = serve(&recording, &["--listen", "0"]);
    let commands = [&format!("target remote {address}"), "break main", "continue"];
    let gdb = run(Command::new(tool("gdb"))
        .args(["-nx", "-batch"])
        .args(commands.into_iter().flat_map(|it| ["-ex", it])));
    assert!(gdb.success().stdout.contains("Breakpoint 1, main (count=1"), "{gdb:?}");
}

fn malformed_packets_are_answered() {
    let recording = dot();
    let (mut server, sockets) = serve(&recording, &[]);

    let words = "m|M|X|p|P|g|G|Z0,|z0,|Z2,|z2,|Hg|Hc|T|s|bs|vCont;s:|qRcmd,|qThreadStopInfo|qThreadExtraInfo,|qSupported:\
                 |qMemoryRegionInfo:|qXfer:features:read:target[.]xml:|qXfer:auxv:read::|qXfer:libraries:read::\
                 |vFile:open:|vFile:pread:|m0,8;address_space:|jAcceleratorPluginBreakpointHit:|_M|j|q|v|";
    let packets = format!(
        "({words})((0|1|ffffffffffffffff|[0-9a-f]{{1,18}}|-1|[ -\"%-~]{{0,3}})([,:;=]|;thread:|)){{0,3}}"
    );
    let packets = proptest::string::string_regex(&packets).unwrap();
    for socket in &sockets {
        let stream = std::cell::RefCell::new(unix(socket));
        let config = ProptestConfig {
            cases: 1500,
            rng_seed: RngSeed::Fixed(7),
            max_shrink_iters: 0,
            ..Default::default()
        };
        let survives = |packet: String| {
            exchange(&mut stream.borrow_mut(), packet.as_bytes());
            prop_assert!(exchange(&mut stream.borrow_mut(), b"?").starts_with("T"));
            Ok(())
        };
        TestRunner::new(ProptestConfig { failure_persistence: None, ..config })
            .run(&packets, survives)
            .unwrap();
        // This debugger leaves in the middle of a motion.
        stream.borrow_mut().get_mut().write_all(b"$c#63").unwrap();
    }
    assert!(exchange(&mut unix(&sockets[0]), b"?").starts_with("T"));

    run(Command::new("sh").args(["-c", "kill $0", &server.0.id().to_string()])).success();
    assert!(server.0.wait().unwrap().success());
    assert!(!Path::new(&sockets[0]).parent().unwrap().exists());
}
