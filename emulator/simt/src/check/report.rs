//! Collects the mistakes of one checked launch, one for each kind and place.
//!
//! A place is a *site*: an instruction together with the calls that led to it, numbered so that it fits in a word. A
//! mistake's text is made only the first time. Later hits just add their threads.

use rewarp_api::check::{self, Circumstances, Effect, Kind, Mistake, Ranges, Remark, Spot};
use rewarp_api::disguise::instruction_address;
use rewarp_api::isa::{LaneId, Launch};
use rewarp_schema::{CodeAddr, DeviceAddr, LaunchIndex, Step};
use rustc_hash::FxHashMap;

use super::cells::{SiteId, Stamp};
use super::executed::Executed;
use crate::{Access, Frame, Grid, Mask, Pc, Program, each, first};

/// The ids from here on are those of instructions in called functions.
const FIRST_NESTED: SiteId = 1 << 24;
const MAX_NESTED_SITES: usize = 1 << 20;
const MAX_STACK: usize = 24;
const MAX_MISTAKES_OF_A_KIND: usize = 1000;

/// What makes two mistakes the same, whichever threads make them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    kind: Kind,
    sites: [SiteId; 2],
}

impl Identity {
    pub fn of(kind: Kind, site: SiteId) -> Self {
        Identity { kind, sites: [site; 2] }
    }

    pub fn of_pair(kind: Kind, one: SiteId, other: SiteId) -> Self {
        Identity { kind, sites: [one.min(other), one.max(other)] }
    }
}

/// What mistakes are merged by. The checker may later drop a mistake for its effect or for what its source says, so
/// mistakes that differ in those are kept apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    identity: Identity,
    effect: Option<Effect>,
    needs_source: bool,
}

/// The parts of a mistake that are made only when they will be kept.
pub struct Details {
    pub message: String,
    pub spots: Vec<Remark>,
    pub access: Option<check::Access>,
}

/// One lane's part of a warp's access.
pub fn one_access<const W: usize>(access: &Access<W>, lane: usize, base: Option<u64>) -> check::Access {
    check::Access {
        kind: access.kind,
        address: DeviceAddr(access.addresses.get(lane)),
        size: access.size,
        base: base.map(DeviceAddr),
    }
}

pub struct Report {
    launch: LaunchIndex,
    base: CodeAddr,
    block_threads: u64,
    /// The stack of each nested site, innermost first, and the way back to its id.
    stacks: Vec<Vec<Pc>>,
    ids: FxHashMap<Vec<Pc>, SiteId>,
    scratch: Vec<Pc>,
    indices: FxHashMap<Key, usize>,
    /// How many mistakes there are of each kind. Those that need the source may turn out to be none, and count apart.
    counts: FxHashMap<(Kind, bool), usize>,
    pub mistakes: Vec<Mistake>,
    /// The lanes whose mistakes at the present instruction only follow from a fault.
    pub muted: Mask,
    /// Whether memory may be unwritten only because of a fault.
    pub hides_unwritten: bool,
}

impl Report {
    pub fn new(launch: LaunchIndex, base: CodeAddr, shape: &Launch) -> Self {
        Report {
            launch,
            base,
            block_threads: shape.block.count(),
            stacks: Vec::new(),
            ids: FxHashMap::default(),
            scratch: Vec::new(),
            indices: FxHashMap::default(),
            counts: FxHashMap::default(),
            mistakes: Vec::new(),
            muted: 0,
            hides_unwritten: false,
        }
    }

