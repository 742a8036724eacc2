//! Finds the host's accesses to memory that the device may still be using, by replaying it under watchpoints.
//!
//! `windows.rs` lists the *windows*: spans of events in which some operation may still be using bytes that the host
//! can reach. While a window is open its bytes are watched, and a hit is a race. So is a syscall that reads or
//! writes them. The exception is a string function that reads past its string (`strings.rs`).

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use rewarp_api::check::{Kind, Ranges};
use rewarp_host::replay::{Goal, Stop, Watch};
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, HostAddr, Tid};

use crate::backtrace::{Replay, Stopped};
use crate::draft::{Draft, Place};
use crate::error::Error;
use crate::strings::Scan;
use crate::windows::Window;

/// Each hit costs a stop, so after this many races between two events, nothing is watched until the next event.
const MAX_RACES: usize = 200;
/// The same limit for hits that turn out to be no race.
const MAX_HARMLESS_HITS: usize = 20_000;
/// How many frames identify a racing access. The caller is included, so that different calls of `memcpy` count apart.
const IDENTIFYING_FRAMES: usize = 2;
/// Among no more open windows than this, hidden ones are not looked for.
const FEW_WINDOWS: usize = 8;

/// Why races may be missing.
#[derive(Debug, thiserror::Error)]
pub enum Gap {
    #[error(transparent)]
    Replay(#[from] Error),
    #[error(
        "before event {0}, its string functions read beside the device's memory too often to be followed"
    )]
    TooManyHits(EventIndex),
    #[error("before event {0}, it frees memory too often for that of a graph's copies to be followed")]
    TooManyFrees(EventIndex),
}

/// What a search has come upon.
pub enum Sighting {
    /// `access` holds the return addresses that identify the host's access.
    Race {
        access: Vec<u64>,
        draft: Box<Draft>,
    },
    TooManyHits(EventIndex),
}

/// Watches the host from just before the first of `events` to just before their end, and adds to `found`.
pub fn find_races(
    host: &mut Replay<'_>,
    windows: &[Window],
    callback_threads: &HashSet<Tid>,
    events: &Range<EventIndex>,
    found: &mut Vec<Sighting>,
) -> Result<(), Error> {
    let mut waiting: Vec<_> = windows.iter().filter(|window| window.is_open_in(events)).collect();
    waiting.sort_by_key(|window| std::cmp::Reverse(window.events.start));
    let mut search = Search {
        host,
        callback_threads,
        first_event: events.start,
        waiting,
        open: Vec::new(),
        unhidden: 0,
        found,
        racing: HashSet::new(),
        scans: HashMap::new(),
    };
    while search.host.machine.now().event < events.end && search.watch_one_event()? {}
    Ok(())
}

struct Search<'a, 'b> {
    host: &'a mut Replay<'b>,
    callback_threads: &'a HashSet<Tid>,
    first_event: EventIndex,
    /// The windows that are yet to open, the next one last.
    waiting: Vec<&'a Window>,
    open: Vec<&'a Window>,
    /// How many were left open when those that later ones hide were last dropped.
    unhidden: usize,
    found: &'a mut Vec<Sighting>,
    /// The return addresses of each access that has been reported, so that none is reported twice.
    racing: HashSet<Vec<u64>>,
    /// For each instruction that has hit a watchpoint, whether it is a string function's vector load.
    scans: HashMap<HostAddr, Option<Scan>>,
}

