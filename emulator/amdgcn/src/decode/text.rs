//! Instructions as LLVM's disassembler writes them.

use std::fmt;

use super::operand::INVERSE_TAU_TEXT;
use super::{Dpp, Encoding, Instruction, Operand, Sdwa, code};
use crate::table::memory::{Kind, Transfer};
use crate::table::scalar::Control;
use crate::table::{Action, Element, Family, Form, Kernel, Type};

/// The operands, and what follows them.
#[derive(Default)]
struct Parts {
    operands: Vec<String>,
    options: Vec<String>,
}

impl Parts {
    fn option(&mut self, wanted: bool, text: impl ToString) {
        if wanted {
            self.options.push(text.to_string());
        }
    }

    fn bits(&mut self, name: &str, bits: u8, count: usize, usual: u8) {
        let list: Vec<_> = (0..count).map(|at| (bits >> at & 1).to_string()).collect();
        self.option((bits ^ usual) & ((1 << count) - 1) != 0, format!("{name}:[{}]", list.join(",")));
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_one_form = match self.spec.action {
            Action::Vector(form, _) => matches!(form, Form::Literal(_) | Form::Accumulators { .. }),
            _ => true,
        };
        let (prefix, suffix) = match self.encoding {
            Encoding::Short if !has_one_form => ("", "_e32"),
            Encoding::Long(true) => ("", "_e64"),
            Encoding::Sdwa(_) => ("", "_sdwa"),
            Encoding::Dpp(_) => ("", "_dpp"),
            Encoding::Shared => ("ds_", ""),
            Encoding::Flat => ("flat_", ""),
            Encoding::Scratch => ("scratch_", ""),
            Encoding::Global => ("global_", ""),
            Encoding::Buffer { .. } => ("buffer_", ""),
            _ => ("", ""),
        };
        let mut parts = Parts::default();
        match &self.spec.action {
            Action::Vector(form, kernel) => self.vector(*form, kernel, &mut parts),
            Action::Memory(transfer) => self.memory(Some(transfer), &mut parts),
            Action::Image(_) => self.memory(None, &mut parts),
            _ => self.other(&mut parts),
        }
        write!(f, "{prefix}{}{suffix}", self.spec.name)?;
        if !parts.operands.is_empty() {
            write!(f, " {}", parts.operands.join(", "))?;
        }
        parts.options.iter().try_for_each(|option| write!(f, " {option}"))
    }
}

fn number(value: u32) -> String {
    if value <= 64 { value.to_string() } else { format!("{value:#x}") }
}

fn offset(value: i32) -> String {
    format!("{}{:#x}", if value < 0 { "-" } else { "" }, value.unsigned_abs())
}

fn hardware_register(bits: u32) -> String {
    const NAMES: [&str; 7] = ["MODE", "STATUS", "TRAPSTS", "HW_ID", "GPR_ALLOC", "LDS_ALLOC", "IB_STS"];
    let name = match bits % 64 {
        id @ 1..=7 => format!("HW_REG_{}", NAMES[id as usize - 1]),
        15 => "HW_REG_SH_MEM_BASES".into(),
        20 => "HW_REG_XCC_ID".into(),
        id => id.to_string(),
    };
    match (bits >> 6 & 31, (bits >> 11) + 1) {
        (0, 32) => format!("hwreg({name})"),
        (low, count) => format!("hwreg({name}, {low}, {count})"),
    }
}

impl Instruction {
    fn operand(&self, operand: Operand) -> String {
        if operand.code == code::LITERAL { format!("{:#x}", self.literal) } else { operand.to_string() }
    }

