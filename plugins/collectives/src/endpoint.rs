//! One rank's connections to the others. A communicator shares it with those that are split from it.
//!
//! A connection carries messages one way, and is made when it is first needed. A thread reads each one at all times, so a
//! write never waits for another program, and all has been sent when a recorder ends.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use borsh::{BorshDeserialize, BorshSerialize};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rewarp_device::peers::{Arrival, Trouble};
use rewarp_schema::CommunicatorId;
use rewarp_schema::device::{Seat, Signature};

use crate::communicator::lock;
use crate::door::{self, Door, Greeting, Guest};
use crate::invitation::{Invitation, Secret};
use crate::rendezvous::Roster;

/// A rank of the communicator that made the endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Member(pub u32);

/// What a message is about, with the sequence number of its call.
#[derive(Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub enum Topic {
    Contribution(u64),
    Outcome(u64),
    Send(u64),
    Receive(u64),
    Farewell,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Label {
    pub communicator: CommunicatorId,
    pub topic: Topic,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Message {
    pub signature: Signature,
    pub body: Arrival,
}

pub enum News {
    Message(Message),
    NotYet,
    /// The sender has gone.
    Never,
}

#[derive(Default)]
struct Mailbox {
    roster: Option<Roster>,
    messages: HashMap<(Member, Label), Message>,
    /// The connection from each rank. It is `None` once it has been read to its end.
    incoming: HashMap<Member, Option<Arc<TcpStream>>>,
}

pub struct Endpoint {
    secret: Secret,
    greeting: Greeting,
    mailbox: Arc<Mutex<Mailbox>>,
    /// The connection to each rank. It is `None` once it has failed.
    outgoing: HashMap<Member, Option<TcpStream>>,
    to_rendezvous: Arc<TcpStream>,
    _door: Door,
}

fn read_messages(mailbox: &Mutex<Mailbox>, sender: Member, stream: &TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let (label, message) = BorshDeserialize::deserialize_reader(&mut reader)?;
        lock(mailbox).messages.insert((sender, label), message);
    }
}

/// Reads a guest's messages into the mailbox. The connection is listed before the guest can send, so a rank that is not
/// listed has no message on its way.
fn serve(mailbox: &Mutex<Mailbox>, mut guest: Guest) -> io::Result<()> {
    let sender = Member(guest.greeting.seat.rank);
    let stream = Arc::new(guest.stream.try_clone()?);
    lock(mailbox).incoming.insert(sender, Some(stream));
    let result = guest.welcome().and_then(|()| read_messages(mailbox, sender, &guest.stream));
    lock(mailbox).incoming.insert(sender, None);
    result
}

/// Whether the other side has closed an outgoing connection. Nothing is sent back, so only its end makes it readable.
fn has_ended(stream: &TcpStream) -> bool {
    poll(&mut [PollFd::new(stream.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
        .is_ok_and(|ready| ready > 0)
}

impl Endpoint {
    /// Opens this rank's door, and tells the rendezvous of it. The door is on the interface that reaches the
    /// rendezvous.
    pub fn join(invitation: Invitation, seat: Seat) -> io::Result<Self> {
        let Invitation { secret, address } = invitation;
        let to_rendezvous = Arc::new(door::connect(address)?);
        let mailbox = Arc::new(Mutex::new(Mailbox::default()));
        let shared = mailbox.clone();
        let door = Door::open(to_rendezvous.local_addr()?.ip(), secret, move |guest| serve(&shared, guest))?;
        let greeting = Greeting { seat, address: door.address };
        door::knock(&to_rendezvous, secret, greeting)?;

        let shared = mailbox.clone();
        let stream = to_rendezvous.clone();
        door::spawn(move || {
            let lost = |_| Err(Trouble::Network("the process that made the unique id has ended".into()));
            let roster = Roster::deserialize_reader(&mut BufReader::new(&*stream)).unwrap_or_else(lost);
            lock(&shared).roster = Some(roster);
        })?;
        Ok(Self { secret, greeting, mailbox, outgoing: HashMap::new(), to_rendezvous, _door: door })
    }

    /// `None` until all ranks have come.
    pub fn joined(&self) -> Option<Result<(), Trouble>> {
        Some(lock(&self.mailbox).roster.as_ref()?.as_ref().map(drop).map_err(Trouble::clone))
    }

    fn is_own(&self, member: Member) -> bool {
        member.0 == self.greeting.seat.rank
    }

    fn connect(&self, to: Member) -> Option<TcpStream> {
        let address = *lock(&self.mailbox).roster.as_ref()?.as_ref().ok()?.get(to.0 as usize)?;
        let stream =
            door::connect(address).and_then(|it| door::knock(&it, self.secret, self.greeting).map(|()| it));
        stream.inspect_err(|error| tracing::warn!(%error, %address, "a rank cannot be reached")).ok()
    }

    fn connection(&mut self, to: Member) -> Option<&TcpStream> {
        if !self.outgoing.contains_key(&to) {
            self.outgoing.insert(to, self.connect(to));
        }
        self.outgoing.get(&to)?.as_ref()
    }

    pub fn is_acquainted(&self, other: Member) -> bool {
        self.outgoing.contains_key(&other) || lock(&self.mailbox).incoming.contains_key(&other)
    }

    /// A failure to send is not returned. It shows later, when something is expected from that rank.
    pub fn send(&mut self, to: Member, label: Label, message: Message) {
        if self.is_own(to) {
            lock(&self.mailbox).messages.insert((to, label), message);
            return;
        }
        let Some(mut writer) = self.connection(to).map(BufWriter::new) else { return };
        let result = (label, message).serialize(&mut writer).and_then(|()| writer.flush());
        drop(writer);
        if let Err(error) = result {
            tracing::info!(%error, "a message to another rank is lost");
            self.outgoing.insert(to, None);
        }
    }

    pub fn receive(&mut self, from: Member, label: Label) -> News {
        let is_unreachable = !self.is_own(from) && self.connection(from).is_none_or(has_ended);
        let mut mailbox = lock(&self.mailbox);
        if let Some(message) = mailbox.messages.remove(&(from, label)) {
            return News::Message(message);
        }
        let has_left = mailbox.messages.contains_key(&(from, Label { topic: Topic::Farewell, ..label }));
        let is_silent = mailbox.incoming.get(&from).map_or(is_unreachable, Option::is_none);
        if has_left || is_silent { News::Never } else { News::NotYet }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        for stream in lock(&self.mailbox).incoming.values().flatten().chain([&self.to_rendezvous]) {
            // This ends the thread that reads it. It fails only if the other side has closed it.
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
