//! A table of OpenCL objects of one type, such as buffers, with their handles and their reference counts.

use std::collections::BTreeMap;

use rewarp_api::plugin::Callback;

use crate::state::Result;

const HANDLE_SPACING: u64 = 16;

pub struct Object<T> {
    pub references: u32,
    pub context: u64,
    /// The program's callbacks for when the object goes. They run last first.
    pub destructors: Vec<Callback>,
    pub value: T,
}

/// The objects of one type. An object stays here after its last release, for those that still refer to it, unless the
/// caller removes it.
pub struct Objects<T> {
    pub all: BTreeMap<u64, Object<T>>,
    /// The error for a handle that is none of these.
    invalid: i32,
    next: u64,
}

impl<T> Objects<T> {
    /// Handles look like pointers, to memory that no program has. Each type has a range of its own.
    pub fn new(invalid: i32) -> Self {
        Self {
            all: BTreeMap::new(),
            invalid,
            next: 0x1e00_0000_0000 + (u64::from(invalid.unsigned_abs()) << 32),
        }
    }

    pub fn add(&mut self, context: u64, value: T) -> u64 {
        self.next += HANDLE_SPACING;
        self.all.insert(self.next, Object { references: 1, context, destructors: Vec::new(), value });
        self.next
    }

    /// Counts the objects of this type as they were made, from 1.
    pub fn number_of(&self, handle: u64) -> u64 {
        u64::from(handle as u32) / HANDLE_SPACING
    }

    pub fn object(&mut self, handle: u64) -> Result<&mut Object<T>> {
        Ok(self.all.get_mut(&handle).ok_or(self.invalid)?)
    }

    pub fn get(&mut self, handle: u64) -> Result<&mut T> {
        self.object(handle).map(|object| &mut object.value)
    }

    pub fn retain(&mut self, handle: u64) -> Result {
        let object = self.object(handle)?;
        object.references = object.references.saturating_add(1);
        Ok(())
    }

    /// Drops a reference, and returns whether it was the last.
    pub fn release(&mut self, handle: u64) -> Result<bool> {
        let invalid = self.invalid;
        let object = self.object(handle)?;
        object.references = object.references.checked_sub(1).ok_or(invalid)?;
        Ok(object.references == 0)
    }
}
