//! The schedule within one warp: chooses which of its paths runs next.
//!
//! A *path* is a set of lanes at one instruction, so a warp that has diverged has several. The path in the deepest
//! call with the lowest *rank* (see `ranking.rs`) runs first, which makes paths catch up with each other and join.
//! Paths *meet* at an instruction that needs other lanes, such as a shuffle.

use std::sync::Arc;

use crate::stacks::MAX_DEPTH;
use crate::warp::{Path, State, Warp};
use crate::{Meeting, Program, Row, Site, first};

impl<const W: usize> Path<W> {
    #[inline(always)]
    fn rank<Op>(&self, sites: &[Site<Op>]) -> u32 {
        let site = &sites[self.pc as usize];
        if self.looped { site.loop_end } else { site.rank }
    }
}

impl<const W: usize> Warp<W> {
    /// While the first path stays below this rank, [`Warp::choose`] would choose it again, alone.
    #[inline]
    pub fn lead<Op>(&self, sites: &[Site<Op>]) -> u32 {
        let others = self.paths[1..].iter().map(|path| match path.state {
            State::Barrier(_) => u32::MAX,
            State::Ready if path.frame.depth < self.paths[0].frame.depth => u32::MAX,
            State::Ready => path.rank(sites),
            State::Yielded | State::Meeting(_) => 0,
        });
        others.min().unwrap_or(u32::MAX)
    }

    /// Puts the path that runs next first. Returns false if none can run.
    #[inline]
    pub fn choose<P: Program<W>>(&mut self, program: &P) -> bool {
        match &mut self.paths[..] {
            [] => false,
            [only] if only.state == State::Ready => {
                only.looped = false;
                true
            }
            [only] if matches!(only.state, State::Barrier(_)) => false,
            _ => self.choose_among_many(program),
        }
    }

    fn choose_among_many<P: Program<W>>(&mut self, program: &P) -> bool {
        let sites = &program.code().sites;
        // Lanes leave a loop a few at a time, and would each wait in a path of their own.
        if let [.., one, other] = &mut self.paths[..]
            && (one.pc, one.frame, one.looped) == (other.pc, other.frame, other.looped)
            && [&*one, &*other].iter().all(|path| path.state == State::Ready && path.met.is_none())
        {
            one.lanes |= other.lanes;
            self.paths.pop();
        }
        loop {
            let mut best = u128::MAX;
            let mut index = usize::MAX;
            for (at, path) in self.paths.iter().enumerate().filter(|(_, path)| path.state == State::Ready) {
                // First a path that has met others, then the deepest call, the lowest rank and the lowest lane.
                // One number compares faster than a tuple.
                let priority = u64::from(path.met.is_none()) << 63
                    | u64::from(MAX_DEPTH - path.frame.depth) << 32
                    | u64::from(path.rank(sites));
                let key = u128::from(priority) << 8 | first(path.lanes) as u128;
                if key < best {
                    best = key;
                    index = at;
                }
            }
            if index == usize::MAX {
                if self.wake(program) {
                    continue;
                }
                return false;
            }
            if index != 0 {
                self.paths.swap(0, index);
            }
            self.absorb();
            let path = &self.paths[0];
            let site = &sites[path.pc as usize];
            if !site.meets || path.met.is_some() {
                return true;
            }
            let needed = self.offer(program, path).lanes & self.live;
            if needed & !path.lanes == 0 {
                return true;
            }
            self.paths[0].state = State::Meeting(needed);
            self.meet(program, false);
        }
    }

    /// Joins to the first path all others that are at the same place.
    fn absorb(&mut self) {
        self.paths[0].looped = false;
        for index in (1..self.paths.len()).rev() {
            let path = &self.paths[0];
            let other = &self.paths[index];
            let free = !matches!(other.state, State::Barrier(_)) && other.met.is_none() && path.met.is_none();
            if other.pc == path.pc && other.frame == path.frame && free {
                self.paths[0].lanes |= self.paths.swap_remove(index).lanes;
            }
        }
    }

    /// What a path brings to a meeting: the lanes that it needs, and its own operands.
    fn offer<P: Program<W>>(&self, program: &P, path: &Path<W>) -> Meeting<W> {
        let registers = &self.stacks.registers[path.frame.register_row as usize..];
        program.meeting(&program.code().sites[path.pc as usize].op, registers, path.lanes)
    }

    /// Readies the paths that wait only for each other, and returns whether there were any. With `force`, it also
    /// readies those whose partners never come.
    fn meet<P: Program<W>>(&mut self, program: &P, force: bool) -> bool {
        let waiting = self.paths.iter().filter_map(|path| match path.state {
            State::Meeting(needed) => Some((path.lanes, needed)),
            _ => None,
        });
        let mut lanes = waiting.clone().fold(0, |all, (lanes, _)| all | lanes);
        while let Some((late, _)) =
            waiting.clone().find(|&(own, needed)| !force && own & lanes != 0 && needed & !lanes != 0)
        {
            lanes &= !late;
        }
        if lanes == 0 {
            return false;
        }
        let mut meeting = Meeting { lanes, values: [Row::ZERO; 2] };
        for path in self.paths.iter().filter(|path| path.lanes & lanes != 0) {
            let offered = self.offer(program, path).values;
            meeting.values.iter_mut().zip(&offered).for_each(|(to, from)| to.assign(from, path.lanes));
        }
        let meeting = Arc::new(meeting);
        for path in self.paths.iter_mut().filter(|path| path.lanes & lanes != 0) {
            path.state = State::Ready;
            path.met = Some(meeting.clone());
        }
        true
    }

    /// With no path ready, readies those that yielded, or else those whose partners wait at a barrier.
    fn wake<P: Program<W>>(&mut self, program: &P) -> bool {
        let mut has_woken = false;
        for path in self.paths.iter_mut().filter(|path| path.state == State::Yielded) {
            path.state = State::Ready;
            has_woken = true;
        }
        has_woken || self.meet(program, true)
    }
}
