//! Replays the host under watchpoints, to learn what it does first with some memory.
//!
//! A *vigil* is a range of bytes to watch for a span of events. Its *fate* is that the host reads the bytes first,
//! overwrites them first, or leaves them alone. The checks for unwritten memory use this, since a device record
//! cannot say what the host did.

use std::collections::HashMap;
use std::ops::Range;

use rewarp_analysis::DeviceLog;
use rewarp_host::replay::{Goal, Moment, Stop, Watch};
use rewarp_schema::host::Cause;
use rewarp_schema::{EventIndex, HostAddr, Trace};

use crate::backtrace::{Replay, Stopped};
use crate::draft::Place;
use crate::error::Error;
use crate::host::bytes_written;
use crate::parts;
use crate::savers::Savers;

/// The most vigils that are open at once. Beyond that, the oldest is given up.
const MAX_OPEN: usize = 256;
/// One access may cover several ranges that lie this close together, though the replay reports only one of them.
const WIDEST_ACCESS: u64 = 64;
/// If `rdi` is less than this far past a write, the write may have been part of a `rep` instruction.
const LONGEST_STRING: u64 = 1 << 36;
/// A vigil is given up after so many reads of its neighbours, since each costs a stop.
const MAX_READS_BESIDE: usize = 256;

/// Memory to watch, from just after one event to just before another.
pub struct Vigil {
    pub bytes: Range<u64>,
    pub events: Range<EventIndex>,
    pub reads: Reads,
    /// The device leaves the bytes alone, though the runtime may write them again with their neighbours.
    pub is_mirrored: bool,
}

/// Which reads count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    Any,
    /// Those that lie wholly inside the bytes. One that takes a neighbour along copies a structure with its padding.
    Inside,
}

/// The vigil that a watchpoint belongs to.
#[derive(Clone, Copy)]
struct Owner {
    vigil: usize,
    /// The watchpoint is on a byte next to the vigil's bytes. It catches the reads that take a neighbour along.
    is_beside: bool,
}

#[derive(Clone)]
pub enum Fate {
    /// It was read by code outside the C library. That library's reads do not count, since it only moves bytes,
    /// but being given to it for a file does.
    Read { place: Place, before: EventIndex },
    /// It was left alone, written or moved, or that cannot be ruled out.
    Other,
}

/// Replays the host, and returns the fate of each vigil's memory.
pub fn keep(log: &DeviceLog, vigils: &[Vigil]) -> Result<Vec<Fate>, Error> {
    let mut sorted: Vec<_> = (0..vigils.len()).collect();
    sorted.sort_by_key(|&index| vigils[index].events.start);
    let parts = parts::split(log.trace(), &sorted, |&index| vigils[index].events.clone());
    let reads = parts::replay(
        log,
        &parts,
        |part| vigils[part[0]].events.start,
        |host, part, reads| keep_part(host, vigils, part, reads),
    );
    let mut fates = vec![Fate::Other; vigils.len()];
    for (index, fate) in reads.whole()? {
        fates[index] = fate;
    }
    Ok(fates)
}

/// Keeps the vigils with the indices in `part`, and adds to `fates` those whose memory is read.
fn keep_part(
    host: &mut Replay<'_>,
    vigils: &[Vigil],
    part: &[usize],
    fates: &mut Vec<(usize, Fate)>,
) -> Result<(), Error> {
    let mut waiting: Vec<_> = part.iter().copied().rev().collect();
    let mut open = Vec::<usize>::new();
    let mut last_excused = None;
    let mut savers = None::<Savers>;
    let mut reads_beside = HashMap::<usize, usize>::new();
    loop {
        let start = waiting.last().map(|&index| vigils[index].events.start);
        let Some(next) = open.iter().map(|&index| vigils[index].events.end).chain(start).min() else {
            return Ok(());
        };
        if open.is_empty() {
            host.machine.skip_towards(next)?;
        }
        let (watches, owners) = watches(vigils, &open);
        let before = host.machine.now();
        let event = before.event;
        if savers.is_none() && !open.is_empty() {
            savers = Some(Savers::find(host));
        }
        let entries = match savers {
            Some(savers) if !open.is_empty() => savers.entries(),
            _ => Default::default(),
        };
        let goal = Goal {
            before_event: Some(next),
            watches: &watches,
            breakpoints: Some(&entries),
            ..Goal::default()
        };
        match host.run(&goal)? {
            Stop::End => return Ok(()),
            Stop::Reached
                if host.machine.now() != before
                    && let Some(saved) = savers.and_then(|it| it.given(host)) =>
            {
                let is_saved = |index: &mut usize| {
                    let Vigil { bytes, reads, .. } = &vigils[*index];
                    *reads == Reads::Any && bytes.start < saved.end && saved.start < bytes.end
                };
                for index in open.extract_if(.., is_saved) {
                    fates.push((index, read_here(host, Stopped::InCall)));
                }
            }
            Stop::Watch { watch } if owners[watch].is_beside => {
                let index = owners[watch].vigil;
                let count = reads_beside.entry(index).or_default();
                *count += 1;
                if *count == MAX_READS_BESIDE {
                    tracing::info!(
                        event = event.0,
                        "the host's use of a small unwritten gap is not watched further"
                    );
                    open.retain(|&other| other != index);
                }
            }
            // Only the first hit after a call is the call's own.
            Stop::Watch { watch }
                if vigils[owners[watch].vigil].is_mirrored
                    && has_call_written(host.trace, host.machine.now(), &watches[watch])?
                    && last_excused.replace(host.machine.now().event) != Some(host.machine.now().event) => {}
            Stop::Watch { watch } => {
                let index = owners[watch].vigil;
                if watches[watch].reads && !host.is_in_c_library() {
                    fates.push((index, read_here(host, Stopped::AfterAccess)));
                }
                let hit = &vigils[index].bytes;
                let near = hit.start.saturating_sub(WIDEST_ACCESS)..hit.end + WIDEST_ACCESS;
                let mut touched = near;
                if watches[watch].writes {
                    touched = written_around(host, touched, event);
                }
                open.retain(|&other| {
                    vigils[other].bytes.end <= touched.start || touched.end <= vigils[other].bytes.start
                });
            }
            _ => {
                open.retain(|&index| vigils[index].events.end > next);
                if start == Some(next) {
                    begin(host, next, vigils, &mut waiting, &mut open)?;
                }
            }
        }
    }
}

