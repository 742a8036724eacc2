//! Runs one replayed thread to its next exit.

use rewarp_schema::Tid;

use super::Machine;
use crate::cpu::estimates::is_estimate;
use crate::error::Attempt;
use crate::registers::vector_register;
use crate::space::Pace;
use crate::sys::tracee::Status;
use crate::translate::access::accesses;
use crate::translate::layout::BUDGET;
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
        let budget = if let Pace::Run { budget, .. } = pace { budget } else { 1 };
        if let Pace::Step = pace
            && let Some(halt) = self.look_up_estimate(tid)?
        {
            return Ok((halt, 0));
        }
        self.world.load(tid)?;
        let (thread, stub) = self.world.parts(tid)?;
        let mode = Mode { foreign_estimates: self.estimates.is_some(), ..stub.space.cache.borrow().mode() };
        stub.space.cache.borrow_mut().set_mode(mode);
        let entry = stub.space.launch(&self.context, &mut stub.tracee, &thread.registers, pace)?;
        let arrival = loop {
            match stub.tracee.wait().to("wait for the replayed process")? {
                Status::Doorbell => {
                    break stub
                        .space
                        .arrive(&self.context, &mut stub.tracee, &entry)?
                        .map(|(at, exit)| (at, Halt::Exit(exit)));
                }
                Status::Signal(signal) if stub.tracee.is_fault(signal).unwrap_or(true) => {
                    break stub
                        .space
                        .faulted(&self.context, &mut stub.tracee)?
                        .map(|at| (at, Halt::Fault(signal)));
                }
                Status::Gone(_) => {
                    return Err(self.world.diverged("the replayed process was killed; is memory short?"));
                }
                _ => stub.tracee.resume(0).to("resume the replayed process")?,
            }
        };
        let (registers, halt) = arrival
            .ok_or_else(|| self.world.diverged(format!("thread {tid} has left its translated code")))?;
        self.world.parts(tid)?.0.registers = registers;
        Ok((halt, budget.saturating_sub(self.context.get(BUDGET))))
    }

    /// Steps over an estimate, if the thread is at one that this CPU would get wrong.
    fn look_up_estimate(&mut self, tid: Tid) -> Result<Option<Halt>> {
        let Some(table) = &self.estimates else { return Ok(None) };
        let (thread, stub) = self.world.parts(tid)?;
        let (before, instruction) = (thread.registers, stub.space.source().instruction(thread.registers.rip));
        if !is_estimate(&instruction) {
            return Ok(None);
        }
        let mut area = self.world.vectors(tid)?.to_vec();
        let mut registers = Registers::new(before, &area);
        let (thread, stub) = self.world.parts(tid)?;
        let mut source = vector_register(&area, instruction.op_register(instruction.op_count() - 1));
        let source = &mut source[..instruction.memory_size().size()];
        if let Some(access) = accesses(&instruction, &before, &before, &area).first()
            && stub.space.memory.read(access.range.start, source).is_err()
        {
            return Ok(Some(Halt::Fault(libc::SIGSEGV)));
        }
        let result = table.execute(&instruction, source, &area);
        registers.set_ymm(instruction.op0_register().number(), &result);
        registers.store_vectors(&mut area);
        (thread.vectors, thread.registers.rip) = (area.into(), instruction.next_ip());
        stub.loaded.take_if(|loaded| *loaded == tid);
        Ok(Some(Halt::Exit(Exit::to(instruction.next_ip()))))
    }
}
