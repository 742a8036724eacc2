//! Runs one replayed thread to its next exit.
//!
//! An *exit* is a place where translated code hands the thread back to the supervisor, as at a syscall or when its
//! budget of ticks is used up.

use rewarp_schema::Tid;

use super::Machine;
use crate::cpu::estimates::is_estimate;
use crate::error::Attempt;
use crate::layout::BUDGET;
use crate::registers::vector_register;
use crate::space::Pace;
use crate::sys::tracee::Status;
use crate::translate::access::accesses;
use crate::translate::{Exit, Mode};
use crate::{Registers, Result};

pub enum Halt {
    Exit(Exit),
    /// The thread is on the instruction that raised this signal.
    Fault(i32),
}

impl Machine {
    /// Returns how the thread stopped, and how many ticks it did.
    pub(super) fn execute(&mut self, tid: Tid, pace: Pace) -> Result<(Halt, u64)> {
        if let Pace::Step = pace
            && let Some(halt) = self.look_up_estimate(tid)?
        {
            return Ok((halt, 0));
        }
        self.world.load(tid)?;
        let (thread, process) = self.world.parts(tid)?;
        let mode =
            Mode { foreign_estimates: self.estimates.is_some(), ..process.space.cache.borrow().mode() };
        process.space.cache.borrow_mut().set_mode(mode);
        let entry = process.space.launch(&self.context, &mut process.tracee, &thread.registers, pace)?;
        let arrival = loop {
            match process.tracee.wait().to("wait for the replayed process")? {
                Status::Doorbell => {
                    let arrival = process.space.arrive(&self.context, &mut process.tracee, &entry)?;
                    break arrival.map(|(registers, exit)| (registers, Halt::Exit(exit)));
                }
                Status::Signal(signal) if process.tracee.is_fault(signal).unwrap_or(true) => {
                    let registers = process.space.faulted(&self.context, &mut process.tracee)?;
                    break registers.map(|registers| (registers, Halt::Fault(signal)));
                }
                Status::Gone(_) => {
                    return Err(self.world.diverged("the replayed process was killed; is memory short?"));
                }
                _ => process.tracee.resume(0).to("resume the replayed process")?,
            }
        };
        let (registers, halt) = arrival
            .ok_or_else(|| self.world.diverged(format!("thread {tid} has left its translated code")))?;
        self.world.thread_mut(tid)?.registers = registers;
        Ok((halt, pace.budget().saturating_sub(self.context.get(BUDGET))))
    }

    /// Executes an approximate instruction such as `rcpss` from the recorded table, if the thread is at one and this
    /// CPU would give another result.
    fn look_up_estimate(&mut self, tid: Tid) -> Result<Option<Halt>> {
        let Some(table) = &self.estimates else { return Ok(None) };
        let before = self.world.thread(tid)?.registers;
        let instruction = self.world.instruction(tid)?;
        if !is_estimate(&instruction) {
            return Ok(None);
        }
        let mut area = self.world.vectors(tid)?.to_vec();
        let mut registers = Registers::new(before, &area);
        let mut source = vector_register(&area, instruction.op_register(instruction.op_count() - 1));
        let source = &mut source[..instruction.memory_size().size()];
        if let Some(access) = accesses(&instruction, &before, &before, &area).first()
            && self.world.process(tid)?.space.memory.read(access.range.start, source).is_err()
        {
            return Ok(Some(Halt::Fault(libc::SIGSEGV)));
        }
        let result = table.execute(&instruction, source, &area);
        registers.set_ymm(instruction.op0_register().number(), &result);
        registers.store_vectors(&mut area);
        self.world.set_vectors(tid, area)?;
        self.world.thread_mut(tid)?.registers.rip = instruction.next_ip();
        Ok(Some(Halt::Exit(Exit::to(instruction.next_ip()))))
    }
}
