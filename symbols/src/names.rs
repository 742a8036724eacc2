//! Turns linkage names into what the source says.

use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, Symbol};
use regex_lite::Regex;

use crate::Scalar;

/// A longer name loses its template arguments.
const LONG_NAME: usize = 72;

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

/// A name with its long lists of template arguments left out, and its ABI tags.
pub fn shorten(name: &str) -> String {
    if name.len() <= LONG_NAME {
        return name.into();
    }
    static ABI_TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[abi:\w+\]").expect("the pattern is valid"));
    let name = ABI_TAG.replace_all(name, "");
    let mut short = String::new();
    let mut depth = 0u32;
    for character in name.chars() {
        match (character, depth) {
            ('<', 0) => short += "<...>",
            (_, 0) => short.push(character),
            _ => {}
        }
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    short
}

/// Without the parameters. A name that is not mangled stays as it is.
pub fn demangle(name: &str) -> String {
    demangled(name, DemangleOptions::new().no_params().no_return_type()).unwrap_or_else(|| name.to_owned())
}

fn demangled(name: &str, options: DemangleOptions) -> Option<String> {
    if !name.starts_with("_Z") {
        return None;
    }
    Symbol::new(name).ok()?.demangle(&options).ok()
}

/// For each parameter in a function's linkage name, its type if that is arithmetic.
pub fn parameter_scalars(name: &str) -> Vec<Option<Scalar>> {
    let signature = demangled(name, DemangleOptions::new().no_return_type()).unwrap_or_default();
    let scalar =
        |spelling: &str| SCALARS.iter().find(|(name, _)| *name == spelling.trim()).map(|&(_, it)| it);
    let mut scalars = Vec::new();
    let mut depth = 0;
    let mut end = signature.len().saturating_sub(1);
    // The name may have brackets of its own, so the list is read from its end.
    for (at, character) in signature.char_indices().rev() {
        match (character, depth) {
            (',' | '(', 1) => {
                if at + 1 < end {
                    scalars.push(scalar(&signature[at + 1..end]));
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
    scalars.reverse();
    scalars
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linkage_name_gives_the_types_of_the_numbers() {
        let int = Some(Scalar::Signed(4));
        // k(float*, int, float)
        assert_eq!(parameter_scalars("_Z1kPfif"), [None, int, Some(Scalar::Float(4))]);
        // void k<double>(double, Row<int, 4>, void (*)(int, int), int)
        assert_eq!(
            parameter_scalars("_Z1kIdEvT_3RowIiLi4EEPFviiEi"),
            [Some(Scalar::Float(8)), None, None, int]
        );
        assert_eq!(parameter_scalars("_Z1kv"), []);
        assert_eq!(parameter_scalars("plain"), []);
    }

    #[test]
    fn only_long_names_lose_their_template_arguments() {
        assert_eq!(shorten("sum<float>"), "sum<float>");
        assert_eq!(shorten(&format!("scale[abi:v1][abi:{}]", "cw51".repeat(20))), "scale");
        assert_eq!(
            shorten(&format!("cub::Reduce<Policy<{}>>::run", "int, ".repeat(20))),
            "cub::Reduce<...>::run"
        );
    }
}
