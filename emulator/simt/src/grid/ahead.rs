//! Runs whole blocks *ahead*: on a copy of the launch, which is kept only if they end well.
//!
//! Nobody can see such a block's registers, so compiled code sets only those that are read again. If a block faults,
//! or a limit falls within it, the copy is dropped and the launch gets there in the ordinary way.

use std::sync::atomic::{AtomicBool, Ordering};

use rewarp_schema::Step;

use super::unshared;
use crate::cluster::Peers;
use crate::fuse::Variant;
use crate::parallel::{BACKOFF_FACTOR, LEAST_STEPS};
use crate::stretch::Filter;
use crate::transfer::Transfers;
use crate::{Context, Flow, Grid, Program, Row, with_vector_units};

/// The steps that one copy aims at, and those after which it is dropped if its block has not ended.
const USUAL_STEPS: u64 = 1 << 22;
const MOST_STEPS: u64 = 1 << 25;
/// A launch of fewer warps does not pay for the copy, unless it turns out to be long.
const LEAST_WARPS: u64 = 8;

impl<P: Program<W>, const W: usize> Grid<P, W> {
    /// Runs some whole blocks, up to step `until` at most, if one is just about to begin. Returns whether it did.
    pub(crate) fn run_ahead(&mut self, until: u64, interrupt: Option<&AtomicBool>) -> bool {
        let Some(next_block) = self.sole_fresh_block() else { return false };
        if self.step >= self.next_try && self.run_on_all_cores(until, interrupt) {
            return true;
        }
        let warps = self.launch.grid.count().saturating_mul(self.blocks[0].warps.len() as u64);
        // No block is begun so near the limit that it would probably not end.
        let margin = if next_block == 0 { LEAST_STEPS } else { 2 * self.step.div_ceil(next_block) };
        let mut stop = until.saturating_sub(margin).min(self.step + USUAL_STEPS);
        if self.next_try > self.step {
            stop = stop.min(self.next_try);
        }
        let is_worth_it = stop > self.step && (warps >= LEAST_WARPS || self.step >= LEAST_STEPS);
        if !is_worth_it || self.step < self.next_ahead || !self.may_be_lossy() {
            return false;
        }
        let mut ahead = self.part(next_block..self.end);
        let deadline = until.min(self.step + MOST_STEPS);
        let must_stop = |_: &Self| interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed));
        if ahead.run_blocks(stop, deadline, must_stop).is_none() {
            self.next_ahead = self.step + BACKOFF_FACTOR * (ahead.step - self.step).max(LEAST_STEPS);
            return false;
        }
        ahead.is_lossy = false;
        if let Some(block) = ahead.sole_fresh_block() {
            ahead.restart_at(block);
        }
        *self = ahead;
        true
    }

    /// Runs until the last block has ended, or one is about to begin at step `stop` or later. Returns `None` after a
    /// fault, past `deadline`, and once it `must_stop`.
    pub(crate) fn run_blocks(
        &mut self,
        stop: u64,
        deadline: u64,
        must_stop: impl Fn(&Self) -> bool,
    ) -> Option<()> {
        while !self.blocks.is_empty() {
            let before = self.step;
            if let Some(block) = self.sole_fresh_block() {
                if before >= stop {
                    break;
                }
                self.sweep(block, stop.min(before + LEAST_STEPS))?;
            }
            if self.step == before {
                self.advance(LEAST_STEPS, &Filter::NONE).ok()?;
            }
            if self.step > deadline || must_stop(self) {
                return None;
            }
        }
        Some(())
    }

    /// If one region is the whole life of a warp, runs it for warp after warp from `first_block` on, with no state for
    /// any of them. It ends before a block that would begin at step `stop`, or at a warp for which the region gives up.
    fn sweep(&mut self, first_block: u64, stop: u64) -> Option<()> {
        let program = &*self.program;
        let code = program.code();
        let entry = &code.sites[code.functions[self.kernel].code.start as usize];
        let Some(region) = entry.hot_spot.region(Variant::ENTRY) else { return Some(()) };
        let threads = self.launch.block.count() as u32;
        let width = program.width();
        let is_whole_life = matches!(region.flow, Flow::Return | Flow::Exit) && !region.uses_block_memory;
        if !self.is_lossy || !is_whole_life || !threads.is_multiple_of(width as u32) {
            return Some(());
        }
        let lanes = Row::<W>::ALL >> (W - width);
        let mut targets = Row::ZERO;
        let mut context = Context {
            lanes,
            clusters: &self.clusters,
            peers: Peers { before: &mut [], after: &mut [] },
            transfers: &mut Transfers::default(),
            registers: &mut [],
            locals: &mut [],
            local_byte: 0,
            shared: &mut [],
            global: &mut self.global,
            launch: &self.launch,
            block: first_block,
            first_thread: 0,
            live: lanes,
            step: Step(self.step),
            met: None,
            targets: &mut targets,
            allows_unaligned: P::ALLOWS_UNALIGNED,
            effects: &mut self.effects,
        };
        let end = self.end;
        let workspace = &mut self.workspace;
        let mut block_start = self.step;
        with_vector_units(
            #[inline(always)]
            || {
                while context.block < end && block_start < stop {
                    match region.run(program, &mut context, workspace, 0) {
                        Ok(Flow::Fault) => return None,
                        Ok(_) => context.first_thread += width as u32,
                        Err(_) => break,
                    }
                    if context.first_thread == threads {
                        context.first_thread = 0;
                        context.block += 1;
                        block_start = context.step.0;
                    }
                }
                Some(())
            },
        )?;
        let Context { block, first_thread, step, .. } = context;
        if block > first_block {
            self.step = block_start;
            self.restart_at(block);
        }
        self.step = step.0;
        for _ in (0..first_thread).step_by(width) {
            unshared(&mut self.blocks[0]).exit(&*self.program, lanes);
            self.next_warp(false);
        }
        Some(())
    }
}
