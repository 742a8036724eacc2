//! Breakpoints as `int3`, which are in memory only while the program runs, and watchpoints in debug registers.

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

/// For each debug register in use: an address, its four bits of the control register, and its watch.
pub type Slots = Vec<(u64, u64, usize)>;

#[derive(Default)]
pub struct Triggers {
    wanted: Vec<u64>,
    inserted: Vec<u64>,
    /// The byte under every breakpoint that there has been. A child that `fork` made may still have the `int3`.
    originals: BTreeMap<u64, u8>,
    watches: Vec<Watch>,
    slots: Slots,
}

fn debug_register(number: usize) -> ptrace::AddressType {
    (offset_of!(libc::user, u_debugreg) + 8 * number) as _
}

impl Triggers {
    pub fn want(&mut self, goal: &Goal) -> Result<()> {
        self.wanted = goal.breakpoints.into_iter().flatten().map(|address| address.0).collect();
        (self.watches, self.slots) = (goal.watches.into(), Slots::new());
        for (index, watch) in goal.watches.iter().enumerate() {
            let (mut at, end) = (watch.range.start.0, watch.range.end.0);
            while let Some((len, code)) = [(8, 2), (4, 3), (2, 1), (1, 0)]
                .into_iter()
                .find(|&(len, _)| at % len == 0 && len <= end.saturating_sub(at))
            {
                if self.slots.len() == 4 {
                    return Err(Error::Unsupported(
                        "a running program can have four aligned words watched; delete a watchpoint".into(),
                    ));
                }
                self.slots.push((at, code << 2 | if watch.reads { 3 } else { 1 }, index));
                at += len;
            }
        }
        Ok(())
    }

    /// The process has a new address space.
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
        for address in self.inserted.drain(..).filter(|&address| memory.word(address) as u8 == INT3) {
            let _ = memory.write(address, &[self.originals[&address]]);
        }
    }

    pub fn original(&self, address: u64) -> Option<u8> {
        self.originals.get(&address).copied()
    }

    pub fn arm(&self, task: &mut Task) -> Result<()> {
        if task.watches == self.slots {
            return Ok(());
        }
        let write = |number, value: u64| {
            ptrace::write_user(Pid::from_raw(task.tracee.tid), debug_register(number), value as _)
        };
        let control = self.slots.iter().zip(0..).map(|(slot, i)| 1 << (2 * i) | slot.1 << (16 + 4 * i)).sum();
        let addresses = self.slots.iter().enumerate().map(|(i, slot)| (i, slot.0));
        let mut values = [(DEBUG_CONTROL, 0)].into_iter().chain(addresses).chain([(DEBUG_CONTROL, control)]);
        values
            .try_for_each(|(number, value)| write(number, value))
            .map_err(std::io::Error::from)
            .to("set a watchpoint")?;
        task.watches = self.slots.clone();
        Ok(())
    }

    /// The watch that has just trapped in `task`.
    pub fn hit(&self, task: &Task) -> Option<Watch> {
        let tid = Some(Pid::from_raw(task.tracee.tid)).filter(|_| !task.watches.is_empty())?;
        let status = ptrace::read_user(tid, debug_register(DEBUG_STATUS)).ok()?;
        ptrace::write_user(tid, debug_register(DEBUG_STATUS), 0).ok()?;
        self.watches.get(task.watches.get(status.trailing_zeros() as usize)?.2).cloned()
    }

    /// The first watch that a runtime call has written.
    pub fn written(&self, ranges: &[Range<u64>]) -> Option<Watch> {
        let is_hit = |watch: &&Watch| {
            ranges.iter().any(|it| it.start < watch.range.end.0 && watch.range.start.0 < it.end)
        };
        self.watches.iter().filter(|watch| watch.writes).find(is_hit).cloned()
    }
}
