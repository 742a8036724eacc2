//! Which translations exist, and whether they are valid for the code that is mapped now.
//!
//! A block whose code has changed or gone is invalidated, by a jump over its head, and revalidated if the same code
//! comes back. So a cache can serve the next run of its program, and going back over a `dlopen` costs little.

use std::ops::Range;

use super::Reason;
use super::cache::{Cache, Exit, unique_number};
use super::emit::{self, JUMP_BYTES};
use super::link::Link;
use super::source::{Contents, Page, Source};
use crate::cpu::Needs;
use crate::layout::{CACHE, COLD, HEADROOM, LEAVE};

/// A place in the cache's list of blocks.
pub type BlockId = u32;

#[derive(Clone, Copy, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Translation {
    pub pc: u64,
    pub link: Link,
    /// The address in the cache at which it starts.
    pub head: u32,
    /// Where it goes on after its tick, if it starts with one.
    pub body: u32,
    /// The next older block for the same pc, which is arrived at in another way.
    other: Option<BlockId>,
    /// How many reasons it has to be invalid: one for each of its source pages that differs now, one if it needs a CPU
    /// feature not yet used, and one for each time it was discarded. It is valid at 0.
    changed: u32,
    /// A newer translation has taken its place.
    is_replaced: bool,
    /// Where its head jumps while it is invalid.
    exit: Option<u32>,
    /// The bytes that this jump replaces.
    saved: [u8; JUMP_BYTES as usize],
}

impl Cache {
    /// The blocks for `pc` that have not been replaced, valid or not.
    pub(super) fn variants(&self, pc: u64) -> impl Iterator<Item = (BlockId, &Translation)> {
        let ids =
            std::iter::successors(self.blocks.get(&pc).copied(), |&id| self.translations[id as usize].other);
        ids.map(|id| (id, &self.translations[id as usize]))
    }

    pub(super) fn valid_blocks(&self, pc: u64) -> impl Iterator<Item = &Translation> {
        self.variants(pc).map(|(_, block)| block).filter(|block| block.changed == 0)
    }

    /// The translation that is in use for `pc`, when that is arrived at by `link`.
    pub(super) fn block(&self, pc: u64, link: Link) -> Option<u64> {
        self.valid_blocks(pc).find(|block| block.link == link).map(|block| block.head.into())
    }

    pub(super) fn variant(&self, pc: u64, link: Link) -> Option<BlockId> {
        self.variants(pc).find(|(_, block)| block.link == link).map(|(id, _)| id)
    }

    /// Lists a new block that starts at `head`, and whose body is emitted next. It replaces any with the same pc and
    /// link.
    pub(super) fn add_block(&mut self, pc: u64, link: Link, head: u64) -> BlockId {
        let id = self.translations.len() as BlockId;
        let replaced = self.variant(pc, link);
        self.translations.push(Translation {
            pc,
            link,
            head: head as u32,
            body: self.hot.here() as u32,
            other: self.blocks.insert(pc, id),
            changed: 0,
            is_replaced: false,
            exit: None,
            saved: [0; _],
        });
        self.region.starts.add(pc);
        if let Some(replaced) = replaced {
            // It leaves the list of the blocks for `pc`.
            let before = self.variants(pc).find(|(_, block)| block.other == Some(replaced));
            let before = before.map_or(id, |(id, _)| id);
            self.translations[before as usize].other = self.translations[replaced as usize].other;
            self.translations[replaced as usize].is_replaced = true;
        }
        id
    }

    /// Adds one reason for the block to be invalid. [`Cache::revalidate`] takes one away.
    fn invalidate(&mut self, id: BlockId) {
        let mut block = self.translations[id as usize];
        if block.changed == 0 {
            let way_out =
                Exit { reason: Reason::Branch, pc: block.pc, site: Some(block.head + 1), link: block.link };
            let exit = *block.exit.get_or_insert_with(|| self.exit(way_out, LEAVE) as u32);
            self.read(block.head.into(), &mut block.saved);
            self.write(block.head.into(), &emit::jump(block.head.into(), exit.into()));
        }
        block.changed += 1;
        self.translations[id as usize] = block;
    }

    fn revalidate(&mut self, id: BlockId) {
        let block = &mut self.translations[id as usize];
        block.changed -= 1;
        if block.changed == 0 && !block.is_replaced {
            self.memory.write((u64::from(block.head) - CACHE) as usize, &block.saved);
        }
    }

    /// Compares the pages in `range` with those that the translations were made from.
    pub fn refresh(&mut self, source: Source, range: Range<u64>) {
        self.compare_pages(range, |at| source.page(at));
    }

    pub(super) fn compare_pages(&mut self, range: Range<u64>, now: impl Fn(u64) -> Contents) {
        self.begin();
        let mut pages = std::mem::take(&mut self.pages);
        for Page { current, blocks, .. } in pages.toggle_changed(range, now) {
            self.epoch = unique_number();
            for &id in blocks {
                if *current { self.revalidate(id) } else { self.invalidate(id) }
            }
        }
        self.pages = pages;
        self.finish_changes();
    }

    /// From now on, instructions that need any of `unused` stop. Blocks from an earlier recording that hold one are invalid.
    pub fn set_unused(&mut self, unused: Needs) {
        let old = std::mem::replace(&mut self.unused, unused);
        if old == unused {
            return;
        }
        self.begin();
        for place in 0..self.needs.len() {
            match self.needs[place] {
                (id, needs) if needs.meets(unused) && !needs.meets(old) => self.invalidate(id),
                (id, needs) if needs.meets(old) && !needs.meets(unused) => self.revalidate(id),
                _ => {}
            }
        }
        self.finish_changes();
    }

    pub fn notes_first_uses(&self) -> bool {
        self.unused != Needs::default()
    }

    fn finish_changes(&mut self) {
        if self.cold.here() + HEADROOM > COLD.end { self.clear() } else { self.commit() }
    }

    /// Invalidates the blocks that start at `pc` for good. Whatever still branches to one goes to its next translation.
    /// That is enough for volatile code, whose blocks end at a call.
    pub fn discard(&mut self, pc: u64) {
        self.begin();
        let ids: Vec<_> = self.variants(pc).map(|(id, _)| id).collect();
        for id in ids {
            self.invalidate(id);
        }
        self.finish_changes();
    }

    /// From now on, the narrow reads of `code` are checked. All other translations stay.
    pub fn set_probed(&mut self, code: Range<u64>) {
        if self.probed == code {
            return;
        }
        self.probed = code.clone();
        self.begin();
        for id in self.pages.blocks_in(code).collect::<Vec<_>>() {
            self.invalidate(id);
        }
        self.epoch = unique_number();
        self.finish_changes();
    }

    pub fn set_breakpoint(&mut self, pc: u64, on: bool) {
        let changed = if on { self.breakpoints.insert(pc) } else { self.breakpoints.remove(&pc) };
        if !changed {
            return;
        }
        let starts = self.pages.blocks_at(pc).iter().map(|&id| self.translations[id as usize].pc);
        let near: Vec<_> =
            starts.filter(|&start| pc.wrapping_sub(start) <= super::block::BLOCK_BYTES as u64).collect();
        for start in near {
            self.discard(start);
        }
        self.epoch = unique_number();
    }
}
