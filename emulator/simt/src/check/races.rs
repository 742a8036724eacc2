//! Finds accesses that nothing orders. docs/races.md explains the rules.
//!
//! Order is followed generously: a race may be missed where threads also synchronise in other ways, but ordered
//! accesses are never taken for one.

use rewarp_api::DeviceMemory;
use rewarp_api::check::{Circumstances, Distance, Doubt, Kind};
use rewarp_schema::DeviceAddr;

use super::cells::{Cell, SiteId, Stamp, Strength, Word, words};
use super::executed::Executed;
use super::flags::{Fences, Flags, Look};
use super::ordering::Accessor;
use super::report::{Details, Identity, one_access};
use super::shadow::{BlockShadow, WarpShadow};
use super::{Checker, Role};
use crate::{Access, AccessKind, Mask, Program, each, window};

/// An earlier access that races with the present one.
#[derive(Clone, Copy)]
struct Rival {
    stamp: Stamp,
    wrote: bool,
    distance: Distance,
    doubt: Option<Doubt>,
}

/// One lane's access, as it meets the cell of each of its words.
struct LaneAccess<'a, P, const W: usize> {
    instruction: &'a Executed<'a, P, W>,
    accessor: Accessor,
    lane: usize,
    kind: AccessKind,
    strength: Strength,
    fences: Fences,
    flags: &'a mut Flags,
    /// Global memory before the launch.
    initial: &'a DeviceMemory,
    /// Of those found so far, the one that is most likely to do harm.
    rival: Option<Rival>,
}

/// Whether a write and another access to the same bytes need an order.
fn conflict(is_wave: bool, write: Strength, other: Strength, other_writes: bool) -> bool {
    // A wave's atomic stores may look like any other, so whatever such a load or an exchange meets may be one.
    let may_meet_atomic_store = |it| matches!(it, Strength::Strong | Strength::Update);
    if is_wave && (may_meet_atomic_store(write) || may_meet_atomic_store(other)) {
        return false;
    }
    match (write, other) {
        (Strength::Update, Strength::Plain) => other_writes,
        (_, Strength::BeforeTally) => false,
        _ => write == Strength::Plain || other == Strength::Plain,
    }
}

