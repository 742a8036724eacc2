//! Appends to a trace as the program runs.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::blob::{CHUNK_BYTES, ZEROS};
use crate::common::End;
use crate::frame::{self, Digest, Frame, Stream};
use crate::message::{self, Message};
use crate::{Blob, DeviceRecord, Error, EventIndex, Header, HostEvent, Outcome, StoredFile, Trace, limits};

/// Large enough to compress well, and small enough for cheap random access.
const FRAME_TARGET_BYTES: usize = 1 << 20;
const DENSE_FRAME_BYTES: usize = 8 << 20;
const COMPRESSION_LEVEL: i32 = 1;

/// How far the file may lag behind, should the recorder be killed.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// Bounds the writer's memory. Past 14 GiB of distinct data, older chunks may be stored again.
const REMEMBERED_CHUNKS: usize = 7 << 19;

/// A trace being written. Without [`TraceWriter::finish`], it stays readable but incomplete.
pub struct TraceWriter {
    output: Arc<Mutex<Output>>,
    chunks: HashMap<Digest, u64>,
    chunk_bytes: u64,
    next_event: EventIndex,
}

impl TraceWriter {
    /// Creates or replaces the file at `path`.
    pub fn create(path: &Path, header: &Header) -> Result<Self, Error> {
        Self::new(File::create(path).map_err(|cause| Error::Create { path: path.to_owned(), cause })?, header)
    }

    /// Starts a trace in an empty file.
    pub fn new(file: File, header: &Header) -> Result<Self, Error> {
        let writer = Self::start(file, header, COMPRESSION_LEVEL, FRAME_TARGET_BYTES)?;
        spawn_flusher(Arc::downgrade(&writer.output)).map_err(Error::Write)?;
        Ok(writer)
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
        let mut output = lock(&self.output);
        for stream in [Stream::Chunks, Stream::Files, Stream::Attachments, Stream::Device, Stream::Host] {
            trace.frames(stream, |bytes, items| {
                if stream == Stream::Chunks {
                    self.chunk_bytes += u64::from(items);
                }
                output.pending[stream as usize].bytes.extend_from_slice(bytes);
                progress(bytes.len() as u64);
                output.added(stream, items)
            })?;
        }
        self.next_event = EventIndex(trace.event_count());
        Ok(())
    }

    fn start(mut file: File, header: &Header, level: i32, frame_bytes: usize) -> Result<Self, Error> {
        file.write_all(&[&frame::MAGIC[..], &frame::FORMAT_VERSION.to_le_bytes()].concat())
            .map_err(Error::Write)?;
        let mut output = Output {
            file,
            offset: frame::PREAMBLE_BYTES as u64,
            compressor: zstd::bulk::Compressor::new(level).map_err(Error::Write)?,
            frame_bytes,
            pending: Default::default(),
            index: Vec::new(),
            broken: None,
        };
        output.message(Stream::Header, header)?;
        output.flush(Stream::Header)?;
        let output = Arc::new(Mutex::new(output));

        Ok(Self { output, chunks: HashMap::new(), chunk_bytes: 0, next_event: EventIndex(0) })
    }

    /// Puts `bytes` in the chunk store. Chunks that are already there, or all zeros, take no space.
    pub fn store(&mut self, bytes: &[u8]) -> Result<Blob, Error> {
        let mut blob = Blob::default();
        self.store_onto(&mut blob, bytes)?;
        Ok(blob)
    }

