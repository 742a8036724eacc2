//! The lower half of the trace's reader: finds the frames, checks and decompresses them, and caches the latest few.
//!
//! A complete trace has an index of its frames. One that was cut short is scanned from its start.

use std::collections::VecDeque;
use std::fs::{File, Metadata, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use capnp::Word;
use nix::fcntl::OFlag;

use crate::common::End;
use crate::frame::{self, Frame, Stream, field};
use crate::message::{self, Message};
use crate::{Error, Outcome, limits};

const CACHE_BYTES: usize = 64 << 20;
const CACHE_FRAMES: usize = 256;
/// Events and records are mostly read in order, and once. So few of their frames are kept: one for each replay
/// that runs at once, and some to spare.
const MESSAGE_FRAMES: usize = 24;

pub(super) struct Container {
    file: File,
    pub metadata: Metadata,
    pub length: u64,
    pub outcome: Option<Outcome>,
    /// Each stream's frames, with the number of the first item in each.
    streams: [Vec<(u64, Frame)>; Stream::ALL.len()],
    /// Decompressed payloads with their frames' offsets, the most recently used first.
    cache: Mutex<VecDeque<(u64, Arc<Payload>)>>,
}

struct Payload {
    words: Vec<Word>,
    length: usize,
    message_ends: Vec<usize>,
}

impl Payload {
    fn bytes(&self) -> &[u8] {
        &Word::words_to_bytes(&self.words)[..self.length]
    }
}

impl Container {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let failed = |cause| Error::Open { path: path.to_owned(), cause };
        // Opening a named pipe would otherwise wait for a writer.
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(path)
            .map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let length = if metadata.is_file() { metadata.len() } else { 0 };
        let mut container = Self {
            file,
            metadata,
            length,
            outcome: None,
            streams: Default::default(),
            cache: Mutex::default(),
        };

        let preamble = container.read_at::<{ frame::PREAMBLE_BYTES }>(0)?;
        let preamble = preamble.filter(|bytes| bytes.starts_with(&frame::MAGIC));
        let preamble = preamble.ok_or_else(|| Error::NotATrace(path.to_owned()))?;
        match u32::from_le_bytes(field(&preamble, frame::MAGIC.len())) {
            0 => return Err(Error::damaged("its format version is 0")),
            version if version > frame::FORMAT_VERSION => return Err(Error::NewerFormat(version)),
            _ => {}
        }
        match container.end_frame()? {
            Some(end) => container.read_index(end)?,
            None => container.scan()?,
        }
        Ok(container)
    }

    /// Reads `N` bytes. Returns `None` if the file ends before them.
    fn read_at<const N: usize>(&self, offset: u64) -> Result<Option<[u8; N]>, Error> {
        if offset.saturating_add(N as u64) > self.length {
            return Ok(None);
        }
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).map_err(Error::Read)?;
        Ok(Some(bytes))
    }

    /// `None` if the file ends before the frame does.
    fn frame_at(&self, offset: u64) -> Result<Option<Frame>, Error> {
        let frame = self.read_at(offset)?.map(|bytes| Frame::parse(offset, &bytes)).transpose()?;
        Ok(frame.filter(|frame| frame.end() <= self.length))
    }

    /// The frame that the trailer points to, if there is a trailer.
    fn end_frame(&self) -> Result<Option<Frame>, Error> {
        let at = self.length.saturating_sub(frame::TRAILER_BYTES as u64);
        let trailer = self.read_at::<{ frame::TRAILER_BYTES }>(at)?;
        let Some(trailer) = trailer.filter(|bytes| bytes.ends_with(&frame::TRAILER_MAGIC)) else {
            return Ok(None);
        };
        match self.frame_at(u64::from_le_bytes(field(&trailer, 0)))? {
            Some(frame) if frame.stream == Stream::End && frame.end() == at => Ok(Some(frame)),
            _ => Err(Error::damaged("its trailer does not point to its index")),
        }
    }

    fn read_index(&mut self, frame: Frame) -> Result<(), Error> {
        let end: End = message::decode(self.load(&frame)?.bytes())?;
        let mut offset = frame::PREAMBLE_BYTES as u64;
        for header in end.index.as_chunks().0 {
            offset = self.add(Frame::parse(offset, header)?)?;
        }
        if offset != frame.offset {
            return Err(Error::damaged("its index does not match its frames"));
        }
        self.outcome = Some(end.outcome);
        Ok(())
    }

    /// Finds the whole frames of a file that has no trailer.
    fn scan(&mut self) -> Result<(), Error> {
        let mut offset = frame::PREAMBLE_BYTES as u64;
        while let Some(frame) = self.frame_at(offset)? {
            if frame.stream == Stream::End {
                let cut_in_trailer = self.length - frame.end() < frame::TRAILER_BYTES as u64;
                return if cut_in_trailer { Ok(()) } else { Err(Error::damaged("its last bytes are wrong")) };
            }
            offset = self.add(frame)?;
        }
        Ok(())
    }

    /// Adds a frame to its stream's list. Returns the offset at which the next frame starts.
    fn add(&mut self, frame: Frame) -> Result<u64, Error> {
        let count: usize = self.streams.iter().map(Vec::len).sum();
        Error::check_limit("the number of frames", count as u64 + 1, limits::FRAMES as u64)?;
        let first = self.items(frame.stream);
        Error::check_limit(
            "the length of a stream",
            first.saturating_add(frame.count()),
            limits::STREAM_ITEMS,
        )?;
        let follows_items =
            self.streams[frame.stream as usize].last().is_some_and(|(_, last)| !last.is_gap());
        if frame.is_gap() && frame.stream != Stream::Chunks && follows_items {
            return Err(Error::damaged(format!("its {:?} stream has a gap", frame.stream)));
        }
        self.streams[frame.stream as usize].push((first, frame));
        Ok(frame.end())
    }

    pub fn items(&self, stream: Stream) -> u64 {
        self.streams[stream as usize].last().map_or(0, |(first, frame)| first + frame.count())
    }

    /// The items of a stream of messages that the file holds. Those before them have been dropped.
    pub fn kept(&self, stream: Stream) -> Range<u64> {
        let end = self.items(stream);
        let first = self.streams[stream as usize].iter().find(|(_, frame)| !frame.is_gap());
        first.map_or(end, |&(first, _)| first)..end
    }

    /// The items of each frame that is no gap.
    pub fn runs(&self, stream: Stream) -> impl Iterator<Item = Range<u64>> {
        self.held(stream).map(|(first, frame)| *first..first + frame.count())
    }

    fn held(&self, stream: Stream) -> impl Iterator<Item = &(u64, Frame)> {
        self.streams[stream as usize].iter().filter(|(_, frame)| !frame.is_gap())
    }

    pub fn stored_bytes(&self, stream: Stream) -> u64 {
        self.streams[stream as usize].iter().map(|(_, frame)| frame.end() - frame.offset).sum()
    }

    pub fn message<M: Message>(&self, stream: Stream, index: u64) -> Result<M, Error> {
        let (payload, within) = self.locate(stream, index)?;
        let start = within.checked_sub(1).map_or(0, |previous| payload.message_ends[previous]);
        message::decode(&payload.bytes()[start..payload.message_ends[within]])
    }

    pub fn read_chunks(&self, mut offset: u64, mut into: &mut [u8]) -> Result<(), Error> {
        while !into.is_empty() {
            let (payload, within) = self.locate(Stream::Chunks, offset)?;
            let (piece, rest) = into.split_at_mut(into.len().min(payload.length - within));
            piece.copy_from_slice(&payload.bytes()[within..within + piece.len()]);
            offset += piece.len() as u64;
            into = rest;
        }
        Ok(())
    }

    pub fn raw_bytes(&self) -> u64 {
        self.streams.iter().flatten().map(|(_, frame)| u64::from(frame.raw_bytes)).sum()
    }

    pub fn frames(
        &self,
        stream: Stream,
        mut each: impl FnMut(&[u8], u32) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.held(stream).try_for_each(|(_, frame)| each(self.load(frame)?.bytes(), frame.items))
    }

    pub fn check_integrity(&self) -> Result<(), Error> {
        for (_, frame) in self.streams.iter().flatten() {
            if self.frame_at(frame.offset)?.map(Frame::to_bytes) != Some(frame.to_bytes()) {
                return Err(Error::damaged("its index does not match its frames"));
            }
            if !frame.is_gap() {
                self.load(frame)?;
            }
        }
        Ok(())
    }

    /// The payload that holds an item, and the item's number within it.
    fn locate(&self, stream: Stream, item: u64) -> Result<(Arc<Payload>, usize), Error> {
        if item >= self.items(stream) {
            return Err(Error::damaged(format!("its {stream:?} stream has no item {item}")));
        }
        let frames = &self.streams[stream as usize];
        let (first, frame) = &frames[frames.partition_point(|&(first, _)| first <= item) - 1];
        if frame.is_gap() {
            return Err(Error::damaged(format!("item {item} of its {stream:?} stream has been dropped")));
        }
        Ok((self.cached(frame)?, (item - first) as usize))
    }

    fn cached(&self, frame: &Frame) -> Result<Arc<Payload>, Error> {
        let lock = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let mut cache = lock();
        let hit = cache.iter().position(|&(offset, _)| offset == frame.offset);
        if let Some((offset, payload)) = hit.and_then(|i| cache.remove(i)) {
            cache.push_front((offset, payload.clone()));
            return Ok(payload);
        }
        // Other threads read on while this one decompresses.
        drop(cache);
        let payload = Arc::new(self.load(frame)?);
        let mut cache = lock();
        cache.retain(|&(offset, _)| offset != frame.offset);
        cache.truncate(CACHE_FRAMES - 1);
        let mut total = payload.length;
        let mut of_messages = 0;
        cache.retain(|(_, kept)| {
            if !kept.message_ends.is_empty() {
                of_messages += 1;
                if of_messages > MESSAGE_FRAMES {
                    return false;
                }
            }
            total += kept.length;
            total <= CACHE_BYTES
        });
        cache.push_front((frame.offset, payload.clone()));
        Ok(payload)
    }

    fn load(&self, frame: &Frame) -> Result<Payload, Error> {
        let damaged = |what| Error::damaged(format!("the frame at byte {} {what}", frame.offset));
        let mut stored = vec![0; frame.stored_bytes as usize];
        self.file.read_exact_at(&mut stored, frame.payload_offset()).map_err(Error::Read)?;
        if frame::digest(&stored) != frame.digest && !cfg!(fuzzing) {
            return Err(damaged("does not match its checksum"));
        }
        let length = frame.raw_bytes as usize;
        let mut words = Word::allocate_zeroed_vec(length.div_ceil(size_of::<Word>()));
        let bytes = &mut Word::words_to_bytes_mut(&mut words)[..length];
        if zstd::bulk::decompress_to_buffer(&stored, bytes).ok() != Some(length) {
            return Err(damaged("does not decompress to its stated size"));
        }
        let mut message_ends = Vec::new();
        if frame.stream != Stream::Chunks {
            message_ends = message::boundaries(bytes)?;
            if message_ends.len() != frame.items as usize {
                return Err(damaged("does not hold its stated number of records"));
            }
        }
        Ok(Payload { words, length, message_ends })
    }
}
