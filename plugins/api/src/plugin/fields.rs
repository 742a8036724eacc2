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

    /// Fills a zeroed array of `len` characters with as much of `text` as fits before a NUL.
    pub fn set_text(&mut self, offset: usize, len: usize, text: &str) -> &mut Self {
        self.set_bytes(offset, &text.as_bytes()[..text.len().min(len - 1)])
    }

    pub fn set_bytes(&mut self, offset: usize, bytes: &[u8]) -> &mut Self {
        self.0[offset..offset + bytes.len()].copy_from_slice(bytes);
        self
    }
}
