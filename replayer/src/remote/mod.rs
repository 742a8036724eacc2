//! Serves a session over the GDB remote protocol, with one endpoint for each target.
//!
//! The session stays on the calling thread, since the replayed process is traced by it.

mod accelerator;
mod connection;
mod files;
mod framing;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod network;
mod packet;
mod standard;
mod stop;
mod tcp;

use std::collections::HashMap;
use std::process::{Command, ExitStatus};
use std::sync::mpsc;

use connection::Connection;
use network::Event;
pub use network::Listeners;

use crate::session::Session;
use crate::{Error, Result};

/// Serves until `debugger` has exited, or with none until a signal comes.
pub fn serve(
    session: &mut Session,
    listeners: Listeners,
    debugger: Option<Command>,
) -> Result<Option<ExitStatus>> {
    let (sender, events) = mpsc::channel();
    let interrupt = session.interrupt.clone();
    let network = rewarp_host::on_all_cores(|| {
        std::thread::spawn(move || network::run(listeners, debugger, interrupt, sender))
    });
    let mut connections = HashMap::new();
    for event in events {
        match event {
            Event::Opened { connection, side, gpu_url } => {
                connections.insert(connection, Connection::new(side, gpu_url));
            }
            Event::Packet { connection, packet, replies } => {
                let Some(connection) = connections.get_mut(&connection) else { continue };
                // A debugger that has gone is noticed by its `Closed` event.
                connection.handle(session, &packet, &mut |bytes| drop(replies.blocking_send(Some(bytes))));
                let _ = replies.blocking_send(None);
            }
            Event::Closed(connection) => {
                if let Some(mut connection) = connections.remove(&connection) {
                    connection.close(session);
                }
            }
        }
    }
    network
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        .map_err(Error::system("serve the debugger"))
}
