//! One rank's end of a communicator.
//!
//! [`Communicator`] is what the device sees as its `Peers`. It numbers the rank's calls, so that they can be matched
//! with those of other ranks, and handles splits. A [`Transport`] carries the bytes.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rewarp_device::peers::{Arrival, Contribution, Exchange, Peers, Trouble};
use rewarp_device::vendor::Remote;
use rewarp_schema::device::{Channel, Collective, Datatype, Pattern, Seat, Signature};
use rewarp_schema::{CommunicatorId, OperationId};

use crate::invitation::communicator_of;
use crate::reduce::scale;

/// Carries a rank's bytes to the other ranks. No method waits for those ranks.
pub trait Transport: Send {
    /// Tells of a call when the program makes it. Calls may begin in another order.
    fn announce(&mut self, _id: OperationId, _exchange: &Exchange) {}

    fn begin(&mut self, id: OperationId, call: &Collective, bytes: Vec<u8>, driver: Option<&mut Remote>);

    fn poll(&mut self, id: OperationId, call: &Collective, driver: Option<&mut Remote>) -> Option<Arrival>;

    /// The transport for the communicator that `split` has made of these ranks.
    fn subgroup(&self, split: OperationId, ranks: &[u32]) -> Box<dyn Transport>;
}

pub type Shared = Arc<Mutex<Communicator>>;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Communicator {
    pub id: CommunicatorId,
    pub seat: Seat,
    /// The communicator's first failure.
    pub trouble: Option<Trouble>,
    pub unfinished: BTreeSet<OperationId>,
    /// The communicator that each split has made. A rank that gave no colour gets none.
    pub children: HashMap<OperationId, Communicator>,
    transport: Box<dyn Transport>,
    /// How many calls each channel has had. The flag is set for receives, which are counted apart since a rank may send
    /// to itself.
    sequences: HashMap<(Channel, bool), u64>,
    is_aborted: bool,
}

/// What a rank gives to a split. A negative colour is none.
pub fn split_request(colour: i32, key: i32) -> (Signature, Vec<u8>) {
    let signature = Signature { count: 2, datatype: Datatype::I32, ..Signature::bare(Pattern::Split) };
    (signature, [colour.to_le_bytes(), key.to_le_bytes()].concat())
}

impl Communicator {
    pub fn new(id: CommunicatorId, seat: Seat, transport: Box<dyn Transport>) -> Self {
        Self {
            id,
            seat,
            trouble: None,
            unfinished: BTreeSet::new(),
            children: HashMap::new(),
            transport,
            sequences: HashMap::new(),
            is_aborted: false,
        }
    }

    /// The communicator that a split gives this rank, if any. `requests` holds every rank's colour and key.
    fn child(&self, split: OperationId, sequence: u64, requests: &[u8]) -> Option<Self> {
        let numbers = Vec::from_iter(requests.as_chunks().0.iter().map(|it| i32::from_le_bytes(*it)));
        let requests: &[[i32; 2]] = numbers.as_chunks().0;
        let colour_of = |rank: u32| requests[rank as usize][0];
        let key_of = |rank: &u32| requests[*rank as usize][1];
        let colour = u32::try_from(colour_of(self.seat.rank)).ok()?;
        let mut ranks = Vec::from_iter((0..self.seat.size).filter(|&rank| colour_of(rank) == colour as i32));
        ranks.sort_by_key(key_of);
        let rank = ranks.iter().position(|&it| it == self.seat.rank)? as u32;
        let id = communicator_of(&[self.id.0, sequence, colour.into()].map(u64::to_le_bytes).concat());
        Some(Self::new(id, Seat { rank, size: ranks.len() as u32 }, self.transport.subgroup(split, &ranks)))
    }

    /// After an abort, every call but the abort itself fails.
    fn is_void(&self, call: &Collective) -> bool {
        self.is_aborted && call.signature.pattern != Pattern::Abort
    }
}

impl Peers for Communicator {
    fn submit(&mut self, id: OperationId, exchange: &Exchange) -> u64 {
        self.is_aborted |= exchange.call.signature.pattern == Pattern::Abort;
        self.unfinished.insert(id);
        self.transport.announce(id, exchange);
        let receives = exchange.call.signature.pattern == Pattern::Receive;
        let count = self.sequences.entry((exchange.call.channel(), receives)).or_default();
        *count += 1;
        *count - 1
    }

    fn begin(
        &mut self,
        id: OperationId,
        call: &Collective,
        mut sent: Contribution,
        driver: Option<&mut Remote>,
    ) {
        if let Some(factor) = &sent.factor {
            scale(call.signature.datatype, &mut sent.bytes, factor);
        }
        if !self.is_void(call) {
            self.transport.begin(id, call, sent.bytes, driver);
        }
    }

    fn poll(&mut self, id: OperationId, call: &Collective, driver: Option<&mut Remote>) -> Option<Arrival> {
        let mut arrival =
            if self.is_void(call) { Err(Trouble::Aborted) } else { self.transport.poll(id, call, driver)? };
        if arrival.as_ref().is_ok_and(|bytes| bytes.len() as u64 != call.signature.received_bytes(call.seat))
        {
            arrival = Err(Trouble::Network("another number of bytes has arrived than the call needs".into()));
        }
        self.unfinished.remove(&id);
        match &arrival {
            Ok(requests) if call.signature.pattern == Pattern::Split => {
                self.children.extend(self.child(id, call.sequence, requests).map(|child| (id, child)));
            }
            Ok(_) => {}
            Err(trouble) => _ = self.trouble.get_or_insert(trouble.clone()),
        }
        Some(arrival)
    }
}
