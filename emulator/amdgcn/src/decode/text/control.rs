//! Formats the operands of the instructions that control a wave, such as waits and messages, as LLVM's disassembler
//! does.

use super::Parts;
use crate::decode::{Instruction, Operand, code};
use crate::registers::constant;
use crate::table::scalar::{Control, Shown};
use crate::table::{Table, Type};

fn number(value: u32) -> String {
    if value <= 64 { value.to_string() } else { format!("{value:#x}") }
}

fn field(bits: u32, low: u32, count: u32) -> u32 {
    bits >> low & ((1 << count) - 1)
}

fn hardware_register(table: &Table, bits: u32) -> String {
    const NAMES: [&str; 7] = ["MODE", "STATUS", "TRAPSTS", "HW_ID", "GPR_ALLOC", "LDS_ALLOC", "IB_STS"];
    let name = match (field(bits, 0, 6), table.is_rdna()) {
        (4, true) => "4".into(),
        (id @ 1..=7, _) => format!("HW_REG_{}", NAMES[id as usize - 1]),
        (15, _) => "HW_REG_SH_MEM_BASES".into(),
        (20, false) => "HW_REG_XCC_ID".into(),
        (23, true) => "HW_REG_HW_ID1".into(),
        (24, true) => "HW_REG_HW_ID2".into(),
        (29, true) => "HW_REG_SHADER_CYCLES".into(),
        (id, _) => id.to_string(),
    };
    match (field(bits, 6, 5), field(bits, 11, 5) + 1) {
        (0, 32) => format!("hwreg({name})"),
        (low, count) => format!("hwreg({name}, {low}, {count})"),
    }
}

/// A counter that an instruction waits for. At its greatest value, it waits for nothing.
struct Counter {
    name: &'static str,
    value: u32,
    greatest: u32,
}

impl Counter {
    fn at(name: &'static str, bits: u32, low: u32, count: u32) -> Counter {
        Counter { name, value: field(bits, low, count), greatest: (1 << count) - 1 }
    }
}

fn list_counters(counters: &[Counter], parts: &mut Parts) {
    let waits_for_none = counters.iter().all(|it| it.value == it.greatest);
    for Counter { name, value, greatest } in counters {
        parts.option(value != greatest || waits_for_none, format!("{name}({value})"));
    }
}

fn wait(table: &Table, bits: u32, parts: &mut Parts) {
    let at = |name, low, count| Counter::at(name, bits, low, count);
    let counters = if table.is_rdna() {
        [at("vmcnt", 10, 6), at("expcnt", 0, 3), at("lgkmcnt", 4, 6)]
    } else {
        let memory =
            Counter { name: "vmcnt", value: field(bits, 0, 4) | field(bits, 14, 2) << 4, greatest: 63 };
        [memory, at("expcnt", 4, 3), at("lgkmcnt", 8, 4)]
    };
    list_counters(&counters, parts);
}

fn dependencies(bits: u32, parts: &mut Parts) {
    if field(bits, 5, 2) != 0 {
        return parts.operands.push(format!("{bits:#x}"));
    }
    let at = |name, low, count| Counter::at(name, bits, low, count);
    let counters = [
        at("depctr_hold_cnt", 7, 1),
        at("depctr_sa_sdst", 0, 1),
        at("depctr_va_vdst", 12, 4),
        at("depctr_va_sdst", 9, 3),
        at("depctr_va_ssrc", 8, 1),
        at("depctr_va_vcc", 1, 1),
        at("depctr_vm_vsrc", 2, 3),
    ];
    list_counters(&counters, parts);
}

fn delays(bits: u32) -> String {
    let cause = |id: u32| match id {
        ..=4 => format!("VALU_DEP_{id}"),
        5..=7 => format!("TRANS32_DEP_{}", id - 4),
        8 => "FMA_ACCUM_CYCLE_1".into(),
        _ => format!("SALU_CYCLE_{}", id - 8),
    };
    let mut all = Vec::new();
    if let id @ 1.. = field(bits, 0, 4) {
        all.push(format!("instid0({})", cause(id)));
    }
    match field(bits, 4, 3) {
        0 => {}
        1 => all.push("instskip(NEXT)".into()),
        skip => all.push(format!("instskip(SKIP_{})", skip - 1)),
    }
    if let id @ 1.. = field(bits, 7, 4) {
        all.push(format!("instid1({})", cause(id)));
    }
    if all.is_empty() { "0".into() } else { all.join(" | ") }
}

fn message(table: &Table, id: u32) -> String {
    match (id, table.is_rdna()) {
        (0, _) => "sendmsg(0, 0, 0)".into(),
        (1, _) => "sendmsg(MSG_INTERRUPT)".into(),
        (2, true) => "sendmsg(MSG_HS_TESSFACTOR)".into(),
        (3, true) => "sendmsg(MSG_DEALLOC_VGPRS)".into(),
        (128, true) => "sendmsg(MSG_RTN_GET_DOORBELL)".into(),
        (131, true) => "sendmsg(MSG_RTN_GET_REALTIME)".into(),
        _ => number(id),
    }
}

fn indexed_operands(bits: u32) -> String {
    let names = ["SRC0", "SRC1", "SRC2", "DST"].into_iter().zip(8..);
    let chosen: Vec<_> = names.filter(|&(_, bit)| field(bits, bit, 1) == 1).map(|(name, _)| name).collect();
    format!("gpr_idx({})", chosen.join(","))
}

impl Instruction {
    /// The inline constant that has the literal's value, or else the literal.
    fn shortest_literal(&self) -> Operand {
        let is_same = |it: &Operand| {
            it.is_inline_constant() && constant(it.code, 0, Type::B32) == Some(self.literal.into())
        };
        let mut all = (code::ZERO..code::LITERAL).map(|code| Operand { code, words: 1 });
        all.find(is_same).unwrap_or(self.sources[0])
    }

    /// Adds the operand that the instruction's constant field stands for. `parts` has the registers already.
    pub(super) fn describe_control(&self, control: Control, parts: &mut Parts) {
        let bits = u32::from(self.immediate as u16);
        let operand = match control {
            Control::Branch(_) => bits.to_string(),
            Control::End if bits != 0 => bits.to_string(),
            Control::Message => message(self.table, bits),
            Control::Question { .. } => message(self.table, field(bits, 0, 8)),
            Control::Sleep | Control::Trap => number(bits),
            Control::SetMode { lowest_bit: 0 } => format!("{bits:#x}"),
            Control::SetMode { .. } => number(bits),
            Control::Nothing(shown) | Control::Refused(shown) => match shown {
                Shown::Nothing => return,
                Shown::Number => number(bits),
                Shown::Hex | Shown::Counter => format!("{bits:#x}"),
                Shown::Delays => delays(bits),
                Shown::Dependencies => return dependencies(bits, parts),
            },
            Control::Wait => return wait(self.table, bits, parts),
            Control::GetRegister => hardware_register(self.table, bits),
            Control::SetRegister { literal } => {
                if literal {
                    parts.operands[0] = self.operand(self.shortest_literal());
                }
                return parts.operands.insert(0, hardware_register(self.table, bits));
            }
            Control::IndexOn => indexed_operands(bits),
            _ => return,
        };
        parts.operands.push(operand);
    }
}
