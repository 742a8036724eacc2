//! Chooses the instructions of a region, and has them describe themselves.
//!
//! A region follows the way that a warp is expected to go. It ends at an instruction that has no formula, at a barrier
//! or an exit, where it would repeat itself, and at a branch that goes both ways.

use std::sync::atomic::Ordering;

use super::formula::{Control, Setting};
use super::{Formula, Looping, Mode, Operation, TRUE, Variant, Word};
use crate::{Flow, Pc, Program, Wave};

/// An instruction that is not doubted may guess, and a branch is guessed not to be taken. One that is doubted once
/// may not, but a branch forward is guessed to be taken. With this much doubt, a region ends before the instruction,
/// or with it if it is a branch.
pub(super) const FULL_DOUBT: u8 = 2;
/// An instruction that a region has interpreted costs more than usual, which it takes so many steps to make up for.
const STEPS_FOR_INTERPRETED: usize = 3;
const MAX_STEPS_OWED: usize = 16;
/// A doubted branch round at most so many instructions stays in its region. They are computed whether or not it jumps.
const MAX_SKIPPED: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub max_steps: u64,
    pub may_guess: bool,
    pub may_interpret: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub pc: Pc,
    pub doubt: u8,
}

#[derive(Clone)]
pub(super) struct Outline {
    pub formula: Formula,
    pub variant: Variant,
    pub steps: Vec<Step>,
    /// Where the last instruction sends its lanes. With `taken`, the other lanes go on to the next.
    pub flow: Flow,
    pub taken: Option<Word>,
    /// An instruction before the last jumps.
    pub has_jumps: bool,
    pub highest_rank: u32,
    /// How many of the steps are not taken.
    pub skipped: Option<Word>,
    pub looping: Looping,
    pub register_rows: u32,
    /// The rows to set, and their values.
    pub results: Vec<(u32, Word)>,
}

impl Outline {
    /// Returns `None` if too little can be compiled.
    pub fn new<P: Program<W>, const W: usize>(
        program: &P,
        start: Pc,
        variant: Variant,
        limits: Limits,
    ) -> Option<Outline> {
        let mut outline = Outline {
            formula: first_formula(program, start, variant, limits)?,
            variant,
            steps: Vec::new(),
            flow: Flow::Next,
            taken: None,
            has_jumps: false,
            highest_rank: 0,
            skipped: None,
            looping: Looping::Never,
            register_rows: program.code().function_at(start).register_rows,
            results: Vec::new(),
        };
        let mut next = Some(start);
        while let Some(pc) = next {
            next = outline.add(program, pc, limits);
        }
        // Entering and leaving a region costs more than interpreting one instruction.
        if outline.steps.len() < 2 {
            return None;
        }
        outline.choose_results(program)?;
        outline.looping = outline.find_loop(program, start);
        Some(outline)
    }

    pub fn is_mostly_interpreted(&self) -> bool {
        STEPS_FOR_INTERPRETED * self.formula.interpreted > self.steps.len()
    }

