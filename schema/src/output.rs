//! Gathers items into frames, which a thread of its own compresses and writes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::common::End;
use crate::frame::{self, Frame, Stream};
use crate::message::{self, Message};
use crate::{Error, Outcome, limits};

/// How far the file may lag behind, should the recorder be killed.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// With more frames than this unwritten, whoever adds one writes them.
const BACKLOG: usize = 48;

pub(crate) struct Output {
    frame_bytes: usize,
    frames: Mutex<Frames>,
    file: Mutex<Sink>,
    writer: OnceLock<Thread>,
    /// After a failed write nothing more is appended, so that the file reads as cut short.
    broken: OnceLock<String>,
}

#[derive(Default)]
struct Frames {
    open: [Payload; Stream::ALL.len()],
    sealed: VecDeque<(Stream, Payload)>,
    /// Frames of host events that wait for the pages which they need, while events are held back.
    held: Option<Vec<Payload>>,
}

#[derive(Default)]
struct Payload {
    bytes: Vec<u8>,
    items: u32,
}

struct Sink {
    file: File,
    offset: u64,
    compressor: zstd::bulk::Compressor<'static>,
    index: Vec<u8>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Output {
    pub fn start(mut file: File, level: i32, frame_bytes: usize) -> io::Result<Arc<Self>> {
        file.write_all(&[&frame::MAGIC[..], &frame::FORMAT_VERSION.to_le_bytes()].concat())?;
        let compressor = zstd::bulk::Compressor::new(level)?;
        let file =
            Mutex::new(Sink { file, offset: frame::PREAMBLE_BYTES as u64, compressor, index: Vec::new() });
        let output = Arc::new(Self {
            frame_bytes,
            frames: Mutex::default(),
            file,
            writer: OnceLock::new(),
            broken: OnceLock::new(),
        });
        let weak = Arc::downgrade(&output);
        // The thread inherits this mask, so that it never takes a signal meant for the supervisor.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let spawned = thread::Builder::new().name("trace writer".into()).spawn(move || write_behind(&weak));
        mask.thread_set_mask()?;
        let thread = spawned?.thread().clone();
        output.writer.get_or_init(|| thread);
        Ok(output)
    }

    pub fn message(&self, stream: Stream, value: &impl Message) -> Result<(), Error> {
        self.add(stream, 1, |bytes| message::encode(value, bytes))
    }

    pub fn append(&self, stream: Stream, more: &[u8], items: u32) -> Result<(), Error> {
        self.add(stream, items, |bytes| {
            bytes.extend_from_slice(more);
            Ok(())
        })
    }

    fn add(
        &self,
        stream: Stream,
        items: u32,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.health()?;
        let mut frames = lock(&self.frames);
        let payload = &mut frames.open[stream as usize];
        if payload.bytes.is_empty() && matches!(stream, Stream::Chunks | Stream::Host) {
            payload.bytes.reserve(self.frame_bytes + self.frame_bytes / 8);
        }
        fill(&mut payload.bytes)?;
        payload.items += items;
        if payload.bytes.len() < self.frame_bytes {
            return Ok(());
        }
        frames.seal(stream);
        let is_behind = frames.sealed.len() > BACKLOG;
        drop(frames);
        if let Some(writer) = self.writer.get() {
            writer.unpark();
        }
        if is_behind { self.drain() } else { Ok(()) }
    }

    fn health(&self) -> Result<(), Error> {
        match self.broken.get() {
            Some(cause) => Err(Error::Write(io::Error::other(cause.clone()))),
            None => Ok(()),
        }
    }

    pub fn flush(&self) -> Result<(), Error> {
        lock(&self.frames).seal(Stream::Host);
        self.drain()
    }

    pub fn hold_events(&self) {
        lock(&self.frames).held.get_or_insert_default();
    }

    /// Returns how many held frames the events so far fill.
    pub fn seal_held_events(&self) -> usize {
        let mut frames = lock(&self.frames);
        frames.seal(Stream::Host);
        frames.held.as_ref().map_or(0, Vec::len)
    }

    /// Writes the first `count` held frames.
    pub fn release_events(&self, count: usize) -> Result<(), Error> {
        lock(&self.frames).release(count);
        self.drain()
    }

    pub fn stop_holding_events(&self) {
        let mut frames = lock(&self.frames);
        frames.release(usize::MAX);
        frames.held = None;
    }

    fn drain(&self) -> Result<(), Error> {
        let mut file = lock(&self.file);
        loop {
            let next = lock(&self.frames).sealed.pop_front();
            let Some((stream, payload)) = next else { break };
            self.health()?;
            if let Err(cause) = file.write(stream, &payload) {
                self.broken.get_or_init(|| cause.to_string());
            }
        }
        self.health()
    }

    pub fn finish(&self, outcome: &Outcome) -> Result<(), Error> {
        self.flush()?;
        let mut sink = lock(&self.file);
        let mut end = Payload { bytes: Vec::new(), items: 1 };
        let trailer = [sink.offset.to_le_bytes(), frame::TRAILER_MAGIC].concat();
        message::encode(&End { outcome: outcome.clone(), index: sink.index.clone() }, &mut end.bytes)?;
        sink.write(Stream::End, &end).and_then(|()| sink.file.write_all(&trailer)).map_err(Error::Write)
    }
}

/// Writes frames as they fill, and everything at intervals, until the output is dropped or breaks.
fn write_behind(output: &Weak<Output>) {
    let mut flushed = Instant::now();
    loop {
        thread::park_timeout(FLUSH_INTERVAL.saturating_sub(flushed.elapsed()));
        let Some(output) = output.upgrade() else { return };
        if flushed.elapsed() >= FLUSH_INTERVAL {
            let mut frames = lock(&output.frames);
            // Whoever holds events back writes them at intervals too.
            if frames.held.is_none() {
                frames.seal(Stream::Host);
            }
            flushed = Instant::now();
        }
        if output.drain().is_err() {
            return;
        }
    }
}

impl Frames {
    /// Seals `last` and the streams that it refers to, so that any prefix of the file is consistent.
    fn seal(&mut self, last: Stream) {
        for &stream in &Stream::ALL[..=last as usize] {
            if self.open[stream as usize].items == 0 {
                continue;
            }
            let payload = std::mem::take(&mut self.open[stream as usize]);
            match &mut self.held {
                Some(held) if stream == Stream::Host => held.push(payload),
                _ => self.sealed.push_back((stream, payload)),
            }
        }
    }

    fn release(&mut self, count: usize) {
        self.seal(Stream::Device);
        let Some(held) = &mut self.held else { return };
        for payload in held.drain(..count.min(held.len())) {
            self.sealed.push_back((Stream::Host, payload));
        }
    }
}

impl Sink {
    fn write(&mut self, stream: Stream, payload: &Payload) -> io::Result<()> {
        if self.index.len() / Frame::BYTES == limits::FRAMES {
            return Err(io::Error::other(format!("it has reached the limit of {} frames", limits::FRAMES)));
        }
        let stored = self.compressor.compress(&payload.bytes)?;
        let frame = Frame {
            offset: self.offset,
            stream,
            items: payload.items,
            stored_bytes: stored.len() as u32,
            raw_bytes: payload.bytes.len() as u32,
            digest: frame::digest(&stored),
        };
        let header = frame.to_bytes();
        self.file.write_all(&header)?;
        self.file.write_all(&stored)?;
        self.index.extend(header);
        self.offset = frame.end();
        Ok(())
    }
}
