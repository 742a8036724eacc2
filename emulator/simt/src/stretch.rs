//! The interpreter's loop: runs one path for as long as the schedule has nothing to decide.
//!
//! Such a run is a *stretch*. It ends at a breakpoint, at a step limit, when lanes diverge, or when another path
//! should go first. Hot regions are executed here as compiled code, if `fuse/` has made any.

use std::ops::Range;

use rewarp_api::isa::LaneId;

use crate::fuse::{Looping, Mode, NotRun, Region, Variant, Workspace};
use crate::liveness::Liveness;
use crate::{Context, Flow, Mask, Pc, Program, Row, Site};

/// Program counters to stop at. It has one bit for each pc modulo 4,096, so it may hold more than were added.
pub(crate) struct Filter(Option<[u64; 64]>);

impl Filter {
    pub const NONE: Filter = Filter(None);

    pub fn new(pcs: impl Iterator<Item = Pc>) -> Self {
        let mut bits = None;
        for pc in pcs {
            bits.get_or_insert([0; 64])[pc as usize / 64 % 64] |= 1 << (pc % 64);
        }
        Filter(bits)
    }

    #[inline(always)]
    fn may_have(&self, pc: Pc) -> bool {
        self.0.as_ref().is_some_and(|bits| bits[pc as usize / 64 % 64] >> (pc % 64) & 1 != 0)
    }

    /// Whether it may have one of these instructions, other than the very first.
    #[inline(always)]
    fn may_interrupt(&self, pcs: &[Range<Pc>]) -> bool {
        self.0.is_some() && pcs.iter().cloned().flatten().skip(1).any(|pc| self.may_have(pc))
    }
}

const WARP_TURN: u64 = 1 << 14;
/// How much of a warp's turn is used up by one poll of memory that other threads may change.
const POLL_COST: u64 = 1 << 10;

/// What ends a stretch, besides an instruction that needs the schedule.
pub(crate) struct Stretch<'a> {
    /// The step to stop at, which is a later one.
    pub end: u64,
    pub filter: &'a Filter,
    /// If the warp has other paths, see [`crate::warp::Warp::lead`].
    pub lead: Option<u32>,
    /// The step at which the warp's turn began.
    pub turn_start: u64,
    pub mode: Mode,
    /// The kernel's, if the mode is lossy.
    pub liveness: Option<&'a Liveness>,
}

impl Stretch<'_> {
    #[inline(always)]
    pub fn turn_is_over<const W: usize>(&self, context: &Context<'_, W>) -> bool {
        context.step.0 >= self.turn_end(context)
    }

    /// The step at which the turn is over, unless there are more polls.
    #[inline(always)]
    fn turn_end<const W: usize>(&self, context: &Context<'_, W>) -> u64 {
        self.turn_start + WARP_TURN.saturating_sub(POLL_COST * u64::from(context.effects.polls))
    }

    /// Runs the stretch. It leaves `pc` at the last instruction executed, and returns where that sends its lanes.
    /// `blank` is the kernel's index, if the warp has yet to be given its first registers.
    #[inline(always)]
    pub fn run<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        pc: &mut Pc,
        context: &mut Context<'_, W>,
        workspace: &mut Workspace<W>,
        mut blank: Option<usize>,
    ) -> Flow {
        let sites = &program.code().sites[..];
        let lanes = context.lanes;
        // No region is tried before this step.
        let mut resume = 0;
        loop {
            context.lanes = lanes;
            let site = &sites[*pc as usize];
            let room = self.end - context.step.0;
            let mut outcome = None;
            if context.step.0 >= resume && room > 1 {
                let variant = self.variant(program, context, blank.is_some());
                if let Some(region) = variant.and_then(|it| site.hot_spot.visit(program, *pc, it, room)) {
                    match self.run_region(program, region, context, workspace) {
                        Ok(flow) => {
                            *pc = region.last_pc;
                            outcome = Some(flow);
                            blank = None;
                        }
                        Err(NotRun { steps }) => resume = context.step.0 + steps,
                    }
                }
            }
            let flow = match outcome {
                Some(flow) => flow,
                None => {
                    if let Some(kernel) = blank.take() {
                        start_registers(program, kernel, context);
                    }
                    if P::WAVE.is_some()
                        && let Some(liveness) = self.liveness
                    {
                        liveness.fill_scalars(*pc, context.registers);
                    }
                    let flow = program.execute(&site.op, context);
                    context.step.0 += 1;
                    flow
                }
            };
            let next = match flow {
                Flow::Next => *pc + 1,
                Flow::Jump(to) if context.lanes == lanes && !self.turn_is_over(context) => to,
                _ => return flow,
            };
            // Whether another path of the warp, of this rank, would be chosen before `next`.
            let overtakes = |lead: u32| {
                let Site { meets, rank, loop_end, .. } = sites[next as usize];
                let has_looped = flow != Flow::Next && rank <= sites[*pc as usize].rank;
                meets || lead <= if has_looped { loop_end } else { rank }
            };
            if context.step.0 == self.end || self.lead.is_some_and(overtakes) || self.filter.may_have(next) {
                return flow;
            }
            *pc = next;
        }
    }

    /// The kind of region that suits the warp as it is now.
    #[inline(always)]
    fn variant<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        context: &Context<'_, W>,
        is_blank: bool,
    ) -> Option<Variant> {
        let all = Row::<W>::ALL >> (W - program.width());
        if is_blank {
            return if context.lanes == all { Some(Variant::ENTRY) } else { None };
        }
        let executing = P::WAVE.map_or(context.lanes, |wave| {
            let [low, high] =
                [0, 1].map(|word| Mask::from(context.registers[wave.mask_row as usize + word][0]));
            high << 32 | low
        });
        Some(Variant { mode: self.mode, is_full: executing == all, is_entry: false })
    }

    /// See [`Region::run`]. The region must not pass a point at which the stretch would end.
    #[inline(always)]
    fn run_region<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        region: &Region,
        context: &mut Context<'_, W>,
        workspace: &mut Workspace<W>,
    ) -> Result<Flow, NotRun> {
        let would_end = region.steps > self.end - context.step.0
            || self.lead.is_some_and(|lead| lead <= region.highest_rank)
            || region.has_jumps && context.step.0 + region.steps >= self.turn_end(context)
            || self.filter.may_interrupt(&region.pcs);
        if would_end {
            return Err(NotRun { steps: region.steps });
        }
        let mut last_step = 0;
        if region.looping != Looping::Never {
            let start = region.pcs[0].start;
            let is_ahead = self.lead.is_none_or(|lead| lead > program.code().sites[start as usize].loop_end);
            if is_ahead && !self.filter.may_have(start) {
                last_step = self.end.min(self.turn_end(context).saturating_sub(1));
            }
        }
        region.run(program, context, workspace, last_step)
    }
}

/// Gives a blank warp the registers that it would have started with.
#[inline(never)]
fn start_registers<P: Program<W>, const W: usize>(program: &P, kernel: usize, context: &mut Context<'_, W>) {
    context.registers[..program.code().functions[kernel].register_rows as usize].fill(Row::ZERO);
    if let Some(wave) = P::WAVE {
        let first = LaneId { block: context.block, thread: context.first_thread };
        (wave.start)(program, kernel, context.launch, first, context.registers);
    }
}
