//! Replays all of a trace, its segments side by side, and compares the end of each with the keyframe of the next.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use rewarp_schema::host::Effect;
use rewarp_schema::{Blob, HostAddr, Segment, Tid, Trace};

use super::{Goal, Machine};
use crate::Result;
use crate::error::Attempt;
use crate::registers::digest;
use crate::sys::procfs;
use crate::sys::tracee::{from_words, to_words};

/// Fails with the first divergence.
pub fn verify(trace: &Arc<Trace>) -> Result<()> {
    // Each stretch starts at a segment, or else at the start of the run.
    let mut starts: Vec<_> = trace.segments().iter().map(Some).collect();
    if trace.opening().is_none() {
        starts.insert(0, None);
    }
    let next = AtomicUsize::new(0);
    let work = || {
        let mut machine = Machine::new(trace.clone()).map_err(|error| (0, error))?;
        loop {
            let place = next.fetch_add(1, Relaxed);
            let Some(&start) = starts.get(place) else { return Ok(()) };
            if let Err(error) = machine.verify_stretch(start, starts.get(place + 1).copied().flatten()) {
                next.store(starts.len(), Relaxed);
                return Err((place, error));
            }
        }
    };
    let helpers = workers(trace)?.min(starts.len()) - 1;
    let results = thread::scope(|scope| {
        let helpers: Vec<_> = (0..helpers).map(|_| scope.spawn(work)).collect();
        let mut results = vec![work()];
        results.extend(
            helpers.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        results
    });
    let first = results.into_iter().filter_map(|result| result.err()).min_by_key(|(place, _)| *place);
    first.map_or(Ok(()), |(_, error)| Err(error))
}

/// How many segments to replay at once: one for each core, but no more than fit in half of the free memory.
fn workers(trace: &Trace) -> Result<usize> {
    let Some(last) = trace.segments().last() else { return Ok(1) };
    let mut bytes = 1u64;
    for part in trace.keyframe(last) {
        for blob in part?.effects.iter_mut().filter_map(Effect::blob_mut) {
            bytes = bytes.saturating_add(blob.len());
        }
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    Ok(((procfs::available_memory() / 2 / bytes) as usize).clamp(1, cores))
}

impl Machine {
    fn verify_stretch(&mut self, start: Option<&Segment>, end: Option<&Segment>) -> Result<()> {
        match start {
            Some(segment) => self.jump(segment)?,
            None => self.begin()?,
        }
        self.run(&Goal { before_event: end.map(|it| it.event), ..Goal::default() }, &mut |_, _| {})?;
        let Some(end) = end else { return Ok(()) };
        for part in self.trace.clone().keyframe(end) {
            let part = part?;
            let mut tid = part.tid;
            for effect in &part.effects {
                match *effect {
                    Effect::Select(other) => tid = other,
                    _ => self.compare(tid, effect)?,
                }
            }
        }
        Ok(())
    }

    fn compare(&mut self, tid: Tid, effect: &Effect) -> Result<()> {
        let difference = match *effect {
            Effect::Register { index, value } => {
                let found = self.world.thread(tid)?.registers;
                let mut words = to_words(&found);
                if let Some(word) = words.get_mut(usize::from(index)) {
                    *word = value;
                }
                let recorded = from_words(words);
                let is_same = digest(&recorded) == digest(&found) && recorded.rip == found.rip;
                if is_same { None } else { Some(format!("thread {tid} has other registers")) }
            }
            Effect::WriteStored { at, ref bytes } => {
                let read = |machine: &mut Self, offset: u64, into: &mut [u8]| {
                    machine.world.process(tid)?.space.memory.read(at.0.wrapping_add(offset), into)
                };
                let address = self.first_difference(bytes, read)?.map(|it| HostAddr(at.0.wrapping_add(it)));
                address.map(|address| format!("thread {tid} has other memory at {address}"))
            }
            Effect::WriteShared { number, offset: start, ref bytes, .. } => {
                let read = |machine: &mut Self, offset: u64, into: &mut [u8]| {
                    let file = machine.backings.shared(number)?;
                    file.read_exact_at(into, start.saturating_add(offset)).to("read shared memory")
                };
                self.first_difference(bytes, read)?.map(|_| "shared memory holds other bytes".into())
            }
            _ => None,
        };
        match difference {
            Some(what) => Err(self.world.diverged(format!("{what} than in the keyframe"))),
            None => Ok(()),
        }
    }

    fn first_difference(
        &mut self,
        recorded: &Blob,
        read: impl Fn(&mut Self, u64, &mut [u8]) -> Result<()>,
    ) -> Result<Option<u64>> {
        let mut first = None;
        self.each_piece(recorded, |machine, offset, piece| {
            let mut found = vec![0; piece.len()];
            read(machine, offset, &mut found)?;
            if first.is_none() && found != piece {
                first = piece.iter().zip(&found).position(|(a, b)| a != b).map(|it| offset + it as u64);
            }
            Ok(())
        })?;
        Ok(first)
    }
}
