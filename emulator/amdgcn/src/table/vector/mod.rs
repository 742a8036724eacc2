//! Vector instructions, by their opcodes in the VOP3 encoding.
//!
//! Comparisons begin at 0, VOP2 at 0x100, VOP1 at 0x140 and VOP3P at 0x380. An instruction that `clamp` makes
//! saturate has a second row, at its opcode plus [`SATURATING`].

mod comparisons;
mod packed;
mod plain;

use super::arithmetic::{from_byte, to_byte};
use super::kernel::{Lanewise, from_half, to_half};
use super::scalar::{Control, Shown};
use super::{Action, Family, Form, Lane, Table};

/// Adds rows of one form. Each is an opcode, a name, what it computes in a lane, and perhaps what it does with `clamp`.
macro_rules! vector_rows {
    ($table:ident, $form:expr => $($opcode:literal $name:ident $compute:expr $(, $saturating:expr)?;)*) => {$(
        $table.vector($opcode, stringify!($name), $form, #[inline(always)] $compute);
        $($table.vector($opcode + crate::table::SATURATING, stringify!($name), $form, $saturating);)?
    )*};
}
pub(super) use vector_rows;

#[inline(always)]
pub(super) fn halves(low: u32, high: u32) -> u32 {
    low & 0xffff | high << 16
}

/// Converts to a normalised integer of 16 bits.
fn normal(value: impl Into<f64>, signed: bool) -> u32 {
    let (least, scale) = if signed { (-1.0, 32767.0) } else { (0.0, 65535.0) };
    (value.into().clamp(least, 1.0) * scale).round_ties_even() as i32 as u32
}

/// Rounds to the precision of an `f16`.
fn half(value: f64) -> f64 {
    from_half(to_half(value).into()).into()
}

impl Table {
    pub(super) fn vector<Inputs>(
        &mut self,
        opcode: u32,
        name: &str,
        form: Form,
        compute: impl Lanewise<Inputs>,
    ) {
        self.add(Family::Vector, opcode, name, Action::Vector(form, compute.kernel()));
    }
}

pub(super) fn rows(table: &mut Table) {
    use Form::*;
    comparisons::rows(table);
    plain::rows(table);
    packed::rows(table);
    vector_rows! { table, Accumulators { from: true, to: true } => 0x192 v_accvgpr_mov_b32 |a: u32| a; }
    vector_rows! { table, Accumulators { from: true, to: false } => 0x3d8 v_accvgpr_read_b32 |a: u32| a; }
    vector_rows! { table, Accumulators { from: false, to: true } => 0x3d9 v_accvgpr_write_b32 |a: u32| a; }
    if table.is_gfx942() {
        vector_rows! { table, Literal(1) => 0x117 v_fmamk_f32 |a: f32, b: f32, c: f32| a.mul_add(b, c); }
        vector_rows! { table, Literal(2) => 0x118 v_fmaak_f32 |a: f32, b: f32, c: f32| a.mul_add(b, c); }
        vector_rows! { table, Plain =>
            0x178 v_mov_b64 |a: u64| a;
            0x194 v_cvt_f32_fp8 |a: u32| from_byte(a, 3);
            0x195 v_cvt_f32_bf8 |a: u32| from_byte(a, 2);
            0x196 v_cvt_pk_f32_fp8 |a: u32| u64::from(from_byte(a, 3).to_bits()) | u64::from(from_byte(a >> 8, 3).to_bits()) << 32;
            0x197 v_cvt_pk_f32_bf8 |a: u32| u64::from(from_byte(a, 2).to_bits()) | u64::from(from_byte(a >> 8, 2).to_bits()) << 32;
            0x208 v_lshl_add_u64 |a: u64, b: u32, c: u64| (a << (b % 8)).wrapping_add(c);
        }
        vector_rows! { table, Halves =>
            0x2a2 v_cvt_pk_fp8_f32 |a: f32, b: f32| (to_byte(a, 3) | to_byte(b, 3) << 8) as u16;
            0x2a3 v_cvt_pk_bf8_f32 |a: f32, b: f32| (to_byte(a, 2) | to_byte(b, 2) << 8) as u16;
        }
    } else {
        vector_rows! { table, Accumulate => 0x116 v_mac_f32 |a: f32, b: f32, c: f32| a * b + c; }
        vector_rows! { table, Literal(1) => 0x117 v_madmk_f32 |a: f32, b: f32, c: f32| a * b + c; }
        vector_rows! { table, Literal(2) => 0x118 v_madak_f32 |a: f32, b: f32, c: f32| a * b + c; }
        vector_rows! { table, Plain =>
            0x1c0 v_mad_legacy_f32 |a: f32, b: f32, c: f32| if a == 0.0 || b == 0.0 { c } else { a * b + c };
            0x1c1 v_mad_f32 |a: f32, b: f32, c: f32| a * b + c;
        }
    }
    for (opcode, name, action) in [
        (0x140, "v_nop", Action::Control(Control::Nothing(Shown::Nothing))),
        (0x142, "v_readfirstlane_b32", Action::Lane(Lane::ReadFirst)),
        (0x191, "v_swap_b32", Action::Lane(Lane::Swap)),
        (0x289, "v_readlane_b32", Action::Lane(Lane::Read)),
        (0x28a, "v_writelane_b32", Action::Lane(Lane::Write)),
        (0x28c, "v_mbcnt_lo_u32_b32", Action::Lane(Lane::CountBelow { high: false })),
        (0x28d, "v_mbcnt_hi_u32_b32", Action::Lane(Lane::CountBelow { high: true })),
    ] {
        table.add(Family::Vector, opcode, name, action);
    }
}
