//! Holds back a framework's NaNs until it is known whether they go anywhere.
//!
//! PyTorch computes both sides of a `where`, and its own gradients divide by zero and then mask the result. So a NaN's
//! *trail* is followed: all that its launch wrote, and all that later operations write after reading from the trail.
//! The NaN is no finding if every part of the trail ends in a kernel that selects, that reads the NaN itself, and
//! whose result holds no NaN.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;

use rewarp_analysis::{DeviceLog, Element, LaunchRecord};
use rewarp_api::DeviceMemory;
use rewarp_api::check::Ranges;
use rewarp_schema::DeviceAddr;
use rewarp_symbols::selected_type;

use crate::draft::Draft;
use crate::uses::Use;

/// A NaN is reported once so many operations have read from its trail.
const MOST_READERS: usize = 64;
/// With more trails than this, the oldest is judged as it stands.
const MOST_TRAILS: usize = 256;

struct Trail {
    draft: Draft,
    /// The bytes that may hold the NaN, or something that was computed from it.
    bytes: Ranges,
    /// Those of them that nothing has read yet.
    unread: Ranges,
    readers: usize,
    /// The NaN has gone somewhere that does not mask it.
    has_escaped: bool,
}

pub struct Masking<'a> {
    log: &'a DeviceLog,
    has_selections: OnceCell<bool>,
    /// The oldest first, which is the order in which they are reported.
    trails: VecDeque<Trail>,
}

fn bytes_of(uses: &[Use], writes: bool) -> Ranges {
    uses.iter().filter(|it| it.writes == writes).flat_map(|it| it.bytes.iter()).collect()
}

impl Trail {
    /// A result that is lost before anything has read it was a final one.
    fn overwrite(&mut self, bytes: Range<u64>) {
        self.has_escaped |= self.unread.within(bytes.clone()).next().is_some();
        self.unread.remove(bytes.clone());
        self.bytes.remove(bytes);
    }

    fn follow(&mut self, read: &Ranges, written: &Ranges, masks: impl Fn(&Ranges) -> bool) {
        let taken: Ranges = read.iter().flat_map(|bytes| self.bytes.within(bytes)).collect();
        read.iter().for_each(|bytes| self.unread.remove(bytes));
        written.iter().for_each(|bytes| self.overwrite(bytes));
        if !taken.is_empty() && !masks(&taken) {
            self.readers += 1;
            // What writes no device memory is a copy to the host.
            self.has_escaped |= written.is_empty() || self.readers > MOST_READERS;
            self.bytes.extend(written.iter());
            self.unread.extend(written.iter());
        }
    }
}

impl<'a> Masking<'a> {
    pub fn new(log: &'a DeviceLog) -> Self {
        Self { log, has_selections: OnceCell::new(), trails: VecDeque::new() }
    }

    /// Whether the run has any kernel that may mask a NaN.
    pub fn is_possible(&self) -> bool {
        let selects = |launch: &LaunchRecord| selected_type(&launch.name).is_some();
        *self.has_selections.get_or_init(|| self.log.launches().iter().any(selects))
    }

    /// Starts to follow the NaN of `draft`, which the launch with these `uses` has made.
    pub fn hold(&mut self, draft: Draft, uses: &[Use]) {
        let bytes = bytes_of(uses, true);
        let has_escaped = bytes.is_empty();
        self.trails.push_back(Trail { draft, unread: bytes.clone(), bytes, readers: 0, has_escaped });
    }

    /// Follows an operation, which is `launch` unless it is a copy or a fill.
    pub fn follow(&mut self, launch: Option<&LaunchRecord>, uses: &[Use]) {
        if self.trails.is_empty() {
            return;
        }
        let read = bytes_of(uses, false);
        let written = bytes_of(uses, true);
        let log = self.log;
        let masks = |taken: &Ranges| launch.is_some_and(|it| masks(log, it, taken, &written));
        for trail in self.trails.iter_mut().filter(|trail| !trail.has_escaped) {
            trail.follow(&read, &written, masks);
        }
    }

    /// Notes that these bytes have become another tensor's.
    pub fn forget(&mut self, bytes: Range<u64>) {
        self.trails.iter_mut().for_each(|trail| trail.overwrite(bytes.clone()));
    }

    /// Lets every NaN escape, since an operation's uses are not known.
    pub fn give_up(&mut self) {
        self.trails.iter_mut().for_each(|trail| trail.has_escaped = true);
    }

    /// Takes out the drafts that are now known to be findings. At the run's end, all are decided.
    pub fn take_findings(&mut self, is_at_end: bool) -> Vec<Draft> {
        let mut findings = Vec::new();
        let mut surplus = self.trails.len().saturating_sub(MOST_TRAILS);
        // Findings keep their order, so they wait behind a NaN that is neither masked nor known to have escaped.
        let mut must_wait = false;
        for trail in std::mem::take(&mut self.trails) {
            let is_masked_so_far = !trail.has_escaped && trail.unread.is_empty();
            let is_open = !trail.has_escaped && !trail.bytes.is_empty();
            let is_due = is_at_end || surplus > 0;
            surplus = surplus.saturating_sub(1);
            if !is_due && (is_open || must_wait) {
                must_wait |= !is_masked_so_far;
                self.trails.push_back(trail);
                continue;
            }
            if is_masked_so_far {
                tracing::debug!(launch = ?trail.draft.launch, "a NaN is masked, and goes nowhere else");
            } else {
                findings.push(trail.draft);
            }
        }
        findings
    }
}

/// Whether the launch selects among floats, finds a NaN in the bytes that it has `taken` from a trail, and writes none.
fn masks(log: &DeviceLog, launch: &LaunchRecord, taken: &Ranges, written: &Ranges) -> bool {
    let Some(element) = selected_type(&launch.name).and_then(Element::of) else { return false };
    let (Ok(before), Ok(after)) = (log.memory_before(launch.index), log.memory_after(launch.index)) else {
        return false;
    };
    holds_nan(&before, taken, element) && !holds_nan(&after, written, element)
}

fn holds_nan(memory: &DeviceMemory, ranges: &Ranges, element: Element) -> bool {
    ranges.iter().any(|range| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        memory.read_allocated(DeviceAddr(range.start), &mut bytes);
        bytes.chunks_exact(element.bytes()).any(|bytes| element.float(bytes).is_some_and(f64::is_nan))
    })
}
