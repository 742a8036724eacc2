//! The ranges and marks with which a program names the parts of its run, as NVTX lets it. Timelines show them.

use super::Span;
use crate::Error;
use crate::generated::device_capnp::annotation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// One moment, which is no part of a range.
    Mark,
    Begin,
    /// The end of a range. Its record repeats all that the beginning's has said, since a window may lack that one.
    End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Annotation {
    pub stage: Stage,
    /// Pairs the two ends of a range. No other range of the process has the same id.
    pub id: u64,
    pub name: String,
    /// The library or the part of the program that made the annotation. It is empty by default.
    pub domain: String,
    /// The range begins and ends in one thread, within the domain's other nested ranges.
    pub is_nested: bool,
    /// Only at its end does a range have a length.
    pub time: Span,
}

impl Annotation {
    pub(super) fn write(&self, mut to: annotation::Builder<'_>) {
        to.set_stage(match self.stage {
            Stage::Mark => annotation::Stage::Mark,
            Stage::Begin => annotation::Stage::Begin,
            Stage::End => annotation::Stage::End,
        });
        to.set_id(self.id);
        to.set_name(&self.name);
        to.set_domain(&self.domain);
        to.set_is_nested(self.is_nested);
        to.set_began(self.time.began);
        to.set_nanoseconds(self.time.nanoseconds);
    }

    pub(super) fn read(from: annotation::Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            stage: match from.get_stage()? {
                annotation::Stage::Mark => Stage::Mark,
                annotation::Stage::Begin => Stage::Begin,
                annotation::Stage::End => Stage::End,
            },
            id: from.get_id(),
            name: from.get_name()?.to_string()?,
            domain: from.get_domain()?.to_string()?,
            is_nested: from.get_is_nested(),
            time: Span { began: from.get_began(), nanoseconds: from.get_nanoseconds() },
        })
    }
}
