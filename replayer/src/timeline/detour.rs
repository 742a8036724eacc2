//! Lets a debugger's expressions call the program's functions, in a copy that the next motion drops.
//!
//! Such a call is a *detour*. A recording cannot be changed, so the debugger's writes to registers and to the stack
//! go to a forked copy of the process.

use rewarp_host::replay::{DetourGoal, DetourStop, Machine};
use rewarp_host::{Registers, replay};
use rewarp_schema::{HostAddr, Tid};

use crate::engine::{Cause, Output};
use crate::{Error, Result};

const PAGE: u64 = 4096;
const MOST_BYTES: u64 = 256 << 20;
/// How many bytes below the stack pointer the thread's own function may be using.
const RED_ZONE: u64 = 128;
/// The most stack that a debugger takes to set up a call.
const FRAME_BYTES: u64 = 1 << 16;

/// The state of a debugger's calls. Debuggers expect the memory that they allocate to outlast a motion, so it is kept
/// here, and put into each copy.
#[derive(Default)]
pub struct Detour {
    allocations: Vec<Allocation>,
    caller: Option<Caller>,
}

struct Allocation {
    start: HostAddr,
    prot: i32,
    bytes: Vec<u8>,
}

/// The thread whose registers the debugger has changed, and where it is in the recording.
#[derive(Clone, Copy)]
struct Caller {
    thread: Tid,
    pc: u64,
    sp: u64,
}

impl Allocation {
    fn offset_of(&self, at: HostAddr) -> Option<usize> {
        let offset = at.0.wrapping_sub(self.start.0) as usize;
        if offset < self.bytes.len() { Some(offset) } else { None }
    }
}

impl Detour {
    fn begin(&mut self, machine: &mut Machine) -> Result<()> {
        if machine.is_on_detour() {
            return Ok(());
        }
        self.caller = None;
        for Allocation { start, prot, bytes } in &self.allocations {
            if machine.detour_allocate(bytes.len() as u64, *prot)? != *start {
                return Err(Error::refused("the program has taken the memory that the debugger had"));
            }
            machine.detour_write(*start, bytes)?;
        }
        Ok(())
    }

    pub fn allocate(&mut self, machine: &mut Machine, len: u64, prot: i32) -> Result<HostAddr> {
        let held: u64 = self.allocations.iter().map(|it| it.bytes.len() as u64).sum();
        if len.saturating_add(held) > MOST_BYTES {
            return Err(Error::refused("the debugger has allocated too much"));
        }
        let was_on_detour = machine.is_on_detour();
        let len = len.max(1).next_multiple_of(PAGE);
        self.begin(machine)?;
        let start = machine.detour_allocate(len, prot)?;
        self.allocations.push(Allocation { start, prot, bytes: vec![0; len as usize] });
        if !was_on_detour {
            machine.end_detour()?;
        }
        Ok(start)
    }

    pub fn read(&self, machine: &Machine, at: HostAddr, into: &mut [u8]) -> usize {
        let own = self.allocations.iter().find_map(|it| Some(&it.bytes[it.offset_of(at)?..]));
        match own {
            Some(own) if !machine.is_on_detour() => {
                let len = own.len().min(into.len());
                into[..len].copy_from_slice(&own[..len]);
                len
            }
            _ => machine.read(at, into),
        }
    }

    /// Writes for the debugger: to its own allocations, to the free part of a stack, or anywhere while a call is in
    /// progress. Any other write is refused.
    pub fn write(&mut self, machine: &mut Machine, at: HostAddr, bytes: &[u8]) -> Result<()> {
        let own = self.allocations.iter_mut().find_map(|allocation| {
            let offset = allocation.offset_of(at)?;
            allocation.bytes[offset..].get_mut(..bytes.len())
        });
        if let Some(own) = own {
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
        let is_near = |thread: replay::Thread| {
            let top = machine.registers(thread.tid).map_or(0, |it| it.general.rsp);
            // The debugger may have lowered the stack pointer already.
            let is_lowered = machine.is_on_detour() && self.caller.is_some_and(|it| it.thread == thread.tid);
            (RED_ZONE..FRAME_BYTES).contains(&top.wrapping_sub(at.0))
                || is_lowered && top.abs_diff(at.0) < FRAME_BYTES
        };
        machine.threads().into_iter().any(is_near)
    }

    pub fn set_registers(&mut self, machine: &mut Machine, thread: Tid, registers: &Registers) -> Result<()> {
        self.begin(machine)?;
        if self.caller.is_none_or(|caller| caller.thread != thread) {
            let real = machine.registers(thread)?.general;
            self.caller = Some(Caller { thread, pc: real.rip, sp: real.rsp });
        }
        Ok(machine.detour_set_registers(thread, registers)?)
    }

    /// The thread that the debugger has sent into a function, and not yet put back.
    pub fn calling(&self, machine: &Machine) -> Option<Tid> {
        if !machine.is_on_detour() {
            return None;
        }
        let caller = self.caller?;
        let now = machine.registers(caller.thread).ok()?.general;
        if now.rip == caller.pc && now.rsp == caller.sp { None } else { Some(caller.thread) }
    }

    pub fn run(machine: &mut Machine, goal: &DetourGoal, output: Output) -> Result<Cause> {
        Ok(match machine.detour_run(goal, output)? {
            DetourStop::Reached if goal.single_step => Cause::Arrived,
            DetourStop::Reached => Cause::HostBreakpoint,
            DetourStop::Fault(signal) => Cause::Signal(signal),
            DetourStop::Refused(what) => Cause::Notice(format!("{what} cannot be made in a recording")),
            DetourStop::Unavailable(path) => Cause::Notice(format!(
                "the call needs a page of {path:?} that neither the trace nor this machine has"
            )),
            DetourStop::Interrupted => Cause::Interrupted,
        })
    }
}
