//! What compiled code leaves to Rust: loads that are not plain, stores, and instructions that have no formula.

use std::ops::Range;

use rewarp_schema::DeviceAddr;

use super::Space;
use super::run::{Call, Place, bytes_of};
use crate::{Addresses, Context, Mask, Pattern, Pc, Program, Row, first, window};

pub(super) enum Service {
    Load(LoadSite),
    Call(CallSite),
}

/// See `Load`, whose values lie at these places.
pub(super) struct LoadSite {
    pub space: Space,
    pub size: u32,
    /// The bytes of all lanes.
    pub reach: u32,
    pub alignment: u32,
    pub base: [Place; 2],
    pub stride: Option<u32>,
    pub offset: i32,
    pub is_irregular: Place,
    pub lanes: Place,
    /// The first of the scratch rows that hold a copy of the bytes, if one is needed.
    pub buffer: usize,
}

/// See `Interpreted`.
pub(super) struct CallSite {
    pub pc: Pc,
    pub inputs: Vec<(usize, Place)>,
    pub results: Vec<usize>,
    /// The first of the scratch rows that take the results.
    pub buffer: usize,
    pub lanes: Place,
}

pub(super) enum Targets {
    Consecutive(Place),
    /// In this scratch row and the next.
    Listed(usize),
}

pub(super) struct StoreSite {
    pub pc: Pc,
    pub space: Space,
    pub size: u32,
    pub to: Targets,
    /// The scratch rows that are stored.
    pub words: Range<usize>,
    pub lanes: Place,
}

impl<const W: usize> Context<'_, W> {
    /// Whether all executing lanes access the space that their instruction has named. Loads and stores of different
    /// spaces may have changed places, and an instruction set may have its own way with an overrun of shared memory.
    #[inline(always)]
    fn stays_in(&self, space: Space, addresses: &Addresses<W>, size: u32) -> bool {
        let end = (self.shared.len() as u32).saturating_sub(size - 1);
        let high_word = |window: u64| (window >> 32) as u32;
        let is_outside = |lane: usize| {
            let high = addresses.high[lane];
            let is_argument = high == high_word(window::ARGUMENTS);
            let is_global = (high < high_word(window::SHARED)) | (high >= high_word(window::END));
            let is_shared = (high == high_word(window::SHARED)) & (addresses.low[lane] < end);
            !match space {
                Space::Global => is_global | is_argument,
                Space::Shared => is_shared,
                Space::Generic => is_global | is_argument | is_shared,
                Space::Arguments => is_argument,
            }
        };
        Row::<W>::from_fn(|lane| is_outside(lane).into()).nonzero() & self.lanes == 0
    }

    /// Makes a store whose lanes follow each other or agree, if it is in its space and as quick as that should be.
    #[inline(always)]
    fn store_pattern<const N: usize>(
        &mut self,
        space: Space,
        pattern: Pattern,
        words: &[Row<W>],
    ) -> Option<()> {
        let is_in_space = match window::of(pattern.lead) {
            ..window::SHARED => space != Space::Shared,
            window::SHARED => space != Space::Global,
            _ => false,
        };
        if is_in_space { self.store_regular::<N>(pattern, words.first_chunk()?) } else { None }
    }
}

impl<P: Program<W>, const W: usize> Call<'_, '_, P, W> {
    /// Returns a pointer to a load's bytes, or `None` if the interpreter must make it.
    #[inline(always)]
    pub(super) fn serve(&mut self, index: usize) -> Option<*const u8> {
        match &self.region.services[index] {
            Service::Load(site) => self.load(site),
            Service::Call(site) => {
                self.interpret(site);
                None
            }
        }
    }

    #[inline(always)]
    fn row(&self, place: Place) -> Row<W> {
        match place {
            Place::Register(row) => self.context.registers[row as usize],
            Place::Scratch(row) => self.workspace.scratch[row as usize],
            _ => Row([self.workspace.scalar(place) as u32; W]),
        }
    }

    #[inline(always)]
    fn load(&mut self, site: &LoadSite) -> Option<*const u8> {
        let words = site.size.div_ceil(4) as usize;
        let buffer = site.buffer..site.buffer + words;
        let lanes: Mask = self.workspace.scalar(site.lanes);
        if lanes == 0 {
            return Some(self.workspace.scratch[buffer].as_ptr().cast());
        }
        let [low, high] = site.base.map(|place| self.row(place));
        let low = Row::<W>::from_fn(|lane| low[lane].wrapping_add(site.stride.unwrap_or(0) * lane as u32));
        let sums = Row::from_fn(|lane| low[lane].wrapping_add_signed(site.offset));
        let carries = |lane: usize| u32::from(sums[lane] < low[lane]).wrapping_add_signed(site.offset >> 31);
        let high = if site.space == Space::Shared {
            high
        } else {
            Row::from_fn(|lane| high[lane].wrapping_add(carries(lane)))
        };
        let addresses = Addresses { low: sums, high };
        let is_uniform = site.stride == Some(0);
        self.context.lanes = if is_uniform { 1 } else { lanes };
        if !self.context.stays_in(site.space, &addresses, site.size) {
            return None;
        }
        let start = addresses.get(0);
        let is_regular =
            self.workspace.scalar(site.is_irregular) == 0 && start.is_multiple_of(site.alignment.into());
        if is_regular && let Some(pointer) = self.find(site, start) {
            return Some(pointer);
        }
        // A wave's scalar load has rules of its own at the end of an allocation.
        if is_uniform {
            return None;
        }
        let mut loaded = [Row::ZERO; 4];
        let loaded = loaded.get_mut(..words)?;
        if self.context.load(&addresses, site.size, loaded).is_err() {
            self.context.effects.failure = None;
            return None;
        }
        let bytes = bytes_of(&mut self.workspace.scratch[buffer]);
        match site.size {
            1 => (0..W).for_each(|lane| bytes[lane] = loaded[0][lane] as u8),
            2 => {
                (0..W).for_each(|lane| bytes.as_chunks_mut().0[lane] = (loaded[0][lane] as u16).to_le_bytes())
            }
            4 => interleave::<1, W>(loaded, bytes),
            8 => interleave::<2, W>(loaded, bytes),
            _ => interleave::<4, W>(loaded, bytes),
        }
        Some(bytes.as_ptr())
    }

