//! Which translations exist, and whether they are valid for the code that is mapped now.
//!
//! A block whose code has changed or gone is put to sleep, by a jump over its head, and woken if the same code comes
//! back. So a cache can serve the next run of its program, and going back over a `dlopen` costs little.

use std::ops::Range;

use super::Reason;
use super::cache::{Cache, Exit, unique_number};
use super::emit::{self, JUMP_BYTES};
use super::layout::{CACHE, COLD, HEADROOM, LEAVE};
use super::link::Link;
use super::source::{Contents, Page, Source};
use crate::cpu::Needs;

/// A place in the cache's list of blocks.
pub type BlockId = u32;

#[derive(borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Translation {
    pub pc: u64,
    pub link: Link,
    pub head: u32,
    /// Where it goes on after its tick, if it starts with one.
    pub body: u32,
    /// The next older block for the same pc, which is arrived at in another way.
    other: Option<BlockId>,
    /// How many of the pages that it rests on are different now, and one more if it needs an unused feature.
    changed: u32,
    dead: bool,
    /// Its exit while it sleeps, or 0, and the bytes that the jump there replaces.
    exit: u32,
    saved: [u8; JUMP_BYTES as usize],
}

impl Cache {
    /// The blocks for `pc` that have not been replaced, asleep or not.
    pub(super) fn variants(&self, pc: u64) -> impl Iterator<Item = (BlockId, &Translation)> {
        let ids =
            std::iter::successors(self.blocks.get(&pc).copied(), |&id| self.translations[id as usize].other);
        ids.map(|id| (id, &self.translations[id as usize]))
    }

    pub(super) fn awake(&self, pc: u64) -> impl Iterator<Item = &Translation> {
        self.variants(pc).map(|(_, block)| block).filter(|block| block.changed == 0)
    }

    /// The translation that is in use for `pc`, when that is arrived at by `link`.
    pub(super) fn block(&self, pc: u64, link: Link) -> Option<u64> {
        self.awake(pc).find(|block| block.link == link).map(|block| block.head.into())
    }

    pub(super) fn variant(&self, pc: u64, link: Link) -> Option<BlockId> {
        self.variants(pc).find(|(_, block)| block.link == link).map(|(id, _)| id)
    }

    /// Its body comes next.
    pub(super) fn add_block(&mut self, pc: u64, link: Link, head: u64) -> BlockId {
        let (id, sleeper) = (self.translations.len() as BlockId, self.variant(pc, link));
        let (head, body, other) = (head as u32, self.hot.here() as u32, self.blocks.insert(pc, id));
        let block =
            Translation { pc, link, head, body, other, changed: 0, dead: false, exit: 0, saved: [0; _] };
        self.translations.push(block);
        self.region.starts.add(pc);
        if let Some(sleeper) = sleeper {
            let newer =
                self.variants(pc).find(|(_, block)| block.other == Some(sleeper)).map_or(id, |it| it.0);
            self.translations[newer as usize].other = self.translations[sleeper as usize].other;
            self.translations[sleeper as usize].dead = true;
        }
        id
    }

    fn sleep(&mut self, id: BlockId) {
        let Translation { pc, link, head, mut exit, changed, .. } = self.translations[id as usize];
        let mut saved = self.translations[id as usize].saved;
        if changed == 0 {
            if exit == 0 {
                exit = self.exit(Exit { reason: Reason::Branch, pc, site: head + 1, link }, LEAVE) as u32;
            }
            self.memory.read((u64::from(head) - CACHE) as usize, &mut saved);
            let [a, b, c, d] = emit::displacement(u64::from(head) + 1, exit.into());
            self.write(head.into(), &[0xe9, a, b, c, d]);
        }
        self.translations[id as usize] =
            Translation { exit, saved, changed: changed + 1, ..self.translations[id as usize] };
    }

    fn wake(&mut self, id: BlockId) {
        let block = &mut self.translations[id as usize];
        block.changed -= 1;
        if block.changed == 0 && !block.dead {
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
            blocks.iter().for_each(|&id| if *current { self.wake(id) } else { self.sleep(id) });
        }
        self.pages = pages;
        self.finish_changes();
    }

    /// From now on, instructions that need any of `unused` stop. Blocks from an earlier recording that hold one sleep.
    pub fn set_unused(&mut self, unused: Needs) {
        let old = std::mem::replace(&mut self.unused, unused);
        if old == unused {
            return;
        }
        self.begin();
        for place in 0..self.needs.len() {
            match self.needs[place] {
                (id, needs) if needs.meets(unused) && !needs.meets(old) => self.sleep(id),
                (id, needs) if needs.meets(old) && !needs.meets(unused) => self.wake(id),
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

    /// Whatever still branches to a block at `pc` goes to its next translation. That is enough for volatile code,
    /// whose blocks end at a call.
    pub fn discard(&mut self, pc: u64) {
        self.begin();
        let ids: Vec<_> = self.variants(pc).map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.sleep(id));
        self.finish_changes();
    }

    pub fn set_breakpoint(&mut self, pc: u64, on: bool) {
        if if on { self.breakpoints.insert(pc) } else { self.breakpoints.remove(&pc) } {
            let starts = self.pages.blocks_at(pc).iter().map(|&id| self.translations[id as usize].pc);
            let near: Vec<_> =
                starts.filter(|&start| pc.wrapping_sub(start) <= super::block::BLOCK_BYTES as u64).collect();
            near.into_iter().for_each(|start| self.discard(start));
            self.epoch = unique_number();
        }
    }
}
