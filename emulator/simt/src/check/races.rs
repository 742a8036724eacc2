//! Finds accesses that nothing orders, and barriers that threads disagree on.
//!
//! Order is followed generously, by the steps at which threads last met: a race may be missed where threads
//! also synchronise in other ways, but ordered accesses are never taken for one.

use rewarp_api::check::Kind;
use rewarp_schema::DeviceAddr;

use super::cells::{Cell, Stamp, Strength, words};
use super::report::Details;
use super::{BlockShadow, Checker, Now, Role, WarpShadow};
use crate::block::Block;
use crate::{Access, AccessKind, Mask, Program, each, first, window};

/// Whether the access `earlier` is known to come before whatever `lane` of `warp` does now.
#[inline(always)]
pub(super) fn is_ordered<const W: usize>(
    warps: &[WarpShadow<W>],
    threads: std::ops::Range<u32>,
    warp: usize,
    lane: usize,
    earlier: Stamp,
) -> bool {
    let (own, step, other) =
        (&warps[warp], earlier.step(), earlier.thread.wrapping_sub(threads.start) as usize);
    if step < own.horizon || other == warp * W + lane {
        return true;
    }
    other < threads.end.wrapping_sub(threads.start) as usize
        && (step < own.passed && step < warps[other / W].passed
            || other / W == warp && step < own.met[lane] && step < own.met[other % W])
}

/// Of two reads to keep beside the new one, that of a thread further away is more often a rival.
#[inline(always)]
pub(super) fn keep_read(cell: &mut Cell, stamp: Stamp, unordered: impl Fn(Stamp) -> bool) {
    let [last, earlier] = cell.reads;
    let distance = |it: Stamp| if unordered(it) { it.thread ^ stamp.thread } else { 0 };
    if distance(last) > distance(earlier) {
        cell.reads[1] = last;
    }
    (cell.reads[0], cell.read) = (stamp, cell.read | stamp.bytes);
}

/// Whether two accesses to the same bytes, the first of which writes, need an order.
///
/// A wave's atomic stores may look like any other, so whatever such a load or an exchange meets may be one.
fn conflict(is_wave: bool, write: Strength, other: Strength, other_writes: bool) -> bool {
    match (write, other) {
        (Strength::Strong | Strength::Update, _) | (_, Strength::Strong | Strength::Update) if is_wave => {
            false
        }
        (Strength::Update, Strength::Plain) => other_writes,
        (_, Strength::Start) => false,
        _ => write == Strength::Plain || other == Strength::Plain,
    }
}

