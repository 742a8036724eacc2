//! [`Space`]: one of the program's address spaces, whose threads run from a code cache.
//!
//! Recording and replay both use it to send a thread into translated code, and to recover the program's own registers
//! when it stops. It also notices when the program's code changes, which makes translations invalid.

mod install;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::Register;
pub use install::{Placement, reserved_error};
use libc::{PROT_EXEC, PROT_WRITE, user_regs_struct};
use rewarp_schema::host::Effect;

use crate::Result;
use crate::cpu::RESUME_FLAG;
use crate::error::Attempt;
use crate::layout::*;
use crate::regions::{Regions, remapped_by, written_by};
use crate::registers::general_register;
use crate::sys::memory::Memory;
use crate::sys::tracee::Tracee;
use crate::translate::context::{Context, Trust};
use crate::translate::source::Source;
use crate::translate::{Cache, Exit, Reason, handover, unique_number};

/// After its code has differed this often from that of a process that shares its cache, a space gets a cache of its
/// own.
const CLASH_LIMIT: u32 = 8;

/// A fork shares its parent's cache, and so does a checkpoint. A space's version changes whenever its
/// code does. Where it is not the cache's version, the cache is checked against the code before use.
pub struct Space {
    pub memory: Memory,
    pub regions: Regions,
    pub cache: Rc<RefCell<Cache>>,
    version: u64,
    /// How often the cache has had to be checked against this space's code.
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

impl Pace {
    pub fn budget(self) -> u64 {
        match self {
            Pace::Run { budget, .. } => budget,
            Pace::Step => 1,
        }
    }
}

impl Space {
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
        self.cache = cache;
        self.version = unique_number();
        self.clashes = 0;
        self.map_cache(tracee)
    }

    pub fn source(&self) -> Source<'_> {
        Source { memory: &self.memory, regions: &self.regions }
    }

    /// Brings the map and the cache up to date with something that has happened to the memory.
    pub fn note(&mut self, effect: &Effect) {
        if let Some(written) = written_by(effect) {
            // Writable code checks itself before it runs.
            let is_fixed_code = |prot| prot & (PROT_EXEC | PROT_WRITE) == PROT_EXEC;
            if self.regions.within(written.clone()).any(|region| is_fixed_code(region.prot)) {
                self.code_changed([written].into_iter());
            }
            return;
        }
        let ranges = remapped_by(effect);
        let has_code = |regions: &Regions| {
            ranges.clone().flat_map(|range| regions.within(range)).any(|region| region.prot & PROT_EXEC != 0)
        };
        let had_code = has_code(&self.regions);
        self.regions.apply(effect);
        if had_code || has_code(&self.regions) {
            self.code_changed(ranges);
        }
    }

    /// Invalidates the translations of `ranges`. If the cache last served another space, it is left for
    /// [`Space::claim_cache`] to check.
    fn code_changed(&mut self, ranges: impl Iterator<Item = Range<u64>>) {
        let old = std::mem::replace(&mut self.version, unique_number());
        let mut cache = self.cache.borrow_mut();
        if cache.version == old {
            for range in ranges.filter(|range| !range.is_empty()) {
                cache.refresh(self.source(), range);
            }
            cache.version = self.version;
        }
    }

    /// Makes the cache agree with this space's code.
    fn claim_cache(&mut self, tracee: &mut Tracee) -> Result<()> {
        self.clashes += 1;
        if self.clashes > CLASH_LIMIT {
            tracing::debug!(tid = tracee.tid, "a process stops sharing its relatives' translations");
            let own = self.cache.borrow().empty_twin().to("make a code cache")?;
            self.use_cache(tracee, Rc::new(own.into()))?;
        }
        let mut cache = self.cache.borrow_mut();
        cache.refresh(self.source(), 0..u64::MAX);
        cache.version = self.version;
        Ok(())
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
            self.claim_cache(tracee)?;
        }
        let mut cache = self.cache.borrow_mut();
        let (rip, stolen) = match pace {
            Pace::Run { from, .. } => {
                let entry = cache.enter(self.source(), registers.rip, from);
                context.prepare_return_table(cache.epoch);
                entry
            }
            Pace::Step => cache.enter_single_step(self.source(), registers.rip),
        };
        let mut entry = user_regs_struct { rip, orig_rax: NO_SYSCALL, ..*registers };
        stolen.take(context, &mut entry, pace.budget());
        context.set(HAS_LEFT, 0);
        context.set(SEGMENTS_CHANGED, 0);
        // Without new registers from here, the kernel makes whichever syscall the thread is at.
        let is_sent = context.trust == Trust::Trusted
            && tracee.registers_at_doorbell().is_some_and(|now| handover::send(context, &now, &entry));
        if !is_sent {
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
        let number = context.get(EXIT);
        let mut cache = self.cache.borrow_mut();
        let Some(real) = handover::received(context, &rest) else { return Ok(None) };
        let Some(mut exit) = cache.exit_numbered(number) else { return Ok(None) };
        tracee.assume_registers(real);
        if number == MISS_EXIT {
            exit.pc = real.r10;
        }
        let mut registers = user_regs_struct { rip: exit.pc, orig_rax: NO_SYSCALL, ..real };
        exit.link.stolen().give_back(context, &mut registers);
        if exit.link.ticks() {
            // A tick is counted at its target, which the thread has not reached.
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
        let mut registers = tracee.registers().to("read registers")?;
        let Some(site) = self.cache.borrow().fault_site_at(registers.rip) else { return Ok(None) };
        if let Some(number) = site.temporary
            && let Some(register) = general_register(&mut registers, Register::RAX + u32::from(number))
        {
            *register = context.get(TEMPORARY);
        }
        site.stolen.give_back(context, &mut registers);
        Ok(Some(user_regs_struct { rip: site.pc, eflags: registers.eflags & !RESUME_FLAG, ..registers }))
    }
}
