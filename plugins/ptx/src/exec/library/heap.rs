//! `malloc` and `free`. All their state is in the heap itself, so that it lasts from launch to launch.
//!
//! The heap begins with the bytes used so far and a free list for each size class. A block begins with its
//! class and a mark while in use, or with the offset of the next free block.

use rewarp_api::isa::FaultKind;
use rewarp_schema::DeviceAddr;

use super::{Caller, Outcome};

const TABLE_BYTES: u64 = 1024;
const HEADER_BYTES: u64 = 16;
const IN_USE: u64 = 0x6573_755f_6e69;

/// Four classes for each power of two.
fn class_bytes(class: u64) -> u64 {
    (16 * (4 + class % 4)) << (class / 4)
}

impl Caller<'_, '_> {
    /// The runtime may give the heap another size than the module asked for.
    fn heap_bytes(&self) -> u64 {
        self.context.global.allocation_at(DeviceAddr(self.heap)).map_or(0, |heap| heap.size).max(TABLE_BYTES)
    }

    fn heap_word(&self, offset: u64) -> Outcome {
        let mut word = [0; 8];
        self.read(self.heap.wrapping_add(offset), &mut word).map(|()| u64::from_le_bytes(word))
    }

    fn set_heap_word(&mut self, offset: u64, value: u64) -> Outcome {
        let written =
            self.context.global.write(DeviceAddr(self.heap.wrapping_add(offset)), &value.to_le_bytes());
        written
            .map(|()| 0)
            .map_err(|_| (FaultKind::IllegalAddress, "the device heap has been overwritten".into()))
    }
}

pub fn malloc(caller: &mut Caller<'_, '_>) -> Outcome {
    let wanted = caller.arguments[0].saturating_add(HEADER_BYTES);
    let Some(class) = (0..80).find(|&class| class_bytes(class) >= wanted) else { return Ok(0) };
    let (list, used) = (8 * (class + 1), caller.heap_word(0)?.clamp(TABLE_BYTES, caller.heap_bytes()));
    let mut block = caller.heap_word(list)?;
    if block != 0 {
        caller.set_heap_word(list, caller.heap_word(block)?)?;
    } else if used + class_bytes(class) <= caller.heap_bytes() {
        block = used;
        caller.set_heap_word(0, used + class_bytes(class))?;
    } else {
        return Ok(0);
    }
    caller.set_heap_word(block, class)?;
    caller.set_heap_word(block.wrapping_add(8), IN_USE)?;
    Ok(caller.heap.wrapping_add(block).wrapping_add(HEADER_BYTES))
}

pub fn free(caller: &mut Caller<'_, '_>) -> Outcome {
    let pointer = caller.arguments[0];
    let block = pointer.wrapping_sub(caller.heap).wrapping_sub(HEADER_BYTES);
    if pointer == 0 {
        return Ok(0);
    }
    if block >= caller.heap_bytes() || caller.heap_word(block + 8) != Ok(IN_USE) {
        return Err((
            FaultKind::IllegalAddress,
            format!("`free` of {pointer:#x}, which this module's `malloc` does not hold"),
        ));
    }
    let list = 8 * (caller.heap_word(block)? % 80 + 1);
    caller.set_heap_word(block, caller.heap_word(list)?)?;
    caller.set_heap_word(block + 8, 0)?;
    caller.set_heap_word(list, block)
}
