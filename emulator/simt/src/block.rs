//! A block: its warps, its shared memory and its barriers.
//!
//! One warp runs at a time. This file passes the turn from warp to warp, counts arrivals at each barrier, and opens
//! it when all have come.

use rewarp_api::isa::{LaneId, Launch};

use crate::transfer::Transfers;
use crate::warp::{BARRIERS, State, Warp};
use crate::{Function, Mask, Program, Row, Votes, each};

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// One bit for each warp that has arrived.
    arrived: u64,
    /// How many warps must arrive, or 0 for all that are live.
    expected: u8,
    votes: Votes,
}

#[derive(Clone, Default)]
pub(crate) struct Block<const W: usize> {
    pub index: u64,
    pub warps: Vec<Warp<W>>,
    /// The warp whose turn it is.
    pub current: usize,
    pub shared: Vec<u8>,
    /// One bit for each warp that has a live lane.
    pub live: u64,
    barriers: [Barrier; BARRIERS],
    /// One bit for each barrier that a thread has reached.
    reached: u64,
    /// The barriers that have opened, until an observer takes them.
    pub opened: Vec<Opening>,
    /// One of its warps has been found spinning in a loop that has no backward jump.
    pub yields_at_any_jump: bool,
    /// None of its warps can run until the cluster's barrier opens.
    pub is_stalled: bool,
    /// The step at which the cluster's barrier last opened.
    pub cluster_opened: u64,
    pub transfers: Transfers,
}

/// A barrier that has opened.
#[derive(Clone, Copy)]
pub(crate) struct Opening {
    pub barrier: u8,
    /// One bit for each warp that it held.
    pub warps: u64,
}

impl<const W: usize> Block<W> {
    /// Begins block `index`, reusing the storage of the block that this was before. With `is_blank`, each warp gets its
    /// first registers only when it first runs.
    pub fn start(
        &mut self,
        index: u64,
        kernel: &Function,
        threads: usize,
        width: usize,
        shared_bytes: usize,
        is_blank: bool,
    ) {
        self.warps.resize_with(threads.div_ceil(width), Warp::default);
        for (number, warp) in self.warps.iter_mut().enumerate() {
            let lanes = (threads - number * width).min(width);
            warp.start(kernel, Row::<W>::ALL >> (W - lanes), is_blank);
        }
        self.shared.clear();
        self.shared.resize(shared_bytes, 0);
        self.index = index;
        self.current = 0;
        self.yields_at_any_jump = false;
        self.is_stalled = false;
        self.cluster_opened = 0;
        self.transfers.clear();
        for id in each(std::mem::take(&mut self.reached)) {
            self.barriers[id] = Barrier::default();
        }
        self.live = u64::MAX >> (64 - self.warps.len());
    }

    /// Gives the waves of a block that has just started their first registers.
    pub fn dispatch<P: Program<W>>(&mut self, program: &P, kernel: usize, launch: &Launch) {
        let Some(wave) = P::WAVE else { return };
        for (number, warp) in self.warps.iter_mut().enumerate().filter(|(_, warp)| !warp.is_blank) {
            let first = LaneId { block: self.index, thread: (number * program.width()) as u32 };
            (wave.start)(program, kernel, launch, first, &mut warp.stacks.registers);
        }
    }

    /// Notes that `lanes` of the current warp have reached barrier `id`, and that `yes` of them vote yes.
    #[inline(always)]
    pub fn arrive<P: Program<W>>(&mut self, program: &P, id: usize, warps: u8, lanes: Mask, yes: Mask) {
        let barrier = &mut self.barriers[id];
        self.reached |= 1 << id;
        barrier.expected = warps;
        barrier.votes.yes += yes.count_ones();
        barrier.votes.all += lanes.count_ones();
        self.warps[self.current].arrived[id] |= lanes;
        self.count(program, id);
    }

    /// Ends `lanes` of the current warp. No barrier waits for them any more.
    pub fn exit<P: Program<W>>(&mut self, program: &P, lanes: Mask) {
        let warp = &mut self.warps[self.current];
        warp.exit(lanes);
        if warp.live == 0 {
            self.live &= !(1 << self.current);
        }
        each(self.reached).for_each(|id| self.count(program, id));
    }

    /// Counts the current warp at barrier `id` once all its live lanes are there, and opens that once all warps are.
    #[inline(always)]
    fn count<P: Program<W>>(&mut self, program: &P, id: usize) {
        let warp = &mut self.warps[self.current];
        let barrier = &mut self.barriers[id];
        if warp.arrived[id] != 0 && warp.live & !warp.arrived[id] == 0 {
            warp.arrived[id] = 0;
            barrier.arrived |= 1 << self.current;
        }
        let enough = barrier.expected != 0 && barrier.arrived.count_ones() >= u32::from(barrier.expected);
        if enough || self.live & !barrier.arrived == 0 {
            self.open(program, id);
        }
    }

    fn open<P: Program<W>>(&mut self, program: &P, id: usize) {
        let Barrier { arrived, votes, .. } = std::mem::take(&mut self.barriers[id]);
        self.reached &= !(1 << id);
        self.opened.push(Opening { barrier: id as u8, warps: arrived });
        for number in each(arrived) {
            let warp = &mut self.warps[number];
            for path in warp.paths.iter_mut().filter(|path| path.state == State::Barrier(id as u8)) {
                path.state = State::Ready;
                let registers = &mut warp.stacks.registers[path.frame.register_row as usize..];
                program.release(&program.code().sites[path.pc as usize - 1].op, votes, registers, path.lanes);
            }
        }
    }

    /// Ends the turn of those of `lanes` that have just jumped, if that took them round a loop. Returns whether any did.
    #[inline(always)]
    pub fn yield_paths(&mut self, lanes: Mask) -> bool {
        let mut yielded = false;
        for path in &mut self.warps[self.current].paths {
            if path.lanes & lanes != 0 && (path.looped || self.yields_at_any_jump) {
                path.state = State::Yielded;
                yielded = true;
            }
        }
        yielded
    }

    /// The usual case of [`Block::next_warp`]: the whole warp waits at a barrier, and the one after it is ready.
    #[inline(always)]
    pub fn pass_turn_at_barrier(&mut self) -> bool {
        let Some([own, next]) = self.warps.get_mut(self.current..self.current + 2) else { return false };
        let ([waiting], [ready]) = (&own.paths[..], &mut next.paths[..]) else { return false };
        if !matches!(waiting.state, State::Barrier(_)) || !matches!(ready.state, State::Ready) {
            return false;
        }
        ready.looped = false;
        self.current += 1;
        true
    }

    /// Gives the turn to the next warp that can run, and lastly to the current one. False if none can.
    #[inline]
    pub fn next_warp<P: Program<W>>(&mut self, program: &P) -> bool {
        let later = self.live & (!1 << self.current);
        for number in each(later).chain(each(self.live & !later)) {
            if self.warps[number].choose(program) {
                self.current = number;
                return true;
            }
        }
        false
    }
}
