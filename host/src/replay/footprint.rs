//! Measures how much memory a replay's checkpoints take, so that a debugger can keep them within a budget.
//!
//! They are forked processes, which share pages with each other and with the present, so only the kernel can say.

use super::world::World;
use super::{Checkpoint, Machine};
use crate::sys::procfs::Fields;

impl World {
    /// The sum, over all processes, of a field of `smaps_rollup`.
    fn bytes(&self, field: &str) -> u64 {
        let kilobytes = |tid: i32| Fields::read(tid, "smaps_rollup").ok()?.number(field, 10);
        self.processes.values().filter_map(|process| kilobytes(process.tracee.tid)).sum::<u64>() * 1024
    }
}

impl Machine {
    /// The most that a checkpoint made now can add to [`Machine::bytes_held_by`], then or later.
    pub fn changed_bytes(&self) -> u64 {
        self.world.bytes("Private_Dirty") + self.backings.shared_bytes()
    }

    /// The memory that would be freed without these checkpoints. It takes a pass over each one's page tables.
    pub fn bytes_held_by<'a>(&self, checkpoints: impl Iterator<Item = &'a Checkpoint>) -> u64 {
        let shares = checkpoints.map(|it| it.world.borrow().bytes("Pss_Anon") + it.shared.bytes());
        (shares.sum::<u64>() + self.world.bytes("Pss_Anon")).saturating_sub(self.world.bytes("Anonymous"))
    }
}
