//! Keeps the C library's string functions from being reported as races with the device.
//!
//! Functions such as `strlen` load whole vectors, and ignore the bytes before the string or past its end. Those bytes
//! may belong to a buffer that the device is using. `host.rs` asks here whether a watchpoint's hit was such a load.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use rewarp_host::Registers;
use rewarp_symbols::{Loaded, Scope};

/// A function with more bytes of code than this is taken to be no string function.
const MOST_BYTES: u64 = 1 << 15;
/// How many instructions before a load its pointer may have been rounded.
const ROUNDING_DISTANCE: usize = 8;

/// A vector load in a function that searches or compares bytes.
#[derive(Clone, Copy)]
pub struct Scan {
    load: Instruction,
    /// The pointer has just been rounded to a whole vector, so it may lie outside the string.
    is_rounded: bool,
}

impl Scan {
    /// Decodes the function around `pc`. Returns the instruction that ends there, if it is a vector load in a
    /// library's function that searches bytes.
    pub fn before(pc: u64, loaded: &Loaded, read: impl Fn(u64, &mut [u8]) -> usize) -> Option<Self> {
        use Mnemonic::*;
        let inside = pc.wrapping_sub(1);
        if loaded.frames(inside).iter().any(Scope::is_users) {
            return None;
        }
        let function = loaded.symbols.unwound_range(inside.wrapping_sub(loaded.bias))?;
        let len = function.end.checked_sub(function.start)?;
        if len > MOST_BYTES {
            return None;
        }
        let start = function.start.wrapping_add(loaded.bias);
        let mut bytes = vec![0; len as usize];
        read(start, &mut bytes);
        let code = Vec::from_iter(Decoder::with_ip(64, &bytes, start, DecoderOptions::NONE));
        let at = code.iter().position(|it| it.next_ip() == pc)?;
        let load = code[at];
        let searches = |it: &Instruction| {
            matches!(it.mnemonic(), Pmovmskb | Vpmovmskb | Pcmpistri | Vpcmpistri | Kmovd | Kmovq)
        };
        let rounds = |it: &Instruction| {
            matches!(it.mnemonic(), And | Or) && it.op0_register().full_register() == load.memory_base()
        };
        let is_rounded = code[at.saturating_sub(ROUNDING_DISTANCE)..at].iter().any(rounds);
        let is_vector_load = load.op0_kind() != OpKind::Memory && load.memory_size().size() >= 8;
        if is_vector_load && code.iter().any(searches) { Some(Self { load, is_rounded }) } else { None }
    }

    /// Whether the string certainly has bytes in `range`. That is so if the load's pointer lies there, since a string
    /// function never moves its pointer past the string's end.
    pub fn reaches(&self, registers: &Registers, range: Range<u64>) -> bool {
        let value = |register| general(registers, register);
        let offset = value(self.load.memory_index()).wrapping_mul(self.load.memory_index_scale().into());
        let pointer = value(self.load.memory_base()).wrapping_add(offset);
        let slack = if self.is_rounded { self.load.memory_size().size() as u64 - 1 } else { 0 };
        range.contains(&pointer) && range.contains(&pointer.wrapping_add(slack))
    }
}

/// The value of a 64-bit general register, or 0 for any other register.
fn general(registers: &Registers, register: Register) -> u64 {
    if !register.is_gpr64() {
        return 0;
    }
    let it = &registers.general;
    let low = [it.rax, it.rcx, it.rdx, it.rbx, it.rsp, it.rbp, it.rsi, it.rdi];
    let high = [it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15];
    low.into_iter().chain(high).nth(register.number()).unwrap_or(0)
}
