//! Holds a stream until a word of memory has some value.
//!
//! The word is looked at from here, on any back end, so that the trace has the order in which the work really ran,
//! and recomputation never waits for a host that is no longer there.

use std::collections::BTreeMap;
use std::time::Duration;

use rewarp_api::plugin::{Fatal, Host};
use rewarp_schema::device::Region;
use rewarp_schema::{OperationId, StreamId};

use crate::Device;

/// The id under which the callback thread looks at the words. No operation has this number.
pub(super) const LOOK: OperationId = OperationId(u64::MAX - 1);
const REST: Duration = Duration::from_micros(200);

struct Wait {
    word: Region,
    is_met: Box<dyn Fn(u64) -> bool + Send>,
}

#[derive(Default)]
pub(super) struct Values {
    /// What each shut gate waits for, by the gate's operation.
    waits: BTreeMap<OperationId, Wait>,
    /// The latest operation of each stream that has been logged.
    pub latest: BTreeMap<StreamId, OperationId>,
    /// The callback thread has been asked to look at the words.
    is_watched: bool,
}

impl Device {
    /// Opens a [`crate::Job::Gate`] once its turn has come and `word`, of at most 8 bytes, passes the test.
    pub fn open_gate_when(
        &mut self,
        host: &mut dyn Host,
        gate: OperationId,
        word: Region,
        is_met: impl Fn(u64) -> bool + Send + 'static,
    ) -> Result<(), Fatal> {
        self.queue.values.waits.insert(gate, Wait { word, is_met: Box::new(is_met) });
        self.look_at_values(host)
    }

    /// Opens the gates whose words pass their tests. If any stay shut, the callback thread looks again soon.
    pub(super) fn look_at_values(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.queue.values.waits.is_empty() {
            return Ok(());
        }
        // Whatever `--chaos` holds back may be what sets a word.
        self.queue.want_all();
        self.pump(host)?;
        self.poll(host)?;
        self.import(host)?;
        self.open_met_gates(host)?;
        self.pump(host)?;
        if self.queue.values.waits.is_empty() || self.queue.values.is_watched {
            return Ok(());
        }
        self.queue.values.is_watched = true;
        self.come_back(host, LOOK)
    }

    /// Looks at the words after one operation, since the next may change them again.
    pub(super) fn catch_values(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.queue.values.waits.is_empty() {
            return Ok(());
        }
        self.settle_all(host)?;
        self.open_met_gates(host)
    }

    fn open_met_gates(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        while let Some(gate) = self.first_met(host) {
            self.queue.values.waits.remove(&gate);
            // Any work that has ended may have set the word.
            self.poll(host)?;
            let setters =
                Vec::from_iter(self.queue.values.latest.values().copied().filter(|&it| self.is_complete(it)));
            self.queue.add_order(gate, setters);
            self.queue.open(gate);
        }
        Ok(())
    }

    /// The callback thread's turn: rests briefly, and looks at the words again.
    pub(super) fn watch_values(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        std::thread::sleep(REST);
        self.queue.values.is_watched = false;
        self.look_at_values(host)
    }

    /// The first gate whose turn has come, and whose word passes its test or can no longer change.
    fn first_met(&mut self, host: &dyn Host) -> Option<OperationId> {
        let has_turn = |gate: OperationId| self.queue.order_of(gate).iter().all(|&it| self.is_complete(it));
        let due = self.queue.values.waits.iter().filter(|(gate, _)| has_turn(**gate));
        for (gate, word) in Vec::from_iter(due.map(|(&gate, wait)| (gate, wait.word))) {
            // Nothing can set a word that has been freed, or that of a device which has stopped.
            let (Ok(mut bytes), None) = (self.gather(host, &word), self.fault) else { return Some(gate) };
            bytes.resize(size_of::<u64>(), 0);
            if (self.queue.values.waits[&gate].is_met)(rewarp_api::plugin::Plain::from_bytes(&bytes)) {
                return Some(gate);
            }
        }
        None
    }
}
