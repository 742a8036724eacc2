//! Has the host's races looked for, in all segments side by side. `host.rs` searches one segment.
//!
//! A long run may have more [windows](crate::windows) than fit in memory. So once there are many, the segments that
//! the pass has left behind are searched, and their windows are dropped.

use std::collections::HashSet;
use std::ops::Range;

use rewarp_analysis::DeviceLog;
use rewarp_schema::EventIndex;

use crate::draft::{Draft, Drafts};
use crate::host::{self, Gap, Sighting};
use crate::parts;
use crate::windows::{NEVER, Windows};

const MANY_WINDOWS: usize = 50_000;

#[derive(Default)]
pub struct HostRaces {
    /// The host has been searched up to this event.
    searched: EventIndex,
    /// The pass has reached the starts of so many segments.
    segments_reached: usize,
    drafts: Vec<Draft>,
    /// The return addresses of each access that has been reported, so that none is reported twice.
    racing: HashSet<Vec<u64>>,
    /// The first event before which there were too many hits to follow.
    crowded: Option<EventIndex>,
    failure: Option<Gap>,
}

impl HostRaces {
    /// Tells that the pass has come to the record at `index`, which is of `event`.
    pub fn reach(&mut self, log: &DeviceLog, windows: &mut Windows, index: usize, event: EventIndex) {
        let segments = log.trace().segments();
        if segments.get(self.segments_reached).is_none_or(|next| next.event >= event) {
            return;
        }
        self.segments_reached = segments.partition_point(|segment| segment.event < event);
        if windows.all.len() < MANY_WINDOWS {
            return;
        }
        // Work that is yet to run opens and closes windows from as early as its submission.
        let pending = log.delayed().iter().rev().take_while(|it| it.record >= index);
        let settled = pending.map(|it| it.events.start).fold(event, EventIndex::min);
        let starts = parts::segment_starts(log.trace()).take_while(|&start| start <= settled);
        if let Some(end) = starts.last().filter(|&end| end > self.searched) {
            self.search_to(log, windows, end);
            windows.forget_before(end);
        }
    }

    /// Searches the rest of the run, and adds all races to `drafts`.
    pub fn finish(mut self, log: &DeviceLog, windows: Windows, drafts: &mut Drafts) -> Result<(), Gap> {
        self.search_to(log, &windows, NEVER);
        self.drafts.into_iter().for_each(|draft| drafts.add(draft));
        match self.failure.or(self.crowded.map(Gap::TooManyHits)) {
            Some(gap) => Err(gap),
            None => Ok(()),
        }
    }

    fn search_to(&mut self, log: &DeviceLog, windows: &Windows, end: EventIndex) {
        let start = std::mem::replace(&mut self.searched, end);
        if self.failure.is_some() {
            return;
        }
        let between = parts::segment_starts(log.trace()).filter(|&event| start < event && event < end);
        let bounds: Vec<_> = [start].into_iter().chain(between).chain([end]).collect();
        let mut segments: Vec<Range<_>> = bounds.array_windows().map(|&[start, end]| start..end).collect();
        segments.retain(|events| windows.all.iter().any(|window| window.is_open_in(events)));

        let callback_threads = &log.callbacks().threads;
        let gathered = parts::replay(
            log,
            &segments,
            |events| events.start,
            |replay, events, found| host::find_races(replay, &windows.all, callback_threads, events, found),
        );
        for sighting in gathered.found {
            match sighting {
                Sighting::Race { access, draft } => {
                    if self.racing.insert(access) {
                        self.drafts.push(*draft);
                    }
                }
                Sighting::TooManyHits(event) => _ = self.crowded.get_or_insert(event),
            }
        }
        self.failure = gathered.end.err().map(Gap::Replay);
    }
}
