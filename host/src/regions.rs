//! A map of what is mapped where in one of the program's address spaces.
//!
//! The recorder and replay each keep one, and update it from the same effects in the trace. So both know a page's
//! protection and its file without asking the kernel.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use rangemap::RangeMap;
use rewarp_schema::FileNumber;
use rewarp_schema::host::{Backing, Effect, Mapping};

use crate::layout::span;
use crate::partial::PartialFiles;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino() }
    }
}

/// How a region shows a real file. Only a recording has these.
#[derive(Clone, Debug)]
pub struct FileView {
    pub id: FileId,
    /// The file stays open for as long as some region shows it.
    pub file: Rc<File>,
    /// It was mapped with `MAP_SHARED`.
    pub shared: bool,
}

#[derive(Clone, Debug)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub prot: i32,
    /// The offset of `start` in the file or the shared memory.
    pub offset: u64,
    /// The mapping of which this is a part.
    pub source: Rc<Mapping>,
    pub view: Option<FileView>,
}

impl Region {
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    /// The number of the shared memory that a store here changes.
    pub fn shared(&self) -> Option<u32> {
        match self.source.backing {
            Backing::Shared(number) => Some(number),
            _ => None,
        }
    }

    /// The number of the shared memory whose changes show here.
    pub fn shows(&self) -> Option<u32> {
        match self.source.backing {
            Backing::Shared(number) | Backing::CopyOnWrite(number) => Some(number),
            _ => None,
        }
    }

    /// The partial file that it shows.
    pub fn partial(&self) -> Option<FileNumber> {
        match self.source.backing {
            Backing::Partial(number) => Some(number),
            _ => None,
        }
    }

    /// The addresses at which this region shows `offsets` of its backing.
    pub fn addresses_of(&self, offsets: &Range<u64>) -> Range<u64> {
        let address =
            |offset: u64| self.start.saturating_add(offset.saturating_sub(self.offset)).min(self.end);
        address(offsets.start)..address(offsets.end)
    }

    /// The part that lies in `range`.
    pub fn clipped(&self, range: &Range<u64>) -> Region {
        let offset = self.offset.wrapping_add(range.start.wrapping_sub(self.start));
        Region { start: range.start, end: range.end, offset, ..self.clone() }
    }
}

/// A region as it was inserted. The map says how much of it is left, and joins neighbours that are equal.
#[derive(Clone, Debug)]
struct Entry(Region);

impl PartialEq for Entry {
    fn eq(&self, Entry(other): &Self) -> bool {
        let Entry(own) = self;
        // Heaps grow in many small steps.
        let same_memory = match (&own.source.backing, &other.source.backing) {
            (Backing::Zeros, Backing::Zeros) => own.source.path == other.source.path,
            _ => {
                Rc::ptr_eq(&own.source, &other.source)
                    && own.offset.wrapping_sub(own.start) == other.offset.wrapping_sub(other.start)
            }
        };
        same_memory && own.prot == other.prot
    }
}

impl Eq for Entry {}

/// Record and replay both keep this up to date from the same effects.
#[derive(Clone, Debug, Default)]
pub struct Regions {
    entries: RangeMap<u64, Entry>,
    /// The contents of the partial files. Only a replay has them.
    pub partial_files: Option<Rc<PartialFiles>>,
}

impl Regions {
    pub fn at(&self, address: u64) -> Option<Region> {
        self.entries.get_key_value(&address).map(|(range, Entry(region))| region.clipped(range))
    }

    pub fn iter(&self) -> impl Iterator<Item = Region> {
        self.entries.iter().map(|(range, Entry(region))| region.clipped(range))
    }

