//! Decides the condition of a Python breakpoint.
//!
//! Comparisons of integers are decided from memory, since a counter in a loop is the commonest condition and may be tried
//! very often. The interpreter decides all else, in a copy of the process.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Context, Interpreter, Request, Value, evaluate, with_reader};
use crate::timeline::HostTrack;
use crate::{Error, Result};

/// Decides a condition such as `i % 5 == 3 and n > 0`. Returns `None` unless `text` is only comparisons of integers,
/// joined by `and`.
fn compare_integers(text: &str, variable: impl Fn(&str) -> Option<i128>) -> Option<bool> {
    static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
        let term = r"(-?[1-9]\d*|0|[A-Za-z_]\w*)";
        Regex::new(&format!(r"^\s*{term}\s*(?:%\s*([1-9]\d*)\s*)?([=!<>]=|[<>])\s*{term}\s*$"))
            .expect("the pattern is valid")
    });
    let value = |term: &str| term.parse().ok().or_else(|| variable(term));
    let comparisons: Option<Vec<_>> = text.split(" and ").map(|part| COMPARISON.captures(part)).collect();
    for parts in comparisons? {
        let mut left: i128 = value(&parts[1])?;
        if let Some(modulus) = parts.get(2) {
            left = left.rem_euclid(modulus.as_str().parse().ok()?);
        }
        let right = value(&parts[4])?;
        let holds = match &parts[3] {
            "==" => left == right,
            "!=" => left != right,
            "<" => left < right,
            "<=" => left <= right,
            ">" => left > right,
            _ => left >= right,
        };
        if !holds {
            return Some(false);
        }
    }
    Some(true)
}

/// Whether the condition `text` holds in the innermost frame of the thread that runs.
pub fn holds(
    host: &mut HostTrack,
    interpreter: &Interpreter,
    thread_pointer: u64,
    text: &str,
) -> Result<bool> {
    let simple = with_reader(host.machine()?, interpreter, |reader| {
        let frame = reader.running_frame(thread_pointer)?;
        compare_integers(text, |name| match reader.value(reader.variable(&frame, name)?)? {
            Value::Int(value) => Some(value),
            _ => None,
        })
    });
    if let Some(holds) = simple {
        return Ok(holds);
    }
    let frames = with_reader(host.machine()?, interpreter, |reader| reader.frames(thread_pointer).len());
    let callers = frames.checked_sub(1).ok_or_else(|| Error::refused("the thread has no Python frame"))?;
    let context = Context { interpreter, thread_pointer, callers, launch_memory: None };
    let answers = evaluate(host, context, Request::Condition(text))?;
    Ok(!answers.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_comparisons_are_decided_from_memory() {
        let decide = |text| compare_integers(text, |name| if name == "i" { Some(-7) } else { None });
        assert_eq!(decide("i == -7"), Some(true));
        assert_eq!(decide("i % 5 == 3 and 0 > i"), Some(true));
        assert_eq!(decide("i>=0 and other == 1"), Some(false));
        for text in
            ["other == 1", "i == 1 and i == 2 or True", "i < 1 < 0", "i == 07", "i % 0 == 1", "not i == 1"]
        {
            assert_eq!(decide(text), None, "{text}");
        }
    }
}
