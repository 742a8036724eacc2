//! The element types of matrix instructions, and which lane holds which element.
//!
//! A *fragment* is the part of a matrix that one lane has in its registers. [`Fragment`] gathers a whole matrix from
//! those, and spreads one back.

use rewarp_simt::with_vector_units;

use crate::exec::float::single;
use crate::exec::format::{Format, Rounding};
use crate::exec::lanewise::{Source, Value};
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

    /// In each lane, the element with this index among those of an operand.
    pub fn decode_rows(self, rows: &[Row], index: usize) -> [f64; LANES] {
        let shift = (index * self.bits()) as u32;
        with_vector_units(
            #[inline(always)]
            || {
                let mut values = [0.0; LANES];
                let words = values.iter_mut().zip(rows[0].0);
                match self {
                    Element::Float(Format::F64) => {
                        for ((value, low), high) in words.zip(rows[1].0) {
                            *value = f64::join(low, high);
                        }
                    }
                    Element::Float(format) => {
                        for (value, word) in words {
                            *value = format.widen(word >> shift).into();
                        }
                    }
                    Element::Integer { bits, signed } => {
                        let kept = if signed { -1 } else { (1 << bits) - 1 };
                        for (value, word) in words {
                            *value = ((word >> shift << (32 - bits)) as i32 >> (32 - bits) & kept).into();
                        }
                    }
                }
                values
            },
        )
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
    /// The matrix's shape. The right operand, B, is kept transposed.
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

    /// Checks that there are enough registers for the fragment. There may be more, which then repeat the first ones.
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

    /// How far a lane's element lies in the matrix from the same element of lane 0.
    #[inline(always)]
    fn offset(self, lane: usize) -> usize {
        lane / 4 * self.columns + lane % 4 * self.run
    }

    /// Where lane 0's element number `index` lies.
    fn corner(self, index: usize) -> usize {
        let (top, left) = self.place(0, index);
        top * self.columns + left
    }

    /// The matrix, row after row.
    pub fn read(self, sources: &[Source], registers: &[Row]) -> Vec<f64> {
        let mut values = vec![0.0; self.rows * self.columns];
        let per_register = self.per_register();
        for (number, source) in sources[..values.len() / LANES / per_register].iter().enumerate() {
            for part in 0..per_register {
                let decoded = self.element.decode_rows(source.rows(registers), part);
                let values = &mut values[self.corner(number * per_register + part)..];
                for (lane, value) in decoded.into_iter().enumerate() {
                    values[self.offset(lane)] = value;
                }
            }
        }
        values
    }

    /// Sets the executing lanes' elements from a matrix.
    pub fn write(self, to: &[Register], context: &mut Context<'_>, saturate: bool, values: &[f64]) {
        let per_register = self.per_register();
        for (number, register) in to.iter().enumerate() {
            let mut bits = [0; LANES];
            for part in 0..per_register {
                let values = &values[self.corner(number * per_register + part)..];
                if let Element::Float(Format::F32) = self.element {
                    bits =
                        std::array::from_fn(|lane| single(values[self.offset(lane)] as f32).to_bits().into());
                    continue;
                }
                for (lane, bits) in bits.iter_mut().enumerate() {
                    *bits |= self.element.encode(values[self.offset(lane)], saturate)
                        << (part * self.element.bits());
                }
            }
            register.fill_any(context, |lane| bits[lane]);
        }
    }
}
