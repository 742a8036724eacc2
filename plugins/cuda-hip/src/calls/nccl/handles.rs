//! What an `ncclComm_t` stands for. Making or ending one is an operation, which a blocking call waits for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rewarp_collectives::{Communicator, Shared, lock};
use rewarp_device::Job;
use rewarp_device::peers::{Data, Exchange};
use rewarp_schema::device::{Collective, Pattern, Seat, Signature};
use rewarp_schema::{OperationId, StreamId};

use super::constants::{Status, status_of};
use super::{Error, Result, invalid};
use crate::context::Cx;
use crate::error::Stop;

pub struct Handle {
    /// The communicator. For one that is being split off, it is the parent until the split has ended.
    pub communicator: Shared,
    pub device: usize,
    pub is_blocking: bool,
    /// The operation under way that makes or ends the communicator, and what it is for.
    pub change: Option<(OperationId, Change)>,
    /// The end of its latest work in each stream.
    pub latest: BTreeMap<StreamId, OperationId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The ranks meet, to join or to split. If that fails, the call returns the communicator's trouble.
    Meeting,
    /// It is being split off its parent, by the function with this name.
    BeingSplitOff(&'static str),
    Finalizing,
    Leaving,
}

impl Cx<'_, '_> {
    pub(super) fn handle(&mut self, comm: u64) -> Result<&mut Handle> {
        self.state.nccl.handles.get_mut(&comm).ok_or_else(|| invalid(format!("{comm:#x} is no communicator")))
    }

    /// The communicator behind a handle. If it is not ready, the whole call is made again later.
    pub(super) fn communicator(&mut self, comm: u64) -> Result<Shared> {
        self.await_change(comm)?;
        Ok(self.handle(comm)?.communicator.clone())
    }

    pub(super) fn seat(&mut self, comm: u64) -> Result<Seat> {
        let communicator = self.communicator(comm)?;
        Ok(lock(&communicator).seat)
    }

    pub(super) fn await_change(&mut self, comm: u64) -> Result {
        while let Some((operation, _)) = self.state.nccl.handles.get(&comm).and_then(|it| it.change) {
            let (device, host) = self.device()?;
            if !device.await_all(host, &[operation])? {
                return Err(Stop::Wait(vec![operation]).into());
            }
            self.end_change(comm)?;
        }
        Ok(())
    }

    /// Applies the outcome of a change whose operation is complete.
    fn end_change(&mut self, comm: u64) -> Result {
        let handle = self.handle(comm)?;
        let Some((operation, change)) = handle.change.take() else { return Ok(()) };
        let communicator = handle.communicator.clone();
        let outcome = lock(&communicator).trouble.clone().map_or(Ok(()), |it| Err(Error::Trouble(it)));
        match change {
            Change::Meeting => outcome,
            Change::Finalizing => Ok(()),
            Change::Leaving => {
                self.state.nccl.handles.remove(&comm);
                Ok(())
            }
            Change::BeingSplitOff(function) => {
                let Some(child) = lock(&communicator).children.remove(&operation) else {
                    self.state.nccl.handles.remove(&comm);
                    return outcome;
                };
                handle.communicator = Arc::new(Mutex::new(child));
                self.meet(function, comm, Signature::bare(Pattern::Join), Vec::new(), Vec::new()).map(drop)
            }
        }
    }

    /// Whether a change of a communicator that does not block is under way.
    pub(super) fn is_in_progress(&mut self, comm: u64) -> Result<bool> {
        while let Some((operation, _)) = self.state.nccl.handles.get(&comm).and_then(|it| it.change) {
            let (device, host) = self.device()?;
            if !device.query_all(host, &[operation])? {
                return Ok(true);
            }
            self.end_change(comm)?;
        }
        Ok(false)
    }

    pub(super) fn asynchronous_status(&mut self, comm: u64) -> Result<u32> {
        let trouble = match self.is_in_progress(comm) {
            Ok(true) => return Ok(Status::InProgress as u32),
            Ok(false) => lock(&self.handle(comm)?.communicator).trouble.clone(),
            Err(Error::Trouble(trouble)) => Some(trouble),
            Err(error) => return Err(error),
        };
        let Some(trouble) = trouble else { return Ok(Status::Success as u32) };
        self.state.nccl.last_error = trouble.to_string();
        Ok(status_of(&trouble))
    }

    pub(super) fn exchange(
        &self,
        function: &str,
        peers: Shared,
        signature: Signature,
        data: Data,
    ) -> Exchange {
        let Communicator { id: communicator, seat, .. } = *lock(&peers);
        let called = self.call.host.event();
        let call =
            Collective { communicator, seat, sequence: 0, function: function.into(), called, signature };
        Exchange { peers, call, group_len: 1, data }
    }

    pub(super) fn submit_change(
        &mut self,
        comm: u64,
        job: Job,
        after: Vec<OperationId>,
        change: Change,
    ) -> Result<OperationId> {
        let ordinal = self.handle(comm)?.device;
        let stream = self.state.streams.internal(ordinal);
        let (device, host) = self.device()?;
        let operation = device.submit(host, stream, after, job)?;
        self.handle(comm)?.change = Some((operation, change));
        Ok(operation)
    }

    /// Submits an exchange of host data by which ranks join, split or leave, as the communicator's change.
    pub(super) fn meet(
        &mut self,
        function: &str,
        comm: u64,
        signature: Signature,
        bytes: Vec<u8>,
        after: Vec<OperationId>,
    ) -> Result<OperationId> {
        let peers = self.handle(comm)?.communicator.clone();
        let exchange = self.exchange(function, peers, signature, Data::Host(bytes));
        let is_leaving = matches!(signature.pattern, Pattern::Leave | Pattern::Abort);
        let change = if is_leaving { Change::Leaving } else { Change::Meeting };
        self.submit_change(comm, Job::Exchange(exchange), after, change)
    }
}
