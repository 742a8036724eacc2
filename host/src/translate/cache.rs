//! The code cache: which blocks are translated, and how they are linked.
//!
//! [`Cache::enter`] gives the translation of an address, and makes it if there is none. A branch whose target is not
//! translated yet leads to an *exit*, and is patched once it is. The cache also maps addresses of translated code
//! back to the program's, for faults.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use iced_x86::{Encoder, InstructionInfoFactory};
use rustc_hash::{FxHashMap, FxHashSet};

use super::block::Block;
use super::blocks::{BlockId, Translation};
use super::emit::{self, Code};
use super::instruction::{LOOKAHEAD_BYTES, overwrites_flags};
use super::link::Link;
use super::region::Region;
use super::source::{Pages, Source};
use super::steal::Stolen;
use super::{Mode, Reason};
use crate::cpu::{ARITHMETIC_FLAGS, Needs, PARITY_FLAG, ZERO_FLAG};
use crate::layout::*;
use crate::sys::shared::SharedMemory;

/// A place where translated code stops for the supervisor. The program goes on at `pc`.
#[derive(Clone, Copy, Debug, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Exit {
    pub reason: Reason,
    pub pc: u64,
    /// The displacement that leads here, if it can be pointed at the translation of `pc`.
    pub site: Option<u32>,
    pub link: Link,
}

impl Exit {
    pub(super) fn new(reason: Reason, pc: u64, stolen: Stolen) -> Self {
        Self { reason, pc, site: None, link: Link::Jump(stolen) }
    }

    /// An exit to `pc`, for use after an instruction that the supervisor has done itself.
    pub fn to(pc: u64) -> Self {
        Self::new(Reason::Branch, pc, Stolen::ALL)
    }
}

/// Where the translation of one instruction starts, or that of a run of instructions that are copied unchanged.
#[derive(Clone, Copy, Debug, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct FaultSite {
    pub at: u32,
    pub pc: u64,
    pub copied: bool,
    /// The number of the general register whose value is in [`TEMPORARY`].
    pub temporary: Option<u8>,
    pub stolen: Stolen,
}

pub struct Cache {
    pub memory: SharedMemory,
    /// Identifies the state of the program's code that the translations were made from. See [`crate::space::Space`].
    pub version: u64,
    /// Changes whenever the cache may have lost code to which a call could return. No two caches have the same epoch.
    pub epoch: u64,
    /// The CPU features that the recording has not used yet. An instruction that needs one stops.
    pub(super) unused: Needs,
    /// The blocks that need more than plain x86-64.
    pub(super) needs: Vec<(BlockId, Needs)>,
    pub(super) call_stubs: u64,
    /// The latest jump to [`RETURN_MISS`] in the code being emitted, or 0.
    pub(super) return_miss: u64,
    /// How much of the code came from disk.
    pub(super) loaded_bytes: u64,
    /// The end of the part that has huge pages.
    huge_end: u64,
    pub(super) mode: Mode,
    pub(super) pages: Pages,
    /// The newest block for each pc.
    pub(super) blocks: FxHashMap<u64, BlockId>,
    pub(super) translations: Vec<Translation>,
    pub(super) breakpoints: FxHashSet<u64>,
    /// The code whose narrow reads are checked, whatever the mode.
    pub(super) probed: Range<u64>,
    pub(super) fault_sites: Vec<FaultSite>,
    /// The code being emitted for blocks. The rarely run code for exits goes to `cold`.
    pub(super) hot: Code,
    pub(super) cold: Code,
    pub(super) region: Region,
    pub(super) encoder: Encoder,
    pub(super) info: InstructionInfoFactory,
    /// Every exit, by the number that its code reports. The first is [`MISS_EXIT`].
    pub(super) exits: Vec<Exit>,
    /// The code in front of a block, for each way in which it has been arrived at.
    pub(super) entries: FxHashMap<(u64, Link), u32>,
    /// How many exits and fault sites there are without those of the last single step.
    lasting_exits: usize,
    lasting_sites: usize,
}

impl Cache {
    pub fn new(mode: Mode) -> io::Result<Self> {
        let memory = SharedMemory::new(CACHE_BYTES as usize)?;
        memory.seal()?;
        let mut cache = Self {
            memory,
            version: 0,
            mode,
            unused: Needs::default(),
            needs: Vec::new(),
            loaded_bytes: 0,
            call_stubs: 0,
            return_miss: 0,
            huge_end: CACHE,
            pages: Pages::default(),
            blocks: FxHashMap::default(),
            translations: Vec::new(),
            breakpoints: FxHashSet::default(),
            probed: 0..0,
            fault_sites: Vec::new(),
            hot: Code::default(),
            cold: Code::default(),
            region: Region::default(),
            encoder: Encoder::new(64),
            info: InstructionInfoFactory::new(),
            exits: Vec::new(),
            entries: FxHashMap::default(),
            epoch: 0,
            lasting_exits: 0,
            lasting_sites: 0,
        };
        cache.clear();
        Ok(cache)
    }

    /// A new cache with the same mode and breakpoints.
    pub fn empty_twin(&self) -> io::Result<Self> {
        Ok(Self { breakpoints: self.breakpoints.clone(), unused: self.unused, ..Self::new(self.mode)? })
    }

    pub(super) fn clear(&mut self) {
        self.pages = Pages::default();
        self.blocks.clear();
        self.translations.clear();
        self.entries.clear();
        self.needs.clear();
        self.loaded_bytes = 0;
        self.epoch = unique_number();
        self.fault_sites.clear();
        self.exits = vec![Exit { link: Link::Indirect, ..Exit::to(0) }];
        self.lasting_exits = self.exits.len();
        self.lasting_sites = 0;
        self.hot.restart(HOT.start);
        self.cold.restart(COLD.start);
        let misses = MISS.to_le_bytes().repeat(PAGE as usize / 8);
        for at in BRANCH_TABLE.step_by(PAGE as usize) {
            self.write(at, &misses);
        }
    }