impl<P: Program<W>, const W: usize> LaneAccess<'_, P, W> {
    const IS_WAVE: bool = P::WAVE.is_some();

    /// Looks for rivals in a word's cell, and enters the access there. `stored` is what a write stores in it.
    #[inline(always)]
    fn visit(&mut self, warps: &mut [WarpShadow<W>], word: Word, cell: &mut Cell, stored: Option<u32>) {
        // This comes first, since what a sum learns of other threads comes too late to order that sum.
        let start = cell.reads[1];
        if self.strength == Strength::Tally
            && start.strength == Strength::BeforeTally
            && self.is_unordered(warps, word, start)
        {
            self.propose(warps, start, true);
        }
        if self.relies_on_lockstep(word, cell.write) {
            if self.is_unordered(warps, word, cell.write)
                && cell.write.step() > warps[self.accessor.warp].clock.latest_flag
            {
                self.propose(warps, cell.write, true);
            }
        } else if self.strength != Strength::Plain && self.kind != AccessKind::Write {
            let look = Look {
                flag: cell,
                kind: self.kind,
                is_from_block: self.accessor.seat_of(cell.write).is_some(),
                is_shared: window::of(word.address) == window::SHARED,
                fences: self.fences,
            };
            self.flags.look(self.instruction, look, &mut warps[self.accessor.warp].clock);
        }
        self.compare_with_write(warps, word, cell, stored);

        let mut stamp = self.accessor.stamp_of(self.lane);
        stamp.bytes = word.bytes;
        if self.kind == AccessKind::Read {
            cell.enter_read(stamp, |earlier| self.is_unordered(warps, word, earlier));
        } else {
            self.compare_with_reads(warps, word, cell, stored);
            self.enter_write(cell, stamp, stored);
        }
    }

    #[inline(always)]
    fn is_unordered(&self, warps: &[WarpShadow<W>], word: Word, earlier: Stamp) -> bool {
        earlier.bytes & word.bytes != 0 && !self.accessor.follows(warps, self.lane, earlier)
    }

    /// Whether it is a volatile read of data that a lane of its own warp has stored in shared memory in the same way.
    #[inline(always)]
    fn relies_on_lockstep(&self, word: Word, write: Stamp) -> bool {
        self.instruction.meaning.trusts_lockstep
            && window::of(word.address) == window::SHARED
            && write.strength == Strength::Strong
            && self.accessor.distance(write) == Distance::SameWarp
    }

    #[inline(always)]
    fn compare_with_write(&mut self, warps: &[WarpShadow<W>], word: Word, cell: &Cell, stored: Option<u32>) {
        let writes = self.kind != AccessKind::Read;
        if !self.is_unordered(warps, word, cell.write)
            || !conflict(Self::IS_WAVE, cell.write.strength, self.strength, writes)
        {
            return;
        }
        let is_harmless = if writes {
            // Threads that all store the same value, as in setting a flag, get the same outcome in any order.
            stored == Some(cell.value) && cell.write.bytes == word.bytes
        } else {
            self.was_there(word, cell.value)
        };
        if !is_harmless {
            self.propose(warps, cell.write, true);
        }
    }

    #[inline(always)]
    fn compare_with_reads(&mut self, warps: &[WarpShadow<W>], word: Word, cell: &Cell, stored: Option<u32>) {
        let heard = &warps[self.accessor.warp].clock.heard;
        for read in cell.reads {
            let races = self.is_unordered(warps, word, read)
                && !heard.covers_read(read)
                && !self.accessor.has_seen_end(warps, self.lane, read)
                && conflict(Self::IS_WAVE, self.strength, read.strength, false);
            if !races {
                continue;
            }
            let is_harmless = cell.written == 0 && stored.is_some_and(|value| self.was_there(word, value));
            if !is_harmless {
                self.propose(warps, read, false);
            }
        }
    }

    /// Whether a word of global memory held `value` before the launch. It does not matter to a reader whether a word
    /// has been stored over itself, as in-place algorithms do. A zero may be only the default of new memory.
    fn was_there(&self, word: Word, value: u32) -> bool {
        let mut old = [0; 4];
        value != 0
            && self.initial.read(DeviceAddr(word.address), &mut old).is_ok()
            && u32::from_le_bytes(old) == value
    }

    #[inline(always)]
    fn enter_write(&self, cell: &mut Cell, stamp: Stamp, stored: Option<u32>) {
        if self.strength == Strength::Tally && cell.write.strength == Strength::Plain && cell.write.bytes != 0
        {
            cell.reads[1] = cell.write;
            cell.reads[1].strength = Strength::BeforeTally;
        }
        let may_be_flag = Self::IS_WAVE || self.strength != Strength::Plain;
        // An atomic update hands on what the write before it published.
        let hands_on = cell.released && self.kind == AccessKind::Atomic;
        cell.released = may_be_flag && (self.fences.block != 0 || hands_on);
        cell.write = stamp;
        cell.value = stored.unwrap_or(Cell::UNKNOWN_VALUE);
        cell.written |= stamp.bytes;
    }

    /// What a wave's machine code leaves open about a race with the access `earlier`.
    fn doubt(&self, warps: &[WarpShadow<W>], earlier: Stamp, wrote: bool) -> Option<Doubt> {
        if !Self::IS_WAVE {
            return None;
        }
        let is_in_own_wave = self.accessor.distance(earlier) == Distance::SameWarp;
        let both_write = wrote && self.kind != AccessKind::Read;
        if earlier.step() < warps[self.accessor.warp].clock.flag_in_block {
            Some(Doubt::BlockFence)
        } else if is_in_own_wave && earlier.step() < self.instruction.at.step {
            Some(Doubt::Lockstep)
        } else if both_write && self.instruction.meaning.may_be_exchange {
            Some(Doubt::Exchange)
        } else {
            None
        }
    }

    /// Keeps the access `stamp` as the rival to report, unless one that was found before is likelier to do harm.
    fn propose(&mut self, warps: &[WarpShadow<W>], stamp: Stamp, wrote: bool) {
        let distance = self.accessor.distance(stamp);
        let rival = Rival { stamp, wrote, distance, doubt: self.doubt(warps, stamp, wrote) };
        let harm = |it: Rival| (it.doubt != Some(Doubt::BlockFence), it.distance, it.doubt.is_none());
        if self.rival.is_none_or(|other| harm(rival) > harm(other)) {
            self.rival = Some(rival);
        }
    }
}

