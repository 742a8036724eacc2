//! Reports a launch that does not end, by saying where its threads are.
//!
//! Threads at the same instruction form one group, so the report reads like "31 threads wait at this barrier".

use rewarp_api::check::{Circumstances, Kind, Mistake, Ranges};
use rewarp_api::isa::LaneId;

use super::cells::SiteId;
use super::report::Report;
use crate::warp::State;
use crate::{Grid, Program, each, first};

const MAX_GROUPS: usize = 8;

/// Threads that are at the same place.
struct Group {
    site: SiteId,
    first_thread: u64,
    count: u64,
    at_barrier: bool,
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Says where the threads are, those that run before those that wait.
    pub(super) fn report_hang(&self, report: &mut Report, message: &str) {
        let mut groups = Vec::<Group>::new();
        let mut threads = Ranges::default();
        let (earlier, from_current) = self.blocks.split_at(self.current);
        for block in from_current.iter().chain(earlier) {
            for (number, warp) in block.warps.iter().enumerate() {
                let in_block = |lane: usize| (number * self.width() + lane) as u32;
                for path in &warp.paths {
                    let members = each(path.lanes).map(|lane| self.thread_index(block.index, in_block(lane)));
                    threads.extend(members.map(|thread| thread..thread.saturating_add(1)));

                    // A path that waits is already past the barrier's instruction.
                    let at_barrier = matches!(path.state, State::Barrier(_));
                    let lane = LaneId { block: block.index, thread: in_block(first(path.lanes)) };
                    let site = report.site(self, lane, path.pc - u32::from(at_barrier), path.frame);
                    let count = u64::from(path.lanes.count_ones());
                    if let Some(group) = groups.iter_mut().find(|group| group.site == site) {
                        group.count += count;
                    } else if groups.len() < MAX_GROUPS {
                        let first_thread = self.thread_index(lane.block, lane.thread);
                        groups.push(Group { site, first_thread, count, at_barrier });
                    }
                }
            }
        }
        groups.sort_by_key(|group| group.at_barrier);
        let remark = |group: &Group| {
            let doing = if group.at_barrier { "wait at this barrier" } else { "run here" };
            report
                .spot(group.site, self.step, group.first_thread)
                .remark(format!("{} threads {doing}", group.count))
        };
        let spots = groups.iter().map(remark).collect();
        report.mistakes.push(Mistake {
            kind: Kind::Hang,
            message: message.into(),
            spots,
            access: None,
            circumstances: Circumstances::default(),
            threads,
        });
    }
}
