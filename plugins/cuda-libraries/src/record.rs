//! A call, whole, as the arguments of a launch.
//!
//! It is all 64-bit words, so that each device pointer is an aligned one: a word for each parameter, and then an object.
//! An object is its number of fields, and for each: its key as text, whether it holds objects, a count, and so many items.

use std::sync::Arc;

use crate::object::{Field, Object};

const WORD: usize = size_of::<u64>();
/// Objects hold objects no deeper than this.
const MOST_DEPTH: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// One for each parameter. A handle or a pointer to the host is only 0 or 1, so that equal calls have equal
    /// records.
    pub words: Vec<u64>,
    /// By the name of a parameter: what it stands for, or what was read through it.
    pub attached: Object,
}

pub fn to_words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(WORD).map(|chunk| chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
}

pub fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn encode(object: &Object, words: &mut Vec<u64>) {
    words.push(object.0.len() as u64);
    for (key, field) in &object.0 {
        words.push(key.len() as u64);
        words.extend(to_words(key.as_bytes()));
        match field {
            Field::Words(items) => {
                words.extend([0, items.len() as u64]);
                words.extend(items);
            }
            Field::Objects(items) => {
                words.extend([1, items.len() as u64]);
                items.iter().for_each(|item| encode(item, words));
            }
        }
    }
}

struct Reader<'a>(&'a [u64]);

impl<'a> Reader<'a> {
    fn words(&mut self, count: usize) -> Option<&'a [u64]> {
        self.0.split_off(..count)
    }

    fn count(&mut self) -> Option<usize> {
        Some(self.words(1)?[0] as usize)
    }

    fn object(&mut self, depth: usize) -> Option<Object> {
        let mut object = Object::default();
        for _ in 0..self.count()? {
            let len = self.count()?;
            let key = String::from_utf8(to_bytes(self.words(len.div_ceil(WORD))?)[..len].to_vec()).ok()?;
            let holds_objects = self.count()? != 0;
            let count = self.count()?;
            let field = if holds_objects {
                let depth = depth.checked_sub(1)?;
                Field::Objects((0..count).map(|_| self.object(depth).map(Arc::new)).collect::<Option<_>>()?)
            } else {
                Field::Words(self.words(count)?.to_vec())
            };
            object.0.insert(key, field);
        }
        Some(object)
    }
}

impl Record {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut words = self.words.clone();
        encode(&self.attached, &mut words);
        to_bytes(&words)
    }

    pub fn from_bytes(bytes: &[u8], parameters: usize) -> Option<Self> {
        let words: Vec<u64> = to_words(bytes).collect();
        let mut reader = Reader(&words);
        Some(Self { words: reader.words(parameters)?.to_vec(), attached: reader.object(MOST_DEPTH)? })
    }
}
