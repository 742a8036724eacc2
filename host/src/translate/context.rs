//! The *context*: memory that is shared between a process and the supervisor.
//!
//! Translated code keeps its budget of ticks, its saved registers and the fast path's log there. `layout.rs` lists
//! the slots.

use std::cell::Cell;

use zerocopy::IntoBytes;

use crate::Result;
use crate::error::Attempt;
use crate::layout::{CONTEXT, CONTEXT_BYTES, RETURN_MISS, RETURN_TABLE};
use crate::sys::shared::SharedMemory;

/// Whether a syscall of the process may go ahead unseen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    Sealed,
}

/// Processes share one, unless they run at the same time. The program can write it, so nothing in it is trusted.
pub struct Context {
    pub memory: SharedMemory,
    pub trust: Trust,
    /// The epoch of the cache into which the return table points.
    epoch: Cell<u64>,
    /// The version of the inode filter that it holds.
    pub filter_version: Cell<u64>,
    /// How much of its room for permits is in use.
    pub permit_bytes: Cell<u64>,
}

impl Context {
    pub fn new(trust: Trust) -> Result<Self> {
        let memory = SharedMemory::new(CONTEXT_BYTES as usize).to("make shared memory")?;
        Ok(Self {
            memory,
            trust,
            epoch: Cell::new(0),
            filter_version: Cell::new(0),
            permit_bytes: Cell::new(0),
        })
    }

    /// Empties the return table, unless it points into a cache of the same `epoch`.
    pub fn prepare_return_table(&self, epoch: u64) {
        if self.epoch.replace(epoch) != epoch {
            let empty = [RETURN_MISS as u32; 1024];
            for at in RETURN_TABLE.step_by(size_of_val(&empty)) {
                self.write(at, empty.as_bytes());
            }
        }
    }

    pub fn read(&self, at: u64, into: &mut [u8]) {
        self.memory.read((at - CONTEXT) as usize, into);
    }

    pub fn write(&self, at: u64, bytes: &[u8]) {
        self.memory.write((at - CONTEXT) as usize, bytes);
    }

    pub fn get(&self, slot: u64) -> u64 {
        let mut bytes = [0; 8];
        self.read(slot, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    pub fn set(&self, slot: u64, value: u64) {
        self.write(slot, &value.to_le_bytes());
    }
}
