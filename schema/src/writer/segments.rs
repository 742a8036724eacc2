//! Writes the keyframes with which segments open, and lets old segments go.
//!
//! These methods of `TraceWriter` serve long recordings. With `record --last`, a segment *stands alone*: it refers to
//! nothing before it, so all of that can be dropped.

use std::time::{Duration, Instant};

use super::TraceWriter;
use crate::frame::Stream;
use crate::host::Effect;
use crate::window::{Start, Window};
use crate::{Blob, DeviceRecord, Error, HostEvent, Pid, Segment, StoredFile, Successor, Ticks, Tid};

/// A segment whose keyframe is being written. If it is dropped, the segment before it goes on.
pub struct Opening {
    pub processes: Vec<Pid>,
    pub resting: Vec<Tid>,
    first_part: u64,
    first_standing: u64,
    /// Where the trace may later be cut. Only a segment that stands alone has this.
    start: Option<Start>,
}

impl TraceWriter {
    /// Keeps at least the last `length` of the recording.
    pub fn keep_last(&mut self, length: Duration, successor: Box<dyn Successor>) -> Result<(), Error> {
        self.chunks.follow_uses();
        let window = Window::open(length, self.output.clone(), self.chunks.clone(), successor);
        self.window = Some(window.map_err(Error::Write)?);
        Ok(())
    }

    /// The length that [`TraceWriter::keep_last`] was given.
    pub fn window(&self) -> Option<Duration> {
        self.window.as_ref().map(|window| window.length)
    }

    pub fn begin_segment(&mut self) -> Opening {
        Opening {
            processes: Vec::new(),
            resting: Vec::new(),
            first_part: self.output.count(Stream::Keyframes),
            first_standing: self.output.count(Stream::Standing),
            start: None,
        }
    }

    /// Begins a segment that needs none before it, and lists again the attachments, and the files that are `in_use`.
    ///
    /// From here on, an earlier blob may be used only after [`TraceWriter::keep`], and earlier pages of partial files
    /// count as absent.
    pub fn begin_lone_segment(&mut self, in_use: impl Fn(&StoredFile) -> bool) -> Result<Opening, Error> {
        let counts = self.output.seal_all();
        let start = Start { time: Instant::now(), counts, generation: self.chunks.next_generation() };
        for file in std::mem::take(&mut self.listed).into_iter().filter(in_use) {
            self.keep(&file.contents);
            self.file(&file)?;
        }
        for file in std::mem::take(&mut self.attached) {
            self.keep(&file.contents);
            self.attachment(&file)?;
        }
        for record in self.standing.records() {
            for blob in record.action.clone().blobs_mut() {
                self.chunks.keep(blob);
            }
        }
        Ok(Opening { start: Some(start), ..self.begin_segment() })
    }

    /// Notes that the present segment still refers to `blob`, so that its chunks outlive the earlier segments.
    pub fn keep(&self, blob: &Blob) {
        self.chunks.keep(blob);
    }

    /// Adds a part of the keyframe, whose effects begin with thread `tid`.
    pub fn keyframe_part(&mut self, tid: Tid, effects: Vec<Effect>) -> Result<(), Error> {
        self.output.message(Stream::Keyframes, &HostEvent { tid, effects, ..HostEvent::default() })
    }

    /// Adds an earlier device record that still holds. Only a file that begins with this segment shows it.
    pub fn standing_record(&self, record: &DeviceRecord) -> Result<(), Error> {
        self.output.message(Stream::Standing, record)
    }

    /// Opens the segment, once all of its keyframe is written. The next event must be a pause.
    pub fn open_segment(&mut self, opening: Opening, ticks: Ticks) -> Result<(), Error> {
        if opening.start.is_some() {
            self.standing.keep_only(&opening.processes);
            self.standing.records().try_for_each(|record| self.standing_record(record))?;
        }
        let segment = Segment {
            event: self.next_event,
            ticks,
            processes: opening.processes,
            resting: opening.resting,
            parts: opening.first_part..self.output.count(Stream::Keyframes),
            standing: opening.first_standing..self.output.count(Stream::Standing),
        };
        self.output.message(Stream::Segments, &segment)?;
        if let Some(window) = &self.window
            && let Some(start) = opening.start
        {
            window.add(start);
        }
        Ok(())
    }
}
