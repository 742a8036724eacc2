//! Speaks to the server's endpoints with no debugger: LLDB's accelerator packets, and malformed ones.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use rewarp_testing::{Recording, build, rewarp, run, tool};
use serde_json::json;

use crate::sessions::dot;

tests!(
    malformed_packets_are_answered,
    accelerator_packets_lead_to_the_gpu,
    a_runtime_breakpoint_leads_to_a_running_programs_gpu
);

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
