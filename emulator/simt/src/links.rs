//! Lets a matrix instruction tell a debugger where each element of its result came from.
//!
//! A `Meaning` describes whole registers, but these instructions mix elements across lanes. So when `origin` asks
//! about one, it notes a [`Link`] for each element as it runs.

use rewarp_api::flow::Relation;

use crate::lanes::has_lane;
use crate::{Context, Mask};

/// Where an element lies.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Register { row: u32, lane: usize, byte: u32 },
    Memory(u64),
    Constant,
}

/// An element, with its bits before the instruction.
#[derive(Clone, Copy, Debug)]
pub struct Element {
    pub place: Place,
    pub bytes: u32,
    pub bits: u64,
}

/// How an instruction has made one element, on behalf of a lane.
#[derive(Clone, Debug)]
pub struct Link {
    pub lane: usize,
    pub to: Place,
    pub bytes: u32,
    pub relation: Relation,
    pub from: Vec<Element>,
}

/// The factors of the term that best explains a sum. It prefers a term with a NaN as a factor, then one that makes a
/// NaN, then the greatest.
pub fn chief_term(terms: impl Iterator<Item = [(Element, f64); 2]>) -> Option<[Element; 2]> {
    let weight = |[(_, a), (_, b)]: &[(Element, f64); 2]| (a.is_nan() || b.is_nan(), (a * b).abs().to_bits());
    Some(terms.max_by_key(weight)?.map(|(element, _)| element))
}

/// What a debugger asks of the next instruction, and the answer.
#[derive(Clone, Default)]
pub(crate) struct Links {
    pub lanes: Mask,
    pub all: Vec<Link>,
}

impl<const W: usize> Context<'_, W> {
    /// The lanes whose results a debugger wants explained.
    #[inline(always)]
    pub fn explained_lanes(&self) -> Mask {
        self.effects.links.lanes
    }

    pub fn link(&mut self, link: Link) {
        if has_lane(self.explained_lanes(), link.lane) {
            self.effects.links.all.push(link);
        }
    }

    /// An element in memory that the instruction has read.
    pub fn element_at(&self, lane: usize, address: u64, bytes: u32) -> Element {
        let mut word = [0; 8];
        self.peek(lane, address, &mut word[..bytes as usize]);
        Element { place: Place::Memory(address), bytes, bits: u64::from_le_bytes(word) }
    }
}
