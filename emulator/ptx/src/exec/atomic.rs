//! The atomic instructions, `atom` and `red`. A warp's lanes take their turns in order, lowest first.

use std::sync::Arc;

use rewarp_simt::{AccessKind, Change, Flow, Pc, Signal};

use super::decoder::wrong_type;
use super::float::{double, pick};
use super::format::{Format, Rounding};
use super::integer::number;
use super::lanewise::{Source, Value, vectorised};
use super::mbarrier;
use super::memory::{Address, done, ordering, poll, vector_size};
use super::{Context, Decoded, Decoder, Extra, LANES, Row, Run};
use crate::load::Register;
use crate::types::{Space, Type};

/// The operations that `red` and bulk copies have too, unlike `exch` and `cas`.
pub const REDUCTIONS: [&str; 8] = ["add", "and", "or", "xor", "min", "max", "inc", "dec"];

/// `atom` and `red`.
pub fn update(d: &mut Decoder<'_, '_>) -> Decoded {
    ordering(d);
    let space = d.space();
    let ty = d.ty()?;
    d.has("noftz");
    let operation = match d.one_of(&["exch", "cas"]) {
        Some(operation) => operation,
        None => d.mode(&REDUCTIONS)?,
    };
    if ty == Type::B128 && !REDUCTIONS.contains(&operation) {
        return exchange_wide(d, space, operation == "cas");
    }
    if d.has("async") {
        return reduce_later(d, space, ty, change(operation, ty, space)?);
    }
    if ty.bits() > 64 || ty.bits() < 16 {
        return wrong_type(ty);
    }
    let first = usize::from(d.name == "atom");
    let address = Address::read(d, first, space)?;
    let values = d.sources(first + 1, ty)?;
    let other = if operation == "cas" { d.source(first + 2, ty)? } else { d.constant(0) };
    let results = if first == 1 { d.destinations(0, ty)? } else { vec![Register::SINK; values.len()] };
    vector_size(d, ty, values.len())?;
    let size = ty.bytes();
    let is_used = first == 1 && !d.result_is_unused;
    let waits = is_used && !ty.is_float() && !matches!(operation, "min" | "max");
    let can_defer = !is_used && operation != "cas" && size >= 4 && values.len() == 1;
    let defers = if can_defer { Some(d.pc) } else { None };
    let atomic =
        Atomic { address, elements: results.into_iter().zip(values).collect(), other, size, waits, defers };
    Ok(match operation {
        "add" if size == 4 && !ty.is_float() => atomic.inlined::<4>(d, |old, b, _| old.wrapping_add(b)),
        "inc" if size == 4 && !ty.is_float() => {
            atomic.inlined::<4>(d, |old, b, _| if old as u32 >= b as u32 { 0 } else { old + 1 })
        }
        _ => atomic.general(d, change(operation, ty, space)?),
    })
}

/// `atom.exch.b128` and `atom.cas.b128`.
fn exchange_wide(d: &mut Decoder<'_, '_>, space: Space, compares: bool) -> Decoded {
    let to = d.destination(0, Type::B128)?;
    let address = Address::read(d, 1, space)?;
    let expected = if compares { Some(d.source(2, Type::B128)?) } else { None };
    let new = d.source(2 + usize::from(compares), Type::B128)?;
    Ok(Box::new(move |context| {
        let wide = |source: &Source| -> [u128; LANES] {
            let rows = source.words::<4>(context.registers);
            std::array::from_fn(|lane| {
                rows.iter().rev().fold(0, |all, row| all << 32 | u128::from(row[lane]))
            })
        };
        let expected = expected.as_ref().map(wide);
        let new = wide(&new);
        let addresses = address.resolve(context);
        let mut olds = [0; LANES];
        let mut is_idle = false;
        let outcome = context.update_wide(&addresses, |lane, old| {
            let stored = if expected.as_ref().is_none_or(|it| it[lane] == old) { new[lane] } else { old };
            olds[lane] = old;
            is_idle |= stored == old;
            stored
        });
        if let Err(fault) = outcome {
            return fault;
        }
        for word in 0..4 {
            let row = Row::from_fn(|lane| (olds[lane] >> (32 * word)) as u32);
            context.registers[to.row as usize + word].assign(&row, context.lanes);
        }
        if is_idle {
            poll(context, &addresses);
        }
        Flow::Next
    }))
}

/// `red.async`
fn reduce_later(d: &mut Decoder<'_, '_>, space: Space, ty: Type, change: Arc<Change>) -> Decoded {
    let address = Address::read(d, 0, space)?;
    let value = d.source(1, ty)?;
    let barrier = mbarrier::operand(d, 2)?;
    let run = move |context: &mut Context<'_>| {
        let values: [u64; LANES] = std::array::from_fn(|lane| value.bits(context.registers, lane));
        let barrier = barrier.resolve(context);
        context.require(&barrier, mbarrier::BYTES, AccessKind::Atomic)?;
        context.update(&address.resolve(context), ty.bytes(), |lane, old| change(old, values[lane], 0))?;
        mbarrier::signal(context, &barrier, Signal { arrivals: 0, bytes: ty.bytes() })
    };
    Ok(Box::new(move |context| done(run(context))))
}

