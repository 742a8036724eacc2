//! LLDB's accelerator packets, by which LLDB 23 and later find the GPU target and its address spaces.

use rewarp_api::isa::Space;
use serde_json::{Value, json};

use super::framing::{MOST_PACKET_BYTES, escape};
use super::number;
use crate::session::Session;
use crate::target::{Side, Target, ThreadId};

/// Each is numbered by its place, from 1. Number 0 means generic addresses.
const SPACES: [(&str, Space); 4] = [
    ("global", Space::Global),
    ("shared", Space::Shared),
    ("local", Space::Local),
    ("constant", Space::Constant),
];

pub fn feature(session: &Session, side: Side) -> Option<&'static str> {
    match side {
        // The script makes the GPU target itself.
        Side::Cpu => (!session.has_script).then_some("accelerator-plugins+"),
        Side::Gpu => Some("address-spaces+"),
    }
}

/// `gpu_url` is where this debugger can reach the GPU target.
pub fn answer(
    session: &Session,
    side: Side,
    thread: ThreadId,
    gpu_url: &str,
    packet: &str,
) -> Option<Vec<u8>> {
    let reply = match (side, packet.split_once(':').map_or(packet, |it| it.0)) {
        // Both targets exist from the start, so there is no need of a breakpoint in the runtime.
        (Side::Cpu, "jAcceleratorPluginInitialize") => json!([{
            "plugin_name": "rewarp",
            "session_name": "gpu",
            "identifier": 1,
            "breakpoints": [],
            "connect_info": {
                "connect_url": gpu_url,
                "platform_name": "host",
                "triple": session.gpu().triple(),
                "synchronous": true,
            },
        }]),
        (Side::Cpu, "jAcceleratorPluginBreakpointHit") => {
            json!({ "disable_bp": true, "auto_resume_native": true })
        }
        (_, "jAcceleratorPluginGetDynamicLoaderLibraryInfo") => {
            // Each is linked at its own addresses.
            let libraries = session.gpu().libraries().into_iter();
            json!({ "library_infos": libraries.map(|it| json!({ "pathname": it.path, "load": true })).collect::<Value>() })
        }
        (Side::Gpu, "jAddressSpacesInfo") => {
            let describe = |((name, space), id): (&(&str, Space), u32)| json!({ "name": name, "space_id": id, "is_thread_specific": matches!(space, Space::Shared | Space::Local) });
            SPACES.iter().zip(1..).map(describe).collect()
        }
        (Side::Gpu, _) => {
            let (range, space) = packet.strip_prefix('m')?.split_once(";address_space:")?;
            return Some(
                read(session, thread, range, space).map_or("E0e".into(), |bytes| hex::encode(bytes).into()),
            );
        }
        _ => return None,
    };
    Some(escape(reply.to_string().as_bytes()))
}

fn read(session: &Session, thread: ThreadId, range: &str, space: &str) -> Option<Vec<u8>> {
    let (gpu, (address, len)) = (session.gpu(), range.split_once(',')?);
    let (_, space) = SPACES.get(number(space.trim_end_matches(';'))?.saturating_sub(1) as usize)?;
    let mut bytes = vec![0; number(len)?.min(MOST_PACKET_BYTES as u64 / 2) as usize];
    let lane = gpu.lane(thread).unwrap_or(gpu.focus);
    let len = gpu.read(gpu.generic(lane, *space, number(address)?)?, &mut bytes);
    (len > 0).then(|| bytes[..len].into())
}
