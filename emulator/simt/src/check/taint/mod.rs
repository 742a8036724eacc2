//! Follows unwritten values, infinities and NaNs, and reports those that have an effect.
//!
//! Each value has a tag, which is 0 unless the value is of one of those kinds. Padding may be copied, and a NaN may
//! be made and then discarded, without any finding.

mod bulk;
mod causes;
mod memory;
mod special;
mod values;

pub use causes::{Cause, Causes};
use rewarp_api::check::{Circumstances, Effect, Kind, Proviso};
use rewarp_api::isa::Space;
pub use special::classify;
pub use values::Operands;

use super::executed::Executed;
use super::report::{Details, Identity};
use super::shadow::WarpShadow;
use super::{Checker, Input, Role};
use crate::{Frame, Function, Mask, Program, Row, Stacks, each, window};
use causes::{NEVER_WRITTEN, Tag, UNTRACED_INFINITY};

/// Makes room for a frame's tags.
pub fn open_frame<const W: usize>(tags: &mut Stacks<W>, frame: Frame, function: &Function, lanes: Mask) {
    tags.open(frame, function, lanes, false);
    for row in &mut tags.locals[frame.local_byte as usize / 4..][..function.local_bytes as usize / 4] {
        row.assign(&Row([NEVER_WRITTEN; W]), lanes);
    }
}

/// Keeps up with a wave's stack, which grows on demand.
pub fn grow_locals<const W: usize>(tags: &mut Stacks<W>, rows: usize) {
    if tags.locals.len() < rows {
        tags.locals.resize(rows, Row([NEVER_WRITTEN; W]));
    }
}

impl<const W: usize> WarpShadow<W> {
    pub(super) fn tags_of(&self, frame: Frame, input: Option<&Input>) -> Row<W> {
        match input {
            Some(&(Input::Register(row, _) | Input::Mask(row))) => {
                self.tags.registers[(frame.register_row + row) as usize]
            }
            _ => Row::ZERO,
        }
    }

    /// `result` is as in [`super::Meaning::results`].
    pub(super) fn set_tags(&mut self, frame: Frame, result: (u32, u32), tags: &Row<W>, lanes: Mask) {
        let (first_row, rows) = result;
        self.tagged |= tags.nonzero() & lanes != 0;
        for row in &mut self.tags.registers[(frame.register_row + first_row) as usize..][..rows as usize] {
            row.assign(tags, lanes);
        }
    }
}

impl<const W: usize> Checker<'_, W> {
    /// The tag of a value that this instruction has made in a lane.
    pub(super) fn new_tag<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        lane: usize,
        cause: Cause,
    ) -> Tag {
        let site = self.report.site_of(instruction);
        self.causes.tag(cause, site, || self.report.spot_of(instruction, site, lane))
    }

    /// Looks for unwritten values in an address, or in whatever decides if a store or a jump happens.
    pub(super) fn check_decisions<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        warp: &WarpShadow<W>,
    ) {
        let meaning = instruction.meaning;
        let mut check = |input: Input, lanes: Mask, effect| {
            let tags = warp.tags_of(instruction.at.frame, Some(&input));
            for lane in each(tags.nonzero() & lanes) {
                if self.causes.is_undefined(tags[lane]) {
                    self.report_effect(instruction, lane, tags[lane], effect);
                }
            }
        };
        if let Some(row) = meaning.guard
            && meaning.results.is_empty()
        {
            check(Input::Register(row, 1), instruction.at.present, Effect::Branch);
        }
        if let Some(row) = meaning.address {
            check(Input::Register(row, 1), instruction.lanes, Effect::Address);
        }
        if meaning.role == Role::Branch {
            for &input in &meaning.inputs {
                check(input, instruction.lanes, Effect::Branch);
            }
        }
    }

    fn report_effect<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        lane: usize,
        tag: Tag,
        effect: Effect,
    ) {
        let site = self.report.site_of(instruction);
        let Some(origin) = self.causes.get(tag) else { return };
        let circumstances = || Circumstances { effect: Some(effect), ..Circumstances::default() };
        let mut report_undefined = |memory, remark: &str, access, message: &dyn Fn() -> String| {
            let circumstances = Circumstances { memory: Some(memory), ..circumstances() };
            let identity = Identity::of(Kind::Uninitialized, origin.site);
            let text = match effect {
                Effect::Branch => "the value decides a branch",
                Effect::Address => "the value is part of an address",
                Effect::Store => "the value reaches global memory",
            };
            self.report.add(instruction, 1 << lane, identity, circumstances, |report| Details {
                message: message(),
                spots: vec![
                    origin.spot.clone().remark(remark),
                    report.spot_of(instruction, site, lane).remark(text),
                ],
                access,
            });
        };
        match origin.cause {
            Cause::Unwritten(read) => {
                report_undefined(window::space(read.address.0), "the read", Some(read), &|| {
                    format!(
                        "{} is read before anything has written it",
                        self.variables.describe(read.address.0)
                    )
                })
            }
            // The last lanes of a reduction compare values that nobody uses.
            Cause::Absent { may_be_unused: true, .. } if effect == Effect::Branch => {}
            Cause::Absent { lane, .. } => report_undefined(Space::Local, "the shuffle", None, &|| {
                format!(
                    "a value is shuffled from lane {lane}, which has exited or takes no part, and so is undefined"
                )
            }),
            Cause::Unfinished { .. } => report_undefined(Space::Local, "the product begins", None, &|| {
                "the sum of an asynchronous product is used before any wait for it".into()
            }),
            Cause::Nan { infinity, may_be_meant } => {
                let mut circumstances = circumstances();
                if may_be_meant {
                    circumstances.proviso = Some(Proviso::CallsPartialFunction);
                }
                let identity = Identity::of(Kind::Nan, origin.site);
                self.report.add(instruction, 1 << lane, identity, circumstances, |_| {
                    let mut spots = vec![origin.spot.clone().remark("the NaN is made")];
                    let mut source = if infinity == UNTRACED_INFINITY { "an infinity" } else { "numbers" };
                    if let Some(overflow) = self.causes.get(infinity) {
                        spots.push(overflow.spot.clone().remark("the result became infinite"));
                        source = "an infinity";
                    }
                    let message = format!("a NaN is made from {source}, and reaches global memory");
                    Details { message, spots, access: None }
                });
            }
            Cause::Infinity | Cause::Narrowed { .. } | Cause::Lost => {}
        }
    }
}
