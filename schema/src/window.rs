//! Keeps only the end of a recording.
//!
//! Now and then a segment *stands alone*: it repeats all that it needs of the earlier ones, but for chunks, which it only
//! marks. Once such a segment is older than the window, a thread copies it and all that follows into a new file, which
//! then takes the trace's name. So that name always holds a trace that replays, whenever the recorder dies.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::frame::Stream;
use crate::output::{Output, lock, spawn_without_signals};
use crate::sink::{Counts, Entry, Sink};
use crate::store::ChunkStore;
use crate::uses::Generation;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Of the frames that were written during the copy, no more than this many are copied while the recording waits.
const LAST_FRAMES: usize = 32;
/// The most times that the copy goes back for frames written meanwhile. A recording may write faster than it is copied.
const CATCH_UP_ROUNDS: usize = 8;

/// Provides the new file that replaces a trace each time old segments are dropped.
pub trait Successor: Send {
    /// Makes an empty file that can be read and written.
    fn create(&mut self) -> io::Result<File>;

    /// Gives that file the trace's name. Returns the file that has the name, positioned at its end.
    fn publish(&mut self, file: File) -> io::Result<File>;

    /// Tells the user that the trace could not be replaced. The old file stays, and goes on growing.
    fn report(&mut self, error: &io::Error);
}

/// The start of a segment that stands alone.
#[derive(Clone)]
pub(crate) struct Start {
    pub time: Instant,
    pub counts: Counts,
    pub generation: Generation,
}

pub(crate) struct Window {
    pub length: Duration,
    starts: Sender<Start>,
    trimmer: JoinHandle<()>,
}

struct Trimmer {
    length: Duration,
    output: Arc<Output>,
    chunks: Arc<ChunkStore>,
    successor: Box<dyn Successor>,
    starts: VecDeque<Start>,
}

impl Window {
    pub fn open(
        length: Duration,
        output: Arc<Output>,
        chunks: Arc<ChunkStore>,
        successor: Box<dyn Successor>,
    ) -> io::Result<Self> {
        let (starts, receiver) = mpsc::channel();
        let trimmer = Trimmer { length, output, chunks, successor, starts: VecDeque::new() };
        let trimmer = spawn_without_signals("trace trimmer", move || trimmer.run(&receiver))?;
        Ok(Self { length, starts, trimmer })
    }

    pub fn add(&self, start: Start) {
        // Sending cannot fail, since the trimmer runs until the window is closed.
        let _ = self.starts.send(start);
    }

    /// Ends the trimmer, after any copy that is under way.
    pub fn close(self) {
        drop(self.starts);
        let _ = self.trimmer.join();
    }
}

impl Trimmer {
    fn run(mut self, starts: &Receiver<Start>) {
        loop {
            match starts.recv_timeout(LOOK_INTERVAL) {
                Ok(start) => self.starts.push_back(start),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.starts.extend(starts.try_iter());
            if !self.output.is_broken()
                && let Some(start) = self.latest_due()
                && let Err(error) = self.trim(&start)
            {
                self.successor.report(&error);
            }
        }
    }

    /// The latest start that lies before the window, and whose first event is in the file.
    fn latest_due(&mut self) -> Option<Start> {
        let events = lock(&self.output.sink).counts[Stream::Host as usize];
        let is_due = |start: &mut Start| {
            start.time.elapsed() >= self.length && start.counts[Stream::Host as usize] < events
        };
        std::iter::from_fn(|| self.starts.pop_front_if(is_due)).last()
    }

    fn trim(&mut self, start: &Start) -> io::Result<()> {
        let needed_chunks = self.chunks.forget_before(start.generation);
        let is_needed = |entry: &Entry| match entry.frame.stream {
            _ if entry.frame.is_gap() => false,
            Stream::Header => true,
            Stream::Chunks => needed_chunks.overlaps(&entry.items),
            stream => entry.items.start >= start.counts[stream as usize],
        };
        let old_file = lock(&self.output.sink).file.try_clone()?;
        let mut new = Sink::start(self.successor.create()?)?;
        let copy = |new: &mut Sink, entries: &[Entry]| {
            entries.iter().filter(|entry| is_needed(entry)).try_for_each(|entry| new.copy(&old_file, entry))
        };
        let mut done = 0;
        for _ in 0..CATCH_UP_ROUNDS {
            let entries = lock(&self.output.sink).index[done..].to_vec();
            copy(&mut new, &entries)?;
            done += entries.len();
            if entries.len() <= LAST_FRAMES {
                break;
            }
        }

        let mut sink = lock(&self.output.sink);
        copy(&mut new, &sink.index[done..])?;
        for stream in Stream::ALL {
            new.skip_to(stream, sink.counts[stream as usize])?;
        }
        new.file = self.successor.publish(new.file)?;
        *sink = new;
        Ok(())
    }
}
