//! A warp: its stacks, the paths that its lanes have taken, and which path runs next.

use std::sync::Arc;

use crate::lanes::first;
use crate::vector::with_vector_units;
use crate::window::{LOCAL_BYTES, REGISTER_BYTES};
use crate::{Code, Frame, Function, Mask, Meeting, Passing, Pc, Program, Row, Site};

pub(crate) const BARRIERS: usize = 16;
pub(crate) const MAX_DEPTH: u32 = 8192;
/// A wave's stack grows by this much more than is asked for.
pub(crate) const SPARE_STACK_BYTES: u32 = 256;

/// Each lane has a column of each stack, so lanes in different functions do not disturb each other.
#[derive(Clone, Default)]
pub struct Stacks<const W: usize> {
    pub registers: Vec<Row<W>>,
    pub locals: Vec<Row<W>>,
}

impl<const W: usize> Stacks<W> {
    pub(crate) fn fits(frame: Frame, function: &Function) -> bool {
        frame.depth < MAX_DEPTH
            && u64::from(frame.local_byte) + u64::from(function.local_bytes) <= u64::from(LOCAL_BYTES / 2)
            && 4 * (u64::from(frame.register_row) + u64::from(function.register_rows)) <= REGISTER_BYTES
    }

    /// Makes room for a frame, which starts as zeros. If `lanes` are `alone`, no other column matters.
    pub(crate) fn open(&mut self, frame: Frame, function: &Function, lanes: Mask, alone: bool) {
        let parts = [
            (&mut self.registers, frame.register_row, function.register_rows),
            (&mut self.locals, frame.local_byte / 4, function.local_bytes / 4),
        ];
        for (stack, start, rows) in parts {
            let end = (start + rows) as usize;
            if stack.len() < end {
                stack.resize(end, Row::ZERO);
            }
            match &mut stack[start as usize..end] {
                [] => {}
                rows if alone => with_vector_units(
                    #[inline(always)]
                    || rows.fill(Row::ZERO),
                ),
                rows => with_vector_units(
                    #[inline(always)]
                    || {
                        for row in rows {
                            row.assign(&Row::ZERO, lanes)
                        }
                    },
                ),
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Ready,
    /// Its turn ran out, so the warp's other paths go first.
    Yielded,
    /// At an instruction that needs these lanes.
    Meeting(Mask),
    /// Just after a barrier instruction.
    Barrier(u8),
}

/// Lanes at one instruction, in frames at one place.
#[derive(Clone)]
pub(crate) struct Path<const W: usize> {
    pub lanes: Mask,
    pub pc: Pc,
    pub frame: Frame,
    /// Where the frame's local memory ends.
    pub local_end: u32,
    pub state: State,
    /// It has jumped back to the head of a loop, and lets the rest of this iteration catch up.
    pub looped: bool,
    /// What other paths brought to the instruction at `pc`.
    pub met: Option<Arc<Meeting<W>>>,
}

impl<const W: usize> Path<W> {
    #[inline(always)]
    fn rank<Op>(&self, sites: &[Site<Op>]) -> u32 {
        let site = &sites[self.pc as usize];
        if self.looped { site.loop_end } else { site.rank }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub returns_to: Pc,
    /// The lanes that made it, and their [`crate::Wave::frame`].
    pub lanes: Mask,
    pub frame: [u32; 2],
}

#[derive(Clone, Default)]
pub(crate) struct Warp<const W: usize> {
    pub stacks: Stacks<W>,
    /// The first one runs next, if any can.
    pub paths: Vec<Path<W>>,
    pub live: Mask,
    /// The lanes that have arrived at each barrier, until the whole warp has.
    pub arrived: [Mask; BARRIERS],
    /// The calls and returns of its last instruction, each with the call instruction.
    pub passed: Vec<(Pc, Passing)>,
    /// A wave's calls, outermost first.
    pub calls: Vec<Call>,
}

impl<const W: usize> Warp<W> {
    pub fn start(&mut self, kernel: &Function, lanes: Mask) {
        let frame = Frame::default();
        self.stacks.open(frame, kernel, lanes, true);
        self.live = lanes;
        self.arrived = [0; BARRIERS];
        let pc = kernel.code.start;
        let local_end = kernel.local_bytes;
        self.paths.clear();
        self.calls.clear();
        self.paths.push(Path { lanes, pc, frame, local_end, state: State::Ready, looped: false, met: None });
    }

    /// A lane's frames from `frame` outward, the first with `pc` and the others with their return addresses.
    pub fn frames<'a, Op>(
        &'a self,
        code: &'a Code<Op>,
        lane: usize,
        pc: Pc,
        frame: Frame,
    ) -> impl Iterator<Item = (Pc, Frame)> + use<'a, Op, W> {
        std::iter::successors(Some((pc, frame)), move |&(_, frame)| {
            let depth = frame.depth.checked_sub(1)?;
            if let Some(call) = self.calls.get(depth as usize) {
                return Some((call.returns_to, Frame { depth, ..frame }));
            }
            let pc = self.stacks.registers[frame.register_row as usize][lane];
            Some((pc, frame.below(code.function_at(pc - 1))))
        })
    }

    /// Gives a wave `bytes` of local memory, or as many as it may have. False if it has no more than before.
    pub fn grow<P: Program<W>>(&mut self, program: &P, bytes: u32) -> bool {
        let outermost = self.calls.first().map_or(self.paths[0].pc, |call| call.returns_to);
        let most =
            P::WAVE.map_or(0, |wave| (wave.stack_bytes)(program, program.code().function_index(outermost)));
        let old = self.paths[0].local_end;
        let new = bytes.min(most).min(LOCAL_BYTES / 2).next_multiple_of(4);
        if new > old {
            self.stacks.locals.truncate(old as usize / 4);
            self.stacks.locals.resize(new as usize / 4, Row::ZERO);
            self.paths[0].local_end = new;
        }
        new > old
    }

    /// The lanes of `path` that are not masked out.
    #[inline]
    pub fn active<P: Program<W>>(&self, program: &P, path: &Path<W>) -> Mask {
        let calling = self.calls.last().map_or(Mask::MAX, |call| call.lanes);
        let unmasked =
            P::WAVE.map_or(Mask::MAX, |wave| (wave.active)(program, path.pc, &self.stacks.registers));
        path.lanes & calling & unmasked
    }

    /// Gives `lanes` of the running path a path of their own, for the caller to direct.
    #[inline(always)]
    pub fn split(&mut self, lanes: Mask) -> &mut Path<W> {
        if self.paths[0].lanes == lanes { &mut self.paths[0] } else { self.part(lanes) }
    }

    fn part(&mut self, lanes: Mask) -> &mut Path<W> {
        self.paths[0].lanes &= !lanes;
        let path = Path { lanes, ..self.paths[0].clone() };
        self.paths.push_mut(path)
    }

    pub fn jump<Op>(&mut self, code: &Code<Op>, from: Pc, to: Pc, lanes: Mask) {
        let path = self.split(lanes);
        path.pc = to;
        path.looped = code.sites[to as usize].rank <= code.sites[from as usize].rank;
    }

    pub fn call<P: Program<W>>(&mut self, program: &P, from: Pc, to: Pc, lanes: Mask) {
        if let Some(wave) = P::WAVE {
            let lanes = self.active(program, &self.paths[0]);
            self.calls.push(Call {
                returns_to: from + 1,
                lanes,
                frame: (wave.frame)(program, from, &self.stacks.registers),
            });
            // A debugger may look at the new frame before the code does.
            let [_, top] = (wave.frame)(program, to, &self.stacks.registers);
            self.grow(program, top.saturating_add(SPARE_STACK_BYTES));
            self.paths[0].pc = to;
            self.paths[0].frame.depth = self.calls.len() as u32;
            return;
        }
        let code = program.code();
        let function = code.function_index(to);
        let path = self.split(lanes);
        let caller = path.frame;
        let callee = path.frame.above(code.function_at(from));
        path.pc = to;
        path.frame = callee;
        path.local_end = callee.local_byte + code.functions[function].local_bytes;
        self.stacks.open(callee, &code.functions[function], lanes, lanes == self.live);
        self.stacks.registers[callee.register_row as usize].assign(&Row([from + 1; W]), lanes);
        let passing = Passing { returning: false, function, caller, callee, lanes };
        self.passed.push((from, passing));
        program.pass(&code.sites[from as usize].op, passing, &mut self.stacks);
    }

    pub fn return_from<P: Program<W>>(&mut self, program: &P, from: Pc, lanes: Mask) {
        if let Some(Call { returns_to: to, .. }) = self.calls.pop() {
            self.paths[0].pc = to;
            self.paths[0].frame.depth = self.calls.len() as u32;
            return;
        }
        let code = program.code();
        let callee = self.paths[0].frame;
        for (to, lanes) in partition(self.stacks.registers[callee.register_row as usize], lanes) {
            let caller = callee.below(code.function_at(to - 1));
            let passing =
                Passing { returning: true, function: code.function_index(from), caller, callee, lanes };
            self.passed.push((to - 1, passing));
            program.pass(&code.sites[to as usize - 1].op, passing, &mut self.stacks);
            let path = self.split(lanes);
            path.pc = to;
            path.frame = caller;
            path.local_end = callee.local_byte;
        }
    }

    pub fn exit(&mut self, lanes: Mask) {
        self.live &= !lanes;
        if self.live == 0 {
            return self.paths.clear();
        }
        self.paths[0].lanes &= !lanes;
        self.paths.retain(|path| path.lanes != 0);
        // Those who waited for these lanes may have nobody left to wait for.
        for path in self.paths.iter_mut().filter(|path| matches!(path.state, State::Meeting(_))) {
            path.state = State::Ready;
        }
    }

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

    fn offer<P: Program<W>>(&self, program: &P, path: &Path<W>) -> Meeting<W> {
        let registers = &self.stacks.registers[path.frame.register_row as usize..];
        program.meeting(&program.code().sites[path.pc as usize].op, registers, path.lanes)
    }

    /// Lets paths go on that wait only for each other. With `force`, also those that wait in vain.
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

/// Splits `lanes` by their word in `row`.
pub(crate) fn partition<const W: usize>(row: Row<W>, mut lanes: Mask) -> impl Iterator<Item = (u32, Mask)> {
    std::iter::from_fn(move || {
        let value = *row.get(first(lanes))?;
        let same = row.equal_to(value) & lanes;
        lanes &= !same;
        Some((value, same))
    })
}
