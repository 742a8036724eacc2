//! Finds threads of one block that wait at different barriers.
//!
//! All threads of a block must reach an aligned barrier at the same instruction, so each arrival is compared with the
//! block's first. A *wave* (a warp whose code masks lanes itself) arrives as a whole. There the mistake shows as
//! lanes that were masked out at one barrier and are active at the next.

use rewarp_api::check::{Circumstances, Kind};

use super::cells::SiteId;
use super::executed::Executed;
use super::report::{Details, Identity};
use super::shadow::BlockShadow;
use super::{Checker, Role};
use crate::{Mask, Program, first};

/// A thread's arrival at a barrier.
#[derive(Clone, Copy)]
pub struct Arrival {
    site: SiteId,
    step: u64,
    thread: u64,
}

/// A wave's lanes that were masked out when it came to a barrier.
#[derive(Clone, Copy)]
pub struct Absence {
    lanes: Mask,
    /// The arrival of the wave's other lanes.
    of_others: Arrival,
}

impl<const W: usize> Checker<'_, W> {
    #[inline(always)]
    pub(super) fn check_barrier<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
    ) {
        if instruction.meaning.role == Role::AlignedBarrier && instruction.lanes != 0 {
            self.check_arrival(instruction, shadow);
        }
    }

    fn check_arrival<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
    ) {
        let at = instruction.at;
        let mut lanes = instruction.lanes;
        if let Some(wave) = P::WAVE {
            lanes &= (wave.active)(&instruction.grid.program, at.pc, instruction.registers);
        }
        let site = self.report.site_of(instruction);
        let arrival = Arrival { site, step: at.step, thread: instruction.thread(first(lanes) % W) };
        let earliest = *shadow.barrier.get_or_insert(arrival);
        if lanes == 0 {
            return;
        }
        // A lane that has returned is masked out too, but it never comes to another barrier.
        if P::WAVE.is_some()
            && let Some(last) =
                shadow.warps[at.warp].absence.replace(Absence { lanes: !lanes, of_others: arrival })
            && last.lanes & lanes != 0
        {
            self.report_divergence(instruction, last.lanes & lanes, site, last.of_others);
        } else if earliest.site != site {
            self.report_divergence(instruction, lanes, site, earliest);
        }
    }

    fn report_divergence<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        lanes: Mask,
        site: SiteId,
        other: Arrival,
    ) {
        let identity = Identity::of_pair(Kind::BarrierDivergence, site, other.site);
        self.report.add(instruction, lanes, identity, Circumstances::default(), |report| Details {
            message: "threads of one block wait at different barriers, which all of them must reach together"
                .into(),
            spots: vec![
                report.spot(other.site, other.step, other.thread).remark("some threads wait here"),
                report.spot_of(instruction, site, first(lanes)).remark("others went past it, and wait here"),
            ],
            access: None,
        });
    }
}
