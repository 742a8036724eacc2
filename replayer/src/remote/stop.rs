//! Builds the packet that tells a debugger of a stop.
//!
//! LLDB and GDB differ in the reasons that they understand and in how they number signals, so each has its own
//! [`Dialect`].

use std::fmt::Write;

use rewarp_schema::Outcome;
use serde_json::{Value, json};

use crate::printable;
use crate::session::{Access, Reason, Report};
use crate::target::{Side, Thread, ThreadId};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Gdb,
    Lldb,
}

/// GDB numbers signals in its own way. LLDB takes the numbers of Linux.
fn signal_number(signal: i32, dialect: Dialect) -> u8 {
    const UNKNOWN: u8 = 143;
    const STANDARD: [u8; 33] = [
        0, 1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, UNKNOWN, 20, 19, 17, 18, 21, 22, 16, 24, 25,
        26, 27, 28, 23, 32, 12, 77,
    ];
    match signal {
        _ if dialect == Dialect::Lldb => signal as u8,
        0..=32 => STANDARD[signal as usize],
        33..=63 => signal as u8 + 12,
        64 => 78,
        _ => UNKNOWN,
    }
}

/// LLDB's name for the reason, and its description.
fn lldb_reason(reason: &Reason) -> (&'static str, String) {
    match reason {
        Reason::Step => ("trace", String::new()),
        Reason::Breakpoint => ("breakpoint", String::new()),
        Reason::Watch(address, _) => ("watchpoint", address.to_string()),
        Reason::Signal(_) => ("signal", String::new()),
        Reason::Note(_, text) | Reason::Refused(text) => ("exception", text.clone()),
        Reason::Exec => ("exec", String::new()),
        Reason::Exited(_) => ("exception", reason.to_string()),
        Reason::Start | Reason::End => ("history boundary", reason.to_string()),
    }
}

fn signal_of(reason: &Reason, dialect: Dialect) -> u8 {
    match *reason {
        Reason::Signal(signal) => signal_number(signal, dialect),
        // GDB would announce a trap.
        Reason::Note(..) if dialect == Dialect::Gdb => 0,
        // GDB gives up a call, and puts the thread back, only for a signal.
        Reason::Refused(_) if dialect == Dialect::Gdb => signal_number(libc::SIGSYS, dialect),
        _ => libc::SIGTRAP as u8,
    }
}

/// The stop packet that GDB does not announce: a hit of its script's silent breakpoint. It gives
/// [`Side::silent_address`] as register `pc_number`, and the script then has GDB read the real pc.
pub fn silent_reply(thread: ThreadId, side: Side, pc_number: usize) -> String {
    let pc = hex::encode(side.silent_address().to_le_bytes());
    format!("T{:02x}thread:{:x};swbreak:;{pc_number:x}:{pc};", libc::SIGTRAP, thread.0)
}

pub fn reply(report: &Report, thread: ThreadId, dialect: Dialect) -> String {
    match report.reason {
        Reason::Exited(Outcome::Exited(status)) => return format!("W{:02x}", status as u8),
        Reason::Exited(Outcome::Signaled(signal)) => {
            return format!("X{:02x}", signal_number(signal, dialect));
        }
        _ => {}
    }
    let reason = if thread == report.thread { Some(&report.reason) } else { None };
    let mut text = format!("T{:02x}thread:{:x};", reason.map_or(0, |it| signal_of(it, dialect)), thread.0);
    if dialect == Dialect::Gdb {
        let _ = match reason {
            Some(Reason::Breakpoint) => write!(text, "swbreak:;"),
            Some(Reason::Watch(address, Access { reads: false, .. })) => write!(text, "watch:{address:x};"),
            Some(Reason::Watch(address, Access { writes: false, .. })) => write!(text, "rwatch:{address:x};"),
            Some(Reason::Watch(address, _)) => write!(text, "awatch:{address:x};"),
            Some(Reason::Start) => write!(text, "replaylog:begin;"),
            Some(Reason::End) => write!(text, "replaylog:end;"),
            _ => Ok(()),
        };
        return text;
    }
    let list = |each: fn(&Thread) -> u64| {
        report.threads.iter().map(|it| format!("{:x}", each(it))).collect::<Vec<_>>()
    };
    let name =
        report.threads.iter().find(|it| it.id == thread).map_or(String::new(), |it| printable(&it.name));
    let _ = write!(text, "hexname:{};", hex::encode(name));
    if let Some((reason, description)) = reason.map(lldb_reason) {
        let _ = write!(
            text,
            "threads:{};thread-pcs:{};",
            list(|it| it.id.0.into()).join(","),
            list(|it| it.pc).join(",")
        );
        let _ = write!(text, "jstopinfo:{};reason:{reason};", hex::encode(threads_info(report, |_| None)));
        if !description.is_empty() {
            let _ = write!(text, "description:{};", hex::encode(description));
        }
        if report.libraries_changed {
            text += "library:;";
        }
    }
    text
}

/// The reply to LLDB's `jThreadsInfo`. `pc` gives the number and the value of each thread's pc register.
///
/// Without the pc, LLDB would take that of the last stop, even where it has restored another after a function call.
pub fn threads_info(report: &Report, pc: impl Fn(ThreadId) -> Option<(usize, Vec<u8>)>) -> String {
    let thread = |thread: &Thread| {
        let mut info = json!({ "tid": thread.id, "name": printable(&thread.name) });
        if let Some((number, value)) = pc(thread.id) {
            info["registers"] = json!({ number.to_string(): hex::encode(value) });
        }
        if thread.id == report.thread {
            let (reason, description) = lldb_reason(&report.reason);
            info["reason"] = reason.into();
            info["description"] = description.into();
            info["signal"] = signal_of(&report.reason, Dialect::Lldb).into();
        }
        info
    };
    report.threads.iter().map(thread).collect::<Value>().to_string()
}
