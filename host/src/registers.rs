//! A thread's registers, as the program sees them.

use iced_x86::Register;
use libc::user_regs_struct;

/// The registers of one thread. They are the program's own values, never the code cache's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub general: user_regs_struct,
    /// The x87 and SSE state, laid out as `fxsave64` stores it.
    pub fxsave: [u8; 512],
    /// The upper halves of `ymm0` to `ymm15`.
    pub ymm_high: [u8; 256],
}

/// Offsets in an XSAVE area of the standard layout.
const IN_USE: usize = 512;
const YMM_HIGH: usize = 576;
const X87_POINTER: std::ops::Range<usize> = 8..16;

impl Registers {
    pub(crate) fn new(general: user_regs_struct, vectors: &[u8]) -> Self {
        let byte = |at: usize| vectors.get(at).copied().unwrap_or(0);
        let mut fxsave = std::array::from_fn(byte);
        // It points into the code cache.
        fxsave[X87_POINTER].fill(0);
        Self { general, fxsave, ymm_high: std::array::from_fn(|i| byte(YMM_HIGH + i)) }
    }

    /// Puts the vector registers into an XSAVE area.
    pub(crate) fn store_vectors(&self, area: &mut [u8]) {
        area[..IN_USE].copy_from_slice(&self.fxsave);
        area[IN_USE] |= 3;
        if let Some(high) = area.get_mut(YMM_HIGH..YMM_HIGH + 256) {
            high.copy_from_slice(&self.ymm_high);
            area[IN_USE] |= 4;
        }
    }

    pub(crate) fn set_ymm(&mut self, number: usize, value: &[u8; 32]) {
        self.fxsave[160 + number * 16..][..16].copy_from_slice(&value[..16]);
        self.ymm_high[number * 16..][..16].copy_from_slice(&value[16..]);
    }
}

/// The bytes of a vector or mask register, from this machine's XSAVE area. What that lacks is zero.
pub(crate) fn vector_register(area: &[u8], register: Register) -> [u8; 64] {
    let (number, [masks, zmm_high, later_zmm]) = (register.number(), crate::cpu::wide_offsets());
    let parts = match number {
        _ if register.is_k() => vec![(masks, 8, number)],
        ..16 => vec![(Some(160), 16, number), (Some(YMM_HIGH), 16, number), (zmm_high, 32, number)],
        _ => vec![(later_zmm, 64, number - 16)],
    };
    let mut bytes = parts.into_iter().flat_map(|(start, len, place)| {
        (0..len).map(move |i| start.and_then(|start| area.get(start + place * len + i).copied()))
    });
    std::array::from_fn(|_| bytes.next().flatten().unwrap_or(0))
}

/// A recorded XSAVE area, as this machine's kernel takes it.
pub(crate) fn fit_vectors(recorded: &[u8], len: usize, wide: bool) -> Vec<u8> {
    let mut area = recorded[..recorded.len().min(if wide { len } else { YMM_HIGH + 256 })].to_vec();
    area.resize(len.max(YMM_HIGH), 0);
    area[IN_USE] &= if wide { 0xe7 } else { 0x07 };
    area[IN_USE + 1..YMM_HIGH].fill(0);
    area
}

/// The 64-bit register of which `register` is a part.
pub(crate) fn general_register(of: &mut user_regs_struct, register: Register) -> Option<&mut u64> {
    let user_regs_struct {
        rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, ..
    } = of;
    let all = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
    all.into_iter().nth(register.full_register().number()).filter(|_| register.is_gpr())
}

/// What the `syscall` instruction itself does. An event holds only what else has changed.
pub(crate) fn after_syscall(before: &user_regs_struct) -> user_regs_struct {
    let next = before.rip.wrapping_add(2);
    user_regs_struct { rip: next, rcx: next, r11: before.eflags, ..*before }
}

/// Covers the sixteen general registers. It leaves out the flags, some of which are undefined.
pub(crate) fn digest(of: &user_regs_struct) -> u32 {
    let words = [
        of.rax, of.rcx, of.rdx, of.rbx, of.rsp, of.rbp, of.rsi, of.rdi, of.r8, of.r9, of.r10, of.r11, of.r12,
        of.r13, of.r14, of.r15,
    ];
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(words.into_iter().fold(0, mix), 0) >> 32) as u32
}
