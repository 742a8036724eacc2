//! The memory through which translated code and the supervisor talk.

use crate::Result;
use crate::error::Attempt;
use crate::sys::shared::SharedMemory;
use crate::translate::layout::{CONTEXT, CONTEXT_BYTES};
use crate::translate::routines::Routines;

/// There is one for a whole process tree. The program can write it, so nothing in it is trusted.
pub struct Context {
    pub memory: SharedMemory,
    pub routines: Routines,
}

impl Context {
    pub fn new(routines: Routines) -> Result<Self> {
        Ok(Self { memory: SharedMemory::new(CONTEXT_BYTES as usize).to("make shared memory")?, routines })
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
