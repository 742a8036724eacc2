//! Formats the operands and options of vector instructions, as LLVM's disassembler does.

use super::{Parts, quad};
use crate::decode::operand::INVERSE_TAU_TEXT;
use crate::decode::{Dpp, Encoding, Half, Instruction, Operand, Sdwa, code};
use crate::table::{Element, Form, Kernel, Lane, Matrix, Type};

impl Parts {
    /// Adds an option that lists `count` bits, unless they have their `usual` values.
    fn bits(&mut self, name: &str, bits: u8, count: usize, usual: u8) {
        let list: Vec<_> = (0..count).map(|at| (bits >> at & 1).to_string()).collect();
        self.option((bits ^ usual) & ((1 << count) - 1) != 0, format!("{name}:[{}]", list.join(",")));
    }
}

impl Instruction {
    fn operand_half(&self, operand: Operand, half: Half) -> String {
        let suffix = match half {
            _ if !self.table.is_rdna() || operand.code < code::VECTOR => "",
            Half::Both => "",
            Half::Low => ".l",
            Half::High => ".h",
        };
        self.operand(operand) + suffix
    }

    fn source_text(&self, index: usize, form: Form, ty: Type) -> String {
        let source = self.sources[index];
        let is_narrow = self.half_of_source(index) != Half::Both && form != Form::Literal(index);
        let mut text = match ty {
            Type::F32 | Type::B32 if source.code == code::INVERSE_TAU => INVERSE_TAU_TEXT.into(),
            _ if source.code == code::LITERAL && is_narrow => format!("{:#x}", self.literal as u16),
            _ => self.operand_half(source, self.half_of_source(index)),
        };
        if let Encoding::Sdwa(sdwa) = self.encoding
            && sdwa.signed.get(index) == Some(&true)
        {
            text = format!("sext({text})");
        }
        // A packed instruction lists its signs among its options.
        if self.encoding == Encoding::Packed && !matches!(form, Form::Mixed(_)) {
            return text;
        }
        let is_negated = self.modifiers.neg >> index & 1 == 1;
        let is_absolute = self.modifiers.abs >> index & 1 == 1;
        match (is_negated, is_absolute) {
            (true, false) if source.is_inline_constant() || source.code == code::LITERAL => {
                format!("neg({text})")
            }
            (true, false) => format!("-{text}"),
            (true, true) => format!("-|{text}|"),
            (false, true) => format!("|{text}|"),
            (false, false) => text,
        }
    }

    pub(super) fn describe_vector(&self, form: Form, kernel: &Kernel, parts: &mut Parts) {
        let [value, mask] = self.results;
        if value.exists() {
            parts.operands.push(self.operand_half(value, self.half_of_result()));
        }
        let writes_only_exec = form == Form::Masking && self.table.is_rdna();
        if mask.exists() && !writes_only_exec {
            parts.operands.push(mask.to_string());
        }
        // The destination of a sum, and the condition of a dual instruction, are not listed as sources.
        let has_hidden_source = matches!(form, Form::Accumulate | Form::PackedAccumulate)
            || matches!(self.encoding, Encoding::Dual(_)) && kernel.sources.contains(&Type::Mask);
        let count = kernel.sources.len().min(if has_hidden_source { 2 } else { 3 });
        for (index, &ty) in kernel.sources[..count].iter().enumerate() {
            parts.operands.push(self.source_text(index, form, ty));
        }
        self.describe_selections(form, kernel, parts);
        parts.option(self.modifiers.clamp, "clamp");
        parts.option(
            self.modifiers.omod != 0,
            ["", "mul:2", "mul:4", "div:2"][usize::from(self.modifiers.omod)],
        );
        match self.encoding {
            Encoding::Sdwa(sdwa) => sdwa.describe(kernel, !self.reads_byte_floats(), parts),
            Encoding::Dpp(dpp) => dpp.describe(self.table.is_rdna(), parts),
            _ => {}
        }
    }

