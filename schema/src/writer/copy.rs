//! Copies a trace, or parts of it, into a new one, for verbs such as `pack` and `extract`.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use super::{FRAME_TARGET_BYTES, TraceWriter};
use crate::frame::Stream;
use crate::output::{Output, lock};
use crate::{Blob, Error, EventIndex, Trace};

/// Calls `take` with the position and the bytes of each piece of `blob`, but for its long runs of zeros.
fn each_piece(
    trace: &Trace,
    blob: &Blob,
    mut take: impl FnMut(u64, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut buffer = vec![0; blob.len().min(FRAME_TARGET_BYTES as u64) as usize];
    for run in blob.data_runs() {
        for position in run.clone().step_by(FRAME_TARGET_BYTES) {
            let piece = &mut buffer[..(run.end - position).min(FRAME_TARGET_BYTES as u64) as usize];
            trace.read_blob_at(blob, position, piece)?;
            take(position, piece)?;
        }
    }
    Ok(())
}

/// Copies a trace that is still being written, from any thread.
pub struct Copier(Arc<Output>);

impl Copier {
    /// Waits until all events so far are in the file, and copies that. The copy has no end frame, so it reads as cut
    /// short.
    pub fn copy_to(&self, target: &mut File) -> io::Result<()> {
        const RETRY: Duration = Duration::from_millis(20);
        let output = &self.0;
        let events = output.count(Stream::Host);
        while lock(&output.sink).counts[Stream::Host as usize] < events && !output.is_broken() {
            std::thread::sleep(RETRY);
        }
        let sink = lock(&output.sink);
        let source = sink.file.try_clone()?;
        let len = sink.offset;
        drop(sink);
        let mut buffer = vec![0; FRAME_TARGET_BYTES];
        for offset in (0..len).step_by(FRAME_TARGET_BYTES) {
            let piece = &mut buffer[..(len - offset).min(FRAME_TARGET_BYTES as u64) as usize];
            source.read_exact_at(piece, offset)?;
            target.write_all(piece)?;
        }
        Ok(())
    }
}

impl TraceWriter {
    pub fn copier(&self) -> Copier {
        Copier(self.output.clone())
    }

    /// Copies all of `trace` into a writer that holds nothing yet, so that its blobs stay valid.
    pub fn copy_from(&mut self, trace: &Trace, mut progress: impl FnMut(u64)) -> Result<(), Error> {
        each_piece(trace, &trace.chunk_store(), |offset, piece| {
            progress(piece.len() as u64);
            self.chunks.append_at(offset, piece)
        })?;
        let streams =
            Stream::ALL.into_iter().filter(|it| ![Stream::Header, Stream::Chunks, Stream::End].contains(it));
        for stream in streams {
            self.output.skip_to(stream, trace.kept(stream).start)?;
            if stream == Stream::Host && trace.has_patched_events() {
                for index in 0..trace.event_count() {
                    self.output.message(Stream::Host, &trace.event(EventIndex(index))?)?;
                }
                continue;
            }
            trace.frames(stream, |bytes, items| {
                progress(bytes.len() as u64);
                self.output.append(stream, bytes, items)
            })?;
        }
        self.next_event = EventIndex(trace.kept(Stream::Host).end);
        Ok(())
    }

    /// Stores the bytes of a blob of `trace`.
    pub fn import(&mut self, trace: &Trace, blob: &Blob) -> Result<Blob, Error> {
        let mut own = Blob::default();
        each_piece(trace, blob, |position, piece| {
            own.pad_to(position);
            self.store_onto(&mut own, piece)
        })?;
        own.pad_to(blob.len());
        Ok(own)
    }

    /// Has a writer with no events yet begin in the middle of the run, with a segment.
    pub fn skip_events(&mut self, count: u64) -> Result<(), Error> {
        self.next_event = EventIndex(count);
        self.output.skip_to(Stream::Host, count)
    }
}
