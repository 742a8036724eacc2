//! The video instructions, on whole words or on all their halves or bytes.

use super::integer::{clamp, number};
use super::{Decoded, Decoder};
use crate::types::Type;

pub fn video(d: &mut Decoder<'_, '_>) -> Decoded {
    let name = d.name.trim_end_matches(['2', '4']);
    let count: u32 = d.name[name.len()..].parse().unwrap_or(1);
    let mut element = || {
        let sign = d.mode(&["s32", "u32"])?;
        Type::named(&format!("{}{}", &sign[..1], 32 / count)).ok_or_else(|| "its type is unknown".to_owned())
    };
    let result = if name == "vset" { Type::U32 } else { element()? };
    let left = element()?;
    let right = element()?;
    let f: fn(i128, i128) -> i128 =
        match (name, d.one_of(&["eq", "ne", "lt", "le", "gt", "ge", "clamp", "wrap"])) {
            ("vadd", None) => |a, b| a + b,
            ("vsub", None) => |a, b| a - b,
            ("vabsdiff", None) => |a, b| (a - b).abs(),
            ("vavrg", None) => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
            ("vmin", None) => i128::min,
            ("vmax", None) => i128::max,
            ("vshl", Some("clamp")) => |a, b| a << b.clamp(0, 32),
            ("vshr", Some("clamp")) => |a, b| a >> b.clamp(0, 32),
            ("vshl", Some("wrap")) => |a, b| a << (b & 31),
            ("vshr", Some("wrap")) => |a, b| a >> (b & 31),
            ("vset", Some("eq")) => |a, b| (a == b).into(),
            ("vset", Some("ne")) => |a, b| (a != b).into(),
            ("vset", Some("lt")) => |a, b| (a < b).into(),
            ("vset", Some("le")) => |a, b| (a <= b).into(),
            ("vset", Some("gt")) => |a, b| (a > b).into(),
            ("vset", Some("ge")) => |a, b| (a >= b).into(),
            _ => return Err("its mode is unknown".into()),
        };
    let saturate = d.has("sat");
    let accumulate = d.has("add");
    let bits = 32 / count;
    let compute = move |[a, b, c]: [u64; 3]| {
        let mut total = if accumulate { c } else { 0 };
        for index in 0..count {
            let shift = index * bits;
            let exact = f(number(left, a >> shift), number(right, b >> shift));
            let value = if saturate { clamp(result, exact) } else { exact as u64 };
            if accumulate {
                total = total.wrapping_add(value);
            } else {
                total |= (value % (1 << bits)) << shift;
            }
        }
        total
    };
    if d.count() == 3 {
        d.scalar(Type::B32, [Type::B32; 2], move |[a, b]| compute([a, b, 0]))
    } else {
        d.scalar(Type::B32, [Type::B32; 3], compute)
    }
}
