//! Instructions by which the lanes of a warp exchange values.
//!
//! These are the likes of `shfl`, `vote`, `match` and `redux`. The lanes that one names may be on different paths, so
//! it first has the software device bring those to a *meeting*.

use rewarp_simt::{Flow, Mask, Meeting, each, first};

use super::integer::number;
use super::lanewise::{Predicate, Source, Value, vectorised};
use super::{Context, Decoded, Decoder, Extra, LANES, Op, Row};
use crate::load::Register;
use crate::types::Type;

/// The lanes that an instruction waits for, and the value that it shares with them.
#[derive(Clone, Debug)]
pub struct Exchange {
    members: Source,
    value: Source,
    negated: bool,
}

impl Exchange {
    /// With `.sync`, the last operand is the mask of members. Without it, the members are whichever lanes are
    /// executing.
    fn read(d: &mut Decoder<'_, '_>, value: Source, negated: bool) -> Decoded<Exchange> {
        if !d.has("sync") {
            return Ok(Exchange { members: d.constant(u32::MAX.into()), value, negated });
        }
        let exchange =
            Exchange { members: d.source(d.count().saturating_sub(1), Type::B32)?, value, negated };
        d.extra = Some(Extra::Exchange(exchange.clone()));
        Ok(exchange)
    }

    /// Makes the instruction wait for the whole warp.
    pub fn whole_warp(d: &mut Decoder<'_, '_>) -> Decoded<()> {
        d.mode(&["sync"])?;
        d.has("aligned");
        let members = d.constant(u32::MAX.into());
        d.extra = Some(Extra::Exchange(Exchange { value: members.clone(), members, negated: false }));
        Ok(())
    }

    #[inline(always)]
    fn values(&self, registers: &[Row]) -> [Row; 2] {
        let rows = self.value.rows(registers);
        [
            Row::from_fn(|lane| rows[0][lane] ^ u32::from(self.negated)),
            if self.value.is_wide() { rows[1] } else { Row::ZERO },
        ]
    }

    /// The lanes that take part, with their values.
    #[inline(always)]
    fn gather(&self, context: &Context<'_>) -> Meeting<LANES> {
        let mut meeting = Meeting { lanes: context.lanes, values: self.values(context.registers) };
        if let Some(met) = context.met {
            meeting.lanes = met.lanes;
            meeting.values.iter_mut().zip(&met.values).for_each(|(own, all)| own.assign(all, met.lanes));
        }
        meeting
    }

    /// Sets two registers in each lane. `f` gets the lane's value, the mask of its members that take part, and all
    /// lanes' values.
    fn each_lane(
        self,
        to: [Register; 2],
        f: impl Fn(u64, Mask, &[u64; LANES]) -> [u64; 2] + Send + Sync + 'static,
    ) -> Decoded {
        Ok(Box::new(move |context| {
            let meeting = self.gather(context);
            let members = self.members.rows(context.registers)[0];
            let values =
                std::array::from_fn(|lane| u64::join(meeting.values[0][lane], meeting.values[1][lane]));
            for lane in each(context.lanes) {
                let results = f(values[lane], Mask::from(members[lane]) & meeting.lanes, &values);
                to.iter().zip(results).for_each(|(to, bits)| to.set(context.registers, lane, bits));
            }
            Flow::Next
        }))
    }
}

impl Op {
    pub fn meeting(&self, registers: &[Row], lanes: Mask) -> Meeting<LANES> {
        let Some(Extra::Exchange(exchange)) = self.extra.as_deref() else {
            return Meeting { lanes: 0, values: [Row::ZERO; 2] };
        };
        let taking_part = lanes & self.guard().map_or(lanes, |guard| guard.lanes(registers));
        let members = &exchange.members.rows(registers)[0];
        Meeting {
            lanes: each(taking_part).fold(0, |all, lane| all | Mask::from(members[lane])),
            values: exchange.values(registers),
        }
    }
}

/// `bar.warp.sync`
pub fn sync(d: &mut Decoder<'_, '_>) -> Decoded {
    let nothing = d.constant(0);
    Exchange::read(d, nothing, false)?;
    d.only_flows(Flow::Next)
}

