//! Works out which ranks of a job one process plays, so that reports can call the process "rank 3".
//!
//! A process has a rank in each communicator that it joins. The largest communicator is taken to be the whole job. A
//! process that drives several GPUs has several ranks in it.

use rewarp_schema::CommunicatorId;
use rewarp_schema::device::Collective;

#[derive(Clone, Default)]
pub struct OwnRanks {
    /// Sorted.
    ranks: Vec<u32>,
    /// The largest communicator so far, and its size.
    largest: Option<(CommunicatorId, u32)>,
}

impl OwnRanks {
    pub fn as_slice(&self) -> &[u32] {
        &self.ranks
    }

    pub(crate) fn note_seat(&mut self, collective: &Collective) {
        let Collective { communicator, seat, .. } = *collective;
        if self.largest.is_none_or(|(_, size)| size < seat.size) {
            self.largest = Some((communicator, seat.size));
            self.ranks.clear();
        }
        if self.largest == Some((communicator, seat.size))
            && let Err(place) = self.ranks.binary_search(&seat.rank)
        {
            self.ranks.insert(place, seat.rank);
        }
    }
}
