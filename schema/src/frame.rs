//! The container's bytes: the preamble, frame headers and the trailer.
//!
//! A trace file is a preamble and then *frames*. Each frame holds a compressed run of items from one *stream*, such
//! as the host's events. `docs/trace-format.md` gives the layout.

use crate::{Error, limits};

/// The newest format that this release reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 2;

/// As in PNG, these bytes show a transfer that dropped the high bit or changed line ends.
pub(crate) const MAGIC: [u8; 8] = *b"\x89RWT\r\n\x1a\n";
pub(crate) const PREAMBLE_BYTES: usize = MAGIC.len() + size_of::<u32>();

/// The trailer is the offset of the end frame, and then these bytes.
pub(crate) const TRAILER_MAGIC: [u8; 8] = *b"RWT end\n";
pub(crate) const TRAILER_BYTES: usize = size_of::<u64>() + TRAILER_MAGIC.len();

pub(crate) type Digest = [u8; 16];

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    field(blake3::hash(bytes).as_bytes(), 0)
}

/// The `N` bytes at `at`, which the caller knows to be there.
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|i| bytes[at + i])
}

/// What a frame holds. The order here gives each its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Header,
    Chunks,
    Files,
    Attachments,
    Device,
    Host,
    End,
    Keyframes,
    Standing,
    Segments,
}

impl Stream {
    /// All streams, in an order in which each refers only to those before it.
    pub const ALL: [Self; 10] = [
        Self::Header,
        Self::Chunks,
        Self::Files,
        Self::Attachments,
        Self::Keyframes,
        Self::Standing,
        Self::Segments,
        Self::Device,
        Self::Host,
        Self::End,
    ];
}

/// A frame's header. Its compressed payload follows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    /// Where the header lies in the file.
    pub offset: u64,
    pub stream: Stream,
    /// How many messages the payload holds, or how many bytes in the case of chunks.
    pub items: u32,
    pub stored_bytes: u32,
    pub raw_bytes: u32,
    pub digest: Digest,
}

impl Frame {
    pub const BYTES: usize = 40;
    const CHECKED_BYTES: usize = 32;

    /// Makes a *gap*: a frame that stands for `count` dropped items. It has no payload, and holds that count in place
    /// of a digest.
    pub fn gap(stream: Stream, count: u64) -> Self {
        let digest = u128::from(count).to_le_bytes();
        Self { offset: 0, stream, items: 0, stored_bytes: 0, raw_bytes: 0, digest }
    }

    pub fn is_gap(&self) -> bool {
        self.stored_bytes == 0
    }

    /// How many items it holds, or stands for.
    pub fn count(&self) -> u64 {
        if self.is_gap() { u64::from_le_bytes(field(&self.digest, 0)) } else { self.items.into() }
    }

    pub fn payload_offset(&self) -> u64 {
        self.offset + Self::BYTES as u64
    }

    pub fn end(&self) -> u64 {
        self.payload_offset() + u64::from(self.stored_bytes)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let numbers = [self.stream as u32, self.items, self.stored_bytes, self.raw_bytes];
        let mut bytes = numbers.map(u32::to_le_bytes).concat();
        bytes.extend(self.digest);
        bytes.extend(Self::checksum(self.offset, &bytes));
        bytes
    }

    pub fn parse(offset: u64, bytes: &[u8; Self::BYTES]) -> Result<Self, Error> {
        let (checked, checksum) = bytes.split_at(Self::CHECKED_BYTES);
        let [stream, items, stored_bytes, raw_bytes] =
            [0, 4, 8, 12].map(|at| u32::from_le_bytes(field(bytes, at)));
        let is_intact = cfg!(fuzzing) || checksum == Self::checksum(offset, checked);
        let stream = match Stream::ALL.into_iter().find(|&known| known as u32 == stream) {
            Some(stream) if is_intact => stream,
            _ => return Err(Error::damaged(format!("no frame starts at byte {offset}"))),
        };
        let size = stored_bytes.max(raw_bytes);
        Error::check_limit("the size of a frame", size.into(), limits::FRAME_BYTES as u64)?;
        if items > raw_bytes || (stream == Stream::Chunks && items != raw_bytes) {
            return Err(Error::damaged(format!("the frame at byte {offset} cannot hold {items} items")));
        }
        Ok(Self { offset, stream, items, stored_bytes, raw_bytes, digest: field(bytes, 16) })
    }

    /// Covers the offset too, so that a frame is valid only in its own place.
    fn checksum(offset: u64, header: &[u8]) -> [u8; 8] {
        field(&digest(&[&offset.to_le_bytes(), header].concat()), 0)
    }
}