pub fn activemask(d: &mut Decoder<'_, '_>) -> Decoded {
    d.mode(&["b32"])?;
    let to = d.destination(0, Type::B32)?;
    Ok(Box::new(move |context| {
        let lanes = context.lanes as u32;
        to.fill(context, |_| lanes);
        Flow::Next
    }))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// The operand `c` of `shfl` holds the last lane of a segment, and from bit 8 on the lane bits that number segments.
pub fn shfl(d: &mut Decoder<'_, '_>) -> Decoded {
    const LANE_BITS: i32 = LANES as i32 - 1;
    const SEGMENT_SHIFT: u32 = 8;
    /// Added to a source lane that lies within the segment. One row then serves both results, and the checks.
    const IS_VALID: i32 = LANES as i32;
    let mode = match d.mode(&["up", "down", "bfly", "idx"])? {
        "up" => Shuffle::Up,
        "down" => Shuffle::Down,
        "bfly" => Shuffle::Butterfly,
        _ => Shuffle::Index,
    };
    d.mode(&["b32"])?;
    let to = d.destination_pair(Type::B32)?;
    let value = d.source(1, Type::B32)?;
    let b = d.source(2, Type::B32)?;
    let c = d.source(3, Type::B32)?;
    let exchange = Exchange::read(d, value, false)?;
    Ok(vectorised(
        #[inline(always)]
        move |context| {
            let values = exchange.gather(context).values[0];
            let b = b.rows(context.registers)[0];
            let c = c.rows(context.registers)[0];
            let sources = Row::from_fn(|index| {
                let lane = index as i32;
                let b = b[index] as i32 & LANE_BITS;
                let segment = c[index] as i32 >> SEGMENT_SHIFT & LANE_BITS;
                let limit = lane & segment | c[index] as i32 & LANE_BITS & !segment;
                let source = match mode {
                    Shuffle::Up => lane - b,
                    Shuffle::Down => lane + b,
                    Shuffle::Butterfly => lane ^ b,
                    Shuffle::Index => lane & segment | b & !segment,
                };
                let valid = if mode == Shuffle::Up { source >= limit } else { source <= limit };
                (if valid { source | IS_VALID } else { lane }) as u32
            });
            to[0].fill(context, |lane| values[sources[lane] as usize % LANES]);
            *context.targets = sources;
            to[1].fill(context, |lane| sources[lane] >= IS_VALID as u32);
            Flow::Next
        },
    ))
}

pub fn vote(d: &mut Decoder<'_, '_>) -> Decoded {
    let mode = d.mode(&["all", "any", "uni", "ballot"])?;
    let ty = d.ty()?;
    let to = d.destination(0, ty)?;
    let Predicate(value, negated) = d.predicate(1)?;
    let exchange = Exchange::read(d, value, negated)?;
    // All modes are one formula without branches: `any` is "not none", and `uni` is "all or none".
    let all = matches!(mode, "all" | "uni");
    let none = matches!(mode, "uni" | "any");
    let ballot = mode == "ballot";
    let negate = mode == "any";
    Ok(vectorised(
        #[inline(always)]
        move |context| {
            let meeting = exchange.gather(context);
            let members = exchange.members.rows(context.registers)[0];
            let yes = meeting.values[0].nonzero() as u32;
            to.fill(context, |lane| {
                let members = members[lane] & meeting.lanes as u32;
                let agree = all & (members & !yes == 0) | none & (members & yes == 0);
                if ballot { members & yes } else { (agree != negate).into() }
            });
            Flow::Next
        },
    ))
}

pub fn r#match(d: &mut Decoder<'_, '_>) -> Decoded {
    let any = d.mode(&["any", "all"])? == "any";
    let ty = d.ty()?;
    let to = d.destination_pair(Type::B32)?;
    let value = d.source(1, ty)?;
    Exchange::read(d, value, false)?.each_lane(to, move |own, members, values| {
        let same = each(members)
            .filter(|&lane| number(ty, values[lane] ^ own) == 0)
            .fold(0, |all, lane| all | 1 << lane);
        if any || same == members { [same, 1] } else { [0, 0] }
    })
}

pub fn redux(d: &mut Decoder<'_, '_>) -> Decoded {
    let f: fn(i128, i128) -> i128 = match d.mode(&["add", "min", "max", "and", "or", "xor"])? {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        _ => |a, b| a ^ b,
    };
    let ty = if d.mode(&["s32", "u32", "b32"])? == "s32" { Type::S32 } else { Type::U32 };
    let to = d.destination(0, ty)?;
    let value = d.source(1, ty)?;
    Exchange::read(d, value, false)?.each_lane([to, Register::SINK], move |own, members, values| {
        [each(members).map(|lane| number(ty, values[lane])).reduce(f).map_or(own, |result| result as u64), 0]
    })
}

pub fn elect(d: &mut Decoder<'_, '_>) -> Decoded {
    let lanes = Source::Constant(std::sync::Arc::new([Row::from_fn(|lane| lane as u32), Row::ZERO]));
    let to = d.destination_pair(Type::B32)?;
    Exchange::read(d, lanes, false)?
        .each_lane(to, |own, members, _| [first(members) as u64, (first(members) as u64 == own).into()])
}
