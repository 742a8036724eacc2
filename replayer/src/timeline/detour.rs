//! Lets a debugger's expressions call the program's functions, in a copy that the next motion drops.

use rewarp_host::replay::{DetourGoal, DetourStop, Machine};
use rewarp_host::{Registers, replay};
use rewarp_schema::{HostAddr, Tid};

use crate::engine::{Cause, Output};
use crate::{Error, Result};

const PAGE: u64 = 4096;
const MOST_BYTES: u64 = 256 << 20;

/// Debuggers keep the memory that they allocate across motions, so it is kept here, and put into each copy.
#[derive(Default)]
pub struct Detour {
    allocations: Vec<(HostAddr, i32, Vec<u8>)>,
    /// The thread whose registers were changed, and its real pc and stack pointer.
    caller: Option<(Tid, [u64; 2])>,
}

impl Detour {
    /// The debugger's own memory from `at` on, as an allocation and an offset.
    fn find(&self, at: HostAddr) -> Option<(usize, usize)> {
        let offsets =
            self.allocations.iter().map(|(start, _, bytes)| (at.0.wrapping_sub(start.0), bytes.len()));
        offsets
            .enumerate()
            .find(|&(_, (offset, len))| offset < len as u64)
            .map(|(i, (offset, _))| (i, offset as usize))
    }

    fn begin(&mut self, machine: &mut Machine) -> Result<()> {
        if !machine.is_on_detour() {
            self.caller = None;
            for (start, prot, bytes) in &self.allocations {
                if machine.detour_allocate(bytes.len() as u64, *prot)? != *start {
                    return Err(Error::refused("the program has taken the memory that the debugger had"));
                }
                machine.detour_write(*start, bytes)?;
            }
        }
        Ok(())
    }

    pub fn allocate(&mut self, machine: &mut Machine, len: u64, prot: i32) -> Result<HostAddr> {
        if len.saturating_add(self.allocations.iter().map(|it| it.2.len() as u64).sum()) > MOST_BYTES {
            return Err(Error::refused("the debugger has allocated too much"));
        }
        let (was_on_detour, len) = (machine.is_on_detour(), len.max(1).next_multiple_of(PAGE));
        self.begin(machine)?;
        let start = machine.detour_allocate(len, prot)?;
        self.allocations.push((start, prot, vec![0; len as usize]));
        if !was_on_detour {
            machine.end_detour()?;
        }
        Ok(start)
    }

    pub fn read(&self, machine: &Machine, at: HostAddr, into: &mut [u8]) -> usize {
        let Some((i, offset)) = self.find(at).filter(|_| !machine.is_on_detour()) else {
            return machine.read(at, into);
        };
        into.iter_mut().zip(&self.allocations[i].2[offset..]).map(|(to, from)| *to = *from).count()
    }

    /// The program's own data cannot be changed, except by a call. The free part of a stack can.
    pub fn write(&mut self, machine: &mut Machine, at: HostAddr, bytes: &[u8]) -> Result<()> {
        if let Some(own) =
            self.find(at).and_then(|(i, offset)| self.allocations[i].2[offset..].get_mut(..bytes.len()))
        {
            own.copy_from_slice(bytes);
            if !machine.is_on_detour() {
                return Ok(());
            }
        } else if self.calling(machine).is_none() && !self.is_free_stack(machine, at) {
            return Err(Error::refused("a recording cannot be changed"));
        }
        self.begin(machine)?;
        Ok(machine.detour_write(at, bytes)?)
    }

    fn is_free_stack(&self, machine: &Machine, at: HostAddr) -> bool {
        const RED_ZONE: u64 = 128;
        const FRAME_BYTES: u64 = 1 << 16;
        let is_near = |thread: replay::Thread| {
            let top = machine.registers(thread.tid).map_or(0, |it| it.general.rsp);
            // The debugger may have lowered the stack pointer already.
            let is_lowered = machine.is_on_detour() && self.caller.is_some_and(|it| it.0 == thread.tid);
            (RED_ZONE..FRAME_BYTES).contains(&top.wrapping_sub(at.0))
                || is_lowered && top.abs_diff(at.0) < FRAME_BYTES
        };
        machine.threads().into_iter().any(is_near)
    }

    pub fn set_registers(&mut self, machine: &mut Machine, thread: Tid, registers: &Registers) -> Result<()> {
        self.begin(machine)?;
        let real = machine.registers(thread)?.general;
        self.caller.take_if(|it| it.0 != thread);
        self.caller.get_or_insert((thread, [real.rip, real.rsp]));
        Ok(machine.detour_set_registers(thread, registers)?)
    }

    /// The thread that the debugger has sent into a function, and not yet put back.
    pub fn calling(&self, machine: &Machine) -> Option<Tid> {
        let (thread, real) = self.caller.filter(|_| machine.is_on_detour())?;
        let now = machine.registers(thread).ok()?.general;
        ([now.rip, now.rsp] != real).then_some(thread)
    }

    pub fn run(machine: &mut Machine, goal: &DetourGoal, output: Output) -> Result<Cause> {
        Ok(match machine.detour_run(goal, output)? {
            DetourStop::Reached if goal.single_step => Cause::Arrived,
            DetourStop::Reached => Cause::HostBreakpoint,
            DetourStop::Fault(signal) => Cause::Signal(signal),
            DetourStop::Refused(what) => Cause::Notice(format!("{what} cannot be made in a recording")),
            DetourStop::Interrupted => Cause::Interrupted,
        })
    }
}
