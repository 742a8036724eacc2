//! Opens a new segment now and then, between two turns. `pace` decides when, and `describe` writes the keyframe.

mod describe;
mod pace;

use std::collections::HashSet;
use std::fmt::Display;
use std::time::{Duration, Instant};

use rewarp_schema::host::Cause;
use rewarp_schema::{Opening, StoredFile};

use self::pace::{Kind, Pace, Taken};
use super::thread::{State, Thread};
use super::{Program, Recorder, Runtime, RuntimeError};
use crate::{Error, Result};

/// How often to ask whether a keyframe is due.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Segments {
    started: Instant,
    next_look: Instant,
    pace: Pace,
    /// A keyframe is due, and waits for the threads that run aside.
    due: Option<Kind>,
    /// How many lone segments have begun: those that need no earlier segment.
    pub lone: u64,
    has_warned: bool,
}

impl Segments {
    pub fn new(window: Option<Duration>, fixed_gap: Option<Duration>) -> Self {
        let started = Instant::now();
        Self {
            started,
            next_look: started,
            pace: Pace::new(window, fixed_gap),
            due: None,
            lone: 0,
            has_warned: false,
        }
    }

    pub fn is_look_due(&self) -> bool {
        self.due.is_none() && Instant::now() >= self.next_look
    }
}

/// A question to the runtime about one process.
type Request = fn(&mut dyn Runtime, &mut dyn Program) -> Result<bool, RuntimeError>;

impl Recorder<'_> {
    /// Takes a keyframe if one is due. `thread` is about to have its turn, and no other has moved since its last event.
    pub fn open_segment_if_due(&mut self, thread: &mut Thread) -> Result<()> {
        if self.segments.is_look_due() {
            self.look_at_pace(thread)?;
            self.release_held_work(thread)?;
        }
        let Some(kind) = self.segments.due else { return Ok(()) };
        if self.schedule.aside > 0 {
            self.schedule.await_rest(None);
            return Ok(());
        }
        self.segments.due = None;
        let is_ending = |it: &Thread| it.is_reaped() || matches!(it.state, State::Dying | State::Gone);
        let is_anything_ending = self.threads.values().chain([&*thread]).any(is_ending);
        if is_anything_ending || !thread.is_alive() || self.files.has_unlogged_changes() {
            return Ok(());
        }

        let began = Instant::now();
        let stored = self.log.trace.stored_bytes();
        let device_bytes = if kind == Kind::Lone { self.runtime.device_bytes() } else { 0 };
        let bytes = self.keyframe_bytes(thread) + device_bytes;
        let result = self.open_segment(thread, kind);
        let added_bytes = self.log.trace.stored_bytes() - stored;
        let taken = Taken { at: self.segments.started.elapsed(), took: began.elapsed(), bytes, added_bytes };
        tracing::info!(?kind, bytes, added_bytes, took = ?taken.took, "a keyframe");
        self.segments.pace.note(kind, taken);
        result
    }

    fn look_at_pace(&mut self, thread: &mut Thread) -> Result<()> {
        let device_bytes = self.runtime.device_bytes();
        let pace = &self.segments.pace;
        self.segments.next_look = Instant::now() + pace.fixed_gap.unwrap_or(LOOK_INTERVAL);
        let bytes = |kind| self.keyframe_bytes(thread) + if kind == Kind::Lone { device_bytes } else { 0 };
        self.segments.due = pace.due(self.segments.started.elapsed(), bytes);
        // A window may be saved at any time, and then ends with its last event.
        if self.segments.pace.window.is_some() { self.log.pause_if_moved(thread) } else { Ok(()) }
    }

    fn open_segment(&mut self, thread: &mut Thread, kind: Kind) -> Result<()> {
        self.log.pause_if_moved(thread)?;
        let opening = match kind {
            Kind::Ordinary => self.log.trace.begin_segment(),
            Kind::Lone => {
                let is_at_rest = self.ask_each_process(thread, |runtime, it| runtime.come_to_rest(it))?;
                self.log.finish(thread, Cause::Pause)?;
                if !is_at_rest {
                    self.warn_of_no_keyframes(kind, &"a kernel runs for long, or has faulted");
                    return Ok(());
                }
                self.begin_lone_segment(thread)?
            }
        };
        match self.write_keyframe(thread, opening) {
            Ok(()) => {}
            Err(error @ Error::Trace(_)) => return Err(error),
            // A process may be killed at any time.
            Err(error @ (Error::System { .. } | Error::BadAddress(_))) => {
                tracing::warn!(%error, "no keyframe can be taken now");
                return Ok(());
            }
            Err(error) => {
                self.warn_of_no_keyframes(kind, &error);
                return Ok(());
            }
        }
        if kind == Kind::Lone {
            self.ask_each_process(thread, |runtime, it| runtime.store_devices(it).map(|()| true))?;
        }
        self.log.finish(thread, Cause::Pause)
    }

    fn warn_of_no_keyframes(&mut self, kind: Kind, error: &dyn Display) {
        tracing::warn!(%error, "no keyframe can be taken");
        if kind == Kind::Lone && !std::mem::replace(&mut self.segments.has_warned, true) {
            eprintln!("rewarp: the trace keeps more than --last asks for, since {error}");
        }
    }

    fn begin_lone_segment(&mut self, thread: &mut Thread) -> Result<Opening> {
        self.forget_unmapped_files()?;
        self.segments.lone += 1;
        let regions = self.all_regions(thread, |region| region.view.is_some());
        let paths: HashSet<_> = regions.into_iter().map(|it| it.region.source.path.clone()).collect();
        let is_mapped = |file: &StoredFile| paths.contains(&file.path);
        self.touched.start_anew(|| Ok(self.log.trace.begin_lone_segment(is_mapped)?))
    }

    /// Makes `request` of the runtime for each living process, and returns whether all answers were yes. What the
    /// runtime does to a process goes into the next event of `thread`.
    fn ask_each_process(&mut self, thread: &mut Thread, request: Request) -> Result<bool> {
        let current = thread.tid();
        let mut asked = HashSet::new();
        let mut answer = true;
        for one in [thread].into_iter().chain(self.threads.values_mut()) {
            if one.is_alive() && asked.insert(one.pid) {
                one.attach_memory();
                self.log.select(one.tid());
                let mut program = super::program::Stopped::new(one, &mut self.log, &self.streams);
                answer &= request(self.runtime, &mut program).map_err(|error| Error::Unsupported(error.0))?;
            }
        }
        self.log.select(current);
        Ok(answer)
    }
}
