//! Marks OpenCL's asynchronous copies, and the waits for them.
//!
//! libclc makes a plain loop of a copy, and a plain barrier of a wait. So they are known by their functions' names.

use rewarp_simt::{Completion, Meaning, Queue};

use super::opcode;
use crate::program::PtxProgram;

const COPIES: [&str; 2] = ["_Z21async_work_group_copy", "_Z29async_work_group_strided_copy"];
const WAIT: &str = "_Z17wait_group_events";

pub fn mark(module: &PtxProgram, instructions: &mut [Meaning]) {
    let functions = &module.code.functions;
    for wait in functions.iter().filter(|it| it.name.starts_with(WAIT)) {
        let is_barrier =
            |&pc: &u32| matches!(opcode(module, &module.notes[pc as usize])[0], "bar" | "barrier");
        // With a wait of some other make, no copy would ever be seen to end.
        let Some(barrier) = wait.code.clone().find(is_barrier) else { return };
        instructions[barrier as usize].handshake.ends_copies = true;
    }
    for copy in functions.iter().filter(|it| COPIES.iter().any(|name| it.name.starts_with(name))) {
        for pc in copy.code.clone() {
            // A read keeps whole words busy, so a narrow one would seem to race with writes of the bytes beside it.
            if let ["st", "shared", ..] | ["ld", "shared", .., "b32" | "b64"] =
                opcode(module, &module.notes[pc as usize])[..]
            {
                instructions[pc as usize].completion = Some(Completion::Group(Queue::Copies));
            }
        }
    }
}
