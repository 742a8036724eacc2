//! The vector instructions that RDNA has and CDNA lacks, or has with other operands.
//!
//! Comparisons begin at 0, VOP2 at 0x100, VOP1 at 0x180 and VOP3P at 0x380.

use half::bf16;

use crate::table::arithmetic::{class, elements, max, min};
use crate::table::kernel::{H, Pair, to_half};
use crate::table::vector::{halves, vector_rows};
use crate::table::{Action, Family, Form, Lane, SATURATING, Table};

/// A dot product says in `neg_lo` which factors are signed. Those two bits, times this, are added to its opcode.
pub const SIGNED: u32 = 0x800;
/// The row of `v_dot2acc_f32_bf16`, which exists only as half of a dual instruction.
const ONLY_DUAL: u32 = 0x4000;

/// The row for each opcode of a dual instruction's half.
#[rustfmt::skip]
pub const DUAL: [Option<u32>; 19] = [
    Some(0x12b), Some(0x12d), Some(0x12c), Some(0x108), Some(0x103), Some(0x104), Some(0x105), Some(0x107),
    Some(0x181), Some(0x101), Some(0x110), Some(0x10f), Some(0x102), Some(ONLY_DUAL), None, None,
    Some(0x125), Some(0x118), Some(0x11b),
];

/// A product with a zero is zero, whatever the other factor is.
#[inline(always)]
fn legacy_fma(a: f32, b: f32, c: f32) -> f32 {
    if a == 0.0 || b == 0.0 { c } else { a.mul_add(b, c) }
}

#[inline(always)]
fn brain(bits: u32) -> f64 {
    f32::from_bits(bits << 16).into()
}

#[inline(always)]
fn brain_dot(a: u32, b: u32, c: f64) -> f64 {
    brain(a) * brain(b) + brain(a >> 16) * brain(b >> 16) + c
}

fn half_dot(a: Pair, b: Pair, c: f64) -> f64 {
    f64::from(a.0[0]) * f64::from(b.0[0]) + f64::from(a.0[1]) * f64::from(b.0[1]) + c
}

fn to_brain(value: f64) -> u16 {
    const DEFAULT_NAN: u16 = 0xffc0;
    if value.is_nan() { DEFAULT_NAN } else { bf16::from_f64(value).to_bits() }
}

/// The rows of a dot product whose factors may each be signed or not. Its sum is signed.
fn mixed_dots(table: &mut Table, opcode: u32, name: &str, bits: u32) {
    for signs in 0..4 {
        let sum = move |a: u32, b: u32, c: i32| {
            let left = elements(a, 0, bits, signs & 1 != 0).map(|(element, _)| element);
            let right = elements(b, 0, bits, signs & 2 != 0).map(|(element, _)| element);
            left.zip(right).map(|(a, b)| a * b).sum::<i64>() + i64::from(c)
        };
        let opcode = opcode + SIGNED * signs;
        table.vector(opcode, name, Form::Dot, move |a: u32, b: u32, c: i32| sum(a, b, c) as i32);
        table.vector(opcode + SATURATING, name, Form::Dot, move |a: u32, b: u32, c: i32| {
            sum(a, b, c).clamp(i32::MIN.into(), i32::MAX.into()) as i32
        });
    }
}

