//! Matrices that a warp holds together: `ldmatrix`, `stmatrix`, `movmatrix`, `mma` and `wmma`.

mod explain;
mod fragment;
mod sparse;
mod tiles;
mod warpgroup;

use fragment::{Element, Fragment};
use rewarp_simt::{AccessKind, Addresses, Flow, add_product, each};
use sparse::Sparsity;
pub use warpgroup::wgmma;

use super::float::double;
use super::format::Format;
use super::lanewise::Value;
use super::memory::{Address, done};
use super::warp::Exchange;
use super::{Context, Decoded, Decoder, LANES, Row, Run};
use crate::types::Type;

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

/// `mma` and `wmma.mma`. Sums are exact, or nearly, and rounded once. Hardware leaves its order and rounding
/// unspecified.
pub fn mma(d: &mut Decoder<'_, '_>) -> Decoded {
    Exchange::whole_warp(d)?;
    // A fragment of `wmma` is laid out alike whichever way it was loaded. For `mma` the layouts say where elements are.
    let layouts: Vec<_> = std::iter::from_fn(|| d.one_of(&["row", "col"])).collect();
    if d.name == "mma" && layouts != ["row", "col"] {
        return Err("the software device lacks its layouts; it has only .row.col".into());
    }
    d.modifiers.retain(|it| !matches!(*it, "rn" | "popc" | "and"));
    let shape = shape(d)?;
    let saturate = d.has("satfinite");
    let differences = d.has("xor");
    let elements: Vec<_> = std::iter::from_fn(|| d.take(Element::named)).collect();
    let [result, left, right, start] = match elements[..] {
        [result, start] => [result, Element::Float(Format::F16), Element::Float(Format::F16), start],
        _ => super::decoder::exactly(elements)?,
    };
    let is_sparse = d.one_of(&["sp", "sp::ordered_metadata"]).is_some();
    let [m, n, k] = shape;
    let kept = if is_sparse { k / 2 } else { k };
    let mut operand = |index, role, element| {
        let shape = if role == "a" { [m, n, kept] } else { shape };
        let fragment = Fragment::new(role, shape, element)?;
        Ok::<_, String>((fragment, fragment.registers(d.sources(index, fragment.register_type())?)?))
    };
    let operands = [operand(1, "a", left)?, operand(2, "b", right)?, operand(3, "c", start)?];
    let sparsity = if is_sparse { Some(Sparsity::read(d, shape, left.bits())?) } else { None };
    let result = Fragment::new("d", shape, result)?;
    let to = result.registers(d.destinations(0, result.register_type())?)?;
    let tiled = if is_sparse || differences { None } else { tiles::Product::new(&operands, result, &to) };
    let general: Run = Box::new(move |context| {
        let [a, b, c] =
            operands.each_ref().map(|(fragment, sources)| fragment.read(sources, context.registers));
        for values in [&a, &b, &c] {
            context.multiplies(values);
        }
        if sparsity.is_none() && context.explained_lanes() != 0 {
            let [a, b, c] =
                operands.each_ref().map(|(fragment, sources)| fragment.matrix(sources, context.registers));
            explain::product(context, [a, b], Some(c), result, &to);
        }
        let mut sums = c;
        if let Some(sparsity) = &sparsity {
            let columns = sparsity.columns(context.registers);
            for (at, sum) in sums.iter_mut().enumerate() {
                let terms =
                    (at / n * kept..(at / n + 1) * kept).map(|term| a[term] * b[at % n * k + columns[term]]);
                *sum = terms.fold(*sum, |sum, term| sum + term);
            }
        } else if left.bits() == 64 || differences {
            for (at, sum) in sums.iter_mut().enumerate() {
                for (&a, &b) in a[at / n * k..][..k].iter().zip(&b[at % n * k..]) {
                    *sum = if differences {
                        *sum + (a - b).abs()
                    } else {
                        double(a.mul_add(b, *sum), [a, b, *sum])
                    };
                }
            }
        } else {
            add_product(&a, &b, k, &mut sums);
        }
        result.write(&to, context, saturate, &sums);
        Flow::Next
    });
    Ok(match tiled {
        Some(tiled) => tiled.or_else(general),
        None => general,
    })
}

