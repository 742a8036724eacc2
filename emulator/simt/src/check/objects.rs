//! Finds the *object* that an access is meant for: the buffer or the variable from which its address was computed.
//!
//! That is known from its *roots*, the pointers that the instruction set traces the address to within its function. A
//! root that a caller has passed is traced further there. For a wave, tags follow pointers as it runs.

use rewarp_schema::DeviceAddr;

use super::executed::Executed;
use super::pointers::{Object, heap_block};
use super::{Checker, Root};
use crate::{Frame, Pc, Program, window};

/// The most calls through which a pointer is traced back.
const MAX_CALLS: u32 = 16;

/// One of a lane's frames.
#[derive(Clone, Copy)]
struct Place {
    lane: usize,
    pc: Pc,
    frame: Frame,
}

impl<P: Program<W>, const W: usize> Executed<'_, P, W> {
    /// The 64-bit register at this row of a frame.
    #[inline(always)]
    fn pointer(&self, place: Place, row: u32) -> Option<u64> {
        let rows = if place.frame.depth == self.at.frame.depth {
            self.registers
        } else {
            let warp = &self.grid.block(self.at.block)?.warps[self.at.warp];
            warp.stacks.registers.get(place.frame.register_row as usize..)?
        };
        let [low, high] = rows.get(row as usize..)?.first_chunk()?;
        Some(u64::from(high[place.lane]) << 32 | u64::from(low[place.lane]))
    }

    /// The caller's frame, at the call that made the frame of `place`.
    fn caller(&self, place: Place) -> Option<Place> {
        let warp = &self.grid.block(self.at.block)?.warps[self.at.warp];
        let (returns_to, frame) =
            warp.frames(self.grid.program.code(), place.lane, place.pc, place.frame).nth(1)?;
        Some(Place { lane: place.lane, pc: returns_to - 1, frame })
    }
}

impl<const W: usize> Checker<'_, W> {
    /// The object that a lane's address is meant to point into, if that is known.
    pub(super) fn object<P: Program<W>>(
        &self,
        instruction: &Executed<'_, P, W>,
        lane: usize,
    ) -> Option<Object> {
        let Some(tags) = instruction.pointers else {
            let place = Place { lane, pc: instruction.at.pc, frame: instruction.at.frame };
            return self.object_of_roots(instruction, &instruction.meaning.roots, place);
        };
        let object = self.objects.get(tags[lane], instruction.thread_in_block(lane))?;
        // The block may have been freed since the pointer got its tag.
        let heap = instruction.grid.program.meanings().heap;
        if heap != 0
            && let Some(block) = heap_block(&instruction.grid.global, heap, object.base)
        {
            return Some(block);
        }
        Some(object)
    }

    /// The object that one of `roots` points into. Returns `None` unless exactly one of them is a pointer.
    fn object_of_roots<P: Program<W>>(
        &self,
        instruction: &Executed<'_, P, W>,
        roots: &[Root],
        place: Place,
    ) -> Option<Object> {
        let mut objects = roots.iter().filter_map(|root| self.object_of_root(instruction, root, place));
        let object = objects.next()?;
        if objects.next().is_none() { Some(object) } else { None }
    }

    #[inline(always)]
    fn object_of_root<P: Program<W>>(
        &self,
        instruction: &Executed<'_, P, W>,
        root: &Root,
        place: Place,
    ) -> Option<Object> {
        let row = match root {
            &(Root::Register(row) | Root::Parameter(row)) => row,
            &Root::Variable(address) => return self.object_at(instruction, address),
            Root::Local(bytes) => {
                let offset = place.frame.local_byte + bytes.start;
                let base = window::local(instruction.thread_in_block(place.lane), offset);
                return Some(Object { base, reach: base..base + bytes.len() as u64 });
            }
        };
        let base = instruction.pointer(place, row)?;
        if place.frame.depth > 0
            && let Some(object) = self.passed_object(instruction, base, place)
            // A pointer from memory may equal an argument by chance, if that is the end of the object before its own.
            && (matches!(root, Root::Parameter(_)) || base != object.reach.end)
        {
            return Some(object);
        }
        let mut object = self.object_at(instruction, base)?;
        // A pointer that was handed over may be the end of one variable and the start of the next.
        if let Some(before) = self.variables.ending_at(base) {
            object.reach.start = before.bytes.start;
        }
        Some(object)
    }

    /// The object from which the caller of a frame has computed an argument with the value `pointer`.
    #[inline(never)]
    fn passed_object<P: Program<W>>(
        &self,
        instruction: &Executed<'_, P, W>,
        pointer: u64,
        place: Place,
    ) -> Option<Object> {
        if window::of(pointer) == 0 || instruction.at.frame.depth - place.frame.depth == MAX_CALLS {
            return None;
        }
        let call = instruction.caller(place)?;
        let arguments = instruction.grid.program.meanings().instructions[call.pc as usize].arguments.iter();
        let mut equal = arguments.filter(|argument| instruction.pointer(call, argument.row) == Some(pointer));
        let roots = &equal.next()?.roots;
        if equal.any(|other| other.roots != *roots) {
            return None;
        }
        self.object_of_roots(instruction, roots, call)
    }

    /// The object in shared or global memory that `base` points into.
    #[inline(always)]
    fn object_at<P: Program<W>>(&self, instruction: &Executed<'_, P, W>, base: u64) -> Option<Object> {
        if window::of(base) == window::SHARED {
            return Some(Object { base, reach: self.variables.find(base)?.bytes.clone() });
        }
        if let Some(part) = self.confines.iter().find(|it| it.start.0 == base) {
            // The pointer may be meant as the end of the part before.
            let before = self.confines.iter().find(|it| it.start.0 < base && it.end.0 == base);
            return Some(Object { base, reach: before.map_or(base, |it| it.start.0)..part.end.0 });
        }
        let memory = &instruction.grid.global;
        let buffer = memory.allocation_at(DeviceAddr(base))?;
        let heap = instruction.grid.program.meanings().heap;
        if buffer.start.0 == heap
            && let Some(block) = heap_block(memory, heap, base)
        {
            return Some(block);
        }
        Some(Object { base, reach: memory.buffer_of(&buffer) })
    }
}
