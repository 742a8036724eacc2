//! A warp, and the paths that its lanes have taken.
//!
//! A *path* is a set of lanes at one instruction and in one frame. A warp starts with one, and a branch that its
//! lanes take differently splits it. This file applies jumps, calls, returns and exits to paths, and `choice.rs`
//! picks the one that runs.

use std::sync::Arc;

use crate::lanes::first;
use crate::window::LOCAL_BYTES;
use crate::{Code, Frame, Function, Mask, Meeting, Passing, Pc, Program, Row, Stacks};

/// The barriers that programs name come first, then one for each four warps, then the cluster's.
pub(crate) const NAMED_BARRIERS: usize = 16;
pub(crate) const GROUP_WARPS: usize = 4;
pub(crate) const CLUSTER_BARRIER: usize = NAMED_BARRIERS + 8;
pub(crate) const BARRIERS: usize = CLUSTER_BARRIER + 1;
/// A wave's stack grows by this much more than is asked for.
pub(crate) const SPARE_STACK_BYTES: u32 = 256;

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
    /// It has jumped back to the head of a loop, and now waits for the other paths to finish this round.
    pub looped: bool,
    /// What other paths brought to the instruction at `pc`.
    pub met: Option<Arc<Meeting<W>>>,
}

/// A call that a wave has made and not yet returned from.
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
    /// The step at which the last of the cluster's barriers that it has waited for opened.
    pub cluster_passed: u64,
    /// It has not run yet, and its registers still hold what some other warp left there.
    pub is_blank: bool,
}

impl<const W: usize> Warp<W> {
    pub fn start(&mut self, kernel: &Function, lanes: Mask, is_blank: bool) {
        let frame = Frame::default();
        if is_blank {
            self.stacks.open_blank(kernel);
        } else {
            self.stacks.open(frame, kernel, lanes, true);
        }
        self.is_blank = is_blank;
        self.live = lanes;
        self.arrived = [0; BARRIERS];
        self.cluster_passed = 0;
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
