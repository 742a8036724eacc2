//! Lets the program's copy of much mirrored memory lag behind a vendor's launches.
//!
//! Finding what a launch has changed takes longer the more memory there is. So past some size, or in a long *burst*
//! of launches with no wait and no write by the host, launches are not waited for, and the program *catches up* when it waits. A program may also poll the memory without making any call.
//! For that the callback thread catches up too, but takes only a small share of the time.

use std::time::{Duration, Instant};

use rewarp_api::plugin::{Callback, Fatal, Host};
use rewarp_schema::OperationId;

use crate::Device;

/// The id under which the callback thread catches up. No operation has this number.
pub(super) const CATCH_UP: OperationId = OperationId(u64::MAX - 3);

/// With up to this much mirrored memory, each launch is waited for, up to this many in a burst.
const MOST_PROMPT_BYTES: u64 = 4 << 20;
const MOST_PROMPT_LAUNCHES: u64 = 32;
/// The callback thread catches up after `LEAST_LAG`, or after `LAG_PER_LOOK` times as long as the last catching up
/// took, whichever is longer.
const LEAST_LAG: Duration = Duration::from_millis(5);
const LAG_PER_LOOK: u32 = 20;

#[derive(Default)]
pub(super) struct Lag {
    /// When the first launch was handed over whose results the program may lack.
    since: Option<Instant>,
    /// How long the last catching up took.
    last_look: Duration,
    /// The function that the callback thread calls in order to get a turn. It does nothing itself.
    idle: Option<Callback>,
    /// The launches of the present burst, and those since the program began to lag.
    burst: u64,
    unseen: u64,
    /// How often the program has seemed to poll for the results of a burst. Each time doubles the length that one needs.
    polls: u32,
}

impl Lag {
    pub fn count_launch(&mut self) {
        self.burst += 1;
    }

    pub fn end_burst(&mut self) {
        self.burst = 0;
    }

    fn is_in_burst(&self) -> bool {
        self.burst.unbounded_shr(self.polls) > MOST_PROMPT_LAUNCHES
    }

    pub fn is_behind(&self) -> bool {
        self.since.is_some()
    }

    /// A turn for the callback thread, if it is time to catch up. Until then that thread stays at its trap.
    pub fn callback(&self) -> Option<(OperationId, Callback)> {
        let is_due = self.since?.elapsed() > LEAST_LAG.max(self.last_look * LAG_PER_LOOK);
        if is_due { Some((CATCH_UP, self.idle?)) } else { None }
    }
}

impl Device {
    /// Whether a launch may be left to run, though it can reach mirrored memory.
    pub(super) fn may_lag(&self) -> bool {
        self.idle_function.is_some()
            && !self.flight.is_overdue()
            && (self.lag.is_in_burst() || self.mirror.exposed_bytes() > MOST_PROMPT_BYTES)
    }

    /// Notes a launch that is left to run.
    pub(super) fn fall_behind(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.lag.idle.is_none() {
            self.lag.idle = Some(self.idle_callback(host)?);
        }
        if !self.lag.is_behind() {
            self.lag.since = Some(Instant::now());
            self.lag.unseen = 0;
        }
        self.lag.unseen += 1;
        Ok(())
    }

    /// Brings the program what launches have written so far.
    pub(super) fn catch_up(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        let began = Instant::now();
        let result = self.look_at_mirrors(host);
        self.lag.last_look = began.elapsed();
        if self.lag.is_behind() {
            self.lag.since = if self.flight.is_empty() { None } else { Some(Instant::now()) };
        }
        self.survive(host, result)?;
        self.log_handed(host)
    }

    /// Catches up if the program lags, and either a launch has ended unnoticed by it or nothing is in flight.
    pub(super) fn catch_up_if_stale(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        let is_stale = std::mem::take(&mut self.flight.is_unlooked) || self.flight.is_empty();
        if is_stale && self.lag.is_behind() && self.fault.is_none() { self.catch_up(host) } else { Ok(()) }
    }

    /// The callback thread's turn: waits for all work, which catches up. Work that takes long becomes overdue, and
    /// `overdue.rs` watches it from then on.
    pub(super) fn stop_lagging(&mut self, host: &mut dyn Host) -> Result<(), Fatal> {
        if self.lag.is_in_burst() && self.lag.unseen < MOST_PROMPT_LAUNCHES {
            self.lag.polls += 1;
        }
        self.settle_all(host)?;
        self.lag.since = None;
        Ok(())
    }
}