    pub fn code_bytes(&self) -> u64 {
        self.hot.here() - HOT.start
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn set_mode(&mut self, mode: Mode) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            self.clear();
        }
    }

    pub(super) fn read(&self, at: u64, into: &mut [u8]) {
        self.memory.read((at - CACHE) as usize, into);
    }

    pub(super) fn write(&self, at: u64, bytes: &[u8]) {
        self.memory.write((at - CACHE) as usize, bytes);
    }

    /// Drops what the last single step added.
    pub(super) fn begin(&mut self) {
        self.exits.truncate(self.lasting_exits);
        self.fault_sites.truncate(self.lasting_sites);
    }

    /// Copies the code that has been emitted into the cache's memory.
    fn flush(&mut self) {
        self.return_miss = 0;
        for code in [&mut self.hot, &mut self.cold] {
            self.memory.write((code.base - CACHE) as usize, &code.bytes);
            code.restart(code.here());
        }
    }

    /// Writes the emitted code to the cache's memory for good, unlike that of a single step.
    pub(super) fn commit(&mut self) {
        // Translated code is spread more thinly than the program's own, and would miss the TLB more.
        while self.huge_end < self.hot.here() && self.code_bytes() > HUGE_PAGE / 4 {
            self.memory.make_huge((self.huge_end - CACHE) as usize, HUGE_PAGE as usize);
            self.huge_end += HUGE_PAGE;
        }
        self.flush();
        self.lasting_exits = self.exits.len();
        self.lasting_sites = self.fault_sites.len();
    }

    /// Emits a way out through the routine `via`, and returns its address.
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

    /// The translation of `pc`, and which registers are stolen there. `from` is the exit that asked for it, which is
    /// patched so that it is not taken again.
    pub fn enter(&mut self, source: Source, pc: u64, mut from: Option<Exit>) -> (u64, Stolen) {
        self.begin();
        if self.hot.here() + HEADROOM > HOT.end || self.cold.here() + HEADROOM > COLD.end {
            tracing::info!("the code cache is full, so all code is translated again");
            self.clear();
            from = None;
        }
        let link = match from {
            Some(exit) => exit.link,
            // Any translation will do.
            None => self.valid_blocks(pc).next().map_or(Link::Jump(Stolen::ALL), |block| block.link),
        };
        loop {
            let block = self.valid_blocks(pc).find(|block| block.link == link.of_block());
            if let Some(block) = block
                && self.find(pc, link).is_some()
            {
                if let Some(exit) = &from {
                    self.patch(exit);
                }
                return (block.body.into(), link.stolen());
            }
            self.translate_region(source, pc, link);
        }
    }

    /// Where a branch to `pc` by `link` should go.
    pub(super) fn find(&self, pc: u64, link: Link) -> Option<u64> {
        match link {
            Link::Jump(_) | Link::Back(_) => self.block(pc, link),
            Link::Indirect | Link::Call { .. } => self.entries.get(&(pc, link)).map(|&at| at.into()),
        }
    }

    /// Whether the code at `pc` overwrites the flags before it reads them. A jump back to there then needs to keep no
    /// flags, and leaves them as `cmp eax, eax` does.
    pub(super) fn flags_dead_at(&mut self, source: Source, pc: u64) -> bool {
        let mut bytes = [0; LOOKAHEAD_BYTES];
        let fetched = self.pages.fetch(source, pc, None, &mut bytes);
        !fetched.is_volatile && overwrites_flags(&bytes[..fetched.len])
    }

    /// The flags as they would be after the tick that `exit` has left undone.
    pub fn flags_after(&mut self, source: Source, exit: &Exit, flags: u64) -> u64 {
        let dead = matches!(exit.link, Link::Back(_)) && self.flags_dead_at(source, exit.pc);
        if dead { flags & !ARITHMETIC_FLAGS | ZERO_FLAG | PARITY_FLAG } else { flags }
    }

    /// Points the branch that leads to `exit` at its target, if that is translated.
    fn patch(&self, exit: &Exit) {
        if let Some(site) = exit.site
            && let Some(target) = self.find(exit.pc, exit.link)
        {
            self.write(site.into(), &emit::displacement(site.into(), target));
        }
    }

    /// A translation of the one instruction at `pc`. It lasts until the cache is next used.
    pub fn enter_single_step(&mut self, source: Source, pc: u64) -> (u64, Stolen) {
        self.begin();
        let hot_end = self.hot.base;
        let cold_end = self.cold.base;
        self.hot.restart(SINGLE_STEP.start);
        self.cold.restart(SINGLE_STEP.start + PAGE);
        Block { cache: self, source, start: pc, id: None, single_step: true, stolen: Stolen::NONE }
            .translate(Link::Jump(Stolen::NONE), None);
        self.flush();
        self.hot.restart(hot_end);
        self.cold.restart(cold_end);
        (SINGLE_STEP.start, Stolen::NONE)
    }

    /// The instruction whose translation holds `address`.
    pub fn fault_site_at(&self, address: u64) -> Option<FaultSite> {
        let (lasting, single_step) = self.fault_sites.split_at(self.lasting_sites);
        let sites = if HOT.contains(&address) {
            lasting
        } else if SINGLE_STEP.contains(&address) {
            single_step
        } else {
            return None;
        };
        let mut site = *sites[..sites.partition_point(|site| u64::from(site.at) <= address)].last()?;
        if site.copied {
            site.pc += address - u64::from(site.at);
        }
        Some(site)
    }
}

pub fn unique_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}
