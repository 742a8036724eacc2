//! The exchanges that a trace which begins later must repeat: those under way, and the last to end in each channel.
//!
//! So the end of a job that hangs still says what each rank waits in, and how far the others have come.

use std::collections::{BTreeMap, HashMap};

use crate::device::{Action, Channel, ExchangeStage, Exchanged, Pattern};
use crate::{CommunicatorId, DeviceRecord, OperationId};

#[derive(Default)]
pub(crate) struct Exchanges {
    records: BTreeMap<OperationId, Vec<DeviceRecord>>,
    /// For each communicator and rank, the exchange that ended last in each channel.
    last_ended: HashMap<(CommunicatorId, u32), HashMap<Channel, OperationId>>,
}

impl Exchanges {
    pub fn follow(&mut self, record: &DeviceRecord, exchanged: &Exchanged) {
        let records = self.records.entry(exchanged.operation).or_default();
        records.push(record.clone());
        let Action::Exchanged(Exchanged { stage: ExchangeStage::Submitted(call), .. }) = &records[0].action
        else {
            self.records.remove(&exchanged.operation);
            return;
        };
        if matches!(
            exchanged.stage,
            ExchangeStage::Submitted(_) | ExchangeStage::Began | ExchangeStage::Overdue
        ) {
            return;
        }
        let has_left = call.signature.pattern == Pattern::Leave;
        let rank = (call.communicator, call.seat.rank);
        let earlier = self.last_ended.entry(rank).or_default().insert(call.channel(), exchanged.operation);
        let mut outdated = Vec::from_iter(earlier);
        if has_left {
            outdated.extend(self.last_ended.remove(&rank).unwrap_or_default().into_values());
        }
        for operation in outdated {
            self.records.remove(&operation);
        }
    }

    pub fn records(&self) -> impl Iterator<Item = &DeviceRecord> {
        self.records.values().flatten()
    }
}
