//! Follows a NaN or an infinity across a launch that cannot be re-executed, to an input that had one.
//!
//! Such a launch has no instructions to follow. So the trail goes on at a NaN or an infinity in a buffer that the
//! launch was given, or ends by saying that the launch made the value.

use rewarp_analysis::boundary::Boundary;
use rewarp_analysis::{Element, Parts};
use rewarp_api::flow::Home;
use rewarp_schema::{DeviceAddr, LaunchIndex};

use super::history::{Actor, Executed};
use super::judge::Kind;
use super::story::{Hop, Story};
use super::trail::Datum;
use super::{Bytes, Search};
use crate::Result;
use crate::engine::Engine;
use crate::number::{BFLOAT, DOUBLE, HALF, SINGLE};
use crate::symbols::shorten;
use crate::target::Side;

fn kind_of(element: Element) -> Kind {
    Kind::Float(match element {
        Element::F16 => HALF,
        Element::Bf16 => BFLOAT,
        Element::F64 => DOUBLE,
        _ => SINGLE,
    })
}

impl Search<'_> {
    /// Whether the launch stands for a call of a library such as cuBLAS, and not for a kernel.
    pub(super) fn is_library_call(&self, launch: LaunchIndex) -> bool {
        let Ok(record) = self.timeline.log().launch(launch) else { return false };
        let module = self.timeline.modules().get(record.module);
        module.is_ok_and(|module| module.library_arguments(&record.launch).is_some())
    }

    pub(super) fn is_in_library_call(&self, executed: &Executed) -> bool {
        matches!(executed.actor, Actor::Lane(launch, _) if self.is_library_call(launch))
    }

    /// Adds a row for the launch that has changed `datum`, and returns the input to go on with, if there is one. The
    /// timeline must be at the launch's start. `text` is the row for a value that cannot be followed.
    pub(super) fn cross_boundary(
        &mut self,
        launch: LaunchIndex,
        text: String,
        datum: &Datum,
        kind: Kind,
        story: &mut Story,
    ) -> Result<Option<(Datum, Kind)>> {
        let start = self.timeline.position();
        let log = self.timeline.log();
        let parts = Parts::of(log);
        let (Some(value), Some(boundary)) =
            (kind.special(&datum.value), Boundary::of(&parts, log.launch(launch)?)?)
        else {
            return self.tell(story, Hop::Launch(start, text)).map(|()| None);
        };
        let output = boundary.given_at(DeviceAddr(datum.bytes.start));
        // The value's offset in its buffer, which guides the choice among several NaNs or infinities of an input.
        let near = output.map_or(0, |given| datum.bytes.start - given.buffer.start.0);
        let mut input = boundary.special_input(value.is_nan(), near)?;
        // The launch has only passed the value on if an input has the same kind. Else an infinity may have caused a
        // NaN.
        let is_passed = input.is_some();
        if !is_passed && value.is_nan() {
            input = boundary.special_input(false, near)?;
        }
        let noun = if value.is_nan() { "NaN" } else { "infinity" };
        let text = match &input {
            Some(input) if is_passed => format!("has such a value in {}", boundary.describe(input)),
            Some(input) => format!("makes the NaN, and has {} in {}", input.value, boundary.describe(input)),
            None => format!("makes the {noun}: no buffer that it is given has one"),
        };
        if input.is_none() {
            self.doubts.older_cause = false;
        }
        let nature = if self.is_library_call(launch) { "a library's call" } else { "boundary-only" };
        self.tell(story, Hop::Launch(start, format!("is {nature}; it {text}")))?;
        if !is_passed {
            let name = shorten(&self.timeline.log().launch(launch)?.name);
            story.add_cause_in_launch(&format!("`{name}` makes the {noun}"), launch);
        }
        Ok(input.map(|input| {
            let bytes =
                Bytes { side: Side::Gpu, start: input.address.0, len: input.bytes.len() as u64, owner: None };
            let datum =
                Datum { bytes, home: Home::Global, owner: None, at: start.into(), value: input.bytes };
            (datum, kind_of(input.element))
        }))
    }
}
