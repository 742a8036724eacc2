//! The table's rows for scalar instructions, and for those that control a wave.

use super::Family::{Smem, Sop1, Sop2, Sopc, Sopk, Sopp};
use super::{Action, Table};

/// What a scalar instruction reads: its sources, its destination's old value, `exec` and `scc`.
#[derive(Clone, Copy, Default)]
pub struct In {
    pub a: u64,
    pub b: u64,
    pub d: u64,
    pub exec: u64,
    pub scc: bool,
}

/// What it writes: its destination, and `scc` and `exec` if they change.
pub struct Out {
    pub value: u64,
    pub scc: Option<bool>,
    pub exec: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Scalar {
    /// The words of the destination and of the two sources.
    pub words: [u8; 3],
    pub compute: fn(In) -> Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Always,
    Scc(bool),
    /// Whether any bit is set.
    Vcc(bool),
    Exec(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// It has no effect here.
    Nothing(Shown),
    /// No wave of a working kernel reaches it.
    Refused(Shown),
    Wait,
    End,
    Branch(Condition),
    Barrier,
    Sleep,
    Message,
    /// A message with an answer of so many words.
    Question {
        words: u8,
    },
    /// Sets four bits of `mode`.
    SetMode {
        lowest_bit: u32,
    },
    Trap,
    GetPc,
    SetPc,
    SwapPc,
    GetRegister,
    SetRegister {
        literal: bool,
    },
    Clock,
    /// Reads or writes so many scalar registers, at a distance of `m0`.
    Relative {
        words: u8,
        writes: bool,
    },
    IndexOn,
    IndexOff,
}

/// How the disassembler shows a constant that means nothing here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    Nothing,
    Number,
    Hex,
    /// In hexadecimal, after a register.
    Counter,
    Delays,
    Dependencies,
}

/// A result that leaves `scc` alone.
pub(super) fn plain(value: impl Into<u64>) -> Out {
    Out { value: value.into(), scc: None, exec: None }
}

/// A result that sets `scc` if it is not zero.
fn tested(value: impl Into<u64>) -> Out {
    let value = value.into();
    Out { value, scc: Some(value != 0), exec: None }
}

fn flagged((value, flag): (u32, bool)) -> Out {
    Out { value: value.into(), scc: Some(flag), exec: None }
}

fn signed((value, flag): (i32, bool)) -> Out {
    flagged((value as u32, flag))
}

fn carried(value: u64) -> Out {
    flagged((value as u32, value >> 32 != 0))
}

fn test(holds: bool) -> Out {
    flagged((0, holds))
}

/// A new `exec`, with `saved` for the destination. `scc` says whether any lane is left.
pub(super) fn masked(saved: u64, exec: u64) -> Out {
    Out { value: saved, scc: Some(exec != 0), exec: Some(exec) }
}

/// Extracts a bit field from a value of `bits` bits. `place` has its offset in the low bits, and its width from bit 16.
fn field(value: i128, place: u64, bits: u64, extend: bool) -> Out {
    let unused = 127 - (place >> 16 & 0x7f).min(64);
    let top = (value >> (place % bits)) << unused << 1;
    let field = if extend { (top >> unused >> 1) as u64 } else { (top as u128 >> unused >> 1) as u64 };
    tested(field & u64::MAX >> (64 - bits))
}

/// A bit's position, or -1 if there is none.
fn found(position: u32, bits: u32) -> Out {
    plain(if position >= bits { u32::MAX } else { position })
}

fn whole_quads(mask: u64) -> u64 {
    ((mask | mask >> 1 | mask >> 2 | mask >> 3) & 0x1111_1111_1111_1111) * 15
}

pub(super) fn rows(table: &mut Table) {
    // Each row sees 32-bit sources as `a` and `b`, or signed as `i` and `j`, and everything in `s`.
    macro_rules! rows {
        (|$s:ident, $a:ident, $b:ident, $i:ident, $j:ident| $($family:ident $opcode:literal $name:ident $words:tt $body:expr;)*) => {$(
            #[allow(unused_variables)]
            let compute = |$s: In| {
                let $a = $s.a as u32;
                let $b = $s.b as u32;
                let $i = $s.a as i32;
                let $j = $s.b as i32;
                $body
            };
            table.add($family, $opcode, stringify!($name), Action::Scalar(Scalar { words: $words, compute }));
        )*};
    }
    rows! { |s, a, b, i, j|
        Sop2 0x00 s_add_u32 [1, 1, 1] carried(s.a + s.b);
        Sop2 0x01 s_sub_u32 [1, 1, 1] flagged(a.overflowing_sub(b));
        Sop2 0x02 s_add_i32 [1, 1, 1] signed(i.overflowing_add(j));
        Sop2 0x03 s_sub_i32 [1, 1, 1] signed(i.overflowing_sub(j));
        Sop2 0x04 s_addc_u32 [1, 1, 1] carried(s.a + s.b + u64::from(s.scc));
        Sop2 0x05 s_subb_u32 [1, 1, 1] carried(s.a.wrapping_sub(s.b + u64::from(s.scc)));
        Sop2 0x06 s_min_i32 [1, 1, 1] signed((i.min(j), i < j));
        Sop2 0x07 s_min_u32 [1, 1, 1] flagged((a.min(b), a < b));
        Sop2 0x08 s_max_i32 [1, 1, 1] signed((i.max(j), i > j));
        Sop2 0x09 s_max_u32 [1, 1, 1] flagged((a.max(b), a > b));
        Sop2 0x0a s_cselect_b32 [1, 1, 1] plain(if s.scc { a } else { b });
        Sop2 0x0b s_cselect_b64 [2, 2, 2] plain(if s.scc { s.a } else { s.b });
        Sop2 0x0c s_and_b32 [1, 1, 1] tested(a & b);
        Sop2 0x0d s_and_b64 [2, 2, 2] tested(s.a & s.b);
        Sop2 0x0e s_or_b32 [1, 1, 1] tested(a | b);
        Sop2 0x0f s_or_b64 [2, 2, 2] tested(s.a | s.b);
        Sop2 0x10 s_xor_b32 [1, 1, 1] tested(a ^ b);
        Sop2 0x11 s_xor_b64 [2, 2, 2] tested(s.a ^ s.b);
        Sop2 0x12 s_andn2_b32 [1, 1, 1] tested(a & !b);
        Sop2 0x13 s_andn2_b64 [2, 2, 2] tested(s.a & !s.b);
        Sop2 0x14 s_orn2_b32 [1, 1, 1] tested(a | !b);
        Sop2 0x15 s_orn2_b64 [2, 2, 2] tested(s.a | !s.b);
        Sop2 0x16 s_nand_b32 [1, 1, 1] tested(!(a & b));
        Sop2 0x17 s_nand_b64 [2, 2, 2] tested(!(s.a & s.b));
        Sop2 0x18 s_nor_b32 [1, 1, 1] tested(!(a | b));
        Sop2 0x19 s_nor_b64 [2, 2, 2] tested(!(s.a | s.b));
        Sop2 0x1a s_xnor_b32 [1, 1, 1] tested(!(a ^ b));
        Sop2 0x1b s_xnor_b64 [2, 2, 2] tested(!(s.a ^ s.b));
        Sop2 0x1c s_lshl_b32 [1, 1, 1] tested(a.wrapping_shl(b));
        Sop2 0x1d s_lshl_b64 [2, 2, 1] tested(s.a.wrapping_shl(b));
        Sop2 0x1e s_lshr_b32 [1, 1, 1] tested(a.wrapping_shr(b));
        Sop2 0x1f s_lshr_b64 [2, 2, 1] tested(s.a.wrapping_shr(b));
        Sop2 0x20 s_ashr_i32 [1, 1, 1] tested(i.wrapping_shr(b) as u32);
        Sop2 0x21 s_ashr_i64 [2, 2, 1] tested((s.a as i64).wrapping_shr(b) as u64);
        Sop2 0x22 s_bfm_b32 [1, 1, 1] plain((1_u32.wrapping_shl(a) - 1).wrapping_shl(b));
        Sop2 0x23 s_bfm_b64 [2, 1, 1] plain((1_u64.wrapping_shl(a) - 1).wrapping_shl(b));
        Sop2 0x24 s_mul_i32 [1, 1, 1] plain(a.wrapping_mul(b));
        Sop2 0x25 s_bfe_u32 [1, 1, 1] field(a.into(), s.b, 32, false);
        Sop2 0x26 s_bfe_i32 [1, 1, 1] field(i.into(), s.b, 32, true);
        Sop2 0x27 s_bfe_u64 [2, 2, 1] field(s.a.into(), s.b, 64, false);
        Sop2 0x28 s_bfe_i64 [2, 2, 1] field((s.a as i64).into(), s.b, 64, true);
        Sop2 0x2a s_absdiff_i32 [1, 1, 1] tested(i.wrapping_sub(j).unsigned_abs());
        Sop2 0x2c s_mul_hi_u32 [1, 1, 1] plain((s.a * s.b) >> 32);
        Sop2 0x2d s_mul_hi_i32 [1, 1, 1] plain((i64::from(i) * i64::from(j)) as u64 >> 32);
        Sop2 0x2e s_lshl1_add_u32 [1, 1, 1] carried(2 * s.a + s.b);
        Sop2 0x2f s_lshl2_add_u32 [1, 1, 1] carried(4 * s.a + s.b);
        Sop2 0x30 s_lshl3_add_u32 [1, 1, 1] carried(8 * s.a + s.b);
        Sop2 0x31 s_lshl4_add_u32 [1, 1, 1] carried(16 * s.a + s.b);
        Sop2 0x32 s_pack_ll_b32_b16 [1, 1, 1] plain(a & 0xffff | b << 16);
        Sop2 0x33 s_pack_lh_b32_b16 [1, 1, 1] plain(a & 0xffff | b & !0xffff);
        Sop2 0x34 s_pack_hh_b32_b16 [1, 1, 1] plain(a >> 16 | b & !0xffff);

        Sop1 0x00 s_mov_b32 [1, 1, 0] plain(a);
        Sop1 0x01 s_mov_b64 [2, 2, 0] plain(s.a);
        Sop1 0x02 s_cmov_b32 [1, 1, 0] plain(if s.scc { s.a } else { s.d });
        Sop1 0x03 s_cmov_b64 [2, 2, 0] plain(if s.scc { s.a } else { s.d });
        Sop1 0x04 s_not_b32 [1, 1, 0] tested(!a);
        Sop1 0x05 s_not_b64 [2, 2, 0] tested(!s.a);
        Sop1 0x06 s_wqm_b32 [1, 1, 0] tested(whole_quads(s.a));
        Sop1 0x07 s_wqm_b64 [2, 2, 0] tested(whole_quads(s.a));
        Sop1 0x08 s_brev_b32 [1, 1, 0] plain(a.reverse_bits());
        Sop1 0x09 s_brev_b64 [2, 2, 0] plain(s.a.reverse_bits());
        Sop1 0x0a s_bcnt0_i32_b32 [1, 1, 0] tested(a.count_zeros());
        Sop1 0x0b s_bcnt0_i32_b64 [1, 2, 0] tested(s.a.count_zeros());
        Sop1 0x0c s_bcnt1_i32_b32 [1, 1, 0] tested(a.count_ones());
        Sop1 0x0d s_bcnt1_i32_b64 [1, 2, 0] tested(s.a.count_ones());
        Sop1 0x0e s_ff0_i32_b32 [1, 1, 0] found(a.trailing_ones(), 32);
        Sop1 0x0f s_ff0_i32_b64 [1, 2, 0] found(s.a.trailing_ones(), 64);
        Sop1 0x10 s_ff1_i32_b32 [1, 1, 0] found(a.trailing_zeros(), 32);
        Sop1 0x11 s_ff1_i32_b64 [1, 2, 0] found(s.a.trailing_zeros(), 64);
        Sop1 0x12 s_flbit_i32_b32 [1, 1, 0] found(a.leading_zeros(), 32);
        Sop1 0x13 s_flbit_i32_b64 [1, 2, 0] found(s.a.leading_zeros(), 64);
        Sop1 0x14 s_flbit_i32 [1, 1, 0] found(a.leading_zeros().max(a.leading_ones()), 32);
        Sop1 0x15 s_flbit_i32_i64 [1, 2, 0] found(s.a.leading_zeros().max(s.a.leading_ones()), 64);
        Sop1 0x16 s_sext_i32_i8 [1, 1, 0] plain(a as i8 as u32);
        Sop1 0x17 s_sext_i32_i16 [1, 1, 0] plain(a as i16 as u32);
        Sop1 0x18 s_bitset0_b32 [1, 1, 0] plain(s.d & !(1 << (a % 32)));
        Sop1 0x19 s_bitset0_b64 [2, 1, 0] plain(s.d & !(1 << (a % 64)));
        Sop1 0x1a s_bitset1_b32 [1, 1, 0] plain(s.d | 1 << (a % 32));
        Sop1 0x1b s_bitset1_b64 [2, 1, 0] plain(s.d | 1 << (a % 64));
        Sop1 0x20 s_and_saveexec_b64 [2, 2, 0] masked(s.exec, s.a & s.exec);
        Sop1 0x21 s_or_saveexec_b64 [2, 2, 0] masked(s.exec, s.a | s.exec);
        Sop1 0x22 s_xor_saveexec_b64 [2, 2, 0] masked(s.exec, s.a ^ s.exec);
        Sop1 0x23 s_andn2_saveexec_b64 [2, 2, 0] masked(s.exec, s.a & !s.exec);
        Sop1 0x24 s_orn2_saveexec_b64 [2, 2, 0] masked(s.exec, s.a | !s.exec);
        Sop1 0x25 s_nand_saveexec_b64 [2, 2, 0] masked(s.exec, !(s.a & s.exec));
        Sop1 0x26 s_nor_saveexec_b64 [2, 2, 0] masked(s.exec, !(s.a | s.exec));
        Sop1 0x27 s_xnor_saveexec_b64 [2, 2, 0] masked(s.exec, !(s.a ^ s.exec));
        Sop1 0x30 s_abs_i32 [1, 1, 0] tested(i.unsigned_abs());
        Sop1 0x33 s_andn1_saveexec_b64 [2, 2, 0] masked(s.exec, !s.a & s.exec);
        Sop1 0x34 s_orn1_saveexec_b64 [2, 2, 0] masked(s.exec, !s.a | s.exec);
        Sop1 0x35 s_andn1_wrexec_b64 [2, 2, 0] masked(!s.a & s.exec, !s.a & s.exec);
        Sop1 0x36 s_andn2_wrexec_b64 [2, 2, 0] masked(s.a & !s.exec, s.a & !s.exec);
        Sop1 0x37 s_bitreplicate_b64_b32 [2, 1, 0] plain((0..32).map(|at| ((s.a >> at & 1) * 3) << (2 * at)).sum::<u64>());

        Sopc 0x00 s_cmp_eq_i32 [0, 1, 1] test(i == j);
        Sopc 0x01 s_cmp_lg_i32 [0, 1, 1] test(i != j);
        Sopc 0x02 s_cmp_gt_i32 [0, 1, 1] test(i > j);
        Sopc 0x03 s_cmp_ge_i32 [0, 1, 1] test(i >= j);
        Sopc 0x04 s_cmp_lt_i32 [0, 1, 1] test(i < j);
        Sopc 0x05 s_cmp_le_i32 [0, 1, 1] test(i <= j);
        Sopc 0x06 s_cmp_eq_u32 [0, 1, 1] test(a == b);
        Sopc 0x07 s_cmp_lg_u32 [0, 1, 1] test(a != b);
        Sopc 0x08 s_cmp_gt_u32 [0, 1, 1] test(a > b);
        Sopc 0x09 s_cmp_ge_u32 [0, 1, 1] test(a >= b);
        Sopc 0x0a s_cmp_lt_u32 [0, 1, 1] test(a < b);
        Sopc 0x0b s_cmp_le_u32 [0, 1, 1] test(a <= b);
        Sopc 0x0c s_bitcmp0_b32 [0, 1, 1] test(a.wrapping_shr(b) & 1 == 0);
        Sopc 0x0d s_bitcmp1_b32 [0, 1, 1] test(a.wrapping_shr(b) & 1 == 1);
        Sopc 0x0e s_bitcmp0_b64 [0, 2, 1] test(s.a.wrapping_shr(b) & 1 == 0);
        Sopc 0x0f s_bitcmp1_b64 [0, 2, 1] test(s.a.wrapping_shr(b) & 1 == 1);
        Sopc 0x12 s_cmp_eq_u64 [0, 2, 2] test(s.a == s.b);
        Sopc 0x13 s_cmp_lg_u64 [0, 2, 2] test(s.a != s.b);

        // Here `a` is the register, and `b` the constant with its sign extended.
        Sopk 0x00 s_movk_i32 [1, 0, 1] plain(b);
        Sopk 0x01 s_cmovk_i32 [1, 1, 1] plain(if s.scc { b } else { a });
        Sopk 0x02 s_cmpk_eq_i32 [0, 1, 1] test(i == j);
        Sopk 0x03 s_cmpk_lg_i32 [0, 1, 1] test(i != j);
        Sopk 0x04 s_cmpk_gt_i32 [0, 1, 1] test(i > j);
        Sopk 0x05 s_cmpk_ge_i32 [0, 1, 1] test(i >= j);
        Sopk 0x06 s_cmpk_lt_i32 [0, 1, 1] test(i < j);
        Sopk 0x07 s_cmpk_le_i32 [0, 1, 1] test(i <= j);
        Sopk 0x08 s_cmpk_eq_u32 [0, 1, 1] test(a == b & 0xffff);
        Sopk 0x09 s_cmpk_lg_u32 [0, 1, 1] test(a != b & 0xffff);
        Sopk 0x0a s_cmpk_gt_u32 [0, 1, 1] test(a > b & 0xffff);
        Sopk 0x0b s_cmpk_ge_u32 [0, 1, 1] test(a >= b & 0xffff);
        Sopk 0x0c s_cmpk_lt_u32 [0, 1, 1] test(a < b & 0xffff);
        Sopk 0x0d s_cmpk_le_u32 [0, 1, 1] test(a <= b & 0xffff);
        Sopk 0x0e s_addk_i32 [1, 1, 1] signed(i.overflowing_add(j));
        Sopk 0x0f s_mulk_i32 [1, 1, 1] plain(a.wrapping_mul(b));
    }

    use Control::*;
    for (family, opcode, name, control) in [
        (Sopp, 0x00, "s_nop", Nothing(Shown::Number)),
        (Sopp, 0x01, "s_endpgm", End),
        (Sopp, 0x02, "s_branch", Branch(Condition::Always)),
        (Sopp, 0x03, "s_wakeup", Nothing(Shown::Nothing)),
        (Sopp, 0x04, "s_cbranch_scc0", Branch(Condition::Scc(false))),
        (Sopp, 0x05, "s_cbranch_scc1", Branch(Condition::Scc(true))),
        (Sopp, 0x06, "s_cbranch_vccz", Branch(Condition::Vcc(false))),
        (Sopp, 0x07, "s_cbranch_vccnz", Branch(Condition::Vcc(true))),
        (Sopp, 0x08, "s_cbranch_execz", Branch(Condition::Exec(false))),
        (Sopp, 0x09, "s_cbranch_execnz", Branch(Condition::Exec(true))),
        (Sopp, 0x0a, "s_barrier", Barrier),
        (Sopp, 0x0c, "s_waitcnt", Wait),
        (Sopp, 0x0e, "s_sleep", Sleep),
        (Sopp, 0x0f, "s_setprio", Nothing(Shown::Number)),
        (Sopp, 0x10, "s_sendmsg", Message),
        (Sopp, 0x12, "s_trap", Trap),
        (Sopp, 0x13, "s_icache_inv", Nothing(Shown::Nothing)),
        (Sopp, 0x14, "s_incperflevel", Nothing(Shown::Number)),
        (Sopp, 0x15, "s_decperflevel", Nothing(Shown::Number)),
        (Sopp, 0x1c, "s_set_gpr_idx_off", IndexOff),
        (Sopc, 0x11, "s_set_gpr_idx_on", IndexOn),
        (Sop1, 0x1c, "s_getpc_b64", GetPc),
        (Sop1, 0x1d, "s_setpc_b64", SetPc),
        (Sop1, 0x1e, "s_swappc_b64", SwapPc),
        (Sop1, 0x2a, "s_movrels_b32", Relative { words: 1, writes: false }),
        (Sop1, 0x2b, "s_movrels_b64", Relative { words: 2, writes: false }),
        (Sop1, 0x2c, "s_movreld_b32", Relative { words: 1, writes: true }),
        (Sop1, 0x2d, "s_movreld_b64", Relative { words: 2, writes: true }),
        (Sopk, 0x11, "s_getreg_b32", GetRegister),
        (Sopk, 0x12, "s_setreg_b32", SetRegister { literal: false }),
        (Sopk, 0x14, "s_setreg_imm32_b32", SetRegister { literal: true }),
        (Smem, 0x20, "s_dcache_inv", Nothing(Shown::Nothing)),
        (Smem, 0x21, "s_dcache_wb", Nothing(Shown::Nothing)),
        (Smem, 0x22, "s_dcache_inv_vol", Nothing(Shown::Nothing)),
        (Smem, 0x23, "s_dcache_wb_vol", Nothing(Shown::Nothing)),
        (Smem, 0x24, "s_memtime", Clock),
        (Smem, 0x25, "s_memrealtime", Clock),
    ] {
        table.add(family, opcode, name, Action::Control(control));
    }
    for (opcode, suffix) in (0..).zip(["", "x2", "x4", "x8", "x16"]) {
        table.add(Smem, opcode, &format!("s_load_dword{suffix}"), Action::ScalarLoad(1 << opcode));
    }
}
