//! Applies an event's effects to the replayed processes: new registers, memory, threads and output.
//!
//! This is all that replay does in place of a syscall. Effects come from the trace, which may be hostile, so each is
//! checked first.

use std::ops::Range;
use std::rc::Rc;

use rewarp_schema::host::{Cause, Effect, Image};
use rewarp_schema::{EventIndex, HostEvent, Pid, Tid};

use super::memory::{pieces, real_protection};
use super::world::ThreadState;
use super::{Machine, Output};
use crate::cpu::estimates::Estimates;
use crate::error::Attempt;
use crate::layout::{RESERVED, overlap, span};
use crate::regions::{remapped_by, written_by};
use crate::registers::{after_syscall, digest, fit_vectors};
use crate::sys::tracee::{from_words, to_words, zeroed_registers};
use crate::translate::Mode;
use crate::{Error, Result, cpu, syscalls};

/// The most address spaces that a trace may have at once, which is more than a kernel allows by default.
const PROCESS_LIMIT: usize = 1 << 15;
/// As the digest of some output, this says that the trace has none.
const NO_DIGEST: u32 = 0;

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
    /// Checks the registers of the thread that stands at `event`, and applies the event. Returns the addresses that it
    /// wrote in the debugged process.
    pub(super) fn apply(&mut self, event: &HostEvent, output: Output) -> Result<Vec<Range<u64>>> {
        if self.world.progress.event != EventIndex(0) {
            let thread = self.world.thread_mut(event.tid)?;
            if digest(&thread.registers) != event.digest {
                let what = describe(event.cause);
                let detail = format!(
                    "thread {} has other registers than it had for {what} at {}",
                    event.tid, event.pc
                );
                return Err(self.world.diverged(detail));
            }
            thread.arrived = false;
            if let Cause::Syscall(_) = event.cause {
                thread.registers = after_syscall(&thread.registers);
            }
        }
        let mut tid = event.tid;
        let mut written = Vec::new();
        for effect in &event.effects {
            self.apply_effect(&mut tid, effect, output)?;
            self.note_written(tid, effect, &mut written)?;
        }
        if let Ok(thread) = self.world.thread_mut(event.tid) {
            thread.arrived = thread.registers.rip != event.pc.0;
        }
        self.advance_to(EventIndex(self.world.progress.event.0 + 1))?;
        Ok(written)
    }

    /// Adds the addresses of the debugged process that `effect` has written.
    fn note_written(&self, tid: Tid, effect: &Effect, written: &mut Vec<Range<u64>>) -> Result<()> {
        if let Some(range) = written_by(effect)
            && self.world.thread(tid)?.pid == self.pid
        {
            written.push(range);
        } else if let Effect::WriteShared { number, offset, len, .. } = *effect
            && let Ok(process) = self.world.process(self.current_thread())
        {
            let views = process.space.regions.iter().filter(|region| region.shows() == Some(number));
            written.extend(
                views.map(|region| region.addresses_of(&span(offset, len))).filter(|it| !it.is_empty()),
            );
        }
        Ok(())
    }

    /// Makes `index` the next event, and its thread the current one.
    pub(super) fn advance_to(&mut self, index: EventIndex) -> Result<()> {
        let mut next = None;
        if index.0 < self.trace.event_count() {
            let event = self.trace.event(index)?;
            self.meet_needs(&event)?;
            self.world.progress.current = event.tid;
            next = Some(Rc::new(event));
        }
        let progress = &mut self.world.progress;
        progress.event = index;
        progress.next = next;
        progress.repeats = 0;
        progress.announced = false;
        let is_debugged = |tid: &Tid| progress.threads.get(tid).is_some_and(|thread| thread.pid == self.pid);
        let mut choices =
            [progress.current, progress.focus].into_iter().chain(progress.threads.keys().copied());
        progress.focus = choices.find(is_debugged).unwrap_or(progress.focus);
        Ok(())
    }

    /// Applies one effect to thread `tid`. `Select` and `Exec` change `tid`, for the effects that follow.
    pub(super) fn apply_effect(&mut self, tid: &mut Tid, effect: &Effect, output: Output) -> Result<()> {
        let is_forbidden = |range: Range<u64>| overlap(&range, &RESERVED) || RESERVED.contains(&range.start);
        if remapped_by(effect).chain(written_by(effect)).any(is_forbidden) {
            return Err(self.world.diverged("the trace reaches into rewarp's own memory"));
        }
        match effect {
            Effect::Exec(image) => *tid = self.exec(*tid, image)?,
            Effect::Select(other) => *tid = *other,
            _ => self.perform(*tid, effect, output)?,
        }
        if let Ok(process) = self.world.process_mut(*tid) {
            process.space.note(effect);
        }
        Ok(())
    }

    fn perform(&mut self, tid: Tid, effect: &Effect, output: Output) -> Result<()> {
        match *effect {
            Effect::Register { index, value } => self.set_register(tid, index, value)?,
            Effect::Vectors(ref area) => {
                let thread = self.world.thread(tid)?;
                let wide = self.world.progress.wide || cpu::has_wide_state(&thread.image.features);
                let area = fit_vectors(area, thread.vectors.len(), wide);
                self.world.set_vectors(tid, area)?;
            }
            Effect::Write { at, ref bytes } => self.write(tid, at.0, bytes)?,
            Effect::WriteStored { at, ref bytes } => {
                self.each_piece(bytes, |machine, offset, piece| {
                    machine.write(tid, at.0.wrapping_add(offset), piece)
                })?;
            }
            Effect::WriteShared { number, offset, len, ref bytes } => {
                self.write_shared(number, span(offset, len), bytes)?
            }
            Effect::ReleaseShared(number) => self.backings.release_shared(number)?,
            Effect::Map(ref mapping) => self.map(tid, mapping)?,
            Effect::Unmap { at, len } => self.change_map(tid, libc::SYS_munmap, &[at.0, len])?,
            Effect::Protect { at, len, prot } => {
                self.change_map(tid, libc::SYS_mprotect, &[at.0, len, real_protection(prot) as u64])?
            }
            Effect::Remap { at, len, to, new_len } => {
                self.remap(tid, span(at.0, len), span(to.0, new_len))?
            }
            Effect::Discard { at, len } => {
                self.change_map(tid, libc::SYS_madvise, &[at.0, len, libc::MADV_DONTNEED as u64])?
            }
            Effect::Output { fd, at, len, digest } => {
                let memory = &self.world.process(tid)?.space.memory;
                if digest != NO_DIGEST && memory.digest(span(at.0, len)) != digest {
                    return Err(self.world.diverged(format!("thread {tid} prints other bytes than it did")));
                }
                for (at, mut piece) in pieces(span(at.0, len)) {
                    memory.read(at, &mut piece)?;
                    output(fd, &piece);
                }
            }
            Effect::OutputStored { fd, ref bytes } => self.each_piece(bytes, |_, _, piece| {
                output(fd, piece);
                Ok(())
            })?,
            Effect::Spawn { tid: child, pid, shares_memory } => self.spawn(tid, child, pid, shares_memory)?,
            Effect::Name(ref name) => self.world.thread_mut(tid)?.name = name[..].into(),
            Effect::EndThread => self.world.end_threads(|other, _| other == tid),
            Effect::EndProcess { pid, .. } => self.world.end_threads(|_, thread| thread.pid == pid),
            Effect::Exec(_) | Effect::Select(_) | Effect::Feature(_) | Effect::Estimates(_) => {}
        }
        Ok(())
    }

    fn set_register(&mut self, tid: Tid, index: u8, value: u64) -> Result<()> {
        let mut words = to_words(&self.world.thread(tid)?.registers);
        let Some(word) = words.get_mut(usize::from(index)) else {
            return Err(self.world.diverged("the trace sets an unknown register"));
        };
        *word = value;
        self.world.thread_mut(tid)?.registers = from_words(words);
        Ok(())
    }

    /// Checks that this CPU has the features that the code leading to `event` needs, and takes up any table of
    /// estimates.
    pub(super) fn meet_needs(&mut self, event: &HostEvent) -> Result<()> {
        for effect in &event.effects {
            if let Effect::Feature(_) | Effect::Estimates(_) = effect
                && !self.world.progress.needs.contains(effect)
            {
                Rc::make_mut(&mut self.world.progress.needs).push(effect.clone());
            }
            match effect {
                Effect::Feature(name) if cpu::is_present(name) => {
                    self.world.progress.wide |= name == "avx512f"
                }
                Effect::Feature(_) => return Err(self.missing_features()?),
                Effect::Estimates(steps) => {
                    let recorded = Estimates(steps.clone());
                    self.estimates = if recorded == Estimates::of_this_cpu() { None } else { Some(recorded) };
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

    fn spawn(&mut self, parent: Tid, tid: Tid, pid: Pid, shares_memory: bool) -> Result<()> {
        if self.world.progress.threads.contains_key(&tid) || self.world.processes.len() >= PROCESS_LIMIT {
            return Err(self.world.diverged(format!("the trace cannot start thread {tid}")));
        }
        let mut child = ThreadState {
            pid,
            vectors: self.world.vectors(parent)?,
            arrived: true,
            ..self.world.thread(parent)?.clone()
        };
        if !shares_memory {
            let mut process = self.world.process_mut(parent)?.fork()?;
            process.loaded = None;
            child.space = self.world.add_space(process);
        }
        self.world.progress.threads.insert(tid, child);
        Ok(())
    }

    fn exec(&mut self, tid: Tid, image: &Image) -> Result<Tid> {
        let pid = self.world.thread(tid).map_or(Pid(tid.0), |thread| thread.pid);
        self.world.end_threads(|other, thread| thread.pid == pid || other.0 == pid.0);
        let mut process = self.empty.fork()?;
        let mode = Mode { portable: !cpu::has_wide_state(&image.features), ..Mode::default() };
        process.space.use_cache(&mut process.tracee, self.caches.cache_for(&image.path, mode)?)?;
        let vectors = process.tracee.vectors().to("read vector registers")?.into();
        let space = self.world.add_space(process);
        let thread = ThreadState {
            pid,
            space,
            registers: zeroed_registers(),
            vectors,
            name: Rc::default(),
            image: Rc::new(image.clone()),
            arrived: true,
        };
        self.world.progress.threads.insert(Tid(pid.0), thread);
        Ok(Tid(pid.0))
    }
}
