//! Gathers items into frames, which a thread of its own compresses and writes.
//!
//! This is the lower half of the trace's writer. It flushes at intervals, and in an order in which nothing refers to
//! what is not yet written. So the file is a valid trace even if the recorder is killed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use zstd::bulk::Compressor;

use crate::common::End;
use crate::frame::{self, Frame, Stream};
use crate::message::{self, Message};
use crate::sink::{Counts, Sink};
use crate::{Error, Outcome};

/// How far the file may lag behind, should the recorder be killed.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// Each flush adds frames, and a trace may hold only so many. So after every this many frames, flushes come one
/// interval further apart.
const FRAMES_AT_ONE_PACE: usize = 1 << 15;

/// When more frames than this wait to be written, the thread that adds one writes them itself.
const BACKLOG: usize = 48;

pub(crate) struct Output {
    frame_bytes: usize,
    frames: Mutex<Frames>,
    /// Only the thread that holds this lock writes frames, so they stay in order.
    compressor: Mutex<Compressor<'static>>,
    pub sink: Mutex<Sink>,
    writer: OnceLock<Thread>,
    /// The error of the first failed write. Nothing more is appended after it, so that the file reads as cut short.
    broken: OnceLock<io::Error>,
    /// If set, this function is told of a failed write, and later items are dropped without an error.
    pub when_broken: OnceLock<fn(&io::Error)>,
}

#[derive(Default)]
struct Frames {
    /// The frame that each stream is filling.
    open: [Payload; Stream::ALL.len()],
    /// The frames that take no more items, and wait to be written.
    sealed: VecDeque<(Stream, Payload)>,
    /// Frames of host events that wait until the pages of partial files which they need are stored. It is `None` unless
    /// a `PageWriter` holds events back.
    held: Option<Vec<Payload>>,
    counts: Counts,
}

#[derive(Default)]
struct Payload {
    bytes: Vec<u8>,
    items: u32,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread that never takes a signal which is meant for the supervisor.
pub(crate) fn spawn_without_signals(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    mask.thread_set_mask()?;
    spawned
}

fn copy_of(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

impl Output {
    pub fn start(file: File, level: i32, frame_bytes: usize) -> io::Result<Arc<Self>> {
        let output = Arc::new(Self {
            frame_bytes,
            frames: Mutex::default(),
            compressor: Compressor::new(level)?.into(),
            sink: Sink::start(file)?.into(),
            writer: OnceLock::new(),
            broken: OnceLock::new(),
            when_broken: OnceLock::new(),
        });
        let weak = Arc::downgrade(&output);
        let writer = spawn_without_signals("trace writer", move || write_behind(&weak))?;
        output.writer.get_or_init(|| writer.thread().clone());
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
        let is_full = payload.bytes.len() >= self.frame_bytes;
        frames.counts[stream as usize] += u64::from(items);
        if !is_full {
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
        if self.when_broken.get().is_some() { Ok(()) } else { self.ensure_whole() }
    }

    pub fn ensure_whole(&self) -> Result<(), Error> {
        match self.broken.get() {
            Some(cause) => Err(Error::Write(copy_of(cause))),
            None => Ok(()),
        }
    }

    /// How many flush intervals now lie between two flushes. This grows with the number of frames.
    pub fn flush_spacing(&self) -> u32 {
        1 + (lock(&self.sink).index.len() / FRAMES_AT_ONE_PACE) as u32
    }

    pub fn is_broken(&self) -> bool {
        self.broken.get().is_some()
    }

    /// How many items `stream` has had.
    pub fn count(&self, stream: Stream) -> u64 {
        lock(&self.frames).counts[stream as usize]
    }

    /// Ends the open frame of every stream. Returns how many items each has had.
    pub fn seal_all(&self) -> Counts {
        let mut frames = lock(&self.frames);
        frames.seal(Stream::Host);
        frames.counts
    }

    /// Leaves out the items of `stream` up to `item`.
    pub fn skip_to(&self, stream: Stream, item: u64) -> Result<(), Error> {
        if item <= self.count(stream) {
            return Ok(());
        }
        self.flush()?;
        lock(&self.frames).counts[stream as usize] = item;
        lock(&self.sink).skip_to(stream, item).map_err(Error::Write)
    }

    pub fn flush(&self) -> Result<(), Error> {
        lock(&self.frames).seal(Stream::Host);
        self.drain()
    }

    pub fn hold_events(&self) {
        lock(&self.frames).held.get_or_insert_default();
    }

    /// Ends the open frames. Returns how many frames of host events are then held back.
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
        let mut compressor = lock(&self.compressor);
        loop {
            let next = lock(&self.frames).sealed.pop_front();
            let Some((stream, payload)) = next else { break };
            if !self.is_broken()
                && let Err(cause) = self.write(&mut compressor, stream, &payload)
            {
                self.break_off(&cause);
            }
        }
        self.health()
    }

    fn break_off(&self, cause: &io::Error) {
        self.broken.get_or_init(|| copy_of(cause));
        if let Some(report) = self.when_broken.get() {
            report(cause);
        }
    }

    fn write(&self, compressor: &mut Compressor, stream: Stream, payload: &Payload) -> io::Result<()> {
        let stored = compressor.compress(&payload.bytes)?;
        let frame = Frame {
            offset: 0,
            stream,
            items: payload.items,
            stored_bytes: stored.len() as u32,
            raw_bytes: payload.bytes.len() as u32,
            digest: frame::digest(&stored),
        };
        lock(&self.sink).append(frame, &stored)
    }

    pub fn finish(&self, outcome: &Outcome) -> Result<(), Error> {
        self.flush()?;
        if self.is_broken() {
            return Ok(());
        }
        let mut compressor = lock(&self.compressor);
        let trailer = [lock(&self.sink).offset.to_le_bytes(), frame::TRAILER_MAGIC].concat();
        let index = lock(&self.sink).headers();
        let mut end = Payload { bytes: Vec::new(), items: 1 };
        message::encode(&End { outcome: outcome.clone(), index }, &mut end.bytes)?;
        let written = self.write(&mut compressor, Stream::End, &end);
        if let Err(cause) = written.and_then(|()| lock(&self.sink).file.write_all(&trailer)) {
            self.break_off(&cause);
        }
        self.health()
    }
}

/// Writes frames as they fill, and everything at intervals, until the output is dropped or breaks.
fn write_behind(output: &Weak<Output>) {
    let mut due = Instant::now() + FLUSH_INTERVAL;
    loop {
        thread::park_timeout(due.saturating_duration_since(Instant::now()));
        let Some(output) = output.upgrade() else { return };
        if Instant::now() >= due {
            due = Instant::now() + FLUSH_INTERVAL * output.flush_spacing();
            let mut frames = lock(&output.frames);
            // Whoever holds events back writes them at intervals too.
            if frames.held.is_none() {
                frames.seal(Stream::Host);
            }
        }
        if output.drain().is_err() {
            return;
        }
    }
}

impl Frames {
    /// Seals `last` and the streams that it refers to, so that any prefix of the file is consistent.
    fn seal(&mut self, last: Stream) {
        for stream in Stream::ALL.into_iter().take_while(|&stream| stream != last).chain([last]) {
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
