//! Matrices that a warp holds together: `ldmatrix`, `stmatrix`, `movmatrix`, `mma` and `wmma`.

use rewarp_simt::{AccessKind, Addresses, Flow, each};

use super::format::{Format, Rounding};
use super::lanewise::{Source, Value};
use super::memory::{Address, done};
use super::warp::Exchange;
use super::{Context, Decoded, Decoder, LANES, Row};
use crate::types::Type;

#[derive(Clone, Copy)]
enum Element {
    Float(Format),
    Integer { bits: u32, signed: bool },
}

impl Element {
    fn named(name: &str) -> Option<Element> {
        let float = |ty| Format::of(ty).map(|(format, _)| Element::Float(format));
        match name {
            "f16" | "bf16" | "tf32" | "f32" | "f64" => float(Type::named(name)?),
            "e4m3" | "e5m2" => float(Type::named(&format!("{name}x2"))?),
            "b1" | "u4" | "s4" | "u8" | "s8" | "s32" => {
                Some(Element::Integer { bits: name[1..].parse().ok()?, signed: name.starts_with('s') })
            }
            _ => None,
        }
    }

    fn bits(self) -> usize {
        match self {
            Element::Float(format) => format.bits() as usize,
            Element::Integer { bits, .. } => bits as usize,
        }
    }

    fn decode(self, raw: u64) -> f64 {
        match self {
            Element::Float(format) => format.decode(raw),
            Element::Integer { bits, signed: true } => ((raw << (64 - bits)) as i64 >> (64 - bits)) as f64,
            Element::Integer { bits, .. } => (raw & ((1 << bits) - 1)) as f64,
        }
    }

    fn encode(self, value: f64, saturate: bool) -> u64 {
        match self {
            Element::Float(format) => format.encode(value, Rounding::Nearest),
            _ if saturate => (value as i32 as u32).into(),
            _ => (value as i64 as u32).into(),
        }
    }
}

/// How a matrix is spread over the registers of a warp. `wmma` leaves this open, and here follows `mma`.
#[derive(Clone, Copy)]
struct Fragment {
    element: Element,
    /// Of the matrix, or for the right operand of its transpose.
    rows: usize,
    columns: usize,
    /// How many neighbours in a row one lane holds.
    run: usize,
    is_right: bool,
}

impl Fragment {
    /// `role` is `a` or `b` for an operand, and anything else for the accumulator.
    fn new(role: &str, [m, n, k]: [usize; 3], element: Element) -> Decoded<Fragment> {
        let packed = (32 / element.bits()).max(1);
        let (rows, columns, run) = match role {
            "a" => (m, k, packed),
            "b" => (n, k, packed),
            _ => (m, n, 2),
        };
        let fits = rows % 8 == 0 && columns % (4 * run) == 0 && rows * columns * element.bits() >= 32 * LANES;
        fits.then_some(Fragment { element, rows, columns, run, is_right: role == "b" })
            .ok_or_else(|| "its shape is unknown".into())
    }

    fn register_type(self) -> Type {
        if self.element.bits() == 64 { Type::B64 } else { Type::B32 }
    }

    fn per_register(self) -> usize {
        (32 / self.element.bits()).max(1)
    }

    /// A fragment may have more registers than it needs, which repeat the first.
    fn registers<T>(self, all: Vec<T>) -> Decoded<Vec<T>> {
        let enough = all.len() * self.per_register() * LANES >= self.rows * self.columns;
        if enough { Ok(all) } else { Err("a fragment has too few registers".into()) }
    }

    /// The row and the column of a lane's element number `index`.
    fn place(self, lane: usize, index: usize) -> (usize, usize) {
        let (down, across) = (self.rows / 8, self.columns / (4 * self.run));
        let tile = index / self.run % (down * across);
        let (row, column) =
            if self.is_right { (tile / across, tile % across) } else { (tile % down, tile / down) };
        (8 * row + lane / 4, (4 * column + lane % 4) * self.run + index % self.run)
    }

    fn read(self, sources: &[Source], registers: &[Row]) -> Vec<f64> {
        let mut values = vec![0.0; self.rows * self.columns];
        for index in 0..values.len() / LANES {
            let (source, shift) =
                (&sources[index / self.per_register()], index % self.per_register() * self.element.bits());
            let (top, left) = self.place(0, index);
            for lane in 0..LANES {
                let at = (top + lane / 4) * self.columns + left + lane % 4 * self.run;
                values[at] = self.element.decode(source.bits(registers, lane) >> shift);
            }
        }
        values
    }
}

