//! Says which rows an instruction reads and writes, so that compiled code can leave out what is never read.

use std::ops::Range;

use rewarp_simt::{Usage, Use};

use crate::exec::Note;
use crate::load::Register;
use crate::types::Type;

/// The opcodes that only compute, each lane from its own registers. With a first type of 64 bits, these give as many.
const FULL_WIDTH: &str = "add addc sub subc mul mad madc fma div rem abs neg min max and or xor not shl shr bfe bfi \
    brev mov selp cvt cvta rcp sqrt rsqrt copysign";
const OTHER_ARITHMETIC: &str = "mul24 mad24 sad dp2a dp4a cnot lop3 shf popc clz bfind fns bmsk szext prmt sin cos \
    lg2 ex2 tanh testp setp set slct";
/// These do more, but a lane still reads only its own registers.
const OTHER_LANEWISE: &str = "ld ldu st atom red bra brx";

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|it| it == name)
}

pub(super) fn is_arithmetic(name: &str) -> bool {
    is_among(FULL_WIDTH, name) || is_among(OTHER_ARITHMETIC, name)
}

/// The rows of a result that are sure to be set. A narrow result may leave the rest of a wide register as it was.
pub(super) fn rows_written(opcode: &str, note: &Note, register: Register) -> Range<u32> {
    let is_whole = || {
        let mut words = opcode.split('.');
        let name = words.next().unwrap_or_default();
        let widens = words.clone().any(|it| it == "wide");
        let bits = words.find_map(Type::named).map_or(0, Type::bits) << u32::from(widens);
        let splits = name == "mov" && note.writes.len() > 1;
        name == "ld" || bits == 64 && !splits && is_among(FULL_WIDTH, name)
    };
    register.row..register.row + if register.rows() == 2 && is_whole() { 2 } else { 1 }
}

pub fn usage(opcode: &str, note: &Note) -> Option<Usage> {
    let name = opcode.split('.').next()?;
    let is_lanewise = is_arithmetic(name) || is_among(OTHER_LANEWISE, name);
    let reading = if is_lanewise { Use::Read } else { Use::Pin };
    let mut usage: Usage = note.rows_read().map(|row| (reading, row..row + 1)).collect();
    for &register in &note.writes {
        if !is_lanewise && name != "shfl" {
            usage.push((Use::Pin, register.row..register.row + register.rows()));
        } else if note.guard.is_none() {
            usage.push((Use::Write, rows_written(opcode, note, register)));
        }
    }
    match name {
        // A note has only the first register of a vector that is passed.
        "call" if !note.reads.is_empty() => return None,
        "alloca" | "stacksave" | "stackrestore" => {
            usage.push((Use::Pin, Register::ARENA_USED.row..Register::ARENA_USED.row + 1));
        }
        _ => {}
    }
    Some(usage)
}
