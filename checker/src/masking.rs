//! Holds back a framework's NaNs until it is known whether they go anywhere.
//!
//! PyTorch computes both sides of a `where`, and its own gradients divide by zero and then mask the result. So a NaN's
//! *trail* is followed: all that its launch wrote, and all that later operations write after reading from the trail.
//! The NaN is no finding if every part of the trail ends in a kernel that selects, and whose result holds no NaN.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;

use rewarp_analysis::{DeviceLog, Element, LaunchRecord};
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
        self.bytes.remove(bytes);
    }

    fn follow(&mut self, read: &Ranges, written: &Ranges, masks: &mut impl FnMut() -> bool) {
        let is_reader = self.bytes.first_common(read).is_some();
        read.iter().for_each(|bytes| self.unread.remove(bytes));
        written.iter().for_each(|bytes| self.overwrite(bytes));
        if is_reader && !masks() {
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
        let mut answer = None;
        let mut masks =
            || *answer.get_or_insert_with(|| launch.is_some_and(|it| masks(self.log, it, &written)));
        for trail in self.trails.iter_mut().filter(|trail| !trail.has_escaped) {
            trail.follow(&read, &written, &mut masks);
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
        while let Some(trail) = self.trails.pop_front() {
            let is_masked_so_far = !trail.has_escaped && trail.unread.is_empty();
            let is_open = !trail.has_escaped && !trail.bytes.is_empty();
            if is_open && !is_at_end && self.trails.len() < MOST_TRAILS {
                self.trails.push_front(trail);
                break;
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

/// Whether the launch selects among floats, and has written no NaN.
fn masks(log: &DeviceLog, launch: &LaunchRecord, written: &Ranges) -> bool {
    let Some(element) = selected_type(&launch.name).and_then(Element::of) else { return false };
    let Ok(memory) = log.memory_after(launch.index) else { return false };
    written.iter().all(|range| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let is_number = |bytes: &[u8]| element.float(bytes).is_some_and(|value| !value.is_nan());
        memory.read(DeviceAddr(range.start), &mut bytes).is_ok()
            && bytes.chunks(element.bytes()).all(is_number)
    })
}
