//! [`Object`]: what a library's handle or descriptor stands for, as a map of named fields.
//!
//! All have this one form, so that a launch can carry a copy of any of them in its arguments.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rewarp_api::plugin::{DEVICE_WINDOW, MIRRORED_WINDOW};

use crate::error::{INVALID, Result, size};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// Integers are extended by their sign, and floating-point numbers are the bits of a double.
    Words(Vec<u64>),
    Objects(Vec<Arc<Object>>),
}

/// A field that is missing or of another kind is an invalid value, as a descriptor that was never set is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object(pub BTreeMap<String, Field>);

impl Object {
    pub fn of(fields: &[(&str, i64)]) -> Self {
        let mut object = Self::default();
        for &(key, value) in fields {
            object.set_int(key, value);
        }
        object
    }

    pub fn set_words(&mut self, key: &str, words: impl IntoIterator<Item = u64>) -> &mut Self {
        self.0.insert(key.into(), Field::Words(words.into_iter().collect()));
        self
    }

    pub fn set(&mut self, key: &str, word: u64) -> &mut Self {
        self.set_words(key, [word])
    }

    pub fn set_int(&mut self, key: &str, value: i64) -> &mut Self {
        self.set(key, value as u64)
    }

    pub fn set_ints(&mut self, key: &str, values: &[i64]) -> &mut Self {
        self.set_words(key, values.iter().map(|&value| value as u64))
    }

    pub fn set_objects(&mut self, key: &str, objects: Vec<Arc<Object>>) -> &mut Self {
        self.0.insert(key.into(), Field::Objects(objects));
        self
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn words(&self, key: &str) -> Result<&[u64]> {
        match self.0.get(key) {
            Some(Field::Words(words)) => Ok(words),
            _ => Err(INVALID),
        }
    }

    pub fn word(&self, key: &str) -> Result<u64> {
        self.words(key)?.first().copied().ok_or(INVALID)
    }

    pub fn word_or(&self, key: &str, default: u64) -> u64 {
        self.word(key).unwrap_or(default)
    }

    pub fn int(&self, key: &str) -> Result<i64> {
        Ok(self.word(key)? as i64)
    }

    pub fn ints(&self, key: &str) -> Result<Vec<i64>> {
        Ok(self.words(key)?.iter().map(|&word| word as i64).collect())
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        size(self.int(key)?)
    }

    pub fn sizes(&self, key: &str) -> Result<Vec<usize>> {
        self.ints(key)?.into_iter().map(size).collect()
    }

    pub fn float_or(&self, key: &str, default: f64) -> f64 {
        self.word(key).map_or(default, f64::from_bits)
    }

    pub fn objects(&self, key: &str) -> Result<&[Arc<Object>]> {
        match self.0.get(key) {
            Some(Field::Objects(objects)) => Ok(objects),
            _ => Err(INVALID),
        }
    }

    pub fn object(&self, key: &str) -> Result<&Arc<Object>> {
        self.objects(key)?.first().ok_or(INVALID)
    }
}

/// A word has no type, so this shows it as what it most likely is.
fn word_text(word: u64) -> String {
    let is_double = !(-1 << 52..1 << 52).contains(&(word as i64));
    match word {
        _ if (DEVICE_WINDOW.start..MIRRORED_WINDOW.end).contains(&word) => format!("{word:#x}"),
        _ if is_double => format!("{:?}", f64::from_bits(word)),
        _ => (word as i64).to_string(),
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<String> = match self {
            Field::Words(words) => words.iter().copied().map(word_text).collect(),
            Field::Objects(objects) => objects.iter().map(|object| object.to_string()).collect(),
        };
        match &items[..] {
            [only] => f.write_str(only),
            _ => write!(f, "[{}]", items.join(", ")),
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<_> =
            self.0.iter().map(|(key, field)| format!("{}={field}", key.to_lowercase())).collect();
        write!(f, "{{{}}}", fields.join(", "))
    }
}
