//! Connections between the recorders of a job's ranks.
//!
//! A [`Door`] is a listening socket. Whoever connects *knocks* with a hash of the job's secret, and is answered with
//! another. So each side shows that it knows the secret before anything else is read from it.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use nix::sys::signal::SigSet;
use rewarp_schema::device::Seat;
use socket2::SockRef;

use crate::invitation::Secret;

/// The time limit for connecting, and for each side's first words. A thread of the other recorder answers, whatever its
/// program does.
const GREETING_TIME: Duration = Duration::from_secs(30);
/// A recorder that has read nothing for this long counts as gone.
const WRITING_TIME: Duration = Duration::from_secs(600);
/// The pause after a failure to accept, as when descriptors have run out.
const RETRY: Duration = Duration::from_millis(100);

/// What the rank that connects says of itself.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Greeting {
    pub seat: Seat,
    /// The address of that rank's own door.
    pub address: SocketAddr,
}

/// A peer that knows the secret, and that waits to be let in.
pub struct Guest {
    pub greeting: Greeting,
    pub stream: TcpStream,
    secret: Secret,
}

impl Guest {
    pub fn welcome(&mut self) -> io::Result<()> {
        self.stream.write_all(self.secret.welcome().as_bytes())
    }
}

/// Listens until it is dropped.
pub struct Door {
    listener: Arc<TcpListener>,
    pub address: SocketAddr,
}

/// Starts a thread that blocks all signals, which are for the thread that runs the program.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let masked = move || {
        if SigSet::all().thread_set_mask().is_ok() {
            work();
        }
    };
    std::thread::Builder::new().spawn(masked).map(drop)
}

fn expect(mut stream: &TcpStream, wanted: blake3::Hash) -> io::Result<()> {
    let mut shown = [0; blake3::OUT_LEN];
    stream.read_exact(&mut shown)?;
    // Hashes are compared in constant time.
    if wanted == shown { Ok(()) } else { Err(io::Error::other("the peer does not know the unique id")) }
}

fn prepare(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(WRITING_TIME))?;
    stream.set_read_timeout(Some(GREETING_TIME))
}

fn examine(stream: TcpStream, secret: Secret) -> io::Result<Guest> {
    prepare(&stream)?;
    expect(&stream, secret.knock())?;
    let greeting = Greeting::deserialize_reader(&mut &stream)?;
    stream.set_read_timeout(None)?;
    Ok(Guest { greeting, stream, secret })
}

pub fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, GREETING_TIME)?;
    prepare(&stream).map(|()| stream)
}

/// Shows the secret and greets. Returns when the other side has answered with its own proof.
pub fn knock(mut stream: &TcpStream, secret: Secret, greeting: Greeting) -> io::Result<()> {
    let mut words = secret.knock().as_bytes().to_vec();
    greeting.serialize(&mut words)?;
    stream.write_all(&words)?;
    expect(stream, secret.welcome())?;
    stream.set_read_timeout(None)
}

impl Door {
    /// `serve` runs on a thread of its own for each guest.
    pub fn open(
        interface: IpAddr,
        secret: Secret,
        serve: impl Fn(Guest) -> io::Result<()> + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let listener = Arc::new(TcpListener::bind((interface, 0))?);
        let door = Self { address: listener.local_addr()?, listener: listener.clone() };
        spawn(move || {
            // The `Door` holds the other reference, so this ends when it is dropped.
            while Arc::strong_count(&listener) > 1 {
                let serve = serve.clone();
                let attend = move |stream| {
                    if let Err(error) = examine(stream, secret).and_then(serve) {
                        tracing::debug!(%error, "a connection between ranks has ended");
                    }
                };
                if listener.accept().and_then(|(stream, _)| spawn(move || attend(stream))).is_err() {
                    std::thread::sleep(RETRY);
                }
            }
        })?;
        Ok(door)
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        // This wakes the thread that accepts. It fails only if the socket no longer listens.
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn only_those_who_know_the_secret_are_let_in() {
        let secret = Secret::fresh().unwrap();
        let door = Door::open(Ipv4Addr::LOCALHOST.into(), secret, |mut guest| guest.welcome()).unwrap();
        let greeting = Greeting { seat: Seat { rank: 0, size: 1 }, address: door.address };
        let _silent = connect(door.address).unwrap();

        let mut stranger = connect(door.address).unwrap();
        stranger.write_all(Secret::fresh().unwrap().knock().as_bytes()).unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
        knock(&connect(door.address).unwrap(), secret, greeting).unwrap();
    }
}
