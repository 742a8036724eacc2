//! What a tag stands for: why a value is suspect, and which instruction first made it so.
//!
//! A value may be unwritten, a NaN or an infinity, for instance. Its tag is only a number, which moves along with it.
//! [`Causes`] gives out those numbers, and turns one back into its origin when a mistake is reported.

use rewarp_api::check::{Access, Spot};
use rewarp_schema::{CodeAddr, LaunchIndex};
use rustc_hash::FxHashMap;

use super::special::Special;
use crate::check::cells::SiteId;

/// 0 for an ordinary value, else a number that [`Causes`] has given out.
///
/// Tags move through rows of words as values do, so all that is known of one must fit in the number. Each cause has
/// two: an even one, and the next for an unwritten value that is [`used`]. Of two tags, the greater one is kept.
pub type Tag = u32;

/// The tag of memory that was never written. It gets a cause when it is read.
pub const NEVER_WRITTEN: Tag = Tag::MAX;

/// Stands in [`Cause::Nan`] for an infinity whose origin is unknown, such as one from the host. No value has it.
pub const UNTRACED_INFINITY: Tag = 1;

/// The tag of an unwritten value that has been computed with, or copied from a gap too large to be padding.
pub fn used(tag: Tag) -> Tag {
    tag | 1
}

pub fn is_used(tag: Tag) -> bool {
    tag == used(tag)
}

#[derive(Clone, Copy)]
pub enum Cause {
    /// The value came from this read of memory that nothing had written.
    Unwritten(Access),
    /// A shuffle took the value from this lane, which took no part in it.
    Absent {
        lane: usize,
        may_be_unused: bool,
    },
    /// The value is the result of an asynchronous product that may not have finished. `turn` tells apart groups that
    /// are under way together.
    Unfinished {
        turn: u32,
    },
    /// A number that may be too large is being converted to 8 bits. Only the resulting bits will tell whether it has
    /// become a NaN, an infinity or neither. `source` is the tag that it had before, or 0.
    Narrowed {
        source: Tag,
    },
    /// The value's load faulted, and was skipped.
    Lost,
    Infinity,
    /// `infinity` is the tag of the infinity that the NaN came from, or [`UNTRACED_INFINITY`], or 0 if there was none.
    Nan {
        infinity: Tag,
        /// It is a constant, which the program may mean.
        may_be_meant: bool,
    },
}

impl Cause {
    /// A NaN that arithmetic has made.
    pub fn nan(infinity: Tag) -> Cause {
        Cause::Nan { infinity, may_be_meant: false }
    }

    /// Whether it is a NaN or an infinity. Any other value is undefined.
    pub fn is_number(self) -> bool {
        matches!(self, Cause::Infinity | Cause::Nan { .. } | Cause::Narrowed { .. })
    }
}

/// The first time that an instruction made a value with some cause.
pub struct Origin {
    pub cause: Cause,
    pub site: SiteId,
    pub spot: Spot,
}

/// Values with the same key share a tag.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Unwritten(SiteId),
    Absent(SiteId),
    Narrowed {
        site: SiteId,
        source: Tag,
    },
    Unfinished {
        site: SiteId,
        turn: u32,
    },
    Lost,
    Infinity(SiteId),
    Nan {
        site: SiteId,
        infinity: Tag,
    },
    /// An infinity that was found in global memory.
    Stored {
        launch: LaunchIndex,
        pc: CodeAddr,
    },
}

#[derive(Default)]
pub struct Causes {
    origins: Vec<Origin>,
    tags: FxHashMap<Key, Tag>,
    /// Whether any of the causes is a NaN or an infinity.
    pub has_numbers: bool,
}

impl Causes {
    pub fn is_empty(&self) -> bool {
        self.origins.is_empty()
    }

    pub fn get(&self, tag: Tag) -> Option<&Origin> {
        self.origins.get((tag as usize / 2).checked_sub(1)?)
    }

    pub fn cause(&self, tag: Tag) -> Option<Cause> {
        Some(self.get(tag)?.cause)
    }

    pub fn is_undefined(&self, tag: Tag) -> bool {
        self.cause(tag).is_some_and(|cause| !cause.is_number())
    }

    pub fn is_number(&self, tag: Tag) -> bool {
        self.cause(tag).is_some_and(Cause::is_number)
    }

    /// The tag of the values that `site` makes with this cause.
    pub fn tag(&mut self, cause: Cause, site: SiteId, spot: impl FnOnce() -> Spot) -> Tag {
        let key = match cause {
            Cause::Unwritten(_) => Key::Unwritten(site),
            Cause::Absent { .. } => Key::Absent(site),
            Cause::Unfinished { turn } => Key::Unfinished { site, turn },
            Cause::Lost => Key::Lost,
            Cause::Narrowed { source } => Key::Narrowed { site, source },
            Cause::Infinity => Key::Infinity(site),
            Cause::Nan { infinity, .. } => Key::Nan { site, infinity },
        };
        self.intern(key, || Origin { cause, site, spot: spot() })
    }

    /// For a [`Cause::Narrowed`] whose outcome is now known: the tag of that outcome, with the same origin.
    pub fn settle(&mut self, tag: Tag, outcome: Option<Special>) -> Tag {
        let Some(Origin { cause: Cause::Narrowed { source }, site, spot }) = self.get(tag) else {
            return tag;
        };
        let cause = match outcome {
            Some(Special::Nan) if matches!(self.cause(*source), Some(Cause::Nan { .. })) => return *source,
            Some(Special::Nan) => Cause::nan(*source),
            Some(Special::Infinity) => Cause::Infinity,
            None => return 0,
        };
        let spot = spot.clone();
        self.tag(cause, *site, || spot)
    }

    /// The tag of an infinity in global memory, which this launch or an earlier one made at `spot`.
    pub fn tag_of_stored_infinity(&mut self, spot: &Spot) -> Tag {
        let key = Key::Stored { launch: spot.launch, pc: spot.stack[0] };
        self.intern(key, || Origin { cause: Cause::Infinity, site: 0, spot: spot.clone() })
    }

    fn intern(&mut self, key: Key, origin: impl FnOnce() -> Origin) -> Tag {
        *self.tags.entry(key).or_insert_with(|| {
            let origin = origin();
            self.has_numbers |= origin.cause.is_number();
            self.origins.push(origin);
            2 * self.origins.len() as Tag
        })
    }
}
