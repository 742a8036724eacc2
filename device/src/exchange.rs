//! Work that exchanges data with other ranks, and stays pending until they have done their part.
//!
//! When its turn comes, the bytes to send are read and handed to its [peers](crate::peers). The program and its other streams go on,
//! and the runtime's callback thread waits for the answer. That is written to an *inbox*, a buffer of the device's own, and
//! so goes into the trace as the host's writes do. The operation is then a launch that copies the inbox to the program's
//! buffer. So it can be re-executed, checked and recomputed with no other rank.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rewarp_api::plugin::{Callback, Fatal, Host};
use rewarp_api::{AllocationKind, PAGE_SIZE};
use rewarp_schema::device::{Action, Collective, ExchangeStage, Exchanged, Span};
use rewarp_schema::{DeviceAddr, OperationId};

use crate::journal::log;
use crate::peers::{Arrival, Buffers, Contribution, Data, Delivery, Exchange, Factor, Trouble};
use crate::{Device, DeviceError, Job, linear};

/// The id under which the callback thread takes in what has arrived. No operation has this number.
pub(super) const ARRIVAL: OperationId = OperationId(u64::MAX - 2);

/// A shorter wait at the end of a trace is no sign of a hang.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// An exchange that has begun, and whose answer has not been delivered yet.
struct Waiting {
    exchange: Exchange,
    arrival: Option<Arrival>,
    /// When to log the exchange as overdue. `None` once that is logged.
    due: Option<Instant>,
}

impl Waiting {
    fn has_become_overdue(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }
}

struct Inbox {
    start: DeviceAddr,
    size: u64,
    device: usize,
    /// The operation that copies from the inbox. The inbox is free once that is complete.
    reader: OperationId,
}

#[derive(Default)]
pub(super) struct Exchanges {
    waiting: BTreeMap<OperationId, Waiting>,
    inboxes: Vec<Inbox>,
    /// The function that the callback thread calls in order to get a turn. It does nothing itself.
    idle: Option<Callback>,
}

impl Exchanges {
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}

fn log_stage(host: &mut dyn Host, operation: OperationId, stage: ExchangeStage) -> Result<(), Fatal> {
    log(host, Action::Exchanged(Exchanged { operation, time: Span::now(), stage }))
}

/// Leaves the allocation that begins at `start` out of `ranges`.
fn spare(ranges: &mut Vec<Range<DeviceAddr>>, start: DeviceAddr) {
    if let Some(place) = ranges.iter().position(|range| range.contains(&start)) {
        let end = std::mem::replace(&mut ranges[place].end, start);
        ranges.insert(place + 1, DeviceAddr(start.0 + 1)..end);
    }
}

impl Device {
    /// Tells the peers of an exchange when the program submits it, which gives it its sequence number.
    pub(super) fn submit_exchange(
        &mut self,
        host: &mut dyn Host,
        id: OperationId,
        exchange: &mut Exchange,
    ) -> Result<(), Fatal> {
        let sequence = exchange.peers().submit(id, exchange);
        exchange.call.sequence = sequence;
        if let (Data::Device(_), Some(observer)) = (&exchange.data, host.observer()) {
            observer.submitted(id);
        }
        log_stage(host, id, ExchangeStage::Submitted(exchange.call.clone()))
    }

    /// Hands the peers the bytes to send, now that the exchange's turn has come.
    pub(super) fn begin_exchange(
        &mut self,
        host: &mut dyn Host,
        id: OperationId,
        exchange: Exchange,
    ) -> Result<(), Fatal> {
        let Ok(sent) = self.contribution(host, &exchange) else {
            // A buffer is not valid. The launch that delivers will fault on it, and say why.
            return self.deliver(host, id, exchange, None);
        };
        log_stage(host, id, ExchangeStage::Began)?;
        if self.queue.exchanges.idle.is_none() {
            let function = host.function(self.idle_function.unwrap_or_default())?;
            self.queue.exchanges.idle = function.map(|function| Callback { function, arguments: [0; 4] });
        }
        exchange.peers().begin(id, &exchange.call, sent, self.remote());
        self.queue
            .exchanges
            .waiting
            .insert(id, Waiting { exchange, arrival: None, due: Some(Instant::now() + LONG_WAIT) });
        self.take_arrivals(host)
    }

    fn contribution(&mut self, host: &dyn Host, exchange: &Exchange) -> Result<Contribution, DeviceError> {
        let buffers = match &exchange.data {
            Data::Host(bytes) => return Ok(Contribution { bytes: bytes.clone(), factor: None }),
            Data::Device(buffers) => buffers,
        };
        let Collective { signature, seat, .. } = exchange.call;
        let send = linear(false, buffers.send.0, signature.sent_bytes(seat));
        let receive = linear(false, buffers.receive.0, signature.received_bytes(seat));
        for region in [&send, &receive].into_iter().filter(|region| region.width > 0) {
            self.check(host, region)?;
        }
        let factor = match &buffers.factor {
            None => None,
            Some(Factor::Value(bytes)) => Some(bytes.clone()),
            Some(Factor::At(at)) => {
                Some(self.gather(host, &linear(false, at.0, signature.datatype.bytes()))?)
            }
        };
        Ok(Contribution { bytes: self.gather(host, &send)?, factor })
    }

