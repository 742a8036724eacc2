//! A C structure as bytes.

use super::Plain;

/// Offsets come from a plugin's own layout tables, never from the program, so one out of range is a bug.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn zeroed(len: usize) -> Self {
        Self(vec![0; len])
    }

    pub fn get<T: Plain>(&self, offset: usize) -> T {
        T::from_bytes(&self.0[offset..offset + T::BYTES])
    }

    pub fn set<T: Plain>(&mut self, offset: usize, value: T) -> &mut Self {
        self.set_bytes(offset, &value.to_bytes())
    }

    pub fn set_bytes(&mut self, offset: usize, bytes: &[u8]) -> &mut Self {
        self.0[offset..offset + bytes.len()].copy_from_slice(bytes);
        self
    }
}
