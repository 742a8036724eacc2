//! An address space whose threads run from a code cache.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;

use iced_x86::Register;
use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE,
    user_regs_struct,
};
use rewarp_schema::host::Effect;

use crate::context::{Context, Trust};
use crate::error::Attempt;
use crate::regions::{Regions, remapped_by, written_by};
use crate::registers::general_register;
use crate::sys::descriptors;
use crate::sys::memory::Memory;
use crate::sys::tracee::Tracee;
use crate::translate::layout::*;
use crate::translate::source::Source;
use crate::translate::{Cache, Exit, Mode, Reason, handover, unique_number};
use crate::{Error, Result};

/// After this many clashes with a relative's code, a space gets a cache of its own.
const CLASH_LIMIT: u32 = 8;

/// A fork shares its parent's cache, and so does a checkpoint. A space's version changes whenever its
/// code does. Where it is not the cache's version, the cache is checked against the code before use.
pub struct Space {
    pub memory: Memory,
    pub regions: Regions,
    pub cache: Rc<RefCell<Cache>>,
    version: u64,
    clashes: u32,
}

/// How a thread goes on.
#[derive(Clone, Copy)]
pub enum Pace {
    /// Until this many ticks are done, at most, which are below 2^32. `from` is the exit by which it has just stopped.
    Run {
        budget: u64,
        from: Option<Exit>,
    },
    Step,
}

impl Space {
    /// Maps the routines, the context and an empty cache into a process that has just done `execve`.
    pub fn install(tracee: &mut Tracee, context: &Context, mode: Mode) -> Result<Self> {
        let memory = Memory::open(tracee.tid).to("open the program's memory")?;
        let entry = tracee.registers().to("read registers")?.rip;
        let mut original = [0; 2];
        memory.read(entry, &mut original)?;
        memory.write(entry, &[0x0f, 0x05])?;
        tracee.doorbell = entry;
        let (prot, flags) =
            (PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE);
        let reserve = [STUBS, RESERVED.end - STUBS, prot as u64, flags as u64, !0, 0];
        tracee.inject(libc::SYS_mmap, &reserve).map_err(|error| match error.raw_os_error() {
            Some(libc::ENOMEM) => Error::Unsupported(format!(
                "the program's limit on address space leaves no room for rewarp's {} MB; raise `ulimit -v`",
                (RESERVED.end - STUBS) >> 20
            )),
            _ => reserved_error(),
        })?;
        tracee.doorbell = DOORBELL;
        memory.write(entry, &original)?;
        memory.write(STUBS, &context.routines.0)?;
        let scratch = [SCRATCH.start, SCRATCH.end - SCRATCH.start, (PROT_READ | PROT_WRITE) as u64];
        tracee.inject(libc::SYS_mprotect, &scratch).to("map memory in the program")?;
        let program = std::fs::read_link(format!("/proc/{}/exe", tracee.tid)).to("name the program")?;
        let cache = context.cache_for(&program, mode)?;
        let mut space =
            Self { memory, regions: Regions::default(), cache, version: unique_number(), clashes: 0 };
        let place = [CONTEXT, CONTEXT_BYTES, (PROT_READ | PROT_WRITE) as u64, MAP_SHARED as u64, 0];
        space.map_file(tracee, &context.memory.file, place)?;
        space.map_cache(tracee)?;
        Ok(space)
    }

    fn map_cache(&mut self, tracee: &mut Tracee) -> Result<()> {
        let place = [CACHE, CACHE_BYTES, (PROT_READ | PROT_EXEC) as u64, MAP_SHARED as u64, 0];
        self.map_file(tracee, &self.cache.borrow().memory.file, place)
    }

    /// Maps one of the supervisor's files. `place` is the address, length, protection, flags and offset.
    pub fn map_file(&self, tracee: &mut Tracee, file: &File, place: [u64; 5]) -> Result<()> {
        let [at, len, prot, flags, offset] = place;
        let access = if flags == MAP_SHARED as u64 && at != CACHE { libc::O_RDWR } else { libc::O_RDONLY };
        let fd = descriptors::give(tracee, &self.memory, file, access).to("share memory with the program")?;
        let mapped = tracee.inject(libc::SYS_mmap, &[at, len, prot, flags | MAP_FIXED as u64, fd, offset]);
        tracee.inject(libc::SYS_close, &[fd]).and(mapped).map(drop).to("map memory in the program")
    }

    /// The space of `child`, which is a fork of this one.
    pub fn copy_for(&self, child: i32) -> Result<Self> {
        let memory = Memory::open(child).to("open the program's memory")?;
        Ok(Self {
            memory,
            regions: self.regions.clone(),
            cache: self.cache.clone(),
            version: self.version,
            clashes: 0,
        })
    }

    pub fn use_cache(&mut self, tracee: &mut Tracee, cache: Rc<RefCell<Cache>>) -> Result<()> {
        (self.cache, self.version) = (cache, unique_number());
        self.clashes = 0;
        self.map_cache(tracee)
    }

