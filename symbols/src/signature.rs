//! Reads the types of a function's parameters from its mangled name.
//!
//! A kernel with no debug info, or even no PTX, still has that name. It tells which arguments are pointers, and to
//! which type of number.

use crate::Scalar;
use crate::names::demangle_whole;

/// A type of number that an array may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numeric {
    Scalar(Scalar),
    Bfloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Number(Scalar),
    /// With the numbers that it points to, if the type says.
    Pointer(Option<Numeric>),
    Other,
}

/// The arithmetic types, as a demangled name spells them.
const SCALARS: [(&str, Scalar); 14] = [
    ("bool", Scalar::Unsigned(1)),
    ("char", Scalar::Signed(1)),
    ("signed char", Scalar::Signed(1)),
    ("unsigned char", Scalar::Unsigned(1)),
    ("short", Scalar::Signed(2)),
    ("unsigned short", Scalar::Unsigned(2)),
    ("int", Scalar::Signed(4)),
    ("unsigned int", Scalar::Unsigned(4)),
    ("long", Scalar::Signed(8)),
    ("unsigned long", Scalar::Unsigned(8)),
    ("long long", Scalar::Signed(8)),
    ("unsigned long long", Scalar::Unsigned(8)),
    ("float", Scalar::Float(4)),
    ("double", Scalar::Float(8)),
];

/// The floats, and the structures that hold only one type of them.
const FLOATS: [(Numeric, &[&str]); 4] = [
    (Numeric::Scalar(Scalar::Float(4)), &["float", "float2", "float3", "float4"]),
    (Numeric::Scalar(Scalar::Float(8)), &["double", "double2", "double3", "double4"]),
    (
        Numeric::Scalar(Scalar::Float(2)),
        &["half", "_Float16", "__half", "__half2", "c10::Half", "cutlass::half_t"],
    ),
    (
        Numeric::Bfloat,
        &[
            "__nv_bfloat16",
            "__nv_bfloat162",
            "__hip_bfloat16",
            "hip_bfloat16",
            "c10::BFloat16",
            "cutlass::bfloat16_t",
        ],
    ),
];

fn scalar(spelling: &str) -> Option<Scalar> {
    SCALARS.iter().find(|(name, _)| *name == spelling).map(|&(_, scalar)| scalar)
}

fn float(spelling: &str) -> Option<Numeric> {
    FLOATS.iter().find(|(_, names)| names.contains(&spelling)).map(|&(numeric, _)| numeric)
}

impl Parameter {
    fn spelled(spelling: &str) -> Self {
        let is_qualifier = |word: &&str| ["const", "volatile", "restrict"].contains(word);
        let spaced = spelling.replace('*', " * ");
        let words: Vec<_> = spaced.split_whitespace().filter(|word| !is_qualifier(word)).collect();
        let Some((&"*", pointee)) = words.split_last() else {
            return scalar(&words.join(" ")).map_or(Self::Other, Self::Number);
        };
        let pointee = pointee.join(" ");
        // Bytes stand for memory of any type.
        let wide = scalar(&pointee).filter(|scalar| scalar.size() > 1);
        Self::Pointer(float(&pointee).or(wide.map(Numeric::Scalar)))
    }

    /// The parameter's size in bytes, which is also its alignment.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::Number(scalar) => Some(scalar.size()),
            Self::Pointer(_) => Some(size_of::<u64>()),
            Self::Other => None,
        }
    }
}

/// The parameters in a linkage name. A name that is not mangled has none.
pub fn parameters_in(name: &str) -> Vec<Parameter> {
    let signature = demangle_whole(name).unwrap_or_default();
    let mut parameters = Vec::new();
    let mut depth = 0;
    let mut end = signature.len().saturating_sub(1);
    // The name may have brackets of its own, so the list is read from its end.
    for (at, character) in signature.char_indices().rev() {
        match (character, depth) {
            (',' | '(', 1) => {
                if let Some(spelling) = signature.get(at + 1..end).filter(|it| !it.is_empty()) {
                    parameters.push(Parameter::spelled(spelling));
                }
                if character == '(' {
                    break;
                }
                end = at;
            }
            (')' | '>', _) => depth += 1,
            ('(' | '<', _) => depth -= 1,
            _ => {}
        }
    }
    parameters.reverse();
    parameters
}

/// The types of float that the name has anywhere, as in its template arguments.
pub fn floats_in(name: &str) -> Vec<Numeric> {
    let signature = demangle_whole(name).unwrap_or_default();
    let words: Vec<_> = signature.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it)).collect();
    let named = FLOATS.iter().filter(|(_, names)| names.iter().any(|name| words.contains(name)));
    named.map(|&(numeric, _)| numeric).collect()
}

#[cfg(test)]
mod tests {
    use super::Parameter::{Number, Other, Pointer};
    use super::*;

    const INT: Parameter = Number(Scalar::Signed(4));
    const FLOAT: Numeric = Numeric::Scalar(Scalar::Float(4));

    #[test]
    fn a_linkage_name_gives_the_types_of_the_numbers() {
        // k(float*, int, float)
        assert_eq!(parameters_in("_Z1kPfif"), [Pointer(Some(FLOAT)), INT, Number(Scalar::Float(4))]);
        // k(const float*, float**, char*)
        assert_eq!(parameters_in("_Z1kPKfPPfPc"), [Pointer(Some(FLOAT)), Pointer(None), Pointer(None)]);
        // void k<double>(double, Row<int, 4>, void (*)(int, int), int)
        assert_eq!(
            parameters_in("_Z1kIdEvT_3RowIiLi4EEPFviiEi"),
            [Number(Scalar::Float(8)), Other, Other, INT]
        );
        assert_eq!(parameters_in("_Z1kv"), []);
        assert_eq!(parameters_in("plain"), []);
    }

    #[test]
    fn template_arguments_name_floats() {
        // void floating<c10::BFloat16, float>(int)
        assert_eq!(floats_in("_Z8floatingIN3c108BFloat16EfEvi"), [FLOAT, Numeric::Bfloat]);
        assert_eq!(floats_in("_Z8floatingi"), []);
    }
}
