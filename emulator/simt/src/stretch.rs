//! The interpreter's loop: runs one path for as long as the schedule has nothing to decide.
//!
//! Such a run is a *stretch*. It ends at a breakpoint, at a step limit, when lanes diverge, or when another path
//! should go first. Hot runs of instructions are executed here as compiled code, if `fuse/` has made any.

use crate::{Context, Flow, Pc, Program, Site};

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

    /// How many instructions from `pc` on are surely not in the filter. It may be too low, but is 0 only if `pc` is
    /// in it.
    #[inline(always)]
    fn room_from(&self, pc: Pc) -> u32 {
        let Some(bits) = &self.0 else { return u32::MAX };
        (bits[pc as usize / 64 % 64] >> (pc % 64)).trailing_zeros().min(64 - pc % 64)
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
}

impl Stretch<'_> {
    #[inline(always)]
    pub fn turn_is_over<const W: usize>(&self, context: &Context<'_, W>) -> bool {
        context.step.0 - self.turn_start + POLL_COST * u64::from(context.effects.polls) >= WARP_TURN
    }

    /// Runs the stretch. It leaves `pc` at the last instruction executed, and returns where that sends its lanes.
    #[inline(never)]
    pub fn run<P: Program<W>, const W: usize>(
        &self,
        program: &P,
        pc: &mut Pc,
        context: &mut Context<'_, W>,
    ) -> Flow {
        let sites = &program.code().sites[..];
        let lanes = context.lanes;
        loop {
            let before = context.step.0;
            let rest = &sites[*pc as usize..];
            let room = self
                .lead
                .map_or(u32::MAX, |lead| rest[0].room_below(lead))
                .min(self.filter.room_from(*pc + 1));
            let count = (u64::from(room) + 1).min(self.end - before).min(rest.len() as u64);
            let mut flow = Flow::Next;
            let mut left = &rest[..count as usize];
            while let [site, later @ ..] = left {
                context.lanes = lanes;
                if !later.is_empty()
                    && let Some(run) = site.hot_spot.visit(program, || *pc + (context.step.0 - before) as Pc)
                    && let Some(after) = left.get(run.instructions..)
                    && run.run::<P, W>(context)
                {
                    left = after;
                    context.step.0 += run.instructions as u64;
                    continue;
                }
                flow = program.execute(&site.op, context);
                left = later;
                context.step.0 += 1;
                if !matches!(flow, Flow::Next) {
                    break;
                }
            }
            *pc += (context.step.0 - before) as Pc - 1;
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
            if self.lead.is_some_and(overtakes)
                || context.step.0 == self.end
                || self.filter.room_from(next) == 0
            {
                return flow;
            }
            *pc = next;
        }
    }
}