fn shape(d: &mut Decoder<'_, '_>) -> Decoded<[usize; 3]> {
    let parse = |name: &str| {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
            .filter(|shape| shape.iter().all(|size| (1..=256).contains(size)))
    };
    d.take(parse).ok_or_else(|| "its shape is unknown".into())
}

pub fn wmma(d: &mut Decoder<'_, '_>) -> Decoded {
    match d.mode(&["mma", "load", "store"])? {
        "mma" => mma(d),
        verb => transfer(d, verb == "load"),
    }
}

/// Sums are exact, or nearly, and rounded once. Hardware leaves its order and rounding unspecified.
pub fn mma(d: &mut Decoder<'_, '_>) -> Decoded {
    Exchange::whole_warp(d)?;
    d.modifiers.retain(|it| !matches!(*it, "row" | "col" | "rn" | "popc" | "and"));
    let (shape, saturate, differences) = (shape(d)?, d.has("satfinite"), d.has("xor"));
    let elements: Vec<_> = std::iter::from_fn(|| d.take(Element::named)).collect();
    let [result, left, right, start] = match elements[..] {
        [result, start] => [result, Element::Float(Format::F16), Element::Float(Format::F16), start],
        _ => super::decoder::exactly(elements)?,
    };
    let mut operand = |index, role, element| {
        let fragment = Fragment::new(role, shape, element)?;
        Ok::<_, String>((fragment, fragment.registers(d.sources(index, fragment.register_type())?)?))
    };
    let operands = [operand(1, "a", left)?, operand(2, "b", right)?, operand(3, "c", start)?];
    let result = Fragment::new("d", shape, result)?;
    let to = result.registers(d.destinations(0, result.register_type())?)?;
    Ok(Box::new(move |context| {
        let [a, b, c] =
            operands.each_ref().map(|(fragment, sources)| fragment.read(sources, context.registers));
        let [_, n, k] = shape;
        let sum = |(row, column): (usize, usize)| {
            let (pairs, start) = (a[row * k..][..k].iter().zip(&b[column * k..]), c[row * n + column]);
            match left.bits() {
                64 => pairs.fold(start, |sum, (a, b)| a.mul_add(*b, sum)),
                _ if differences => pairs.fold(start, |sum, (a, b)| sum + (a - b).abs()),
                _ => pairs.fold(start, |sum, (a, b)| sum + a * b),
            }
        };
        for (number, register) in to.iter().enumerate() {
            for lane in each(context.lanes) {
                let bits = (0..result.per_register()).fold(0, |all, part| {
                    let value = sum(result.place(lane, number * result.per_register() + part));
                    all | result.element.encode(value, saturate) << (part * result.element.bits())
                });
                register.set(context.registers, lane, bits);
            }
        }
        Flow::Next
    }))
}

