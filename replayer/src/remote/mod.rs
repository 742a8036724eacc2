//! Serves a session over the GDB remote protocol, with one endpoint for each target.
//!
//! The session stays on the calling thread, since the replayed process is traced by it.

mod connection;
mod framing;
#[cfg(fuzzing)]
pub mod fuzzing;
mod network;
mod standard;
mod stop;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::mpsc;

use connection::Connection;
use network::Event;
pub use network::Listeners;

use crate::session::Session;
use crate::target::Side;
use crate::{Error, Result};

pub fn socket(session: &Session, side: Side) -> PathBuf {
    session.scratch.folder.path(if side == Side::Cpu { "cpu" } else { "gpu" })
}

/// Serves until `debugger` has exited, or with none until a signal comes.
pub fn serve(
    session: &mut Session,
    listeners: Listeners,
    debugger: Option<Command>,
) -> Result<Option<ExitStatus>> {
    let ((sender, events), interrupt) = (mpsc::channel(), session.interrupt.clone());
    let network = rewarp_host::on_all_cores(|| {
        std::thread::spawn(move || network::run(listeners, debugger, interrupt, sender))
    });
    let mut connections = HashMap::new();
    for event in events {
        match event {
            Event::Packet { connection, side, packet, replies } => {
                let connection = connections.entry(connection).or_insert_with(|| Connection::new(side));
                // A debugger that has gone is noticed by its `Closed` event.
                connection.handle(session, &packet, &mut |bytes| drop(replies.blocking_send(Some(bytes))));
                let _ = replies.blocking_send(None);
            }
            Event::Closed(connection) => {
                connections.remove(&connection).into_iter().for_each(|it| it.close(session))
            }
        }
    }
    network
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        .map_err(Error::system("serve the debugger"))
}
