//! One debugger's conversation with one target.
//!
//! Each packet comes here first. This file answers LLDB's own packets, resumes and monitor commands, and passes the
//! standard ones on to gdbstub in `standard/`.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use super::accelerator;
use super::files::Files;
use super::framing::{MOST_PACKET_BYTES, escape, frame};
use super::packet::{PERMISSIONS, Packet, Request};
use super::standard::{self, Answer};
use super::stop::{self, Dialect};
use crate::commands;
use crate::session::{Reason, Resume, Session, StopKind};
use crate::target::{Side, Target, ThreadId};

/// How many bytes of text go in one packet.
const TEXT_BYTES: usize = 2048;

/// Sends bytes to the debugger.
pub type Send<'a> = &'a mut dyn FnMut(Vec<u8>);

pub struct Connection {
    side: Side,
    dialect: Dialect,
    /// The threads that `Hg` and `Hc` have chosen since the last stop.
    thread: Option<ThreadId>,
    thread_to_step: Option<ThreadId>,
    /// The client has asked for the target's features, so it is a debugger, and not a script that only sends commands.
    is_debugger: bool,
    /// The client has sent the command `targets`, as a script does before it connects them.
    is_script: bool,
    /// The client has a breakpoint at [`Side::silent_address`].
    can_stop_silently: bool,
    discovery: accelerator::Discovery,
    files: Files,
}

/// Sends text for the debugger to print, in `O` packets.
fn show(send: Send, text: &[u8]) {
    for piece in text.chunks(TEXT_BYTES) {
        send(frame(format!("O{}", hex::encode(piece)).as_bytes()));
    }
}

impl Connection {
    pub fn new(side: Side, gpu_url: String) -> Self {
        Self {
            side,
            dialect: Dialect::default(),
            thread: None,
            thread_to_step: None,
            is_debugger: false,
            is_script: false,
            can_stop_silently: false,
            discovery: accelerator::Discovery::new(gpu_url),
            files: Files::default(),
        }
    }

    pub fn close(&mut self, session: &mut Session) {
        if std::mem::take(&mut self.is_debugger) {
            session.detach(self.side);
        }
        if self.is_script {
            session.forget_script();
        }
    }

    pub fn handle(&mut self, session: &mut Session, packet: &[u8], send: Send) {
        let reply = match std::str::from_utf8(packet) {
            Ok(text) if !text.starts_with('X') => self.answer(session, text, send),
            // Only writes hold binary data.
            _ => match standard::answer(session, self.side, ThreadId::default(), packet) {
                Answer::Reply(reply) => reply,
                Answer::Resume(_) => b"E16".into(),
            },
        };
        send(frame(&reply));
    }

    fn answer(&mut self, session: &mut Session, text: &str, send: Send) -> Vec<u8> {
        let Request { packet, thread, text } = Request::parse(text);
        let chosen = match packet {
            Packet::Step | Packet::ReverseStep => self.thread_to_step.or(self.thread),
            _ => self.thread,
        };
        let thread = thread.or(chosen).unwrap_or(session.report(self.side).thread);
        let answer = match packet {
            Packet::Step => Answer::Resume(Resume { reverse: false, step: Some(thread) }),
            Packet::ReverseStep => Answer::Resume(Resume { reverse: true, step: Some(thread) }),
            Packet::Continue => Answer::Resume(Resume::default()),
            Packet::Supported(features) => return self.greet(session, text, features),
            Packet::ReadMemory { address, len, space: None } => {
                // Ask for no more than gdbstub reads in one piece. Between pieces it would go on past unreadable
                // memory.
                let len = len.min(MOST_PACKET_BYTES as u64 / 2).min(u64::MAX - address);
                standard::answer(session, self.side, thread, format!("m{address:x},{len:x}").as_bytes())
            }
            packet => match self.answer_own(session, thread, packet, send) {
                Some(reply) => Answer::Reply(reply),
                None => standard::answer(session, self.side, thread, text.as_bytes()),
            },
        };
        match answer {
            Answer::Reply(reply) => reply,
            Answer::Resume(request) => {
                session.resume(self.side, request, &mut |_, bytes| show(send, bytes));
                self.thread = None;
                self.thread_to_step = None;
                self.resume_reply(session, send).into()
            }
        }
    }

    /// Answers `qSupported`, whose whole text is `packet`.
    fn greet(&mut self, session: &mut Session, packet: &str, features: &str) -> Vec<u8> {
        // GDB 13, which alone has this feature, keeps one list of features for all its connections.
        let side = if features.contains("qRelocInsn") { Side::Cpu } else { self.side };
        let Answer::Reply(offered) = standard::answer(session, side, ThreadId::default(), packet.as_bytes())
        else {
            return b"E16".into();
        };
        self.is_debugger = true;
        session.attach(self.side);
        let offered = String::from_utf8_lossy(&offered);
        let kept = offered.split(';').filter(|it| !it.contains("fork") && !it.starts_with("multiprocess"));
        kept.chain(accelerator::feature(session, self.side)).collect::<Vec<_>>().join(";").into()
    }