pub(super) fn rows(table: &mut Table) {
    use Form::*;
    vector_rows! { table, Plain =>
        0x07d v_cmp_class_f16 |a: H, b: u16| class(to_half(a.0).into(), 16, 10) & u32::from(b) != 0;
        0x19c v_mov_b16 |a: u16| a;
        0x1e2 v_sat_pk_u8_i16 |a: i32| ((a << 16 >> 16).clamp(0, 255) | (a >> 16).clamp(0, 255) << 8) as u16;
        0x1e9 v_not_b16 |a: u16| !a;
        0x1ea v_cvt_i32_i16 |a: i16| i32::from(a);
        0x1eb v_cvt_u32_u16 |a: u16| u32::from(a);
        0x209 v_fma_dx9_zero_f32 |a: f32, b: f32, c: f32| legacy_fma(a, b, c);
        0x216 v_alignbit_b32 |a: u32, b: u32, c: u16| ((u64::from(a) << 32 | u64::from(b)) >> (c % 32)) as u32;
        0x217 v_alignbyte_b32 |a: u32, b: u32, c: u16| ((u64::from(a) << 32 | u64::from(b)) >> (c % 4 * 8)) as u32;
        0x240 v_xor3_b32 |a: u32, b: u32, c: u32| a ^ b ^ c;
        0x25d v_cndmask_b16 |a: u16, b: u16, c: bool| if c { b } else { a };
        0x25e v_maxmin_f32 |a: f32, b: f32, c: f32| min(max(a, b), c);
        0x25f v_minmax_f32 |a: f32, b: f32, c: f32| max(min(a, b), c);
        0x260 v_maxmin_f16 |a: H, b: H, c: H| H(min(max(a.0, b.0), c.0));
        0x261 v_minmax_f16 |a: H, b: H, c: H| H(max(min(a.0, b.0), c.0));
        0x262 v_maxmin_u32 |a: u32, b: u32, c: u32| a.max(b).min(c);
        0x263 v_minmax_u32 |a: u32, b: u32, c: u32| a.min(b).max(c);
        0x264 v_maxmin_i32 |a: i32, b: i32, c: i32| a.max(b).min(c);
        0x265 v_minmax_i32 |a: i32, b: i32, c: i32| a.min(b).max(c);
        0x266 v_dot2_f16_f16 |a: Pair, b: Pair, c: H| H(half_dot(a, b, c.0));
        0x267 v_dot2_bf16_bf16 |a: u32, b: u32, c: u16| to_brain(brain_dot(a, b, brain(c.into())));
        0x306 v_cvt_pk_i16_f32 |a: f32, b: f32| halves(a as i16 as u32, b as i16 as u32);
        0x307 v_cvt_pk_u16_f32 |a: f32, b: f32| halves((a as u16).into(), (b as u16).into());
        0x362 v_and_b16 |a: u16, b: u16| a & b;
        0x363 v_or_b16 |a: u16, b: u16| a | b;
        0x364 v_xor_b16 |a: u16, b: u16| a ^ b;
    }
    vector_rows! { table, Masking =>
        0x0fd v_cmpx_class_f16 |a: H, b: u16| class(to_half(a.0).into(), 16, 10) & u32::from(b) != 0;
    }
    vector_rows! { table, Accumulate =>
        0x106 v_fmac_dx9_zero_f32 |a: f32, b: f32, c: f32| legacy_fma(a, b, c);
        0x136 v_fmac_f16 |a: H, b: H, c: H| H(a.0 * b.0 + c.0);
    }
    vector_rows! { table, Literal(1) =>
        0x12c v_fmamk_f32 |a: f32, b: f32, c: f32| a.mul_add(b, c);
        0x137 v_fmamk_f16 |a: H, b: H, c: H| H(a.0 * b.0 + c.0);
    }
    vector_rows! { table, Literal(2) =>
        0x12d v_fmaak_f32 |a: f32, b: f32, c: f32| a.mul_add(b, c);
        0x138 v_fmaak_f16 |a: H, b: H, c: H| H(a.0 * b.0 + c.0);
    }
    let dot = |a: u32, b: u32, c: f32| brain_dot(a, b, c.into()) as f32;
    table.vector(0x39a, "v_dot2_f32_bf16", Dot, dot);
    table.vector(ONLY_DUAL, "v_dot2acc_f32_bf16", Accumulate, dot);
    mixed_dots(table, 0x396, "v_dot4_i32_iu8", 8);
    mixed_dots(table, 0x398, "v_dot8_i32_iu4", 4);

    for (opcode, name, lane) in [
        (0x1c2, "v_movreld_b32", Lane::Relative { reads: false, writes: true }),
        (0x1c3, "v_movrels_b32", Lane::Relative { reads: true, writes: false }),
        (0x1c4, "v_movrelsd_b32", Lane::Relative { reads: true, writes: true }),
        (0x1e6, "v_swap_b16", Lane::SwapHalves),
        (0x25b, "v_permlane16_b32", Lane::PermuteRow { crosses: false }),
        (0x25c, "v_permlanex16_b32", Lane::PermuteRow { crosses: true }),
    ] {
        table.add(Family::Vector, opcode, name, Action::Lane(lane));
    }
    crate::table::matrix::rdna_rows(table);
}
