//! Replays all of a trace, its segments side by side, and compares the end of each with the keyframe of the next.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread;

use rewarp_schema::host::Effect;
use rewarp_schema::{Blob, HostAddr, Segment, Tid, Trace};

use super::{Goal, Machine, side_by_side};
use crate::Result;
use crate::error::Attempt;
use crate::registers::digest;
use crate::sys::tracee::{from_words, to_words};

/// Fails with the first divergence.
pub fn verify(trace: &Arc<Trace>) -> Result<()> {
    // Each stretch runs from a segment or the start of the run, to the next segment or the end.
    let mut bounds: Vec<_> = trace.segments().iter().map(Some).chain([None]).collect();
    if trace.opening().is_none() {
        bounds.insert(0, None);
    }
    let stretches: Vec<_> = bounds.array_windows().collect();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let start = |_: &_| Machine::new(trace.clone());
    side_by_side(trace, cores, &stretches, start, |machine, &&[start, end], _: &mut Vec<()>| {
        machine.verify_stretch(start, end)
    })
    .end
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
