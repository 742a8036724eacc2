//! Reads the built-in objects that are simple enough to need no interpreter.
//!
//! These are the likes of numbers, strings, tuples and a module's dictionary. A core or a running program has no
//! other way to show a variable.

use std::fmt;

use super::{Object, Reader};

// Offsets in CPython's objects that are the same in all supported releases.
const OB_TYPE: u64 = 8;
const OB_SIZE: u64 = 16;
const TP_NAME: u64 = 24;
const BYTES_DATA: u64 = 32;
const FLOAT_VALUE: u64 = 16;
const CELL_REF: u64 = 16;
const LONG_DIGITS: u64 = 24;
const DIGIT_BITS: u32 = 30;
const UNICODE_STATE: u64 = 32;
const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;
const WORD: u64 = 8;
const MOST_NAME_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(String),
    /// With the name of its type.
    Other(String, Object),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::None => f.write_str("None"),
            Value::Bool(true) => f.write_str("True"),
            Value::Bool(false) => f.write_str("False"),
            Value::Int(value) => write!(f, "{value}"),
            Value::Float(value) if value.is_nan() => f.write_str("nan"),
            Value::Float(value) => write!(f, "{value:?}"),
            Value::Str(text) => write!(f, "'{}'", text.escape_debug()),
            Value::Other(kind, object) => write!(f, "<{kind} object at {:#x}>", object.0),
        }
    }
}

/// Where a dictionary's entries are. Each ends with a key and a value.
struct Entries {
    offset: u64,
    count: u64,
    words: u64,
}

fn words(bytes: &[u8]) -> Vec<Object> {
    bytes.as_chunks().0.iter().map(|word| Object(u64::from_le_bytes(*word))).collect()
}

