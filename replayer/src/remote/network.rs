//! The server's network thread: accepts connections, relays their packets to the session, and runs the debugger's
//! process.
//!
//! The session is busy during a long motion. This thread is not, so it can still take an interrupt and pass that on.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

use super::framing::{Deframer, Frame};
use super::tcp;
use crate::target::Side;

/// A client that sends more than this many packets ahead of their replies is dropped.
const MOST_WAITING: usize = 256;

pub enum Event {
    /// `gpu_url` is where the same client can reach the GPU target.
    Opened {
        connection: u64,
        side: Side,
        gpu_url: String,
    },
    /// The session sends the bytes of each reply, and then `None`.
    Packet {
        connection: u64,
        packet: Vec<u8>,
        replies: tokio::sync::mpsc::Sender<Option<Vec<u8>>>,
    },
    Closed(u64),
}

/// The listening sockets. Each pair has the CPU target's first, and then the GPU target's.
pub struct Listeners {
    unix: [UnixListener; 2],
    paths: [PathBuf; 2],
    tcp: Option<[TcpListener; 2]>,
}

impl Listeners {
    pub fn bind(paths: [PathBuf; 2]) -> io::Result<Self> {
        Ok(Self { unix: [UnixListener::bind(&paths[0])?, UnixListener::bind(&paths[1])?], paths, tcp: None })
    }

    /// Adds two TCP ports, and returns their addresses.
    pub fn listen(&mut self, address: SocketAddr) -> io::Result<[SocketAddr; 2]> {
        let [cpu, gpu] = self.tcp.insert(tcp::bind(address)?);
        Ok([cpu.local_addr()?, gpu.local_addr()?])
    }
}

/// What the connections to one target need in order to reach the session.
#[derive(Clone)]
struct Link {
    /// How many connections there have been.
    connections: Arc<AtomicU64>,
    side: Side,
    interrupt: Arc<AtomicBool>,
    /// How often this process has had `SIGINT`.
    signals: Arc<AtomicU64>,
    events: mpsc::Sender<Event>,
}

pub fn run(
    listeners: Listeners,
    debugger: Option<Command>,
    interrupt: Arc<AtomicBool>,
    events: mpsc::Sender<Event>,
) -> io::Result<Option<ExitStatus>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let link = Link {
        connections: Arc::default(),
        signals: Arc::default(),
        side: Side::Cpu,
        interrupt: interrupt.clone(),
        events,
    };
    let status = runtime.block_on(accept(listeners, debugger, link));
    interrupt.store(true, Ordering::Relaxed);
    status
}

async fn accept(
    listeners: Listeners,
    debugger: Option<Command>,
    link: Link,
) -> io::Result<Option<ExitStatus>> {
    let links = Side::BOTH.map(|side| Link { side, ..link.clone() });
    let gpu_url = format!("unix-connect://{}", listeners.paths[1].display());
    for (listener, link) in listeners.unix.into_iter().zip(links.clone()) {
        listener.set_nonblocking(true)?;
        tokio::spawn(link.accept_unix(tokio::net::UnixListener::from_std(listener)?, gpu_url.clone()));
    }
    if let Some(tcp) = listeners.tcp {
        let gpu = tcp[1].local_addr()?;
        for (listener, link) in tcp.into_iter().zip(links) {
            listener.set_nonblocking(true)?;
            tokio::spawn(link.accept_tcp(tokio::net::TcpListener::from_std(listener)?, gpu));
        }
    }
    let mut interrupted = signal(SignalKind::interrupt())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let mut hung_up = signal(SignalKind::hangup())?;
    let mut child =
        debugger.map(|it| tokio::process::Command::from(it).kill_on_drop(true).spawn()).transpose()?;
    loop {
        let has_child = child.is_some();
        tokio::select! {
            Some(status) = async { Some(child.as_mut()?.wait().await) } => return status.map(Some),
            // The terminal sends it to the debugger too.
            _ = interrupted.recv() => {
                if !has_child {
                    return Ok(None);
                }
                link.signals.fetch_add(1, Ordering::Relaxed);
                link.interrupt.store(true, Ordering::Relaxed);
            }
            _ = terminated.recv() => return Ok(None),
            _ = hung_up.recv() => return Ok(None),
        }
    }
}

