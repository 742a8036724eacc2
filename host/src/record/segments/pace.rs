//! Decides when a segment opens, so that keyframes take little of the run's time and of the disk.

use std::time::Duration;

/// No ordinary keyframe follows another sooner than this, or than a fortieth of what the trace holds of the run.
const SHORTEST_GAP: Duration = Duration::from_secs(10);
const GAPS_PER_RUN: u32 = 40;
/// It also waits a second for each so many bytes that the last one added to the trace.
const BYTES_PER_SECOND: u64 = 16 << 20;
/// How many lone keyframes are taken in the length of one window.
const LONE_PER_WINDOW: u32 = 3;
/// The run is at least this many times as long as all its keyframes took.
const RUN_PER_KEYFRAMES: u32 = 23;
/// The same before an ordinary keyframe in a window, which must leave time for those that let old segments go.
const RUN_PER_KEYFRAMES_IN_WINDOW: u32 = 50;
/// Memory that has been added since the last keyframe of a kind is taken to cost what that one's did, within these
/// bounds. A small keyframe's time is mostly not that of its bytes.
const LEAST_NANOSECONDS_PER_BYTE: u64 = 2;
const MOST_NANOSECONDS_PER_BYTE: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It holds the host alone, and shares what it can with the segments before it.
    Ordinary,
    /// It holds the devices too, and needs no segment before it.
    Lone,
}

/// The last keyframe of one kind.
#[derive(Clone, Copy, Default)]
pub struct Taken {
    /// When it ended. All times are from the start of the run.
    pub at: Duration,
    pub took: Duration,
    /// The memory that it had to read.
    pub bytes: u64,
    pub added_bytes: u64,
}

#[derive(Default)]
pub struct Pace {
    pub window: Option<Duration>,
    /// Takes the place of all other rules, for tests.
    pub fixed_gap: Option<Duration>,
    ordinary: Option<Taken>,
    lone: Option<Taken>,
    spent: Duration,
}

impl Pace {
    pub fn new(window: Option<Duration>, fixed_gap: Option<Duration>) -> Self {
        Self { window, fixed_gap, ..Self::default() }
    }

    /// The kind of keyframe that is due at `now`, if any. `bytes` gives the memory that one of a kind would have to
    /// read.
    pub fn due(&self, now: Duration, mut bytes: impl FnMut(Kind) -> u64) -> Option<Kind> {
        let since = |last: Option<Taken>| now.saturating_sub(last.unwrap_or_default().at);
        let since_any = since(self.ordinary).min(since(self.lone));
        if let Some(window) = self.window
            && since(self.lone) >= window / LONE_PER_WINDOW
            && (self.fixed_gap.is_some()
                || self.affords(now / RUN_PER_KEYFRAMES, self.lone, bytes(Kind::Lone)))
        {
            return Some(Kind::Lone);
        }
        if let Some(gap) = self.fixed_gap {
            return if since_any >= gap { Some(Kind::Ordinary) } else { None };
        }
        let held = self.window.map_or(now, |window| window.min(now));
        if since_any < SHORTEST_GAP.max(held / GAPS_PER_RUN) {
            return None;
        }
        let bytes = bytes(Kind::Ordinary);
        let added_bytes = self.ordinary.map_or(bytes, |last| last.added_bytes);
        let share = if self.window.is_some() { RUN_PER_KEYFRAMES_IN_WINDOW } else { RUN_PER_KEYFRAMES };
        let is_cheap = since_any.as_secs() >= added_bytes / BYTES_PER_SECOND;
        if is_cheap && self.affords(now / share, self.ordinary, bytes) { Some(Kind::Ordinary) } else { None }
    }

    /// Whether all keyframes so far, and one more that reads `bytes`, would take no more than `allowed`.
    fn affords(&self, allowed: Duration, last: Option<Taken>, bytes: u64) -> bool {
        let last = last.unwrap_or_default();
        let measured = (last.took.as_nanos() as u64).div_ceil(last.bytes.max(1));
        let per_byte = measured.clamp(LEAST_NANOSECONDS_PER_BYTE, MOST_NANOSECONDS_PER_BYTE);
        let growth = bytes.saturating_sub(last.bytes).saturating_mul(per_byte);
        self.spent + last.took + Duration::from_nanos(growth) <= allowed
    }

    /// Notes what a keyframe has cost. An attempt that failed counts too.
    pub fn note(&mut self, kind: Kind, taken: Taken) {
        self.spent += taken.took;
        match kind {
            Kind::Ordinary => self.ordinary = Some(taken),
            Kind::Lone => self.lone = Some(taken),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keyframes of a run, whose memory all keeps changing and is stored at 400 MB a second.
    fn simulate(window: Option<u64>, seconds: u64, bytes: u64) -> Vec<(Kind, Taken)> {
        let mut pace = Pace::new(window.map(Duration::from_secs), None);
        let took = Duration::from_secs_f64(bytes as f64 / 400e6);
        let mut all = Vec::new();
        for now in (0..seconds).map(Duration::from_secs) {
            if let Some(kind) = pace.due(now, |_| bytes) {
                let taken = Taken { at: now, took, bytes, added_bytes: bytes };
                pace.note(kind, taken);
                all.push((kind, taken));
            }
        }
        all
    }

    #[test]
    fn ten_minutes_of_a_modest_program_have_no_long_segment() {
        let all = simulate(None, 600, 100 << 20);
        let longest = all.array_windows().map(|[(_, one), (_, next)]| next.at - one.at).max();
        assert!(longest.unwrap() <= Duration::from_secs(16), "{longest:?}");
    }

    #[test]
    fn a_slow_machine_stays_within_a_twentieth_when_workers_start() {
        let mut pace = Pace::new(Some(Duration::from_secs(10)), None);
        for seconds in 1..600 {
            let now = Duration::from_secs(seconds);
            let bytes = if seconds < 60 { 100 << 20 } else { 700 << 20 };
            if let Some(kind) = pace.due(now, |_| bytes) {
                let took = Duration::from_nanos(7 * bytes);
                pace.note(kind, Taken { at: now, took, bytes, added_bytes: bytes });
                assert!(seconds < 60 || pace.spent <= now / 20, "{:?} in {now:?}", pace.spent);
            }
        }
        assert!(pace.spent > Duration::from_secs(15));
    }

    #[test]
    fn keyframes_take_at_most_a_twentieth_of_the_run() {
        for bytes in [1 << 20, 300 << 20, 20 << 30] {
            for window in [None, Some(30), Some(7200)] {
                let all = simulate(window, 36_000, bytes);
                let spent: Duration = all.iter().map(|(_, taken)| taken.took).sum();
                assert!(spent <= Duration::from_secs(36_000 / 20), "{bytes} {window:?} {spent:?}");
                assert_eq!(all.iter().any(|(kind, _)| *kind == Kind::Lone), window.is_some());
            }
        }
    }
}
