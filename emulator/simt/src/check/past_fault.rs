//! Lets a checked launch go on past a fault, so that the fault does not hide the other mistakes.
//!
//! A lane leaves out an access that faults, and what it would have loaded is *lost*. Nothing that follows from a lost
//! value is reported. Any other fault ends its block.

use rewarp_api::isa::{Fault, FaultKind};

use super::executed::Executed;
use super::shadow::WarpShadow;
use super::taint::Cause;
use super::{Checker, Input, Role};
use crate::lanes::lanes_where;
use crate::{Grid, Mask, Program, Row, first};

const MAX_FAULTS: u32 = 1 << 16;
/// A block may wait for one that a fault has ended, or loop on a lost value. So each has this many steps.
const BLOCK_STEPS: u64 = 1 << 22;

/// The faults so far.
pub struct Faults {
    pub first: Fault,
    count: u32,
    first_step: u64,
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Arranges to go on after `fault`. `lanes` are those whose access failed, or 0 if the fault was not of an access.
    /// Returns false if the launch ends here.
    pub(super) fn pass_fault(&mut self, checker: &mut Checker<'_, W>, fault: Fault, lanes: Mask) -> bool {
        let kind = fault.kind;
        let faults = checker.faults.get_or_insert(Faults { first: fault, count: 0, first_step: self.step });
        faults.count += 1;
        if !checker.passes_faults || matches!(kind, FaultKind::Deadlock | FaultKind::Unsupported) {
            return false;
        }
        if faults.count == MAX_FAULTS || lanes == 0 && self.clusters.are_joined() {
            tracing::info!(
                kernel = self.launch.kernel,
                "the rest of the launch, past its faults, is not checked"
            );
            return false;
        }
        // Any fault but an illegal address skips writes to valid memory, which would then look unwritten.
        checker.report.hides_unwritten |= kind != FaultKind::IllegalAddress;
        if lanes == 0 {
            self.effects.skipped = 0;
            self.abandon_block();
        } else if lanes & !self.effects.skipped == 0 {
            // The access is the whole warp's.
            self.effects.skipped = Mask::MAX;
        } else {
            self.effects.skipped |= lanes;
        }
        true
    }

    /// The step at which the run past `faults` is given up.
    pub(super) fn deadline(&self, faults: &Faults) -> u64 {
        self.fresh_at.max(faults.first_step).saturating_add(BLOCK_STEPS)
    }
}

impl<const W: usize> Checker<'_, W> {
    /// Silences the lanes in which the instruction uses a lost value, or that have taken a branch by one.
    #[cold]
    pub(super) fn mute_lost<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        warp: &mut WarpShadow<W>,
    ) {
        let meaning = instruction.meaning;
        let lost_in = |input: Input| {
            let tags = warp.tags_of(instruction.at.frame, Some(&input));
            lanes_where(tags.nonzero(), |lane| matches!(self.causes.cause(tags[lane]), Some(Cause::Lost)))
        };
        let lost_row = |row: Option<u32>| row.map_or(0, |row| lost_in(Input::Register(row, 1)));
        let in_inputs = meaning.inputs.iter().fold(0, |lanes, &input| lanes | lost_in(input));
        let in_address = lost_row(meaning.address);
        let mut astray = lost_row(meaning.guard);
        if meaning.role == Role::Branch {
            astray |= in_inputs;
        }
        warp.astray |= astray & instruction.at.present;
        self.report.muted = warp.astray | in_inputs | in_address;
    }

    /// Tags as lost the results of `lanes`, which have skipped the instruction.
    pub(super) fn lose_results<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        warp: &mut WarpShadow<W>,
        lanes: Mask,
    ) {
        let tag = self.new_tag(instruction, first(instruction.at.present), Cause::Lost);
        for &result in &instruction.meaning.results {
            warp.set_tags(instruction.at.frame, result, &Row([tag; W]), lanes & Row::<W>::ALL);
        }
    }
}
