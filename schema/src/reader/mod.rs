//! [`Trace`]: an open trace, of which any event, record or blob can be read.
//!
//! Only the frames that are needed are decompressed, so opening even a large trace is quick. `container.rs` handles
//! those.

mod container;
mod patch;
mod segments;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use self::container::Container;
pub use self::patch::Patch;
use crate::blob::ZEROS;
use crate::frame::Stream;
use crate::partial::FileRecord;
use crate::{
    Blob, DeviceRecord, Error, EventIndex, FilePages, Header, HostEvent, Outcome, PartialFile, Segment,
    StoredFile, limits,
};

/// An open trace. Every frame is checked against its digest before anything of it is returned.
pub struct Trace {
    container: Arc<Container>,
    header: Header,
    patch: Patch,
    /// The file's events, by their numbers in the recording.
    events: Range<u64>,
    device_records: Range<u64>,
    segments: Vec<Segment>,
}

/// The bytes that each part takes in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub total: u64,
    pub host_events: u64,
    pub device_records: u64,
    /// Mapped files, the program's input and device memory.
    pub chunks: u64,
}

impl Trace {
    /// A file that was cut short opens up to its last whole frame.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let container = Container::open(path)?;
        if container.items(Stream::Header) == 0 {
            return Err(Error::Empty(path.to_owned()));
        }
        let header = container.message(Stream::Header, 0)?;
        let trace = Self {
            events: container.kept(Stream::Host),
            device_records: container.kept(Stream::Device),
            segments: segments::read(&container)?,
            container: Arc::new(container),
            header,
            patch: Patch::default(),
        };
        if trace.events.start > 0 && trace.opening().is_none() {
            return Err(Error::Empty(path.to_owned()));
        }
        Ok(trace)
    }

    /// The same file, read with `patch` laid over it.
    pub fn patched(&self, patch: Patch) -> Self {
        Self {
            container: self.container.clone(),
            header: self.header.clone(),
            patch,
            events: self.events.clone(),
            device_records: self.device_records.clone(),
            segments: self.segments.clone(),
        }
    }

    /// The file's metadata, as it was when the trace was opened.
    pub fn file_metadata(&self) -> &std::fs::Metadata {
        &self.container.metadata
    }

    pub fn header(&self) -> &Header {
        self.patch.header.as_ref().unwrap_or(&self.header)
    }

    /// `None` if the trace was cut short.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.patch.outcome.as_ref().or(self.container.outcome.as_ref())
    }

    /// How many events the file holds. They are numbered from 0, even if the file begins in the middle of the run.
    pub fn event_count(&self) -> u64 {
        self.events.end - self.events.start
    }

    pub fn event(&self, index: EventIndex) -> Result<HostEvent, Error> {
        match self.patch.events.get(&index) {
            Some(event) => Ok(event.clone()),
            None => self.container.message(Stream::Host, self.events.start.saturating_add(index.0)),
        }
    }

    pub fn device_record_count(&self) -> u64 {
        self.standing().count() as u64 + (self.device_records.end - self.device_records.start)
    }

    pub fn device_record(&self, index: u64) -> Result<DeviceRecord, Error> {
        let standing = self.standing();
        let mut record: DeviceRecord = match index.checked_sub(standing.end - standing.start) {
            None => self.container.message(Stream::Standing, standing.start + index)?,
            Some(own) => {
                self.container.message(Stream::Device, self.device_records.start.saturating_add(own))?
            }
        };
        // Events before the file's first are all given the number 0.
        record.renumber_events(|event| event.saturating_sub(self.events.start));
        Ok(record)
    }

    /// The mapped files that are stored whole, and the outlines of large programs and libraries.
    pub fn files(&self) -> Result<Vec<StoredFile>, Error> {
        let mut files = Vec::new();
        let mut seen = HashSet::new();
        for index in self.container.kept(Stream::Files) {
            if let FileRecord::Whole(file) = self.container.message(Stream::Files, index)?
                && seen.insert(file.clone())
            {
                files.push(file);
            }
        }
        Ok(files)
    }

    /// The large mapped files, each with the pages that the trace has of it.
    pub fn partial_files(&self) -> Result<Vec<(PartialFile, Vec<FilePages>)>, Error> {
        let mut files = BTreeMap::new();
        for index in self.container.kept(Stream::Files) {
            match self.container.message(Stream::Files, index)? {
                FileRecord::Whole(_) => {}
                FileRecord::Partial(file) => _ = files.entry(file.number).or_insert((file, Vec::new())),
                FileRecord::Pages(pages) => match files.get_mut(&pages.number) {
                    Some((_, known)) => known.push(pages),
                    None => return Err(Error::damaged("it has pages of a file that it does not list")),
                },
            }
        }
        Ok(files.into_values().collect())
    }

    /// The sources and separate debug info that `rewarp pack` added.
    pub fn attachments(&self) -> Result<Vec<StoredFile>, Error> {
        let mut files = Vec::new();
        // Each segment that stands alone lists them again.
        let mut seen = HashSet::new();
        for index in self.container.kept(Stream::Attachments) {
            let file: StoredFile = self.container.message(Stream::Attachments, index)?;
            if seen.insert(file.clone()) {
                files.push(file);
            }
        }
        Ok(files)
    }

    /// All of the chunk store as one blob, with zeros for what has been dropped. If the trace was cut short, the blob
    /// may end with data that no record refers to.
    pub fn chunk_store(&self) -> Blob {
        let mut blob = Blob::default();
        for run in self.container.runs(Stream::Chunks).filter(|run| !run.is_empty()) {
            blob.pad_to(run.start);
            blob.push(run.start, run.end - run.start);
        }
        blob
    }

    /// Calls `each` with the encoded device records and lists of files, for a search through all their fields.
    pub fn encoded_records(&self, mut each: impl FnMut(&[u8])) -> Result<(), Error> {
        for stream in [Stream::Files, Stream::Attachments, Stream::Standing, Stream::Device] {
            self.frames(stream, |bytes, _| {
                each(bytes);
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn is_patched(&self) -> bool {
        self.has_patched_events() || !self.patch.stored.is_empty()
    }

    pub(crate) fn has_patched_events(&self) -> bool {
        !self.patch.events.is_empty()
    }

    /// The numbers in the recording of the items that the file holds.
    pub(crate) fn kept(&self, stream: Stream) -> Range<u64> {
        self.container.kept(stream)
    }

    /// Calls `each` with the contents and the item count of every frame of a stream, with no patch.
    pub(crate) fn frames(
        &self,
        stream: Stream,
        each: impl FnMut(&[u8], u32) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.container.frames(stream, each)
    }

    /// The bytes of all frames before compression.
    pub fn raw_bytes(&self) -> u64 {
        self.container.raw_bytes()
    }

    pub fn read_blob(&self, blob: &Blob) -> Result<Vec<u8>, Error> {
        Error::check_limit("the size of a blob", blob.len(), limits::BLOB_BYTES_IN_MEMORY)?;
        let mut bytes = vec![0; blob.len() as usize];
        // Zeros that are never written take no memory.
        for run in blob.data_runs() {
            self.read_blob_at(blob, run.start, &mut bytes[run.start as usize..run.end as usize])?;
        }
        Ok(bytes)
    }

    /// Fills `into` with the blob's bytes from `position` on.
    pub fn read_blob_at(&self, blob: &Blob, mut position: u64, mut into: &mut [u8]) -> Result<(), Error> {
        while !into.is_empty() {
            let (offset, available) =
                blob.locate(position).ok_or_else(|| Error::damaged("a blob is too short"))?;
            let (piece, rest) = into.split_at_mut(available.min(into.len() as u64) as usize);
            if offset == ZEROS {
                piece.fill(0);
            } else {
                self.container.read_chunks(offset, piece)?;
                self.patch.apply(offset, piece);
            }
            position += piece.len() as u64;
            into = rest;
        }
        Ok(())
    }

    /// Writes a blob of any size to the start of a file that holds only zeros. Its own zeros stay holes.
    pub fn copy_blob(&self, blob: &Blob, to: &File) -> Result<(), Error> {
        const PIECE_BYTES: u64 = 1 << 20;
        let mut buffer = vec![0; blob.len().min(PIECE_BYTES) as usize];
        for run in blob.data_runs() {
            for position in run.clone().step_by(PIECE_BYTES as usize) {
                let piece = &mut buffer[..(run.end - position).min(PIECE_BYTES) as usize];
                self.read_blob_at(blob, position, piece)?;
                to.write_all_at(piece, position).map_err(Error::Copy)?;
            }
        }
        if to.metadata().map_err(Error::Copy)?.len() < blob.len() {
            to.set_len(blob.len()).map_err(Error::Copy)?;
        }
        Ok(())
    }

    /// Reads every byte of the file, and fails if any has changed since it was written.
    pub fn check_integrity(&self) -> Result<(), Error> {
        self.container.check_integrity()
    }

    pub fn sizes(&self) -> Sizes {
        Sizes {
            total: self.container.length,
            host_events: self.container.stored_bytes(Stream::Host)
                + self.container.stored_bytes(Stream::Keyframes),
            device_records: self.container.stored_bytes(Stream::Device),
            chunks: self.container.stored_bytes(Stream::Chunks),
        }
    }
}
