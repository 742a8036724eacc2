//! Collects mistakes, one for each kind and place.

use rewarp_api::check::{Kind, Mistake, Spot};
use rewarp_api::isa::{LaneId, Launch};
use rewarp_schema::{CodeAddr, DeviceAddr, LaunchIndex, Step};
use rustc_hash::FxHashMap;

use super::Now;
use crate::{Frame, Grid, Mask, Pc, Program, each, first};

/// An instruction with the calls that led to it. In the kernel's own function, it is the instruction's index.
pub type SiteId = u32;

const FIRST_NESTED: SiteId = 1 << 24;
const MAX_STACK: usize = 24;
const MAX_NESTED_SITES: usize = 1 << 20;
const MAX_MISTAKES: usize = 1000;

pub struct Report {
    launch: LaunchIndex,
    base: CodeAddr,
    block_threads: u64,
    stacks: Vec<Vec<Pc>>,
    ids: FxHashMap<Vec<Pc>, SiteId>,
    scratch: Vec<Pc>,
    known: FxHashMap<(Kind, SiteId, SiteId), usize>,
    pub mistakes: Vec<Mistake>,
}

/// The parts of a mistake that are made only when it is new.
#[derive(Default)]
pub struct Details {
    pub message: String,
    pub spots: Vec<(Spot, String)>,
    pub address: Option<u64>,
    pub base: Option<u64>,
    pub in_lockstep: bool,
}

impl Report {
    pub fn new(launch: LaunchIndex, base: CodeAddr, shape: &Launch) -> Self {
        let (stacks, ids, scratch, known, mistakes) = Default::default();
        Report { launch, base, block_threads: shape.block.count(), stacks, ids, scratch, known, mistakes }
    }

    pub fn site<P: Program<W>, const W: usize>(
        &mut self,
        grid: &Grid<P, W>,
        lane: LaneId,
        pc: Pc,
        frame: Frame,
    ) -> SiteId {
        let Some(block) = grid.block(lane.block).filter(|_| frame.depth > 0) else { return pc };
        let frames = block.warps[lane.thread as usize / W].frames(
            grid.program.code(),
            lane.thread as usize % W,
            pc,
            frame,
        );
        self.scratch.clear();
        self.scratch
            .extend(frames.take(MAX_STACK).enumerate().map(|(index, (pc, _))| pc - u32::from(index > 0)));
        if let Some(&id) = self.ids.get(&self.scratch) {
            return id;
        }
        if self.stacks.len() == MAX_NESTED_SITES {
            return pc;
        }
        let id = FIRST_NESTED + self.stacks.len() as SiteId;
        self.stacks.push(self.scratch.clone());
        self.ids.insert(self.scratch.clone(), id);
        id
    }

    pub(super) fn here<P: Program<W>, const W: usize>(&mut self, now: &Now<'_, P, W>) -> SiteId {
        let lane = LaneId { block: now.at.block, thread: (now.at.warp * W + first(now.at.present)) as u32 };
        self.site(now.grid, lane, now.at.pc, now.at.frame)
    }

    pub fn spot(&self, site: SiteId, step: u64, thread: u64) -> Spot {
        let alone = [site];
        let stack = site.checked_sub(FIRST_NESTED).map_or(&alone[..], |index| &self.stacks[index as usize]);
        let lane =
            LaneId { block: thread / self.block_threads, thread: (thread % self.block_threads) as u32 };
        let stack = stack.iter().map(|&pc| CodeAddr(self.base.0 + 4 * u64::from(pc))).collect();
        Spot { launch: self.launch, step: Step(step), lane, stack }
    }

    /// A read that came too early is a race, and is not also reported as a read of unwritten memory.
    pub fn finish(mut self) -> Vec<Mistake> {
        let races = self
            .mistakes
            .iter()
            .filter(|it| matches!(it.kind, Kind::SharedRace | Kind::GlobalRace) && !it.in_lockstep);
        let racing: Vec<_> = races.flat_map(|it| &it.spots).map(|(spot, _)| spot.stack.clone()).collect();
        self.mistakes.retain(|it| it.kind != Kind::Uninitialized || !racing.contains(&it.spots[0].0.stack));
        self.mistakes
    }

    /// Races in lockstep may turn out to be none, and must leave room for other mistakes.
    pub fn is_half_full(&self) -> bool {
        self.mistakes.len() >= MAX_MISTAKES / 2
    }

    /// Notes that `lanes` made a mistake that these two sites tell from others.
    pub(super) fn add<P: Program<W>, const W: usize>(
        &mut self,
        now: &Now<'_, P, W>,
        lanes: Mask,
        key: (Kind, SiteId, SiteId),
        details: impl FnOnce(&Report) -> Details,
    ) {
        if !self.known.contains_key(&key) && self.mistakes.len() < MAX_MISTAKES {
            let Details { message, spots, address, base, in_lockstep } = details(self);
            let (address, base) = (address.map(DeviceAddr), base.map(DeviceAddr));
            self.known.insert(key, self.mistakes.len());
            self.mistakes.push(Mistake {
                kind: key.0,
                message,
                spots,
                address,
                base,
                in_lockstep,
                threads: Default::default(),
            });
        }
        if let Some(&index) = self.known.get(&key) {
            each(lanes)
                .map(|lane| now.thread(lane))
                .for_each(|thread| self.mistakes[index].threads.insert(thread..thread.saturating_add(1)));
        }
    }
}