    /// Adds the instruction at `pc` if it can, and returns the one to try next.
    fn add<P: Program<W>, const W: usize>(&mut self, program: &P, pc: Pc, limits: Limits) -> Option<Pc> {
        let code = program.code();
        let site = code.sites.get(pc as usize)?;
        let start = self.steps.first().map_or(pc, |first| first.pc);
        // Other paths of the warp may wait at a join, or be needed at a meeting.
        let is_alone = self.variant.mode != Mode::Observed && (self.variant.is_full || P::WAVE.is_some());
        let needs_others = site.meets || site.joins && pc != start;
        let is_hopeless =
            STEPS_FOR_INTERPRETED * self.formula.interpreted > self.steps.len() + MAX_STEPS_OWED;
        if self.steps.len() as u64 == limits.max_steps
            || is_hopeless
            || needs_others && !is_alone
            || !code.function_at(start).code.contains(&pc)
            || self.steps.iter().any(|step| step.pc == pc)
        {
            return None;
        }
        let doubt = site.hot_spot.doubt.load(Ordering::Relaxed);
        self.formula.begin(pc, limits.may_guess && doubt == 0);
        program.describe(pc, &mut self.formula)?;
        let control = self.formula.pending.control;
        let is_branch = matches!(control, Some(Control::Jump { .. }));
        if doubt >= FULL_DOUBT && !is_branch || control.is_some() && self.formula.is_observed() {
            return None;
        }
        self.steps.push(Step { pc, doubt });
        self.has_jumps |= self.flow != Flow::Next;
        self.highest_rank = self.highest_rank.max(site.rank);
        self.flow = Flow::Next;
        let next = match control {
            None => Some(pc + 1),
            Some(Control::End(flow)) => {
                self.flow = flow;
                None
            }
            Some(Control::Jump { target, lanes, unless }) => {
                let is_forward = code.sites[target as usize].rank > site.rank;
                let may_skip =
                    is_alone && doubt > 0 && is_forward && self.formula.as_constant(lanes).is_none();
                if may_skip
                    && let Some(longer) = self.clone().with_skip(program, target, lanes, unless, limits)
                {
                    *self = longer;
                    return Some(target);
                }
                let guess = match doubt {
                    _ if !is_alone || !limits.may_guess || target == start => None,
                    0 => Some(false),
                    1 if is_forward => Some(true),
                    _ => None,
                };
                self.branch(pc, target, lanes, guess)
            }
        };
        self.formula.accept();
        next
    }

    /// Follows a branch that `lanes` take, if its way is known or there is a `guess` whether it is taken.
    fn branch(&mut self, pc: Pc, target: Pc, lanes: Word, guess: Option<bool>) -> Option<Pc> {
        let formula = &mut self.formula;
        let is_taken = match (formula.as_constant(lanes), guess) {
            (Some(mask), _) => mask == TRUE,
            _ if lanes == formula.path => true,
            (None, Some(is_taken)) if formula.require_all(lanes, is_taken).is_some() => is_taken,
            _ => {
                self.flow = Flow::Jump(target);
                self.taken = Some(formula.bits_of(lanes));
                return None;
            }
        };
        if !is_taken {
            return Some(pc + 1);
        }
        self.flow = Flow::Jump(target);
        Some(target)
    }

    /// Adds the few instructions that the last one branches round, for the lanes that do not take it. Then all lanes
    /// are at `target`. See `Control::Jump`.
    fn with_skip<P: Program<W>, const W: usize>(
        mut self,
        program: &P,
        target: Pc,
        lanes: Word,
        unless: Option<Word>,
        limits: Limits,
    ) -> Option<Outline> {
        let sites = &program.code().sites;
        let first = self.steps.last()?.pc + 1;
        let before = self.steps.len();
        let formula = &mut self.formula;
        let whole_path = formula.path;
        let staying = formula.not(lanes);
        formula.accept();
        formula.set_path(staying, unless);
        let mut pc = first;
        while pc != target {
            let site = &sites[pc as usize];
            let doubt = site.hot_spot.doubt.load(Ordering::Relaxed);
            // The lanes that have jumped must wait for these, and nowhere but at the target.
            let runs_first = site.rank < sites[target as usize].rank && (pc == first || !site.joins);
            let has_room = self.steps.len() < (before + MAX_SKIPPED).min(limits.max_steps as usize);
            if !has_room || site.meets || !runs_first || doubt >= FULL_DOUBT {
                return None;
            }
            self.steps.push(Step { pc, doubt });
            formula.begin(pc, false);
            program.describe(pc, formula)?;
            (self.flow, pc) = match formula.pending.control {
                _ if formula.is_costly() => return None,
                None => (Flow::Next, pc + 1),
                Some(Control::Jump { target: to, lanes, .. }) if lanes == staying && to == target => {
                    (Flow::Jump(to), to)
                }
                Some(_) => return None,
            };
            formula.accept();
        }
        formula.set_path(whole_path, None);
        let any_stays = formula.any(staying);
        let none_stays = formula.apply_constant(Operation::Equal, any_stays, 0);
        let skipped = formula.apply_constant(Operation::And, none_stays, (self.steps.len() - before) as u32);
        self.skipped =
            Some(self.skipped.map_or(skipped, |earlier| formula.apply(Operation::Add, earlier, skipped)));
        self.has_jumps = true;
        Some(self)
    }

