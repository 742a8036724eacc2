//! What is mapped where in one address space.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rewarp_schema::host::{Backing, Effect, Mapping};

#[derive(Clone, Debug)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub prot: i32,
    pub offset: u64,
    /// The mapping of which this is a part.
    pub source: Rc<Mapping>,
}

impl Region {
    pub fn shared(&self) -> Option<u32> {
        match self.source.backing {
            Backing::Shared(number) => Some(number),
            _ => None,
        }
    }

    fn clipped(&self, range: &Range<u64>) -> Region {
        let start = self.start.max(range.start);
        let offset = self.offset.wrapping_add(start - self.start);
        Region { start, end: self.end.min(range.end), offset, ..self.clone() }
    }
}

/// Record and replay both keep this up to date from the same effects.
#[derive(Clone, Debug, Default)]
pub struct Regions(BTreeMap<u64, Region>);

pub fn span(at: u64, len: u64) -> Range<u64> {
    at..at.saturating_add(len)
}

impl Regions {
    pub fn at(&self, address: u64) -> Option<&Region> {
        self.0.range(..=address).next_back().map(|(_, region)| region).filter(|region| address < region.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Region> {
        self.0.values()
    }

    /// The parts of regions that lie in `range`.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Region> {
        let first =
            self.at(range.start).filter(|_| !range.is_empty()).map_or(range.start, |region| region.start);
        self.0.range(first..range.end.max(first)).map(move |(_, region)| region.clipped(&range))
    }

    /// How many bytes at the start of `range` the program can touch.
    pub fn accessible(&self, range: Range<u64>) -> u64 {
        let mut end = range.start;
        for region in self.within(range.clone()) {
            end = if region.start == end && region.prot != 0 { region.end } else { break };
        }
        end - range.start
    }

    pub fn apply(&mut self, effect: &Effect) {
        match *effect {
            Effect::Map(ref mapping) => {
                let Range { start, end } = span(mapping.at.0, mapping.len);
                let (prot, offset, source) = (mapping.prot, mapping.offset, Rc::new(Mapping::clone(mapping)));
                self.insert(Region { start, end, prot, offset, source });
            }
            Effect::Unmap { at, len } => drop(self.take(span(at.0, len))),
            Effect::Protect { at, len, prot } => {
                for region in self.take(span(at.0, len)) {
                    self.insert(Region { prot, ..region });
                }
            }
            Effect::Remap { at, len, to, new_len } => {
                let first = self.at(at.0).map(|region| region.clipped(&(at.0..u64::MAX)));
                self.take(span(at.0, len));
                if let Some(first) = first {
                    self.insert(Region { start: to.0, end: span(to.0, new_len).end, ..first });
                }
            }
            _ => {}
        }
    }

    fn insert(&mut self, region: Region) {
        self.take(region.start..region.end);
        // Heaps grow in many small steps.
        let continued = |last: &&mut Region| {
            let plain = |it: &Region| it.source.backing == Backing::Zeros;
            (last.end, last.prot) == (region.start, region.prot)
                && plain(last)
                && plain(&region)
                && last.source.path == region.source.path
        };
        match self.0.range_mut(..region.start).next_back().map(|(_, last)| last).filter(continued) {
            Some(last) => last.end = region.end,
            None if region.start < region.end => drop(self.0.insert(region.start, region)),
            None => {}
        }
    }

    fn take(&mut self, range: Range<u64>) -> Vec<Region> {
        let taken: Vec<Region> = self.within(range.clone()).collect();
        for part in &taken {
            let Some(whole) = self.at(part.start).cloned() else { continue };
            self.0.remove(&whole.start);
            for rest in [whole.start..part.start, part.end..whole.end] {
                if !rest.is_empty() {
                    self.0.insert(rest.start, whole.clipped(&rest));
                }
            }
        }
        taken
    }
}

/// The addresses at which an effect may change what is mapped, or what may be done with it.
pub fn remapped_by(effect: &Effect) -> [Range<u64>; 2] {
    match *effect {
        Effect::Map(ref mapping) => [span(mapping.at.0, mapping.len), 0..0],
        Effect::Unmap { at, len } | Effect::Protect { at, len, .. } | Effect::Discard { at, len } => {
            [span(at.0, len), 0..0]
        }
        Effect::Remap { at, len, to, new_len } => [span(at.0, len), span(to.0, new_len)],
        _ => [0..0, 0..0],
    }
}

pub fn written_by(effect: &Effect) -> Range<u64> {
    match effect {
        Effect::Write { at, bytes } => span(at.0, bytes.len() as u64),
        Effect::WriteStored { at, bytes } => span(at.0, bytes.len()),
        _ => 0..0,
    }
}
