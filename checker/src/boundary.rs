//! Checks a launch that cannot be re-executed, by the memory before and after it.
//!
//! Such a *boundary-only* launch usually has machine code and no PTX. Two things can still be learned: whether it
//! wrote a NaN or an infinity that none of its inputs had, and which buffers it used, which the search for races
//! between streams needs. `pass.rs` comes here when re-execution has failed.

use std::collections::HashMap;

use rewarp_analysis::boundary::{Boundary, Special};
use rewarp_analysis::{DeviceLog, Extent, LaunchRecord, LogError, Parts};
use rewarp_api::check::{Kind, Knowledge, Ranges, Spot};
use rewarp_api::isa::LaneId;
use rewarp_schema::device::Region;
use rewarp_schema::{EventIndex, LaunchIndex, Step};

use crate::draft::{Draft, Place};
use crate::frames::without_template_arguments;
use crate::uses::{Use, User};

/// Enough of a number's bytes to tell whether it is still there.
const WORD_BYTES: u64 = 4;

/// What one launch's boundaries show: at most one mistake, and the memory that the launch used.
pub struct Review {
    pub draft: Option<Draft>,
    pub uses: Vec<Use>,
}

pub struct Boundaries<'a> {
    parts: Parts<'a>,
    /// For each launch that has overflowed, the finding to report if its infinity is later copied to the host.
    overflows: HashMap<LaunchIndex, Draft>,
}

impl<'a> Boundaries<'a> {
    pub fn new(log: &'a DeviceLog) -> Self {
        Self { parts: Parts::of(log), overflows: HashMap::new() }
    }

    /// Examines one launch, and updates the infinities in `known` to its end. Returns `None` if its memory is
    /// unavailable.
    pub fn review(
        &mut self,
        launch: &LaunchRecord,
        known: &mut Knowledge,
    ) -> Result<Option<Review>, LogError> {
        let Some(boundary) = Boundary::of(&self.parts, launch)? else { return Ok(None) };
        let specials = boundary.new_specials()?;
        let nan = specials.iter().find(|special| special.value.is_nan());
        let infinities: Vec<_> = specials.iter().filter(|special| special.value.is_infinite()).collect();

        let inherited = inherited_infinity(&boundary, known)?;
        let own = Spot { launch: launch.index, step: Step(0), lane: LaneId::default(), stack: Vec::new() };
        if inherited.is_none()
            && let Some(infinity) = infinities.iter().find(|special| special.value > 0.0)
            && is_overflow(&boundary, infinity)?
        {
            self.overflows.insert(
                launch.index,
                draft_for_special(&boundary, infinity, "an infinity", ", which reaches the host"),
            );
        }
        let source = inherited.or(infinities.first().map(|_| own));

        let mut draft = None;
        if let Some(nan) = nan
            && boundary.special_input(true, 0)?.is_none()
        {
            let draft = draft.insert(draft_for_special(&boundary, nan, "a NaN", ""));
            draft
                .faults
                .extend(source.clone().map(|spot| Place::at(spot).remark("the result became infinite")));
        }
        if let Some(spot) = source {
            known.infinities.extend(infinities.iter().map(|special| (special.address, spot.clone())));
        }
        Ok(Some(Review { draft, uses: uses(&boundary)? }))
    }

    /// Notes a copy to the host. If it takes the infinity of an earlier overflow along, returns the finding for that.
    pub fn downloaded(&mut self, from: &Region, call: EventIndex, known: &Knowledge) -> Option<Draft> {
        if self.overflows.is_empty() {
            return None;
        }
        let mut draft =
            known.infinities_in(from.span()?).find_map(|(_, spot)| self.overflows.remove(&spot.launch))?;
        draft.context.push(Place::Call(call).remark("it is copied to the host"));
        Some(draft)
    }
}

/// The draft for a NaN or an infinity that the launch has made. `what` and `outcome` are parts of its message.
fn draft_for_special(boundary: &Boundary<'_>, special: &Special, what: &str, outcome: &str) -> Draft {
    let launch = boundary.launch;
    let kernel = without_template_arguments(&launch.name);
    let message =
        format!("the boundary-only kernel `{kernel}` is given no such value and writes {what}{outcome}");
    let remark = Place::Launch(launch.index).remark(format!(
        "{}, becomes {}",
        boundary.describe(special),
        special.value
    ));
    let mut draft = Draft::new(Kind::Nan, message, vec![remark]);
    draft.launch = Some(launch.index);
    draft
}

/// If the launch was given a known infinity, returns where that was made. Infinities that the launch has overwritten
/// are removed from `known`.
fn inherited_infinity(boundary: &Boundary<'_>, known: &mut Knowledge) -> Result<Option<Spot>, LogError> {
    let mut inherited = None;
    for given in &boundary.given {
        let within: Vec<_> = known.infinities_in(given.buffer.range()).map(|(&address, _)| address).collect();
        for address in within {
            if boundary.has_changed(address.0..address.0.saturating_add(WORD_BYTES))? {
                known.infinities.remove(&address);
            } else if inherited.is_none() && given.extent != Extent::Pool {
                inherited = known.infinities.get(&address).cloned();
            }
        }
    }
    Ok(inherited)
}

/// Tells an overflow from a deliberate fill with infinity. It is a fill if the infinity is among the launch's
/// arguments, or if the launch has no input to compute it from.
fn is_overflow(boundary: &Boundary<'_>, infinity: &Special) -> Result<bool, LogError> {
    let mut arguments = boundary.launch.launch.arguments.chunks_exact(infinity.bytes.len());
    if arguments.any(|bytes| bytes == infinity.bytes) {
        return Ok(false);
    }
    let Some(output) = boundary.given_at(infinity.address) else { return Ok(false) };
    let mut has_input = false;
    for given in boundary.given.iter().filter(|given| given.holds_floats() && given.buffer != output.buffer) {
        has_input |= !boundary.has_changed(given.buffer.range())?;
    }
    let offset = infinity.address.0 - output.buffer.start.0;
    Ok(has_input && boundary.special_input(false, offset)?.is_none())
}

/// The launch wrote the bytes that changed, and is taken to have read each buffer that it was given and left alone.
fn uses(boundary: &Boundary<'_>) -> Result<Vec<Use>, LogError> {
    let place = Place::Launch(boundary.launch.index);
    let changes = boundary.changes()?;
    let mut uses =
        vec![Use { place: place.clone(), user: User::Boundary, writes: true, atomic: false, bytes: changes }];
    for given in
        boundary.given.iter().filter(|given| matches!(given.extent, Extent::Allocation | Extent::Part))
    {
        if !boundary.has_changed(given.buffer.range())? {
            let bytes = std::iter::once(given.pointer.0..given.buffer.range().end).collect::<Ranges>();
            uses.push(Use {
                place: place.clone(),
                user: User::Recipient,
                writes: false,
                atomic: false,
                bytes,
            });
        }
    }
    uses.retain(|used| !used.bytes.is_empty());
    Ok(uses)
}
