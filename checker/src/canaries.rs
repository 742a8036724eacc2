//! Replays the host, to tell the zeros that it wrote from those that new memory began with.
//!
//! A write of zeros over zeros leaves no sign. So the replay puts a *canary* value in each word, and later looks where
//! that has survived. A program that reads the words first may then diverge, and no more is learned from it.

use std::ops::Range;

use rewarp_analysis::DeviceLog;
use rewarp_api::check::Ranges;
use rewarp_host::replay::{Goal, Moment};
use rewarp_schema::{EventIndex, HostAddr};

use crate::backtrace::Replay;
use crate::error::Error;
use crate::parts;

pub type Word = [u8; 4];
const CANARY: Word = [0xa5; _];
const PIECE_BYTES: usize = 1 << 20;

/// Whole words that hold zeros, both just after one event and just before another.
pub struct Zeros {
    pub bytes: Ranges,
    pub events: Range<EventIndex>,
}

/// What the replay does at an event. `Look` sorts first, since it comes before the event and `Plant` comes after.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Look,
    Plant,
}

/// Adds to `found` those of `words`, which begin at `start`, that equal `wanted`.
pub fn add_equal(words: &[Word], start: u64, wanted: Word, found: &mut Ranges) {
    let mut at = start;
    for run in words.chunk_by(|one, next| (*one == wanted) == (*next == wanted)) {
        let end = at + size_of_val(run) as u64;
        if run[0] == wanted {
            found.insert(at..end);
        }
        at = end;
    }
}

/// For each of `all`, returns the words that the host is known not to write between its two events.
pub fn unwritten(log: &DeviceLog, all: &[&Zeros]) -> Result<Vec<Ranges>, Error> {
    let mut sorted: Vec<_> =
        all.iter().copied().enumerate().filter(|(_, it)| !it.events.is_empty()).collect();
    sorted.sort_by_key(|(_, zeros)| zeros.events.start);
    let parts = parts::split(log.trace(), &sorted, |(_, zeros)| zeros.events.clone());
    let gathered = parts::replay(
        log,
        &parts,
        |part| part[0].1.events.start,
        |host, part, found| search(host, part, found).map_err(Halt::Diverged),
    );
    match gathered.end {
        Ok(()) => {}
        Err(Halt::NoReplay(error)) => return Err(error),
        Err(Halt::Diverged(error)) => {
            tracing::info!(%error, "the host depends on memory that it has not written, so no more is looked for");
        }
    }
    let mut found = vec![Ranges::default(); all.len()];
    for (index, survivors) in gathered.found {
        found[index] = survivors;
    }
    Ok(found)
}

/// Why a search ends early.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error(transparent)]
    NoReplay(#[from] Error),
    #[error(transparent)]
    Diverged(Error),
}

/// Adds to `found` the number of each of `part`, with its words that the host does not write.
fn search(
    host: &mut Replay<'_>,
    part: &[(usize, &Zeros)],
    found: &mut Vec<(usize, Ranges)>,
) -> Result<(), Error> {
    let mut tasks = Vec::new();
    for &(index, zeros) in part {
        tasks.push((zeros.events.start, Task::Plant, index, &zeros.bytes));
        tasks.push((zeros.events.end, Task::Look, index, &zeros.bytes));
    }
    tasks.sort_by_key(|&(event, task, index, _)| (event, task, index));
    for (event, task, index, bytes) in tasks {
        match task {
            Task::Plant => plant(host, event, bytes)?,
            Task::Look => found.push((index, look(host, event, bytes)?)),
        }
    }
    Ok(())
}

/// Cuts `bytes` into pieces that are small enough to copy. Each is an address and a length.
fn pieces(bytes: &Ranges) -> impl Iterator<Item = (HostAddr, usize)> {
    bytes.iter().flat_map(|run| {
        let end = run.end;
        run.step_by(PIECE_BYTES).map(move |start| (HostAddr(start), PIECE_BYTES.min((end - start) as usize)))
    })
}

fn fill(host: &mut Replay<'_>, bytes: &Ranges, word: Word) -> Result<(), Error> {
    for (start, len) in pieces(bytes) {
        host.machine.tamper(start, &word.repeat(len / word.len()))?;
    }
    Ok(())
}

/// Replays to just after `event`, and puts the canary in `bytes`.
fn plant(host: &mut Replay<'_>, event: EventIndex, bytes: &Ranges) -> Result<(), Error> {
    let just_after = Moment { event: EventIndex(event.0 + 1), ..Moment::default() };
    host.run(&Goal { until: Some(just_after), ..Goal::default() })?;
    fill(host, bytes, CANARY)
}

/// Replays to just before `event`. Returns the words that still hold the canary, and makes them zeros again.
fn look(host: &mut Replay<'_>, event: EventIndex, bytes: &Ranges) -> Result<Ranges, Error> {
    let mut survivors = Ranges::default();
    if host.go_to(event)? {
        for (start, len) in pieces(bytes) {
            let mut piece = vec![0; len];
            host.machine.read(start, &mut piece);
            add_equal(piece.as_chunks().0, start.0, CANARY, &mut survivors);
        }
        fill(host, &survivors, [0; _])?;
    }
    Ok(survivors)
}
