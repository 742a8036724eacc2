//! Tells a debugger which elements went into each element of a product.
//!
//! `origin` uses this to follow a NaN through a matrix instruction. It runs only when a debugger asks.

use rewarp_api::flow::{Float, Relation};
use rewarp_simt::each;
use rewarp_simt::links::{self, Link, Place};

use super::fragment::{Element, Fragment};
use crate::exec::lanewise::Source;
use crate::exec::{Context, LANES, Row};
use crate::load::Register;

/// The elements of a matrix, row after row.
pub struct Matrix {
    pub element: Element,
    pub places: Vec<links::Element>,
}

/// These bytes of a lane's operand.
fn part_of(source: &Source, registers: &[Row], lane: usize, byte: u32, bytes: u32) -> links::Element {
    let place = match source {
        Source::Register(register) => Place::Register { row: register.row, lane, byte },
        Source::Constant(_) => Place::Constant,
    };
    links::Element { place, bytes, bits: source.bits(registers, lane) >> (8 * byte) }
}

impl Element {
    fn float(self) -> Option<Float> {
        match self {
            Element::Float(format) => Some(format.described()),
            Element::Integer { .. } => None,
        }
    }
}

impl Fragment {
    /// The place and the bits of each element of the matrix that `sources` hold.
    pub fn matrix(self, sources: &[Source], registers: &[Row]) -> Matrix {
        let bytes = self.element.bits() as u32 / 8;
        let mut places =
            vec![links::Element { place: Place::Constant, bytes, bits: 0 }; self.rows * self.columns];
        for index in 0..places.len() / LANES {
            for lane in 0..LANES {
                let (row, column) = self.place(lane, index);
                let byte = (index % self.per_register()) as u32 * bytes;
                places[row * self.columns + column] =
                    part_of(&sources[index / self.per_register()], registers, lane, byte, bytes);
            }
        }
        Matrix { element: self.element, places }
    }
}

/// Links each explained element of `a` times the transpose of `b`, plus `start`, to its chief inputs. It must be called
/// before the registers `to` are written.
pub fn product(
    context: &mut Context<'_>,
    [a, b]: [Matrix; 2],
    start: Option<Matrix>,
    result: Fragment,
    to: &[Register],
) {
    let (Some(left), Some(right), Some(sum)) = (a.element.float(), b.element.float(), result.element.float())
    else {
        return;
    };
    let start = start.filter(|it| it.element.float() == Some(sum));
    let depth = a.places.len() / result.rows;
    let bytes = sum.bits / 8;
    for lane in each(context.explained_lanes() & context.lanes) {
        for index in 0..to.len() * result.per_register() {
            let (row, column) = result.place(lane, index);
            let terms = a.places[row * depth..][..depth].iter().zip(&b.places[column * depth..]);
            let terms = terms.map(|(&x, &y)| [(x, a.element.decode(x.bits)), (y, b.element.decode(y.bits))]);
            let Some([x, y]) = links::chief_term(terms) else { continue };
            let old = start.as_ref().map(|it| it.places[row * result.columns + column]);
            let byte = (index % result.per_register()) as u32 * bytes;
            context.link(Link {
                lane,
                to: Place::Register { row: to[index / result.per_register()].row, lane, byte },
                bytes,
                relation: Relation::Product { factors: [left, right], sum },
                from: [x, y].into_iter().chain(old).collect(),
            });
        }
    }
}

fn copy(context: &mut Context<'_>, lane: usize, to: Place, from: links::Element) {
    context.link(Link { lane, to, bytes: from.bytes, relation: Relation::Copy, from: vec![from] });
}

/// For `ldmatrix` and `stmatrix`: the pieces of `count` registers that are explained. `rows` gives each lane's address.
pub fn pieces_of_rows(
    context: &Context<'_>,
    count: usize,
    transposes: bool,
    rows: impl Fn(usize) -> u64,
) -> Vec<Piece> {
    let mut pieces = Vec::new();
    if context.explained_lanes() == 0 {
        return pieces;
    }
    for number in 0..count {
        for lane in each(context.explained_lanes() & context.lanes) {
            if !transposes {
                let address = rows(8 * number + lane / 4) + 4 * (lane as u64 % 4);
                pieces.push(Piece { number, lane, byte: 0, bytes: 4, address });
                continue;
            }
            for half in 0..2 {
                let address = rows(8 * number + lane % 4 * 2 + half) + 2 * (lane as u64 / 4);
                pieces.push(Piece { number, lane, byte: 2 * half as u32, bytes: 2, address });
            }
        }
    }
    pieces
}

/// Bytes of one of a fragment's registers, and their place in memory.
pub struct Piece {
    pub number: usize,
    pub lane: usize,
    pub byte: u32,
    pub bytes: u32,
    pub address: u64,
}

impl Piece {
    pub fn loaded(&self, context: &mut Context<'_>, to: &[Register]) {
        let place = Place::Register { row: to[self.number].row, lane: self.lane, byte: self.byte };
        copy(context, self.lane, place, context.element_at(self.lane, self.address, self.bytes));
    }

    pub fn stored(&self, context: &mut Context<'_>, from: &[Source]) {
        let part = part_of(&from[self.number], context.registers, self.lane, self.byte, self.bytes);
        copy(context, self.lane, Place::Memory(self.address), part);
    }
}
