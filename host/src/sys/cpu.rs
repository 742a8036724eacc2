//! Executes, in the supervisor, the instructions whose results are logged for the program, such as `rdtsc`.

use std::arch::x86_64::{_mm_cvtss_f32, _mm_rcp_ss, _mm_rsqrt_ss, _mm_set_ss, _rdtsc, _xgetbv};

pub fn time_stamp() -> u64 {
    // SAFETY: every x86-64 CPU has `rdtsc`.
    unsafe { _rdtsc() }
}

/// The XSAVE components that the kernel has turned on.
pub fn enabled_components() -> u64 {
    const X87_AND_SSE: u64 = 0b11;
    if !std::is_x86_feature_detected!("xsave") {
        return X87_AND_SSE;
    }
    // SAFETY: the check shows that `xgetbv` exists, and register 0 always does.
    unsafe { _xgetbv(0) }
}

pub fn random() -> u64 {
    let mut value = 0u64;
    // SAFETY: the kernel fills at most the eight bytes of `value`.
    unsafe { libc::getrandom((&raw mut value).cast(), 8, 0) };
    value
}

/// `rcpss`, on the bits of a float.
pub fn reciprocal(bits: u32) -> u32 {
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { _mm_cvtss_f32(_mm_rcp_ss(_mm_set_ss(f32::from_bits(bits)))) }.to_bits()
}

/// `rsqrtss`, on the bits of a float.
pub fn reciprocal_root(bits: u32) -> u32 {
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { _mm_cvtss_f32(_mm_rsqrt_ss(_mm_set_ss(f32::from_bits(bits)))) }.to_bits()
}