impl Link {
    async fn accept_unix(self, listener: tokio::net::UnixListener, gpu_url: String) {
        loop {
            if let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(self.clone().converse(stream, gpu_url.clone()));
            }
            tokio::task::yield_now().await;
        }
    }

    /// On a loopback address, only this user is served.
    async fn accept_tcp(self, listener: tokio::net::TcpListener, gpu: SocketAddr) {
        loop {
            if let Ok((stream, peer)) = listener.accept().await
                && let Ok(local) = stream.set_nodelay(true).and_then(|()| stream.local_addr())
            {
                if gpu.ip().is_loopback() && !tcp::is_same_user(local, peer) {
                    eprintln!("rewarp: refused a connection from {peer}, which is not this user's");
                    continue;
                }
                let gpu_url = format!("connect://{}", SocketAddr::new(local.ip(), gpu.port()));
                tokio::spawn(self.clone().converse(stream, gpu_url));
            }
            tokio::task::yield_now().await;
        }
    }

    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin, gpu_url: String) {
        let connection = self.connections.fetch_add(1, Ordering::Relaxed);
        let mut is_busy = false;
        let _ = self.events.send(Event::Opened { connection, side: self.side, gpu_url });
        // However the stream ends, the session only needs to know that it has.
        let _ = self.relay(connection, stream, &mut is_busy).await;
        // Cut short a motion whose client has gone.
        self.interrupt.fetch_or(is_busy, Ordering::Relaxed);
        let _ = self.events.send(Event::Closed(connection));
    }

    /// Passes a client's packets to the session one at a time, and the replies back. `is_busy` is set while a reply is
    /// outstanding.
    async fn relay(
        &self,
        connection: u64,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        is_busy: &mut bool,
    ) -> io::Result<()> {
        let (replies, mut outgoing) = tokio::sync::mpsc::channel(64);
        let mut deframer = Deframer::default();
        let mut waiting = VecDeque::new();
        let mut buffer = vec![0; 1 << 14];
        let mut acknowledges = true;
        // A script's connection sends no `qSupported`, and its Ctrl-C byte is meant for another connection's motion.
        let mut is_debugger = false;
        // The count of signals when a debugger's Ctrl-C byte raised the interrupt, until the reply is out.
        let mut interrupted_at = None;
        while waiting.len() <= MOST_WAITING {
            if !*is_busy && let Some(packet) = waiting.pop_front() {
                self.events
                    .send(Event::Packet { connection, packet, replies: replies.clone() })
                    .map_err(io::Error::other)?;
                *is_busy = true;
            }
            let len = tokio::select! {
                len = stream.read(&mut buffer) => len?,
                Some(reply) = outgoing.recv() => {
                    *is_busy = reply.is_some();
                    // Any stop answers that byte. LLDB sends it merely to read memory, so it must not end the next motion.
                    if !*is_busy && interrupted_at.take() == Some(self.signals.load(Ordering::Relaxed)) {
                        self.interrupt.store(false, Ordering::Relaxed);
                    }
                    stream.write_all(&reply.unwrap_or_default()).await?;
                    continue;
                }
            };
            if len == 0 {
                break;
            }
            for frame in buffer[..len].iter().filter_map(|&byte| deframer.push(byte)) {
                match frame {
                    // The stop that it asks for has been sent already.
                    Frame::Interrupt if is_debugger && !*is_busy && waiting.is_empty() => {}
                    Frame::Interrupt => {
                        let was_raised = self.interrupt.swap(true, Ordering::Relaxed);
                        if is_debugger && !was_raised {
                            interrupted_at = Some(self.signals.load(Ordering::Relaxed));
                        }
                    }
                    Frame::Damaged => stream.write_all(b"-").await?,
                    Frame::Packet(packet) => {
                        if acknowledges {
                            stream.write_all(b"+").await?;
                        }
                        acknowledges &= packet != b"QStartNoAckMode";
                        is_debugger |= packet.starts_with(b"qSupported");
                        waiting.push_back(packet);
                    }
                }
            }
        }
        Ok(())
    }
}
