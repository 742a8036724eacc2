//! Exchanges between recorders.
//!
//! In a collective, each rank sends its contribution to rank 0, which works out what each one gets. A send and its receive
//! each tell the other, and end when they have heard from it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rewarp_device::peers::{Arrival, Trouble};
use rewarp_device::vendor::Remote;
use rewarp_schema::OperationId;
use rewarp_schema::device::{Collective, Pattern, Seat};

use crate::communicator::{Transport, lock};
use crate::endpoint::{Endpoint, Label, Member, Message, News, Topic};
use crate::invitation::Invitation;
use crate::shares::{Shares, mismatch};

const COORDINATOR: u32 = 0;

pub struct Sockets {
    /// `None` once the rank has left.
    endpoint: Option<Arc<Mutex<Endpoint>>>,
    /// For each rank of this communicator, its number at the endpoint. The two differ after a split.
    members: Vec<Member>,
    /// What the coordinator has of each collective, in the order of the ranks.
    collected: HashMap<OperationId, Vec<Message>>,
}

impl Sockets {
    pub fn join(invitation: Invitation, seat: Seat) -> Result<Self, Trouble> {
        let address = invitation.address;
        let endpoint = Endpoint::join(invitation, seat).map_err(|error| {
            let hint = if address.ip().is_loopback() { "; on another machine, it needs NCCL_SOCKET_IFNAME" } else { "" };
            Trouble::Network(format!(
                "cannot reach the process that made the unique id, at {address} ({error}); it must still be running{hint}"
            ))
        })?;
        Ok(Self::over(Some(Arc::new(Mutex::new(endpoint))), (0..seat.size).map(Member).collect()))
    }

    fn over(endpoint: Option<Arc<Mutex<Endpoint>>>, members: Vec<Member>) -> Self {
        Self { endpoint, members, collected: HashMap::new() }
    }

    fn send(&self, call: &Collective, to: u32, topic: Topic, body: Arrival) {
        if let Some(endpoint) = &self.endpoint {
            let label = Label { communicator: call.communicator, topic };
            lock(endpoint).send(
                self.members[to as usize],
                label,
                Message { signature: call.signature, body },
            );
        }
    }

    fn receive(&self, call: &Collective, from: u32, topic: Topic) -> Option<Message> {
        let label = Label { communicator: call.communicator, topic };
        let trouble =
            match self.endpoint.as_ref().map(|it| lock(it).receive(self.members[from as usize], label)) {
                Some(News::Message(message)) => return Some(message),
                Some(News::NotYet) => return None,
                Some(News::Never) => Trouble::Gone(from),
                None => Trouble::Aborted,
            };
        Some(Message { signature: call.signature, body: Err(trouble) })
    }

    /// Says farewell to the ranks that may be waiting for this one, and gives up the endpoint.
    fn leave(&mut self, call: &Collective) {
        for (rank, &member) in (0..).zip(&self.members) {
            if self.endpoint.as_ref().is_some_and(|it| lock(it).is_acquainted(member)) || rank == COORDINATOR
            {
                self.send(call, rank, Topic::Farewell, Ok(Vec::new()));
            }
        }
        self.endpoint = None;
    }

    /// On rank 0, collects the contributions that have come. Once all have, or one has failed, it sends each rank its
    /// outcome.
    fn coordinate(&mut self, id: OperationId, call: &Collective) {
        let Some(mut messages) = self.collected.remove(&id) else { return };
        while messages.len() < self.members.len() && messages.last().is_none_or(|it| it.body.is_ok()) {
            let Some(message) = self.receive(call, messages.len() as u32, Topic::Contribution(call.sequence))
            else {
                self.collected.insert(id, messages);
                return;
            };
            messages.push(message);
        }
        let shares = Shares::of(call, messages);
        for rank in 0..call.seat.size {
            let outcome = shares.as_ref().map(|shares| shares.for_rank(rank)).map_err(Trouble::clone);
            self.send(call, rank, Topic::Outcome(call.sequence), outcome);
        }
    }

    fn hear_from_peer(&self, call: &Collective, topic: Topic) -> Option<Arrival> {
        let own = call.signature;
        let Message { signature, body } = self.receive(call, own.peer, topic)?;
        if signature.share_bytes() == own.share_bytes() {
            return Some(body);
        }
        Some(Err(mismatch([(call.seat.rank, own), (own.peer, signature)])))
    }
}

impl Transport for Sockets {
    fn begin(&mut self, id: OperationId, call: &Collective, bytes: Vec<u8>, _: Option<&mut Remote>) {
        match call.signature.pattern {
            Pattern::Join => {}
            Pattern::Leave | Pattern::Abort => self.leave(call),
            Pattern::Send => self.send(call, call.signature.peer, Topic::Send(call.sequence), Ok(bytes)),
            Pattern::Receive => {
                self.send(call, call.signature.peer, Topic::Receive(call.sequence), Ok(bytes))
            }
            _ => {
                self.send(call, COORDINATOR, Topic::Contribution(call.sequence), Ok(bytes));
                if call.seat.rank == COORDINATOR {
                    self.collected.insert(id, Vec::new());
                }
            }
        }
    }

    fn poll(&mut self, id: OperationId, call: &Collective, _: Option<&mut Remote>) -> Option<Arrival> {
        match call.signature.pattern {
            Pattern::Join => Some(lock(self.endpoint.as_ref()?).joined()?.map(|()| Vec::new())),
            Pattern::Leave | Pattern::Abort => Some(Ok(Vec::new())),
            Pattern::Send => self.hear_from_peer(call, Topic::Receive(call.sequence)),
            Pattern::Receive => self.hear_from_peer(call, Topic::Send(call.sequence)),
            _ => {
                self.coordinate(id, call);
                Some(self.receive(call, COORDINATOR, Topic::Outcome(call.sequence))?.body)
            }
        }
    }

    fn subgroup(&self, _: OperationId, ranks: &[u32]) -> Box<dyn Transport> {
        Box::new(Self::over(
            self.endpoint.clone(),
            ranks.iter().map(|&it| self.members[it as usize]).collect(),
        ))
    }
}
