//! Gathers the effects of one event, and writes it.

use std::ops::Range;

use libc::user_regs_struct;
use rewarp_schema::host::{Backing, Cause, Effect, Mapping};
use rewarp_schema::{Blob, HostAddr, HostEvent, Ticks, Tid, TraceWriter};

use super::thread::{MemoryRef, Thread};
use crate::Result;
use crate::error::Attempt;
use crate::regions::{FileView, Regions, remapped_by};
use crate::registers::digest;
use crate::sys::procfs;
use crate::sys::tracee::to_words;

/// Longer data goes to the chunk store.
const INLINE_BYTES: usize = 2048;
const PIECE_BYTES: u64 = 1 << 20;

/// The event that is being built. One log serves all the threads and processes of a recording.
pub struct Log<'a> {
    pub trace: &'a mut TraceWriter,
    /// The ticks of all threads together, since the recording began. The code that runs a thread advances it.
    pub ticks: Ticks,
    /// What replay is to apply at this event, in order.
    pub effects: Vec<Effect>,
    /// The CPU features that the code since the last event has been the first to need.
    pub needs: Vec<Effect>,
    /// The features that all earlier code has needed. Each keyframe repeats them.
    pub needs_so_far: Vec<Effect>,
}

/// A mapping of private memory that has no file.
pub fn zeros(range: Range<u64>, prot: i32, name: &str) -> Mapping {
    let len = range.end - range.start;
    Mapping { at: HostAddr(range.start), len, prot, offset: 0, path: name.into(), backing: Backing::Zeros }
}

impl<'a> Log<'a> {
    pub fn new(trace: &'a mut TraceWriter) -> Self {
        Self { trace, ticks: Ticks(0), effects: Vec::new(), needs: Vec::new(), needs_so_far: Vec::new() }
    }

    /// The effects that follow apply to this thread, and to its memory.
    pub fn select(&mut self, tid: i32) {
        self.effects.push(Effect::Select(Tid(tid)));
    }

    /// Logs an effect on `memory`, and brings the recorder's own map of that memory up to date.
    pub fn effect(&mut self, memory: &MemoryRef, effect: Effect) {
        let memory = &mut *memory.borrow_mut();
        // Of a *partial* file, only the touched pages are stored. The scanner that finds them in the process's page
        // table must be told where such files are mapped.
        let has_partial = |regions: &Regions| remapped_by(&effect).any(|range| regions.has_partial(range));
        let had_partial = has_partial(&memory.space.regions);
        memory.space.note(&effect);
        memory.permits.note_changed();
        if had_partial || has_partial(&memory.space.regions) {
            for range in remapped_by(&effect) {
                memory.page_table.update(&memory.space.regions, range);
            }
        }
        self.effects.push(effect);
    }

    pub fn map(&mut self, memory: &MemoryRef, mapping: Mapping, view: Option<FileView>) {
        let at = mapping.at.0;
        self.effect(memory, Effect::Map(Box::new(mapping)));
        if let Some(view) = view {
            memory.borrow_mut().space.regions.set_view(at, view);
        }
    }

    pub fn unmap(&mut self, memory: &MemoryRef, range: Range<u64>) {
        self.effect(memory, Effect::Unmap { at: HostAddr(range.start), len: range.end - range.start });
    }

    pub fn bytes(&mut self, memory: &MemoryRef, at: u64, bytes: &[u8]) -> Result<()> {
        let at = HostAddr(at);
        match bytes.len() {
            0 => {}
            1..=INLINE_BYTES => self.effect(memory, Effect::Write { at, bytes: bytes.to_vec() }),
            _ => {
                let bytes = self.trace.store(bytes)?;
                self.effect(memory, Effect::WriteStored { at, bytes });
            }
        }
        Ok(())
    }

    /// Logs what `range` holds now, as far as the program has memory there.
    pub fn memory(&mut self, memory: &MemoryRef, range: Range<u64>) -> Result<()> {
        let len = memory.borrow().space.regions.mapped(range.clone());
        let read = |at, into: &mut [u8]| memory.borrow().space.memory.read_some(at, into);
        let mut piece = vec![0; len.min(PIECE_BYTES) as usize];
        if len <= PIECE_BYTES {
            let done = read(range.start, &mut piece);
            return self.bytes(memory, range.start, &piece[..done]);
        }
        let mut bytes = Blob::default();
        for offset in (0..len).step_by(PIECE_BYTES as usize) {
            let wanted = (len - offset).min(PIECE_BYTES) as usize;
            let done = read(range.start + offset, &mut piece[..wanted]);
            self.trace.store_onto(&mut bytes, &piece[..done])?;
            if done < wanted {
                break;
            }
        }
        self.effect(memory, Effect::WriteStored { at: HostAddr(range.start), bytes });
        Ok(())
    }

    pub fn registers(&mut self, before: &user_regs_struct, after: &user_regs_struct) {
        let before = to_words(before);
        for (index, value) in to_words(after).into_iter().enumerate() {
            if value != before[index] {
                self.effects.push(Effect::Register { index: index as u8, value });
            }
        }
    }

    pub fn vectors(&mut self, thread: &Thread) -> Result<()> {
        self.effects.push(Effect::vectors(thread.tracee.vectors().to("read vector registers")?));
        Ok(())
    }

    /// Logs the name that thread `tid` has now.
    pub fn name(&mut self, tid: i32) {
        self.effects.push(Effect::Name(procfs::thread_name(tid)));
    }

    /// Ends an event that gives `thread` new registers.
    pub fn finish_with(&mut self, thread: &mut Thread, cause: Cause, after: user_regs_struct) -> Result<()> {
        self.registers(&thread.registers, &after);
        self.finish(thread, cause)?;
        thread.registers = after;
        Ok(())
    }

    /// Writes the effects so far as one event, at the moment where `thread` stands.
    pub fn finish(&mut self, thread: &mut Thread, cause: Cause) -> Result<()> {
        thread.moved = false;
        thread.last_event_pc = thread.registers.rip;
        self.write(thread.tid(), &thread.registers, cause)
    }

    /// Writes a pause, an event that only marks how far `thread` has run, if it has run since its last event.
    pub fn pause_if_moved(&mut self, thread: &mut Thread) -> Result<()> {
        if thread.moved { self.finish(thread, Cause::Pause) } else { Ok(()) }
    }

    /// Writes a pause, if there are effects that no event holds yet.
    pub fn pause_if_needed(&mut self, thread: &mut Thread) -> Result<()> {
        if self.effects.is_empty() { Ok(()) } else { self.finish(thread, Cause::Pause) }
    }

    /// Writes the effects so far as one event of thread `tid`. `before` has its registers before those effects.
    pub fn write(&mut self, tid: i32, before: &user_regs_struct, cause: Cause) -> Result<()> {
        self.needs_so_far.extend_from_slice(&self.needs);
        self.effects.append(&mut self.needs);
        let event = HostEvent {
            tid: Tid(tid),
            ticks: self.ticks,
            pc: HostAddr(before.rip),
            digest: digest(before),
            cause,
            effects: std::mem::take(&mut self.effects),
        };
        self.trace.host_event(&event)?;
        // The next event uses the same allocation.
        self.effects = event.effects;
        self.effects.clear();
        Ok(())
    }
}
