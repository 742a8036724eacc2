//! Parses the packets that rewarp answers itself, or must look at. The rest are gdbstub's.

use crate::target::ThreadId;

/// The `PROT_*` bits, with the protocol's letters for them.
pub const PERMISSIONS: [(i32, char); 3] =
    [(libc::PROT_READ, 'r'), (libc::PROT_WRITE, 'w'), (libc::PROT_EXEC, 'x')];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    /// The debugger's first packet, with its features.
    Supported(&'a str),
    /// Something that only LLDB asks for.
    EnableLldbExtension,
    Kill,
    Detach,
    HostInfo,
    ProcessInfo,
    CurrentThread,
    ThreadsInfo,
    WatchpointSupport,
    /// Why a thread has stopped, by default the current one.
    StopReason(Option<ThreadId>),
    /// Chooses the thread that later packets are about.
    ChooseThread(Option<ThreadId>),
    ChooseThreadToStep(Option<ThreadId>),
    /// A signal that comes with a step or a continue is dropped: the program gets the signals that it got when
    /// recorded.
    Step,
    Continue,
    ReverseStep,
    ReadRegister(usize),
    /// `space` is the number of one of the device's address spaces. Without it, the address is generic.
    ReadMemory {
        address: u64,
        len: u64,
        space: Option<u64>,
    },
    Allocate {
        len: u64,
        prot: i32,
    },
    MemoryRegion(u64),
    Breakpoint {
        address: u64,
        is_present: bool,
    },
    HostLibraries,
    /// The auxiliary vector or the executable's name.
    HostDocument,
    File(&'a str),
    Monitor(String),
    AcceleratorInitialize,
    AcceleratorBreakpointHit(&'a str),
    AcceleratorLibraries,
    AddressSpaces,
    Other,
}

/// Takes what follows a packet's name.
type Parser = for<'a> fn(&'a str) -> Option<Packet<'a>>;

/// The known packets. A packet is parsed by the first row whose name it begins with, and whose parser accepts the
/// rest.
const PACKETS: &[(&str, Parser)] = &[
    ("qSupported", |features| Some(Packet::Supported(features))),
    ("QThreadSuffixSupported", |rest| bare(rest, Packet::EnableLldbExtension)),
    ("QListThreadsInStopReply", |rest| bare(rest, Packet::EnableLldbExtension)),
    ("k", |rest| bare(rest, Packet::Kill)),
    ("D", |rest| bare(rest, Packet::Detach)),
    ("qHostInfo", |rest| bare(rest, Packet::HostInfo)),
    ("qProcessInfo", |rest| bare(rest, Packet::ProcessInfo)),
    ("qC", |rest| bare(rest, Packet::CurrentThread)),
    ("jThreadsInfo", |rest| bare(rest, Packet::ThreadsInfo)),
    ("qWatchpointSupportInfo:", |rest| bare(rest, Packet::WatchpointSupport)),
    ("?", |rest| bare(rest, Packet::StopReason(None))),
    ("qThreadStopInfo", |id| Some(Packet::StopReason(thread_id(id)))),
    ("Hg", |id| Some(Packet::ChooseThread(thread_id(id)))),
    ("Hc", |id| Some(Packet::ChooseThreadToStep(thread_id(id)))),
    ("s", |rest| bare(rest, Packet::Step)),
    ("S", |signal| number(signal).and(Some(Packet::Step))),
    ("C", |signal| number(signal).and(Some(Packet::Continue))),
    ("bs", |rest| bare(rest, Packet::ReverseStep)),
    ("p", |index| Some(Packet::ReadRegister(number(index)? as usize))),
    ("m", read_memory),
    ("_M", allocate),
    ("qMemoryRegionInfo:", |address| Some(Packet::MemoryRegion(number(address)?))),
    ("Z0,", |rest| breakpoint(rest, true)),
    ("z0,", |rest| breakpoint(rest, false)),
    ("qXfer:libraries-svr4:read", |_| Some(Packet::HostLibraries)),
    ("qXfer:auxv", |_| Some(Packet::HostDocument)),
    ("qXfer:exec-file", |_| Some(Packet::HostDocument)),
    ("vFile:", |request| Some(Packet::File(request))),
    ("qRcmd,", |line| Some(Packet::Monitor(String::from_utf8(hex::decode(line).ok()?).ok()?))),
    ("jAcceleratorPluginInitialize", |_| Some(Packet::AcceleratorInitialize)),
    ("jAcceleratorPluginBreakpointHit:", |json| Some(Packet::AcceleratorBreakpointHit(json))),
    ("jAcceleratorPluginGetDynamicLoaderLibraryInfo", |_| Some(Packet::AcceleratorLibraries)),
    ("jAddressSpacesInfo", |_| Some(Packet::AddressSpaces)),
];

/// A packet, taken apart.
pub struct Request<'a> {
    pub packet: Packet<'a>,
    /// The thread that LLDB has named at its end.
    pub thread: Option<ThreadId>,
    /// Its text, without that suffix.
    pub text: &'a str,
}

