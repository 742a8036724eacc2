//! Appends to a trace as the program runs.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use twox_hash::XxHash3_128;
use twox_hash::xxhash3_128::DEFAULT_SECRET_LENGTH;

use crate::DeviceAddr;
use crate::blob::{CHUNK_BYTES, ZEROS};
use crate::device::Pages;
use crate::frame::Stream;
use crate::output::Output;
use crate::{Blob, DeviceRecord, Error, EventIndex, Header, HostEvent, Outcome, StoredFile, Trace, limits};

/// Large enough to compress well, and small enough for cheap random access.
const FRAME_TARGET_BYTES: usize = 1 << 20;
const DENSE_FRAME_BYTES: usize = 8 << 20;
const COMPRESSION_LEVEL: i32 = 1;

/// Bounds the writer's memory. Past 14 GiB of distinct data, older chunks may be stored again.
const REMEMBERED_CHUNKS: usize = 7 << 19;

/// A trace being written. Without [`TraceWriter::finish`], it stays readable but incomplete.
pub struct TraceWriter {
    output: Arc<Output>,
    chunks: HashMap<[u64; 2], u64>,
    /// For the hashes in `chunks`. It is random, so that no data can be prepared to collide.
    secret: [u8; DEFAULT_SECRET_LENGTH],
    chunk_bytes: u64,
    next_event: EventIndex,
    when_started: Option<Box<dyn FnOnce() -> io::Result<()> + Send>>,
}

impl TraceWriter {
    /// Creates or replaces the file at `path`.
    pub fn create(path: &Path, header: &Header) -> Result<Self, Error> {
        Self::new(File::create(path).map_err(|cause| Error::Create { path: path.to_owned(), cause })?, header)
    }

    /// Starts a trace in an empty file.
    pub fn new(file: File, header: &Header) -> Result<Self, Error> {
        Self::start(file, header, COMPRESSION_LEVEL, FRAME_TARGET_BYTES)
    }

    /// Starts a trace that is compressed hard, at a level that suits about `raw_bytes` of contents.
    pub fn dense(file: File, header: &Header, raw_bytes: u64) -> Result<Self, Error> {
        let level = match raw_bytes >> 20 {
            ..32 => 19,
            32..512 => 12,
            _ => 5,
        };
        Self::start(file, header, level, DENSE_FRAME_BYTES)
    }

    /// Copies all of `trace` into a writer that holds nothing yet, so that its blobs stay valid.
    pub fn copy_from(&mut self, trace: &Trace, mut progress: impl FnMut(u64)) -> Result<(), Error> {
        let store = trace.chunk_store();
        let mut buffer = vec![0; FRAME_TARGET_BYTES];
        for position in (0..store.len()).step_by(FRAME_TARGET_BYTES) {
            let length = (store.len() - position).min(FRAME_TARGET_BYTES as u64);
            let piece = &mut buffer[..length as usize];
            trace.read_blob_at(&store, position, piece)?;
            self.output.append(Stream::Chunks, piece, length as u32)?;
            progress(length);
        }
        self.chunk_bytes = store.len();

        let mut copy_frames = |stream| {
            trace.frames(stream, |bytes, items| {
                progress(bytes.len() as u64);
                self.output.append(stream, bytes, items)
            })
        };
        copy_frames(Stream::Files)?;
        copy_frames(Stream::Attachments)?;
        copy_frames(Stream::Device)?;
        if trace.has_patched_events() {
            for index in 0..trace.event_count() {
                self.output.message(Stream::Host, &trace.event(EventIndex(index))?)?;
            }
        } else {
            copy_frames(Stream::Host)?;
        }
        self.next_event = EventIndex(trace.event_count());
        Ok(())
    }

    /// Has `action` run just before the first host event, when the program is known to have started.
    pub fn when_started(&mut self, action: impl FnOnce() -> io::Result<()> + Send + 'static) {
        self.when_started = Some(Box::new(action));
    }

    fn start(file: File, header: &Header, level: i32, frame_bytes: usize) -> Result<Self, Error> {
        let output = Output::start(file, level, frame_bytes).map_err(Error::Write)?;
        output.message(Stream::Header, header)?;
        output.flush()?;
        let random = RandomState::new();
        let secret = std::array::from_fn(|place| random.hash_one(place) as u8);
        Ok(Self {
            output,
            chunks: HashMap::new(),
            secret,
            chunk_bytes: 0,
            next_event: EventIndex(0),
            when_started: None,
        })
    }