    fn other(&self, parts: &mut Parts) {
        let all = self.results.iter().chain(&self.sources).filter(|it| it.exists());
        parts.operands = all.map(|&it| self.operand(it)).collect();
        let constant = u32::from(self.immediate as u16);
        match self.spec.action {
            Action::Scalar(_) if self.encoding == Encoding::Scalar(Family::Sopk) => {
                parts.operands.dedup();
                parts.operands.push(format!("{constant:#x}"));
            }
            Action::ScalarLoad(_) => {
                let has_register = self.sources[1].exists();
                if !has_register {
                    parts.operands.push(offset(self.immediate));
                }
                parts.option(
                    has_register && self.immediate != 0,
                    format!("offset:{}", offset(self.immediate)),
                );
                parts.option(self.modifiers.glc, "glc");
            }
            Action::Matrix(matrix) => {
                if self.sources[2].code == code::INVERSE_TAU && matrix.elements[0] != Element::F64 {
                    parts.operands[3] = INVERSE_TAU_TEXT.into();
                }
                let m = self.modifiers;
                let negates = self.table.is_gfx942() && matrix.elements[0] == Element::F64;
                for (name, value) in
                    [("cbsz", m.abs), ("abid", m.op_sel), ("blgp", if negates { 0 } else { m.neg })]
                {
                    parts.option(value != 0, format!("{name}:{value}"));
                }
                parts.bits("neg", if negates { m.neg } else { 0 }, 3, 0);
            }
            Action::Control(Control::Branch(_)) => parts.operands.push(constant.to_string()),
            Action::Control(Control::Message) if constant == 1 => {
                parts.operands.push("sendmsg(MSG_INTERRUPT)".into())
            }
            Action::Control(Control::Message) if constant == 0 => {
                parts.operands.push("sendmsg(0, 0, 0)".into())
            }
            Action::Control(Control::End) if constant != 0 => parts.operands.push(constant.to_string()),
            Action::Control(Control::Nothing(true) | Control::Sleep | Control::Trap | Control::Message) => {
                parts.operands.push(number(constant));
            }
            Action::Control(Control::Wait) => {
                let counters = [
                    ("vmcnt", constant & 15 | constant >> 14 << 4, 63),
                    ("expcnt", constant >> 4 & 7, 7),
                    ("lgkmcnt", constant >> 8 & 15, 15),
                ];
                let waits_for_none = counters.iter().all(|(_, count, most)| count == most);
                for (name, count, most) in counters {
                    parts.option(count != most || waits_for_none, format!("{name}({count})"));
                }
            }
            Action::Control(Control::GetRegister) => parts.operands.push(hardware_register(constant)),
            Action::Control(Control::SetRegister { literal }) => {
                if literal {
                    let is_same = |it: &Operand| {
                        it.is_inline_constant()
                            && crate::registers::constant(it.code, 0, Type::B32) == Some(self.literal.into())
                    };
                    let inline =
                        (code::ZERO..code::LITERAL).map(|code| Operand { code, words: 1 }).find(is_same);
                    parts.operands[0] = self.operand(inline.unwrap_or(self.sources[0]));
                }
                parts.operands.insert(0, hardware_register(constant));
            }
            Action::Control(Control::IndexOn) => {
                let names = ["SRC0", "SRC1", "SRC2", "DST"].into_iter().enumerate();
                let names: Vec<_> = names
                    .filter(|(index, _)| constant >> (8 + index) & 1 == 1)
                    .map(|(_, name)| name)
                    .collect();
                parts.operands.push(format!("gpr_idx({})", names.join(",")));
            }
            _ => {}
        }
    }

    fn vector(&self, form: Form, kernel: &Kernel, parts: &mut Parts) {
        let m = self.modifiers;
        let is_mixed = matches!(form, Form::Mixed(_));
        let accumulates = matches!(form, Form::Accumulate | Form::PackedAccumulate);
        let count = kernel.sources.len().min(if accumulates { 2 } else { 3 });
        parts.operands = self.results.iter().filter(|it| it.exists()).map(|it| it.to_string()).collect();
        for (index, &source) in self.sources[..count].iter().enumerate() {
            let has = |bits: u8| bits >> index & 1 == 1 && (self.encoding != Encoding::Packed || is_mixed);
            let mut text = match kernel.sources[index] {
                Type::F32 | Type::B32 if source.code == code::INVERSE_TAU => INVERSE_TAU_TEXT.into(),
                _ => self.operand(source),
            };
            if let Encoding::Sdwa(sdwa) = self.encoding
                && sdwa.signed.get(index) == Some(&true)
            {
                text = format!("sext({text})");
            }
            parts.operands.push(match (has(m.neg), has(m.abs)) {
                (true, false) if source.is_inline_constant() => format!("neg({text})"),
                (neg, abs) => {
                    format!("{}{1}{text}{1}", if neg { "-" } else { "" }, if abs { "|" } else { "" })
                }
            });
        }
        match form {
            Form::Halves => {
                parts.bits("op_sel", m.op_sel & ((1 << count) - 1) | m.op_sel >> 3 << count, count + 1, 0)
            }
            Form::Dot if !self.spec.name.starts_with("v_dot2") => {}
            Form::Packed | Form::PackedMove | Form::Dot | Form::Mixed(_) => {
                parts.bits("op_sel", m.op_sel, count, 0);
                parts.bits("op_sel_hi", m.op_sel_hi, count, if is_mixed { 0 } else { 7 });
                if !is_mixed {
                    parts.bits("neg_lo", m.neg, count, 0);
                    parts.bits("neg_hi", m.abs, count, 0);
                }
            }
            _ => {}
        }
        parts.option(m.clamp, "clamp");
        parts.option(m.omod != 0, ["", "mul:2", "mul:4", "div:2"][usize::from(m.omod)]);
        match self.encoding {
            Encoding::Sdwa(sdwa) => sdwa.describe(kernel, !self.reads_byte_floats(), parts),
            Encoding::Dpp(dpp) => dpp.describe(parts),
            _ => {}
        }
    }

