//! Sets the recorders' clocks by each other, and tells who kept whom waiting.
//!
//! All ranks of a meeting get their answers at nearly the same moment. So two clocks differ by the median, over
//! the meetings that they share, of the difference between those times.

use std::collections::BTreeMap;

use super::{Call, CallIndex, Job};

pub struct Clocks {
    /// By trace: the nanoseconds to add to its times.
    pub offsets: Vec<i64>,
}

/// One rank's time in a meeting, in nanoseconds by the common clock.
pub struct Wait {
    pub call: CallIndex,
    pub began: u64,
    /// `None` if it never ended.
    pub arrived: Option<u64>,
    /// The call of the meeting that began last.
    pub straggler: CallIndex,
    /// When the straggler's call began.
    pub complete: u64,
}

impl Job {
    fn trace_of(&self, call: &Call) -> usize {
        self.processes[call.process].trace
    }

    pub fn clocks(&self) -> Clocks {
        let mut differences: Vec<BTreeMap<usize, Vec<i64>>> = vec![BTreeMap::new(); self.traces];
        for meeting in self.meetings() {
            let calls = meeting.iter().map(|&it| &self.calls[it]);
            let mut arrivals = calls.filter_map(|it| Some((self.trace_of(it), it.arrived?.cast_signed())));
            let Some((first, first_time)) = arrivals.next() else { continue };
            for (trace, time) in arrivals {
                differences[first].entry(trace).or_default().push(first_time.saturating_sub(time));
                differences[trace].entry(first).or_default().push(time.saturating_sub(first_time));
            }
        }
        let mut offsets: Vec<Option<i64>> = vec![None; self.traces];
        for start in 0..self.traces {
            let mut reached = vec![(start, 0_i64)];
            while let Some((trace, offset)) = reached.pop() {
                if offsets[trace].is_some() {
                    continue;
                }
                offsets[trace] = Some(offset);
                for (&other, samples) in &mut differences[trace] {
                    samples.sort();
                    reached.push((other, offset.saturating_add(samples[samples.len() / 2])));
                }
            }
        }
        Clocks { offsets: offsets.into_iter().flatten().collect() }
    }

    pub fn waits(&self, clocks: &Clocks) -> Vec<Wait> {
        let mut waits = Vec::new();
        for meeting in self.meetings() {
            let aligned = |call: CallIndex, time: u64| {
                time.saturating_add_signed(clocks.offsets[self.trace_of(&self.calls[call])])
            };
            let turns =
                meeting.iter().filter_map(|&call| Some((aligned(call, self.calls[call].began?), call)));
            let Some((complete, straggler)) = turns.clone().max() else { continue };
            for (began, call) in turns {
                let arrived = self.calls[call].arrived.map(|time| aligned(call, time));
                waits.push(Wait { call, began, arrived, straggler, complete });
            }
        }
        waits
    }
}
