//! Describes a launch that does not end.

use rewarp_api::check::{Kind, Mistake, Ranges};
use rewarp_api::isa::LaneId;

use super::report::{Report, SiteId};
use crate::warp::State;
use crate::{Grid, Program, each, first};

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Says where the threads are, those at the same place together.
    pub(super) fn report_hang(&self, report: &mut Report, message: &str) {
        const MOST_PLACES: usize = 8;
        let mut places = Vec::<(SiteId, u64, bool, u64)>::new();
        let mut threads = Ranges::default();
        for block in self.blocks.iter().cycle().skip(self.current).take(self.blocks.len()) {
            for (number, path) in block
                .warps
                .iter()
                .enumerate()
                .flat_map(|(number, warp)| warp.paths.iter().map(move |path| (number, path)))
            {
                let waits = matches!(path.state, State::Barrier(_));
                let thread = |lane| {
                    block
                        .index
                        .wrapping_mul(self.launch.block.count())
                        .wrapping_add((number * W + lane) as u64)
                };
                let lane = LaneId { block: block.index, thread: (number * W + first(path.lanes)) as u32 };
                let site = report.site(self, lane, path.pc - u32::from(waits), path.frame);
                each(path.lanes)
                    .for_each(|lane| threads.insert(thread(lane)..thread(lane).saturating_add(1)));
                match places.iter().position(|place| place.0 == site) {
                    Some(index) => places[index].3 += u64::from(path.lanes.count_ones()),
                    None if places.len() < MOST_PLACES => {
                        places.push((site, thread(first(path.lanes)), waits, path.lanes.count_ones().into()))
                    }
                    None => {}
                }
            }
        }
        places.sort_by_key(|place| place.2);
        let spots = places.into_iter().map(|(site, thread, waits, count)| {
            (
                report.spot(site, self.step, thread),
                format!("{count} threads {}", if waits { "wait at this barrier" } else { "run here" }),
            )
        });
        let (spots, message) = (spots.collect(), message.into());
        report.mistakes.push(Mistake {
            kind: Kind::Hang,
            message,
            spots,
            address: None,
            base: None,
            in_lockstep: false,
            threads,
        });
    }
}
