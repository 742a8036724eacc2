//! The code cache: which blocks are translated, and how they are linked.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use iced_x86::Register::{RAX, RCX};
use iced_x86::{Encoder, InstructionInfoFactory, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::block::Block;
use super::emit::{self, Code, JRCXZ};
use super::layout::*;
use super::source::{Pages, Source};
use super::{Mode, Reason};
use crate::sys::shared::SharedMemory;

/// How much code one stop translates ahead of need. A stop costs as much as a few hundred bytes.
const REGION_BYTES: usize = 3000;
/// More than one region can take.
const HEADROOM: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub reason: Reason,
    pub pc: u64,
    /// The displacement that leads here, if it can be pointed at the translation of `pc`. Otherwise 0.
    pub site: u32,
}

/// Where the translation of one instruction starts.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub at: u32,
    pub pc: u64,
    pub borrowed: Register,
}

pub struct Cache {
    pub memory: SharedMemory,
    /// Names the code that the translations were made from. See [`crate::space::Space`].
    pub version: u64,
    pub(super) mode: Mode,
    pub(super) pages: Pages,
    pub(super) blocks: FxHashMap<u64, u32>,
    pub(super) breakpoints: FxHashSet<u64>,
    pub(super) marks: Vec<Mark>,
    pub(super) hot: Code,
    pub(super) cold: Code,
    /// Branches of the region being translated, and their targets.
    pub(super) unlinked: Vec<(u32, u64)>,
    pub(super) encoder: Encoder,
    pub(super) info: InstructionInfoFactory,
    /// Exit 0 is [`MISS`].
    exits: Vec<Exit>,
    /// The targets of indirect branches that have a landing pad.
    pads: FxHashSet<u64>,
    /// How many exits and marks there are without those of the last single step.
    lasting: (usize, usize),
}

impl Cache {
    pub fn new(mode: Mode) -> io::Result<Self> {
        let memory = SharedMemory::new(CACHE_BYTES as usize)?;
        memory.seal()?;
        let mut cache = Self {
            memory,
            version: 0,
            mode,
            pages: Pages::default(),
            blocks: FxHashMap::default(),
            breakpoints: FxHashSet::default(),
            marks: Vec::new(),
            hot: Code::default(),
            cold: Code::default(),
            unlinked: Vec::new(),
            encoder: Encoder::new(64),
            info: InstructionInfoFactory::new(),
            exits: Vec::new(),
            pads: FxHashSet::default(),
            lasting: (0, 0),
        };
        cache.clear();
        Ok(cache)
    }

    /// A new cache with the same mode and breakpoints.
    pub fn empty_twin(&self) -> io::Result<Self> {
        Ok(Self { breakpoints: self.breakpoints.clone(), ..Self::new(self.mode)? })
    }

