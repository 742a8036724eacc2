//! Writes slices as they are made, since a long run has too many to hold.
//!
//! If there are more than a page can show, neighbouring ordinary slices of a track are merged. `page.rs` and
//! `perfetto.rs` have the two formats.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use serde_json::json;

use super::{Details, Overview, Slice, SliceKind, page, perfetto};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Page,
    Perfetto,
}

/// A row of the chart.
#[derive(Clone, Copy)]
pub(super) struct Track {
    /// Its process's place in the timeline.
    pub process: usize,
    /// Counts the tracks of all processes.
    pub number: usize,
}

/// The last slice of a track, held back because the next may be merged into it.
struct Held {
    slice: Slice,
    count: usize,
}

pub(super) struct Output<'a> {
    out: &'a mut dyn Write,
    format: Format,
    is_first: bool,
    /// How many ordinary slices in a row become one.
    grouping: usize,
    held: HashMap<usize, Held>,
    track_count: usize,
    process: usize,
    /// Of the present process, by name.
    tracks: BTreeMap<String, usize>,
}

impl Slice {
    fn is_ordinary(&self) -> bool {
        let is_remarkable = self.details.findings.is_some() || !self.details.tensors.is_empty();
        !is_remarkable && !matches!(self.kind, SliceKind::Error | SliceKind::Range)
    }
}

impl Held {
    /// Merges `next` into the held slice if it may, and returns whether it did.
    fn takes_in(&mut self, next: &Slice, grouping: usize) -> bool {
        let is_same_line = next.kind == SliceKind::Line && self.slice.details.stack == next.details.stack;
        let has_room = self.count < grouping && self.slice.is_ordinary() && next.is_ordinary();
        if !is_same_line && !has_room {
            return false;
        }
        self.slice.length = next.end() - self.slice.start;
        self.count += usize::from(!is_same_line);
        true
    }

    fn into_slice(self) -> Slice {
        let Self { slice, count } = self;
        if count == 1 {
            return slice;
        }
        let details =
            Details::new(slice.details.goto, json!({ "launch": slice.details.facts.get("launch") }));
        Slice { name: format!("{} and {} more", slice.name, count - 1), details, ..slice }
    }
}

impl<'a> Output<'a> {
    pub fn begin(out: &'a mut dyn Write, format: Format, grouping: usize) -> io::Result<Self> {
        match format {
            Format::Page => page::begin(out)?,
            Format::Perfetto => perfetto::begin(out)?,
        }
        Ok(Self {
            out,
            format,
            is_first: true,
            grouping,
            held: HashMap::new(),
            track_count: 0,
            process: 0,
            tracks: BTreeMap::new(),
        })
    }

    /// Adds a slice to a track. Each track's slices must come in order.
    pub fn add(&mut self, track: &str, slice: Slice) -> io::Result<()> {
        let number = self.number_of(track);
        if self.held.get_mut(&number).is_some_and(|held| held.takes_in(&slice, self.grouping)) {
            return Ok(());
        }
        match self.held.insert(number, Held { slice, count: 1 }) {
            Some(earlier) => self.write(number, earlier),
            None => Ok(()),
        }
    }

    fn number_of(&mut self, track: &str) -> usize {
        if let Some(&number) = self.tracks.get(track) {
            return number;
        }
        self.tracks.insert(track.into(), self.track_count);
        self.track_count += 1;
        self.track_count - 1
    }

    fn write(&mut self, number: usize, held: Held) -> io::Result<()> {
        if !std::mem::take(&mut self.is_first) {
            self.out.write_all(b",\n")?;
        }
        let track = Track { process: self.process, number };
        match self.format {
            Format::Page => page::slice(self.out, track, &held.into_slice()),
            Format::Perfetto => perfetto::slice(self.out, track, &held.into_slice()),
        }
    }

    /// Ends the present process, and returns the numbers of its tracks, by name.
    pub fn end_process(&mut self) -> io::Result<BTreeMap<String, usize>> {
        let tracks = std::mem::take(&mut self.tracks);
        for &number in tracks.values() {
            if let Some(held) = self.held.remove(&number) {
                self.write(number, held)?;
            }
        }
        self.process += 1;
        Ok(tracks)
    }

    pub fn end(self, overview: &Overview) -> io::Result<()> {
        match self.format {
            Format::Page => page::end(self.out, overview),
            Format::Perfetto => perfetto::end(self.out, overview, self.is_first),
        }
    }
}
