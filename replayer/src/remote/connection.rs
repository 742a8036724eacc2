//! One debugger's conversation with one target: LLDB's own packets, stops, and monitor commands.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use super::files::Files;
use super::framing::{MOST_PACKET_BYTES, escape, frame};
use super::standard::{self, Answer};
use super::stop::{self, Dialect};
use super::{accelerator, number};
use crate::commands;
use crate::session::{Reason, Resume, Session};
use crate::target::{Side, Target, ThreadId};

const PERMISSIONS: [(i32, char); 3] =
    [(libc::PROT_READ, 'r'), (libc::PROT_WRITE, 'w'), (libc::PROT_EXEC, 'x')];

/// Sends bytes to the debugger.
pub type Send<'a> = &'a mut dyn FnMut(Vec<u8>);

pub struct Connection {
    side: Side,
    dialect: Dialect,
    /// The threads that `Hg` and `Hc` chose since the last stop.
    chosen: [Option<ThreadId>; 2],
    /// It asked for the target's features, so it is a debugger, and not a script that only sends commands.
    is_debugger: bool,
    /// It has asked about the targets, as a script does before it connects them.
    is_script: bool,
    /// It has a breakpoint at [`Side::silent_address`].
    can_stop_silently: bool,
    discovery: accelerator::Discovery,
    files: Files,
}

fn thread_id(digits: &str) -> Option<ThreadId> {
    Some(ThreadId(number(digits)?.try_into().ok()?)).filter(|id| id.0 != 0)
}

fn show(send: Send, text: &[u8]) {
    for piece in text.chunks(2048) {
        send(frame(format!("O{}", hex::encode(piece)).as_bytes()));
    }
}