impl<const W: usize> Checker<'_, W> {
    pub(super) fn check_races<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        access: &Access<W>,
        strays: Mask,
    ) {
        let is_remembered = |lane: &usize| {
            !matches!(window::of(access.addresses.get(*lane)), window::LOCAL | window::ARGUMENTS)
        };
        if !each(access.lanes).any(|lane| is_remembered(&lane)) {
            return;
        }
        let strength = match access.kind {
            AccessKind::Atomic if now.meaning.role == Role::Tally => Strength::Tally,
            AccessKind::Atomic => Strength::Update,
            _ if now.meaning.strong => Strength::Strong,
            _ => Strength::Plain,
        };
        let (warp, writes, is_wave) = (now.at.warp, access.kind != AccessKind::Read, P::WAVE.is_some());
        let start = (now.thread(0) as u32).wrapping_sub((warp * W) as u32);
        let threads = start..start.wrapping_add(now.grid.launch.block.count() as u32);
        let mut stamp = Stamp::new(now.at.step, self.report.here(now), strength);
        let (own, has_barriers) = (
            start.wrapping_add((warp * W) as u32),
            !now.grid.program.meanings().single_waves.contains(&now.grid.kernel),
        );
        // The lanes of a wave take each instruction together, whether or not the source asks for that.
        let in_lockstep = |earlier: Stamp| {
            let lane = earlier.thread.wrapping_sub(own) as usize;
            let is_own = lane < W && earlier.thread.wrapping_sub(start) < threads.end.wrapping_sub(start);
            is_wave && is_own && earlier.step() < now.at.step
        };
        for lane in each(access.lanes & !strays).filter(is_remembered) {
            let address = access.addresses.get(lane);
            let (is_shared, mut rival) = (window::of(address) == window::SHARED, None::<(Stamp, bool)>);
            let mut propose = |earlier: Stamp, wrote: bool| {
                if rival.is_none_or(|(other, _)| in_lockstep(other) && !in_lockstep(earlier)) {
                    rival = Some((earlier, wrote));
                }
            };
            stamp.thread = start.wrapping_add((warp * W + lane) as u32);
            for (index, (word, bytes)) in words(address, access.size).enumerate() {
                let cell = if is_shared {
                    shadow.shared.get_mut(word as u32 as usize / 4)
                } else {
                    self.global.cell(word)
                };
                let Some(cell) = cell else { continue };
                // What this sum itself learns of the others comes too late for it.
                let earlier = cell.reads[1];
                if (strength, earlier.strength) == (Strength::Tally, Strength::Start)
                    && earlier.bytes & bytes != 0
                    && !is_ordered(&shadow.warps, threads.clone(), warp, lane, earlier)
                {
                    propose(earlier, true);
                }
                if strength != Strength::Plain && access.kind != AccessKind::Write {
                    let (own, step) = (&mut shadow.warps[warp], cell.write.step());
                    // A fence for the block leaves no instruction in machine code.
                    let awaits = !now.meaning.results.is_empty();
                    let is_near = cell.write.thread.wrapping_sub(start) < threads.end.wrapping_sub(start);
                    if cell.released || is_wave && (is_near && awaits || now.meaning.releases) {
                        own.horizon = own.horizon.max(step);
                    }
                    let is_flag = cell.write.strength == Strength::Strong && !writes;
                    if is_flag || is_wave && strength != Strength::Tally {
                        own.read_horizon = own.read_horizon.max(step);
                    }
                    own.next_horizon = own.next_horizon.max(step);
                }
                let read_horizon = shadow.warps[warp].read_horizon;
                let unordered = |earlier: Stamp| {
                    earlier.bytes & bytes != 0
                        && !is_ordered(&shadow.warps, threads.clone(), warp, lane, earlier)
                };
                let is_aligned = address.is_multiple_of(access.size.min(4).into());
                let stored = (access.kind == AccessKind::Write && is_aligned).then(|| {
                    now.grid.effects.stored[access.stored + index][lane]
                        & u32::MAX >> (32 - 8 * access.size.min(4))
                });
                // Threads that all store the same value, as in setting a flag, get the same outcome in any order.
                let repeats = stored == Some(cell.value) && cell.write.bytes == bytes;
                // Nor does it matter to a reader whether a word has been stored over itself, as in-place algorithms do.
                let was_there = |value: u32| {
                    let mut old = [0; 4];
                    value != 0
                        && self.initial.read(DeviceAddr(word), &mut old).is_ok()
                        && u32::from_le_bytes(old) == value
                };
                if unordered(cell.write)
                    && conflict(is_wave, cell.write.strength, strength, writes)
                    && !repeats
                    && (writes || !was_there(cell.value))
                {
                    propose(cell.write, true);
                }
                stamp.bytes = bytes;
                if writes {
                    let reads = cell.reads.into_iter().filter(|&read| {
                        read.step() >= read_horizon
                            && unordered(read)
                            && conflict(is_wave, strength, read.strength, false)
                    });
                    reads
                        .filter(|_| cell.written != 0 || !stored.is_some_and(was_there))
                        .for_each(|read| propose(read, false));
                    if strength == Strength::Tally
                        && cell.write.strength == Strength::Plain
                        && cell.write.bytes != 0
                    {
                        cell.reads[1] = Stamp::new(cell.write.step(), cell.write.site, Strength::Start);
                        (cell.reads[1].thread, cell.reads[1].bytes) = (cell.write.thread, cell.write.bytes);
                    }
                    cell.released = (is_wave || strength != Strength::Plain)
                        && (shadow.fenced || cell.released && access.kind == AccessKind::Atomic);
                    (cell.write, cell.value, cell.written) =
                        (stamp, stored.unwrap_or(u32::MAX), cell.written | bytes);
                } else {
                    keep_read(cell, stamp, unordered);
                }
            }
            if let Some((rival, rival_wrote)) = rival {
                let in_lockstep = in_lockstep(rival);
                if in_lockstep && (!has_barriers || self.report.is_half_full()) {
                    continue;
                }
                let (low, high) = (stamp.site.min(rival.site), stamp.site.max(rival.site));
                let kind = if is_shared { Kind::SharedRace } else { Kind::GlobalRace };
                let (variables, noun) = (&self.variables, if rival_wrote { "write" } else { "read" });
                self.report.add(
                    now,
                    1 << lane,
                    (kind, low, if in_lockstep { !high } else { high }),
                    |report| Details {
                        message: format!(
                            "nothing orders one thread's {} of {} and another's {noun}",
                            access.kind.noun(),
                            variables.describe(address)
                        ),
                        spots: vec![
                            (
                                report.spot(stamp.site, now.at.step, now.thread(lane)),
                                format!("the {}", access.kind.noun()),
                            ),
                            (
                                report.spot(rival.site, rival.step(), rival.thread.into()),
                                format!("the other thread's {noun}"),
                            ),
                        ],
                        address: Some(address),
                        base: None,
                        in_lockstep,
                    },
                );
            }
        }
    }

    #[inline(always)]
    pub(super) fn follow_synchronisation<P: Program<W>>(
        &mut self,
        now: &Now<'_, P, W>,
        shadow: &mut BlockShadow<W>,
        block: &Block<W>,
    ) {
        let (step, own) = (now.at.step, &mut shadow.warps[now.at.warp]);
        if P::WAVE.is_some() {
            if now.meaning.meets {
                own.met = [step; W];
            }
            if now.meaning.releases {
                own.horizon = own.horizon.max(own.next_horizon);
            }
        } else if now.grid.program.code().sites[now.at.pc as usize].meets {
            each(now.grid.effects.met | now.lanes).for_each(|lane| own.met[lane] = step);
        }
        // What a thread did before it exited is seen by all who synchronise later.
        let live = block.warps[now.at.warp].live;
        each(now.at.present & !live).for_each(|lane| own.met[lane] = u64::MAX);
        if now.meaning.role == Role::AlignedBarrier && now.lanes != 0 {
            self.check_barrier(now, shadow);
        }
        for &(id, warps) in &block.opened {
            let latest = |of: fn(&WarpShadow<W>) -> u64| {
                each(warps).map(|it| of(&shadow.warps[it])).max().unwrap_or(0)
            };
            let horizons =
                [latest(|it| it.horizon), latest(|it| it.read_horizon), latest(|it| it.next_horizon)];
            for warp in each(warps) {
                let warp = &mut shadow.warps[warp];
                [warp.horizon, warp.read_horizon, warp.next_horizon] = horizons;
                warp.passed = warp.passed.max(step);
            }
            shadow.barrier = shadow.barrier.filter(|_| id != 0);
            if block.live & !warps == 0 {
                shadow.settled = step;
                shadow.postponed.clear();
            }
        }
        if live == 0 {
            shadow.warps[now.at.warp].passed = u64::MAX;
        }
    }

    fn check_barrier<P: Program<W>>(&mut self, now: &Now<'_, P, W>, shadow: &mut BlockShadow<W>) {
        let mut lanes =
            now.lanes & P::WAVE.map_or(!0, |wave| (wave.active)(&now.grid.program, now.at.pc, now.registers));
        let site = self.report.here(now);
        let arrival = |lanes| (site, now.at.step, now.thread(first(lanes) % W));
        let mut rival = Some(*shadow.barrier.get_or_insert(arrival(lanes))).filter(|it| it.0 != site);
        // A lane that has returned is masked out too, but it never comes to another barrier.
        if P::WAVE.is_some()
            && lanes != 0
            && let Some((absent, earlier)) =
                shadow.warps[now.at.warp].absent.replace((!lanes, arrival(lanes)))
            && absent & lanes != 0
        {
            (rival, lanes) = (Some(earlier), absent & lanes);
        }
        if let Some((other, step, other_thread)) = rival.filter(|_| lanes != 0) {
            let thread = now.thread(first(lanes));
            let key = (Kind::BarrierDivergence, site.min(other), site.max(other));
            let message =
                "threads of one block wait at different barriers, which all of them must reach together";
            self.report.add(now, lanes, key, |report| Details {
                message: message.into(),
                spots: vec![
                    (report.spot(other, step, other_thread), "some threads wait here".into()),
                    (report.spot(site, now.at.step, thread), "others went past it, and wait here".into()),
                ],
                ..Details::default()
            });
        }
    }
}
