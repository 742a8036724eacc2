//! [`Blob`]: a reference to bytes in a trace's chunk store.
//!
//! Events and records stay small by keeping their bulk, such as a file or pages of memory, in that store. A blob is a
//! list of *extents* there, so equal data is stored once and zeros not at all.

use std::ops::Range;

use crate::generated::common_capnp::blob;
use crate::{Error, limits};

/// Data is split into chunks of at most this size, and equal chunks are stored once.
pub(crate) const CHUNK_BYTES: usize = 4096;

/// The offset of an extent that holds only zeros, and so takes no space.
pub(crate) const ZEROS: u64 = u64::MAX;

/// A place in a trace's chunk store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoreOffset(pub u64);

/// Bytes in a trace's chunk store. Within one trace, equal blobs hold equal bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Blob {
    extents: Vec<Extent>,
}

/// `length` bytes at `offset` in the store, repeated to fill `start..end` of the blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Extent {
    offset: u64,
    length: u64,
    start: u64,
    end: u64,
}

impl Blob {
    pub fn len(&self) -> u64 {
        self.extents.last().map_or(0, |extent| extent.end)
    }

    pub fn is_empty(&self) -> bool {
        self.extents.is_empty()
    }

    /// Where the byte at `position` is stored. Runs of zeros are stored nowhere.
    pub fn store_offset(&self, position: u64) -> Option<StoreOffset> {
        match self.locate(position)? {
            (ZEROS, _) => None,
            (offset, _) => Some(StoreOffset(offset)),
        }
    }

    /// The runs of positions that are stored. Zeros lie between them.
    pub fn data_runs(&self) -> impl Iterator<Item = Range<u64>> {
        let runs = self.extents.chunk_by(|one, next| (one.offset == ZEROS) == (next.offset == ZEROS));
        runs.filter(|run| run[0].offset != ZEROS).map(|run| run[0].start..run[run.len() - 1].end)
    }

    /// The offset and the length of each run of the store that this blob refers to.
    pub(crate) fn stored_runs(&self) -> impl Iterator<Item = (u64, u64)> {
        let stored = self.extents.iter().filter(|extent| extent.offset != ZEROS);
        stored.map(|extent| (extent.offset, extent.length))
    }

    /// Appends zeros until it has `len` bytes.
    pub fn pad_to(&mut self, len: u64) {
        if len > self.len() {
            self.push(ZEROS, len - self.len());
        }
    }

    /// Appends `length` bytes that lie at `offset`. The last extent grows instead, if they continue or repeat it.
    pub(crate) fn push(&mut self, offset: u64, length: u64) {
        let start = self.len();
        let end = start + length;
        match self.extents.last_mut() {
            Some(last) if last.is_continued_by(offset) => {
                last.length += length;
                last.end = end;
            }
            Some(last) if (last.offset, last.length) == (offset, length) => last.end = end,
            _ => self.extents.push(Extent { offset, length, start, end }),
        }
    }

    /// Where the byte at `position` lies in the store, and how many bytes follow it there.
    pub(crate) fn locate(&self, position: u64) -> Option<(u64, u64)> {
        let extent = self.extents.get(self.extents.partition_point(|extent| extent.end <= position))?;
        if extent.offset == ZEROS {
            return Some((ZEROS, extent.end - position));
        }
        let within = (position - extent.start) % extent.length;
        Some((extent.offset + within, extent.length - within))
    }

    pub(crate) fn write(&self, to: blob::Builder<'_>) {
        let mut list = to.init_extents(self.extents.len() as u32);
        for (i, extent) in self.extents.iter().enumerate() {
            let mut to = list.reborrow().get(i as u32);
            to.set_offset(extent.offset);
            to.set_length(extent.length);
            to.set_times((extent.end - extent.start) / extent.length);
        }
    }

    pub(crate) fn read(from: blob::Reader<'_>) -> Result<Self, Error> {
        let mut blob = Self::default();
        for extent in from.get_extents()? {
            let offset = extent.get_offset();
            let length = extent.get_length();
            let start = blob.len();
            let end = start.saturating_add(length.saturating_mul(extent.get_times()));
            Error::check_limit("the size of a blob", end, limits::BLOB_BYTES)?;
            if end == start || (offset != ZEROS && offset.checked_add(length).is_none()) {
                return Err(Error::damaged("a blob has an impossible extent"));
            }
            blob.extents.push(Extent { offset, length, start, end });
        }
        Ok(blob)
    }
}

impl Extent {
    fn is_continued_by(&self, offset: u64) -> bool {
        let next = if self.offset == ZEROS { ZEROS } else { self.offset + self.length };
        self.end - self.start == self.length && offset == next
    }
}
