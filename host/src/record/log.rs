//! Gathers the effects of one event, and writes it.

use std::ops::Range;

use libc::user_regs_struct;
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{Blob, HostAddr, HostEvent, Ticks, Tid, TraceWriter};

use super::thread::Thread;
use crate::Result;
use crate::error::Attempt;
use crate::registers::digest;
use crate::sys::tracee::to_words;

/// Longer data goes to the chunk store.
const INLINE_BYTES: usize = 2048;
const PIECE_BYTES: u64 = 1 << 20;

pub struct Log<'a> {
    pub trace: &'a mut TraceWriter,
    pub ticks: Ticks,
    pub effects: Vec<Effect>,
    /// What the code since the last event has been the first to need of the CPU.
    pub needs: Vec<Effect>,
}

impl<'a> Log<'a> {
    pub fn new(trace: &'a mut TraceWriter) -> Self {
        Self { trace, ticks: Ticks(0), effects: Vec::new(), needs: Vec::new() }
    }

    /// Something that has happened to the memory of `thread`.
    pub fn effect(&mut self, thread: &Thread, effect: Effect) {
        thread.memory.borrow_mut().space.note(&effect);
        self.effects.push(effect);
    }

    pub fn bytes(&mut self, thread: &Thread, at: u64, bytes: &[u8]) -> Result<()> {
        let at = HostAddr(at);
        match bytes.len() {
            0 => {}
            1..=INLINE_BYTES => self.effect(thread, Effect::Write { at, bytes: bytes.to_vec() }),
            _ => {
                let bytes = self.trace.store(bytes)?;
                self.effect(thread, Effect::WriteStored { at, bytes });
            }
        }
        Ok(())
    }

    /// What `range` holds now, as far as the program has memory there.
    pub fn memory(&mut self, thread: &Thread, range: Range<u64>) -> Result<()> {
        let mut end = range.start;
        for region in thread.space().regions.within(range.clone()) {
            end = if region.start == end { region.end } else { break };
        }
        let mut piece = vec![0; (end - range.start).min(PIECE_BYTES) as usize];
        if end - range.start <= PIECE_BYTES {
            let len = thread.space().memory.read_some(range.start, &mut piece);
            return self.bytes(thread, range.start, &piece[..len]);
        }
        let mut bytes = Blob::default();
        for at in (range.start..end).step_by(PIECE_BYTES as usize) {
            let len = thread.space().memory.read_some(at, &mut piece[..(end - at).min(PIECE_BYTES) as usize]);
            self.trace.store_onto(&mut bytes, &piece[..len])?;
            if len < piece.len() {
                break;
            }
        }
        self.effect(thread, Effect::WriteStored { at: HostAddr(range.start), bytes });
        Ok(())
    }

    pub fn registers(&mut self, before: &user_regs_struct, after: &user_regs_struct) {
        let pairs = to_words(before).into_iter().zip(to_words(after));
        let changed = (0..).zip(pairs).filter(|(_, (before, after))| before != after);
        self.effects.extend(changed.map(|(index, (_, value))| Effect::Register { index, value }));
    }

    pub fn vectors(&mut self, thread: &Thread) -> Result<()> {
        let mut area = thread.tracee.vectors().to("read vector registers")?;
        area.truncate(area.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        self.effects.push(Effect::Vectors(area));
        Ok(())
    }

    /// Ends an event that gives `thread` new registers.
    pub fn finish_with(&mut self, thread: &mut Thread, cause: Cause, after: user_regs_struct) -> Result<()> {
        self.registers(&thread.registers, &after);
        self.finish(thread, cause)?;
        thread.registers = after;
        Ok(())
    }

    pub fn finish(&mut self, thread: &mut Thread, cause: Cause) -> Result<()> {
        thread.moved = false;
        self.write(thread.tid(), &thread.registers, cause)
    }

    pub fn write(&mut self, tid: i32, before: &user_regs_struct, cause: Cause) -> Result<()> {
        self.effects.append(&mut self.needs);
        let (tid, pc, effects) = (Tid(tid), HostAddr(before.rip), std::mem::take(&mut self.effects));
        let event = HostEvent { tid, ticks: self.ticks, pc, digest: digest(before), cause, effects };
        self.trace.host_event(&event)?;
        self.effects = event.effects;
        self.effects.clear();
        Ok(())
    }
}