    fn memory(&self, transfer: Option<&Transfer>, parts: &mut Parts) {
        let result = self.results[0];
        let [address, data, more, base] = self.sources;
        let listed = match self.encoding {
            Encoding::Buffer { .. } if !more.exists() => vec![],
            Encoding::Image { channels, unnormalized, .. } => {
                parts.option(true, format!("dmask:{channels:#x}"));
                parts.option(unnormalized, "unorm");
                [result, data, address, more, base].map(|it| (it, false)).into()
            }
            Encoding::Buffer { offset, index } => {
                parts.option(index, "idxen");
                parts.option(offset, "offen");
                vec![
                    (if data.exists() { data } else { result }, false),
                    (address, true),
                    (more, true),
                    (base, true),
                ]
            }
            Encoding::Shared | Encoding::Flat => [result, address, data, more].map(|it| (it, false)).into(),
            _ => vec![(result, false), (address, true), (data, false), (base, true)],
        };
        let listed = listed.into_iter().filter(|(it, always)| *always || it.exists());
        parts.operands = listed.map(|(it, _)| it.to_string()).collect();
        let kind = transfer.map(|it| it.kind);
        match (kind, transfer.and_then(|it| it.stride), self.immediate) {
            (_, _, 0) => {}
            (Some(Kind::Swizzle), _, pattern) => parts.option(true, format!("offset:{}", swizzle(pattern))),
            (_, Some(_), both) => {
                parts.option(both & 0xff != 0, format!("offset0:{}", both & 0xff));
                parts.option(both >> 8 != 0, format!("offset1:{}", both >> 8));
            }
            (_, None, offset) => parts.option(true, format!("offset:{offset}")),
        }
        parts.option(matches!(kind, Some(Kind::GridBarrier)), "gds");
        let names = if self.table.is_gfx942() { ["sc0", "nt", "sc1"] } else { ["glc", "slc", "scc"] };
        for (is_set, name) in
            [self.modifiers.glc, self.modifiers.slc, self.modifiers.scc].into_iter().zip(names)
        {
            parts.option(is_set, name);
        }
        parts.option(matches!(kind, Some(Kind::IntoShared)) && !self.spec.name.contains("lds"), "lds");
        parts.option(matches!(self.encoding, Encoding::Image { layered: true, .. }), "da");
    }
}

fn quad(pattern: i32) -> String {
    [0, 2, 4, 6].map(|at| (pattern >> at & 3).to_string()).join(",")
}

fn swizzle(pattern: i32) -> String {
    let [and, or, xor] = [0, 5, 10].map(|at| (pattern >> at & 31) as u32);
    let only_flips = and == 31 && or == 0;
    if pattern >> 8 == 0x80 {
        format!("swizzle(QUAD_PERM,{})", quad(pattern))
    } else if pattern >= 0x8000 {
        pattern.to_string()
    } else if only_flips && xor.is_power_of_two() {
        format!("swizzle(SWAP,{xor})")
    } else if only_flips && xor > 0 && (xor + 1).is_power_of_two() {
        format!("swizzle(REVERSE,{})", xor + 1)
    } else if and < 31 && (32 - and).is_power_of_two() && or < 32 - and && xor == 0 {
        format!("swizzle(BROADCAST,{},{or})", 32 - and)
    } else {
        // What becomes of a bit of the lane's number, if that is 0 and if it is 1.
        let letter = |bit: u32| match ((or ^ xor) >> bit & 1, ((and | or) ^ xor) >> bit & 1) {
            (0, 0) => '0',
            (0, _) => 'p',
            (_, 0) => 'i',
            _ => '1',
        };
        format!("swizzle(BITMASK_PERM,\"{}\")", (0..5).rev().map(letter).collect::<String>())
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
    fn describe(self, parts: &mut Parts) {
        let count = self.control % 16;
        parts.options.push(match self.control {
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
            0x150..0x160 => format!("row_newbcast:{count}"),
            other => format!("dpp_ctrl:{other:#x}"),
        });
        parts.option(true, format!("row_mask:{:#x} bank_mask:{:#x}", self.rows, self.banks));
        parts.option(self.zeros, "bound_ctrl:1");
    }
}
