//! The table's rows for the vector instructions that compute one value from whole operands.
//!
//! A row is an opcode, LLVM's name, and a closure that says what one lane computes.

use super::{half, halves, normal, vector_rows};
use crate::table::arithmetic::*;
use crate::table::kernel::{H, Raw};
use crate::table::{Form, Table};

/// The approximate instructions take and give zeros for subnormal numbers, in any mode.
#[inline(always)]
fn flushing(a: f32, function: impl Fn(f32) -> f32) -> f32 {
    let flush = |value: f32| if value.is_subnormal() { 0.0_f32.copysign(value) } else { value };
    flush(function(flush(a)))
}

#[inline(always)]
fn i24(value: i32) -> i64 {
    (value << 8 >> 8).into()
}

#[inline(always)]
fn u24(value: u32) -> u64 {
    (value & 0xff_ffff).into()
}

#[inline(always)]
fn carry(sum: u64) -> (u32, bool) {
    (sum as u32, sum >> 32 != 0)
}

/// `overflowing_add`, in a form that the compiler vectorises.
#[inline(always)]
fn wide_sum(a: u64, b: u64) -> (u64, bool) {
    let sum = a.wrapping_add(b);
    (sum, ((a & b | (a | b) & !sum) >> 32) as u32 >> 31 != 0)
}

#[inline(always)]
fn found(position: u32) -> u32 {
    if position == 32 { u32::MAX } else { position }
}

