//! A secret: its name, its values, and the filler that replaces them.

use std::collections::BTreeSet;
use std::fmt;

/// A program that only looks a word up in a hash table takes a path that depends on the word. One of a few
/// fillers mostly takes the same path.
const FILLERS: [u8; 4] = *b"xyzq";

/// Shorter values than these could be other data by chance: for one that mixes kinds of characters, and for any.
const SHORTEST_MIXED: usize = 6;
const SHORTEST_PLAIN: usize = 12;

/// How a secret's bytes are replaced. Each byte changes independently, so that any piece of a value changes in the
/// same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cover {
    filler: u8,
    /// A shell takes another path for `-` or `*` than for a letter, even in a word that it only passes on.
    pub keeps_punctuation: bool,
}

impl Cover {
    pub(super) const WHOLE: Self = Self { filler: FILLERS[0], keeps_punctuation: false };
    pub(super) const ALL_BUT_PUNCTUATION: Self = Self { filler: FILLERS[0], keeps_punctuation: true };

    /// In the order in which they are tried.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let with = |filler| [false, true].map(|keeps_punctuation| Self { filler, keeps_punctuation });
        FILLERS.into_iter().flat_map(with)
    }

    pub(super) fn byte(self, original: u8) -> u8 {
        if self.keeps_punctuation && is_punctuation(original) { original } else { self.filler }
    }
}

fn is_punctuation(byte: u8) -> bool {
    byte.is_ascii_punctuation() || byte.is_ascii_whitespace()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Variable,
    Argument,
    /// From a file, a pipe or a socket.
    Read,
}

/// A variable, an argument or some input that looks like a secret. It displays as its name, never as its value.
#[derive(Clone)]
pub struct Secret {
    pub source: Source,
    /// Its name, or the kind of token.
    pub label: String,
    /// Processes may give one name different values.
    pub(super) values: BTreeSet<Value>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Value {
    /// What stands before it, such as `NAME=`.
    pub context: Vec<u8>,
    pub bytes: Vec<u8>,
}

impl Value {
    /// Whether its punctuation is too little to give it away.
    fn is_mostly_letters_and_digits(&self) -> bool {
        let punctuation = self.bytes.iter().filter(|&&byte| is_punctuation(byte)).count();
        punctuation * 4 <= self.bytes.len()
    }

    /// Whether it comes from a trace that was packed already.
    pub fn is_overwritten(&self) -> bool {
        let is_covered = |cover: Cover| self.bytes.iter().all(|&byte| cover.byte(byte) == byte);
        self.is_mostly_letters_and_digits() && Cover::all().any(is_covered)
    }

    /// Whether equal bytes, wherever they are, must be this value. A plain word such as `password` is in every
    /// program, and overwriting it there would damage the program and give the word away.
    pub fn is_distinctive(&self) -> bool {
        let has_letters = self.bytes.iter().any(u8::is_ascii_alphabetic);
        let has_others = !self.bytes.iter().all(u8::is_ascii_alphabetic);
        let shortest = if has_letters && has_others { SHORTEST_MIXED } else { SHORTEST_PLAIN };
        self.bytes.len() >= shortest
    }
}

impl Secret {
    /// The cover to use for this value: `wanted`, unless that would leave too much of it readable.
    pub(super) fn cover(&self, wanted: Cover) -> Cover {
        let may_keep = self.values.iter().all(Value::is_mostly_letters_and_digits);
        Cover { keeps_punctuation: wanted.keeps_punctuation && may_keep, ..wanted }
    }

    /// Whether it is known only where it follows its name.
    pub fn is_plain(&self) -> bool {
        !self.values.iter().all(Value::is_distinctive)
    }
}

/// A list for people.
pub fn names(secrets: &[Secret]) -> String {
    secrets.iter().map(Secret::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            Source::Variable => write!(f, "{} (variable)", self.label),
            Source::Argument => write!(f, "{} (argument)", self.label),
            Source::Read => write!(f, "{} (read by the program)", self.label),
        }
    }
}
