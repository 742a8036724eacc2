//! One call on its way to the real library, with its arguments by name.
//!
//! They are read back from the launch. The code for each library replaces some, such as descriptors, before the call
//! is made.

use std::collections::HashMap;
use std::sync::Arc;

use super::gpu::{Gpu, address};
use super::{Failed, Result};
use crate::context::Cx;
use crate::error::INVALID;
use crate::library::{self, Function};
use crate::object::{Field, Object};
use crate::parameters::Class;
use crate::record::Record;
use crate::row::{Outcome, Work};

/// The word that a record has in place of a pointer to the host that is not null.
const FORGOTTEN: u64 = 1;

pub struct Call<'a> {
    pub symbol: &'a str,
    pub function: Function,
    /// What rewarp's routines would do for it.
    pub work: Work,
    /// The fields that the row has set in its handle.
    pub changes: Object,
    attached: Object,
    values: HashMap<&'static str, u64>,
}

impl<'a> Call<'a> {
    /// Reads a call back from a launch's arguments. Its row runs once more, so that arguments from a trace get its
    /// checks.
    pub fn new(symbol: &'a str, arguments: &[u8]) -> Result<Self> {
        let function = library::function(symbol).ok_or(INVALID)?;
        let record = Record::from_bytes(arguments, function.row.parameters.len()).ok_or(INVALID)?;
        let mut cx = Cx::new(function, record.clone(), None);
        let Outcome::Work(work) = (function.row.run)(&mut cx)? else { return Err(INVALID.into()) };
        let values = function.row.parameters.iter().map(|&(name, _)| name).zip(record.words).collect();
        Ok(Self { symbol, function, work, changes: cx.spare, attached: record.attached, values })
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Result<u64> {
        self.values.get(name).copied().ok_or_else(|| Failed(format!("{} has no `{name}`", self.symbol)))
    }

    pub fn set(&mut self, name: &'static str, value: u64) {
        self.values.insert(name, value);
    }

    pub fn object(&self, name: &str) -> Result<Arc<Object>> {
        Ok(self.attached.object(name)?.clone())
    }

    /// Takes out the words that were read through the pointer `name`, so that the real library is not given them.
    pub fn take_words(&mut self, name: &str) -> Vec<u64> {
        match self.attached.0.remove(name) {
            Some(Field::Words(words)) => words,
            _ => Vec::new(),
        }
    }

    /// Whether the real call is to use the device's pointer mode. It is unless factors were read from the host, since a
    /// result for the host goes through the device.
    pub fn has_device_scalars(&self) -> bool {
        !self.attached.0.values().any(|field| matches!(field, Field::Words(_)))
    }

    /// Puts a real descriptor in the place of each of the program's, but for the handle.
    pub fn describe(&mut self, mut make: impl FnMut(&str, &Object) -> Result<u64>) -> Result {
        for &(name, _) in self.function.row.parameters.iter().filter(|(name, _)| *name != "handle") {
            if let Ok(object) = self.attached.object(name) {
                self.values.insert(name, make(name, object)?);
            }
        }
        Ok(())
    }

    /// Calls the real function `symbol`. Each of its parameters gets this call's argument of the same name.
    pub fn make_as(&mut self, gpu: &mut Gpu<'_>, symbol: &str) -> Result {
        let mut unwanted = 0_u64;
        let mut words = Vec::new();
        let mut vectors = Vec::new();
        for &(name, class) in library::function(symbol).ok_or(INVALID)?.row.parameters {
            let value = self.get(name)?;
            match (class, self.attached.0.get_mut(name)) {
                (Class::Float, _) => vectors.push((f64::from_bits(value) as f32).to_bits().into()),
                (Class::Double, _) => vectors.push(value),
                (Class::Pointer, Some(Field::Words(read))) => words.push(address(&mut read[..])),
                (Class::Pointer, None) if value == FORGOTTEN => words.push(address(&mut unwanted)),
                _ => words.push(value),
            }
        }
        gpu.call_with_floats(symbol, &words, &vectors)
    }

    pub fn make(&mut self, gpu: &mut Gpu<'_>) -> Result {
        self.make_as(gpu, self.symbol)
    }

    /// The same as [`Call::make_as`], for a function that gives a size through `out`.
    pub fn ask(&mut self, gpu: &mut Gpu<'_>, symbol: &str) -> Result<u64> {
        let mut size = 0_u64;
        self.set("out", address(&mut size));
        self.make_as(gpu, symbol)?;
        Ok(size)
    }
}
