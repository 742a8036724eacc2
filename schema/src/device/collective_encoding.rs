//! Writes the types of `collective.rs` as Cap'n Proto messages, and reads them back.

use super::{Collective, ExchangeStage, Exchanged, Seat, Signature};
use crate::generated::collective_capnp::{collective, exchanged};
use crate::{CommunicatorId, Error, EventIndex, OperationId};

impl Exchanged {
    pub(super) fn write(&self, mut to: exchanged::Builder<'_>) {
        to.set_operation(self.operation.0);
        to.set_time(self.time);
        match &self.stage {
            ExchangeStage::Submitted(call) => call.write(to.init_submitted()),
            ExchangeStage::Began => to.set_began(()),
            ExchangeStage::Arrived => to.set_arrived(()),
            ExchangeStage::Overdue => to.set_overdue(()),
            ExchangeStage::Failed(reason) => to.set_failed(reason),
        }
    }

    pub(super) fn read(from: exchanged::Reader<'_>) -> Result<Self, Error> {
        let stage = match from.which()? {
            exchanged::Submitted(call) => ExchangeStage::Submitted(Collective::read(call?)?),
            exchanged::Began(()) => ExchangeStage::Began,
            exchanged::Overdue(()) => ExchangeStage::Overdue,
            exchanged::Arrived(()) => ExchangeStage::Arrived,
            exchanged::Failed(reason) => ExchangeStage::Failed(reason?.to_string()?),
        };
        Ok(Self { operation: OperationId(from.get_operation()), time: from.get_time(), stage })
    }
}

impl Collective {
    fn write(&self, mut to: collective::Builder<'_>) {
        to.set_communicator(self.communicator.0);
        to.set_rank(self.seat.rank);
        to.set_size(self.seat.size);
        to.set_sequence(self.sequence);
        to.set_function(&self.function);
        to.set_called(self.called.0);
        to.set_pattern(self.signature.pattern.into());
        to.set_count(self.signature.count);
        to.set_datatype(self.signature.datatype.into());
        to.set_reduction(self.signature.reduction.into());
        to.set_peer(self.signature.peer);
    }

    fn read(from: collective::Reader<'_>) -> Result<Self, Error> {
        let seat = Seat { rank: from.get_rank(), size: from.get_size() };
        if seat.rank.max(from.get_peer()) >= seat.size {
            return Err(Error::Damaged("a collective names a rank that its communicator lacks".into()));
        }
        Ok(Self {
            communicator: CommunicatorId(from.get_communicator()),
            seat,
            sequence: from.get_sequence(),
            function: from.get_function()?.to_string()?,
            called: EventIndex(from.get_called()),
            signature: Signature {
                pattern: from.get_pattern()?.into(),
                count: from.get_count(),
                datatype: from.get_datatype()?.into(),
                reduction: from.get_reduction()?.into(),
                peer: from.get_peer(),
            },
        })
    }
}
