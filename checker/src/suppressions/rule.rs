//! One line of a suppressions file: a kind, any conditions, and a place.
//!
//! This file parses such a line, and decides whether it hides a mistake. `docs/check.md` gives the syntax.

use rewarp_api::check::{Circumstances, Effect, Kind};
use rewarp_api::isa::Space;

use super::pattern::{FunctionPattern, PathPattern};
use crate::finding::{Note, Site};

const SPACES: &[(&str, Space)] =
    &[("global", Space::Global), ("shared", Space::Shared), ("local", Space::Local)];
const EFFECTS: &[(&str, Effect)] =
    &[("branch", Effect::Branch), ("address", Effect::Address), ("store", Effect::Store)];

/// A mistake that may become a finding.
pub struct Candidate<'a> {
    pub kind: Kind,
    pub circumstances: &'a Circumstances,
    /// The notes of what went wrong, without those that only give context.
    pub notes: &'a [Note],
    pub sites: &'a [Site],
    pub kernel: Option<&'a str>,
    /// The kernels of the two launches before that one.
    pub earlier_kernels: &'a [&'a str],
}

enum Place {
    /// The rule's text may be a path or a function's name, so it is tried as both.
    Anywhere { path: PathPattern, function: FunctionPattern },
    /// Every access at fault is in this function, or in toolkit code that it has called.
    Inside(FunctionPattern),
}

pub struct Rule {
    /// `None` matches any kind.
    kind: Option<Kind>,
    /// An empty list of spaces, or of effects, matches any.
    spaces: Vec<Space>,
    effects: Vec<Effect>,
    /// One of the earlier kernels must match this.
    after: Option<FunctionPattern>,
    place: Place,
}

/// The first word, and what follows it.
fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// What follows `key:`, unless that is the start of a qualified name.
fn value_of<'a>(key: &str, text: &'a str) -> Option<&'a str> {
    let value = text.strip_prefix(key)?.strip_prefix(':')?;
    if value.starts_with(':') { None } else { Some(value) }
}

fn parse_list<T: Copy>(list: &str, choices: &[(&str, T)]) -> Result<Vec<T>, String> {
    let parse = |word: &str| match choices.iter().find(|(name, _)| *name == word) {
        Some(&(_, choice)) => Ok(choice),
        None => {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            Err(format!("has `{word}` where it needs one of: {}", names.join(", ")))
        }
    };
    list.split(',').map(parse).collect()
}

impl Rule {
    /// Parses one line. An error is worded to follow "line N of FILE".
    pub fn parse(line: &str) -> Result<Rule, String> {
        let (name, mut rest) = split_word(line);
        let kind = Kind::named(name);
        if kind.is_none() && name != "*" {
            let names: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
            return Err(format!("begins with `{name}`, where it needs `*` or one of: {}", names.join(", ")));
        }
        let mut spaces = Vec::new();
        let mut effects = Vec::new();
        let mut after = None;
        loop {
            let (word, later) = split_word(rest);
            if let Some(list) = value_of("memory", word) {
                spaces = parse_list(list, SPACES)?;
            } else if let Some(list) = value_of("effect", word) {
                effects = parse_list(list, EFFECTS)?;
            } else if let Some(kernel) = value_of("after", word) {
                after = Some(FunctionPattern::new(kernel));
            } else {
                break;
            }
            rest = later;
        }
        let place = rest.replace('"', "");
        let place = match value_of("inside", &place) {
            _ if place.is_empty() => return Err(format!("needs FILE[:LINE] or a function after `{line}`")),
            Some(function) => Place::Inside(FunctionPattern::new(function)),
            None => {
                Place::Anywhere { path: PathPattern::new(&place), function: FunctionPattern::new(&place) }
            }
        };
        Ok(Rule { kind, spaces, effects, after, place })
    }

    /// Whether it hides only some of the effects that a value may have.
    pub fn depends_on_effect(&self) -> bool {
        !self.effects.is_empty()
    }

    pub fn matches(&self, candidate: &Candidate<'_>) -> bool {
        let Circumstances { memory, effect, .. } = *candidate.circumstances;
        self.kind.is_none_or(|kind| kind == candidate.kind)
            && (self.spaces.is_empty() || memory.is_some_and(|it| self.spaces.contains(&it)))
            && (self.effects.is_empty() || effect.is_some_and(|it| self.effects.contains(&it)))
            && self
                .after
                .as_ref()
                .is_none_or(|after| candidate.earlier_kernels.iter().any(|it| after.matches(it)))
            && self.place.holds(candidate)
    }
}

impl Place {
    fn holds(&self, candidate: &Candidate<'_>) -> bool {
        match self {
            Place::Anywhere { path, function } => {
                let frames = candidate.notes.iter().flat_map(|note| &note.frames);
                let mut functions = frames.map(|frame| frame.function.as_str()).chain(candidate.kernel);
                candidate.sites.iter().any(|site| path.matches(site))
                    || functions.any(|it| function.matches(it))
            }
            Place::Inside(function) => {
                // What follows the read of an unwritten value is its effect, which is no access at fault.
                let accesses = if candidate.kind == Kind::Uninitialized {
                    &candidate.notes[..1]
                } else {
                    candidate.notes
                };
                accesses.iter().all(|note| is_inside(note, function))
            }
        }
    }
}

fn is_inside(note: &Note, function: &FunctionPattern) -> bool {
    for frame in &note.frames {
        if function.matches(&frame.function) {
            return true;
        }
        if frame.is_users() {
            return false;
        }
    }
    false
}
