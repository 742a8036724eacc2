//! Finds every byte of a trace that belongs to a secret.
//!
//! A value does not stay in the environment. It may be read back from a pipe, saved in a signal's frame or sent to
//! the device, and in pieces. All those copies must be overwritten alike for the trace to replay.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;

use rewarp_api::{DeviceMemory, PAGE_SIZE};
use rewarp_schema::DeviceAddr;
use rewarp_schema::device::Action;
use rewarp_schema::device::Pages;
use rewarp_schema::host::{Cause, Effect};
use rewarp_schema::{Blob, Error, EventIndex, HostEvent, StoreOffset, Tid, Trace};

use super::search::{BLOCK_BYTES, Searcher};
use super::secret::Secret;

/// The syscalls by which a program may get a value in several pieces.
const READS: [i64; 5] =
    [libc::SYS_read, libc::SYS_readv, libc::SYS_pread64, libc::SYS_recvfrom, libc::SYS_recvmsg];

pub(super) fn is_read(event: &HostEvent) -> bool {
    matches!(event.cause, Cause::Syscall(number) if READS.contains(&number.into()))
}

/// Where a trace holds a byte.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Stored(StoreOffset),
    /// In the bytes that [`inline_bytes`] gives.
    Inline {
        event: EventIndex,
        effect: usize,
        offset: usize,
    },
}

#[derive(Clone, Default)]
pub(super) struct Occurrences {
    pub places: BTreeSet<Place>,
    /// It is also in the program's output, in a path or on the device, where replay could not show a change.
    pub is_used: bool,
}

/// The bytes that an effect holds itself.
pub(super) fn inline_bytes(effect: &mut Effect) -> &mut [u8] {
    match effect {
        Effect::Write { bytes, .. } | Effect::Vectors(bytes) | Effect::Name(bytes) => bytes,
        Effect::Exec(image) => &mut image.arguments,
        Effect::Register { value, .. } => zerocopy::IntoBytes::as_mut_bytes(value),
        _ => &mut [],
    }
}

/// A made-up thread. A mapped file's pages are searched as if it had read them in turn.
const FILE_READER: Tid = Tid(-1);

/// The end of what a thread has read so far.
#[derive(Default)]
struct Input {
    bytes: Vec<u8>,
    places: Vec<Option<Place>>,
}

struct Locator<'a> {
    trace: &'a Trace,
    whole: &'a Searcher,
    pieces: &'a Searcher,
    /// For each secret.
    found: Vec<Occurrences>,
    inputs: HashMap<Tid, Input>,
}

/// The occurrences of each of `secrets`, but for those in the header and the outcome.
pub(super) fn locate(trace: &Trace, secrets: &[Secret]) -> Result<Vec<Occurrences>, Error> {
    let mut locator = Locator {
        trace,
        whole: &Searcher::new(secrets),
        pieces: &Searcher::for_registers(secrets),
        found: vec![Occurrences::default(); secrets.len()],
        inputs: HashMap::new(),
    };
    // The store holds chunks that no record names, and a blob may join chunks that lie apart in the store.
    locator.search_blob(&trace.chunk_store(), locator.whole)?;
    let files = trace.files()?.into_iter().chain(trace.attachments()?);
    for contents in files.map(|file| file.contents).collect::<HashSet<_>>() {
        locator.search_blob(&contents, locator.whole)?;
    }
    // A value may lie across pages of a large file that were stored at different times.
    for (_, mut runs) in trace.partial_files()? {
        runs.sort_by_key(|run| run.offset);
        for joined in runs.chunk_by(|a, b| a.offset.checked_add(a.contents.len()) == Some(b.offset)) {
            locator.inputs.remove(&FILE_READER);
            joined.iter().try_for_each(|run| locator.search_stored_input(FILE_READER, &run.contents))?;
        }
    }
    for index in 0..trace.event_count() {
        locator.search_event(EventIndex(index), trace.event(EventIndex(index))?)?;
    }
    locator.search_device()?;
    Ok(locator.found)
}

