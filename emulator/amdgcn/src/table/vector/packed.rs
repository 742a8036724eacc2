//! The table's rows for the vector instructions that add to their destination, choose halves of their operands, or
//! work on several elements at once.

use super::{half, halves, normal, vector_rows};
use crate::table::arithmetic::{div_fixup, dot, max, median, middle, min};
use crate::table::kernel::{H, Pair, Raw, to_half};
use crate::table::{Form, SATURATING, Table};

#[inline(always)]
fn dot2(a: Pair, b: Pair, c: f32) -> f32 {
    let product = |at: usize| f64::from(a.0[at]) * f64::from(b.0[at]);
    (product(0) + product(1) + f64::from(c)) as f32
}

pub(super) fn rows(table: &mut Table) {
    use Form::*;
    vector_rows! { table, Accumulate =>
        0x104 v_fmac_f64 |a: f64, b: f64, c: f64| a.mul_add(b, c);
        0x123 v_mac_f16 |a: H, b: H, c: H| H(half(a.0 * b.0) + c.0);
        0x137 v_dot2c_f32_f16 |a: Pair, b: Pair, c: f32| dot2(a, b, c);
        0x138 v_dot2c_i32_i16 |a: u32, b: u32, c: i32| c.wrapping_add(dot(a, b, 16, true) as i32);
        0x139 v_dot4c_i32_i8 |a: u32, b: u32, c: i32| c.wrapping_add(dot(a, b, 8, true) as i32);
        0x13a v_dot8c_i32_i4 |a: u32, b: u32, c: i32| c.wrapping_add(dot(a, b, 4, true) as i32);
        0x13b v_fmac_f32 |a: f32, b: f32, c: f32| a.mul_add(b, c);
    }
    vector_rows! { table, Literal(1) => 0x124 v_madmk_f16 |a: H, b: H, c: H| H(half(a.0 * b.0) + c.0); }
    vector_rows! { table, Literal(2) => 0x125 v_madak_f16 |a: H, b: H, c: H| H(half(a.0 * b.0) + c.0); }
    vector_rows! { table, PackedAccumulate => 0x13c v_pk_fmac_f16 |a: H, b: H, c: H| H(a.0 * b.0 + c.0); }
    vector_rows! { table, Halves =>
        0x1f1 v_mad_u32_u16 |a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c);
        0x1f2 v_mad_i32_i16 |a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c);
        0x1f4 v_min3_f16 |a: H, b: H, c: H| H(min(min(a.0, b.0), c.0));
        0x1f5 v_min3_i16 |a: i16, b: i16, c: i16| a.min(b).min(c);
        0x1f6 v_min3_u16 |a: u16, b: u16, c: u16| a.min(b).min(c);
        0x1f7 v_max3_f16 |a: H, b: H, c: H| H(max(max(a.0, b.0), c.0));
        0x1f8 v_max3_i16 |a: i16, b: i16, c: i16| a.max(b).max(c);
        0x1f9 v_max3_u16 |a: u16, b: u16, c: u16| a.max(b).max(c);
        0x1fa v_med3_f16 |a: H, b: H, c: H| H(median(a.0, b.0, c.0));
        0x1fb v_med3_i16 |a: i16, b: i16, c: i16| middle(a, b, c);
        0x1fc v_med3_u16 |a: u16, b: u16, c: u16| middle(a, b, c);
        0x203 v_mad_f16 |a: H, b: H, c: H| H(half(a.0 * b.0) + c.0);
        0x204 v_mad_u16 |a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c);
        0x205 v_mad_i16 |a: i16, b: i16, c: i16| a.wrapping_mul(b).wrapping_add(c);
        0x206 v_fma_f16 |a: H, b: H, c: H| H(a.0 * b.0 + c.0);
        0x207 v_div_fixup_f16 |a: Raw<H>, b: H, c: H| H(div_fixup(a.0.0, b.0, c.0));
        0x299 v_cvt_pknorm_i16_f16 |a: H, b: H| halves(normal(a.0, true), normal(b.0, true));
        0x29a v_cvt_pknorm_u16_f16 |a: H, b: H| halves(normal(a.0, false), normal(b.0, false));
        0x29e v_add_i16 |a: i16, b: i16| a.wrapping_add(b), i16::saturating_add;
        0x29f v_sub_i16 |a: i16, b: i16| a.wrapping_sub(b), i16::saturating_sub;
        0x2a0 v_pack_b32_f16 |a: H, b: H| halves(to_half(a.0).into(), to_half(b.0).into());
    }
    vector_rows! { table, Packed =>
        0x380 v_pk_mad_i16 |a: i16, b: i16, c: i16| a.wrapping_mul(b).wrapping_add(c);
        0x381 v_pk_mul_lo_u16 |a: u16, b: u16| a.wrapping_mul(b);
        0x382 v_pk_add_i16 |a: i16, b: i16| a.wrapping_add(b), i16::saturating_add;
        0x383 v_pk_sub_i16 |a: i16, b: i16| a.wrapping_sub(b), i16::saturating_sub;
        0x384 v_pk_lshlrev_b16 |a: u16, b: u16| b << (a % 16);
        0x385 v_pk_lshrrev_b16 |a: u16, b: u16| b >> (a % 16);
        0x386 v_pk_ashrrev_i16 |a: u16, b: i16| b >> (a % 16);
        0x387 v_pk_max_i16 |a: i16, b: i16| a.max(b);
        0x388 v_pk_min_i16 |a: i16, b: i16| a.min(b);
        0x389 v_pk_mad_u16 |a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c);
        0x38a v_pk_add_u16 |a: u16, b: u16| a.wrapping_add(b), u16::saturating_add;
        0x38b v_pk_sub_u16 |a: u16, b: u16| a.wrapping_sub(b), u16::saturating_sub;
        0x38c v_pk_max_u16 |a: u16, b: u16| a.max(b);
        0x38d v_pk_min_u16 |a: u16, b: u16| a.min(b);
        0x38e v_pk_fma_f16 |a: H, b: H, c: H| H(a.0 * b.0 + c.0);
        0x38f v_pk_add_f16 |a: H, b: H| H(a.0 + b.0);
        0x390 v_pk_mul_f16 |a: H, b: H| H(a.0 * b.0);
        0x391 v_pk_min_f16 |a: H, b: H| H(min(a.0, b.0));
        0x392 v_pk_max_f16 |a: H, b: H| H(max(a.0, b.0));
        0x3b0 v_pk_fma_f32 |a: f32, b: f32, c: f32| a.mul_add(b, c);
        0x3b1 v_pk_mul_f32 |a: f32, b: f32| a * b;
        0x3b2 v_pk_add_f32 |a: f32, b: f32| a + b;
    }
    vector_rows! { table, PackedMove => 0x3b3 v_pk_mov_b32 |a: u32, b: u32| u64::from(b) << 32 | u64::from(a); }
    vector_rows! { table, Mixed(None) => 0x3a0 v_fma_mix_f32 |a: f32, b: f32, c: f32| a.mul_add(b, c); }
    vector_rows! { table, Mixed(Some(0)) => 0x3a1 v_fma_mixlo_f16 |a: f32, b: f32, c: f32| H(a.mul_add(b, c).into()); }
    vector_rows! { table, Mixed(Some(1)) => 0x3a2 v_fma_mixhi_f16 |a: f32, b: f32, c: f32| H(a.mul_add(b, c).into()); }
    vector_rows! { table, Dot => 0x3a3 v_dot2_f32_f16 |a: Pair, b: Pair, c: f32| dot2(a, b, c); }
    for (opcode, name, bits, signed) in [
        (0x3a6, "v_dot2_i32_i16", 16, true),
        (0x3a7, "v_dot2_u32_u16", 16, false),
        (0x3a8, "v_dot4_i32_i8", 8, true),
        (0x3a9, "v_dot4_u32_u8", 8, false),
        (0x3aa, "v_dot8_i32_i4", 4, true),
        (0x3ab, "v_dot8_u32_u4", 4, false),
    ] {
        let range = if signed { (i32::MIN.into(), i32::MAX.into()) } else { (0, u32::MAX.into()) };
        for (opcode, (least, most)) in [(opcode, (i64::MIN, i64::MAX)), (opcode + SATURATING, range)] {
            table.vector(opcode, name, Dot, move |a: u32, b: u32, c: u32| {
                (dot(a, b, bits, signed) + if signed { i64::from(c as i32) } else { c.into() })
                    .clamp(least, most) as u32
            });
        }
    }
}
