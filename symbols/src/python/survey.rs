//! Finds all code objects in an interpreter's memory, for when their loading was not seen.
//!
//! That is so in a replay that starts at a keyframe. It scans the heap for anything that looks like the start of a
//! code object.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::code::UNIT_BYTES;
use super::{Code, Object, Reader};

const PIECE_BYTES: u64 = 1 << 20;
/// Every object begins with its count of references and its type, at a multiple of their size.
const HEAD_BYTES: usize = 16;

impl Reader<'_> {
    /// The code objects in `heap`, which is whole pages. `interpreter` is the address range of CPython's own file,
    /// where its types lie.
    pub fn codes_in(&self, heap: &[Range<u64>], interpreter: Range<u64>) -> Vec<Rc<Code>> {
        let mut is_code_type = HashMap::new();
        let mut codes = Vec::new();
        for run in heap {
            for start in run.clone().step_by(PIECE_BYTES as usize) {
                let piece = self.bytes_at(start, 0, PIECE_BYTES.min(run.end - start)).unwrap_or_default();
                for (address, head) in (start..).step_by(HEAD_BYTES).zip(piece.as_chunks::<HEAD_BYTES>().0) {
                    let head = u128::from_le_bytes(*head);
                    let references = head as u64;
                    let kind = (head >> u64::BITS) as u64;
                    // In a freed object, the allocator has put a pointer in place of the count, or left it at zero.
                    if !interpreter.contains(&kind) || !(1..=u32::MAX.into()).contains(&references) {
                        continue;
                    }
                    let is_code = || self.type_name(Object(address)).is_some_and(|name| name == "code");
                    if *is_code_type.entry(kind).or_insert_with(is_code) {
                        codes.extend(self.code(Object(address)));
                    }
                }
            }
        }
        codes
    }

    /// Like [`Reader::loop_heads`], for code that may have run. Its opcodes may have been rewritten, so every
    /// instruction counts.
    pub fn possible_loop_heads(&self, code: &Code) -> Vec<u64> {
        // CPython 3.10 rewrites nothing.
        if self.layout.code_firsttraceable.is_none() {
            return self.loop_heads(code);
        }
        code.lines.iter().flat_map(|run| run.addresses.clone().step_by(UNIT_BYTES as usize)).collect()
    }
}
