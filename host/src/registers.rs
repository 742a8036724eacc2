//! A thread's registers, as the program sees them.
//!
//! Besides the general registers there is the *XSAVE area*, in which the CPU saves the vector registers. Its layout
//! differs between machines, so this file also converts it.

use std::mem::offset_of;

use iced_x86::Register;
use libc::user_regs_struct;
use zerocopy::{FromZeros, IntoBytes, transmute, transmute_mut};

use crate::cpu::{AVX, COMPONENTS_PORTABLE, COMPONENTS_WIDE, SSE, X87, wide_offsets};
use crate::layout::SYSCALL_BYTES;
use crate::sys::abi::{FpState, XState};

/// The registers of one thread. They are the program's own values, never the code cache's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub general: user_regs_struct,
    /// The x87 and SSE state, laid out as `fxsave64` stores it.
    pub fxsave: [u8; 512],
    /// The upper halves of `ymm0` to `ymm15`.
    pub ymm_high: [u8; 256],
}

const XMM_BYTES: usize = 16;

/// The start of an XSAVE area, with zeros for what that lacks.
fn read_state(area: &[u8]) -> XState {
    let mut state = XState::new_zeroed();
    let len = area.len().min(size_of::<XState>());
    state.as_mut_bytes()[..len].copy_from_slice(&area[..len]);
    state
}

fn write_state(state: &XState, area: &mut [u8]) {
    let len = area.len().min(size_of::<XState>());
    area[..len].copy_from_slice(&state.as_bytes()[..len]);
}

impl Registers {
    pub(crate) fn new(general: user_regs_struct, vectors: &[u8]) -> Self {
        let mut state = read_state(vectors);
        // It points into the code cache.
        state.fpstate.rip = 0;
        Self { general, fxsave: transmute!(state.fpstate), ymm_high: state.ymmh }
    }

    /// Puts the vector registers into an XSAVE area.
    pub(crate) fn store_vectors(&self, area: &mut [u8]) {
        let mut state = read_state(area);
        state.fpstate = transmute!(self.fxsave);
        state.xstate_hdr.xfeatures |= X87 | SSE;
        if area.len() >= size_of::<XState>() {
            state.ymmh = self.ymm_high;
            state.xstate_hdr.xfeatures |= AVX;
        }
        write_state(&state, area);
    }

    pub(crate) fn set_ymm(&mut self, number: usize, value: &[u8; 32]) {
        let [low, high]: [[u8; XMM_BYTES]; 2] = transmute!(*value);
        let mut state: FpState = transmute!(self.fxsave);
        state.xmm_space[number] = low;
        self.fxsave = transmute!(state);
        let highs: &mut [[u8; XMM_BYTES]; 16] = transmute_mut!(&mut self.ymm_high);
        highs[number] = high;
    }
}

/// The bytes of a vector or mask register, from this machine's XSAVE area. What that lacks is zero.
pub(crate) fn vector_register(area: &[u8], register: Register) -> [u8; 64] {
    // Fills `into` from an array of registers of its size, which starts at `array`.
    let read = |into: &mut [u8], array: Option<usize>, place: usize| {
        if let Some(bytes) = array.and_then(|start| area.get(start + place * into.len()..)?.get(..into.len()))
        {
            into.copy_from_slice(bytes);
        }
    };
    let number = register.number();
    let wide = wide_offsets();
    let mut bytes = [0; 64];
    if register.is_k() {
        read(&mut bytes[..8], wide.masks, number);
    } else if number < 16 {
        read(&mut bytes[..16], Some(offset_of!(XState, fpstate.xmm_space)), number);
        read(&mut bytes[16..32], Some(offset_of!(XState, ymmh)), number);
        read(&mut bytes[32..], wide.zmm_high, number);
    } else {
        read(&mut bytes, wide.zmm_from_16, number - 16);
    }
    bytes
}

/// A recorded XSAVE area, as this machine's kernel takes it. AVX-512 state is kept only if `wide`.
pub(crate) fn fit_vectors(recorded: &[u8], len: usize, wide: bool) -> Vec<u8> {
    let kept = if wide { len } else { size_of::<XState>() };
    let mut area = recorded[..recorded.len().min(kept)].to_vec();
    area.resize(len.max(offset_of!(XState, ymmh)), 0);
    let mut state = read_state(&area);
    let in_use = state.xstate_hdr.xfeatures & if wide { COMPONENTS_WIDE } else { COMPONENTS_PORTABLE };
    state.xstate_hdr.zero();
    state.xstate_hdr.xfeatures = in_use;
    write_state(&state, &mut area);
    area
}

/// The 64-bit register of which `register` is a part.
pub(crate) fn general_register(of: &mut user_regs_struct, register: Register) -> Option<&mut u64> {
    Some(match register.full_register() {
        Register::RAX => &mut of.rax,
        Register::RCX => &mut of.rcx,
        Register::RDX => &mut of.rdx,
        Register::RBX => &mut of.rbx,
        Register::RSP => &mut of.rsp,
        Register::RBP => &mut of.rbp,
        Register::RSI => &mut of.rsi,
        Register::RDI => &mut of.rdi,
        Register::R8 => &mut of.r8,
        Register::R9 => &mut of.r9,
        Register::R10 => &mut of.r10,
        Register::R11 => &mut of.r11,
        Register::R12 => &mut of.r12,
        Register::R13 => &mut of.r13,
        Register::R14 => &mut of.r14,
        Register::R15 => &mut of.r15,
        _ => return None,
    })
}

/// The six arguments of a syscall.
pub(crate) fn arguments(registers: &user_regs_struct) -> [u64; 6] {
    [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9]
}

/// The registers as the `syscall` instruction itself leaves them. An event holds only what else has changed.
pub(crate) fn after_syscall(before: &user_regs_struct) -> user_regs_struct {
    let next = before.rip.wrapping_add(SYSCALL_BYTES);
    user_regs_struct { rip: next, rcx: next, r11: before.eflags, ..*before }
}

pub(crate) const DIGEST_ROTATION: u32 = 29;
pub(crate) const DIGEST_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// A hash of the sixteen general registers, by which replay notices that it has diverged. It leaves out the flags,
/// some of which are undefined. It is part of the trace format.
pub(crate) fn digest(of: &user_regs_struct) -> u32 {
    let words = [
        of.rax, of.rcx, of.rdx, of.rbx, of.rsp, of.rbp, of.rsi, of.rdi, of.r8, of.r9, of.r10, of.r11, of.r12,
        of.r13, of.r14, of.r15,
    ];
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(DIGEST_ROTATION) ^ word).wrapping_mul(DIGEST_MULTIPLIER);
    (mix(words.into_iter().fold(0, mix), 0) >> 32) as u32
}