/// `wmma.load` and `wmma.store`.
fn transfer(d: &mut Decoder<'_, '_>, loads: bool) -> Decoded {
    Exchange::whole_warp(d)?;
    let (role, shape, space) = (d.mode(&["a", "b", "c", "d"])?, shape(d)?, d.space());
    let fragment = Fragment::new(role, shape, d.take(Element::named).ok_or("its type is unknown")?)?;
    let along_rows = (d.mode(&["row", "col"])? == "row") != fragment.is_right;
    let (address, ty) = (Address::read(d, loads.into(), space)?, fragment.register_type());
    let dense = if along_rows { fragment.columns } else { fragment.rows };
    let stride = if d.count() > 2 { d.source(2, Type::B32)? } else { d.constant(dense as u64) };
    // Elements smaller than a byte are always neighbours in memory, and move a register at a time.
    let (bits, per_register) = (fragment.element.bits(), fragment.per_register());
    let (size, step) = if bits < 8 { (4, per_register) } else { (bits as u32 / 8, 1) };
    let addresses = move |context: &Context<'_>, index: usize| {
        let (start, strides) = (address.resolve(context), &stride.rows(context.registers)[0]);
        Addresses::from_fn(|lane| {
            let (row, column) = fragment.place(lane, index);
            let (major, minor) = if along_rows { (row, column) } else { (column, row) };
            start
                .get(lane)
                .wrapping_add((major as u64 * u64::from(strides[lane]) + minor as u64) * bits as u64 / 8)
        })
    };
    let parts = move |registers: usize| {
        (0..registers * per_register)
            .step_by(step)
            .map(move |index| (index, index / per_register, index % per_register * bits))
    };
    let words = size.div_ceil(4) as usize;
    if loads {
        let to = fragment.registers(d.destinations(0, ty)?)?;
        return Ok(Box::new(move |context| {
            let mut values = vec![[0; LANES]; to.len()];
            for (index, number, shift) in parts(to.len()) {
                let mut rows = [Row::ZERO; 2];
                if let Err(fault) = context.load(&addresses(context, index), size, &mut rows[..words]) {
                    return fault;
                }
                (0..LANES).for_each(|lane| {
                    values[number][lane] |= u64::join(rows[0][lane], rows[1][lane]) << shift
                });
            }
            to.iter()
                .zip(values)
                .for_each(|(register, values)| register.fill_any(context, |lane| values[lane]));
            Flow::Next
        }));
    }
    let from = fragment.registers(d.sources(1, ty)?)?;
    Ok(Box::new(move |context| {
        let all: Vec<_> = parts(from.len())
            .map(|(index, number, shift)| (addresses(context, index), number, shift))
            .collect();
        done(all.iter().try_for_each(|(to, ..)| context.probe(to, size, AccessKind::Write)).and_then(|()| {
            all.iter().try_for_each(|(to, number, shift)| {
                let rows = [0, 32].map(|half| {
                    Row::from_fn(|lane| (from[*number].bits(context.registers, lane) >> shift >> half) as u32)
                });
                context.store(to, size, &rows[..words])
            })
        }))
    }))
}

/// Transposes an 8 by 8 matrix of 16-bit elements, of which each lane holds two neighbours in a row.
fn transposed(matrix: &Row) -> Row {
    let element = |row: usize, column: usize| matrix[4 * row + column / 2] >> (column % 2 * 16) & 0xffff;
    Row::from_fn(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16)
}

pub fn movmatrix(d: &mut Decoder<'_, '_>) -> Decoded {
    Exchange::whole_warp(d)?;
    let (_, _, _, (to, [from])) =
        (d.mode(&["m8n8"])?, d.mode(&["trans"])?, d.mode(&["b16"])?, d.operands(Type::B32, [Type::B32])?);
    Ok(Box::new(move |context| {
        let result = transposed(&from.rows(context.registers)[0]);
        to.fill(context, |lane| result[lane]);
        Flow::Next
    }))
}

/// `ldmatrix` and `stmatrix`. Each group of eight lanes gives the addresses of one matrix's rows.
pub fn rows(d: &mut Decoder<'_, '_>) -> Decoded {
    Exchange::whole_warp(d)?;
    let (_, _, _) = (d.mode(&["m8n8"])?, d.mode(&["b16"])?, d.mode(&["x1", "x2", "x4"])?);
    let (loads, transposes, space) = (d.name == "ldmatrix", d.has("trans"), d.space());
    let address = Address::read(d, loads.into(), space)?;
    let turned = move |matrix: Row| if transposes { transposed(&matrix) } else { matrix };
    let addressing =
        |count: usize| if count <= 4 { Ok((1 << (8 * count)) - 1) } else { Err("it has too many registers") };
    if loads {
        let to = d.destinations(0, Type::B32)?;
        let addressing: u64 = addressing(to.len())?;
        return Ok(Box::new(move |context| {
            let (lanes, mut words) = (context.lanes, [Row::ZERO; 4]);
            context.lanes &= addressing;
            if let Err(fault) = context.load(&address.resolve(context), 16, &mut words) {
                return fault;
            }
            context.lanes = lanes;
            for (number, register) in to.iter().enumerate() {
                let matrix = turned(Row::from_fn(|lane| words[lane % 4][8 * number + lane / 4]));
                register.fill(context, |lane| matrix[lane]);
            }
            Flow::Next
        }));
    }
    let from = d.sources(1, Type::B32)?;
    let addressing = addressing(from.len())?;
    Ok(Box::new(move |context| {
        let matrices: Vec<_> = from.iter().map(|source| turned(source.rows(context.registers)[0])).collect();
        let words = [0, 1, 2, 3]
            .map(|word| Row::from_fn(|lane| matrices.get(lane / 8).map_or(0, |it| it[lane % 8 * 4 + word])));
        context.lanes &= addressing;
        done(context.store(&address.resolve(context), 16, &words))
    }))
}
