//! Chooses the blocks that one stop translates, and their order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::block::{BLOCK_BYTES, Block};
use super::cache::{Cache, Exit};
use super::emit::JUMP_BYTES;
use super::instruction;
use super::layout::{LEAVE, LEAVE_BY_CALL};
use super::link::Link;
use super::source::Source;

/// How much code one stop translates ahead of need. A stop costs as much as a few hundred bytes.
const REGION_BYTES: usize = 3000;

/// The branches of the code being translated whose targets had no translation.
#[derive(Default)]
pub struct Region {
    branches: Vec<Exit>,
    wanted: FxHashSet<(u64, Link)>,
    /// Where a block starts or has been wanted, in any region.
    pub starts: Filter,
    /// Places in `branches`. A function is finished, in its own order, before one that it calls is begun.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
}

/// A bit for the low bits of each address. Neighbours share a cache line, as they do not in a hash table.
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
        self.queue.pop().map(|Reverse((_, place))| (self.branches[place].pc, self.branches[place].link))
    }
}

impl Cache {
    /// Whether there is such a block, or will soon be. Code that ran on past its start would be there twice.
    pub(super) fn starts_block(&self, pc: u64, link: Link) -> bool {
        self.region.starts.may_hold(pc)
            && (self.region.wanted.contains(&(pc, link)) || self.block(pc, link).is_some())
    }

    pub(super) fn translate_region(&mut self, source: Source, pc: u64, link: Link) {
        self.translate_target(source, pc, link);
        while self.hot.bytes.len() < REGION_BYTES
            && let Some((pc, link)) = self.region.next()
        {
            // A sleeper may yet wake, so it is replaced only when it is needed.
            if self.block(pc, link.of_block()).is_some() || self.variant(pc, link.of_block()).is_none() {
                self.translate_target(source, pc, link);
            }
        }
        self.region.wanted.clear();
        self.region.queue.clear();
        while let Some(branch) = self.region.branches.pop() {
            if branch.site != 0 {
                let via = if let Link::Call { .. } = branch.link { LEAVE_BY_CALL } else { LEAVE };
                let target = self.find(branch.pc, branch.link).unwrap_or_else(|| self.exit(branch, via));
                self.hot.point(branch.site.into(), target);
            }
        }
        self.commit();
    }

    fn translate_target(&mut self, source: Source, pc: u64, link: Link) {
        let block = self.block(pc, link.of_block());
        if link != link.of_block() && self.find(pc, link).is_none() {
            self.emit_entry(pc, link);
            block.inspect(|&block| _ = self.hot.jump(block));
        }
        if block.is_none() {
            self.translate_chain(source, pc, link.of_block());
        }
    }

    /// Keeps a loop of `bytes` from taking one more cache line than it needs.
    fn align_loop(&mut self, bytes: u64) {
        const LINE: u64 = 64;
        const TICK_BYTES: u64 = 20;
        let (offset, len) = (self.hot.here() % LINE, bytes + TICK_BYTES);
        if len <= 2 * LINE && (offset + len).div_ceil(LINE) > len.div_ceil(LINE) {
            self.hot.raw(&[0xcc; LINE as usize][offset as usize..]);
        }
    }

    /// Translates a block, and in place of a jump at its end, the block to which that leads.
    fn translate_chain(&mut self, source: Source, mut start: u64, mut link: Link) {
        let mut falls_in = false;
        loop {
            let (mut head, mut loop_end) = (self.hot.here(), 0);
            if let Link::Back(lent) = link {
                let mut bytes = [0; BLOCK_BYTES];
                let (len, _) = self.pages.fetch(source, start, None, &mut bytes);
                loop_end = instruction::loop_end(&bytes[..len], start);
                if loop_end != 0 && !falls_in {
                    self.align_loop(loop_end - start);
                }
                let flags_dead = self.flags_dead_at(source, start);
                head = self.emit_tick(start, lent, flags_dead);
            }
            let id = Some(self.add_block(start, link, head));
            Block { cache: self, source, start, id, once: false, lent: link.lent() }
                .translate(link, loop_end);
            let jump = self.hot.here() - JUMP_BYTES;
            let Some(&last) = self.region.branches.last() else { return };
            let is_next = u64::from(last.site) == jump + 1
                && self.hot.bytes[(jump - self.hot.base) as usize] == 0xe9
                && self.hot.bytes.len() < 2 * REGION_BYTES
                && self.variant(last.pc, last.link).is_none()
                && (!last.link.ticks() || self.flags_dead_at(source, last.pc));
            if !is_next {
                return;
            }
            self.region.branches.last_mut().into_iter().for_each(|last| last.site = 0);
            self.hot.bytes.truncate((jump - self.hot.base) as usize);
            // A block that is put to sleep gets a jump over its head.
            self.hot.nop((head + JUMP_BYTES).saturating_sub(jump));
            (start, link, falls_in) = (last.pc, last.link, true);
        }
    }
}
