//! Finds the NaNs that a maths function returns for an argument outside its domain, such as `log(-1)`.
//!
//! Such a NaN is a constant that the function selects, so no arithmetic makes it and the usual check would miss it.
//! When a module is loaded, this marks each instruction that loads such a constant. In a function of a fixed list, the
//! NaN is surely a refusal. Elsewhere one of those may have been inlined, or the program may mean the NaN. Only the
//! source can tell which.

use rewarp_api::check::PARTIAL_FUNCTIONS;

use super::{Input, Meaning, Role};
use crate::Function;

/// The high words of the NaNs that libraries return.
pub const NANS: [u32; 5] = [0x7fc0_0000, 0xffc0_0000, 0x7fff_ffff, 0x7ff8_0000, 0xfff8_0000];

/// The function's own name in a mangled one, such as `logf` in `_Z4logff`.
fn mangled_identifier(symbol: &str) -> Option<&str> {
    let rest = symbol.strip_prefix("_Z")?.trim_start_matches('L');
    let (length, name) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit())?);
    name.get(..length.parse().ok()?)
}

/// Whether a symbol is one of the partial functions: plain, mangled, or with one of a maths library's `prefixes`.
fn has_domain(symbol: &str, prefixes: &[&str]) -> bool {
    let name = mangled_identifier(symbol).unwrap_or(symbol);
    let name = prefixes.iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    let name = ["_f32", "_f64", "f"].iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name);
    PARTIAL_FUNCTIONS.split(' ').any(|it| it == name)
}

/// Sets [`Meaning::refuses`] in a module's instructions. The names of its maths libraries' functions begin with `prefixes`.
pub fn mark_refusals(functions: &[Function], prefixes: &[&str], instructions: &mut [Meaning]) {
    for function in functions {
        let is_partial = has_domain(&function.name, prefixes);
        // Outside those functions, `0x7fffffff` is nearly always the greatest integer and not a NaN.
        let is_nan = |word: u32| NANS.contains(&word) && (is_partial || word != i32::MAX as u32);
        let holds_nan = |input: &Input| match *input {
            Input::Constant(bits) => is_nan(bits as u32) || is_nan((bits >> 32) as u32),
            _ => false,
        };
        let code = function.code.start as usize..function.code.end as usize;
        for it in instructions.get_mut(code).unwrap_or_default() {
            it.refuses = matches!(it.role, Role::Move | Role::Select) && it.inputs.iter().any(holds_nan);
            it.may_mean_nan = !is_partial;
        }
    }
}
