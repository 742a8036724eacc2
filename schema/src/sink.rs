//! The file that a trace's frames are appended to.
//!
//! It keeps the list of those frames, which becomes the index at the end of a complete trace.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::frame::{self, Frame, Stream};
use crate::limits;

/// A frame, and the numbers of its items in its stream.
#[derive(Clone)]
pub(crate) struct Entry {
    pub frame: Frame,
    pub items: Range<u64>,
}

pub(crate) struct Sink {
    pub file: File,
    pub offset: u64,
    pub index: Vec<Entry>,
    /// How many items each stream has had.
    pub counts: Counts,
}

pub(crate) type Counts = [u64; Stream::ALL.len()];

impl Sink {
    pub fn start(mut file: File) -> io::Result<Self> {
        file.write_all(&[&frame::MAGIC[..], &frame::FORMAT_VERSION.to_le_bytes()].concat())?;
        Ok(Self { file, offset: frame::PREAMBLE_BYTES as u64, index: Vec::new(), counts: Counts::default() })
    }

    /// Writes `frame` and its payload at the end of the file. The offset that `frame` comes with is ignored.
    pub fn append(&mut self, frame: Frame, stored: &[u8]) -> io::Result<()> {
        if self.index.len() == limits::FRAMES {
            return Err(io::Error::other(format!("it has reached the limit of {} frames", limits::FRAMES)));
        }
        let frame = Frame { offset: self.offset, ..frame };
        self.file.write_all(&frame.to_bytes())?;
        self.file.write_all(stored)?;
        self.offset = frame.end();
        let count = &mut self.counts[frame.stream as usize];
        let first = *count;
        *count += frame.count();
        self.index.push(Entry { frame, items: first..*count });
        Ok(())
    }

    /// Leaves out the items of `stream` up to `item`.
    pub fn skip_to(&mut self, stream: Stream, item: u64) -> io::Result<()> {
        match item.saturating_sub(self.counts[stream as usize]) {
            0 => Ok(()),
            count => self.append(Frame::gap(stream, count), &[]),
        }
    }

    /// Appends a frame of `source`, whose items keep their numbers.
    pub fn copy(&mut self, source: &File, entry: &Entry) -> io::Result<()> {
        let mut stored = vec![0; entry.frame.stored_bytes as usize];
        source.read_exact_at(&mut stored, entry.frame.payload_offset())?;
        self.skip_to(entry.frame.stream, entry.items.start)?;
        self.append(entry.frame, &stored)
    }

    pub fn headers(&self) -> Vec<u8> {
        self.index.iter().flat_map(|entry| entry.frame.to_bytes()).collect()
    }
}