    fn find_loop<P: Program<W>, const W: usize>(&self, program: &P, start: Pc) -> Looping {
        let sites = &program.code().sites;
        let next = self.steps.last().map_or(0, |last| last.pc + 1);
        // A wave that masks lanes out needs another variant.
        let masks_lanes =
            |wave: Wave<P, W>| self.results.iter().any(|it| it.0.wrapping_sub(wave.mask_row) < 2);
        if self.variant.is_entry || self.variant.is_full && P::WAVE.is_some_and(masks_lanes) {
            return Looping::Never;
        }
        let is_alone = self.variant.is_full || P::WAVE.is_some();
        let ends_loop =
            || sites.get(next as usize).is_some_and(|it| it.rank > sites[start as usize].loop_end);
        match self.flow {
            Flow::Jump(target)
                if target == start && !is_alone && sites[start as usize].joins && ends_loop() =>
            {
                Looping::AsLanesLeave
            }
            Flow::Jump(target) if target == start && is_alone => Looping::Together(self.flow),
            Flow::Next | Flow::Jump(_) if next == start && is_alone => Looping::Together(Flow::Next),
            _ => Looping::Never,
        }
    }

    /// Finds the rows that have changed and may be looked at.
    fn choose_results<P: Program<W>, const W: usize>(&mut self, program: &P) -> Option<()> {
        let formula = &mut self.formula;
        let last = self.steps.last()?.pc;
        let mut rows: Vec<u32> = formula.rows.keys().copied().collect();
        if self.variant.mode == Mode::Lossy {
            let successors = match self.flow {
                Flow::Return | Flow::Exit if self.variant.is_full || P::WAVE.is_some() => Vec::new(),
                Flow::Return | Flow::Exit => vec![last],
                Flow::Jump(target) if self.taken.is_some() => vec![target, last + 1],
                Flow::Jump(target) => vec![target],
                _ => vec![last + 1],
            };
            let live = program.code().liveness(program, program.code().function_index(last))?.at(&successors);
            if self.variant.is_entry {
                rows = (0..self.register_rows).collect();
            }
            rows.retain(|&row| live.contains(row));
        }
        for row in rows {
            let word = formula.whole_row(row);
            if self.variant.is_entry || word != formula.initial(row) {
                self.results.push((row, word));
            }
        }
        Some(())
    }
}

/// A formula that knows what is so before the region.
fn first_formula<P: Program<W>, const W: usize>(
    program: &P,
    start: Pc,
    Variant { mode, is_full, is_entry }: Variant,
    limits: Limits,
) -> Option<Formula> {
    let width = program.width() as u32;
    let mut formula = Formula::new(Setting {
        mode,
        width,
        scalar_rows: P::WAVE.map_or(0, |wave| (wave.vector_row)(program, start)),
        // A wave's lanes are all on its one path. Its own code masks them out.
        is_full: is_full || P::WAVE.is_some(),
        is_entry,
        allows_unaligned: P::ALLOWS_UNALIGNED,
        may_interpret: limits.may_interpret && mode != Mode::Observed,
    });
    let Some(wave) = P::WAVE else { return Some(formula) };
    if is_entry {
        let doubt = program.code().sites[start as usize].hot_spot.doubt.load(Ordering::Relaxed);
        formula.begin(start, limits.may_guess && doubt == 0);
        (wave.describe_start)(program, start, &mut formula)?;
        formula.accept();
    } else if is_full {
        for word in 0..width / 32 {
            formula.assume(wave.mask_row + word, TRUE);
        }
    }
    Some(formula)
}
