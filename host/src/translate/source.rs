//! The program's code, as the translator reads it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::layout::{PAGE, page_of};
use crate::regions::Regions;
use crate::sys::memory::Memory;

pub const LONGEST_INSTRUCTION: usize = 15;

/// One address space's memory and map.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub memory: &'a Memory,
    pub regions: &'a Regions,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Contents {
    NotCode,
    /// The program can change it at any time, so its translations check it before they run.
    Volatile,
    Fixed(Rc<[u8]>),
}

impl Source<'_> {
    fn page(&self, page: u64) -> Contents {
        match self.regions.at(page).filter(|region| region.prot & libc::PROT_EXEC != 0) {
            None => Contents::NotCode,
            Some(region) if region.prot & libc::PROT_WRITE != 0 || region.shared().is_some() => {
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

struct Page {
    contents: Contents,
    /// The blocks whose translation rests on this page.
    blocks: Vec<u64>,
}

/// Every page that a cache's translations were made from, as it was then.
#[derive(Default)]
pub struct Pages(BTreeMap<u64, Page>);

impl Pages {
    /// Notes that `block` rests on `page`.
    fn touch(&mut self, source: Source, page: u64, block: u64) -> &Contents {
        let page =
            self.0.entry(page).or_insert_with(|| Page { contents: source.page(page), blocks: Vec::new() });
        if page.blocks.last() != Some(&block) && !page.blocks.iter().rev().take(8).any(|&it| it == block) {
            page.blocks.push(block);
        }
        &page.contents
    }

    /// Reads code from `pc` on, for `block`. Returns how much there is, and whether any of it is volatile.
    /// It goes past the end of a page only for an instruction that starts near there.
    pub fn fetch(&mut self, source: Source, pc: u64, block: u64, into: &mut [u8]) -> (usize, bool) {
        let (mut done, mut volatile) = (0, false);
        while done < LONGEST_INSTRUCTION {
            let Some(at) = pc.checked_add(done as u64) else { break };
            let offset = (at - page_of(at)) as usize;
            let len = (into.len() - done).min(PAGE as usize - offset);
            match self.touch(source, page_of(at), block) {
                Contents::Fixed(bytes) => into[done..][..len].copy_from_slice(&bytes[offset..][..len]),
                Contents::Volatile if source.memory.read(at, &mut into[done..][..len]).is_ok() => {
                    volatile = true
                }
                _ => break,
            }
            done += len;
        }
        (done, volatile)
    }

    pub fn blocks_at(&self, address: u64) -> &[u64] {
        self.0.get(&page_of(address)).map_or(&[], |page| &page.blocks)
    }

    /// Forgets the pages in `range`, and returns the blocks that rested on them.
    pub fn remove(&mut self, range: Range<u64>) -> Vec<u64> {
        let start = page_of(range.start);
        self.0
            .extract_if(start..range.end.max(start), |_, _| true)
            .flat_map(|(_, page)| page.blocks)
            .collect()
    }

    /// Like [`Pages::remove`], for the pages that are different in `source`.
    pub fn remove_changed(&mut self, source: Source) -> Vec<u64> {
        let changed = self.0.extract_if(.., |&at, page| source.page(at) != page.contents);
        changed.flat_map(|(_, page)| page.blocks).collect()
    }
}
