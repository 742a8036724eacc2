//! Numbers the pieces of shared memory, and tells replay when one is no longer needed.

use std::collections::{BTreeSet, HashMap, HashSet};

use rewarp_schema::host::Effect;

use super::SharedKey;
use crate::record::Recorder;
use crate::record::thread::Thread;

/// A search for unused pieces comes after so many new ones.
const NEW_BETWEEN_SEARCHES: usize = 4;

#[derive(Default)]
pub struct Numbers {
    by_key: HashMap<SharedKey, u32>,
    /// The numbers of the pieces for which replay may hold memory.
    held: BTreeSet<u32>,
    held_after_search: usize,
    last: u32,
}

impl Numbers {
    /// A number for new anonymous shared memory.
    pub fn fresh(&mut self) -> u32 {
        self.last += 1;
        self.held.insert(self.last);
        self.last
    }

    pub fn of(&mut self, key: SharedKey) -> u32 {
        if let Some(&number) = self.by_key.get(&key) {
            return number;
        }
        let number = self.fresh();
        self.by_key.insert(key, number);
        number
    }
}

impl Recorder<'_> {
    /// Now and then, tells replay to free the pieces that nothing maps any more. Data loaders make a piece for each
    /// batch. A piece that is mapped again later is logged again, under a new number.
    pub fn release_unused_shared_memory(&mut self, thread: &Thread) {
        let numbers = &self.files.numbers;
        if numbers.held.len() < numbers.held_after_search + NEW_BETWEEN_SEARCHES {
            return;
        }
        let views = self.all_regions(thread, |region| region.shows().is_some());
        let mut used: HashSet<_> = views.iter().filter_map(|view| view.region.shows()).collect();
        used.extend(self.files.mapped.values().filter_map(|mapped| Some(mapped.mirror.as_ref()?.number)));

        let numbers = &mut self.files.numbers;
        numbers.by_key.retain(|_, number| used.contains(number));
        let unused = numbers.held.extract_if(.., |number| !used.contains(number));
        self.log.effects.extend(unused.map(Effect::ReleaseShared));
        numbers.held_after_search = numbers.held.len();
    }
}
