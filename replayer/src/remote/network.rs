//! The sockets, the signals and the debugger's process, on a thread that a long motion does not block.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

use super::framing::{Deframer, Frame};
use crate::target::Side;

/// A client that sends more than this many packets ahead of their replies is dropped.
const MOST_WAITING: usize = 256;

pub enum Event {
    /// The session sends the bytes of each reply, and then `None`.
    Packet {
        connection: u64,
        side: Side,
        packet: Vec<u8>,
        replies: tokio::sync::mpsc::Sender<Option<Vec<u8>>>,
    },
    Closed(u64),
}

/// For the CPU and for the GPU.
pub struct Listeners([UnixListener; 2]);

impl Listeners {
    pub fn bind([cpu, gpu]: [PathBuf; 2]) -> io::Result<Self> {
        Ok(Self([UnixListener::bind(cpu)?, UnixListener::bind(gpu)?]))
    }
}

#[derive(Clone)]
struct Link {
    connection: u64,
    side: Side,
    interrupt: Arc<AtomicBool>,
    events: mpsc::Sender<Event>,
}

pub fn run(
    listeners: Listeners,
    debugger: Option<Command>,
    interrupt: Arc<AtomicBool>,
    events: mpsc::Sender<Event>,
) -> io::Result<Option<ExitStatus>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let link = Link { connection: 0, side: Side::Cpu, interrupt: interrupt.clone(), events };
    let status = runtime.block_on(accept(listeners, debugger, link));
    interrupt.store(true, Ordering::Relaxed);
    status
}

async fn accept(
    listeners: Listeners,
    debugger: Option<Command>,
    mut link: Link,
) -> io::Result<Option<ExitStatus>> {
    let [cpu, gpu] =
        listeners.0.map(|it| it.set_nonblocking(true).and_then(|()| tokio::net::UnixListener::from_std(it)));
    let (cpu, gpu) = (cpu?, gpu?);
    let [interrupted, terminated, hung_up] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut interrupted, mut terminated, mut hung_up) = (interrupted?, terminated?, hung_up?);
    let mut child =
        debugger.map(|it| tokio::process::Command::from(it).kill_on_drop(true).spawn()).transpose()?;
    loop {
        let has_child = child.is_some();
        let (side, accepted) = tokio::select! {
            accepted = cpu.accept() => (Side::Cpu, accepted),
            accepted = gpu.accept() => (Side::Gpu, accepted),
            Some(status) = async { Some(child.as_mut()?.wait().await) } => return status.map(Some),
            // The terminal sends it to the debugger too.
            _ = interrupted.recv() => match has_child {
                true => { link.interrupt.store(true, Ordering::Relaxed); continue }
                false => return Ok(None),
            },
            _ = terminated.recv() => return Ok(None),
            _ = hung_up.recv() => return Ok(None),
        };
        (link.connection, link.side) = (link.connection + 1, side);
        if let Ok((stream, _)) = accepted {
            tokio::spawn(link.clone().converse(stream));
        }
    }
}

impl Link {
    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let mut is_busy = false;
        // However the stream ends, the session only needs to know that it has.
        let _ = self.relay(stream, &mut is_busy).await;
        self.interrupt.fetch_or(is_busy, Ordering::Relaxed);
        let _ = self.events.send(Event::Closed(self.connection));
    }

    async fn relay(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        is_busy: &mut bool,
    ) -> io::Result<()> {
        let (replies, mut outgoing) = tokio::sync::mpsc::channel(64);
        let (mut deframer, mut waiting) = (Deframer::default(), VecDeque::new());
        let (mut buffer, mut acknowledges) = (vec![0; 1 << 14], true);
        while waiting.len() <= MOST_WAITING {
            if !*is_busy && let Some(packet) = waiting.pop_front() {
                let (connection, side, replies) = (self.connection, self.side, replies.clone());
                self.events
                    .send(Event::Packet { connection, side, packet, replies })
                    .map_err(io::Error::other)?;
                *is_busy = true;
            }
            let len = tokio::select! {
                len = stream.read(&mut buffer) => len?,
                Some(reply) = outgoing.recv() => {
                    *is_busy = reply.is_some();
                    stream.write_all(&reply.unwrap_or_default()).await?;
                    continue;
                }
            };
            if len == 0 {
                break;
            }
            for frame in buffer[..len].iter().filter_map(|&byte| deframer.push(byte)) {
                match frame {
                    Frame::Interrupt => self.interrupt.store(true, Ordering::Relaxed),
                    Frame::Damaged => stream.write_all(b"-").await?,
                    Frame::Packet(packet) => {
                        if acknowledges {
                            stream.write_all(b"+").await?;
                        }
                        acknowledges &= packet != b"QStartNoAckMode";
                        waiting.push_back(packet);
                    }
                }
            }
        }
        Ok(())
    }
}