impl<'a> Search<'a, '_> {
    /// The open windows that the present thread must keep away from. Only one thread runs between two events.
    fn binding(&self) -> Vec<&'a Window> {
        let now = self.host.machine.now();
        let thread = self.host.trace.event(now.event).map_or(self.host.machine.current_thread(), |it| it.tid);
        self.open.iter().copied().filter(|window| window.binds(thread, now, self.callback_threads)).collect()
    }

    /// If the event at which the host stands is a syscall, reports its accesses to the open windows.
    fn check_syscall(&mut self, index: EventIndex) -> Result<(), Error> {
        let event = self.host.trace.event(index)?;
        if !matches!(event.cause, Cause::Syscall(_)) || event.tid != self.host.machine.current_thread() {
            return Ok(());
        }
        let read = Ranges::from_iter(self.host.machine.sent_by(&event)?);
        let written: Ranges = event.effects.iter().filter_map(bytes_written).collect();
        let races = |window: &&Window| {
            let meets = |accessed: &Ranges| accessed.within(window.bytes.clone()).next().is_some();
            meets(&written) || window.by.used.writes && meets(&read)
        };
        if let Some(window) = self.binding().into_iter().rfind(races) {
            self.report_race(window);
        }
        Ok(())
    }

    /// Goes to where a window is open, and watches the host from that event to the next. Returns false once there is
    /// no more to watch.
    fn watch_one_event(&mut self) -> Result<bool, Error> {
        if self.open.is_empty() {
            let Some(window) = self.waiting.last() else { return Ok(false) };
            // The search of the segment before may have ended past this one's start.
            let start = window.events.start.max(self.first_event).max(self.host.machine.now().event);
            if !self.host.skip_to(start)? {
                return Ok(false);
            }
            self.open_windows(start);
        }
        // What the runtime itself writes comes with the event, and is not watched.
        let event = self.host.machine.now().event;
        if !self.open.is_empty() && event.0 < self.host.trace.event_count() {
            self.check_syscall(event)?;
        }
        if self.host.run(&Goal { single_step: true, ..Goal::default() })? == Stop::End {
            return Ok(false);
        }
        let next = self.host.machine.now().event.max(EventIndex(event.0 + 1));
        self.open_windows(next);
        self.watch_until(next)
    }

    /// Brings the open windows up to those that matter on the way to `event`.
    fn open_windows(&mut self, event: EventIndex) {
        while let Some(window) = self.waiting.pop_if(|window| window.events.start < event) {
            self.open.push(window);
        }
        self.open.retain(|window| window.last_event() >= event);
        if self.open.len() > 2 * self.unhidden + FEW_WINDOWS {
            let mut latest = HashMap::<_, &Window>::new();
            self.open.reverse();
            self.open.retain(|&window| match latest.entry((&window.bytes, window.by.used.writes)) {
                Entry::Occupied(later) => !later.get().hides(window, event),
                Entry::Vacant(place) => {
                    place.insert(window);
                    true
                }
            });
            self.open.reverse();
            self.unhidden = self.open.len();
        }
        self.unhidden = self.unhidden.min(self.open.len());
    }

    /// Runs to `event` while watching the open windows. Returns false if the process ends first.
    fn watch_until(&mut self, event: EventIndex) -> Result<bool, Error> {
        let mut watches = watches(&self.binding());
        let mut races = 0;
        let mut harmless = 0;
        loop {
            let goal = Goal { before_event: Some(event), watches: &watches, ..Goal::default() };
            let watch = match self.host.run(&goal)? {
                Stop::Watch { watch } => &watches[watch].clone(),
                stop => return Ok(stop != Stop::End),
            };
            // The thread may have heard of a wait in the meantime.
            let still_watched = self::watches(&self.binding());
            if still_watched != watches {
                watches = still_watched;
                continue;
            }
            if self.is_overread(watch) {
                harmless += 1;
            } else {
                races += 1;
                self.report_hit(watch);
            }
            if harmless == MAX_HARMLESS_HITS {
                self.found.push(Sighting::TooManyHits(event));
                watches.clear();
            } else if races == MAX_RACES {
                tracing::info!(
                    event = event.0,
                    "the host's further races before this event are not looked for"
                );
                watches.clear();
            }
        }
    }

    fn report_hit(&mut self, watch: &Watch) {
        let is_watched = |window: &&Window| {
            window.by.used.writes == watch.reads && watch.range.contains(&HostAddr(window.bytes.start))
        };
        if let Some(window) = self.binding().into_iter().rfind(is_watched) {
            self.report_race(window);
        }
    }

    fn report_race(&mut self, window: &Window) {
        let access = self.host.return_addresses(Stopped::AfterAccess, IDENTIFYING_FRAMES);
        if !self.racing.insert(access.clone()) {
            return;
        }
        let position = self.host.machine.now().to_string();
        let place = Place::Host { position, frames: self.host.backtrace(Stopped::AfterAccess) };
        let verb = if window.by.used.writes { "uses" } else { "writes" };
        let used = &window.by.used;
        let message = format!("the host {verb} memory before it has waited for {used} of it");
        let faults = vec![place.remark(format!("the host {verb} it")), used.remark()];
        let mut draft = Draft::new(Kind::HostRace, message, faults);
        draft.mention_launch(&used.place, window.by.submitted);
        self.found.push(Sighting::Race { access, draft: Box::new(draft) });
    }

    /// Whether the access just made was a string function's, of bytes in `watch` that are not its string's.
    fn is_overread(&mut self, watch: &Watch) -> bool {
        let pc = self.host.machine.now().pc;
        let scan = self.scans.entry(pc).or_insert_with(|| {
            self.host.with_calls(|calls| Scan::before(pc.0, &(calls.loaded)(pc.0), calls.read))
        });
        let Some(scan) = scan else { return false };
        let Ok(registers) = self.host.machine.registers(self.host.machine.current_thread()) else {
            return false;
        };
        !scan.reaches(&registers, watch.range.start.0..watch.range.end.0)
    }
}

pub fn bytes_written(effect: &Effect) -> Option<Range<u64>> {
    match effect {
        Effect::Write { at, bytes } => Some(at.0..at.0.saturating_add(bytes.len() as u64)),
        Effect::WriteStored { at, bytes } => Some(at.0..at.0.saturating_add(bytes.len())),
        _ => None,
    }
}

/// The watchpoints for these windows. The host may not touch what the device writes, nor write what it reads.
fn watches(open: &[&Window]) -> Vec<Watch> {
    let mut watches = Vec::new();
    for device_writes in [true, false] {
        let windows = open.iter().filter(|window| window.by.used.writes == device_writes);
        let ranges: Ranges = windows.map(|window| window.bytes.clone()).collect();
        for range in ranges.iter() {
            let range = HostAddr(range.start)..HostAddr(range.end);
            watches.push(Watch { range, reads: device_writes, writes: true });
        }
    }
    watches
}
