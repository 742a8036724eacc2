//! Saved states, kept dense near the present and sparse far from it.
//!
//! Going back means restoring an earlier state and running forward. Users mostly go back a short way, so when there
//! are too many states, one far from the present is dropped. The host and launches both use this.

/// The most that the checkpoints of the host may take. Those of a launch are limited by the count alone.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub count: usize,
    pub bytes: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { count: 48, bytes: 2 << 30 }
    }
}

struct Saved<K, S> {
    key: K,
    /// How much work it takes to get here from the start.
    work: u64,
    state: S,
}

/// States in time order. The first is never dropped, so every position stays reachable.
pub struct Checkpoints<K, S> {
    saved: Vec<Saved<K, S>>,
    budget: usize,
    /// An upper bound on the memory that they take.
    bytes: u64,
}

impl<K: Ord + Copy, S> Checkpoints<K, S> {
    pub fn new(key: K, state: S, budget: usize) -> Self {
        Self { saved: vec![Saved { key, work: 0, state }], budget: budget.max(2), bytes: 0 }
    }

    pub fn holds(&self, key: K) -> bool {
        self.saved.binary_search_by_key(&key, |saved| saved.key).is_ok()
    }

    /// Adds the present state, and drops the one whose loss costs least for its distance from it.
    pub fn insert(&mut self, key: K, work: u64, state: S) {
        let Err(index) = self.saved.binary_search_by_key(&key, |saved| saved.key) else { return };
        self.saved.insert(index, Saved { key, work, state });
        if self.saved.len() > self.budget {
            self.drop_one(key, work);
        }
    }

    /// Drops states until they take at most `limit` bytes, now that the state at `key` has `added` some. That state and
    /// the first are never dropped.
    ///
    /// Calling `measure` is slow, so this makes room for more than one state at a time.
    pub fn fit(&mut self, key: K, work: u64, added: u64, limit: u64, measure: impl Fn(Vec<&S>) -> u64) {
        self.bytes = self.bytes.saturating_add(added);
        let target = if self.bytes > limit { limit / 4 * 3 } else { return };
        loop {
            self.bytes = measure(self.saved.iter().map(|saved| &saved.state).collect()).saturating_add(added);
            let spare = self.saved.len().saturating_sub(2) as u64;
            if self.bytes <= target || spare == 0 {
                return;
            }
            (0..(spare * (self.bytes - target)).div_ceil(self.bytes)).for_each(|_| self.drop_one(key, work));
        }
    }

    /// Drops the state that leaves the smallest gap for its distance from the present, which is at `key` and `work`.
    fn drop_one(&mut self, key: K, work: u64) {
        let loss = |i: usize| {
            let after = self.saved.get(i + 1).map_or(self.saved[i].work.saturating_mul(2), |next| next.work);
            let gap = after.saturating_sub(self.saved[i - 1].work);
            gap as f64 / (self.saved[i].work.abs_diff(work) + 1) as f64
        };
        let others = (1..self.saved.len()).filter(|&i| self.saved[i].key != key);
        if let Some(cheapest) = others.min_by(|&a, &b| loss(a).total_cmp(&loss(b))) {
            self.saved.remove(cheapest);
        }
    }

    /// The last state of those that are `early_enough`, or else the first of all.
    pub fn latest(&self, early_enough: impl Fn(K, &S) -> bool) -> (K, &S) {
        let count = self.saved.partition_point(|saved| early_enough(saved.key, &saved.state));
        let saved = &self.saved[count.saturating_sub(1)];
        (saved.key, &saved.state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_grow_with_the_distance_from_the_present() {
        let mut checkpoints = Checkpoints::new(0, (), 32);
        for time in 1..=10_000 {
            checkpoints.insert(time, time, ());
        }
        assert_eq!(checkpoints.saved.len(), 32);
        for distance in [1, 10, 100, 1_000, 9_000] {
            let target = 10_000 - distance;
            let (found, ()) = checkpoints.latest(|key, ()| key <= target);
            assert!(target - found <= distance, "{found} is too far before {target}");
        }
    }

    #[test]
    fn large_states_are_fewer() {
        let mut checkpoints = Checkpoints::new(0, 0, 32);
        let total = |states: Vec<&u64>| states.into_iter().sum();
        for time in 1..=1_000 {
            let size = if time > 500 { 100 } else { 1 };
            checkpoints.insert(time, time, size);
            checkpoints.fit(time, time, size, 1_000, total);
            assert!(checkpoints.saved.iter().map(|saved| saved.state).sum::<u64>() <= 1_000);
            assert!(checkpoints.holds(time) && (time != 500 || checkpoints.saved.len() == 32));
        }
    }
}