    fn describe_selections(&self, form: Form, kernel: &Kernel, parts: &mut Parts) {
        let m = self.modifiers;
        let count = kernel.sources.len();
        let is_long = matches!(self.encoding, Encoding::Long(_) | Encoding::Dpp(Dpp { is_long: true, .. }));
        match form {
            Form::Dot if !self.table.is_rdna() && !self.spec.name.starts_with("v_dot2") => {}
            Form::Mixed(_) => {
                parts.bits("op_sel", m.op_sel, count, 0);
                parts.bits("op_sel_hi", m.op_sel_hi, count, 0);
            }
            Form::Packed | Form::PackedMove | Form::Dot => {
                parts.bits("op_sel", m.op_sel, count, 0);
                parts.bits("op_sel_hi", m.op_sel_hi, count, 7);
                parts.bits("neg_lo", m.neg, count, 0);
                parts.bits("neg_hi", m.abs, count, 0);
            }
            _ if is_long && self.has_halves() && !kernel.sources.contains(&Type::Mask) => {
                let chosen = if form == Form::Accumulate { 2 } else { count };
                let of_sources = m.op_sel & ((1 << chosen) - 1);
                parts.bits("op_sel", of_sources | u8::from(m.selects_high_result()) << count, count + 1, 0)
            }
            _ => {}
        }
    }

    /// `parts` has the registers already.
    pub(super) fn describe_lane(&self, lane: Lane, parts: &mut Parts) {
        match lane {
            Lane::PermuteRow { .. } => parts.bits("op_sel", self.modifiers.op_sel, 2, 0),
            Lane::SwapHalves => {
                parts.operands[0] = self.operand_half(self.results[0], self.half_of_result());
                parts.operands[1] = self.operand_half(self.sources[0], self.half_of_source(0));
            }
            _ => {}
        }
    }

    /// `parts` has the registers already.
    pub(super) fn describe_matrix(&self, matrix: Matrix, parts: &mut Parts) {
        let m = self.modifiers;
        if self.sources[2].code == code::INVERSE_TAU && matrix.sum != Element::F64 {
            parts.operands[3] = INVERSE_TAU_TEXT.into();
        }
        if matrix.is_wmma {
            parts.bits("op_sel", m.op_sel, 3, 0);
            parts.bits("neg_lo", m.neg, 3, 0);
            parts.bits("neg_hi", m.abs, 3, 0);
            return parts.option(m.clamp, "clamp");
        }
        parts.option(m.abs != 0, format!("cbsz:{}", m.abs));
        parts.option(m.op_sel != 0, format!("abid:{}", m.op_sel));
        if self.table.is_gfx942() && matrix.sum == Element::F64 {
            parts.bits("neg", m.neg, 3, 0);
        } else {
            parts.option(m.neg != 0, format!("blgp:{}", m.neg));
        }
    }
}

impl Sdwa {
    fn describe(self, kernel: &Kernel, has_result_part: bool, parts: &mut Parts) {
        let part =
            |at: u8| ["BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1", "DWORD"][usize::from(at)];
        let unused = ["PAD", "SEXT", "PRESERVE"][usize::from(self.unused)];
        if kernel.result.is_some() && has_result_part {
            parts.option(true, format!("dst_sel:{} dst_unused:UNUSED_{unused}", part(self.result)));
        }
        for index in 0..kernel.sources.len().min(2) {
            parts.option(true, format!("src{index}_sel:{}", part(self.sources[index])));
        }
    }
}

impl Dpp {
    fn describe(self, is_rdna: bool, parts: &mut Parts) {
        if let Some(selectors) = self.within_eight {
            let lanes: Vec<_> = (0..8).map(|lane| (selectors >> (3 * lane) & 7).to_string()).collect();
            parts.options.push(format!("dpp8:[{}]", lanes.join(",")));
        } else {
            parts.options.push(self.control_name(is_rdna));
            parts.options.push(format!("row_mask:{:#x} bank_mask:{:#x}", self.rows, self.banks));
            parts.option(self.zeros, "bound_ctrl:1");
        }
        parts.option(self.fetches_inactive, "fi:1");
    }

    fn control_name(self, is_rdna: bool) -> String {
        let count = self.control % 16;
        match self.control {
            ..=0xff => format!("quad_perm:[{}]", quad(self.control.into())),
            0x101..=0x10f => format!("row_shl:{count}"),
            0x111..=0x11f => format!("row_shr:{count}"),
            0x121..=0x12f => format!("row_ror:{count}"),
            0x130 | 0x134 | 0x138 | 0x13c => {
                format!("wave_{}:1", ["shl", "rol", "shr", "ror"][usize::from(count / 4)])
            }
            0x140 => "row_mirror".into(),
            0x141 => "row_half_mirror".into(),
            0x142 => "row_bcast:15".into(),
            0x143 => "row_bcast:31".into(),
            0x150..0x160 if is_rdna => format!("row_share:{count}"),
            0x150..0x160 => format!("row_newbcast:{count}"),
            0x160..0x170 => format!("row_xmask:{count}"),
            other => format!("dpp_ctrl:{other:#x}"),
        }
    }
}
