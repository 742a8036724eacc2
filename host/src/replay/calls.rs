//! Replays a trace from one syscall to the next, to learn what the program passed to the kernel.
//!
//! A trace holds only what came back from a syscall. What the program sent, and which paths it opened, takes a replay.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{EventIndex, HostEvent, Pid, Trace};

use super::opened::{Call, Opened};
use super::{Goal, Machine, Options, Output};
use crate::Result;
use crate::registers::arguments;
use crate::syscalls;
use crate::syscalls::sent::Sent;

impl Machine {
    /// The memory that `event`, at which the machine stands, hands to the kernel as data.
    pub fn sent_by(&self, event: &HostEvent) -> Result<Vec<Range<u64>>> {
        let Cause::Syscall(number) = event.cause else { return Ok(Vec::new()) };
        let Some(row) = syscalls::lookup(number) else { return Ok(Vec::new()) };
        let args = arguments(&self.world.thread(event.tid)?.registers);
        Ok(row.sends.buffers(&self.world.process(event.tid)?.space.memory, args, result_of(event)))
    }
}

/// A replay that notes the files that are opened, and can stop at each send.
pub struct Calls {
    machine: Machine,
    events: Range<u64>,
    opened: Opened,
}

impl Calls {
    pub fn start(trace: Arc<Trace>) -> Result<Self> {
        let mut machine = Machine::start(trace.clone(), Options::default())?;
        // With no process to debug, a run stops at no signal, and goes past the end of the first process.
        let first = std::mem::replace(&mut machine.pid, Pid(0));
        let opened = Opened::new(first, trace.header().directory.clone());
        Ok(Self { machine, events: 1..trace.event_count(), opened })
    }

    /// The bytes of the next write, message or `exec`. After the last, it replays the rest and gives `None`.
    pub fn next_send(&mut self, output: Output) -> Result<Option<Vec<u8>>> {
        while let Some(index) = self.events.next().map(EventIndex) {
            let event = self.machine.trace.event(index)?;
            self.follow_paths(index, &event, output)?;
            let Cause::Syscall(number) = event.cause else { continue };
            let Some(row) = syscalls::lookup(number).filter(|row| row.sends != Sent::Nothing) else {
                continue;
            };
            self.run_to(index, output)?;
            let args = arguments(&self.machine.world.thread(event.tid)?.registers);
            let memory = &self.machine.world.process(event.tid)?.space.memory;
            return Ok(Some(row.sends.read(memory, args, result_of(&event))));
        }
        self.machine.run(&Goal::default(), output)?;
        Ok(None)
    }

    /// All the files that the program opened. A path stays relative where its folder is not known.
    pub fn files_opened(mut self) -> Result<BTreeSet<PathBuf>> {
        while let Some(index) = self.events.next().map(EventIndex) {
            let event = self.machine.trace.event(index)?;
            self.follow_paths(index, &event, &mut |_, _| {})?;
        }
        Ok(self.opened.into_files())
    }

    fn run_to(&mut self, index: EventIndex, output: Output) -> Result<()> {
        self.machine.run(&Goal { before_event: Some(index), ..Goal::default() }, output)?;
        Ok(())
    }

    fn follow_paths(&mut self, index: EventIndex, event: &HostEvent, output: Output) -> Result<()> {
        if let Some(&Effect::Spawn { pid: child, .. }) = event.effects.first() {
            self.run_to(index, output)?;
            self.opened.inherit(self.machine.world.thread(event.tid)?.pid, child);
        }
        if let Cause::Syscall(number) = event.cause
            && Opened::follows(number.into())
        {
            self.run_to(index, output)?;
            let thread = self.machine.world.thread(event.tid)?;
            let memory = &self.machine.world.process(event.tid)?.space.memory;
            let call =
                Call { number: number.into(), args: arguments(&thread.registers), result: result_of(event) };
            self.opened.note(thread.pid, &call, memory);
        }
        Ok(())
    }
}

/// A syscall's result. `None` for any other event, and for a successful `exec`, which sets all registers anew.
fn result_of(event: &HostEvent) -> Option<i64> {
    const RAX: usize = offset_of!(libc::user_regs_struct, rax) / size_of::<u64>();
    let Cause::Syscall(number) = event.cause else { return None };
    for effect in &event.effects {
        match *effect {
            Effect::Exec(_) => return None,
            Effect::Register { index, value } if usize::from(index) == RAX => return Some(value as i64),
            _ => {}
        }
    }
    // A register that has not changed has no effect, and this one held the call's number.
    Some(number.into())
}