impl Connection {
    pub fn new(side: Side, gpu_url: String) -> Self {
        let (dialect, chosen, files) = Default::default();
        Self {
            side,
            dialect,
            chosen,
            is_debugger: false,
            is_script: false,
            can_stop_silently: false,
            discovery: accelerator::Discovery::new(gpu_url),
            files,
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

    fn answer(&mut self, session: &mut Session, packet: &str, send: Send) -> Vec<u8> {
        let suffixed = packet.strip_suffix(';').and_then(|rest| rest.rsplit_once(";thread:"));
        let (packet, suffix) = suffixed.map_or((packet, None), |(packet, id)| (packet, thread_id(id)));
        let is_step = matches!(packet, "bs" | "s") || packet.starts_with('S');
        let thread = suffix.or(self.chosen[1].filter(|_| is_step)).or(self.chosen[0]);
        let thread = thread.unwrap_or(session.report(self.side).thread);
        if let Some(reply) = self.answer_own(session, thread, packet, send) {
            return reply.into();
        }
        let file = |request| session.with_target(self.side, |target| self.files.answer(target, request));
        let extension = packet.strip_prefix("vFile:").and_then(file);
        if let Some(reply) =
            extension.or_else(|| accelerator::answer(session, self.side, thread, &mut self.discovery, packet))
        {
            return reply;
        }
        let answer = match packet.as_bytes() {
            [b's'] | [b'S', _, _] => Answer::Resume(Resume { step: Some(thread), ..Resume::default() }),
            [b'C', _, _] => Answer::Resume(Resume::default()),
            [b'm', ..] => standard::answer(session, self.side, thread, bounded_read(packet).as_bytes()),
            // GDB 13 keeps one list of features for all its connections.
            bytes if packet.starts_with("qSupported") && packet.contains("qRelocInsn") => {
                standard::answer(session, Side::Cpu, thread, bytes)
            }
            bytes => standard::answer(session, self.side, thread, bytes),
        };
        match answer {
            Answer::Resume(request) => {
                session.resume(self.side, request, &mut |_, bytes| show(send, bytes));
                self.chosen = [None; 2];
                self.resume_reply(session, send).into()
            }
            Answer::Reply(features) if packet.starts_with("qSupported") => {
                self.is_debugger = true;
                session.attach(self.side);
                let features = String::from_utf8_lossy(&features);
                let kept =
                    features.split(';').filter(|it| !it.contains("fork") && !it.starts_with("multiprocess"));
                kept.chain(accelerator::feature(session, self.side)).collect::<Vec<_>>().join(";").into()
            }
            Answer::Reply(reply) => reply,
        }
    }

    fn resume_reply(&self, session: &Session, send: Send) -> String {
        let report = session.report(self.side);
        match &report.reason {
            Reason::Refused(text) if self.dialect == Dialect::Gdb => {
                show(send, format!("{text}\n").as_bytes())
            }
            // The stop is the other target's.
            Reason::Note(_)
                if self.can_stop_silently
                    && session.side != self.side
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

    /// Answers the packets that gdbstub does not know, or that need state.
    fn answer_own(
        &mut self,
        session: &mut Session,
        thread: ThreadId,
        packet: &str,
        send: Send,
    ) -> Option<String> {
        let machine = |session: &Session| {
            let triple = session.with_target(self.side, |target| hex::encode(target.triple()));
            format!("triple:{triple};ptrsize:8;endian:little;")
        };
        let after = |prefix| packet.strip_prefix(prefix);
        Some(match packet {
            "QThreadSuffixSupported" | "QListThreadsInStopReply" => {
                self.dialect = Dialect::Lldb;
                "OK".into()
            }
            "?" => self.stop_reply(session, None),
            "qC" => format!("QC{:x}", session.report(self.side).thread.0),
            "qHostInfo" => machine(session) + "watchpoint_exceptions_received:after;",
            "qProcessInfo" => {
                format!("pid:{:x};{}", session.with_target(self.side, |it| it.pid()), machine(session))
            }
            "qWatchpointSupportInfo:" => "num:1024;".into(),
            "jThreadsInfo" => session.with_target(self.side, |target| {
                let number = pc_number(target);
                let info = stop::threads_info(session.report(self.side), |id| {
                    Some((number?, target.register(id, number?)?))
                });
                String::from_utf8_lossy(&escape(info.as_bytes())).into()
            }),
            // GDB's script loads the device's libraries.
            _ if self.side == Side::Gpu && after("qXfer:libraries-svr4:read").is_some() => {
                "l<library-list-svr4 version=\"1.0\"/>".into()
            }
            _ if self.side == Side::Gpu && after("qXfer:auxv").or(after("qXfer:exec-file")).is_some() => {
                "E01".into()
            }
            "k" => "X09".into(),
            "D" => {
                self.close(session);
                "OK".into()
            }
            _ if let Some(request) = after("_M").filter(|_| self.side == Side::Cpu) => {
                let (len, letters) = request.split_once(',')?;
                let prot = PERMISSIONS.iter().filter(|it| letters.contains(it.1)).map(|it| it.0).sum();
                session.engine.allocate(number(len)?, prot)?.map_or("E0c".into(), |at| format!("{:x}", at.0))
            }
            // GDB gives up a whole list of registers at the first error.
            _ if let Some(index) = after("p").and_then(number).filter(|_| self.dialect == Dialect::Gdb) => {
                let missing = |it: &dyn Target| {
                    it.registers()
                        .get(index as usize)
                        .filter(|_| it.register(thread, index as usize).is_none())
                        .map(|it| it.bits)
                };
                "x".repeat(session.with_target(self.side, missing)? as usize / 4)
            }
            _ if let Some((address, _)) = after("Z0,").or(after("z0,")).and_then(|it| it.split_once(','))
                && session.has_script
                && self.dialect == Dialect::Gdb
                && number(address) == Some(self.side.silent_address()) =>
            {
                self.can_stop_silently = packet.starts_with('Z');
                "OK".into()
            }
            _ if let Some(id) = after("qThreadStopInfo") => self.stop_reply(session, thread_id(id)),
            _ if let Some(id) = after("Hg").or(after("Hc")) => {
                self.chosen[usize::from(packet.starts_with("Hc"))] = thread_id(id);
                "OK".into()
            }
            _ if let Some(address) = after("qMemoryRegionInfo:") => self.region(session, number(address)?)?,
            _ if let Some(line) = after("qRcmd,") => {
                let line = String::from_utf8(hex::decode(line).ok()?).ok()?;
                if line == "targets" {
                    (self.is_script, session.has_script) = (true, true);
                }
                match commands::run(session, &line, &mut |_, bytes| show(send, bytes)) {
                    Ok(text) => show(send, text.as_bytes()),
                    Err(error) if !self.is_debugger => {
                        return Some(format!("E01;{}", hex::encode(error.to_string())));
                    }
                    // Debuggers show no reason with an error's number.
                    Err(error) => show(send, format!("error: {error}\n").as_bytes()),
                }
                "OK".into()
            }
            _ => return None,
        })
    }

    fn region(&self, session: &Session, address: u64) -> Option<String> {
        let region = session.with_target(self.side, |target| target.region(address))?;
        let mut reply = format!("start:{:x};size:{:x};", region.start, region.len);
        let letters: String =
            PERMISSIONS.iter().filter(|it| region.prot & it.0 != 0).map(|it| it.1).collect();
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

/// Shortens a read to one piece of gdbstub's buffer, which would otherwise go on past a gap.
fn bounded_read(packet: &str) -> String {
    let parsed =
        packet.split_once(',').and_then(|(address, len)| Some((number(&address[1..])?, number(len)?)));
    let Some((address, len)) = parsed else { return packet.into() };
    format!("m{address:x},{:x}", len.min(MOST_PACKET_BYTES as u64 / 2).min(u64::MAX - address))
}
