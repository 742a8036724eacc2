//! The loop of a checked launch: runs a batch of instructions, then hands them to the checks.
//!
//! A *batch* is a run of instructions that only compute, followed by one that may do more. So the checks usually look
//! at only the last instruction of each. What they need from before it runs, such as inputs that it overwrites, is
//! saved first.

use rewarp_api::isa::Stop;
use rustc_hash::FxHashMap;

use super::batch::{Batch, reads_an_argument};
use super::executed::{Executed, Moment};
use super::shadow::Shadows;
use super::taint::Operands;
use super::{Checker, Input};
use crate::stretch::Filter;
use crate::{Grid, Pc, Program, Row};

impl<P: Program<W>, const W: usize> Grid<P, W> {
    #[inline(always)]
    pub(super) fn run_checked(&mut self, program: &P, checker: &mut Checker<'_, W>, mut until: u64) -> Stop {
        let all_meanings = &program.meanings().instructions[..];
        let mut batches = FxHashMap::default();
        let mut shadows = Shadows::new(self);
        // For waves. A row is large, so this is filled only for the instructions that need it.
        let mut variable_tags = Row::ZERO;
        loop {
            let Some((block, _, path)) = self.issue() else { return Stop::Finished };
            if let Some(faults) = &checker.faults {
                until = self.deadline(faults);
            }
            if self.step >= until {
                return Stop::Reached;
            }
            let start = Moment {
                step: self.step,
                pc: path.pc,
                frame: path.frame,
                block: block.index,
                warp: block.current,
                present: path.lanes,
            };
            let warp = &block.warps[start.warp];
            let active = warp.active(program, path);
            let is_divergent = active != warp.live;
            let shadow = shadows.switch_to(self, start.block, &mut checker.waiting);
            let warp_shadow = &mut shadow.warps[start.warp];
            let meanings = &all_meanings[start.pc as usize..];
            let batch = match batches.get(&start.pc) {
                Some(batch) => batch,
                None => &*batches.entry(start.pc).or_insert(Batch::of(meanings)),
            };

            // Keep what the first instruction may overwrite. A wave's batches have only that one.
            let mut operands = None;
            if batch.overwrites_input || P::WAVE.is_some() {
                operands = Some(Operands::read(&meanings[0], self.rows(start)));
            }
            if checker.sums.is_some() {
                warp_shadow.note_addends(&meanings[0], self.rows(start), active);
            }
            let address_tags;
            let mut pointers = None;
            if let Some(row) = meanings[0].pointers.address {
                address_tags = *warp_shadow.pointers.get(row);
                pointers = Some(&address_tags);
            }
            let masks;
            let mut members = None;
            if let Some(input) = meanings[0].members {
                masks = match input {
                    Input::Register(row, _) | Input::Mask(row) => self.rows(start)[row as usize],
                    Input::Constant(bits) => Row([bits as u32; W]),
                };
                members = Some(&masks);
            }
            let indexes_variable = P::WAVE.is_some()
                && checker.objects.find_indexed_variables(
                    program,
                    start.pc,
                    self.rows(start),
                    &checker.variables,
                    &mut warp_shadow.pointers,
                    &mut variable_tags,
                );

            self.effects.observe();
            let skipped = self.effects.skipped;
            let limit = if skipped == 0 { batch.instructions.min(until - start.step) } else { 1 };
            let outcome = self.advance(limit, &Filter::NONE);
            if outcome.is_ok() {
                self.effects.skipped = 0;
            }
            // The index of the last instruction that was tried. One that faults takes no step.
            let last = self.step - start.step - u64::from(outcome.is_ok());
            if is_divergent {
                checker.counts.divergent += last + 1;
            }
            if last > 0
                && let Some(accesses) = &mut self.effects.accesses
            {
                accesses.retain(|it| !reads_an_argument(it, self.launch.arguments.len()));
            }

            let grid = &*self;
            let registers = self.rows(start);
            let block_goes_on = !registers.is_empty();
            let executed = |index: u64, lanes| {
                let at = Moment { step: start.step + index, pc: start.pc + index as Pc, ..start };
                Executed { grid, meaning: &meanings[index as usize], at, lanes, registers, pointers, members }
            };
            if checker.sums.is_some() {
                for meaning in &meanings[1..=last as usize] {
                    warp_shadow.note_addends(meaning, registers, start.present);
                }
            }
            // All instructions but the last only compute, and matter only if there are tags to follow.
            if last > 0 {
                if block_goes_on && (warp_shadow.tagged || batch.has_special(registers, start.present)) {
                    for index in 0..last {
                        checker.follow_values(&executed(index, start.present), warp_shadow, operands.take());
                    }
                }
                operands = None;
            }

            let instruction = executed(last, self.effects.executed);
            checker.count_bytes(instruction.accesses());
            if checker.faults.is_some() {
                checker.mute_lost(&instruction, warp_shadow);
            }
            if let Err(fault) = outcome {
                let lanes = checker.report_fault(&instruction, &fault);
                if self.pass_fault(checker, fault.clone(), lanes) {
                    continue;
                }
                return Stop::Fault(fault);
            }
            if P::WAVE.is_some()
                && block_goes_on
                && let Some(operands) = operands
            {
                let variables = if indexes_variable { Some(&variable_tags) } else { None };
                checker.objects.follow(
                    &instruction,
                    &mut warp_shadow.pointers,
                    variables,
                    operands.decides[0],
                );
            }
            checker.examine(&instruction, shadow, operands);
            if skipped != 0 {
                checker.lose_results(&instruction, &mut shadow.warps[start.warp], skipped & start.present);
            }
        }
    }

    /// The rows of the frame at `at`, or none if its block has ended.
    fn rows(&self, at: Moment) -> &[Row<W>] {
        let Some(block) = self.block(at.block) else { return &[] };
        &block.warps[at.warp].stacks.registers[at.frame.register_row as usize..]
    }
}
