//! Formats the operands and options of the instructions that go to memory for each lane, as LLVM's disassembler does.

use super::{Parts, quad};
use crate::decode::{Coordinates, Encoding, Instruction};
use crate::table::memory::{Kind, Transfer};

impl Instruction {
    pub(super) fn describe_memory(&self, transfer: Option<&Transfer>, parts: &mut Parts) {
        let result = self.results[0];
        let [address, data, more, base] = self.sources;
        let listed = match self.encoding {
            Encoding::Buffer { .. } if !more.exists() => vec![],
            Encoding::Image { channels, unnormalized, coordinates, .. } => {
                parts.option(true, format!("dmask:{channels:#x}"));
                parts.options.extend(coordinates.map(|it| format!("dim:SQ_RSRC_IMG_{}", it.shape)));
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
        // Each operand comes with whether it is shown as `off` when it is absent.
        let listed = listed.into_iter().filter(|(it, always)| *always || it.exists());
        parts.operands = listed.map(|(it, _)| it.to_string()).collect();
        if let Encoding::Image { coordinates: Some(Coordinates { count, listed: Some(_), .. }), .. } =
            self.encoding
        {
            let names = self.coordinates().map(|it| it.to_string());
            parts.operands[1] = format!("[{}]", names[..count.into()].join(", "));
        }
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
        let names = if self.table.is_gfx942() {
            ["sc0", "nt", "sc1"]
        } else if self.table.is_rdna() {
            ["glc", "slc", "dlc"]
        } else {
            ["glc", "slc", "scc"]
        };
        for (is_set, name) in
            [self.modifiers.glc, self.modifiers.slc, self.modifiers.scc].into_iter().zip(names)
        {
            parts.option(is_set, name);
        }
        parts.option(matches!(kind, Some(Kind::IntoShared)) && !self.spec.name.contains("lds"), "lds");
        parts.option(matches!(self.encoding, Encoding::Image { layered: true, .. }), "da");
    }
}

/// LLVM's name for a pattern of `ds_swizzle`.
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