    /// Asks the peers for news. Returns whether anything has arrived that is not taken in yet.
    fn has_arrivals(&mut self) -> bool {
        let mut waiting = std::mem::take(&mut self.queue.exchanges.waiting);
        for (&id, Waiting { exchange, arrival, .. }) in &mut waiting {
            if arrival.is_none() {
                *arrival = exchange.peers().poll(id, &exchange.call, self.remote());
            }
        }
        self.queue.exchanges.waiting = waiting;
        self.queue.exchanges.waiting.values().any(|it| it.arrival.is_some())
    }

    /// A turn for the callback thread, if an exchange has ended or become overdue. Until then that thread stays at its
    /// trap, so a long wait adds nothing to the trace.
    pub(super) fn arrival_callback(&mut self) -> Option<(OperationId, Callback)> {
        let has_news =
            self.has_arrivals() || self.queue.exchanges.waiting.values().any(Waiting::has_become_overdue);
        if has_news { Some((ARRIVAL, self.queue.exchanges.idle?)) } else { None }
    }

    /// Makes ready the operations whose data has arrived, or never will.
    pub(super) fn take_arrivals(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        for (&id, waiting) in
            self.queue.exchanges.waiting.iter_mut().filter(|(_, it)| it.has_become_overdue())
        {
            waiting.due = None;
            log_stage(host, id, ExchangeStage::Overdue)?;
        }
        if !self.has_arrivals() {
            return Ok(());
        }
        let ended = Vec::from_iter(self.queue.exchanges.waiting.extract_if(.., |_, it| it.arrival.is_some()));
        for (id, Waiting { exchange, arrival, .. }) in ended {
            let Some(Err(trouble)) = arrival else {
                log_stage(host, id, ExchangeStage::Arrived)?;
                self.deliver(host, id, exchange, arrival.and_then(Result::ok))?;
                continue;
            };
            if trouble != Trouble::Aborted {
                let Collective { function, seat, .. } = &exchange.call;
                host.warn(&format!("{function} fails on rank {}: {trouble}", seat.rank));
            }
            log_stage(host, id, ExchangeStage::Failed(trouble.to_string()))?;
            self.deliver(host, id, exchange, None)?;
        }
        Ok(())
    }

    /// Turns an exchange into the launch that copies `arrived` to the program's buffer, and makes that ready. An
    /// exchange of host data becomes a marker.
    fn deliver(
        &mut self,
        host: &mut dyn Host,
        id: OperationId,
        exchange: Exchange,
        arrived: Option<Vec<u8>>,
    ) -> Result<(), Fatal> {
        let mut job = Job::Marker;
        if let Data::Device(buffers) = exchange.data {
            let Buffers { send, receive, mut launch, .. } = *buffers;
            let Collective { seat, signature, .. } = exchange.call;
            let mut delivery = Delivery { send, receive, inbox: DeviceAddr(0), seat, signature };
            launch.needs_cpu = arrived.is_none();
            if let Some(bytes) = arrived.filter(|bytes| !bytes.is_empty()) {
                let filled = self.fill_inbox(host, id, launch.device, &bytes).map(|at| delivery.inbox = at);
                self.survive(host, filled)?;
                spare(&mut launch.out_of_reach, delivery.inbox);
            }
            launch.launch.arguments = borsh::to_vec(&delivery).map_err(|error| Fatal(error.to_string()))?;
            job = Job::Kernel(launch);
        }
        self.queue.put_back(id, job);
        self.queue.ready.insert(id);
        Ok(())
    }

    /// Writes `bytes` to a free inbox, or to a new one, and returns its address.
    fn fill_inbox(
        &mut self,
        host: &mut dyn Host,
        reader: OperationId,
        device: usize,
        bytes: &[u8],
    ) -> Result<DeviceAddr, DeviceError> {
        let size = bytes.len().max(PAGE_SIZE).next_power_of_two() as u64;
        let is_free = |it: &Inbox| it.device == device && it.size == size && self.is_complete(it.reader);
        let start = match self.queue.exchanges.inboxes.iter().position(is_free) {
            Some(place) => {
                self.queue.exchanges.inboxes[place].reader = reader;
                self.queue.exchanges.inboxes[place].start
            }
            None => {
                let start = self.allocate_inbox(host, device as u32, size)?;
                self.queue.exchanges.inboxes.push(Inbox { start, size, device, reader });
                start
            }
        };
        self.initialize(host, start, bytes)?;
        Ok(start)
    }

    /// A job may fill its device to the brim. Its inboxes then lie in pinned memory of the host.
    fn allocate_inbox(
        &mut self,
        host: &mut dyn Host,
        device: u32,
        size: u64,
    ) -> Result<DeviceAddr, DeviceError> {
        match self.allocate_on(host, device, size, AllocationKind::Variable) {
            Err(DeviceError::OutOfMemory) => self.allocate_on(host, device, size, AllocationKind::Pinned),
            result => result,
        }
    }
}
