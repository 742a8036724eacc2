//! Decides how long `--snapshots auto` stores every change, and when a keyframe is due after that.
//!
//! Costs are counted in stored bytes and not in time, so that a program's trace has the same form on a busy machine.

use std::time::{Duration, Instant};

/// The budget is twice the memory in use, within these bounds.
const LEAST_BYTES: u64 = 32 << 20;
const MOST_BYTES: u64 = 128 << 20;
/// On a vendor's device, finding a launch's changes means digesting all memory. Past this much, that is not tried.
const MOST_SEARCHED_BYTES: u64 = 256 << 20;
/// Digesting this many bytes takes about as long as storing one.
const SEARCHED_PER_STORED: u64 = 32;
/// What it costs to wait for a vendor's device, or to ask it about one allocation.
const ROUND_TRIP_BYTES: u64 = 4 << 10;

/// The size of the *reserve*: what may be spent past the budget to store launches that may give another result when
/// they run again.
const RESERVE_BYTES: u64 = 256 << 20;

/// No keyframe follows another sooner than this, or than a twentieth of the run so far.
const SHORTEST_GAP: Duration = Duration::from_secs(20);
const GAPS_PER_RUN: u32 = 20;
/// A keyframe takes about a second for this many bytes.
const KEYFRAME_BYTES_PER_SECOND: f64 = 200e6;
/// The gap before a keyframe is at least this many times as long as that takes.
const RUN_PER_KEYFRAME: u32 = 40;

pub(super) struct Budget {
    spent: u64,
    is_exhausted: bool,
    /// The bytes left in the reserve. `None` once it has been asked for more than it had.
    reserve: Option<u64>,
    started: Instant,
    last_keyframe: Duration,
    needs_keyframe: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            spent: 0,
            is_exhausted: false,
            reserve: Some(RESERVE_BYTES),
            started: Instant::now(),
            last_keyframe: Duration::ZERO,
            needs_keyframe: false,
        }
    }
}

/// What it costs to find the changes on a vendor's device.
pub(super) fn search_bytes(in_use: u64, allocations: usize) -> u64 {
    in_use / SEARCHED_PER_STORED + allocations as u64 * ROUND_TRIP_BYTES
}

impl Budget {
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// Charges `bytes`, and returns whether the budget allows them. After one refusal, it refuses everything.
    pub fn spend(&mut self, bytes: u64, in_use: u64) -> bool {
        self.spent = self.spent.saturating_add(bytes);
        self.is_exhausted |= self.spent > in_use.saturating_mul(2).clamp(LEAST_BYTES, MOST_BYTES);
        !self.is_exhausted
    }

    /// Pays for waiting for a vendor's device.
    pub fn wait(&mut self, in_use: u64) -> bool {
        self.spend(ROUND_TRIP_BYTES, in_use)
    }

    /// Pays for finding what a launch changes on a vendor's device.
    pub fn search(&mut self, in_use: u64, allocations: usize) -> bool {
        self.allows_search(in_use) && self.spend(search_bytes(in_use, allocations), in_use)
    }

    pub fn has_reserve(&self) -> bool {
        self.reserve.is_some()
    }

    /// Like [`Budget::spend`], from the reserve.
    pub fn draw(&mut self, bytes: u64) -> bool {
        self.reserve = self.reserve.and_then(|left| left.checked_sub(bytes));
        self.has_reserve()
    }

    /// Whether changes may still be searched for on a vendor's device. Too much memory in use exhausts the budget.
    pub fn allows_search(&mut self, in_use: u64) -> bool {
        self.is_exhausted |= in_use > MOST_SEARCHED_BYTES;
        !self.is_exhausted
    }

    pub fn is_keyframe_due(&self, in_use: u64) -> bool {
        let cost = Duration::from_secs_f64(in_use as f64 / KEYFRAME_BYTES_PER_SECOND);
        let gap = SHORTEST_GAP.max(self.last_keyframe / GAPS_PER_RUN).max(cost * RUN_PER_KEYFRAME);
        self.needs_keyframe || self.started.elapsed() > self.last_keyframe + gap
    }

    pub fn note_keyframe(&mut self) {
        self.last_keyframe = self.started.elapsed();
        self.needs_keyframe = false;
    }

    /// Makes a keyframe due at once. It is for work that cannot be recomputed.
    pub fn ask_for_keyframe(&mut self) {
        self.needs_keyframe = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_stored_until_it_has_changed_twice_the_memory_in_use() {
        let in_use = 32 << 20;
        let mut budget = Budget::default();
        let allowed = (0..10).filter(|_| budget.spend(in_use, in_use)).count();
        assert_eq!(allowed, 2);
        assert!(!budget.spend(0, 1 << 40));
    }

    #[test]
    fn large_memory_is_never_searched() {
        assert!(Budget::default().search(1 << 20, 3));
        assert!(!Budget::default().search(1 << 30, 3));
    }

    #[test]
    fn a_keyframe_of_much_memory_waits_until_it_is_cheap_beside_the_run() {
        let started = Instant::now() - 2 * SHORTEST_GAP;
        let mut budget = Budget { started, ..Budget::default() };
        assert!(!budget.is_keyframe_due(20 << 30));
        assert!(budget.is_keyframe_due(32 << 20));
        budget.note_keyframe();
        assert!(!budget.is_keyframe_due(32 << 20));
    }
}