/// What a lane has stored in word number `index` of its access, if that is known.
#[inline(always)]
fn stored_value<P: Program<W>, const W: usize>(
    instruction: &Executed<'_, P, W>,
    access: &Access<W>,
    lane: usize,
    index: usize,
) -> Option<u32> {
    let bytes = access.size.min(4);
    if access.kind != AccessKind::Write || !access.addresses.get(lane).is_multiple_of(bytes.into()) {
        return None;
    }
    let word = instruction.grid.effects.stored[access.stored + index][lane];
    Some(word & (u32::MAX >> (32 - 8 * bytes)))
}

impl<const W: usize> Checker<'_, W> {
    pub(super) fn check_races<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        strays: Mask,
    ) {
        let private =
            access.addresses.in_window_of(window::LOCAL) | access.addresses.in_window_of(window::ARGUMENTS);
        let lanes = access.lanes & !strays & !private;
        if lanes == 0 {
            return;
        }
        let strength = match access.kind {
            AccessKind::Atomic if instruction.meaning.role == Role::Tally => Strength::Tally,
            AccessKind::Atomic => Strength::Update,
            _ if instruction.meaning.strong => Strength::Strong,
            _ => Strength::Plain,
        };
        let accessor = Accessor::new(instruction, self.report.site_of(instruction), strength);
        for lane in each(lanes) {
            let mut own = LaneAccess {
                instruction,
                accessor,
                lane,
                kind: access.kind,
                strength,
                fences: shadow.fences,
                flags: &mut self.flags,
                initial: &self.initial,
                rival: None,
            };
            for (index, word) in words(access.addresses.get(lane), access.size).enumerate() {
                let cell = match window::of(word.address) {
                    window::SHARED => shadow.shared.get_mut(word.index_in_window()),
                    _ => self.global.cell(word.address),
                };
                if let Some(cell) = cell {
                    own.visit(&mut shadow.warps, word, cell, stored_value(instruction, access, lane, index));
                }
            }
            if let Some(rival) = own.rival {
                self.report_race(instruction, access, accessor.stamp_of(lane).site, lane, rival);
            }
        }
    }

    fn report_race<P: Program<W>>(
        &mut self,
        instruction: &Executed<'_, P, W>,
        access: &Access<W>,
        site: SiteId,
        lane: usize,
        rival: Rival,
    ) {
        let grid = instruction.grid;
        let needs_no_barrier = matches!(rival.doubt, Some(Doubt::Lockstep | Doubt::BlockFence));
        if needs_no_barrier
            && rival.distance == Distance::SameWarp
            && grid.program.meanings().single_waves.contains(&grid.kernel)
        {
            return;
        }
        let address = access.addresses.get(lane);
        let kind = if window::of(address) == window::SHARED { Kind::SharedRace } else { Kind::GlobalRace };
        let circumstances = Circumstances {
            memory: Some(window::space(address)),
            effect: None,
            proviso: None,
            distance: Some(rival.distance),
            doubt: rival.doubt,
        };
        let identity = Identity::of_pair(kind, site, rival.stamp.site);
        self.report.add(instruction, 1 << lane, identity, circumstances, |report| {
            let own = access.kind.noun();
            let other = if rival.wrote { "write" } else { "read" };
            let place = self.variables.describe(address);
            let threads = match rival.distance {
                Distance::SameWarp => "in one warp",
                Distance::SameBlock => "in different warps",
                Distance::OtherBlock => "in different blocks",
            };
            Details {
                message: format!(
                    "nothing orders one thread's {own} of {place} and another's {other}, {threads}"
                ),
                spots: vec![
                    report.spot_of(instruction, site, lane).remark(format!("the {own}")),
                    report.spot_at(rival.stamp).remark(format!("the other thread's {other}")),
                ],
                access: Some(one_access(access, lane, None)),
            }
        });
    }
}
