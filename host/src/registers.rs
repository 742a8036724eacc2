//! A thread's registers, as the program sees them.

/// The registers of one thread. They are the program's own values, never the code cache's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub general: libc::user_regs_struct,
    /// The x87 and SSE state, laid out as `fxsave64` stores it.
    pub fxsave: [u8; 512],
    /// The upper halves of `ymm0` to `ymm15`.
    pub ymm_high: [u8; 256],
}
