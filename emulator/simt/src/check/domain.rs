//! Finds the NaNs that a maths function returns for an argument outside its domain, such as `log(-1)`.
//!
//! Such a NaN is a constant that the function selects, so no arithmetic makes it and the usual check would miss it.
//! When a module is loaded, this marks the instructions that load one, in the functions of a fixed list.

use super::{Input, Meaning, Role};
use crate::Function;

const FUNCTIONS: [&str; 17] = [
    "log",
    "log2",
    "log10",
    "log1p",
    "pow",
    "powr",
    "rootn",
    "asin",
    "acos",
    "asinpi",
    "acospi",
    "acosh",
    "atanh",
    "fmod",
    "remainder",
    "tgamma",
    "normcdfinv",
];
/// The high words of the NaNs that libraries return.
pub const NANS: [u32; 5] = [0x7fc0_0000, 0xffc0_0000, 0x7fff_ffff, 0x7ff8_0000, 0xfff8_0000];

/// The function's own name in a mangled one, such as `logf` in `_Z4logff`.
fn mangled_identifier(symbol: &str) -> Option<&str> {
    let rest = symbol.strip_prefix("_Z")?.trim_start_matches('L');
    let (length, name) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
    name.get(..length.parse().ok()?)
}

/// Whether a symbol is one of `FUNCTIONS`: plain, mangled, or with one of a maths library's `prefixes`.
fn has_domain(symbol: &str, prefixes: &[&str]) -> bool {
    let name = mangled_identifier(symbol).unwrap_or(symbol);
    let name = prefixes.iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    let name = ["_f32", "_f64", "f"].iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name);
    FUNCTIONS.contains(&name)
}

/// Sets [`Meaning::refuses`] in a module's instructions. The names of its maths libraries' functions begin with `prefixes`.
pub fn mark_refusals(functions: &[Function], prefixes: &[&str], instructions: &mut [Meaning]) {
    let is_nan = |input: &Input| match *input {
        Input::Constant(bits) => NANS.contains(&(bits as u32)) || NANS.contains(&((bits >> 32) as u32)),
        _ => false,
    };
    for pc in functions.iter().filter(|it| has_domain(&it.name, prefixes)).flat_map(|it| it.code.clone()) {
        if let Some(it) = instructions.get_mut(pc as usize) {
            it.refuses = matches!(it.role, Role::Move | Role::Select) && it.inputs.iter().any(is_nan);
        }
    }
}
