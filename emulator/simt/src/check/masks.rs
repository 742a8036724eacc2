//! Checks the mask of a warp-wide instruction, such as a shuffle or a vote, which names the lanes that take part.
//!
//! Three things are mistakes: a lane that is missing from its own mask, lanes that name each other and give different
//! masks, and a mask that names a lane which never comes.

use rewarp_api::check::{Circumstances, Kind};

use super::Checker;
use super::executed::Executed;
use super::report::{Details, Identity};
use crate::lanes::{has_lane, lanes_where};
use crate::{Mask, Program, Row, each, first};

impl<const W: usize> Checker<'_, W> {
    /// `members` has each lane's mask. `live` are the warp's lanes that have not exited.
    #[inline]
    pub(super) fn check_masks<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        members: &Row<W>,
        live: Mask,
    ) {
        let lanes = instruction.lanes;
        let mask_of = |lane: usize| Mask::from(members[lane % W]) & live;
        let is_usual =
            mask_of(first(lanes)) == lanes && lanes & !members.equal_to(members[first(lanes) % W]) == 0;
        if lanes == 0 || is_usual {
            return;
        }
        let outsiders = lanes_where(lanes, |lane| !has_lane(mask_of(lane), lane));
        if outsiders != 0 {
            let lane = first(outsiders);
            let message =
                format!("lane {lane} takes part with the mask {:#010x}, which leaves it out", members[lane]);
            return self.report_mask(instruction, outsiders, message);
        }
        let dissenter =
            |lane: usize| each(mask_of(lane) & lanes).find(|&other| mask_of(other) != mask_of(lane));
        let disputed = lanes_where(lanes, |lane| dissenter(lane).is_some());
        if let Some(lane) = each(disputed).next()
            && let Some(other) = dissenter(lane)
        {
            let message = format!(
                "the mask {:#010x} of lane {lane} names lane {other}, whose own mask is {:#010x}",
                members[lane], members[other]
            );
            return self.report_mask(instruction, disputed, message);
        }
        let came = instruction.at.present | instruction.grid.effects.met;
        let waiting = lanes_where(lanes, |lane| mask_of(lane) & !came != 0);
        if let Some(lane) = each(waiting).next() {
            let other = first(mask_of(lane) & !came);
            let message = format!(
                "the mask {:#010x} names lane {other}, which waits elsewhere and never comes",
                members[lane]
            );
            self.report_mask(instruction, waiting, message);
        }
    }

    fn report_mask<P: Program<W>>(&mut self, instruction: &Executed<'_, P, W>, lanes: Mask, message: String) {
        let site = self.report.site_of(instruction);
        let identity = Identity::of(Kind::BarrierDivergence, site);
        self.report.add(instruction, lanes, identity, Circumstances::default(), |report| Details {
            message,
            spots: vec![report.spot_of(instruction, site, first(lanes)).remark("the mask is used")],
            access: None,
        });
    }
}
