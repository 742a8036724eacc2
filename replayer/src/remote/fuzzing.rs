//! The entry point by which `scripts/fuzz` feeds arbitrary packets to a session.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use rewarp_schema::Trace;

use super::connection::Connection;
use super::framing::{Deframer, Frame, frame};
use crate::scratch::Scratch;
use crate::session::{Program, Session};
use crate::target::Side;
use crate::timeline::Timeline;

thread_local! {
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
}

fn open(path: &Path) -> crate::Result<Session> {
    let trace = Arc::new(Trace::open(path)?);
    let interrupt = Arc::default();
    let scratch = Scratch::of_trace(trace.clone())?;
    let options = crate::Options::default();
    let timeline = Timeline::open(trace, None, options.checkpoints, Arc::clone(&interrupt))?;
    Session::new(Program::Recording(timeline.into()), scratch, interrupt)
}

/// Sends each line of `bytes` to the GPU target of a trace, both framed and as it is.
pub fn fuzz_packets(trace: &Path, bytes: &[u8]) {
    SESSION.with_borrow_mut(|session| {
        let session = session.get_or_insert_with(|| open(trace).expect("the trace is sound"));
        let mut connection = Connection::new(Side::Gpu, String::new());
        let mut deframer = Deframer::default();
        let stream = bytes.split(|&byte| byte == b'\n').flat_map(|line| [frame(line), line.into()]).flatten();
        for frame in stream.filter_map(|byte| deframer.push(byte)) {
            match frame {
                // A monitor command can write a core to any path.
                Frame::Packet(packet) if !packet.starts_with(b"qRcmd") => {
                    connection.handle(session, &packet, &mut |_| ())
                }
                _ => {}
            }
        }
        connection.close(session);
    });
}