pub(super) fn rows(table: &mut Table) {
    vector_rows! { table, Form::Plain =>
        0x100 v_cndmask_b32 |a: f32, b: f32, c: bool| Raw(if c { b } else { a });
        0x101 v_add_f32 |a: f32, b: f32| a + b;
        0x102 v_sub_f32 |a: f32, b: f32| a - b;
        0x103 v_subrev_f32 |a: f32, b: f32| b - a;
        0x105 v_mul_f32 |a: f32, b: f32| a * b;
        0x106 v_mul_i32_i24 |a: i32, b: i32| (i24(a) * i24(b)) as u32;
        0x107 v_mul_hi_i32_i24 |a: i32, b: i32| ((i24(a) * i24(b)) >> 32) as u32;
        0x108 v_mul_u32_u24 |a: u32, b: u32| (u24(a) * u24(b)) as u32;
        0x109 v_mul_hi_u32_u24 |a: u32, b: u32| ((u24(a) * u24(b)) >> 32) as u32;
        0x10a v_min_f32 |a: f32, b: f32| min(a, b);
        0x10b v_max_f32 |a: f32, b: f32| max(a, b);
        0x10c v_min_i32 |a: i32, b: i32| a.min(b);
        0x10d v_max_i32 |a: i32, b: i32| a.max(b);
        0x10e v_min_u32 |a: u32, b: u32| a.min(b);
        0x10f v_max_u32 |a: u32, b: u32| a.max(b);
        0x110 v_lshrrev_b32 |a: u32, b: u32| b.wrapping_shr(a);
        0x111 v_ashrrev_i32 |a: u32, b: i32| b.wrapping_shr(a);
        0x112 v_lshlrev_b32 |a: u32, b: u32| b.wrapping_shl(a);
        0x113 v_and_b32 |a: u32, b: u32| a & b;
        0x114 v_or_b32 |a: u32, b: u32| a | b;
        0x115 v_xor_b32 |a: u32, b: u32| a ^ b;
        0x119 v_add_co_u32 |a: u32, b: u32| (a.wrapping_add(b), a > !b), |a: u32, b: u32| (a.saturating_add(b), a > !b);
        0x11a v_sub_co_u32 |a: u32, b: u32| (a.wrapping_sub(b), a < b), |a: u32, b: u32| (a.saturating_sub(b), a < b);
        0x11b v_subrev_co_u32 |a: u32, b: u32| (b.wrapping_sub(a), b < a), |a: u32, b: u32| (b.saturating_sub(a), b < a);
        0x11c v_addc_co_u32 |a: u32, b: u32, c: bool| (a.wrapping_add(b).wrapping_add(c.into()), (a > !b) | c & (a == !b));
        0x11d v_subb_co_u32 |a: u32, b: u32, c: bool| carry(u64::from(a).wrapping_sub(u64::from(b) + u64::from(c)));
        0x11e v_subbrev_co_u32 |a: u32, b: u32, c: bool| carry(u64::from(b).wrapping_sub(u64::from(a) + u64::from(c)));
        0x11f v_add_f16 |a: H, b: H| H(a.0 + b.0);
        0x120 v_sub_f16 |a: H, b: H| H(a.0 - b.0);
        0x121 v_subrev_f16 |a: H, b: H| H(b.0 - a.0);
        0x122 v_mul_f16 |a: H, b: H| H(a.0 * b.0);
        0x126 v_add_u16 |a: u16, b: u16| a.wrapping_add(b), u16::saturating_add;
        0x127 v_sub_u16 |a: u16, b: u16| a.wrapping_sub(b), u16::saturating_sub;
        0x128 v_subrev_u16 |a: u16, b: u16| b.wrapping_sub(a), |a: u16, b: u16| b.saturating_sub(a);
        0x129 v_mul_lo_u16 |a: u16, b: u16| a.wrapping_mul(b);
        0x12a v_lshlrev_b16 |a: u16, b: u16| b << (a % 16);
        0x12b v_lshrrev_b16 |a: u16, b: u16| b >> (a % 16);
        0x12c v_ashrrev_i16 |a: u16, b: i16| b >> (a % 16);
        0x12d v_max_f16 |a: H, b: H| H(max(a.0, b.0));
        0x12e v_min_f16 |a: H, b: H| H(min(a.0, b.0));
        0x12f v_max_u16 |a: u16, b: u16| a.max(b);
        0x130 v_max_i16 |a: i16, b: i16| a.max(b);
        0x131 v_min_u16 |a: u16, b: u16| a.min(b);
        0x132 v_min_i16 |a: i16, b: i16| a.min(b);
        0x133 v_ldexp_f16 |a: H, b: i16| H(libm::scalbn(a.0, b.into()));
        0x134 v_add_u32 |a: u32, b: u32| a.wrapping_add(b), u32::saturating_add;
        0x135 v_sub_u32 |a: u32, b: u32| a.wrapping_sub(b), u32::saturating_sub;
        0x136 v_subrev_u32 |a: u32, b: u32| b.wrapping_sub(a), |a: u32, b: u32| b.saturating_sub(a);
        0x13d v_xnor_b32 |a: u32, b: u32| !(a ^ b);

        0x141 v_mov_b32 |a: u32| a;
        0x143 v_cvt_i32_f64 |a: f64| a as i32;
        0x144 v_cvt_f64_i32 |a: i32| f64::from(a);
        0x145 v_cvt_f32_i32 |a: i32| a as f32;
        0x146 v_cvt_f32_u32 |a: u32| a as f32;
        0x147 v_cvt_u32_f32 |a: f32| a as u32;
        0x148 v_cvt_i32_f32 |a: f32| a as i32;
        0x14a v_cvt_f16_f32 |a: f32| H(a.into());
        0x14b v_cvt_f32_f16 |a: H| a.0 as f32;
        0x14c v_cvt_rpi_i32_f32 |a: f32| (a + 0.5).floor() as i32;
        0x14d v_cvt_flr_i32_f32 |a: f32| a.floor() as i32;
        0x14e v_cvt_off_f32_i4 |a: i32| (a << 28 >> 28) as f32 / 16.0;
        0x14f v_cvt_f32_f64 |a: f64| a as f32;
        0x150 v_cvt_f64_f32 |a: f32| f64::from(a);
        0x151 v_cvt_f32_ubyte0 |a: u32| f32::from(a as u8);
        0x152 v_cvt_f32_ubyte1 |a: u32| f32::from((a >> 8) as u8);
        0x153 v_cvt_f32_ubyte2 |a: u32| f32::from((a >> 16) as u8);
        0x154 v_cvt_f32_ubyte3 |a: u32| f32::from((a >> 24) as u8);
        0x155 v_cvt_u32_f64 |a: f64| a as u32;
        0x156 v_cvt_f64_u32 |a: u32| f64::from(a);
        0x157 v_trunc_f64 |a: f64| a.trunc();
        0x158 v_ceil_f64 |a: f64| a.ceil();
        0x159 v_rndne_f64 |a: f64| a.round_ties_even();
        0x15a v_floor_f64 |a: f64| a.floor();
        0x15b v_fract_f32 |a: f32| fract(a.into(), 1_f32.next_down().into()) as f32;
        0x15c v_trunc_f32 |a: f32| a.trunc();
        0x15d v_ceil_f32 |a: f32| a.ceil();
        0x15e v_rndne_f32 |a: f32| a.round_ties_even();
        0x15f v_floor_f32 |a: f32| a.floor();
        0x160 v_exp_f32 |a: f32| flushing(a, libm::exp2f);
        0x161 v_log_f32 |a: f32| flushing(a, libm::log2f);
        0x162 v_rcp_f32 |a: f32| flushing(a, f32::recip);
        0x163 v_rcp_iflag_f32 |a: f32| flushing(a, f32::recip);
        0x164 v_rsq_f32 |a: f32| flushing(a, |a| (1.0 / f64::from(a).sqrt()) as f32);
        0x165 v_rcp_f64 |a: f64| 1.0 / a;
        0x166 v_rsq_f64 |a: f64| 1.0 / a.sqrt();
        0x167 v_sqrt_f32 |a: f32| flushing(a, f32::sqrt);
        0x168 v_sqrt_f64 |a: f64| a.sqrt();
        0x169 v_sin_f32 |a: f32| sine(a.into(), 0.0) as f32;
        0x16a v_cos_f32 |a: f32| sine(a.into(), 1.0) as f32;
        0x16b v_not_b32 |a: u32| !a;
        0x16c v_bfrev_b32 |a: u32| a.reverse_bits();
        0x16d v_ffbh_u32 |a: u32| found(a.leading_zeros());
        0x16e v_ffbl_b32 |a: u32| found(a.trailing_zeros());
        0x16f v_ffbh_i32 |a: u32| found(a.leading_zeros().max(a.leading_ones()));
        0x170 v_frexp_exp_i32_f64 |a: f64| frexp(a).1;
        0x171 v_frexp_mant_f64 |a: f64| frexp(a).0;
        0x172 v_fract_f64 |a: f64| fract(a, 1_f64.next_down());
        0x173 v_frexp_exp_i32_f32 |a: f32| frexp(a.into()).1;
        0x174 v_frexp_mant_f32 |a: f32| frexp(a.into()).0 as f32;
        0x179 v_cvt_f16_u16 |a: u16| H(a.into());
        0x17a v_cvt_f16_i16 |a: i16| H(a.into());
        0x17b v_cvt_u16_f16 |a: H| a.0 as u16;
        0x17c v_cvt_i16_f16 |a: H| a.0 as i16;
        0x17d v_rcp_f16 |a: H| H(1.0 / a.0);
        0x17e v_sqrt_f16 |a: H| H(a.0.sqrt());
        0x17f v_rsq_f16 |a: H| H(1.0 / a.0.sqrt());
        0x180 v_log_f16 |a: H| H(libm::log2(a.0));
        0x181 v_exp_f16 |a: H| H(libm::exp2(a.0));
        0x182 v_frexp_mant_f16 |a: H| H(frexp(a.0).0);
        0x183 v_frexp_exp_i16_f16 |a: H| frexp(a.0).1 as i16;
        0x184 v_floor_f16 |a: H| H(a.0.floor());
        0x185 v_ceil_f16 |a: H| H(a.0.ceil());
        0x186 v_trunc_f16 |a: H| H(a.0.trunc());
        0x187 v_rndne_f16 |a: H| H(a.0.round_ties_even());
        0x188 v_fract_f16 |a: H| H(fract(a.0, 2047.0 / 2048.0));
        0x189 v_sin_f16 |a: H| H(sine(a.0, 0.0));
        0x18a v_cos_f16 |a: H| H(sine(a.0, 1.0));
        0x18d v_cvt_norm_i16_f16 |a: H| normal(a.0, true) as u16;
        0x18e v_cvt_norm_u16_f16 |a: H| normal(a.0, false) as u16;
        0x18f v_sat_pk_u8_i16 |a: i32| (a << 16 >> 16).clamp(0, 255) | (a >> 16).clamp(0, 255) << 8;

        0x1c2 v_mad_i32_i24 |a: i32, b: i32, c: i32| ((i24(a) * i24(b)) as i32).wrapping_add(c);
        0x1c3 v_mad_u32_u24 |a: u32, b: u32, c: u32| ((u24(a) * u24(b)) as u32).wrapping_add(c);
        0x1c4 v_cubeid_f32 |a: f32, b: f32, c: f32| on_cube(a, b, c)[0];
        0x1c5 v_cubesc_f32 |a: f32, b: f32, c: f32| on_cube(a, b, c)[1];
        0x1c6 v_cubetc_f32 |a: f32, b: f32, c: f32| on_cube(a, b, c)[2];
        0x1c7 v_cubema_f32 |a: f32, b: f32, c: f32| on_cube(a, b, c)[3];
        0x1c8 v_bfe_u32 |a: u32, b: u32, c: u32| a.wrapping_shr(b) & (1_u32.wrapping_shl(c) - 1);
        0x1c9 v_bfe_i32 |a: i32, b: u32, c: u32| if c & 31 == 0 { 0 } else { a.wrapping_shr(b) << (32 - c % 32) >> (32 - c % 32) };
        0x1ca v_bfi_b32 |a: u32, b: u32, c: u32| a & b | !a & c;
        0x1cb v_fma_f32 |a: f32, b: f32, c: f32| a.mul_add(b, c);
        0x1cc v_fma_f64 |a: f64, b: f64, c: f64| a.mul_add(b, c);
        0x1cd v_lerp_u8 |a: u32, b: u32, c: u32| (a & b) + ((a ^ b) >> 1 & 0x7f7f_7f7f) + ((a ^ b) & c & 0x0101_0101);
        0x1ce v_alignbit_b32 |a: u32, b: u32, c: u32| ((u64::from(a) << 32 | u64::from(b)) >> (c % 32)) as u32;
        0x1cf v_alignbyte_b32 |a: u32, b: u32, c: u32| ((u64::from(a) << 32 | u64::from(b)) >> (c % 4 * 8)) as u32;
        0x1d0 v_min3_f32 |a: f32, b: f32, c: f32| min(min(a, b), c);
        0x1d1 v_min3_i32 |a: i32, b: i32, c: i32| a.min(b).min(c);
        0x1d2 v_min3_u32 |a: u32, b: u32, c: u32| a.min(b).min(c);
        0x1d3 v_max3_f32 |a: f32, b: f32, c: f32| max(max(a, b), c);
        0x1d4 v_max3_i32 |a: i32, b: i32, c: i32| a.max(b).max(c);
        0x1d5 v_max3_u32 |a: u32, b: u32, c: u32| a.max(b).max(c);
        0x1d6 v_med3_f32 |a: f32, b: f32, c: f32| median(a, b, c);
        0x1d7 v_med3_i32 |a: i32, b: i32, c: i32| middle(a, b, c);
        0x1d8 v_med3_u32 |a: u32, b: u32, c: u32| middle(a, b, c);
        0x1d9 v_sad_u8 |a: u32, b: u32, c: u32| distance(a, b, 8).wrapping_add(c);
        0x1da v_sad_hi_u8 |a: u32, b: u32, c: u32| (distance(a, b, 8) << 16).wrapping_add(c);
        0x1db v_sad_u16 |a: u32, b: u32, c: u32| distance(a, b, 16).wrapping_add(c);
        0x1dc v_sad_u32 |a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c);
        0x1dd v_cvt_pk_u8_f32 |a: f32, b: u32, c: u32| c & !(0xff << (b % 4 * 8)) | u32::from(a.round_ties_even() as u8) << (b % 4 * 8);
        0x1de v_div_fixup_f32 |a: Raw<f32>, b: f32, c: f32| div_fixup(a.0, b, c);
        0x1df v_div_fixup_f64 |a: Raw<f64>, b: f64, c: f64| div_fixup(a.0, b, c);
        0x1e0 v_div_scale_f32 |a: f32, b: f32, c: f32| div_scale(a, b, c);
        0x1e1 v_div_scale_f64 |a: f64, b: f64, c: f64| div_scale(a, b, c);
        0x1e2 v_div_fmas_f32 |a: f32, b: f32, c: f32, vcc: bool| div_fmas(a, b, c, vcc);
        0x1e3 v_div_fmas_f64 |a: f64, b: f64, c: f64, vcc: bool| div_fmas(a, b, c, vcc);
        0x1e4 v_msad_u8 |a: u32, b: u32, c: u32| masked_distance(a, b).wrapping_add(c);
        0x1e5 v_qsad_pk_u16_u8 |a: u64, b: u32, c: u64| sliding(a, c, |window| distance(window, b, 8));
        0x1e6 v_mqsad_pk_u16_u8 |a: u64, b: u32, c: u64| sliding(a, c, |window| masked_distance(window, b));
        0x1e8 v_mad_u64_u32 |a: u32, b: u32, c: u64| wide_sum(u64::from(a) * u64::from(b), c);
        0x1e9 v_mad_i64_i32 |a: i32, b: i32, c: i64| { let (sum, over) = (i64::from(a) * i64::from(b)).overflowing_add(c); (sum, over != (sum < 0)) };
        0x1ea v_mad_legacy_f16 |a: H, b: H, c: H| H(half(a.0 * b.0) + c.0);
        0x1eb v_mad_legacy_u16 |a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c);
        0x1ec v_mad_legacy_i16 |a: i16, b: i16, c: i16| a.wrapping_mul(b).wrapping_add(c);
        0x1ed v_perm_b32 |a: u32, b: u32, c: u32| permute(a, b, c);
        0x1ee v_fma_legacy_f16 |a: H, b: H, c: H| H(a.0 * b.0 + c.0);
        0x1ef v_div_fixup_legacy_f16 |a: Raw<H>, b: H, c: H| H(div_fixup(a.0.0, b.0, c.0));
        0x1f3 v_xad_u32 |a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c);
        0x1fd v_lshl_add_u32 |a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c);
        0x1fe v_add_lshl_u32 |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c);
        0x1ff v_add3_u32 |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c);
        0x200 v_lshl_or_b32 |a: u32, b: u32, c: u32| a.wrapping_shl(b) | c;
        0x201 v_and_or_b32 |a: u32, b: u32, c: u32| a & b | c;
        0x202 v_or3_b32 |a: u32, b: u32, c: u32| a | b | c;
        0x280 v_add_f64 |a: f64, b: f64| a + b;
        0x281 v_mul_f64 |a: f64, b: f64| a * b;
        0x282 v_min_f64 |a: f64, b: f64| min(a, b);
        0x283 v_max_f64 |a: f64, b: f64| max(a, b);
        0x284 v_ldexp_f64 |a: f64, b: i32| libm::scalbn(a, b);
        0x285 v_mul_lo_u32 |a: u32, b: u32| a.wrapping_mul(b);
        0x286 v_mul_hi_u32 |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32;
        0x287 v_mul_hi_i32 |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32;
        0x288 v_ldexp_f32 |a: f32, b: i32| f64::from(a).scaled(b.clamp(-400, 400)) as f32;
        0x28b v_bcnt_u32_b32 |a: u32, b: u32| a.count_ones().wrapping_add(b);
        0x28f v_lshlrev_b64 |a: u32, b: u64| b.wrapping_shl(a);
        0x290 v_lshrrev_b64 |a: u32, b: u64| b.wrapping_shr(a);
        0x291 v_ashrrev_i64 |a: u32, b: i64| b.wrapping_shr(a);
        0x292 v_trig_preop_f64 |a: f64, b: u32| trig_preop(a, b);
        0x293 v_bfm_b32 |a: u32, b: u32| (1_u32.wrapping_shl(a) - 1).wrapping_shl(b);
        0x294 v_cvt_pknorm_i16_f32 |a: f32, b: f32| halves(normal(a, true), normal(b, true));
        0x295 v_cvt_pknorm_u16_f32 |a: f32, b: f32| halves(normal(a, false), normal(b, false));
        0x296 v_cvt_pkrtz_f16_f32 |a: f32, b: f32| halves(half_toward_zero(a), half_toward_zero(b));
        0x297 v_cvt_pk_u16_u32 |a: u32, b: u32| halves(a.min(0xffff), b.min(0xffff));
        0x298 v_cvt_pk_i16_i32 |a: i32, b: i32| halves(a.clamp(-0x8000, 0x7fff) as u32, b.clamp(-0x8000, 0x7fff) as u32);
        0x29c v_add_i32 |a: i32, b: i32| a.wrapping_add(b), i32::saturating_add;
        0x29d v_sub_i32 |a: i32, b: i32| a.wrapping_sub(b), i32::saturating_sub;
        0x2a1 v_mul_legacy_f32 |a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b };
    }
}