    /// The parts of regions that lie in `range`.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Region> {
        let parts = self.entries.overlapping(range.clone()).map(move |(whole, Entry(region))| {
            region.clipped(&(whole.start.max(range.start)..whole.end.min(range.end)))
        });
        parts.filter(|part| part.start < part.end)
    }

    /// How many bytes at the start of `range` lie in regions whose protection passes `test`.
    fn prefix(&self, range: Range<u64>, test: impl Fn(i32) -> bool) -> u64 {
        let mut end = range.start;
        for (whole, Entry(region)) in self.entries.overlapping(&range) {
            if whole.start > end || !test(region.prot) {
                break;
            }
            end = whole.end.min(range.end);
        }
        end - range.start
    }

    /// How many bytes at the start of `range` are mapped.
    pub fn mapped(&self, range: Range<u64>) -> u64 {
        self.prefix(range, |_| true)
    }

    /// How many bytes at the start of `range` the program can touch.
    pub fn accessible(&self, range: Range<u64>) -> u64 {
        self.prefix(range, |prot| prot != libc::PROT_NONE)
    }

    /// How many bytes at the start of `range` lie before a page that neither the trace nor a local file has.
    pub fn available(&self, range: Range<u64>) -> u64 {
        let Some(files) = &self.partial_files else { return range.end - range.start };
        for region in self.within(range.clone()) {
            let Some(file) = region.partial().and_then(|number| files.get(number)) else { continue };
            let len = file.fetch(span(region.offset, region.len()));
            if len < region.len() {
                return region.start + len - range.start;
            }
        }
        range.end - range.start
    }

    /// Whether the code in `range` is available, from the trace or a local file.
    pub fn can_run(&self, range: Range<u64>) -> bool {
        let Some(files) = &self.partial_files else { return true };
        if files.is_on_detour.get() {
            return self.available(range.clone()) == range.end - range.start;
        }
        self.within(range).into_iter().all(|region| {
            let file = region.partial().and_then(|number| files.get(number));
            file.is_none_or(|file| file.unrecorded(&span(region.offset, region.len())).is_empty())
        })
    }

    /// How many bytes at the start of `range` a debugger can read.
    pub fn readable(&self, range: Range<u64>) -> u64 {
        self.available(span(range.start, self.accessible(range)))
    }

    pub fn has_partial(&self, range: Range<u64>) -> bool {
        self.entries.overlapping(&range).any(|(_, Entry(region))| region.partial().is_some())
    }

    pub fn is_writable(&self, range: Range<u64>) -> bool {
        range.end - range.start == self.prefix(range.clone(), |prot| prot & libc::PROT_WRITE != 0)
    }

    /// Notes which file the mapping that has just been made at `at` shows.
    pub fn set_view(&mut self, at: u64, view: FileView) {
        if let Some(region) = self.at(at) {
            self.remove(region.range());
            self.insert(Region { view: Some(view), ..region });
        }
    }

    pub fn apply(&mut self, effect: &Effect) {
        match *effect {
            Effect::Map(ref mapping) => {
                let Range { start, end } = span(mapping.at.0, mapping.len);
                let source = Rc::new(Mapping::clone(mapping));
                self.insert(Region {
                    start,
                    end,
                    prot: mapping.prot,
                    offset: mapping.offset,
                    source,
                    view: None,
                });
            }
            Effect::Unmap { at, len } => self.remove(span(at.0, len)),
            Effect::Protect { at, len, prot } => {
                for region in self.within(span(at.0, len)).collect::<Vec<_>>() {
                    self.insert(Region { prot, ..region });
                }
            }
            Effect::Remap { at, len, to, new_len } => self.remap(span(at.0, len), span(to.0, new_len)),
            _ => {}
        }
    }

    /// The last part grows to fill `to`. With an empty `from`, the memory there is mapped a second time.
    fn remap(&mut self, from: Range<u64>, to: Range<u64>) {
        let kept = (from.end - from.start).min(to.end - to.start).max(1);
        let mut parts: Vec<_> = self.within(span(from.start, kept)).collect();
        for part in &mut parts {
            part.start = to.start.saturating_add(part.start - from.start);
            part.end = to.start.saturating_add(part.end - from.start);
        }
        if let Some(last) = parts.last_mut() {
            last.end = to.end;
        }
        self.remove(from);
        for part in parts {
            self.insert(part);
        }
    }

    fn insert(&mut self, region: Region) {
        if region.start < region.end {
            self.entries.insert(region.range(), Entry(region));
        }
    }

    fn remove(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.entries.remove(range);
        }
    }
}

/// The addresses at which an effect may change what is mapped, or what may be done with it.
pub fn remapped_by(effect: &Effect) -> impl Iterator<Item = Range<u64>> + Clone + use<> {
    let ranges = match *effect {
        Effect::Map(ref mapping) => [Some(span(mapping.at.0, mapping.len)), None],
        Effect::Unmap { at, len } | Effect::Protect { at, len, .. } | Effect::Discard { at, len } => {
            [Some(span(at.0, len)), None]
        }
        Effect::Remap { at, len, to, new_len } => [Some(span(at.0, len)), Some(span(to.0, new_len))],
        _ => [None, None],
    };
    ranges.into_iter().flatten()
}

pub fn written_by(effect: &Effect) -> Option<Range<u64>> {
    match effect {
        Effect::Write { at, bytes } => Some(span(at.0, bytes.len() as u64)),
        Effect::WriteStored { at, bytes } => Some(span(at.0, bytes.len())),
        _ => None,
    }
}