impl Locator<'_> {
    /// Notes each place in `blob` that holds a secret, and returns which secrets it holds.
    fn search_blob(&mut self, blob: &Blob, searcher: &Searcher) -> Result<BTreeSet<usize>, Error> {
        let mut present = BTreeSet::new();
        let mut block = Vec::new();
        for start in (0..blob.len()).step_by(BLOCK_BYTES) {
            let length = (blob.len() - start).min((BLOCK_BYTES + searcher.overlap()) as u64);
            block.resize(length as usize, 0);
            self.trace.read_blob_at(blob, start, &mut block)?;
            for hit in searcher.hits(&block) {
                let offsets = hit.bytes.filter_map(|offset| blob.store_offset(start + offset as u64));
                self.found[hit.secret].places.extend(offsets.map(Place::Stored));
                present.insert(hit.secret);
            }
        }
        Ok(present)
    }

    fn mark_used_in(&mut self, bytes: &[u8]) {
        for hit in self.whole.hits(bytes) {
            self.found[hit.secret].is_used = true;
        }
    }

    fn mark_used_in_blob(&mut self, blob: &Blob) -> Result<(), Error> {
        for secret in self.search_blob(blob, self.whole)? {
            self.found[secret].is_used = true;
        }
        Ok(())
    }

    fn search_event(&mut self, index: EventIndex, mut event: HostEvent) -> Result<(), Error> {
        let is_read = is_read(&event);
        // A signal's frame is a copy of the registers.
        let writes_frame = matches!(event.cause, Cause::Signal { .. });
        for (number, effect) in event.effects.iter_mut().enumerate() {
            let holds_registers =
                writes_frame || matches!(effect, Effect::Register { .. } | Effect::Vectors(_));
            let searcher = if holds_registers { self.pieces } else { self.whole };
            let inline = |offset| Place::Inline { event: index, effect: number, offset };
            for hit in searcher.hits(inline_bytes(effect)) {
                self.found[hit.secret].places.extend(hit.bytes.map(inline));
            }
            match &*effect {
                Effect::Write { bytes, .. } if is_read => {
                    self.search_input(event.tid, bytes, |offset| Some(inline(offset)));
                }
                Effect::WriteStored { bytes: blob, .. } => {
                    self.search_blob(blob, searcher)?;
                    if is_read {
                        self.search_stored_input(event.tid, blob)?;
                    }
                }
                Effect::WriteShared { bytes: blob, .. } => {
                    self.search_blob(blob, searcher)?;
                }
                Effect::OutputStored { bytes: blob, .. } => self.mark_used_in_blob(blob)?,
                Effect::Map(mapping) => self.mark_used_in(mapping.path.as_os_str().as_bytes()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Finds a value that began in what the thread read earlier, as when a shell reads a line byte by byte.
    fn search_input(&mut self, tid: Tid, bytes: &[u8], place: impl Fn(usize) -> Option<Place>) {
        let input = self.inputs.entry(tid).or_default();
        let overlap = self.whole.overlap();
        let head = bytes.len().min(overlap);
        input.bytes.extend(&bytes[..head]);
        input.places.extend((0..head).map(&place));
        for hit in self.whole.hits(&input.bytes) {
            self.found[hit.secret].places.extend(input.places[hit.bytes].iter().flatten());
        }

        let tail = head.max(bytes.len().saturating_sub(overlap));
        input.bytes.extend(&bytes[tail..]);
        input.places.extend((tail..bytes.len()).map(&place));
        let excess = input.bytes.len().saturating_sub(overlap);
        input.bytes.drain(..excess);
        input.places.drain(..excess);
    }

    fn search_stored_input(&mut self, tid: Tid, blob: &Blob) -> Result<(), Error> {
        for start in (0..blob.len()).step_by(BLOCK_BYTES) {
            let mut block = vec![0; (blob.len() - start).min(BLOCK_BYTES as u64) as usize];
            self.trace.read_blob_at(blob, start, &mut block)?;
            self.search_input(tid, &block, |offset| {
                blob.store_offset(start + offset as u64).map(Place::Stored)
            });
        }
        Ok(())
    }

    fn search_device(&mut self) -> Result<(), Error> {
        let trace = self.trace;
        trace.encoded_records(|bytes| self.mark_used_in(bytes))?;
        let mut edges = DeviceMemory::default();
        for index in 0..trace.device_record_count() {
            let action = trace.device_record(index)?.action;
            if let Action::Loaded(module) = &action {
                self.mark_used_in_blob(&module.code)?;
                self.mark_used_in_blob(&module.native)?;
            }
            for pages in crate::history::contents(&action) {
                self.mark_used_in_blob(&pages.contents)?;
            }
            for run in crate::history::inputs(&action) {
                self.search_edges(run, &mut edges)?;
            }
        }
        Ok(())
    }

    /// A value may go to the device in pieces. So the ends of each upload are put together in `edges`.
    fn search_edges(&mut self, run: &Pages, edges: &mut DeviceMemory) -> Result<(), Error> {
        let overlap = self.whole.overlap() as u64;
        let len = run.contents.len().min(overlap);
        for offset in [0, run.contents.len() - len] {
            let mut bytes = vec![0; len as usize];
            self.trace.read_blob_at(&run.contents, offset, &mut bytes)?;
            let start = run.start.0.saturating_add(offset) % crate::history::ADDRESS_LIMIT;
            for (at, byte) in (start..).zip(bytes) {
                if let Ok(page) = edges.page_mut(DeviceAddr(at)) {
                    page[at as usize % PAGE_SIZE] = byte;
                }
            }
            let mut around = vec![0; (len + 2 * overlap) as usize];
            if edges.read_pages(DeviceAddr(start.saturating_sub(overlap)), &mut around).is_ok() {
                self.mark_used_in(&around);
            }
        }
        Ok(())
    }
}
