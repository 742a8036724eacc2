//! Describes all processes at one moment, as the effects that build them from nothing.
//!
//! A recording does this for its own processes, and a replay for those that it holds, when a trace is cut.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use libc::user_regs_struct;
use rewarp_schema::host::{Effect, Image, Mapping};
use rewarp_schema::{Blob, HostAddr, Opening, Pid, Ticks, Tid, TraceWriter};

use crate::Result;
use crate::error::Attempt;
use crate::space::Space;
use crate::sys::pagemap::Pagemap;
use crate::sys::procfs;
use crate::sys::tracee::to_words;

const PIECE_BYTES: u64 = 1 << 20;
/// A keyframe is written in parts. With these two limits, a part stays far below the largest message of a trace.
const PART_BYTES: u64 = 1 << 30;
const PART_EFFECTS: usize = 256;

pub struct SavedThread {
    pub tid: Tid,
    pub pid: Pid,
    pub registers: user_regs_struct,
    pub vectors: Vec<u8>,
    pub name: Vec<u8>,
    pub image: Rc<Image>,
    /// It has moved since it came to its last event.
    pub has_arrived: bool,
}

/// Makes the blob of a mapped file one that the keyframe may refer to.
pub type Adopt<'a> = &'a mut dyn FnMut(&mut TraceWriter, &Blob) -> Result<Blob>;

pub struct Keyframe<'a> {
    pub trace: &'a mut TraceWriter,
    opening: Opening,
    effects: Vec<Effect>,
    /// The thread with which `effects` begin, and the one with which they end.
    first: Tid,
    selected: Tid,
    /// How many bytes of memory `effects` write.
    bytes: u64,
}

/// The pages of the process `tid` that are its own: neither a file's, nor shared, nor untouched.
pub fn private_pages(tid: i32, space: &Space) -> io::Result<Vec<Range<u64>>> {
    let pagemap = Pagemap::open(tid);
    let mut runs = Vec::new();
    for area in procfs::areas_with_private_pages(tid)? {
        for region in space.regions.within(area).filter(|region| region.shared().is_none()) {
            runs.extend(pagemap.copied(region.range())?);
        }
    }
    Ok(runs)
}

impl<'a> Keyframe<'a> {
    pub fn new(trace: &'a mut TraceWriter, opening: Opening) -> Self {
        Self { trace, opening, effects: Vec::new(), first: Tid(0), selected: Tid(0), bytes: 0 }
    }

    pub fn add(&mut self, mut effect: Effect) -> Result<()> {
        if let Effect::Select(tid) = effect {
            self.selected = tid;
        }
        self.bytes += effect.blob_mut().map_or(0, |blob| blob.len());
        self.effects.push(effect);
        if self.effects.len() >= PART_EFFECTS || self.bytes >= PART_BYTES { self.end_part() } else { Ok(()) }
    }

    fn end_part(&mut self) -> Result<()> {
        self.trace.keyframe_part(self.first, std::mem::take(&mut self.effects))?;
        self.first = self.selected;
        self.bytes = 0;
        Ok(())
    }

    /// Adds an address space with all its threads. The real thread `reader` is in it.
    pub fn add_space(
        &mut self,
        space: &Space,
        reader: i32,
        threads: &[SavedThread],
        adopt: Adopt,
    ) -> Result<()> {
        let Some(first) = threads.first() else { return Ok(()) };
        self.start_threads(first, threads)?;
        threads.iter().try_for_each(|thread| self.add_thread(thread))?;
        for region in space.regions.iter() {
            let mut map = Effect::Map(Box::new(Mapping {
                at: HostAddr(region.start),
                len: region.len(),
                prot: region.prot,
                offset: region.offset,
                ..Mapping::clone(&region.source)
            }));
            if let Some(contents) = map.blob_mut() {
                *contents = adopt(self.trace, contents)?;
            }
            self.add(map)?;
        }
        for run in private_pages(reader, space).to("read a process's page table")? {
            self.add_memory(space, run, |at, bytes| Effect::WriteStored { at: HostAddr(at), bytes })?;
        }
        Ok(())
    }

    /// Adds the effects that start `threads`. A process starts as its leader, even if that thread has ended.
    fn start_threads(&mut self, first: &SavedThread, threads: &[SavedThread]) -> Result<()> {
        let leader = Tid(first.pid.0);
        self.add(Effect::Select(leader))?;
        self.add(Effect::Exec(Box::new(Image::clone(&first.image))))?;
        for thread in threads.iter().filter(|thread| thread.tid != leader) {
            self.add(Effect::Spawn { tid: thread.tid, pid: thread.pid, shares_memory: true })?;
        }
        if threads.iter().any(|thread| thread.tid == leader) { Ok(()) } else { self.add(Effect::EndThread) }
    }

    fn add_thread(&mut self, thread: &SavedThread) -> Result<()> {
        if !self.opening.processes.contains(&thread.pid) {
            self.opening.processes.push(thread.pid);
        }
        if !thread.has_arrived {
            self.opening.resting.push(thread.tid);
        }
        self.add(Effect::Select(thread.tid))?;
        self.add(Effect::Name(thread.name.clone()))?;
        self.add(Effect::vectors(thread.vectors.clone()))?;
        let words = (0..).zip(to_words(&thread.registers));
        words.into_iter().try_for_each(|(index, value)| self.add(Effect::Register { index, value }))
    }

    /// Stores `range` of `space`. `effect` gets the address and the bytes of each part.
    pub fn add_memory(
        &mut self,
        space: &Space,
        range: Range<u64>,
        effect: impl Fn(u64, Blob) -> Effect,
    ) -> Result<()> {
        let mut buffer = vec![0; (range.end - range.start).min(PIECE_BYTES) as usize];
        for start in range.clone().step_by(PART_BYTES as usize) {
            let end = range.end.min(start + PART_BYTES);
            let mut bytes = Blob::default();
            for at in (start..end).step_by(PIECE_BYTES as usize) {
                let piece = &mut buffer[..(end - at).min(PIECE_BYTES) as usize];
                space.memory.read(at, piece)?;
                self.trace.store_onto(&mut bytes, piece)?;
            }
            self.add(effect(start, bytes))?;
        }
        Ok(())
    }

    /// Ends the keyframe, and opens its segment. The trace's next event must be a pause.
    pub fn finish(mut self, ticks: Ticks) -> Result<()> {
        self.end_part()?;
        Ok(self.trace.open_segment(self.opening, ticks)?)
    }
}