    fn resume_reply(&self, session: &Session, send: Send) -> String {
        let report = session.report(self.side);
        match &report.reason {
            Reason::Refused(text) if self.dialect == Dialect::Gdb => {
                show(send, format!("{text}\n").as_bytes())
            }
            // The stop is the other target's, or the script shows Python's frame for the interpreter's.
            Reason::Note(kind, _)
                if self.can_stop_silently
                    && (session.side != self.side || *kind == StopKind::PythonLine)
                    && let Some(number) = session.with_target(self.side, pc_number) =>
            {
                return stop::silent_reply(report.thread, self.side, number);
            }
            _ => {}
        }
        self.stop_reply(session, None)
    }

    fn stop_reply(&self, session: &Session, thread: Option<ThreadId>) -> String {
        let report = session.report(self.side);
        stop::reply(report, thread.unwrap_or(report.thread), self.dialect)
    }

    /// Answers a packet that gdbstub does not know, or that needs this connection's state. Returns `None` to leave it
    /// to gdbstub.
    fn answer_own(
        &mut self,
        session: &mut Session,
        thread: ThreadId,
        packet: Packet,
        send: Send,
    ) -> Option<Vec<u8>> {
        let on_gpu = self.side == Side::Gpu;
        let is_gdb = self.dialect == Dialect::Gdb;
        let reply: String = match packet {
            Packet::EnableLldbExtension => {
                self.dialect = Dialect::Lldb;
                "OK".into()
            }
            Packet::Kill => "X09".into(),
            Packet::Detach => {
                self.close(session);
                "OK".into()
            }
            Packet::HostInfo => self.machine(session) + "watchpoint_exceptions_received:after;",
            Packet::ProcessInfo => {
                let pid = session.with_target(self.side, |target| target.pid());
                format!("pid:{pid:x};{}", self.machine(session))
            }
            Packet::CurrentThread => format!("QC{:x}", session.report(self.side).thread.0),
            Packet::ThreadsInfo => return Some(escape(self.threads_info(session).as_bytes())),
            Packet::WatchpointSupport => "num:1024;".into(),
            Packet::StopReason(thread) => self.stop_reply(session, thread),
            Packet::ChooseThread(thread) => {
                self.thread = thread;
                "OK".into()
            }
            Packet::ChooseThreadToStep(thread) => {
                self.thread_to_step = thread;
                "OK".into()
            }
            // GDB gives up a whole list of registers at the first error.
            Packet::ReadRegister(number) if is_gdb => {
                session.with_target(self.side, |target| unavailable_register(target, thread, number))?
            }
            Packet::Allocate { len, prot } if !on_gpu => match session.engine.allocate(len, prot)? {
                Ok(address) => format!("{:x}", address.0),
                Err(_) => "E0c".into(),
            },
            Packet::MemoryRegion(address) => self.region(session, address)?,
            Packet::Breakpoint { address, is_present }
                if is_gdb && session.has_script && address == self.side.silent_address() =>
            {
                self.can_stop_silently = is_present;
                "OK".into()
            }
            // GDB's script loads the device's libraries.
            Packet::HostLibraries if on_gpu => "l<library-list-svr4 version=\"1.0\"/>".into(),
            Packet::HostDocument if on_gpu => "E01".into(),
            Packet::File(request) => {
                return session.with_target(self.side, |it| self.files.answer(it, request));
            }
            Packet::Monitor(line) => self.monitor(session, &line, send),
            packet => return accelerator::answer(session, self.side, thread, &mut self.discovery, packet),
        };
        Some(reply.into())
    }

    fn machine(&self, session: &Session) -> String {
        let triple = session.with_target(self.side, |target| hex::encode(target.triple()));
        format!("triple:{triple};ptrsize:8;endian:little;")
    }

    fn threads_info(&self, session: &Session) -> String {
        session.with_target(self.side, |target| {
            let number = pc_number(target);
            stop::threads_info(session.report(self.side), |id| Some((number?, target.register(id, number?)?)))
        })
    }

    fn monitor(&mut self, session: &mut Session, line: &str, send: Send) -> String {
        if line == "targets" {
            self.is_script = true;
            session.has_script = true;
            session.had_script = true;
        }
        match commands::run(session, line, &mut |_, bytes| show(send, bytes)) {
            Ok(text) => show(send, text.as_bytes()),
            // Debuggers show no reason with an error's number.
            Err(error) if self.is_debugger => show(send, format!("error: {error}\n").as_bytes()),
            Err(error) => return format!("E01;{}", hex::encode(error.to_string())),
        }
        "OK".into()
    }

    fn region(&self, session: &Session, address: u64) -> Option<String> {
        let region = session.with_target(self.side, |target| target.region(address))?;
        let mut reply = format!("start:{:x};size:{:x};", region.start, region.len);
        let letters: String =
            PERMISSIONS.iter().filter(|(bit, _)| region.prot & bit != 0).map(|(_, letter)| letter).collect();
        if !letters.is_empty() {
            let _ = write!(reply, "permissions:{letters};");
        }
        if let Some(path) = region.path {
            let _ = write!(reply, "name:{};", hex::encode(path.as_os_str().as_bytes()));
        }
        Some(reply)
    }
}

fn pc_number(target: &dyn Target) -> Option<usize> {
    target.registers().iter().position(|it| it.kind == "code_ptr")
}

/// The protocol's way to say that a register holds no value, if this one holds none.
fn unavailable_register(target: &dyn Target, thread: ThreadId, number: usize) -> Option<String> {
    let digits = target.registers().get(number)?.bits as usize / 4;
    if target.register(thread, number).is_some() { None } else { Some("x".repeat(digits)) }
}
