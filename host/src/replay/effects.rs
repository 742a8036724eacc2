//! Applies an event's effects. They come from the trace, so each is checked first.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE,
};
use rewarp_schema::host::{Backing, Cause, Effect, Image, Mapping};
use rewarp_schema::{Blob, EventIndex, HostEvent, Pid, Tid};

use super::backing::check_size;
use super::world::ThreadState;
use super::{Machine, Output};
use crate::cpu::estimates::Estimates;
use crate::error::Attempt;
use crate::regions::{remapped_by, span, written_by};
use crate::registers::{after_syscall, digest, fit_vectors};
use crate::sys::tracee::{from_words, to_words, zeroed_registers};
use crate::translate::Mode;
use crate::translate::layout::{RESERVED, overlap};
use crate::{Error, Result, cpu, syscalls};

const PIECE_BYTES: u64 = 1 << 20;
/// More than a kernel runs by default.
const PROCESS_LIMIT: usize = 1 << 15;

/// The program's own pages never run, only their translations.
fn real_protection(prot: i32) -> u64 {
    (prot & (PROT_READ | PROT_WRITE) | if prot & PROT_EXEC != 0 { PROT_READ } else { 0 }) as u64
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = (u64, Vec<u8>)> {
    range
        .clone()
        .step_by(PIECE_BYTES as usize)
        .map(move |at| (at, vec![0; (range.end - at).min(PIECE_BYTES) as usize]))
}

pub fn describe(cause: Cause) -> String {
    match cause {
        Cause::Start => "the start".into(),
        Cause::Syscall(number) => syscalls::name(number),
        Cause::Instruction => "a logged instruction".into(),
        Cause::Trap(_) => "a runtime call".into(),
        Cause::Pause => "a thread switch".into(),
        Cause::Signal { number, .. } => format!("signal {number}"),
    }
}

impl Machine {
    /// The current thread is at `event`. Returns what it wrote in the debugged process.
    pub(super) fn apply(&mut self, event: &HostEvent, output: Output) -> Result<Vec<Range<u64>>> {
        let (mut tid, mut written) = (event.tid, Vec::new());
        if self.world.progress.event != EventIndex(0) {
            if digest(&self.world.thread(tid)?.registers) != event.digest {
                let (what, pc) = (describe(event.cause), event.pc);
                return Err(self
                    .world
                    .diverged(format!("thread {tid} has other registers than it had for {what} at {pc}")));
            }
            let thread = self.world.parts(tid)?.0;
            thread.arrived = false;
            if let Cause::Syscall(_) = event.cause {
                thread.registers = after_syscall(&thread.registers);
            }
        }
        for effect in &event.effects {
            self.apply_effect(&mut tid, effect, output)?;
            let range = written_by(effect);
            if !range.is_empty() && self.world.thread(tid)?.pid == self.pid {
                written.push(range);
            }
        }
        if let Ok((thread, _)) = self.world.parts(event.tid) {
            thread.arrived = thread.registers.rip != event.pc.0;
        }
        self.advance_to(EventIndex(self.world.progress.event.0 + 1))?;
        Ok(written)
    }

    pub(super) fn advance_to(&mut self, index: EventIndex) -> Result<()> {
        let next = (index.0 < self.trace.event_count()).then(|| self.trace.event(index)).transpose()?;
        next.iter().try_for_each(|event| self.meet_needs(event))?;
        let progress = &mut self.world.progress;
        progress.current = next.as_ref().map_or(progress.current, |event| event.tid);
        (progress.event, progress.next, progress.repeats, progress.announced) =
            (index, next.map(Rc::new), 0, false);
        let is_debugged = |tid: &Tid| progress.threads.get(tid).is_some_and(|thread| thread.pid == self.pid);
        let mut choices =
            [progress.current, progress.focus].into_iter().chain(progress.threads.keys().copied());
        progress.focus = choices.find(is_debugged).unwrap_or(progress.focus);
        Ok(())
    }

    /// `tid` is the thread that it applies to, which it may change for the effects that follow.
    pub(super) fn apply_effect(&mut self, tid: &mut Tid, effect: &Effect, output: Output) -> Result<()> {
        let forbidden = |range: &Range<u64>| overlap(range, &RESERVED) || RESERVED.contains(&range.start);
        if remapped_by(effect).iter().any(forbidden) || forbidden(&written_by(effect)) {
            return Err(self.world.diverged("the trace reaches into rewarp's own memory"));
        }
        self.perform(tid, effect, output)?;
        if let Ok((_, stub)) = self.world.parts(*tid) {
            stub.space.note(effect);
        }
        Ok(())
    }

    fn perform(&mut self, tid: &mut Tid, effect: &Effect, output: Output) -> Result<()> {
        let inject = |machine: &mut Self, number, args: &[u64]| {
            machine
                .world
                .parts(*tid)?
                .1
                .tracee
                .inject(number, args)
                .map(drop)
                .to("change the replayed memory map")
        };
        match *effect {
            Effect::Register { index, value } => {
                let mut words = to_words(&self.world.thread(*tid)?.registers);
                *words
                    .get_mut(usize::from(index))
                    .ok_or_else(|| self.world.diverged("the trace sets an unknown register"))? = value;
                self.world.parts(*tid)?.0.registers = from_words(words);
            }
            Effect::Vectors(ref area) => {
                let wide = self.world.progress.wide;
                let (thread, stub) = self.world.parts(*tid)?;
                let wide = wide || cpu::has_wide_state(&thread.image.features);
                thread.vectors = fit_vectors(area, thread.vectors.len(), wide).into();
                stub.loaded.take_if(|loaded| loaded == tid);
            }
            Effect::Write { at, ref bytes } => self.write(*tid, at.0, bytes)?,
            Effect::WriteStored { at, ref bytes } => {
                self.each_piece(bytes, |machine, offset, piece| {
                    machine.write(*tid, at.0.wrapping_add(offset), piece)
                })?;
            }
            Effect::Map(ref mapping) => self.map(*tid, mapping)?,
            Effect::Unmap { at, len } => inject(self, libc::SYS_munmap, &[at.0, len])?,
            Effect::Protect { at, len, prot } => {
                inject(self, libc::SYS_mprotect, &[at.0, len, real_protection(prot)])?
            }
            Effect::Remap { at, len, to, new_len } => {
                // The room to grow may be part of what is set aside for the stack.
                if at == to && new_len > len {
                    inject(self, libc::SYS_munmap, &[at.0.saturating_add(len), new_len - len])?;
                }
                let flags = if at == to { 0 } else { libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED };
                inject(self, libc::SYS_mremap, &[at.0, len, new_len, flags as u64, to.0])?;
            }
            Effect::Discard { at, len } => {
                inject(self, libc::SYS_madvise, &[at.0, len, libc::MADV_DONTNEED as u64])?
            }
            Effect::Output { fd, at, len, digest } => {
                if digest != 0 && self.world.parts(*tid)?.1.space.memory.digest(span(at.0, len)) != digest {
                    return Err(self.world.diverged(format!("thread {tid} prints other bytes than it did")));
                }
                for (at, mut piece) in pieces(span(at.0, len)) {
                    self.world.parts(*tid)?.1.space.memory.read(at, &mut piece)?;
                    output(fd, &piece);
                }
            }
            Effect::OutputStored { fd, ref bytes } => self.each_piece(bytes, |_, _, piece| {
                output(fd, piece);
                Ok(())
            })?,
            Effect::Spawn { tid: child, pid, shares_memory } => {
                self.spawn(*tid, child, pid, shares_memory)?
            }
            Effect::Exec(ref image) => *tid = self.exec(*tid, image)?,
            Effect::Select(other) => *tid = other,
            Effect::Name(ref name) => self.world.parts(*tid)?.0.name = name[..].into(),
            Effect::Feature(_) | Effect::Estimates(_) => {}
            Effect::EndThread => self.world.end_threads(|other, _| other == *tid),
            Effect::EndProcess { pid, .. } => self.world.end_threads(|_, thread| thread.pid == pid),
        }
        Ok(())
    }

    /// Gets ready for the code that leads to `event`.
    fn meet_needs(&mut self, event: &HostEvent) -> Result<()> {
        for effect in &event.effects {
            match effect {
                Effect::Feature(name) if cpu::is_present(name) => {
                    self.world.progress.wide |= name == "avx512f"
                }
                Effect::Feature(_) => return Err(self.missing_features()?),
                Effect::Estimates(steps) => {
                    self.estimates =
                        Some(Estimates(steps.clone())).filter(|it| *it != Estimates::of_this_cpu());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn missing_features(&self) -> Result<Error> {
        let used = super::processes(&self.trace)?.into_iter().flat_map(|process| process.new_features);
        let missing: Vec<_> =
            used.filter(|name| !cpu::is_present(name)).map(|it| it.escape_debug().to_string()).collect();
        Ok(Error::Unsupported(format!(
            "this CPU lacks {}, which the recorded program used; replay on another machine, or record with --cpu portable",
            missing.join(", ")
        )))
    }

    fn each_piece(
        &mut self,
        blob: &Blob,
        mut take: impl FnMut(&mut Self, u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        check_size(blob)?;
        pieces(0..blob.len()).try_for_each(|(offset, mut piece)| {
            self.trace.read_blob_at(blob, offset, &mut piece)?;
            take(self, offset, &piece)
        })
    }

    /// Shared memory is written through its file, since the mapping may be read-only.
    fn write(&mut self, tid: Tid, at: u64, bytes: &[u8]) -> Result<()> {
        let space = &self.world.parts(tid)?.1.space;
        for region in space.regions.within(span(at, bytes.len() as u64)) {
            let part = &bytes[(region.start - at) as usize..(region.end - at) as usize];
            match region.shared() {
                Some(number) => self
                    .backings
                    .shared(number)?
                    .write_all_at(part, region.offset)
                    .to("write shared memory")?,
                None => space.memory.write(region.start, part)?,
            }
        }
        Ok(())
    }

    fn map(&mut self, tid: Tid, mapping: &Mapping) -> Result<()> {
        let stub = self.world.parts(tid)?.1;
        let (at, len, prot) = (mapping.at.0, mapping.len, real_protection(mapping.prot));
        let (file, flags) = match &mapping.backing {
            Backing::File(contents) => {
                (self.backings.file(&self.trace, contents)?, MAP_PRIVATE | MAP_NORESERVE)
            }
            Backing::Shared(number) => (self.backings.shared(*number)?, MAP_SHARED),
            Backing::Zeros => {
                let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE) as u64;
                return stub
                    .tracee
                    .inject(libc::SYS_mmap, &[at, len, prot, flags, !0, 0])
                    .map(drop)
                    .to("map replayed memory");
            }
        };
        stub.space.map_file(&mut stub.tracee, file, [at, len, prot, flags as u64, mapping.offset])
    }

    fn spawn(&mut self, parent: Tid, tid: Tid, pid: Pid, shares_memory: bool) -> Result<()> {
        if self.world.progress.threads.contains_key(&tid) || self.world.stubs.len() >= PROCESS_LIMIT {
            return Err(self.world.diverged(format!("the trace cannot start thread {tid}")));
        }
        let mut child = ThreadState {
            pid,
            vectors: self.world.vectors(parent)?,
            arrived: true,
            ..self.world.thread(parent)?.clone()
        };
        if !shares_memory {
            let mut stub = self.world.parts(parent)?.1.fork()?;
            stub.loaded = None;
            child.space = self.world.add_space(stub);
        }
        self.world.progress.threads.insert(tid, child);
        Ok(())
    }

    fn exec(&mut self, tid: Tid, image: &Image) -> Result<Tid> {
        let pid = self.world.thread(tid).map_or(Pid(tid.0), |thread| thread.pid);
        self.world.end_threads(|other, thread| thread.pid == pid || other.0 == pid.0);
        let mut stub = self.empty.fork()?;
        let mode = Mode { portable: !cpu::has_wide_state(&image.features), ..Mode::default() };
        stub.space.use_cache(&mut stub.tracee, self.context.cache_for(&image.path, mode)?)?;
        let vectors = stub.tracee.vectors().to("read vector registers")?.into();
        let (space, image) = (self.world.add_space(stub), Rc::new(image.clone()));
        let thread = ThreadState {
            pid,
            space,
            registers: zeroed_registers(),
            vectors,
            name: Rc::default(),
            image,
            arrived: true,
        };
        self.world.progress.threads.insert(Tid(pid.0), thread);
        Ok(Tid(pid.0))
    }
}
