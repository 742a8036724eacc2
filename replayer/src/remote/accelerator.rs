//! LLDB's accelerator packets, by which LLDB 23 and later find the GPU target and its address spaces.
//!
//! With these, LLDB needs no script to connect: the CPU target tells it when a GPU target exists, and where.

use rewarp_api::isa::Space;
use serde::Deserialize;
use serde_json::{Value, json};

use super::framing::{MOST_PACKET_BYTES, escape, unescape};
use super::packet::Packet;
use crate::session::Session;
use crate::target::{Side, Target, ThreadId};

/// The device's address spaces, which are numbered from 1 in this order. Number 0 means generic addresses.
const SPACES: [(&str, Space); 4] = [
    ("global", Space::Global),
    ("shared", Space::Shared),
    ("local", Space::Local),
    ("constant", Space::Constant),
];

const PLUGIN: &str = "rewarp";

/// What LLDB says of a breakpoint that it was asked to set.
#[derive(Deserialize)]
struct Hit {
    plugin_name: String,
    breakpoint: Breakpoint,
}

#[derive(Deserialize)]
struct Breakpoint {
    identifier: usize,
}

/// Tells the debugger on one connection how to reach the GPU target.
pub struct Discovery {
    /// The GPU target's address, as this debugger can reach it.
    url: String,
    is_connected: bool,
}

/// For each runtime, the function by which a program starts it. Each is numbered by its place, from 1.
fn runtime_functions() -> Vec<&'static str> {
    let libraries = rewarp_plugins::all().iter().flat_map(|plugin| plugin.libraries());
    libraries.filter_map(|library| library.markers.first().copied()).collect()
}

impl Discovery {
    pub fn new(url: String) -> Self {
        Self { url, is_connected: false }
    }

    /// Answers LLDB's first accelerator packet. A recording has its GPU target from the start. A running program gets
    /// one when it calls a runtime, so LLDB is asked to set breakpoints there.
    fn initialize(&mut self, session: &Session) -> Value {
        if !session.scratch.is_this_machines() || session.engine.modules().records().next().is_some() {
            return self.connect(session);
        }
        let breakpoint = |(name, id): (&str, u32)| {
            let by_name = json!({ "function_name": name });
            json!({ "identifier": id, "by_name": by_name, "symbol_names": [] })
        };
        let breakpoints: Value = runtime_functions().into_iter().zip(1..).map(breakpoint).collect();
        json!({ "plugin_name": PLUGIN, "session_name": "gpu", "identifier": 1, "breakpoints": breakpoints })
    }

    fn connect(&mut self, session: &Session) -> Value {
        self.is_connected = true;
        json!({
            "plugin_name": PLUGIN,
            "session_name": "gpu",
            // LLDB carries out each number's actions once.
            "identifier": 2,
            "breakpoints": [],
            "connect_info": {
                "connect_url": self.url,
                "platform_name": "host",
                "triple": session.gpu().triple(),
                "synchronous": true,
            },
        })
    }

    /// Answers a hit of one of those breakpoints. The first hit leaves the program stopped, so that the user can set
    /// breakpoints in the new target.
    fn hit(&mut self, session: &Session, arguments: &str) -> Option<Value> {
        let Hit { plugin_name, breakpoint } = serde_json::from_slice(&unescape(arguments.as_bytes())).ok()?;
        let is_ours =
            plugin_name == PLUGIN && (1..=runtime_functions().len()).contains(&breakpoint.identifier);
        if !is_ours {
            None
        } else if self.is_connected {
            Some(json!({ "disable_bp": true, "auto_resume_native": true }))
        } else {
            Some(json!({ "disable_bp": true, "auto_resume_native": false, "actions": self.connect(session) }))
        }
    }
}

pub fn feature(session: &Session, side: Side) -> Option<&'static str> {
    match side {
        // The script makes the GPU target itself.
        Side::Cpu if session.has_script => None,
        Side::Cpu => Some("accelerator-plugins+"),
        Side::Gpu => Some("address-spaces+"),
    }
}

pub fn answer(
    session: &Session,
    side: Side,
    thread: ThreadId,
    discovery: &mut Discovery,
    packet: Packet,
) -> Option<Vec<u8>> {
    let reply = match (side, packet) {
        (Side::Cpu, Packet::AcceleratorInitialize) => json!([discovery.initialize(session)]),
        (Side::Cpu, Packet::AcceleratorBreakpointHit(arguments)) => match discovery.hit(session, arguments) {
            Some(reply) => reply,
            None => return Some(b"E16".into()),
        },
        (_, Packet::AcceleratorLibraries) => {
            // Each is linked at its own addresses.
            let libraries = session.gpu().libraries().into_iter();
            let infos: Value = libraries.map(|it| json!({ "pathname": it.path, "load": true })).collect();
            json!({ "library_infos": infos })
        }
        (Side::Gpu, Packet::AddressSpaces) => {
            let describe = |((name, space), id): (&(&str, Space), u32)| {
                let is_thread_specific = matches!(space, Space::Shared | Space::Local);
                json!({ "name": name, "space_id": id, "is_thread_specific": is_thread_specific })
            };
            SPACES.iter().zip(1..).map(describe).collect()
        }
        (Side::Gpu, Packet::ReadMemory { address, len, space: Some(space) }) => {
            let bytes = read(session, thread, address, len, space);
            return Some(bytes.map_or("E0e".into(), |bytes| hex::encode(bytes).into()));
        }
        _ => return None,
    };
    Some(escape(reply.to_string().as_bytes()))
}

fn read(session: &Session, thread: ThreadId, address: u64, len: u64, space: u64) -> Option<Vec<u8>> {
    let gpu = session.gpu();
    let (_, space) = SPACES.get(space.saturating_sub(1) as usize)?;
    let mut bytes = vec![0; len.min(MOST_PACKET_BYTES as u64 / 2) as usize];
    let lane = gpu.lane(thread).unwrap_or(gpu.focus);
    let len = gpu.read(gpu.generic(lane, *space, address)?, &mut bytes);
    bytes.truncate(len);
    if bytes.is_empty() { None } else { Some(bytes) }
}