    /// Like [`TraceWriter::store`], for data of any size.
    pub fn store_reader(&mut self, mut reader: impl Read) -> Result<Blob, Error> {
        let (mut blob, mut buffer) = (Blob::default(), Vec::with_capacity(FRAME_TARGET_BYTES));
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

    fn store_chunk(&mut self, chunk: &[u8]) -> Result<u64, Error> {
        if chunk == &[0; CHUNK_BYTES][..chunk.len()] {
            return Ok(ZEROS);
        }
        let digest = frame::digest(chunk);
        if let Some(&offset) = self.chunks.get(&digest) {
            return Ok(offset);
        }
        if self.chunks.len() == REMEMBERED_CHUNKS {
            self.chunks.clear();
        }
        lock(&self.output).chunk(chunk)?;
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
        lock(&self.output).message(Stream::Host, event)?;
        self.next_event.0 += 1;
        Ok(())
    }

    pub fn device_record(&mut self, record: &DeviceRecord) -> Result<(), Error> {
        lock(&self.output).message(Stream::Device, record)
    }

    /// Lists a file, so that readers find it without decoding events.
    pub fn file(&mut self, file: &StoredFile) -> Result<(), Error> {
        lock(&self.output).message(Stream::Files, file)
    }

    /// Adds a source file or separate debug info.
    pub fn attachment(&mut self, file: &StoredFile) -> Result<(), Error> {
        lock(&self.output).message(Stream::Attachments, file)
    }

    /// Writes everything so far to the file. This also happens by itself, twice a second.
    pub fn flush(&mut self) -> Result<(), Error> {
        lock(&self.output).flush(Stream::Host)
    }

    pub fn finish(self, outcome: &Outcome) -> Result<(), Error> {
        let mut output = lock(&self.output);
        output.flush(Stream::Host)?;
        let trailer = [output.offset.to_le_bytes(), frame::TRAILER_MAGIC].concat();
        let end = End { outcome: outcome.clone(), index: output.index.clone() };
        output.message(Stream::End, &end)?;
        output.flush(Stream::End)?;
        output.file.write_all(&trailer).map_err(Error::Write)
    }
}

impl Drop for TraceWriter {
    fn drop(&mut self) {
        // The recording is being abandoned for another error, which is the one to report.
        let _ = self.flush();
    }
}

fn lock(output: &Mutex<Output>) -> MutexGuard<'_, Output> {
    output.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Flushes while the recorder waits for the program or runs a kernel, until the writer is dropped.
fn spawn_flusher(output: Weak<Mutex<Output>>) -> io::Result<()> {
    // The thread inherits this mask, so that it never takes a signal meant for the supervisor.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = thread::Builder::new().name("trace flusher".into()).spawn(move || {
        thread::sleep(FLUSH_INTERVAL);
        while output.upgrade().is_some_and(|output| lock(&output).flush(Stream::Host).is_ok()) {
            thread::sleep(FLUSH_INTERVAL);
        }
    });
    mask.thread_set_mask()?;
    spawned.map(drop)
}

/// The file, and the frames that are still being filled.
struct Output {
    file: File,
    offset: u64,
    compressor: zstd::bulk::Compressor<'static>,
    frame_bytes: usize,
    pending: [Pending; Stream::ALL.len()],
    index: Vec<u8>,
    /// After a failed write nothing more is appended, so that the file reads as cut short.
    broken: Option<String>,
}

#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    items: u32,
}

impl Output {
    fn message(&mut self, stream: Stream, value: &impl Message) -> Result<(), Error> {
        message::encode(value, &mut self.pending[stream as usize].bytes)?;
        self.added(stream, 1)
    }

    fn chunk(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.pending[Stream::Chunks as usize].bytes.extend_from_slice(chunk);
        self.added(Stream::Chunks, chunk.len() as u32)
    }

    fn added(&mut self, stream: Stream, items: u32) -> Result<(), Error> {
        let pending = &mut self.pending[stream as usize];
        pending.items += items;
        if pending.bytes.len() >= self.frame_bytes || self.broken.is_some() {
            self.flush(stream)
        } else {
            Ok(())
        }
    }

    /// Writes `last` and the streams that it refers to, so that any prefix of the file is consistent.
    fn flush(&mut self, last: Stream) -> Result<(), Error> {
        if let Some(cause) = &self.broken {
            return Err(Error::Write(io::Error::other(cause.clone())));
        }
        Stream::ALL[..=last as usize].iter().try_for_each(|&stream| self.write_frame(stream)).map_err(
            |cause| {
                self.broken = Some(cause.to_string());
                Error::Write(cause)
            },
        )
    }

    fn write_frame(&mut self, stream: Stream) -> io::Result<()> {
        let pending = &mut self.pending[stream as usize];
        if pending.items == 0 {
            return Ok(());
        }
        if self.index.len() / Frame::BYTES == limits::FRAMES {
            return Err(io::Error::other(format!("it has reached the limit of {} frames", limits::FRAMES)));
        }
        let payload = self.compressor.compress(&pending.bytes)?;
        let frame = Frame {
            offset: self.offset,
            stream,
            items: std::mem::take(&mut pending.items),
            stored_bytes: payload.len() as u32,
            raw_bytes: pending.bytes.len() as u32,
            digest: frame::digest(&payload),
        };
        pending.bytes.clear();
        let header = frame.to_bytes();
        self.file.write_all(&header)?;
        self.file.write_all(&payload)?;
        self.index.extend(header);
        self.offset = frame.end();
        Ok(())
    }
}
