//! Floating-point arithmetic for when the `mode` register asks for another rounding than to the nearest.
//!
//! The table's rows always round to the nearest, so these slower forms take their place then.

use rustc_apfloat::ieee::{Double, Half, Single};
use rustc_apfloat::{Float, Round};

use super::Type;

/// The beginnings of the names of instructions that ignore the rounding mode, since they are exact or only approximate.
const INDIFFERENT: &str = "min max med3 cndmask trunc ceil floor rndne frexp cube div_scale div_fixup \
    cvt_f64 cvt_f32_f16 cvt_f32_ubyte rcp rsq sqrt exp log sin cos";

#[derive(Clone, Copy)]
enum Operation {
    Add,
    Subtract,
    SubtractFrom,
    Multiply,
    Fused,
}

/// How an instruction depends on `mode`.
pub struct Rounding {
    /// The bits of `mode` that it obeys.
    pub field: u32,
    operation: Option<(Operation, Type)>,
}

impl Rounding {
    pub fn of(name: &str, result: Option<Type>) -> Rounding {
        let name = name.trim_start_matches("v_").trim_start_matches("pk_");
        let field = match result {
            _ if INDIFFERENT.split(' ').any(|start| name.starts_with(start)) => 0,
            Some(Type::F32) => 0b11,
            Some(Type::F16 | Type::F64) => 0b1100,
            _ => 0,
        };
        let operation = match name.rsplit_once('_').map_or(name, |it| it.0) {
            "add" => Some(Operation::Add),
            "sub" => Some(Operation::Subtract),
            "subrev" => Some(Operation::SubtractFrom),
            "mul" => Some(Operation::Multiply),
            "fma" | "fmac" | "fmaak" | "fmamk" | "fma_legacy" => Some(Operation::Fused),
            _ => None,
        };
        Rounding { field, operation: operation.zip(result) }
    }

    /// Whether `mode` asks for a rounding that is not implemented for this instruction.
    #[inline(always)]
    pub fn is_unknown(&self, mode: u32) -> bool {
        mode & self.field != 0 && self.operation.is_none()
    }

    /// The function from the sources' bits to the result's, or `None` if `mode` rounds to the nearest.
    #[inline(always)]
    pub fn directed(&self, mode: u32) -> Option<impl Fn([u64; 3]) -> u64> {
        let bits = mode & self.field;
        let round = match (bits | bits >> 2) & 3 {
            0 => return None,
            1 => Round::TowardPositive,
            2 => Round::TowardNegative,
            _ => Round::TowardZero,
        };
        let (operation, ty) = self.operation?;
        Some(move |sources| match ty {
            Type::F16 => compute::<Half>(operation, sources, round),
            Type::F32 => compute::<Single>(operation, sources, round),
            _ => compute::<Double>(operation, sources, round),
        })
    }
}

fn compute<T: Float>(operation: Operation, sources: [u64; 3], round: Round) -> u64 {
    let [a, b, c] = sources.map(|bits| T::from_bits((bits & u64::MAX >> (64 - T::BITS)).into()));
    let result = match operation {
        Operation::Add => a.add_r(b, round),
        Operation::Subtract => a.sub_r(b, round),
        Operation::SubtractFrom => b.sub_r(a, round),
        Operation::Multiply => a.mul_r(b, round),
        Operation::Fused => a.mul_add_r(b, c, round),
    };
    result.value.to_bits() as u64
}
