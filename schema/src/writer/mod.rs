//! [`TraceWriter`]: appends events, device records and data to a trace as the program runs.
//!
//! It only hands them on. A thread of its own compresses and writes them (`output.rs`).

mod copy;
mod segments;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

pub use self::copy::Copier;
pub use self::segments::Opening;
use crate::DeviceAddr;
use crate::device::Pages;
use crate::frame::Stream;
use crate::output::Output;
use crate::store::ChunkStore;
use crate::window::Window;
use crate::{
    Blob, DeviceRecord, Error, EventIndex, Header, HostEvent, Outcome, PageWriter, Standing, StoredFile,
};

/// Large enough to compress well, and small enough for cheap random access.
const FRAME_TARGET_BYTES: usize = 1 << 20;
const DENSE_FRAME_BYTES: usize = 8 << 20;
const COMPRESSION_LEVEL: i32 = 1;

/// A trace being written. Without [`TraceWriter::finish`], it stays readable but incomplete.
pub struct TraceWriter {
    output: Arc<Output>,
    chunks: Arc<ChunkStore>,
    next_event: EventIndex,
    when_started: Option<Box<dyn FnOnce() -> io::Result<()> + Send>>,
    window: Option<Window>,
    /// The device records that are still in force. They are tracked only with a window.
    standing: Standing,
    /// The files that have been listed since a segment last stood alone. They too are tracked only with a window.
    listed: Vec<StoredFile>,
    /// The attachments that a window keeps, with one entry for each time that one was added.
    attached: Vec<StoredFile>,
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

    /// Has `action` run just before the first host event, when the program is known to have started.
    pub fn when_started(&mut self, action: impl FnOnce() -> io::Result<()> + Send + 'static) {
        self.when_started = Some(Box::new(action));
    }

    /// Makes a failed write call `report`, and not return an error. All that comes later is dropped.
    /// [`TraceWriter::finish`] still fails, unless there is a window.
    pub fn go_on_when_broken(&mut self, report: fn(&io::Error)) {
        self.output.when_broken.get_or_init(|| report);
    }

    fn start(file: File, header: &Header, level: i32, frame_bytes: usize) -> Result<Self, Error> {
        let output = Output::start(file, level, frame_bytes).map_err(Error::Write)?;
        output.message(Stream::Header, header)?;
        output.flush()?;
        let chunks = Arc::new(ChunkStore::new(output.clone()));
        Ok(Self {
            output,
            chunks,
            next_event: EventIndex(0),
            when_started: None,
            window: None,
            standing: Standing::default(),
            listed: Vec::new(),
            attached: Vec::new(),
        })
    }

    pub fn page_writer(&self) -> PageWriter {
        PageWriter { output: self.output.clone(), chunks: self.chunks.clone() }
    }

    /// Puts `bytes` in the chunk store. Chunks that are already there, or all zeros, take no space.
    pub fn store(&mut self, bytes: &[u8]) -> Result<Blob, Error> {
        let mut blob = Blob::default();
        self.store_onto(&mut blob, bytes)?;
        Ok(blob)
    }

    /// Like [`TraceWriter::store`], for data of any size.
    pub fn store_reader(&mut self, reader: impl Read) -> Result<Blob, Error> {
        let mut blob = Blob::default();
        self.store_reader_onto(&mut blob, reader)?;
        Ok(blob)
    }

    /// Like [`TraceWriter::store_onto`], for data of any size.
    pub fn store_reader_onto(&mut self, blob: &mut Blob, mut reader: impl Read) -> Result<(), Error> {
        let mut buffer = Vec::with_capacity(FRAME_TARGET_BYTES);
        loop {
            buffer.clear();
            let mut piece = reader.by_ref().take(FRAME_TARGET_BYTES as u64);
            if piece.read_to_end(&mut buffer).map_err(Error::Copy)? == 0 {
                return Ok(());
            }
            self.store_onto(blob, &buffer)?;
        }
    }

    /// Stores `bytes` and adds them to the end of `blob`.
    pub fn store_onto(&mut self, blob: &mut Blob, bytes: &[u8]) -> Result<(), Error> {
        self.chunks.store_onto(blob, bytes)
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

    /// The bytes that the chunk store has taken so far, before compression.
    pub fn stored_bytes(&self) -> u64 {
        self.chunks.len()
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
        // Events reach the file later than their data. The disk may fill before then, and the trace needs its start.
        if self.next_event == EventIndex(0) {
            self.output.seal_all();
        }
        self.next_event.0 += 1;
        Ok(())
    }

    pub fn device_record(&mut self, record: &DeviceRecord) -> Result<(), Error> {
        if self.window.is_some() {
            self.standing.follow(record);
        }
        self.output.message(Stream::Device, record)
    }

    /// Lists a file, so that readers find it without decoding events.
    pub fn file(&mut self, file: &StoredFile) -> Result<(), Error> {
        if self.window.is_some() {
            self.listed.push(file.clone());
        }
        self.output.message(Stream::Files, file)
    }

    /// Adds a source file or separate debug info.
    pub fn attachment(&mut self, file: &StoredFile) -> Result<(), Error> {
        if self.window.is_some() {
            self.attached.push(file.clone());
        }
        self.output.message(Stream::Attachments, file)
    }

    /// Lets a window drop an attachment, with the segments that have been written so far.
    pub fn detach(&mut self, file: &StoredFile) {
        if let Some(place) = self.attached.iter().position(|it| it == file) {
            self.attached.remove(place);
        }
    }

    /// Writes everything so far to the file. This also happens by itself, twice a second.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.output.flush()
    }

    pub fn finish(mut self, outcome: &Outcome) -> Result<(), Error> {
        let Some(window) = self.window.take() else {
            self.output.finish(outcome)?;
            return self.output.ensure_whole();
        };
        window.close();
        self.output.finish(outcome)
    }
}

impl Drop for TraceWriter {
    fn drop(&mut self) {
        // The recording is being abandoned for another error, which is the one to report.
        let _ = self.flush();
    }
}