impl Reader<'_> {
    pub(super) fn type_name(&self, object: Object) -> Option<String> {
        let mut name = [0; MOST_NAME_BYTES];
        (self.read)(self.pointer(self.pointer(object.0, OB_TYPE)?, TP_NAME)?, &mut name);
        Some(String::from_utf8_lossy(name.split(|&byte| byte == 0).next()?).into_owned())
    }

    pub fn value(&self, object: Object) -> Option<Value> {
        let kind = self.type_name(object)?;
        let simple = match kind.as_str() {
            "NoneType" => Some(Value::None),
            "bool" => self.long(object).map(|value| Value::Bool(value != 0)),
            "int" => self.long(object).map(Value::Int),
            "float" => self.word(object.0, FLOAT_VALUE).map(|bits| Value::Float(f64::from_bits(bits))),
            "str" => self.string(object).map(Value::Str),
            _ => None,
        };
        Some(simple.unwrap_or(Value::Other(kind, object)))
    }

    /// What a cell holds, or else the object itself.
    pub(super) fn through_cell(&self, object: Object) -> Option<Object> {
        if self.type_name(object)? == "cell" { self.object(object.0, CELL_REF) } else { Some(object) }
    }

    /// The value of an `int`. `None` if it has more than 120 bits.
    fn long(&self, object: Object) -> Option<i128> {
        /// From 3.12 on, the low bits of the size hold flags, and the lowest two the sign.
        const FLAG_BITS: u32 = 3;
        const SIGN_MASK: u64 = 3;
        const NEGATIVE: u64 = 2;
        let size = self.word(object.0, OB_SIZE)?;
        let is_tagged = self.layout.minor >= 12;
        let count = if is_tagged { size >> FLAG_BITS } else { (size as i64).unsigned_abs() };
        let is_negative = if is_tagged { size & SIGN_MASK == NEGATIVE } else { (size as i64) < 0 };
        if count > u64::from(i128::BITS / DIGIT_BITS) {
            return None;
        }
        let digits = self.bytes_at(object.0, LONG_DIGITS, count * size_of::<u32>() as u64)?;
        let mut magnitude = 0;
        for digit in digits.as_chunks().0.iter().rev() {
            magnitude = magnitude << DIGIT_BITS | i128::from(u32::from_le_bytes(*digit));
        }
        Some(if is_negative { -magnitude } else { magnitude })
    }

    pub(super) fn string(&self, object: Object) -> Option<String> {
        const KIND_SHIFT: u8 = 2;
        const KIND_MASK: u8 = 7;
        const COMPACT: u8 = 1 << 5;
        const ASCII: u8 = 1 << 6;
        let [state] = self.array(object.0, UNICODE_STATE)?;
        let width = usize::from(state >> KIND_SHIFT & KIND_MASK);
        if state & COMPACT == 0 || ![1, 2, 4].contains(&width) {
            return None;
        }
        let data = if state & ASCII != 0 { self.layout.ascii_data } else { self.layout.compact_data };
        let bytes =
            self.bytes_at(object.0, data, self.word(object.0, OB_SIZE)?.checked_mul(width as u64)?)?;
        let character = |unit: &[u8]| {
            let point = unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(bytes.chunks(width).map(character).collect())
    }

    /// The contents of a `bytes` object.
    pub fn bytes(&self, object: Object) -> Option<Vec<u8>> {
        self.bytes_at(object.0, BYTES_DATA, self.word(object.0, OB_SIZE)?)
    }

    pub(super) fn bytes_start(object: Object) -> Option<u64> {
        object.0.checked_add(BYTES_DATA)
    }

    pub(super) fn tuple(&self, object: Object) -> Option<Vec<Object>> {
        let len = self.word(object.0, OB_SIZE)?.checked_mul(WORD)?;
        Some(words(&self.bytes_at(object.0, self.layout.tuple_items, len)?))
    }

    /// The items with string keys, of a dictionary that has its values beside its keys, as a module's does.
    pub(super) fn dict(&self, object: Object) -> Option<Vec<(String, Object)>> {
        if self.type_name(object)? != "dict" || self.word(object.0, DICT_VALUES)? != 0 {
            return None;
        }
        let keys = self.pointer(object.0, DICT_KEYS)?;
        let entries = if self.layout.minor == 10 { self.old_entries(keys) } else { self.entries(keys) }?;
        let bytes = self.bytes_at(keys, entries.offset, entries.count.checked_mul(entries.words * WORD)?)?;
        let mut items = Vec::new();
        for entry in words(&bytes).chunks(entries.words as usize) {
            if let &[.., key, value] = entry
                && value.0 != 0
                && let Some(Value::Str(name)) = self.value(key)
            {
                items.push((name, value));
            }
        }
        Some(items)
    }

    fn entries(&self, keys: u64) -> Option<Entries> {
        const DK_LOG2_INDEX_BYTES: u64 = 9;
        const DK_NENTRIES: u64 = 24;
        const DK_INDICES: u64 = 32;
        /// The kind of table whose entries begin with a hash.
        const DICT_KEYS_GENERAL: u8 = 0;
        let [log2_index_bytes, kind] = self.array(keys, DK_LOG2_INDEX_BYTES)?;
        Some(Entries {
            offset: 1u64.checked_shl(log2_index_bytes.into())?.checked_add(DK_INDICES)?,
            count: self.word(keys, DK_NENTRIES)?,
            words: if kind == DICT_KEYS_GENERAL { 3 } else { 2 },
        })
    }

    /// Like `entries`, for CPython 3.10.
    fn old_entries(&self, keys: u64) -> Option<Entries> {
        const DK_SIZE: u64 = 8;
        const DK_NENTRIES: u64 = 32;
        const DK_INDICES: u64 = 40;
        let size = self.word(keys, DK_SIZE)?;
        let index_bytes = match size {
            ..=0xff => 1,
            0x100..=0xffff => 2,
            0x1_0000..=0xffff_ffff => 4,
            _ => return None,
        };
        Some(Entries {
            offset: DK_INDICES + size * index_bytes,
            count: self.word(keys, DK_NENTRIES)?,
            words: 3,
        })
    }
}