fn read_here(host: &mut Replay<'_>, stopped: Stopped) -> Fate {
    let now = host.machine.now();
    Fate::Read {
        place: Place::Host { position: now.to_string(), frames: host.backtrace(stopped) },
        before: now.event,
    }
}

/// Whether the host has just come from a call of the runtime that wrote where `watch` looks for writes.
fn has_call_written(trace: &Trace, now: Moment, watch: &Watch) -> Result<bool, Error> {
    let call = trace.event(EventIndex(now.event.0.saturating_sub(1)))?;
    let is_watched = |bytes: Range<u64>| bytes.start < watch.range.end.0 && watch.range.start.0 < bytes.end;
    let has_written = call.effects.iter().filter_map(bytes_written).any(is_watched);
    Ok(watch.writes && matches!(call.cause, Cause::Trap(_)) && call.ticks == now.ticks && has_written)
}

/// The bytes that the last write may have covered, given that it hit `near`. The run that led to it began before
/// `event`.
fn written_around(host: &mut Replay<'_>, near: Range<u64>, event: EventIndex) -> Range<u64> {
    // It may have been a system call, or a call of the runtime.
    if host.machine.now().event != event && !host.is_in_program() {
        return 0..u64::MAX;
    }
    // It may have been a string instruction, which leaves its pointer past what it has written.
    match host.machine.registers(host.machine.current_thread()) {
        Ok(registers)
            if registers.general.rdi.wrapping_sub(near.start + WIDEST_ACCESS + 1) < LONGEST_STRING =>
        {
            0..registers.general.rdi.max(near.end)
        }
        Ok(_) => near,
        Err(_) => 0..u64::MAX,
    }
}

/// Replays `event`, and opens the vigils that begin after it. If the event itself writes to an open vigil, all open
/// ones are given up.
fn begin(
    host: &mut Replay<'_>,
    event: EventIndex,
    vigils: &[Vigil],
    waiting: &mut Vec<usize>,
    open: &mut Vec<usize>,
) -> Result<(), Error> {
    let (watches, _) = watches(vigils, open);
    if let Stop::Watch { .. } = host.run(&Goal { single_step: true, watches: &watches, ..Goal::default() })? {
        open.clear();
    }
    while let Some(index) = waiting.pop_if(|index| vigils[*index].events.start <= event) {
        if vigils[index].events.end > event {
            open.push(index);
        }
    }
    if open.len() > MAX_OPEN {
        tracing::info!(event = event.0, "the host's use of some unwritten memory is not watched");
        open.drain(..open.len() - MAX_OPEN);
    }
    Ok(())
}

/// The watchpoints for the `open` vigils, and the owner of each.
///
/// A stop names only the first watchpoint that is hit. So those beside a vigil come first, and then those for reads,
/// since an update reads before it writes.
fn watches(vigils: &[Vigil], open: &[usize]) -> (Vec<Watch>, Vec<Owner>) {
    let watch = |bytes: Range<u64>, reads: bool| Watch {
        range: HostAddr(bytes.start)..HostAddr(bytes.end),
        reads,
        writes: !reads,
    };
    let mut beside = Vec::new();
    let mut reading = Vec::new();
    let mut writing = Vec::new();
    for &vigil in open {
        let Vigil { bytes, reads, .. } = &vigils[vigil];
        if *reads == Reads::Inside {
            for neighbour in
                [bytes.start.saturating_sub(1)..bytes.start, bytes.end..bytes.end.saturating_add(1)]
            {
                beside.push((watch(neighbour, true), Owner { vigil, is_beside: true }));
            }
        }
        reading.push((watch(bytes.clone(), true), Owner { vigil, is_beside: false }));
        writing.push((watch(bytes.clone(), false), Owner { vigil, is_beside: false }));
    }
    beside.into_iter().chain(reading).chain(writing).unzip()
}
