//! Live mode's breakpoints and watchpoints on the host.
//!
//! A breakpoint is an `int3` instruction, which is in memory only while the program runs. A watchpoint takes one or
//! more of the CPU's debug registers.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::Range;

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{Goal, Task};
use crate::error::Attempt;
use crate::replay::Watch;
use crate::sys::memory::Memory;
use crate::{Error, Result};

const INT3: u8 = 0xcc;
const DEBUG_STATUS: usize = 6;
const DEBUG_CONTROL: usize = 7;
const ADDRESS_REGISTERS: usize = 4;

/// What one debug register watches.
#[derive(Clone, PartialEq, Eq)]
pub struct Slot {
    address: u64,
    /// 1, 2, 4 or 8, and the address is a multiple of it.
    len: u64,
    reads: bool,
    /// The index of the watch of which this is a part.
    watch: usize,
}

impl Slot {
    /// Its bits of the control register, if it is in the register `number`.
    fn control_bits(&self, number: usize) -> u64 {
        let enable = 1 << (2 * number);
        let condition = if self.reads { 0b11 } else { 0b01 };
        let len = match self.len {
            1 => 0b00,
            2 => 0b01,
            4 => 0b11,
            _ => 0b10,
        };
        enable | (len << 2 | condition) << (16 + 4 * number)
    }
}

#[derive(Default)]
pub struct Triggers {
    wanted: Vec<u64>,
    inserted: Vec<u64>,
    /// The byte under every breakpoint that there has been. A child that `fork` made may still have the `int3`.
    originals: BTreeMap<u64, u8>,
    watches: Vec<Watch>,
    slots: Vec<Slot>,
}

fn debug_register(number: usize) -> ptrace::AddressType {
    (offset_of!(libc::user, u_debugreg) + 8 * number) as _
}

impl Triggers {
    /// Takes the goal's breakpoints, and splits its watches into aligned words for the debug registers.
    pub fn want(&mut self, goal: &Goal) -> Result<()> {
        self.wanted = goal.breakpoints.into_iter().flatten().map(|address| address.0).collect();
        self.watches = goal.watches.into();
        self.slots.clear();
        for (index, watch) in goal.watches.iter().enumerate() {
            let mut at = watch.range.start.0;
            let end = watch.range.end.0;
            while let Some(len) =
                [8, 4, 2, 1].into_iter().find(|&len| at.is_multiple_of(len) && len <= end.saturating_sub(at))
            {
                if self.slots.len() == ADDRESS_REGISTERS {
                    return Err(Error::Unsupported(
                        "a running program can have four aligned words watched; delete a watchpoint".into(),
                    ));
                }
                self.slots.push(Slot { address: at, len, reads: watch.reads, watch: index });
                at += len;
            }
        }
        Ok(())
    }

    /// Forgets all breakpoints and watches, since the process has a new address space.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    pub fn insert(&mut self, memory: &Memory) {
        for &address in &self.wanted {
            let mut original = [0];
            if memory.read(address, &mut original).is_ok()
                && original != [INT3]
                && memory.write(address, &[INT3]).is_ok()
            {
                self.originals.insert(address, original[0]);
                self.inserted.push(address);
            }
        }
    }

    pub fn remove(&mut self, memory: &Memory) {
        // The library may have been unloaded since.
        for address in self.inserted.drain(..).filter(|&address| memory.get::<u8>(address) == INT3) {
            let _ = memory.write(address, &[self.originals[&address]]);
        }
    }

    pub fn original(&self, address: u64) -> Option<u8> {
        self.originals.get(&address).copied()
    }

    /// Brings the debug registers of `task` up to date.
    pub fn arm(&self, task: &mut Task) -> Result<()> {
        if task.watches == self.slots {
            return Ok(());
        }
        let tid = Pid::from_raw(task.tracee.tid);
        let write = |number, value: u64| {
            ptrace::write_user(tid, debug_register(number), value as _)
                .map_err(std::io::Error::from)
                .to("set a watchpoint")
        };
        // The kernel checks each address against the length that the control register has for it.
        write(DEBUG_CONTROL, 0)?;
        let mut control = 0;
        for (number, slot) in self.slots.iter().enumerate() {
            write(number, slot.address)?;
            control |= slot.control_bits(number);
        }
        write(DEBUG_CONTROL, control)?;
        task.watches = self.slots.clone();
        Ok(())
    }

    /// The watch that has just trapped in `task`.
    pub fn hit(&self, task: &Task) -> Option<Watch> {
        if task.watches.is_empty() {
            return None;
        }
        let tid = Pid::from_raw(task.tracee.tid);
        let status = ptrace::read_user(tid, debug_register(DEBUG_STATUS)).ok()?;
        ptrace::write_user(tid, debug_register(DEBUG_STATUS), 0).ok()?;
        // The low bits say which register has matched.
        let slot = task.watches.get(status.trailing_zeros() as usize)?;
        self.watches.get(slot.watch).cloned()
    }

    /// The first watch that a runtime call has written.
    pub fn written(&self, ranges: &[Range<u64>]) -> Option<Watch> {
        let is_hit = |watch: &&Watch| {
            ranges.iter().any(|it| it.start < watch.range.end.0 && watch.range.start.0 < it.end)
        };
        self.watches.iter().filter(|watch| watch.writes).find(is_hit).cloned()
    }
}