    fn clear(&mut self) {
        self.pages = Pages::default();
        self.blocks.clear();
        self.pads.clear();
        self.marks.clear();
        self.exits = vec![Exit { reason: Reason::Branch, pc: 0, site: 0 }];
        self.lasting = (1, 0);
        self.hot.restart(HOT.start);
        self.cold.restart(COLD.start);
        let misses = MISS.to_le_bytes().repeat(PAGE as usize / 8);
        BRANCH_TABLE.step_by(PAGE as usize).for_each(|at| self.write(at, &misses));
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn set_mode(&mut self, mode: Mode) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            self.clear();
        }
    }

    fn write(&self, at: u64, bytes: &[u8]) {
        self.memory.write((at - CACHE) as usize, bytes);
    }

    /// Drops what the last single step added.
    fn begin(&mut self) {
        self.exits.truncate(self.lasting.0);
        self.marks.truncate(self.lasting.1);
    }

    fn flush(&mut self) {
        for code in [&mut self.hot, &mut self.cold] {
            self.memory.write((code.base - CACHE) as usize, &code.bytes);
            code.restart(code.here());
        }
    }

    fn commit(&mut self) {
        self.flush();
        self.lasting = (self.exits.len(), self.marks.len());
    }

    pub(super) fn exit(&mut self, exit: Exit, via: u64) -> u64 {
        let at = self.cold.here();
        self.cold.store_dword(EXIT, self.exits.len() as u64);
        self.cold.jump(via);
        self.exits.push(exit);
        at
    }

    pub fn exit_numbered(&self, number: u64) -> Option<Exit> {
        self.exits.get(number as usize).copied()
    }

    /// The translation of `pc`. `from` is the exit that asked for it, which is not taken again.
    pub fn enter(&mut self, source: Source, pc: u64, mut from: Option<Exit>) -> u64 {
        self.begin();
        if self.hot.here() + HEADROOM > HOT.end || self.cold.here() + HEADROOM > COLD.end {
            self.clear();
            from = None;
        }
        let indirect = from.is_some_and(|exit| exit.site == Self::INDIRECT) && !self.pads.contains(&pc);
        let entry = match self.blocks.get(&pc).map(|&at| u64::from(at)) {
            Some(entry) if indirect => {
                self.landing_pad(pc);
                self.hot.jump(entry);
                self.commit();
                entry
            }
            Some(entry) => entry,
            None => self.translate_region(source, pc, indirect),
        };
        if let Some(site) = from.map(|exit| u64::from(exit.site)).filter(|site| HOT.contains(site)) {
            self.write(site, &emit::displacement(site, entry));
        }
        entry
    }

    /// As an exit's site, this stands for the branch table.
    pub const INDIRECT: u32 = 1;

    fn translate_region(&mut self, source: Source, pc: u64, indirect: bool) -> u64 {
        let mut queue = VecDeque::from([(pc, indirect)]);
        self.unlinked.clear();
        while let Some((start, padded)) = queue.pop_front().filter(|_| self.hot.bytes.len() < REGION_BYTES) {
            if self.blocks.contains_key(&start) {
                continue;
            }
            if padded && !self.pads.contains(&start) {
                self.landing_pad(start);
            }
            self.blocks.insert(start, self.hot.here() as u32);
            let known = self.unlinked.len();
            let returns_to = Block { cache: self, source, start, once: false }.translate();
            queue.extend(self.unlinked[known..].iter().map(|&(_, target)| (target, false)));
            if let Some(address) = returns_to {
                queue.push_front((address, true));
            }
        }
        self.commit();
        for &(site, target) in &self.unlinked {
            if let Some(&entry) = self.blocks.get(&target) {
                self.write(site.into(), &emit::displacement(site.into(), entry.into()));
            }
        }
        self.blocks[&pc].into()
    }

    /// Checks that an indirect branch is meant for `pc`, and ticks. The translation of `pc` comes next.
    fn landing_pad(&mut self, pc: u64) {
        let slot = BRANCH_TABLE.start + (pc & 0xffff) * 8;
        let mut other = [0; 8];
        self.memory.read((slot - CACHE) as usize, &mut other);
        self.write(slot, &self.hot.here().to_le_bytes());
        self.pads.insert(pc);
        let spent = self.exit(Exit { reason: Reason::Budget, pc, site: 0 }, LEAVE_BOTH_SAVED);
        self.hot.compare_rax_into_rcx(pc);
        let same = self.hot.short(JRCXZ);
        self.hot.jump(u64::from_le_bytes(other));
        let out = self.hot.here();
        self.hot.jump(spent);
        self.hot.land(same);
        self.hot.decrement_through_rcx(BUDGET);
        self.hot.raw(&[JRCXZ, out.wrapping_sub(self.hot.here() + 2) as u8]);
        self.hot.load(RAX, SAVED_RAX);
        self.hot.load(RCX, SAVED_RCX);
    }

    /// A translation of the one instruction at `pc`. It lasts until the cache is next used.
    pub fn enter_once(&mut self, source: Source, pc: u64) -> u64 {
        self.begin();
        let places = (self.hot.base, self.cold.base);
        self.hot.restart(ONCE.start);
        self.cold.restart(ONCE.start + PAGE);
        Block { cache: self, source, start: pc, once: true }.translate();
        self.flush();
        self.unlinked.clear();
        self.hot.restart(places.0);
        self.cold.restart(places.1);
        ONCE.start
    }

    /// The instruction whose translation holds `address`.
    pub fn mark_at(&self, address: u64) -> Option<Mark> {
        let (lasting, once) = self.marks.split_at(self.lasting.1);
        let marks = [(HOT, lasting), (ONCE, once)].into_iter().find(|(area, _)| area.contains(&address))?.1;
        marks[..marks.partition_point(|mark| u64::from(mark.at) <= address)].last().copied()
    }

    /// Whatever still branches to these blocks goes to their next translation.
    pub fn discard(&mut self, blocks: impl IntoIterator<Item = u64>) {
        self.begin();
        for pc in blocks {
            if self.cold.here() + HEADROOM > COLD.end {
                return self.clear();
            }
            let Some(head) = self.blocks.remove(&pc) else { continue };
            let exit = self.exit(Exit { reason: Reason::Branch, pc, site: head + 1 }, LEAVE);
            self.write(head.into(), &[0xe9]);
            self.write(u64::from(head) + 1, &emit::displacement(u64::from(head) + 1, exit));
        }
        self.commit();
    }

    pub fn invalidate(&mut self, range: Range<u64>) {
        let blocks = self.pages.remove(range);
        self.discard(blocks);
    }

    /// Discards whatever was made from code that is different in `source`.
    pub fn revalidate(&mut self, source: Source) {
        let blocks = self.pages.remove_changed(source);
        self.discard(blocks);
    }

    pub fn set_breakpoint(&mut self, pc: u64, on: bool) {
        if if on { self.breakpoints.insert(pc) } else { self.breakpoints.remove(&pc) } {
            let near =
                |start: &&u64| (0..=super::block::BLOCK_BYTES as u64).contains(&pc.wrapping_sub(**start));
            let blocks: Vec<u64> = self.pages.blocks_at(pc).iter().filter(near).copied().collect();
            self.discard(blocks);
        }
    }
}
