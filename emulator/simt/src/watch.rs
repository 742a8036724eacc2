//! Finds the instruction that triggers a watch.

use rewarp_api::PAGE_SIZE;
use rewarp_api::isa::{Execution, Goal, Issue, LaneId, Stop, Watch};
use rewarp_schema::Step;

use crate::stretch::Filter;
use crate::{AccessKind, Grid, Program, each, window};

/// A shorter leap would not pay for its copy of the launch.
const LEAST_LEAP: u64 = 1 << 10;
const MOST_LEAP: u64 = 1 << 24;
/// The most steps to take singly before the next try.
const MOST_PAUSE: u64 = 1 << 18;

/// When a watched launch next tries to run at full speed, and for how many steps.
#[derive(Clone, Copy, Default)]
pub(crate) struct Leap {
    from: u64,
    steps: u64,
    /// It grows while the watched pages are busy, since each try may copy a large block.
    pause: u64,
}

fn is_global(watch: &Watch) -> bool {
    !(window::SHARED..window::END).contains(&watch.range.start.0)
}

pub(crate) fn is_reached_from(watch: &Watch, block: u64) -> bool {
    watch.block == block || is_global(watch)
}

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Runs a copy without the watches, and keeps it if it has written none of their pages.
    ///
    /// `None` if it is no time to try. Otherwise [`Stop::Reached`] means only that the launch can go on.
    pub(crate) fn leap(&mut self, goal: &Goal<'_>) -> Option<Stop> {
        let leaves_marks = |watch: &Watch| is_global(watch) && !watch.reads;
        if self.step < self.leap.from || goal.lane.is_some() || !goal.watches.iter().all(leaves_marks) {
            return None;
        }
        let (mut ahead, end) = (self.clone(), Step(self.step + self.leap.steps.max(LEAST_LEAP)));
        let until = Some(goal.until.map_or(end, |step| step.min(end)));
        let stop = ahead.run(&Goal { until, watches: &[], ..*goal });
        let is_clear = ahead.global.changed_pages(&self.global).iter().all(|page| {
            goal.watches
                .iter()
                .all(|it| it.range.end <= *page || page.0 + PAGE_SIZE as u64 <= it.range.start.0)
        });
        let made = ahead.step - self.step;
        if is_clear {
            *self = ahead;
        }
        let steps = if is_clear { (2 * made).min(MOST_LEAP) } else { made / 8 };
        let pause = self.leap.pause.saturating_sub(if is_clear { made } else { 0 });
        self.leap = if steps < LEAST_LEAP {
            let pause = (2 * pause).clamp(LEAST_LEAP, MOST_PAUSE);
            Leap { from: self.step + pause, steps, pause }
        } else {
            Leap { from: 0, steps, pause }
        };
        Some(if is_clear { stop } else { Stop::Reached })
    }

    /// Executes one instruction, and finds the first watch that it triggers.
    pub(crate) fn watched_step(&mut self, issue: Issue, watches: &[Watch], filter: &Filter) -> Option<Stop> {
        let here = |watch: &Watch| is_reached_from(watch, issue.warp.block);
        let registers: Vec<_> = (0..watches.len())
            .filter(|&index| here(&watches[index]) && watches[index].writes)
            .filter_map(|index| Some((index, self.watched_register(&watches[index])?)))
            .collect();
        self.effects.observe();
        if let Err(fault) = self.advance(1, filter) {
            return Some(Stop::Fault(fault));
        }
        let lane = |index: usize| LaneId { thread: issue.warp.thread + index as u32, ..issue.warp };
        for (index, watch) in watches.iter().enumerate().filter(|(_, watch)| here(watch)) {
            for access in self.effects.accesses.iter().flatten() {
                let wanted = watch.reads && access.kind != AccessKind::Write
                    || watch.writes && access.kind != AccessKind::Read;
                let overlaps = |&index: &usize| {
                    let start = access.addresses.get(index);
                    start < watch.range.end.0 && watch.range.start.0 < start + u64::from(access.size)
                };
                if wanted && let Some(hit) = each(access.lanes).find(overlaps) {
                    return Some(Stop::Watch { watch: index, lane: lane(hit) });
                }
            }
        }
        let changed = |(index, before): &(usize, (LaneId, Vec<u8>))| {
            self.watched_register(&watches[*index]).is_some_and(|after| after != *before)
        };
        registers.into_iter().find(changed).map(|(watch, (lane, _))| Stop::Watch { watch, lane })
    }

    /// The owner and the contents of a watched variable that lives in a register.
    fn watched_register(&self, watch: &Watch) -> Option<(LaneId, Vec<u8>)> {
        let offset = watch.range.start.0.checked_sub(window::REGISTERS).filter(|&offset| offset < 1 << 32)?;
        let mut bytes = vec![0; watch.range.end.0.saturating_sub(watch.range.start.0).min(64) as usize];
        let lane = LaneId { block: watch.block, thread: (offset / window::REGISTER_BYTES) as u32 };
        (self.read(watch.block, watch.range.start, &mut bytes) == bytes.len()).then_some((lane, bytes))
    }
}