impl<'a> Request<'a> {
    pub fn parse(whole: &'a str) -> Self {
        let mut text = whole;
        let mut thread = None;
        if let Some((before, id)) = whole.strip_suffix(';').and_then(|rest| rest.rsplit_once(";thread:")) {
            text = before;
            thread = thread_id(id);
        }
        let packet = PACKETS.iter().find_map(|(name, parse)| parse(text.strip_prefix(name)?));
        Self { packet: packet.unwrap_or(Packet::Other), thread, text }
    }
}

pub fn number(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

/// Parses a thread's id. Returns `None` for 0 and -1, which mean any thread and all threads.
fn thread_id(digits: &str) -> Option<ThreadId> {
    match number(digits)?.try_into() {
        Ok(0) | Err(_) => None,
        Ok(id) => Some(ThreadId(id)),
    }
}

/// A packet that has no arguments.
fn bare<'a>(rest: &str, packet: Packet<'a>) -> Option<Packet<'a>> {
    if rest.is_empty() { Some(packet) } else { None }
}

fn read_memory(mut range: &str) -> Option<Packet<'_>> {
    let mut space = None;
    if let Some((before, digits)) = range.split_once(";address_space:") {
        range = before;
        space = Some(number(digits.trim_end_matches(';'))?);
    }
    let (address, len) = range.split_once(',')?;
    Some(Packet::ReadMemory { address: number(address)?, len: number(len)?, space })
}

fn allocate(arguments: &str) -> Option<Packet<'_>> {
    let (len, letters) = arguments.split_once(',')?;
    let granted = PERMISSIONS.iter().filter(|(_, letter)| letters.contains(*letter));
    Some(Packet::Allocate { len: number(len)?, prot: granted.map(|(bit, _)| bit).sum() })
}

fn breakpoint(arguments: &str, is_present: bool) -> Option<Packet<'_>> {
    let (address, _kind) = arguments.split_once(',')?;
    Some(Packet::Breakpoint { address: number(address)?, is_present })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_and_the_thread_are_taken_apart() {
        let request = Request::parse("m40,8;address_space:2;thread:1f;");
        assert_eq!(request.packet, Packet::ReadMemory { address: 0x40, len: 8, space: Some(2) });
        assert_eq!(request.thread, Some(ThreadId(0x1f)));
        let prot = libc::PROT_READ | libc::PROT_EXEC;
        assert_eq!(Request::parse("_M10,rx").packet, Packet::Allocate { len: 16, prot });
        assert_eq!(Request::parse("Hc-1").packet, Packet::ChooseThreadToStep(None));
    }

    #[test]
    fn a_packet_that_only_begins_like_one_of_ours_is_left_to_gdbstub() {
        for text in ["qCRC:0,4", "s1000", "D;1", "m40", "pxyz", "Z2,40,4", ""] {
            assert_eq!(Request::parse(text).packet, Packet::Other, "{text}");
        }
    }
}
