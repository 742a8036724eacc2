//! Decides the mistakes whose instructions correct code may have too, by reading their line of source.
//!
//! Code that indexes one member, for instance, may compile to the same as code that walks the whole structure. So such
//! a draft has a [`Proviso`], and `resolve.rs` keeps it only if that holds.

use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;
use rewarp_api::check::{PARTIAL_FUNCTIONS, Proviso};
use rewarp_schema::Trace;

use crate::finding::{Frame, Note};
use crate::frames::read_file;
use crate::lockstep::MAX_SOURCE_BYTES;

/// Matches a name that is indexed or called. Its groups are any `.` or `->` before it, the name, and the bracket.
const USE: &str = r"(\.|->)?\s*(\w+)\s*([\[(])";
/// How programs write a NaN that they mean: by a name that ends so, or by its bits.
const MEANT_NAN: &str = r"NAN|NaN|(\b|_)nanf?\b|(?i:7fffffff|7fc00000|ff80000)";

/// A name that a line indexes or calls.
struct NameUse<'a> {
    name: &'a str,
    is_member: bool,
    is_call: bool,
}

fn uses(line: &str) -> impl Iterator<Item = NameUse<'_>> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(USE).expect("the pattern is valid"));
    PATTERN.captures_iter(line).filter_map(|found| {
        Some(NameUse {
            name: found.get(2)?.as_str(),
            is_member: found.get(1).is_some(),
            is_call: &found[3] == "(",
        })
    })
}

/// A frame's line, without its comment.
fn line_of(trace: &Trace, frame: &Frame) -> Option<String> {
    let site = frame.site.as_ref()?;
    let Some(text) = read_file(trace, Path::new(&site.file), MAX_SOURCE_BYTES) else {
        tracing::info!(file = site.file, "without this source, a mistake cannot be told from correct code");
        return None;
    };
    let text = String::from_utf8_lossy(&text);
    Some(text.lines().nth((site.line as usize).checked_sub(1)?)?.split("//").next()?.into())
}

/// Whether `name` is a maths function that returns a NaN for an argument outside its domain.
fn is_partial_function(name: &str) -> bool {
    let name = ["__nv_", "__ocml_"].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    let name = ["_f32", "_f64", "f"].iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name);
    PARTIAL_FUNCTIONS.split(' ').any(|it| it == name)
}

fn holds_on(line: &str, proviso: &Proviso) -> bool {
    match proviso {
        Proviso::IndexesMember(member) => {
            uses(line).any(|it| it.is_member && !it.is_call && it.name == member)
        }
        Proviso::IndexesVariable(symbol) => {
            // A mangled symbol holds the variable's name after that name's length.
            let is_variable =
                |name: &str| name == symbol || symbol.contains(&format!("{}{name}", name.len()));
            // A subtraction on the line may be the constant that has led the address into another variable.
            !line.replace("->", "").contains('-') && uses(line).any(|it| !it.is_call && is_variable(it.name))
        }
        Proviso::CallsPartialFunction => {
            let is_meant = Regex::new(MEANT_NAN).is_ok_and(|it| it.is_match(line));
            !is_meant && uses(line).any(|it| it.is_call && is_partial_function(it.name))
        }
    }
}

/// Whether a proviso holds where a mistake was made.
pub fn holds(trace: &Trace, mistake: &Note, proviso: &Proviso) -> bool {
    let frame = match proviso {
        // A toolkit's header may stand between the program and the function.
        Proviso::CallsPartialFunction => mistake.frames.iter().find(|it| it.is_users()),
        _ => mistake.frames.first().filter(|it| it.is_users()),
    };
    frame.and_then(|frame| line_of(trace, frame)).is_some_and(|line| holds_on(&line, proviso))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_may_be_correct_are_excused() {
        let table = Proviso::IndexesVariable("_ZL5table".into());
        for (proviso, faulty, correct) in [
            (Proviso::IndexesMember("keys".into()), "a[it->keys [i]] = 1;", "((int *)&it)[keys[i]] = 0;"),
            (table.clone(), "table[7 + it->i] = 0;", "next[i - 1] = table[0];"),
            (table, "f(table[7 + i]);", "able[7 + i] = 0;"),
            (
                Proviso::CallsPartialFunction,
                "determinant(std::fmodf(a, b));",
                "a > 0 ? logf(a) : CUDART_NAN_F;",
            ),
        ] {
            assert!(holds_on(faulty, &proviso) && !holds_on(correct, &proviso), "{proviso:?}");
        }
    }
}