    /// A pointer to the bytes from `start` on, if they are all there. They are copied if they lie in two pages.
    #[inline(always)]
    fn find(&mut self, site: &LoadSite, start: u64) -> Option<*const u8> {
        let context = &mut *self.context;
        let within = start as u32 as usize..start as u32 as usize + site.reach as usize;
        match window::of(start) {
            window::SHARED => return Some(context.shared.get(within)?.as_ptr()),
            window::ARGUMENTS => return Some(context.launch.arguments.get(within)?.as_ptr()),
            // Lanes whose low words overflow do not follow each other.
            _ if within.end as u64 > window::BYTES => return None,
            _ => {}
        }
        if let Some(bytes) = context.global.map(DeviceAddr(start), site.reach) {
            return Some(bytes.as_ptr());
        }
        let buffer = &mut self.workspace.scratch[site.buffer..][..site.size.div_ceil(4) as usize];
        let buffer = &mut bytes_of(buffer)[..site.reach as usize];
        context.global.copy_across_pages(DeviceAddr(start), buffer)?;
        Some(buffer.as_ptr())
    }

    /// Executes an instruction on registers of its own.
    #[inline(always)]
    fn interpret(&mut self, site: &CallSite) {
        self.context.lanes = self.workspace.scalar(site.lanes);
        if self.context.lanes == 0 {
            return;
        }
        if self.workspace.stand_ins.len() < self.region.frame_rows {
            self.workspace.stand_ins.resize(self.region.frame_rows, Row::ZERO);
        }
        for &(row, place) in &site.inputs {
            self.workspace.stand_ins[row] = self.row(place);
        }
        let op = &self.program.code().sites[site.pc as usize].op;
        self.program.execute(op, &mut self.context.with_registers(&mut self.workspace.stand_ins));
        for (to, &row) in self.workspace.scratch[site.buffer..].iter_mut().zip(&site.results) {
            *to = self.workspace.stand_ins[row];
        }
    }

    /// Returns `None` if the store faults, or is not in its space.
    #[inline(always)]
    pub(super) fn store(&mut self, site: &StoreSite) -> Option<()> {
        let context = &mut *self.context;
        context.lanes = self.workspace.scalar(site.lanes);
        if context.lanes == 0 {
            return Some(());
        }
        let scratch = &self.workspace.scratch;
        let words = &scratch[site.words.clone()];
        let address_of = |start: u64, lane: usize| {
            window::of(start) + u64::from((start as u32).wrapping_add(site.size * lane as u32))
        };
        macro_rules! quickly {
            ($words:literal) => {{
                let pattern = match site.to {
                    Targets::Consecutive(start) => Some(Pattern::consecutive(address_of(
                        self.workspace.scalar(start),
                        first(context.lanes),
                    ))),
                    Targets::Listed(row) => context.pattern::<$words>(&scratch[row], &scratch[row + 1]),
                };
                pattern.and_then(|pattern| context.store_pattern::<$words>(site.space, pattern, words))
            }};
        }
        let stored = match site.size {
            4 => quickly!(1),
            8 => quickly!(2),
            16 => quickly!(4),
            _ => None,
        };
        if stored.is_some() {
            return stored;
        }
        let addresses = match site.to {
            Targets::Consecutive(start) => {
                Addresses::from_fn(|lane| address_of(self.workspace.scalar(start), lane))
            }
            Targets::Listed(row) => Addresses { low: scratch[row], high: scratch[row + 1] },
        };
        if !context.stays_in(site.space, &addresses, site.size) {
            return None;
        }
        context.store(&addresses, site.size, words).ok()
    }
}

/// Lays out `N` rows as memory has them: each lane's words after the last lane's.
#[inline(always)]
fn interleave<const N: usize, const W: usize>(rows: &[Row<W>], bytes: &mut [u8]) {
    let rows = &rows[..N];
    let words = &mut bytes.as_chunks_mut().0[..N * W];
    for lane in 0..W {
        for index in 0..N {
            words[N * lane + index] = rows[index][lane].to_le_bytes();
        }
    }
}