/// `wmma.load` and `wmma.store`.
fn transfer(d: &mut Decoder<'_, '_>, loads: bool) -> Decoded {
    Exchange::whole_warp(d)?;
    let role = d.mode(&["a", "b", "c", "d"])?;
    let shape = shape(d)?;
    let space = d.space();
    let fragment = Fragment::new(role, shape, d.take(Element::named).ok_or("its type is unknown")?)?;
    let along_rows = (d.mode(&["row", "col"])? == "row") != fragment.is_right;
    let address = Address::read(d, loads.into(), space)?;
    let ty = fragment.register_type();
    let dense = if along_rows { fragment.columns } else { fragment.rows };
    let stride = if d.count() > 2 { d.source(2, Type::B32)? } else { d.constant(dense as u64) };
    // Elements smaller than a byte are always neighbours in memory, and move a register at a time.
    let bits = fragment.element.bits();
    let per_register = fragment.per_register();
    let (size, step) = if bits < 8 { (4, per_register) } else { (bits as u32 / 8, 1) };
    let addresses = move |context: &Context<'_>, index: usize| {
        let start = address.resolve(context);
        let strides = &stride.rows(context.registers)[0];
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
    let pieces = move |context: &Context<'_>, at: &Addresses<LANES>, number: usize, shift: usize| -> Vec<_> {
        let piece = |lane| explain::Piece {
            number,
            lane,
            byte: shift as u32 / 8,
            bytes: size,
            address: at.get(lane),
        };
        each(context.explained_lanes() & context.lanes).map(piece).collect()
    };
    if loads {
        let to = fragment.registers(d.destinations(0, ty)?)?;
        return Ok(Box::new(move |context| {
            let mut values = vec![[0; LANES]; to.len()];
            for (index, number, shift) in parts(to.len()) {
                let mut rows = [Row::ZERO; 2];
                let at = addresses(context, index);
                if let Err(fault) = context.load(&at, size, &mut rows[..words]) {
                    return fault;
                }
                pieces(context, &at, number, shift).iter().for_each(|piece| piece.loaded(context, &to));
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
                pieces(context, to, *number, *shift).iter().for_each(|piece| piece.stored(context, &from));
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
    d.mode(&["m8n8"])?;
    d.mode(&["trans"])?;
    d.mode(&["b16"])?;
    let (to, [from]) = d.operands(Type::B32, [Type::B32])?;
    Ok(Box::new(move |context| {
        let result = transposed(&from.rows(context.registers)[0]);
        to.fill(context, |lane| result[lane]);
        Flow::Next
    }))
}

/// `ldmatrix` and `stmatrix`. Each group of eight lanes gives the addresses of one matrix's rows.
pub fn rows(d: &mut Decoder<'_, '_>) -> Decoded {
    Exchange::whole_warp(d)?;
    d.mode(&["m8n8"])?;
    d.mode(&["b16"])?;
    d.mode(&["x1", "x2", "x4"])?;
    let loads = d.name == "ldmatrix";
    let transposes = d.has("trans");
    let space = d.space();
    let address = Address::read(d, loads.into(), space)?;
    let turned = move |matrix: Row| if transposes { transposed(&matrix) } else { matrix };
    let addressing =
        |count: usize| if count <= 4 { Ok((1 << (8 * count)) - 1) } else { Err("it has too many registers") };
    if loads {
        let to = d.destinations(0, Type::B32)?;
        let addressing: u64 = addressing(to.len())?;
        return Ok(Box::new(move |context| {
            let lanes = context.lanes;
            let mut words = [Row::ZERO; 4];
            context.lanes &= addressing;
            let rows = address.resolve(context);
            if let Err(fault) = context.load(&rows, 16, &mut words) {
                return fault;
            }
            context.lanes = lanes;
            for piece in explain::pieces_of_rows(context, to.len(), transposes, |lane| rows.get(lane)) {
                piece.loaded(context, &to);
            }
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
        let rows = address.resolve(context);
        for piece in explain::pieces_of_rows(context, from.len(), transposes, |lane| rows.get(lane)) {
            piece.stored(context, &from);
        }
        context.lanes &= addressing;
        done(context.store(&rows, 16, &words))
    }))
}
