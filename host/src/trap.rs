//! The instruction by which a program calls a runtime that lives in the supervisor.
//!
//! A *trap* replaces the start of each function of the runtime. It is an undefined instruction that holds the
//! function's number.

/// Names one function of a runtime. Only the low 24 bits count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrapId(pub u32);

pub const TRAP_BYTES: usize = 7;

/// The top byte of a trap's displacement. Sanitizers use `ud1` with small displacements only.
const TRAP_TAG: u8 = 0x52;

/// The instruction that hands a thread to the runtime: `ud1 eax, [rax + id]`.
///
/// It clobbers nothing, and raises `SIGILL` where the program runs untranslated.
pub fn trap_code(id: TrapId) -> [u8; TRAP_BYTES] {
    let [low, middle, high, _] = id.0.to_le_bytes();
    [0x0f, 0xb9, 0x80, low, middle, high, TRAP_TAG]
}

/// The inverse of [`trap_code`], for code that starts with a trap.
pub fn trap_at(code: &[u8]) -> Option<TrapId> {
    match *code {
        [0x0f, 0xb9, 0x80, low, middle, high, TRAP_TAG, ..] => {
            Some(TrapId(u32::from_le_bytes([low, middle, high, 0])))
        }
        _ => None,
    }
}
