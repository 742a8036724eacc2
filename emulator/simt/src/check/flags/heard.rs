//! [`Heard`]: the accesses of other threads that a warp knows to be over, since it has read a flag that says so.
//!
//! It is a vector clock of bounded size. Beyond that size its oldest parts are merged, which only adds order.

use std::cmp::Reverse;
use std::rc::Rc;

use crate::check::cells::Stamp;

const MAX_PARTS: usize = 32;

/// Neighbouring threads, counted as in [`Stamp::thread`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Threads {
    pub first: u32,
    pub last: u32,
}

impl Threads {
    pub const ALL: Threads = Threads { first: 0, last: u32::MAX };

    /// Threads whose numbers wrap around stand for all.
    pub fn new(first: u32, count: u32) -> Threads {
        first.checked_add(count - 1).map_or(Threads::ALL, |last| Threads { first, last })
    }
}

/// One part of the vector clock: the steps before which some threads' accesses are known to be over.
#[derive(Clone, Copy, Debug)]
pub struct Past {
    pub threads: Threads,
    /// Their accesses before this step are over.
    pub all: u64,
    /// So are their reads before this one. A read needs no fence: its value is in hand when a flag is set after it.
    pub reads: u64,
}

impl Past {
    pub fn new(threads: Threads, before: u64) -> Past {
        Past { threads, all: before, reads: before }
    }

    pub fn only_reads(self) -> Past {
        Past { all: 0, ..self }
    }

    /// The smallest part that covers all that either of the two covers.
    fn merge(self, other: Past) -> Past {
        let first = self.threads.first.min(other.threads.first);
        let last = self.threads.last.max(other.threads.last);
        Past {
            threads: Threads { first, last },
            all: self.all.max(other.all),
            reads: self.reads.max(other.reads),
        }
    }
}

/// A vector clock, whose parts are sorted by their threads. Warps that have heard the same share one list.
#[derive(Clone, Default)]
pub struct Heard(Option<Rc<[Past]>>);

impl Heard {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline(always)]
    pub fn parts(&self) -> impl Iterator<Item = Past> {
        self.0.as_deref().unwrap_or_default().iter().copied()
    }

    #[inline(always)]
    fn of_thread(&self, thread: u32) -> impl Iterator<Item = Past> {
        self.parts().filter(move |past| past.threads.first <= thread && thread <= past.threads.last)
    }

    #[inline(always)]
    pub fn covers(&self, access: Stamp) -> bool {
        self.of_thread(access.thread).any(|past| access.step() < past.all)
    }

    #[inline(always)]
    pub fn covers_read(&self, read: Stamp) -> bool {
        self.of_thread(read.thread).any(|past| read.step() < past.reads)
    }

    pub fn join(&mut self, other: &Heard) {
        match (&self.0, &other.0) {
            (_, None) => {}
            (None, _) => *self = other.clone(),
            (Some(own), Some(others)) if Rc::ptr_eq(own, others) => {}
            _ => self.add(other.parts()),
        }
    }

    pub fn add(&mut self, more: impl IntoIterator<Item = Past>) {
        let mut parts: Vec<_> = self.parts().chain(more).filter(|past| past.reads > 0).collect();
        parts.sort_by_key(|past| past.threads);
        parts.dedup_by(|next, kept| {
            let is_same = next.threads == kept.threads;
            if is_same {
                *kept = kept.merge(*next);
            }
            is_same
        });
        if parts.len() > MAX_PARTS {
            parts.select_nth_unstable_by_key(MAX_PARTS - 1, |past| Reverse(past.reads));
            let oldest = parts.drain(MAX_PARTS - 1..).reduce(Past::merge);
            parts.extend(oldest);
            parts.sort_by_key(|past| past.threads);
        }
        if !parts.is_empty() {
            self.0 = Some(parts.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::check::cells::Strength;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 50,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        /// A whole vector clock is the oracle.
        #[test]
        fn no_order_is_lost_and_none_is_added_while_there_is_room(
            news in prop::collection::vec((0..60_u32, 1..20_u64), 1..90),
        ) {
            let mut heard = Heard::default();
            let mut clock = [0; 60];
            for (thread, before) in news {
                heard.add([Past::new(Threads::new(thread, 1), before)]);
                clock[thread as usize] = before.max(clock[thread as usize]);
            }
            let has_room = clock.iter().filter(|&&before| before > 0).count() <= MAX_PARTS;
            for (thread, before) in (0..).zip(clock) {
                for step in 0..20 {
                    let is_covered = heard.covers(Stamp::new(step, thread, 0, Strength::Plain));
                    prop_assert!(is_covered == (step < before) || is_covered && !has_room);
                }
            }
        }
    }
}
