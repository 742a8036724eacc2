//! Makes the small pictures of a launch's buffers, before and after it, that the timeline's page shows.
//!
//! A picture is a string with one letter for each cell. A trace has no shapes, so the cells are in the order of
//! memory.

use std::collections::HashSet;

use rewarp_api::DeviceMemory;
use rewarp_symbols::floats_in;
use serde::Serialize;

use super::Pictures;
use crate::boundary::Boundary;
use crate::{DeviceLog, Element, Extent, Given, LaunchRecord, Parts};

const MOST_BUFFERS: usize = 6;
const MOST_CELLS: usize = 256;
/// Of a larger buffer, only the start is drawn.
const MOST_BUFFER_BYTES: u64 = 16 << 20;
/// Once so many launches or bytes have been drawn, only launches with findings are.
const MOST_LAUNCHES: usize = 2000;
const MOST_BYTES: u64 = 1 << 30;
/// The type of a buffer is guessed from so much of it.
const SAMPLE_BYTES: usize = 4096;
/// A cell is one of these, from the least value to the greatest, or `N` for a NaN or `I` for an infinity.
const LEVELS: &[u8] = b"abcdefghijklmnop";

#[derive(Serialize)]
pub(super) struct Picture {
    name: String,
    element: &'static str,
    is_type_known: bool,
    /// How many are drawn, and how many the buffer has.
    drawn: usize,
    elements: u64,
    before: State,
    /// `None` if it is as before.
    after: Option<State>,
}

#[derive(Serialize)]
struct State {
    cells: String,
    /// Of the finite values.
    range: Option<[f64; 2]>,
    nans: usize,
    infinities: usize,
}

pub(super) struct Painter<'a> {
    parts: Parts<'a>,
    which: Pictures,
    faulty: HashSet<u64>,
    launches: usize,
    bytes: u64,
}

impl<'a> Painter<'a> {
    /// `faulty` are the launches that have findings.
    pub fn new(log: &'a DeviceLog, which: Pictures, faulty: HashSet<u64>) -> Self {
        Self { parts: Parts::of(log), which, faulty, launches: 0, bytes: 0 }
    }

    pub fn paint(&mut self, launch: &LaunchRecord) -> Vec<Picture> {
        let is_wanted = self.which == Pictures::All || self.which == Pictures::Stored && launch.is_stored;
        let has_room = self.launches < MOST_LAUNCHES && self.bytes < MOST_BYTES;
        if !is_wanted || !(has_room || self.faulty.contains(&launch.index.0)) {
            return Vec::new();
        }
        let Ok(Some(boundary)) = Boundary::of(&self.parts, launch) else {
            tracing::info!("launch {} has no pictures, since its memory is unavailable", launch.index);
            return Vec::new();
        };
        self.launches += 1;
        let mut pictures = Vec::new();
        for given in boundary.given.iter().filter(|given| given.extent != Extent::Pool).take(MOST_BUFFERS) {
            self.bytes += 2 * given.buffer.size.min(MOST_BUFFER_BYTES);
            pictures.extend(picture(&boundary, given));
        }
        pictures
    }
}

fn picture(boundary: &Boundary<'_>, given: &Given) -> Option<Picture> {
    let read = |memory: &DeviceMemory| {
        let mut bytes = vec![0; given.buffer.size.min(MOST_BUFFER_BYTES) as usize];
        memory.read(given.buffer.start, &mut bytes).ok()?;
        Some(bytes)
    };
    let before = read(&boundary.before)?;
    let after = read(&boundary.after)?;
    let element = given.element().unwrap_or_else(|| guess(boundary.launch, &after));
    Some(Picture {
        name: format!("{} at {}", argument(boundary, given), given.buffer.start),
        element: element.name(),
        is_type_known: given.element().is_some(),
        drawn: after.len() / element.bytes(),
        elements: given.buffer.size / element.bytes() as u64,
        after: if after == before { None } else { Some(state(element, &after)) },
        before: state(element, &before),
    })
}

/// Names the argument that points to a buffer. The pointers in one structure are numbered.
fn argument(boundary: &Boundary<'_>, given: &Given) -> String {
    let name_of = |given: &Given| boundary.parts().log.argument_at(boundary.launch, given.offset, &[]);
    let name = name_of(given);
    let in_argument: Vec<_> = boundary.given.iter().filter(|other| name_of(other) == name).collect();
    if in_argument.len() == 1 {
        return name;
    }
    let earlier = in_argument.iter().filter(|other| other.offset < given.offset).count();
    format!("pointer {} of {name}", earlier + 1)
}

/// Guesses a buffer's type: the narrowest of the kernel's float types that fits, since pairs of narrow floats look
/// like wide ones.
fn guess(launch: &LaunchRecord, bytes: &[u8]) -> Element {
    let sample = &bytes[..bytes.len().min(SAMPLE_BYTES)];
    let mut floats: Vec<_> = floats_in(&launch.launch.kernel).into_iter().filter_map(Element::of).collect();
    floats.sort_by_key(|element| element.bytes());
    floats.push(Element::F32);
    let fits = |element: &Element| {
        bytes.len().is_multiple_of(element.bytes()) && element.ordinary_floats(sample).is_some()
    };
    let integer = if bytes.len().is_multiple_of(Element::I32.bytes()) { Element::I32 } else { Element::U8 };
    floats.into_iter().find(fits).unwrap_or(integer)
}

fn state(element: Element, bytes: &[u8]) -> State {
    let values: Vec<f64> = bytes.chunks_exact(element.bytes()).map(|bytes| element.number(bytes)).collect();
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    let least = finite().fold(f64::INFINITY, f64::min);
    let most = finite().fold(f64::NEG_INFINITY, f64::max);
    let cell = |values: &[f64]| {
        if values.iter().any(|value| value.is_nan()) {
            return 'N';
        }
        if values.iter().any(|value| value.is_infinite()) {
            return 'I';
        }
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let level = (mean - least) / (most - least) * LEVELS.len() as f64;
        char::from(LEVELS[(level as usize).min(LEVELS.len() - 1)])
    };
    State {
        cells: values.chunks(values.len().div_ceil(MOST_CELLS).max(1)).map(cell).collect(),
        range: if least <= most { Some([least, most]) } else { None },
        nans: values.iter().filter(|value| value.is_nan()).count(),
        infinities: values.iter().filter(|value| value.is_infinite()).count(),
    }
}