    /// The id of instruction `pc` with the calls that have led `lane` to it.
    pub fn site<P: Program<W>, const W: usize>(
        &mut self,
        grid: &Grid<P, W>,
        lane: LaneId,
        pc: Pc,
        frame: Frame,
    ) -> SiteId {
        if frame.depth == 0 {
            return pc;
        }
        let Some(block) = grid.block(lane.block) else { return pc };
        let thread = lane.thread as usize;
        let callers = block.warps[thread / grid.width()]
            .frames(grid.program.code(), thread % grid.width(), pc, frame)
            .skip(1);
        self.scratch.clear();
        self.scratch.push(pc);
        self.scratch.extend(callers.take(MAX_STACK - 1).map(|(returns_to, _)| returns_to - 1));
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

    pub fn site_of<P: Program<W>, const W: usize>(&mut self, instruction: &Executed<'_, P, W>) -> SiteId {
        let at = instruction.at;
        let lane = LaneId { block: at.block, thread: instruction.thread_in_block(first(at.present)) };
        self.site(instruction.grid, lane, at.pc, at.frame)
    }

    /// A site's own instruction.
    #[inline]
    pub fn pc_of(&self, site: SiteId) -> Pc {
        site.checked_sub(FIRST_NESTED).map_or(site, |index| self.stacks[index as usize][0])
    }

    /// The place and time of one thread's instruction, for a report. `thread` is an index in the grid.
    pub fn spot(&self, site: SiteId, step: u64, thread: u64) -> Spot {
        let stack = match site.checked_sub(FIRST_NESTED) {
            Some(index) => &self.stacks[index as usize][..],
            None => &[site],
        };
        Spot {
            launch: self.launch,
            step: Step(step),
            lane: LaneId { block: thread / self.block_threads, thread: (thread % self.block_threads) as u32 },
            stack: stack.iter().map(|&pc| instruction_address(self.base, pc)).collect(),
        }
    }

    pub fn spot_at(&self, stamp: Stamp) -> Spot {
        self.spot(stamp.site, stamp.step(), stamp.thread.into())
    }

    pub fn spot_of<P: Program<W>, const W: usize>(
        &self,
        instruction: &Executed<'_, P, W>,
        site: SiteId,
        lane: usize,
    ) -> Spot {
        self.spot(site, instruction.at.step, instruction.thread(lane))
    }

    /// Notes that `lanes` made a mistake. `describe` is called the first time, and again for a race between threads
    /// that are further apart.
    pub fn add<P: Program<W>, const W: usize>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        lanes: Mask,
        identity: Identity,
        circumstances: Circumstances,
        describe: impl FnOnce(&Report) -> Details,
    ) {
        let lanes = lanes & !self.muted;
        if lanes == 0 || self.hides_unwritten && identity.kind == Kind::Uninitialized {
            return;
        }
        let key = Key {
            identity,
            effect: circumstances.effect,
            needs_source: circumstances.doubt.is_some() || circumstances.proviso.is_some(),
        };
        let mistake = |report: &Report, threads| {
            let Details { message, spots, access } = describe(report);
            Mistake {
                kind: identity.kind,
                message,
                spots,
                access,
                circumstances: circumstances.clone(),
                threads,
            }
        };
        let index = match self.indices.get(&key).copied() {
            Some(index) => {
                if circumstances.distance > self.mistakes[index].circumstances.distance {
                    let threads = std::mem::take(&mut self.mistakes[index].threads);
                    self.mistakes[index] = mistake(self, threads);
                }
                index
            }
            None if self.make_room(key) => {
                self.indices.insert(key, self.mistakes.len());
                self.mistakes.push(mistake(self, Ranges::default()));
                self.mistakes.len() - 1
            }
            None => return,
        };
        for lane in each(lanes) {
            let thread = instruction.thread(lane);
            self.mistakes[index].threads.insert(thread..thread.saturating_add(1));
        }
    }

    /// Counts a new mistake. False if there are too many like it.
    fn make_room(&mut self, key: Key) -> bool {
        let count = self.counts.entry((key.identity.kind, key.needs_source)).or_default();
        *count += 1;
        if *count == MAX_MISTAKES_OF_A_KIND + 1 {
            let kind = key.identity.kind.name();
            tracing::warn!(launch = self.launch.0, kind, "further mistakes of this kind are not kept");
        }
        *count <= MAX_MISTAKES_OF_A_KIND
    }

    /// Returns the mistakes. A read that came too early is a race, and is not also reported as one of unwritten memory.
    pub fn finish(mut self) -> Vec<Mistake> {
        let mut racing = Vec::new();
        for mistake in &self.mistakes {
            if matches!(mistake.kind, Kind::SharedRace | Kind::GlobalRace)
                && mistake.circumstances.doubt.is_none()
            {
                racing.extend(mistake.spots.iter().map(|it| it.spot.stack.clone()));
            }
        }
        self.mistakes
            .retain(|it| it.kind != Kind::Uninitialized || !racing.contains(&it.spots[0].spot.stack));
        self.mistakes
    }
}
