//! The scalar instructions that RDNA has and CDNA lacks.

use crate::table::Family::{Smem, Sop1, Sop2, Sopk, Sopp};
use crate::table::scalar::{Control, In, Out, Scalar, Shown, masked, plain};
use crate::table::{Action, Table};

/// The new `exec`, from the source and the old one.
type Combine = fn(u32, u32) -> u32;
type Compute = fn(In) -> Out;

/// A `saveexec` instruction: it changes `exec`, and its result is the old value.
fn saving(s: In, combine: Combine) -> Out {
    masked(s.exec, combine(s.a as u32, s.exec as u32).into())
}

/// A `wrexec` instruction: it changes `exec`, and its result is the new value.
fn writing(s: In, combine: Combine) -> Out {
    let exec = combine(s.a as u32, s.exec as u32).into();
    masked(exec, exec)
}

pub(super) fn rows(table: &mut Table) {
    let on_exec: [(u32, &str, Compute); _] = [
        (0x20, "s_and_saveexec_b32", |s| saving(s, |a, exec| a & exec)),
        (0x22, "s_or_saveexec_b32", |s| saving(s, |a, exec| a | exec)),
        (0x24, "s_xor_saveexec_b32", |s| saving(s, |a, exec| a ^ exec)),
        (0x26, "s_nand_saveexec_b32", |s| saving(s, |a, exec| !(a & exec))),
        (0x28, "s_nor_saveexec_b32", |s| saving(s, |a, exec| !(a | exec))),
        (0x2a, "s_xnor_saveexec_b32", |s| saving(s, |a, exec| !(a ^ exec))),
        (0x2c, "s_and_not0_saveexec_b32", |s| saving(s, |a, exec| !a & exec)),
        (0x2e, "s_or_not0_saveexec_b32", |s| saving(s, |a, exec| !a | exec)),
        (0x30, "s_and_not1_saveexec_b32", |s| saving(s, |a, exec| a & !exec)),
        (0x32, "s_or_not1_saveexec_b32", |s| saving(s, |a, exec| a | !exec)),
        (0x34, "s_and_not0_wrexec_b32", |s| writing(s, |a, exec| !a & exec)),
        (0x36, "s_and_not1_wrexec_b32", |s| writing(s, |a, exec| a & !exec)),
    ];
    for (opcode, name, compute) in on_exec {
        table.add(Sop1, opcode, name, Action::Scalar(Scalar { words: [1, 1, 0], compute }));
    }
    let pack = |s: In| plain(s.a >> 16 | (s.b & 0xffff) << 16);
    table.add(Sop2, 0x35, "s_pack_hl_b32_b16", Action::Scalar(Scalar { words: [1, 1, 1], compute: pack }));

    use Control::*;
    for (family, opcode, name, control) in [
        (Sopp, 0x02, "s_sethalt", Refused(Shown::Number)),
        (Sopp, 0x04, "s_set_inst_prefetch_distance", Nothing(Shown::Hex)),
        (Sopp, 0x05, "s_clause", Nothing(Shown::Hex)),
        (Sopp, 0x07, "s_delay_alu", Nothing(Shown::Delays)),
        (Sopp, 0x08, "s_waitcnt_depctr", Nothing(Shown::Dependencies)),
        (Sopp, 0x0a, "s_wait_idle", Nothing(Shown::Nothing)),
        (Sopp, 0x11, "s_round_mode", SetMode { lowest_bit: 0 }),
        (Sopp, 0x12, "s_denorm_mode", SetMode { lowest_bit: 4 }),
        (Sopp, 0x1f, "s_code_end", Refused(Shown::Nothing)),
        (Sopk, 0x18, "s_waitcnt_vscnt", Nothing(Shown::Counter)),
        (Sopk, 0x19, "s_waitcnt_vmcnt", Nothing(Shown::Counter)),
        (Sopk, 0x1a, "s_waitcnt_expcnt", Nothing(Shown::Counter)),
        (Sopk, 0x1b, "s_waitcnt_lgkmcnt", Nothing(Shown::Counter)),
        (Sop1, 0x4c, "s_sendmsg_rtn_b32", Question { words: 1 }),
        (Sop1, 0x4d, "s_sendmsg_rtn_b64", Question { words: 2 }),
        (Smem, 0x20, "s_gl1_inv", Nothing(Shown::Nothing)),
    ] {
        table.add(family, opcode, name, Action::Control(control));
    }
}
