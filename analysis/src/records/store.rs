//! Holds all device records of a trace in little memory: only the blocks that were used last are decoded.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rewarp_schema::{DeviceRecord, PackedRecords};

const BLOCK_RECORDS: usize = 512;
const MOST_DECODED_BLOCKS: usize = 64;

/// A run of records, which is held packed, decoded, or both.
#[derive(Default)]
struct Block {
    decoded: Vec<Arc<DeviceRecord>>,
    packed: Option<PackedRecords>,
}

#[derive(Default)]
struct Blocks {
    all: Vec<Block>,
    /// The numbers of those that are decoded, the last used first.
    decoded: VecDeque<usize>,
}

#[derive(Default)]
pub(crate) struct Store {
    blocks: Mutex<Blocks>,
    len: usize,
}

impl Store {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, record: DeviceRecord) {
        let mut blocks = self.lock();
        if self.len.is_multiple_of(BLOCK_RECORDS) {
            blocks.all.push(Block::default());
        }
        let last = blocks.decode(self.len / BLOCK_RECORDS);
        last.decoded.push(Arc::new(record));
        last.packed = None;
        drop(blocks);
        self.len += 1;
    }

    /// `place` is below [`Store::len`].
    pub fn get(&self, place: usize) -> Arc<DeviceRecord> {
        self.lock().decode(place / BLOCK_RECORDS).decoded[place % BLOCK_RECORDS].clone()
    }

    pub fn get_mut(&mut self, place: usize) -> Option<&mut DeviceRecord> {
        if place >= self.len {
            return None;
        }
        let blocks = self.blocks.get_mut().unwrap_or_else(PoisonError::into_inner);
        let block = blocks.decode(place / BLOCK_RECORDS);
        block.packed = None;
        Some(Arc::make_mut(&mut block.decoded[place % BLOCK_RECORDS]))
    }

    fn lock(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Blocks {
    fn decode(&mut self, number: usize) -> &mut Block {
        match self.decoded.iter().position(|&it| it == number) {
            Some(0) => return &mut self.all[number],
            Some(rank) => _ = self.decoded.remove(rank),
            None => self.all[number].unpack(),
        }
        self.decoded.push_front(number);
        if self.decoded.len() > MOST_DECODED_BLOCKS
            && let Some(oldest) = self.decoded.pop_back()
        {
            self.all[oldest].pack();
        }
        &mut self.all[number]
    }
}

impl Block {
    /// Packs the block. If one of its records is too large to encode, it stays decoded.
    fn pack(&mut self) {
        if self.packed.is_none() {
            self.packed = PackedRecords::new(self.decoded.iter().map(Arc::as_ref)).ok();
        }
        if self.packed.is_some() {
            self.decoded = Vec::new();
        }
    }

    fn unpack(&mut self) {
        if let Some(packed) = &self.packed {
            let records = packed.unpack().expect("records that this process has packed can be unpacked");
            self.decoded = records.into_iter().map(Arc::new).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use rewarp_schema::device::Action;
    use rewarp_schema::{EventIndex, Pid, Tid};

    use super::*;

    #[test]
    fn records_and_changes_to_them_outlast_packing() {
        let count = 2 * BLOCK_RECORDS * MOST_DECODED_BLOCKS + 7;
        let mut store = Store::default();
        for place in 0..count {
            let event = EventIndex(place as u64);
            store.push(DeviceRecord { event, pid: Pid(1), tid: Tid(1), action: Action::Selected(0) });
        }
        for place in (0..count).step_by(1000) {
            store.get_mut(place).unwrap().action = Action::Selected(1);
        }
        for place in (0..count).rev() {
            let record = store.get(place);
            assert_eq!(record.event.0, place as u64);
            assert_eq!(record.action, Action::Selected(place.is_multiple_of(1000).into()));
        }
        let decoded = store.lock().all.iter().filter(|block| !block.decoded.is_empty()).count();
        assert_eq!(decoded, MOST_DECODED_BLOCKS);
    }
}
