//! Runs one replayed thread to its next exit.

use rewarp_schema::Tid;

use super::Machine;
use crate::Result;
use crate::error::Attempt;
use crate::space::Pace;
use crate::sys::tracee::Status;
use crate::translate::Exit;
use crate::translate::layout::BUDGET;

pub enum Halt {
    Exit(Exit),
    /// The thread is on the instruction that raised this signal.
    Fault(i32),
}

impl Machine {
    /// Returns how the thread stopped, and how many ticks it did.
    pub(super) fn execute(&mut self, tid: Tid, pace: Pace) -> Result<(Halt, u64)> {
        let budget = if let Pace::Run { budget, .. } = pace { budget } else { 1 };
        self.world.load(tid)?;
        let (thread, stub) = self.world.parts(tid)?;
        stub.space.launch(&self.context, &mut stub.tracee, &thread.registers, pace)?;
        let arrival = loop {
            match stub.tracee.wait().to("wait for the replayed process")? {
                Status::Doorbell => {
                    break stub
                        .space
                        .arrive(&self.context, &mut stub.tracee)?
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
}
