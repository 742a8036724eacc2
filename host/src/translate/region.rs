//! Chooses which blocks to translate at one stop, and in which order.
//!
//! A stop is costly, so the translator does not only make the block that is needed. It follows that block's branches,
//! and translates a *region* of a few kilobytes that is likely to run next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::block::{BLOCK_BYTES, Block};
use super::cache::{Cache, Exit};
use super::emit::{INT3, JUMP, JUMP_BYTES};
use super::instruction;
use super::link::Link;
use super::source::Source;
use crate::layout::{LEAVE, LEAVE_BY_CALL};

/// How much code one stop translates ahead of need. A stop costs as much as a few hundred bytes.
const REGION_BYTES: usize = 3000;

/// The branches of the code being translated whose targets had no translation.
#[derive(Default)]
pub struct Region {
    branches: Vec<Exit>,
    wanted: FxHashSet<(u64, Link)>,
    /// Where a block starts or has been wanted, in any region.
    pub starts: Filter,
    /// Places in `branches`, by rank. A function is finished, in its own order, before one that it calls is begun.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
}

/// A set of addresses that may give false matches, with one bit for each value of their low bits. Neighbours share a
/// cache line, as they do not in a hash table.
pub struct Filter(Vec<u64>);

impl Filter {
    const WORDS: usize = 1 << 16;

    pub fn add(&mut self, pc: u64) {
        self.0[pc as usize / 64 % Self::WORDS] |= 1 << (pc % 64);
    }

    fn may_hold(&self, pc: u64) -> bool {
        self.0[pc as usize / 64 % Self::WORDS] >> (pc % 64) & 1 != 0
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self(vec![0; Self::WORDS])
    }
}

impl Region {
    pub fn add(&mut self, branch: Exit) {
        if self.wanted.insert((branch.pc, branch.link)) {
            self.starts.add(branch.pc);
            let rank = if let Link::Call { .. } = branch.link { u64::MAX } else { branch.pc };
            self.queue.push(Reverse((rank, self.branches.len())));
        }
        self.branches.push(branch);
    }

    fn next(&mut self) -> Option<(u64, Link)> {
        let Reverse((_, place)) = self.queue.pop()?;
        Some((self.branches[place].pc, self.branches[place].link))
    }
}

impl Cache {
    /// Whether a block for `pc` and `link` exists, or soon will. A block that ran on past `pc` would repeat its code.
    pub(super) fn starts_block(&self, pc: u64, link: Link) -> bool {
        self.region.starts.may_hold(pc)
            && (self.region.wanted.contains(&(pc, link)) || self.block(pc, link).is_some())
    }

    pub(super) fn translate_region(&mut self, source: Source, pc: u64, link: Link) {
        self.translate_target(source, pc, link);
        while self.hot.bytes.len() < REGION_BYTES
            && let Some((pc, link)) = self.region.next()
        {
            // An invalid block may become valid again, so it is replaced only when it is needed.
            if self.block(pc, link.of_block()).is_some() || self.variant(pc, link.of_block()).is_none() {
                self.translate_target(source, pc, link);
            }
        }
        self.region.wanted.clear();
        self.region.queue.clear();
        while let Some(branch) = self.region.branches.pop() {
            if let Some(site) = branch.site {
                let via = if let Link::Call { .. } = branch.link { LEAVE_BY_CALL } else { LEAVE };
                let target = self.find(branch.pc, branch.link).unwrap_or_else(|| self.exit(branch, via));
                self.hot.point(site.into(), target);
            }
        }
        self.commit();
    }

    fn translate_target(&mut self, source: Source, pc: u64, link: Link) {
        let block = self.block(pc, link.of_block());
        if link != link.of_block() && self.find(pc, link).is_none() {
            self.emit_entry(pc, link);
            if let Some(block) = block {
                self.hot.jump(block);
            }
        }
        if block.is_none() {
            self.translate_chain(source, pc, link.of_block());
        }
    }

    /// Keeps a loop of `bytes` from taking one more cache line than it needs.
    fn align_loop(&mut self, bytes: u64) {
        const LINE: u64 = 64;
        const TICK_BYTES: u64 = 20;
        let offset = self.hot.here() % LINE;
        let len = bytes + TICK_BYTES;
        if len <= 2 * LINE && (offset + len).div_ceil(LINE) > len.div_ceil(LINE) {
            self.hot.raw(&[INT3; LINE as usize][offset as usize..]);
        }
    }

    /// Translates a block, and in place of a jump at its end, the block to which that leads.
    fn translate_chain(&mut self, source: Source, mut start: u64, mut link: Link) {
        let mut falls_in = false;
        loop {
            let mut head = self.hot.here();
            let mut loop_end = None;
            if let Link::Back(stolen) = link {
                let mut bytes = [0; BLOCK_BYTES];
                let len = self.pages.fetch(source, start, None, &mut bytes).len;
                loop_end = instruction::loop_end(&bytes[..len], start);
                if let Some(end) = loop_end
                    && !falls_in
                {
                    self.align_loop(end - start);
                }
                let flags_dead = self.flags_dead_at(source, start);
                head = self.emit_tick(start, stolen, flags_dead);
            }
            let id = Some(self.add_block(start, link, head));
            Block { cache: self, source, start, id, single_step: false, stolen: link.stolen() }
                .translate(link, loop_end);
            let jump = self.hot.here() - JUMP_BYTES;
            let Some(&last) = self.region.branches.last() else { return };
            let is_next = last.site == Some(jump as u32 + 1)
                && self.hot.bytes[(jump - self.hot.base) as usize] == JUMP
                && self.hot.bytes.len() < 2 * REGION_BYTES
                && self.variant(last.pc, last.link).is_none()
                && (!last.link.ticks() || self.flags_dead_at(source, last.pc));
            if !is_next {
                return;
            }
            if let Some(last) = self.region.branches.last_mut() {
                last.site = None;
            }
            self.hot.bytes.truncate((jump - self.hot.base) as usize);
            // A block that is invalidated gets a jump over its head.
            self.hot.nop((head + JUMP_BYTES).saturating_sub(jump));
            start = last.pc;
            link = last.link;
            falls_in = true;
        }
    }
}
