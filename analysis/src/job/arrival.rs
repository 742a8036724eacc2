//! Finds what each rank gave for one value that a collective has delivered.
//!
//! This lets `origin` follow a value across ranks. For a NaN in the result of an all-reduce, for instance, it finds
//! the value that each rank put in.

use std::ops::Range;
use std::sync::Arc;

use rewarp_device::peers::Delivery;
use rewarp_schema::device::{Action, Collective, ExchangeStage, Exchanged, Operation};
use rewarp_schema::{DeviceAddr, DeviceRecord, LaunchIndex, OperationId, Pid, Trace};

use super::flow::{Offset, contributors};
use crate::{DeviceLog, LaunchRecord, LogError};

/// A value in a collective's result.
pub struct Arrival {
    pub collective: Collective,
    /// The ranks that have contributed to it.
    pub ranks: Range<u32>,
    /// Where each contribution lies in its rank's buffer.
    offset: Offset,
    len: usize,
}

/// One rank's part in it.
pub struct Share {
    pub rank: u32,
    pub pid: Pid,
    /// That rank's own launch of the collective.
    pub launch: LaunchIndex,
    pub address: DeviceAddr,
    pub value: Vec<u8>,
}

fn submission(record: &DeviceRecord) -> Option<(OperationId, &Collective)> {
    match &record.action {
        Action::Exchanged(Exchanged { operation, stage: ExchangeStage::Submitted(call), .. }) => {
            Some((*operation, call))
        }
        _ => None,
    }
}

impl Arrival {
    /// `None` if the launch is no collective that has delivered these bytes.
    pub fn of(log: &DeviceLog, launch: &LaunchRecord, address: DeviceAddr, len: usize) -> Option<Self> {
        if log.module(launch.module).ok()?.isa != Delivery::ISA {
            return None;
        }
        let operation = log.operation(launch.record)?.id;
        let mut earlier = log.records().range(log.records_before(launch.submitted)..launch.record);
        let collective = earlier.find_map(|record| match submission(&record) {
            Some((id, call)) if id == operation => Some(call.clone()),
            _ => None,
        })?;
        let received = address.0.checked_sub(Delivery::of(&launch.launch)?.receive.0)?;
        let (ranks, offset) = contributors(&collective, Offset(received))?;
        Some(Self { collective, ranks, offset, len })
    }

    /// The contributions of the ranks that are in `trace`, as far as it holds their calls and their memory.
    pub fn shares_in(&self, trace: &Arc<Trace>) -> Result<Vec<Share>, LogError> {
        let mut shares = Vec::new();
        for log in DeviceLog::open_all(trace)? {
            let mut pending = Vec::new();
            for (index, record) in log.records().iter().enumerate() {
                if let Some((id, call)) = submission(&record)
                    && self.is_given_by(call)
                {
                    pending.push((id, call.seat.rank));
                }
                if let Action::Ran(Operation { id, .. }) = &record.action
                    && let Some(&(_, rank)) = pending.iter().find(|(wanted, _)| wanted == id)
                    && let [launch] = log.launches_among(index..index + 1)
                {
                    shares.extend(self.share(&log, launch, rank)?);
                }
            }
        }
        Ok(shares)
    }

    fn is_given_by(&self, call: &Collective) -> bool {
        call.communicator == self.collective.communicator
            && call.channel() == self.collective.channel()
            && call.sequence == self.collective.sequence
            && self.ranks.contains(&call.seat.rank)
            && call.signature.sent(call.seat) > 0
    }

    fn share(&self, log: &DeviceLog, launch: &LaunchRecord, rank: u32) -> Result<Option<Share>, LogError> {
        let (Some(delivery), Some(pid)) = (Delivery::of(&launch.launch), log.pid()) else { return Ok(None) };
        let address = DeviceAddr(delivery.send.0.wrapping_add(self.offset.0));
        let mut value = vec![0; self.len];
        if log.memory_before(launch.index)?.read(address, &mut value).is_err() {
            return Ok(None);
        }
        Ok(Some(Share { rank, pid, launch: launch.index, address, value }))
    }
}
