//! `malloc` and `free`. All their state is in the heap itself, so that it lasts from launch to launch.
//!
//! The heap begins with a table: the count of bytes used so far, and the head of a free list for each size class. Each
//! block has a header of two words. In a block that is in use, the first word holds its class and the size that was
//! asked for. In a free block it holds the offset of the next free one. The second word is a mark that says which.

use rewarp_api::DeviceMemory;
use rewarp_api::isa::FaultKind;
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Schedule;

use super::Outcome;

const TABLE_BYTES: u64 = 1024;
const HEADER_BYTES: u64 = 16;
const IN_USE: u64 = u64::from_le_bytes(*b"in_use\0\0");
const FREED: u64 = u64::from_le_bytes(*b"freed\0\0\0");
const SIZE_SHIFT: u32 = 32;
const CLASSES: u64 = 80;

/// The size of a class's blocks, with their header. There are four classes for each power of two.
fn class_bytes(class: u64) -> u64 {
    (16 * (4 + class % 4)) << (class / 4)
}

fn overwritten<E>(_: E) -> (FaultKind, String) {
    (FaultKind::IllegalAddress, "the device heap has been overwritten".into())
}

pub struct Heap<'a> {
    pub memory: &'a mut DeviceMemory,
    pub start: u64,
    /// Launches that were recorded in format 1 write neither sizes nor the mark of a freed block.
    pub schedule: Schedule,
}

/// The state of a block that `malloc` has returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HeapBlock {
    InUse { bytes: u64 },
    Freed,
}

impl HeapBlock {
    /// The block that begins at `pointer`, which is in a heap.
    pub fn at(memory: &DeviceMemory, pointer: u64) -> Option<HeapBlock> {
        let mut header = [[0; 8]; 2];
        memory.read(DeviceAddr(pointer.checked_sub(HEADER_BYTES)?), header.as_flattened_mut()).ok()?;
        let [first, mark] = header.map(u64::from_le_bytes);
        match (mark, first >> SIZE_SHIFT) {
            (IN_USE, bytes @ 1..) => Some(HeapBlock::InUse { bytes }),
            (FREED, _) => Some(HeapBlock::Freed),
            _ => None,
        }
    }

    /// Finds the block that `pointer` is in or just past, and returns its start too. It searches back for a header, so
    /// it finds a block only from within its first KiB.
    pub fn around(memory: &DeviceMemory, pointer: u64) -> Option<(u64, HeapBlock)> {
        const REACH: u64 = 1024;
        let aligned = pointer - pointer % HEADER_BYTES;
        let is_just_before_block =
            aligned != pointer && HeapBlock::at(memory, aligned + HEADER_BYTES).is_some();
        if is_just_before_block {
            return None;
        }
        let mut starts = (aligned.saturating_sub(REACH)..=aligned).rev().step_by(HEADER_BYTES as usize);
        match starts.find_map(|start| Some((start, HeapBlock::at(memory, start)?)))? {
            (start, HeapBlock::InUse { bytes }) if pointer > start + bytes => None,
            found => Some(found),
        }
    }
}

impl Heap<'_> {
    /// The size that a module asks for, which is CUDA's default.
    pub const BYTES: u64 = 8 << 20;

    /// The heap's size, which the runtime may have set to another than the module asked for.
    fn bytes(&self) -> u64 {
        self.memory.allocation_at(DeviceAddr(self.start)).map_or(0, |heap| heap.size).max(TABLE_BYTES)
    }

    fn word(&self, offset: u64) -> Outcome {
        let mut word = [0; 8];
        let read = self.memory.read(DeviceAddr(self.start.wrapping_add(offset)), &mut word);
        read.map(|()| u64::from_le_bytes(word)).map_err(overwritten)
    }

    fn set_word(&mut self, offset: u64, value: u64) -> Outcome {
        let written = self.memory.write(DeviceAddr(self.start.wrapping_add(offset)), &value.to_le_bytes());
        written.map(|()| 0).map_err(overwritten)
    }

    pub fn malloc(&mut self, bytes: u64) -> Outcome {
        let wanted = bytes.saturating_add(HEADER_BYTES);
        let Some(class) = (0..CLASSES).find(|&class| class_bytes(class) >= wanted) else { return Ok(0) };
        let list = 8 * (class + 1);
        let used = self.word(0)?.clamp(TABLE_BYTES, self.bytes());
        let mut block = self.word(list)?;
        if block != 0 {
            self.set_word(list, self.word(block)?)?;
        } else if used + class_bytes(class) <= self.bytes() {
            block = used;
            self.set_word(0, used + class_bytes(class))?;
        } else {
            return Ok(0);
        }
        let size = if self.schedule == Schedule::Format1 { 0 } else { bytes };
        self.set_word(block, class | size << SIZE_SHIFT)?;
        self.set_word(block.wrapping_add(8), IN_USE)?;
        Ok(self.start.wrapping_add(block).wrapping_add(HEADER_BYTES))
    }

    pub fn free(&mut self, pointer: u64) -> Outcome {
        let block = pointer.wrapping_sub(self.start).wrapping_sub(HEADER_BYTES);
        if pointer == 0 {
            return Ok(0);
        }
        if block >= self.bytes() && self.memory.may_be_drivers(DeviceAddr(pointer)) {
            let message =
                "`free` of a block from a GPU's heap, which no trace holds; record with --device soft";
            return Err((FaultKind::Unsupported, message.into()));
        }
        if block >= self.bytes() || self.word(block + 8) != Ok(IN_USE) {
            return Err((
                FaultKind::IllegalAddress,
                format!("`free` of {pointer:#x}, which this device's `malloc` does not hold"),
            ));
        }
        let list = 8 * (self.word(block)? % (1 << SIZE_SHIFT) % CLASSES + 1);
        self.set_word(block, self.word(list)?)?;
        self.set_word(block + 8, if self.schedule == Schedule::Format1 { 0 } else { FREED })?;
        self.set_word(list, block)
    }
}