/// The function from the old value and two operands to the new value. Outside shared memory, it flushes `f32`
/// subnormals.
pub fn change(operation: &str, ty: Type, space: Space) -> Decoded<Arc<Change>> {
    if !(16..=64).contains(&ty.bits()) {
        return wrong_type(ty);
    }
    let Some((format, count)) = Format::of(ty) else {
        let f: fn(Type, u64, u64, u64) -> u64 = match operation {
            "add" => |_, old, b, _| old.wrapping_add(b),
            "and" => |_, old, b, _| old & b,
            "or" => |_, old, b, _| old | b,
            "xor" => |_, old, b, _| old ^ b,
            "exch" => |_, _, b, _| b,
            "cas" => |ty, old, b, c| if number(ty, old) == number(ty, b) { c } else { old },
            "min" => |ty, old, b, _| number(ty, old).min(number(ty, b)) as u64,
            "max" => |ty, old, b, _| number(ty, old).max(number(ty, b)) as u64,
            "inc" => |ty, old, b, _| if number(ty, old) >= number(ty, b) { 0 } else { old.wrapping_add(1) },
            _ => |ty, old, b, _| if old == 0 || number(ty, old) > number(ty, b) { b } else { old - 1 },
        };
        return Ok(Arc::new(move |old, b, c| f(ty, old, b, c)));
    };
    let f: fn(f64, f64) -> f64 = match operation {
        "add" => |a, b| a + b,
        "min" => |a, b| pick(a, b, true),
        "max" => |a, b| pick(a, b, false),
        _ => return wrong_type(ty),
    };
    let flush = move |bits| if ty == Type::F32 && space != Space::Shared { format.flush(bits) } else { bits };
    Ok(Arc::new(move |old, b, _| {
        (0..count).map(|index| index * format.bits()).fold(0, |all, shift| {
            let [old, b] = [old, b].map(|bits| format.decode(flush(bits >> shift)));
            let value = double(f(old, b), [old, b]);
            all | flush(format.encode(value, Rounding::Nearest)) << shift
        })
    }))
}

struct Atomic {
    address: Address,
    /// The result's register and the operand, for each element of a vector.
    elements: Vec<(Register, Source)>,
    /// The value that `cas` stores.
    other: Source,
    size: u32,
    /// Whether a lane that changes nothing may be waiting for another thread.
    waits: bool,
    /// The instruction's pc, if its update may be put off because nothing reads its result.
    defers: Option<Pc>,
}

impl super::Op {
    pub fn change(&self) -> Option<&Change> {
        if let Some(Extra::Update(change)) = self.extra.as_deref() { Some(&**change) } else { None }
    }
}

impl Atomic {
    fn inlined<const SIZE: u32>(
        self,
        d: &mut Decoder<'_, '_>,
        f: impl Fn(u64, u64, u64) -> u64 + Copy + Send + Sync + 'static,
    ) -> Run {
        d.extra = Some(Extra::Update(Arc::new(f)));
        vectorised(
            #[inline(always)]
            move |context| self.run(context, SIZE, f),
        )
    }

    fn general(self, d: &mut Decoder<'_, '_>, f: Arc<Change>) -> Run {
        d.extra = Some(Extra::Update(f.clone()));
        Box::new(move |context| self.run(context, self.size, &*f))
    }

    #[inline(always)]
    fn run(&self, context: &mut Context<'_>, size: u32, f: impl Fn(u64, u64, u64) -> u64) -> Flow {
        let mut addresses = self.address.resolve(context);
        let whole = size * self.elements.len() as u32;
        if whole > size
            && let Err(fault) = context.probe(&addresses, whole, AccessKind::Atomic)
        {
            return fault;
        }
        for (result, value) in &self.elements {
            let rows = |source: &Source| {
                let rows = source.rows(context.registers);
                (rows[0], if size > 4 && source.is_wide() { rows[1] } else { Row::ZERO })
            };
            let value = rows(value);
            let other = rows(&self.other);
            let mut olds = [0; LANES];
            let mut idle = false;
            let operand = |lane: usize| u64::join(value.0[lane], value.1[lane]);
            if let Some(pc) = self.defers
                && context.defer(pc, &addresses, size, operand)
            {
                break;
            }
            let outcome = context.update(
                &addresses,
                size,
                #[inline(always)]
                |lane, old| {
                    let new = f(old, operand(lane), u64::join(other.0[lane], other.1[lane]));
                    olds[lane] = old;
                    idle |= (new ^ old) << (64 - 8 * size) == 0;
                    new
                },
            );
            if let Err(fault) = outcome {
                return fault;
            }
            result.fill_any(context, |lane| olds[lane]);
            if idle && self.waits {
                poll(context, &addresses);
            }
            addresses.low.iter_mut().for_each(|low| *low = low.wrapping_add(size));
        }
        Flow::Next
    }
}
