//! Turns mangled linkage names into what the source says, and shortens long ones for display.

use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, Symbol};
use regex_lite::Regex;

/// A longer name loses its template arguments.
const LONG_NAME: usize = 72;

/// Shortens a long name, by leaving out its template arguments, its ABI tags and its anonymous namespaces.
pub fn shorten(name: &str) -> String {
    if name.len() <= LONG_NAME {
        return name.into();
    }
    static ABI_TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[abi:\w+\]").expect("the pattern is valid"));
    let name = ABI_TAG.replace_all(name, "").replace("(anonymous namespace)::", "");
    let mut short = String::new();
    let mut depth = 0u32;
    for (at, character) in name.char_indices() {
        let is_operator = character == '<' && name[..at].trim_end_matches('<').ends_with("operator");
        if is_operator {
            if depth == 0 {
                short.push(character);
            }
            continue;
        }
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

/// The demangled name, without parameters. A name that is not mangled stays as it is.
pub fn demangle(name: &str) -> String {
    demangled(name, DemangleOptions::new().no_params().no_return_type()).unwrap_or_else(|| name.to_owned())
}

fn demangled(name: &str, options: DemangleOptions) -> Option<String> {
    if !name.starts_with("_Z") {
        return None;
    }
    Symbol::new(name).ok()?.demangle(&options).ok()
}

/// With the parameters, and without the return type. `None` if the name is not mangled.
pub fn demangle_whole(name: &str) -> Option<String> {
    demangled(name, DemangleOptions::new().no_return_type())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_names_lose_their_template_arguments() {
        assert_eq!(shorten("sum<float>"), "sum<float>");
        assert_eq!(shorten(&format!("scale[abi:v1][abi:{}]", "cw51".repeat(20))), "scale");
        assert_eq!(
            shorten(&format!("cub::Reduce<Policy<{}>>::run", "int, ".repeat(20))),
            "cub::Reduce<...>::run"
        );
        let long = format!("(anonymous namespace)::Row<{}>::operator<<", "int, ".repeat(20));
        assert_eq!(shorten(&long), "Row<...>::operator<<");
    }
}
