//! The place where the ranks of a new communicator learn each other's addresses.
//!
//! It listens at the address in the unique id. Each rank connects and says where it listens itself, and when all have
//! come, each is sent the whole list.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use rewarp_device::peers::Trouble;

use crate::communicator::lock;
use crate::door::{Door, Guest};
use crate::invitation::{Invitation, Secret};

/// Each rank's address, once all have come.
pub type Roster = Result<Vec<SocketAddr>, Trouble>;

#[derive(Default)]
struct Lobby {
    guests: BTreeMap<u32, Guest>,
    /// The error that every later guest is sent.
    refusal: Option<Trouble>,
    is_over: bool,
}

/// A rendezvous lives in the recorder of the process that has asked for a unique id.
pub struct Rendezvous {
    pub invitation: Invitation,
    lobby: Arc<Mutex<Lobby>>,
    _door: Door,
}

fn tell(guests: impl IntoIterator<Item = Guest>, roster: &Roster) -> io::Result<()> {
    let words = borsh::to_vec(roster)?;
    for mut guest in guests {
        if let Err(error) = guest.stream.write_all(&words) {
            tracing::info!(%error, rank = guest.greeting.seat.rank, "a rank has gone before all had come");
        }
    }
    Ok(())
}

impl Lobby {
    fn objection(&self, guest: &Guest) -> Option<String> {
        let seat = guest.greeting.seat;
        let first = self.guests.values().next()?.greeting.seat;
        if first.size != seat.size {
            Some(format!(
                "rank {} expects {} ranks, and rank {} {}",
                first.rank, first.size, seat.rank, seat.size
            ))
        } else if self.guests.contains_key(&seat.rank) {
            Some(format!("two callers say that they are rank {}", seat.rank))
        } else {
            None
        }
    }

    fn admit(&mut self, mut guest: Guest) -> io::Result<()> {
        guest.welcome()?;
        if let Some(objection) = self.objection(&guest) {
            self.refusal = Some(Trouble::Mismatch(objection));
        }
        if let Some(refusal) = self.refusal.clone() {
            return tell(std::mem::take(&mut self.guests).into_values().chain([guest]), &Err(refusal));
        }
        let seat = guest.greeting.seat;
        self.guests.insert(seat.rank, guest);
        if self.guests.len() < seat.size as usize {
            return Ok(());
        }
        self.refusal =
            Some(Trouble::Mismatch("the unique id has been used; get one for each communicator".into()));
        self.is_over = true;
        let addresses = self.guests.values().map(|it| it.greeting.address).collect();
        tell(std::mem::take(&mut self.guests).into_values(), &Ok(addresses))
    }
}

impl Rendezvous {
    pub fn open(interface: IpAddr) -> io::Result<Self> {
        let secret = Secret::fresh()?;
        let lobby = Arc::new(Mutex::new(Lobby::default()));
        let shared = lobby.clone();
        let door = Door::open(interface, secret, move |guest| lock(&shared).admit(guest))?;
        Ok(Self { invitation: Invitation { secret, address: door.address }, lobby, _door: door })
    }

    /// Whether all its ranks have come.
    pub fn is_over(&self) -> bool {
        lock(&self.lobby).is_over
    }
}

impl Drop for Rendezvous {
    /// Taking the lock waits for a roster that is being sent, so all ranks get it even if this process ends at once.
    fn drop(&mut self) {
        lock(&self.lobby).guests.clear();
    }
}