    pub fn source(&self) -> Source<'_> {
        Source { memory: &self.memory, regions: &self.regions }
    }

    /// Brings the map and the cache up to date with something that has happened to the memory.
    pub fn note(&mut self, effect: &Effect) {
        let written = written_by(effect);
        let remapped = written.is_empty();
        let ranges = if remapped { remapped_by(effect) } else { [written, 0..0] };
        let ignored = if remapped { 0 } else { PROT_WRITE };
        let has_code = |regions: &Regions| {
            let mut parts =
                ranges.iter().filter(|it| !it.is_empty()).flat_map(|it| regions.within(it.clone()));
            parts.any(|region| region.prot & (PROT_EXEC | ignored) == PROT_EXEC)
        };
        let had_code = has_code(&self.regions);
        self.regions.apply(effect);
        if had_code || remapped && has_code(&self.regions) {
            let (old, mut cache) =
                (std::mem::replace(&mut self.version, unique_number()), self.cache.borrow_mut());
            if cache.version == old {
                ranges
                    .into_iter()
                    .filter(|range| !range.is_empty())
                    .for_each(|range| cache.refresh(self.source(), range));
                cache.version = self.version;
            }
        }
    }

    /// Lets a stopped thread run from `registers`. Returns the real registers with which it starts.
    pub fn launch(
        &mut self,
        context: &Context,
        tracee: &mut Tracee,
        registers: &user_regs_struct,
        pace: Pace,
    ) -> Result<user_regs_struct> {
        if self.cache.borrow().version != self.version {
            self.clashes += 1;
            if self.clashes > CLASH_LIMIT {
                let own = self.cache.borrow().empty_twin().to("make a code cache")?;
                self.use_cache(tracee, Rc::new(own.into()))?;
            }
            self.cache.borrow_mut().refresh(self.source(), 0..u64::MAX);
            self.cache.borrow_mut().version = self.version;
        }
        let mut cache = self.cache.borrow_mut();
        let ((rip, lent), budget) = match pace {
            Pace::Run { budget, from } => {
                let entry = cache.enter(self.source(), registers.rip, from);
                context.serve(cache.epoch);
                (entry, budget)
            }
            Pace::Step => (cache.enter_once(self.source(), registers.rip), 1),
        };
        let mut entry = user_regs_struct { rip, orig_rax: NO_SYSCALL, ..*registers };
        lent.take(context, &mut entry, budget);
        context.set(HAS_LEFT, 0);
        context.set(SEGMENTS_CHANGED, 0);
        // Without new registers from here, the kernel makes whichever syscall the thread is at.
        let known = tracee.registers_at_doorbell().filter(|_| context.trust == Trust::Trusted);
        if !known.is_some_and(|now| handover::send(context, &now, &entry)) {
            tracee.set_registers(entry).to("resume the program")?;
        }
        tracee.resume(0).to("resume the program")?;
        Ok(entry)
    }

    /// The program's registers and its exit, for a thread that translated code has brought to the doorbell.
    /// It was launched with `entry`.
    pub fn arrive(
        &self,
        context: &Context,
        tracee: &mut Tracee,
        entry: &user_regs_struct,
    ) -> Result<Option<(user_regs_struct, Exit)>> {
        let rest = if context.get(SEGMENTS_CHANGED) == 0 {
            *entry
        } else {
            tracee.registers().to("read registers")?
        };
        let (number, mut cache) = (context.get(EXIT), self.cache.borrow_mut());
        let Some((real, mut exit)) = handover::received(context, &rest).zip(cache.exit_numbered(number))
        else {
            return Ok(None);
        };
        tracee.assume_registers(real);
        if number == 0 {
            exit.pc = real.r10;
        }
        let mut registers = user_regs_struct { rip: exit.pc, orig_rax: NO_SYSCALL, ..real };
        exit.link.lent().give_back(context, &mut registers);
        if exit.link.ticks() {
            registers.eflags = cache.flags_after(self.source(), &exit, real.eflags);
            let budget = context.get(BUDGET).wrapping_sub(1);
            context.set(BUDGET, budget);
            exit.reason = if budget == 0 { Reason::Budget } else { Reason::Branch };
        } else if matches!(exit.reason, Reason::Stale | Reason::FirstUse) {
            cache.discard(exit.pc);
            // The exit may be from a saved cache.
            if exit.reason == Reason::FirstUse && !cache.notes_first_uses() {
                exit.reason = Reason::Branch;
            }
        }
        Ok(Some((registers, exit)))
    }

    /// The program's registers, for a thread that has faulted in translated code.
    pub fn faulted(&self, context: &Context, tracee: &mut Tracee) -> Result<Option<user_regs_struct>> {
        const RESUME_FLAG: u64 = 1 << 16;
        let mut registers = tracee.registers().to("read registers")?;
        let Some(mark) = self.cache.borrow().mark_at(registers.rip) else { return Ok(None) };
        if let Some(register) =
            mark.borrowed.and_then(|it| general_register(&mut registers, Register::RAX + u32::from(it)))
        {
            *register = context.get(BORROWED);
        }
        mark.lent.give_back(context, &mut registers);
        Ok(Some(user_regs_struct { rip: mark.pc, eflags: registers.eflags & !RESUME_FLAG, ..registers }))
    }
}

pub fn reserved_error() -> Error {
    Error::Unsupported(format!(
        "the program needs addresses in {:#x}..{:#x}, which rewarp uses; link it with -pie, or map its memory elsewhere",
        RESERVED.start, RESERVED.end
    ))
}
