//! The elements of matrices, and which lane holds which.

use rewarp_simt::each;

use crate::exec::format::{Format, Rounding};
use crate::exec::lanewise::Source;
use crate::exec::{Context, Decoded, LANES, Row};
use crate::load::Register;
use crate::types::Type;

#[derive(Clone, Copy)]
pub enum Element {
    Float(Format),
    Integer { bits: u32, signed: bool },
}

impl Element {
    pub fn named(name: &str) -> Option<Element> {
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

    pub fn bits(self) -> usize {
        match self {
            Element::Float(format) => format.bits() as usize,
            Element::Integer { bits, .. } => bits as usize,
        }
    }

    pub fn decode(self, raw: u64) -> f64 {
        match self {
            Element::Float(format) => format.decode(raw),
            Element::Integer { bits, signed: true } => ((raw << (64 - bits)) as i64 >> (64 - bits)) as f64,
            Element::Integer { bits, .. } => (raw & ((1 << bits) - 1)) as f64,
        }
    }

    pub fn encode(self, value: f64, saturate: bool) -> u64 {
        match self {
            Element::Float(format) => format.encode(value, Rounding::Nearest),
            _ if saturate => (value as i32 as u32).into(),
            _ => (value as i64 as u32).into(),
        }
    }
}

/// How a matrix is spread over the registers of a warp. `wmma` leaves this open, and here follows `mma`.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub element: Element,
    /// Of the matrix, or for the right operand of its transpose.
    pub rows: usize,
    pub columns: usize,
    /// How many neighbours in a row one lane holds.
    run: usize,
    pub is_right: bool,
}

impl Fragment {
    /// `role` is `a` or `b` for an operand, and anything else for the accumulator.
    pub fn new(role: &str, [m, n, k]: [usize; 3], element: Element) -> Decoded<Fragment> {
        let packed = (32 / element.bits()).max(1);
        let (rows, columns, run) = match role {
            "a" => (m, k, packed),
            "b" => (n, k, packed),
            _ => (m, n, 2),
        };
        let fits = rows % 8 == 0 && columns % (4 * run) == 0 && rows * columns * element.bits() >= 32 * LANES;
        if !fits {
            return Err("its shape is unknown".into());
        }
        Ok(Fragment { element, rows, columns, run, is_right: role == "b" })
    }

    pub fn register_type(self) -> Type {
        if self.element.bits() == 64 { Type::B64 } else { Type::B32 }
    }

    pub fn per_register(self) -> usize {
        (32 / self.element.bits()).max(1)
    }

    /// A fragment may have more registers than it needs, which repeat the first.
    pub fn registers<T>(self, all: Vec<T>) -> Decoded<Vec<T>> {
        let enough = all.len() * self.per_register() * LANES >= self.rows * self.columns;
        if enough { Ok(all) } else { Err("a fragment has too few registers".into()) }
    }

    /// The row and the column of a lane's element number `index`.
    pub fn place(self, lane: usize, index: usize) -> (usize, usize) {
        let down = self.rows / 8;
        let across = self.columns / (4 * self.run);
        let tile = index / self.run % (down * across);
        let (row, column) =
            if self.is_right { (tile / across, tile % across) } else { (tile % down, tile / down) };
        (8 * row + lane / 4, (4 * column + lane % 4) * self.run + index % self.run)
    }

    pub fn read(self, sources: &[Source], registers: &[Row]) -> Vec<f64> {
        let mut values = vec![0.0; self.rows * self.columns];
        for index in 0..values.len() / LANES {
            let source = &sources[index / self.per_register()];
            let shift = index % self.per_register() * self.element.bits();
            let (top, left) = self.place(0, index);
            for lane in 0..LANES {
                let at = (top + lane / 4) * self.columns + left + lane % 4 * self.run;
                values[at] = self.element.decode(source.bits(registers, lane) >> shift);
            }
        }
        values
    }

    /// Sets the executing lanes' elements from their rows and columns.
    pub fn write(
        self,
        to: &[Register],
        context: &mut Context<'_>,
        saturate: bool,
        value: impl Fn(usize, usize) -> f64,
    ) {
        for (number, register) in to.iter().enumerate() {
            for lane in each(context.lanes) {
                let bits = (0..self.per_register()).fold(0, |all, part| {
                    let (row, column) = self.place(lane, number * self.per_register() + part);
                    all | self.element.encode(value(row, column), saturate) << (part * self.element.bits())
                });
                register.set(context.registers, lane, bits);
            }
        }
    }
}