    /// Puts `bytes` in the chunk store. Chunks that are already there, or all zeros, take no space.
    pub fn store(&mut self, bytes: &[u8]) -> Result<Blob, Error> {
        let mut blob = Blob::default();
        self.store_onto(&mut blob, bytes)?;
        Ok(blob)
    }

    /// Like [`TraceWriter::store`], for data of any size.
    pub fn store_reader(&mut self, mut reader: impl Read) -> Result<Blob, Error> {
        let mut blob = Blob::default();
        let mut buffer = Vec::with_capacity(FRAME_TARGET_BYTES);
        loop {
            buffer.clear();
            let mut piece = reader.by_ref().take(FRAME_TARGET_BYTES as u64);
            if piece.read_to_end(&mut buffer).map_err(Error::Copy)? == 0 {
                return Ok(blob);
            }
            self.store_onto(&mut blob, &buffer)?;
        }
    }

    /// Stores `bytes` and adds them to the end of `blob`.
    pub fn store_onto(&mut self, blob: &mut Blob, bytes: &[u8]) -> Result<(), Error> {
        Error::check_limit("the size of a blob", blob.len() + bytes.len() as u64, limits::BLOB_BYTES)?;
        for chunk in bytes.chunks(CHUNK_BYTES) {
            blob.push(self.store_chunk(chunk)?, chunk.len() as u64);
        }
        Ok(())
    }

    /// Stores device memory as part of `runs`, whose last it extends if it follows on.
    pub fn store_pages(
        &mut self,
        runs: &mut Vec<Pages>,
        start: DeviceAddr,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let follows = |last: &mut Pages| last.start.0 + last.contents.len() == start.0;
        let run = runs.pop_if(follows).unwrap_or(Pages { start, contents: Blob::default() });
        self.store_onto(&mut runs.push_mut(run).contents, bytes)
    }

    fn store_chunk(&mut self, chunk: &[u8]) -> Result<u64, Error> {
        if chunk == &[0; CHUNK_BYTES][..chunk.len()] {
            return Ok(ZEROS);
        }
        let digest =
            XxHash3_128::oneshot_with_secret(&self.secret, chunk).expect("the secret is long enough");
        let digest = [digest as u64, (digest >> 64) as u64];
        if let Some(&offset) = self.chunks.get(&digest) {
            return Ok(offset);
        }
        if self.chunks.len() == REMEMBERED_CHUNKS {
            self.chunks.clear();
        }
        self.output.append(Stream::Chunks, chunk, chunk.len() as u32)?;
        let offset = self.chunk_bytes;
        self.chunk_bytes += chunk.len() as u64;
        self.chunks.insert(digest, offset);
        Ok(offset)
    }

    /// The index that the next host event will get.
    pub fn next_event(&self) -> EventIndex {
        self.next_event
    }

    pub fn host_event(&mut self, event: &HostEvent) -> Result<(), Error> {
        if let Some(action) = self.when_started.take() {
            action().map_err(Error::Write)?;
        }
        self.output.message(Stream::Host, event)?;
        self.next_event.0 += 1;
        Ok(())
    }

    pub fn device_record(&mut self, record: &DeviceRecord) -> Result<(), Error> {
        self.output.message(Stream::Device, record)
    }

    /// Lists a file, so that readers find it without decoding events.
    pub fn file(&mut self, file: &StoredFile) -> Result<(), Error> {
        self.output.message(Stream::Files, file)
    }

    /// Adds a source file or separate debug info.
    pub fn attachment(&mut self, file: &StoredFile) -> Result<(), Error> {
        self.output.message(Stream::Attachments, file)
    }

    /// Writes everything so far to the file. This also happens by itself, twice a second.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.output.flush()
    }

    pub fn finish(self, outcome: &Outcome) -> Result<(), Error> {
        self.output.finish(outcome)
    }
}

impl Drop for TraceWriter {
    fn drop(&mut self) {
        // The recording is being abandoned for another error, which is the one to report.
        let _ = self.flush();
    }
}
