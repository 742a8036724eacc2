//! The program's code, as the translator reads it.
//!
//! It keeps a copy of each page that a translation was made from. When the program's code changes, comparing with
//! those copies tells which blocks have become invalid, or valid again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::blocks::BlockId;
use crate::layout::{PAGE, page_of, span};
use crate::regions::Regions;
use crate::sys::memory::Memory;

pub const LONGEST_INSTRUCTION: usize = 15;

/// One address space's memory and map.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub memory: &'a Memory,
    pub regions: &'a Regions,
}

/// What the translator found in one page of the program.
#[derive(Clone, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub enum Contents {
    NotCode,
    /// The program can change it at any time, so its translations check it before they run.
    Volatile,
    Fixed(Rc<[u8]>),
}

impl Source<'_> {
    pub(super) fn page(&self, page: u64) -> Contents {
        match self.regions.at(page).filter(|region| region.prot & libc::PROT_EXEC != 0) {
            None => Contents::NotCode,
            Some(_) if !self.regions.can_run(span(page, PAGE)) => Contents::NotCode,
            Some(region) if region.prot & libc::PROT_WRITE != 0 || region.shows().is_some() => {
                Contents::Volatile
            }
            Some(_) => {
                let mut bytes = [0; PAGE as usize];
                self.memory
                    .read(page, &mut bytes)
                    .map_or(Contents::NotCode, |()| Contents::Fixed(bytes.into()))
            }
        }
    }

    /// The instruction at `pc`, which is invalid where there is no memory.
    pub fn instruction(&self, pc: u64) -> Instruction {
        let mut bytes = [0; LONGEST_INSTRUCTION];
        let len = self.memory.read_some(pc, &mut bytes);
        Decoder::with_ip(64, &bytes[..len], pc, DecoderOptions::NONE).decode()
    }
}

#[derive(borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Page {
    contents: Contents,
    /// The program has these contents now.
    pub current: bool,
    /// The blocks whose translation rests on them.
    pub blocks: Vec<BlockId>,
}

pub struct Fetched {
    pub len: usize,
    /// Some of it can change at any time.
    pub is_volatile: bool,
}

/// Every page that a cache's translations were made from, as it was then.
#[derive(Default, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Pages(BTreeMap<u64, Page>);

impl Pages {
    /// Notes that `block` was made from the page at `at`. Blocks that were made from other contents there stay
    /// invalid.
    fn touch(&mut self, source: Source, at: u64, block: Option<BlockId>) -> &Contents {
        let read = || Page { contents: source.page(at), current: true, blocks: Vec::new() };
        let page = self.0.entry(at).or_insert_with(read);
        if !page.current {
            *page = read();
        }
        if let Some(block) = block
            && page.blocks.last() != Some(&block)
        {
            page.blocks.push(block);
        }
        &page.contents
    }

    /// Reads code from `pc` on, for `block`.
    /// It goes past the end of a page only for an instruction that starts near there.
    pub fn fetch(&mut self, source: Source, pc: u64, block: Option<BlockId>, into: &mut [u8]) -> Fetched {
        let mut done = 0;
        let mut is_volatile = false;
        while done < LONGEST_INSTRUCTION {
            let Some(at) = pc.checked_add(done as u64) else { break };
            let offset = (at - page_of(at)) as usize;
            let len = (into.len() - done).min(PAGE as usize - offset);
            match self.touch(source, page_of(at), block) {
                Contents::Fixed(bytes) => into[done..][..len].copy_from_slice(&bytes[offset..][..len]),
                Contents::Volatile if source.memory.read(at, &mut into[done..][..len]).is_ok() => {
                    is_volatile = true
                }
                _ => break,
            }
            done += len;
        }
        Fetched { len: done, is_volatile }
    }

    pub fn is_mostly_stale(&self) -> bool {
        2 * self.0.values().filter(|page| page.current).count() < self.0.len()
    }

    pub fn blocks_in(&self, range: Range<u64>) -> impl Iterator<Item = BlockId> {
        let start = page_of(range.start);
        self.0.range(start..range.end.max(start)).flat_map(|(_, page)| page.blocks.iter().copied())
    }

    pub fn blocks_at(&self, address: u64) -> &[BlockId] {
        self.0.get(&page_of(address)).map_or(&[], |page| &page.blocks)
    }

    /// Yields the pages in `range` that have just ceased to be current, or have become so again.
    pub fn toggle_changed(
        &mut self,
        range: Range<u64>,
        now: impl Fn(u64) -> Contents,
    ) -> impl Iterator<Item = &Page> {
        let start = page_of(range.start);
        self.0.range_mut(start..range.end.max(start)).filter_map(move |(&at, page)| {
            let current = now(at) == page.contents;
            if page.current == current {
                return None;
            }
            page.current = current;
            Some(&*page)
        })
    }
}
